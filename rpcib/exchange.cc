// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The life of an Exchange. What its chunks hold is in exchange_chunks.cc.
#include "rpcib/exchange.h"

#include "core/util/probe.h"
#include "rpcib/counters.h"
#include "rpcib/link.h"
#include "rpcib/message.h"

#include <algorithm>

namespace rp::rpc {

rp_status Exchange::allocate()
{
    return send_buffer_.get(link_.device(), link_.inline_send_bytes());
}

void Exchange::start(Call& call)
{
    call_ = &call;
    call.exchange = this;
    xid = call.xid;
    stage_ = Stage::unsent;
    source_ = Source::none;
    sink_ = Sink::none;
    probe::call(link_.id, "rpc-client", xid, static_cast<uint32_t>(flat_bytes(call.user().message)));
    has_chunks_ = !fits_inline() || link_.requester().must_wait_to_send();
    if (has_chunks_)
        return start_with_chunks();
    const rp_rpc_message& message = call.user().message;
    const auto bytes = static_cast<uint32_t>(bare_header_bytes + flat_bytes(message));
    put_bare_header(send_buffer_.data(), xid, link_.requester().credit_request());
    flatten(message, send_buffer_.data() + bare_header_bytes);
    send(bytes);
}

void Exchange::start_with_chunks()
{
    link_.requester().line_up_to_send(*this);
    choose_chunks();
    rp_status status = expose_source();
    if (status == RP_OK)
        status = expose_sink();
    if (status != RP_OK && link_.is_up()) {
        call_->settle(status);
        abandon();
    }
}

rp_status Exchange::expose(rp_segment range, rp_wr_flag access, List<Transfer>& chunk)
{
    while (range.bytes != 0) {
        Transfer* transfer = link_.take_transfer();
        if (transfer == nullptr)
            return RP_E_NO_MEMORY;
        const uint32_t bytes = std::min(range.bytes, link_.max_rdma_bytes());
        transfer->wr = {.done = wr_method<&Exchange::on_exposed>,
                        .context = this,
                        .op = RP_OP_EXPOSE,
                        .segment_count = 1,
                        .flags = access,
                        .segments = {{range.mem, range.addr, bytes}}};
        chunk.push_back(*transfer);
        if (!link_.post(transfer->wr))
            return RP_E_CLOSED;
        ++pending_;
        range.addr = static_cast<uint8_t*>(range.addr) + bytes;
        range.bytes -= bytes;
    }
    return RP_OK;
}

void Exchange::on_exposed(rp_wr& wr)
{
    --pending_;
    if (is_shortage(wr.status)) {
        auto& transfer = owner_of<Transfer>(wr);
        erase((wr.flags & RP_WR_REMOTE_READ) != 0 ? source_chunk_ : sink_chunk_, transfer);
        call_->settle(wr.status);
        link_.give_back(transfer);
    } else if (wr.status != RP_OK) {
        link_.stop(wr.status);
    }
    advance();
}

void Exchange::send(uint32_t bytes)
{
    send_.segments[0] = send_buffer_.segment(0, bytes);
    if (!link_.post(send_))
        return;
    stage_ = Stage::awaiting_reply;
    is_sending_ = true;
    link_.counters().add(std::exchange(call_->was_sent, true) ? Counter::rpc_calls_resent : Counter::rpc_calls_sent);
}

RP_HOT_PATH void Exchange::on_sent(rp_wr& wr)
{
    is_sending_ = false;
    if (link_.check(wr))
        retire_if_idle();
}

void Exchange::on_reply(Receive& receive, const Header& header)
{
    stage_ = Stage::over;
    if (call_ == nullptr || call_->is_settled) {
        link_.recycle(receive);
        return call_ == nullptr ? advance() : retire_if_idle();
    }
    reply_ = &receive;
    call_->settle(check_reply(header));
    if (has_chunks_ || link_.requester().must_wait_to_finish()) {
        link_.requester().line_up_to_finish(*this);
        return advance();
    }
    finish_and_retire();
}

bool Exchange::is_ready_to_send() const
{
    return pending_ == 0 && !call_->is_settled && link_.is_up();
}

void Exchange::finish_and_retire()
{
    if (call_ != nullptr)
        finish();
    retire_if_idle();
}

// The call has been settled without a reply.
void Exchange::abandon()
{
    if (awaits_reply())
        link_.requester().keep_abandoned(*this);
    if (!revoke_chunks())
        return;
    link_.conn().complete_later(let_go());
    if (!awaits_reply())
        retire();
}

// Revokes what must not stay open. True once that is done.
bool Exchange::revoke_chunks()
{
    if (pending_ != 0 || !link_.is_up())
        return false;
    if (!awaits_reply() || source_ == Source::item)
        revoke(source_chunk_);
    if (!awaits_reply() || sink_ == Sink::callers_item)
        revoke(sink_chunk_);
    return pending_ == 0 && link_.is_up();
}

// If the link goes down first, it revokes what is left.
void Exchange::revoke(List<Transfer>& chunk)
{
    while (Transfer* transfer = take_front(chunk)) {
        const uint32_t key = transfer->wr.remote_key;
        transfer->wr = {
            .done = wr_method<&Exchange::on_revoked>, .context = this, .op = RP_OP_REVOKE, .remote_key = key};
        if (link_.post(transfer->wr))
            ++pending_;
        else
            link_.give_back(*transfer);
    }
}

void Exchange::on_revoked(rp_wr& wr)
{
    --pending_;
    link_.check(wr);
    link_.give_back(owner_of<Transfer>(wr));
    advance();
}

void Exchange::advance()
{
    if (pending_ != 0 || !link_.is_up())
        return;
    if (call_ != nullptr && !call_->is_settled) {
        link_.requester().send_in_turn(*this);
    } else if (revoke_chunks()) {
        reply_ != nullptr ? link_.requester().finish_in_turn(*this) : finish_and_retire();
    }
    link_.conn().announce_shutdown();
}

// None of the caller's memory is exposed any more, so it goes back.
Call& Exchange::let_go()
{
    if (has_chunks_) {
        item_mapping_.reset();
        result_mapping_.reset();
    }
    if (stage_ == Stage::unsent) {
        stage_ = Stage::over;
        link_.requester().refund(*this);
    }
    call_->exchange = nullptr;
    return *std::exchange(call_, nullptr);
}

// On x86, illumos's server repeats the XID of the transport header with its bytes reversed. Whoever gets the reply,
// perhaps through a relay, must find the call's own. `reply` lies in a buffer of ours.
static void mend_xid(ConstBytes reply, uint32_t xid)
{
    if (starts_rpc(reply, boost::endian::endian_reverse(xid), rpc_reply))
        boost::endian::store_big_u32(const_cast<uint8_t*>(reply.data()), xid);
}

void Exchange::finish()
{
    Call& call = let_go();
    rp_rpc_call& user = call.user();
    uint32_t bytes = 0;
    if (user.status == RP_OK) {
        const ConstBytes stream = is_long_reply_ ? ConstBytes{sink_buffer_.data(), placed_bytes_} : inline_reply_;
        user.reply = {.head = stream.data(), .head_bytes = static_cast<uint32_t>(stream.size())};
        mend_xid(stream, xid);
        bytes = user.reply.head_bytes;
        if (!starts_rpc(stream, xid, rpc_reply)) {
            user.status = RP_E_PROTOCOL;
        } else if (!is_long_reply_ && placed_bytes_ != 0) {
            user.status = place_item(user);
            bytes = static_cast<uint32_t>(flat_bytes(user.reply));
        }
    }
    if (user.status == RP_E_PROTOCOL)
        link_.counters().add(Counter::rpc_bad_replies);
    probe::reply(link_.id, "rpc-client", xid, bytes, user.status);
    link_.conn().complete(call);
    if (reply_ != nullptr)
        link_.recycle(*std::exchange(reply_, nullptr));
}

void Exchange::retire_if_idle()
{
    const bool has_open_chunks = has_chunks_ && !is_ready_to_finish();
    if (call_ == nullptr && !is_sending_ && !awaits_reply() && !has_open_chunks)
        retire();
    link_.conn().dispatch();
}

void Exchange::retire()
{
    source_buffer_.reset();
    link_.requester().retire(*this);
}

void Exchange::shut_down()
{
    for (List<Transfer>* chunk : {&source_chunk_, &sink_chunk_}) {
        while (Transfer* transfer = take_front(*chunk))
            link_.give_back(*transfer);
    }
    if (call_ == nullptr)
        return;
    if (call_->is_settled)
        finish();
    else
        link_.conn().requeue(let_go());
}

} // namespace rp::rpc
