// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Ending a link in order: the client's notices, and the wait for replies that are still on their way out.
#include "rpcib/link.h"

#include "core/util/report.h"
#include "rpcib/reply_cache.h"

namespace rp::rpc {
namespace {

// rp_loop_destroy waits as long, which is why these are not dead_peer_ns.
constexpr uint64_t reply_linger_ns = 10 * RP_SECOND;
// For what only spares the server's cache: a notice, or the probe that confirms delivery.
constexpr uint64_t courtesy_linger_ns = RP_SECOND;

} // namespace

void Link::close()
{
    if (!is_up())
        return stop(RP_E_CANCELED);
    if (takes_notices())
        notify(conn_->has_shut_down() ? Notice::closing_for_good : Notice::closing);
    if (!is_up())
        return;
    state_ = State::draining;
    end_if_drained();
}

// Runs again with each completion that it waits for, which moves the deadline.
void Link::continue_draining()
{
    if (responder_.is_busy())
        linger_timer_.start(reply_linger_ns);
    else if (notices_pending_ != 0 || (reply_log_ != nullptr && reply_log_->confirm_delivery()))
        linger_timer_.start(courtesy_linger_ns);
    else
        stop(RP_E_CANCELED);
}

void Link::give_up_draining()
{
    stop(RP_E_CANCELED);
}

// While the connection is open, its own event says that it broke.
void Link::note_lost_reply()
{
    if (!conn_->is_open())
        report_limit(loop_, "rpc: closed a connection before its peer had taken every reply", peer_);
}

void Link::announce_shutdown()
{
    if (is_up() && takes_notices() && !has_announced_shutdown_ && !requester_.has_unsent()) {
        has_announced_shutdown_ = true;
        notify(Notice::no_more_calls);
    }
}

// A link sends at most two, for which the server has its spare receives.
void Link::notify(Notice::Kind kind)
{
    if (notices_.size() == 0 && notices_.get(device_, 2 * Notice::wire_bytes) != RP_OK)
        return stop(RP_E_NO_MEMORY);
    Transfer* transfer = take_transfer();
    if (transfer == nullptr)
        return;
    const uint32_t offset = kind == Notice::no_more_calls ? 0 : Notice::wire_bytes;
    Notice{kind, requester_.receipt()}.put({notices_.data() + offset, Notice::wire_bytes});
    transfer->wr = {.done = wr_method<&Link::on_notified>,
                    .context = this,
                    .op = RP_OP_SEND,
                    .segment_count = 1,
                    .segments = {notices_.segment(offset, Notice::wire_bytes)}};
    if (post(transfer->wr))
        ++notices_pending_;
    else
        give_back(*transfer);
}

void Link::on_notified(rp_wr& wr)
{
    --notices_pending_;
    check(wr);
    give_back(owner_of<Transfer>(wr));
    end_if_drained();
}

// False if the message is no notice, or we asked for none.
bool Link::take_notice(ConstBytes message)
{
    const Notice notice = Notice::parse(message);
    if (notice.kind == Notice::none || !makes_offer())
        return false;
    if (notice.kind == Notice::closing_for_good)
        reply_log_->forget_all();
    else
        reply_log_->acknowledge(notice.replies_received);
    if (notice.kind == Notice::no_more_calls)
        responder_.on_shutdown();
    return true;
}

} // namespace rp::rpc
