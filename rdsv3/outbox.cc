// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/outbox.h"

#include "core/util/report.h"
#include "rdsv3/counters.h"
#include "rdsv3/link.h"
#include "rdsv3/node.h"

#include <algorithm>

namespace rp::rds {

namespace {

// Within a burst, an ack is asked for after this much, or sooner for a socket with a small send buffer.
constexpr uint64_t ack_interval_bytes = 256 << 10;
constexpr uint32_t max_own_datagrams = 1024;
constexpr uint64_t max_sequence = uint64_t{1} << 63;

} // namespace

void Outbox::describe(rp_rds_peer_info& info) const
{
    info.next_send_sequence = next_sequence_;
    info.unsent = unsent_.size() + parked_.size();
    info.unacknowledged = unacked_.size() + (current_ != nullptr ? 1 : 0);
    info.sent = sent_;
    info.retransmitted = retransmitted_;
}

void Outbox::push(Outgoing& datagram)
{
    datagram.outbox = this;
    if (datagram.socket != nullptr)
        charged_bytes_ += charge_for(datagram.bytes);
    move(datagram, &unsent_);
}

bool Outbox::push_empty(uint16_t source_port, uint16_t port)
{
    if (own_datagrams_ >= max_own_datagrams) {
        report_limit(node_.loop(),
                     "rds: a ping goes unanswered, as its sender must first acknowledge 1024 earlier answers",
                     peer_.remote());
        return false;
    }
    auto* datagram = node_.pool().make<Outgoing>(0, 0U, source_port, port);
    if (datagram == nullptr)
        return false;
    ++own_datagrams_;
    if (source_port == probe_port)
        peer_.inbox().on_probe_sent();
    push(*datagram);
    peer_.wake();
    return true;
}

void Outbox::cancel(Outgoing& datagram)
{
    if (&datagram != current_) {
        retire(datagram, RP_E_CANCELED);
    } else { // the wire has no way to break a message off
        detach(datagram, RP_E_CANCELED);
        ++own_datagrams_;
    }
    peer_.wake();
}

void Outbox::discard(rp_status why)
{
    unpark();
    while (!unsent_.empty())
        retire(unsent_.front(), why);
}

void Outbox::set_stalled(bool is_stalled)
{
    if (std::exchange(is_stalled_, is_stalled) == is_stalled)
        return;
    const auto tell_socket = [is_stalled](const Outgoing& datagram) {
        if (datagram.socket != nullptr)
            datagram.socket->on_stalled(datagram, is_stalled);
    };
    for (const Outgoing::Queue* queue : {&unsent_, &unacked_, &parked_})
        std::for_each(queue->begin(), queue->end(), tell_socket);
    if (current_ != nullptr)
        tell_socket(*current_);
}

bool Outbox::on_ack(uint64_t ack)
{
    const size_t before = unacked_.size();
    while (!unacked_.empty() && unacked_.front().sequence <= ack)
        retire(unacked_.front(), RP_OK);
    return unacked_.size() != before;
}

void Outbox::on_link_up(bool is_native, uint64_t last_received)
{
    // A restarted Linux would take an old ack to cover its new datagrams.
    ack_ = is_native ? last_received : 0;
    awaits_first_map_ = is_native;
    is_map_due_ = true;
}

rp_status Outbox::on_map(Link& link, uint64_t ack)
{
    if (!std::exchange(awaits_first_map_, false))
        return RP_OK;
    if (ack >= max_sequence)
        return RP_E_PROTOCOL;
    // If this node has restarted, the peer remembers higher numbers than ours.
    next_sequence_ = std::max(next_sequence_, ack + 1);
    for (auto next = unsent_.begin(); next != unsent_.end();) {
        Outgoing& datagram = *next++;
        if (const uint64_t sequence = std::exchange(datagram.sequence, 0); sequence != 0 && sequence <= ack) {
            retire(datagram, RP_OK);
            peer_.on_acknowledged();
        } else if (link.remote_map().test(datagram.port)) {
            park(datagram);
        }
    }
    return RP_OK;
}

void Outbox::on_link_lost(rp_status why)
{
    unpark();
    if (current_ != nullptr)
        move(*std::exchange(current_, nullptr), &unacked_);
    // A cookie dies with its link, and an RDMA operation may have had its effect already.
    while (!unacked_.empty()) {
        Outgoing& datagram = unacked_.back();
        if (datagram.transfer != nullptr || datagram.region != nullptr)
            retire(datagram, why == RP_E_REMOTE_ACCESS ? why : RP_E_CONNECTION_LOST);
        else
            move(datagram, &unsent_, true);
    }
    // An answer to a ping is no reason to call back someone who has gone.
    for (auto next = unsent_.begin(); own_datagrams_ != 0;) {
        if (Outgoing& datagram = *next++; datagram.socket == nullptr)
            retire(datagram, RP_E_CONNECTION_LOST);
    }
    is_mid_message_ = is_ack_due_ = needs_ack_request_ = false;
    unrequested_bytes_ = 0;
}

void Outbox::park(Outgoing& datagram)
{
    move(datagram, &parked_);
    datagram.was_parked = true;
    peer_.await_recovery();
}

// Those for ports that are still congested are parked again as they come up.
void Outbox::unpark()
{
    while (!parked_.empty())
        move(parked_.back(), &unsent_, true);
}

RP_HOT_PATH void Outbox::pump(Link& link)
{
    do {
        while (link.can_send() && (is_mid_message_ || start_message(link)))
            send_fragment(link);
    } while (lacks_ack_request() && push_empty(probe_port, RP_RDS_PING_PORT));

    if ((is_ack_due_ || link.owes_grant()) && link.can_send()) {
        Header header{.ack = ack_};
        link.send(header, {}, RP_WR_SOLICITED);
        is_ack_due_ = false;
        node_.counters().add(Counter::rds_ack_frames);
    }
    if (link.is_out_of_credits() && (is_mid_message_ || !unsent_.empty()))
        node_.counters().add(Counter::rds_credit_stalls);
}

bool Outbox::start_message(Link& link)
{
    if (is_map_due_)
        start_map();
    else if (awaits_first_map_ || !start_datagram(link))
        return false;
    is_mid_message_ = true;
    return true;
}

// If the map changes between its two fragments, it is due again.
void Outbox::start_map()
{
    is_map_due_ = false;
    header_ = {.length = CongestionMap::size, .flags = flag_congestion_map};
    rest_ = node_.congestion().bytes();
    node_.counters().add(Counter::rds_maps_sent);
}

bool Outbox::start_datagram(Link& link)
{
    while (!unsent_.empty()) {
        Outgoing& datagram = unsent_.front();
        // Nothing may overtake a parked datagram for the same port.
        if ((datagram.was_parked || !parked_.empty()) && link.remote_map().test(datagram.port)) {
            park(datagram);
            continue;
        }
        rp_status status = datagram.region != nullptr ? datagram.region->prepare(link) : RP_OK;
        if (status == RP_E_AGAIN)
            return false;
        if (status == RP_OK && datagram.transfer != nullptr)
            status = datagram.transfer->start(link);
        if (status != RP_OK) {
            retire(datagram, status);
            continue;
        }
        move(datagram, nullptr);
        current_ = &datagram;
        number(datagram);
        return true;
    }
    return false;
}

void Outbox::number(Outgoing& datagram)
{
    const bool is_repeat = std::exchange(datagram.was_sent, true);
    ++(is_repeat ? retransmitted_ : sent_);
    node_.counters().add(is_repeat ? Counter::rds_retransmitted : Counter::rds_sent);
    if (datagram.sequence == 0)
        datagram.sequence = next_sequence_++;

    // No socket has the port of probes, so a datagram for it is only acknowledged.
    const bool is_silent = datagram.transfer != nullptr && datagram.transfer->is_silent();
    header_ = {.sequence = datagram.sequence,
               .length = datagram.bytes,
               .source_port = datagram.source_port,
               .port = is_silent ? probe_port : datagram.port,
               .flags = is_repeat ? flag_retransmitted : uint8_t{0},
               .used_key = datagram.transfer != nullptr ? datagram.transfer->used_key() : 0,
               .cookie = datagram.region != nullptr ? datagram.region->cookie() : 0};
    rest_ = datagram.payload();
    fence_ = flag_if(datagram.transfer != nullptr && datagram.transfer->is_fenced(), RP_WR_FENCE);

    // Linux and illumos have no ack timer, so the end of each burst asks.
    unrequested_bytes_ += charge_for(datagram.bytes);
    needs_ack_request_ |= !datagram.is_patient;
    const uint64_t half_buffer = datagram.socket != nullptr ? datagram.socket->send_limit() / 2 : ack_interval_bytes;
    if ((unsent_.empty() && needs_ack_request_) || is_repeat ||
        unrequested_bytes_ >= std::min(ack_interval_bytes, half_buffer)) {
        header_.flags |= flag_ack_required;
        needs_ack_request_ = false;
        unrequested_bytes_ = 0;
    }
}

void Outbox::send_fragment(Link& link)
{
    const ConstBytes fragment = rest_.first(std::min<size_t>(rest_.size(), fragment_bytes));
    rest_ = rest_.subspan(fragment.size());
    header_.ack = ack_;
    is_ack_due_ = false;
    link.send(header_, fragment, std::exchange(fence_, 0) | flag_if(rest_.empty(), RP_WR_SOLICITED));
    if (!rest_.empty())
        return;
    is_mid_message_ = false;
    if (current_ != nullptr)
        move(*std::exchange(current_, nullptr), &unacked_);
}

void Outbox::deliver_locally()
{
    while (!unsent_.empty()) {
        Outgoing& datagram = unsent_.front();
        rp_status status = RP_E_UNSUPPORTED;
        if (datagram.transfer == nullptr && datagram.region == nullptr)
            status = peer_.inbox().take_local(datagram);
        else if (datagram.region != nullptr)
            datagram.region->release(status);
        if (status == RP_E_NO_MEMORY)
            return peer_.retry_later();
        if (status == RP_E_CONGESTED) {
            park(datagram);
        } else {
            sent_ += status == RP_OK ? 1 : 0;
            retire(datagram, status);
        }
    }
}

void Outbox::move(Outgoing& datagram, Outgoing::Queue* to, bool at_front)
{
    if (datagram.queue != nullptr)
        erase(*datagram.queue, datagram);
    datagram.queue = to;
    if (to != nullptr)
        to->insert(at_front ? to->begin() : to->end(), datagram);
}

void Outbox::retire(Outgoing& datagram, rp_status outcome)
{
    if (datagram.socket == nullptr)
        --own_datagrams_;
    move(datagram, nullptr);
    detach(datagram, outcome);
    node_.pool().recycle(datagram, datagram.bytes);
}

void Outbox::detach(Outgoing& datagram, rp_status outcome)
{
    if (Socket* socket = std::exchange(datagram.socket, nullptr)) {
        charged_bytes_ -= charge_for(datagram.bytes);
        socket->uncharge(datagram);
        if (outcome != RP_OK && outcome != RP_E_CANCELED)
            socket->on_abandoned(outcome);
    }
    if (datagram.transfer != nullptr)
        std::exchange(datagram.transfer, nullptr)->settle(outcome);
    if (datagram.region != nullptr)
        std::exchange(datagram.region, nullptr)->drop();
}

} // namespace rp::rds
