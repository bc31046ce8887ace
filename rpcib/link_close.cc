// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Ending a link in order: the client's notices, and the wait for replies that are still on their way out.
#include "rpcib/link.h"

#include "rpcib/reply_cache.h"

namespace rp::rpc {
namespace {

// While somebody waits for the end.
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
        linger_.start(reply_linger_ns, !conn_->is_idle());
    else if (notices_pending_ != 0 || (reply_log_ != nullptr && reply_log_->confirm_delivery()))
        linger_.start(courtesy_linger_ns, true);
    else
        stop(RP_E_CANCELED);
}

void Link::give_up_draining()
{
    stop(RP_E_CANCELED);
}

// A relay's caller may not have the reply yet, and it would pay a message for each call.
void Link::send_receipt_if_idle()
{
    if (is_up() && requester_.is_idle() && !conn_->has_queued() && notices_pending_ == 0 && !requester_.is_relay() &&
        (conn_->settings().flags & RP_RPC_REPEAT_XIDS) == 0 &&
        std::exchange(replies_confirmed_, requester_.receipt()) != requester_.receipt())
        notify(Notice::receipt);
}

void Link::announce_shutdown()
{
    if (is_up() && takes_notices() && !has_announced_shutdown_) {
        has_announced_shutdown_ = true;
        notify(Notice::no_more_calls);
    }
}

// The server has a spare receive for each of the three that can be under way: the next receipt follows the reply to a
// later call, and a link sends the others once.
void Link::notify(Notice::Kind kind)
{
    if (notices_.size() == 0 && notices_.get(device_, 3 * Notice::wire_bytes) != RP_OK)
        return stop(RP_E_NO_MEMORY);
    Transfer* transfer = take_transfer();
    if (transfer == nullptr)
        return;
    const uint32_t offset = Notice::wire_bytes * (kind == Notice::receipt ? 0 : kind == Notice::no_more_calls ? 1 : 2);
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
    send_receipt_if_idle();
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
