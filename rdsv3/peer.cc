// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/peer.h"

#include "core/util/report.h"
#include "core/util/trace.h"
#include "rdsv3/counters.h"
#include "rdsv3/link.h"
#include "rdsv3/node.h"

#include <algorithm>

namespace rp::rds {

namespace {

// How long a patient datagram waits for an answer to acknowledge it, before a ping asks.
constexpr uint64_t patience_ns = 200 * RP_MILLISECOND;

} // namespace

Peer::Peer(Node& node, const rp_addr& remote, const rp_addr& local, uint8_t tos)
    : name_{remote}, node_{node}, tos_{tos}, inbox_{node, *this}, outbox_{node, *this},
      retry_{node.loop(), method<&Peer::on_retry_due>, this}, patience_{node.loop(), method<&Peer::on_patience_over>,
                                                                        this},
      stall_{node.loop(), method<&Peer::on_stall_check>, this}, probe_{node.loop(), method<&Peer::on_probe_due>, this},
      give_up_{node.loop(), method<&Peer::on_give_up>, this}
{
    if (local.family != 0)
        set_local(local);
}

Peer::~Peer()
{
    drop_link(RP_E_CANCELED);
    outbox_.discard(RP_E_CANCELED);
}

bool Peer::is_congested(uint16_t port) const
{
    return state_ == State::local ? node_.congestion().test(port) : is_up() && link_->remote_map().test(port);
}

void Peer::describe(rp_rds_peer_info& info) const
{
    info = {.size = sizeof info,
            .state = is_up() || state_ == State::local ? RP_RDS_UP
                     : state_ == State::connecting     ? RP_RDS_CONNECTING
                                                       : RP_RDS_DOWN,
            .error = error_,
            .version = version_,
            .provider = provider_,
            .local = local_,
            .peer = remote(),
            .tos = tos_,
            .uses_credits = is_up() && link_->uses_credits(),
            .send_credits = is_up() ? link_->credits() : 0,
            .connects = connects_};
    outbox_.describe(info);
    inbox_.describe(info);
}

void Peer::hold()
{
    if (holds_++ == 0)
        wake();
}

void Peer::release()
{
    if (--holds_ == 0)
        wake();
}

void Peer::set_local(const rp_addr& local)
{
    local_ = local;
    local_.port = node_.options().local.port;
    if (same_address(local_, remote())) {
        drop_link(RP_E_CANCELED);
        state_ = State::local;
    }
}

void Peer::pin_local(const rp_addr& local)
{
    drop_link(RP_E_CANCELED); // the route might give a link that is still resolving another address
    set_local(local);
    wake();
}

rp_status Peer::take_request(rp_dial* request, const Handshake& theirs)
{
    if (state_ == State::local)
        return RP_E_BUSY;
    Unreachable::unlink();
    if (link_ != nullptr && link_->is_up()) {
        outbox_.push_empty(probe_port, RP_RDS_PING_PORT);
        if (heard_ != Heard::request)
            watch(Heard::request);
        return RP_E_BUSY;
    }
    if (link_ != nullptr && link_->is_dialing()) {
        count(node_.loop(), Counter::rds_crossed_connects);
        if (theirs.is_native && NodeName{local_} < name_)
            return RP_E_BUSY;
    }
    drop_link(RP_E_CONNECTION_LOST);
    if (!make_link())
        return RP_E_NO_MEMORY;
    link_->answer(request, theirs);
    return RP_OK;
}

void Peer::reset(rp_status why)
{
    if (link_ != nullptr)
        on_link_lost(why);
}

void Peer::on_local_congestion(uint16_t port, bool is_congested)
{
    if (state_ == State::local && !is_congested) {
        on_ports_recovered(port_bit(port));
    } else if (is_up()) {
        outbox_.require_map();
        wake();
    }
}

// A peer that has left the link, or restarted, has no reason to call and say that its ports are free.
void Peer::await_recovery()
{
    if (is_up() && !probe_.is_running())
        probe_.start(node_.options().timeout_ns);
}

void Peer::on_probe_due()
{
    if (!is_up() || link_->remote_map().summary() == 0)
        return;
    if (!outbox_.expects_answer())
        outbox_.push_empty(probe_port, RP_RDS_PING_PORT);
    await_recovery();
}

void Peer::on_ports_recovered(uint64_t ports)
{
    if (ports == 0)
        return;
    outbox_.unpark();
    node_.on_ports_recovered(ports);
    wake();
}

void Peer::wake()
{
    node_.wake(*this);
}

void Peer::serve()
{
    if (is_up() && inbox_.flow() != Inbox::Flow::open)
        serve_full_inbox();
    if (state_ == State::local) {
        outbox_.deliver_locally();
    } else if (is_up()) {
        serve_link();
    } else if (outbox_.is_empty()) {
        give_up_.stop();
        Unreachable::unlink();
    } else {
        await_link();
    }
}

void Peer::send_now()
{
    if (is_local())
        outbox_.deliver_locally();
    if (is_up() && outbox_.has_history() && inbox_.flow() == Inbox::Flow::open)
        serve_link();
    else
        wake();
}

void Peer::serve_link()
{
    outbox_.pump(*link_);
    if (!stall_.is_running() && !outbox_.is_empty())
        watch(Heard::nothing);
    if (outbox_.has_unrequested() && !std::exchange(is_patient_, true))
        patience_.start(patience_ns);
}

void Peer::on_patience_over()
{
    is_patient_ = false;
    outbox_.request_ack();
    if (outbox_.lacks_ack_request())
        wake();
}

void Peer::watch(Heard heard)
{
    heard_ = heard;
    stall_.start(node_.options().timeout_ns);
}

void Peer::serve_full_inbox()
{
    const bool has_recovered = !node_.congestion().test(inbox_.full_port());
    if (inbox_.flow() == Inbox::Flow::skipping) {
        if (has_recovered)
            reset(RP_E_CONGESTED);
        return;
    }
    const bool lacks_acks = link_->holds_all_receives() && !outbox_.is_empty();
    if (has_recovered || lacks_acks || link_->remote_map().summary() != 0) {
        inbox_.set_flow(has_recovered ? Inbox::Flow::open : Inbox::Flow::skipping);
        link_->take_held();
    }
}

void Peer::await_link()
{
    const rp_rds_node_options& options = node_.options();
    if (options.give_up_ns != RP_FOREVER && !give_up_.is_running()) {
        // Or a sender would wait give_up_ns for each bufferful.
        const bool is_gone = rp_now_ns(node_.loop()) < gone_until_ns_;
        give_up_.start(is_gone ? std::min(options.give_up_ns, options.max_retry_ns) : options.give_up_ns);
    }
    if (state_ != State::idle)
        return;
    count(node_.loop(), Counter::rds_attempts);
    make_link() ? link_->dial() : on_link_lost(RP_E_NO_MEMORY);
}

bool Peer::make_link()
{
    link_ = create<Link>(node_.loop(), *this);
    if (link_ != nullptr)
        state_ = State::connecting;
    wake();
    return link_ != nullptr;
}

void Peer::on_link_addressed(const rp_dial* dial, bool is_resolved)
{
    rp_cm_info info{.size = sizeof info};
    if (rp_dial_query(dial, &info) != RP_OK || info.provider == nullptr)
        return;
    provider_ = info.provider;
    if (is_resolved && !has_local())
        set_local(info.local);
    wake();
}

void Peer::on_link_up()
{
    state_ = State::up;
    Unreachable::unlink();
    give_up_.stop();
    gone_until_ns_ = 0;
    error_ = RP_OK;
    version_ = link_->theirs().version;
    ++connects_;
    count(node_.loop(), Counter::rds_connects);
    trace(node_.loop(), "rds: ", local_, " to ", remote(), " is up");
    outbox_.on_link_up(link_->theirs().is_native, inbox_.last_sequence());
    node_.report(*this);
    wake();
}

rp_status Peer::on_frame(const Header& header, ConstBytes payload)
{
    if (heard_ == Heard::request)
        heard_ = Heard::nothing;
    if (outbox_.on_ack(header.ack))
        on_acknowledged();
    wake();
    return inbox_.take_frame(*link_, header, payload);
}

void Peer::on_acknowledged()
{
    on_progress();
    heard_ = Heard::ack;
    if (outbox_.is_stalled())
        outbox_.set_stalled(false);
}

void Peer::on_link_lost(rp_status why)
{
    if (why != error_) // a peer that stays down is not worth a line for each attempt
        trace(node_.loop(), "rds: ", remote(), " is down: ", rp_status_message(why));
    const bool is_unanswered = !is_up() && (why == RP_E_REFUSED || why == RP_E_UNREACHABLE || why == RP_E_TIMEOUT);
    drop_link(why);
    if (!is_unanswered)
        Unreachable::unlink();
    else if (!is_unreachable() && node_.options().give_up_ns != RP_FOREVER)
        node_.add_unreachable(*this);
    outbox_.set_stalled(true);
    error_ = why;
    node_.report(*this);
    retry_later();
}

void Peer::drop_link(rp_status why)
{
    if (link_ == nullptr)
        return;
    link_->abandon();
    if (std::exchange(state_, State::idle) == State::up) {
        // With no link we would never hear that a port has recovered.
        node_.on_ports_recovered(link_->remote_map().summary());
        outbox_.on_link_lost(why);
        inbox_.on_link_lost();
    }
    link_ = nullptr;
    heard_ = Heard::nothing;
    stall_.stop();
}

// At once after progress, and otherwise after the dial's own kind of pause.
void Peer::retry_later()
{
    const bool has_progressed = pause_ns_ == 0;
    const uint64_t pause = rp_dial_backoff(node_.loop(), &pause_ns_, 2 * RP_MILLISECOND, node_.options().max_retry_ns);
    retry_.start(has_progressed ? 0 : pause);
    if (state_ == State::local)
        return;
    state_ = State::pausing;
    wake();
}

void Peer::on_retry_due()
{
    if (state_ == State::pausing)
        state_ = State::idle;
    wake();
}

void Peer::on_stall_check()
{
    if (heard_ == Heard::request)
        return reset(RP_E_TIMEOUT);
    if (heard_ == Heard::nothing && !outbox_.is_empty())
        outbox_.set_stalled(true);
    if (!outbox_.is_stalled() || outbox_.lacks_ack_request())
        wake();
}

void Peer::on_give_up()
{
    give_up("rds: datagrams are abandoned, as no connection to their peer comes up; raise give_up_ns to wait longer");
}

void Peer::give_up(const char* reason)
{
    if (outbox_.charged_bytes() != 0)
        report_limit(node_.loop(), reason, remote(), ", ", rp_status_message(error_ != RP_OK ? error_ : RP_E_TIMEOUT));
    give_up_.stop();
    outbox_.discard(RP_E_UNREACHABLE);
    node_.trim_if_unlinked();
    gone_until_ns_ = deadline_after(rp_now_ns(node_.loop()), node_.options().max_retry_ns);
    wake();
}

} // namespace rp::rds
