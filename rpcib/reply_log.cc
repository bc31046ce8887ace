// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What one connection's part of the reply cache learns of its client: which replies have arrived, and that it lives.
#include "rpcib/link.h"
#include "rpcib/reply_cache.h"

namespace rp::rpc {

ReplyLog::ReplyLog(ReplyCache& cache, Link& link)
    : cache_{cache}, link_{&link}, peer_{link.peer()}, serial_{cache.serial_},
      probe_timer_{link.loop(), method<&ReplyLog::on_probe_overdue>, this}
{
}

void ReplyLog::acknowledge(uint64_t replies)
{
    while (!answered_.empty() && answered_.front().number < replies)
        cache_.release(answered_.front());
}

void ReplyLog::take_receipt(uint32_t credit_request)
{
    is_for_relay_ = receipt_tag_in(credit_request) == relay_receipt_tag;
    acknowledge(receipt_in(credit_request, link_->replies_sent()));
}

// There have been at least as many calls as replies, and all but a grant of them were paid for by a reply that arrived.
void ReplyLog::acknowledge_by_credits()
{
    const uint32_t window = is_for_relay_ ? uint32_t{RP_RPC_MAX_UNCONFIRMED} : link_->max_grant();
    if (const uint64_t sent = link_->replies_sent(); sent > window)
        acknowledge(sent - window);
}

// A running call that a resend waits for stays, or the resend would run it again.
void ReplyLog::forget_all()
{
    while (!answered_.empty())
        cache_.release(answered_.front());
    for (auto next = running_.begin(); next != running_.end();) {
        if (CachedReply& entry = *next++; entry.resend == nullptr)
            cache_.release(entry);
    }
}

bool ReplyLog::confirm_delivery()
{
    if (!link_->may_read() || answered_.empty() || answered_.front().number >= link_->replies_sent())
        return false;
    probe();
    return probe_state_ == Probe::posted;
}

// A connection that is on its way down settles the question by ending.
bool ReplyLog::may_be_broken_before(const ReplyLog& later) const
{
    return !link_->is_up() || (outlived_serial_ < later.serial_ && probe_state_ != Probe::overdue);
}

// For a client that serves no Reads, an empty Write is the best there is: a card waits for its acknowledgement.
void ReplyLog::probe()
{
    if (probe_state_ != Probe::none)
        return;
    probe_ = {.done = wr_method<&ReplyLog::on_probed>,
              .context = this,
              .op = static_cast<uint16_t>(link_->may_read() ? RP_OP_READ : RP_OP_WRITE),
              .remote_key = 1}; // nothing is accessed, but some cards refuse key 0
    if (!link_->post(probe_))
        return;
    probe_state_ = Probe::posted;
    probed_replies_ = link_->replies_sent();
    probed_serial_ = cache_.serial_;
    if (const uint64_t dead_peer_ns = cache_.settings_.dead_peer_ns; dead_peer_ns < RP_FOREVER / 2)
        probe_timer_.start(2 * dead_peer_ns);
}

void ReplyLog::on_probed(rp_wr& wr)
{
    probe_state_ = Probe::none;
    probe_timer_.stop();
    if (!link_->check(wr))
        return;
    // When we are closing, a relay has no more chance to confirm, and its client sees the end after these replies.
    if (wr.op == RP_OP_READ && !(is_for_relay_ && link_->is_up()))
        acknowledge(probed_replies_);
    outlived_serial_ = probed_serial_;
    wake_waiting();
    link_->end_if_drained();
}

// A dead peer would have been dropped by now, so this is a stopped process on a live host.
void ReplyLog::on_probe_overdue()
{
    probe_state_ = Probe::overdue;
    wake_waiting();
}

void ReplyLog::wake_waiting()
{
    while (Request* request = take_front(waiting_))
        request->on_probe_over(*this);
}

// Only a later connection can have carried a resend.
bool ReplyLog::await_own_probe(Request& request)
{
    if (serial_ == cache_.serial_ || probe_state_ == Probe::overdue)
        return false;
    waiting_.push_back(request);
    probe();
    return true;
}

void ReplyLog::end(rp_status cause)
{
    acknowledge_by_credits();
    wake_waiting();
    link_ = nullptr;
    was_cut_ = cause != RP_E_PEER_CLOSED && cause != RP_E_CANCELED;

    ReplyCache& cache = cache_;
    cache.free_spares(*this);
    cache.ended_replies_ += answered_.size();
    cache.ended_.splice(cache.ended_.end(), cache.live_, cache.live_.iterator_to(*this));
    cache.restart_lifetime(*this);
    cache.free_if_spent(*this);
    cache.trim();
}

} // namespace rp::rpc
