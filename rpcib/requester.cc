// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/requester.h"

#include "core/util/probe.h"
#include "core/util/report.h"
#include "rpcib/counters.h"
#include "rpcib/link.h"

#include <algorithm>

namespace rp::rpc {
namespace {

constexpr uint64_t stall_look_ns = RP_SECOND;
// A busy connection waits for credits all the time. It is worth a line only when none comes back.
constexpr uint64_t reported_stall_ns = 10 * RP_SECOND;

} // namespace

Requester::Requester(Link& link)
    : link_{link}, keeps_order_{link.conn().settings().keeps_order()}, stall_timer_{link.loop(),
                                                                                    method<&Requester::look_for_stall>,
                                                                                    this}
{
}

void Requester::accept(const Offer& offer)
{
    grant_ = offer.first_grant;
    gives_receipts_ = true;
}

Exchange* Requester::claim()
{
    if (!link_.is_up())
        return nullptr;
    Exchange* exchange = credits_spent_ >= grant_ ? nullptr : idle_.empty() ? grow() : take_front(idle_);
    if (exchange != nullptr) {
        ++credits_spent_;
        active_.push_back(*exchange);
    } else if (stalled_since_ns_ == RP_FOREVER) {
        watch_for_stall();
    }
    return exchange;
}

void Requester::watch_for_stall()
{
    stalled_since_ns_ = rp_now_ns(link_.loop());
    replies_at_stall_ = replies_received_;
    const bool is_doomed = is_worth_replacing() && has_withdrawn_memory();
    stall_timer_.start(is_doomed ? 0 : std::min(stall_look_ns, link_.conn().settings().dead_peer_ns));
}

// A slow call looks like one that will never be answered, so the link ends only if nobody wants any of the replies
// that it is owed. A new link then has fresh credits, and repeats nothing. Only a backchannel would notice the change.
bool Requester::is_worth_replacing() const
{
    const Conn& conn = link_.conn();
    return !link_.is_server() && credits_spent_ != 0 && abandoned_.size() == credits_spent_ &&
           (conn.should_redial() || conn.settings().on_request == nullptr);
}

// The server will end the link if it reaches for memory that has gone back. So until it has replied, the next call
// finds no credit, and gets a new link.
void Requester::keep_abandoned(Exchange& exchange)
{
    abandoned_.insert(exchange);
    if (is_worth_replacing() && has_withdrawn_memory())
        grant_ = std::min(grant_, credits_spent_);
}

void Requester::look_for_stall()
{
    Conn& conn = link_.conn();
    if (!link_.is_up() || !conn.has_queued()) {
        stalled_since_ns_ = RP_FOREVER;
        return;
    }
    if (replies_received_ != replies_at_stall_)
        return watch_for_stall();
    const uint64_t stalled_ns = rp_now_ns(link_.loop()) - stalled_since_ns_;
    const uint64_t dead_peer_ns = conn.settings().dead_peer_ns;
    if (is_worth_replacing()) {
        const char* const cause =
            "rpc: replaces a connection whose credits were all held by calls that timed out or were canceled";
        report_limit(link_.loop(), cause, link_.peer());
        conn.ask_for_new_link();
        return link_.stop(fail(link_.loop(), RP_E_TIMEOUT, cause));
    }
    if (stalled_ns >= std::min(reported_stall_ns, dead_peer_ns)) {
        report_limit(link_.loop(),
                     has_had_reply_ || gives_receipts_
                         ? "rpc: calls wait, since unanswered ones hold every credit; raise credits at both ends"
                         : "rpc: calls wait, since unanswered ones hold every credit, and a connection has only one "
                           "until its first reply",
                     link_.peer(), ", ", credits_spent_, " unanswered");
        stalled_since_ns_ = RP_FOREVER; // until the next call, or one that is given up
        return;
    }
    stall_timer_.start(std::min(stall_look_ns, dead_peer_ns));
}

void Requester::refund(Exchange& unsent)
{
    --credits_spent_;
    if (unsent.is_abandoned())
        erase(abandoned_, unsent);
}

void Requester::finish_in_turn(Exchange& exchange)
{
    if (!keeps_order_) {
        erase(replied_, exchange);
        return exchange.finish_and_retire();
    }
    while (link_.is_up() && !replied_.empty() && replied_.front().is_ready_to_finish())
        take_front(replied_)->finish_and_retire();
}

bool Requester::has_withdrawn_memory() const
{
    return std::ranges::any_of(abandoned_, &Exchange::has_lent_callers_memory);
}

Exchange* Requester::grow()
{
    if (exchanges_ >= limit_)
        return nullptr;
    auto* exchange = create<Exchange>(link_.loop(), link_);
    const rp_status status = exchange != nullptr ? exchange->allocate() : RP_E_NO_MEMORY;
    if (status == RP_OK && link_.add_receive()) {
        ++exchanges_;
        return exchange;
    }
    destroy(link_.loop(), exchange);
    // With calls on the wire, the next one can wait for their resources.
    if (active_.empty())
        link_.stop(status != RP_OK ? status : RP_E_NO_RESOURCES);
    return nullptr;
}

void Requester::retire(Exchange& exchange)
{
    erase(active_, exchange);
    idle_.push_front(exchange);
}

Exchange* Requester::match(const Receive& receive, const Header& header)
{
    if ((link_.conn().settings().flags & RP_RPC_REPEAT_XIDS) != 0 || has_abandoned(header.xid))
        return match_among_several(receive, header);
    const Call* call = link_.conn().find_call(header.xid);
    return call != nullptr && call->exchange != nullptr && call->exchange->awaits_reply() ? call->exchange : nullptr;
}

// A reply belongs to the call whose key it names. Failing that, to the oldest that somebody still waits for.
Exchange* Requester::match_among_several(const Receive& receive, const Header& header)
{
    const Segments& chunk = header.writes[0].size() != 0 ? header.writes[0] : header.reply_chunk;
    const bool has_key = chunk.size() != 0 || (receive.wr.flags & RP_WR_INVALIDATE) != 0;
    const uint32_t key = chunk.size() != 0 ? chunk[0].key : receive.wr.remote_key;
    Exchange* best = nullptr;
    for (Exchange& exchange : active_) {
        if (exchange.xid != header.xid || !exchange.awaits_reply())
            continue;
        if (has_key ? exchange.has_offered(key) : !exchange.is_abandoned())
            return &exchange;
        if (best == nullptr || (best->is_abandoned() && !exchange.is_abandoned()))
            best = &exchange;
    }
    return best;
}

void Requester::on_reply(Receive& receive, const Header& header)
{
    ++replies_received_;
    Exchange* exchange = match(receive, header);
    if (exchange == nullptr || exchange->is_abandoned())
        link_.counters().add(Counter::rpc_unmatched_replies);
    if (exchange == nullptr)
        return link_.recycle(receive);
    if (exchange->is_abandoned())
        erase(abandoned_, *exchange);
    has_had_reply_ = true;
    --credits_spent_;
    if (header.form == Header::sound)
        grant_ = std::max(header.credits, 1U);
    probe::credits(link_.id, "rpc-client", grant_, credits_spent_);
    exchange->on_reply(receive, header);
    if (gives_receipts_)
        link_.send_receipt_if_idle();
}

void Requester::shut_down()
{
    stall_timer_.stop();
    while (Exchange* exchange = take_front(replied_))
        exchange->shut_down();
    while (!active_.empty()) {
        Exchange& exchange = active_.back();
        exchange.shut_down();
        retire(exchange);
    }
    abandoned_.clear(); // last, since a `done` above may cancel another call
    destroy_all(link_.loop(), idle_);
}

} // namespace rp::rpc
