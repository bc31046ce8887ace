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
    const Message message = call.message();
    const auto bytes = static_cast<uint32_t>(message.size());
    probe::call(link_.id, "rpc-client", xid, bytes);
    has_chunks_ = !fits_inline(bytes);
    if (has_chunks_)
        return start_with_chunks();
    put_bare_header(send_buffer_.data(), xid, link_.requester().credit_request());
    message.flatten(send_buffer_.data() + bare_header_bytes);
    send(bare_header_bytes + bytes);
}

// The core writes each exposure's key into the header, so the Send need not wait for them.
void Exchange::start_with_chunks()
{
    const Message message = call_->message();
    choose_chunks(message);
    rp_status status = prepare_source(message);
    if (status == RP_OK)
        status = prepare_sink();
    if (status != RP_OK) {
        drop_chunks();
        if (link_.is_up()) {
            call_->settle(status);
            abandon();
        }
        return;
    }
    was_invalidated_ = false;
    const uint32_t bytes = put_call_with_chunks(message);
    for (List<Transfer>* chunk : {&source_chunk_, &sink_chunk_}) {
        for (Transfer& exposure : *chunk)
            pending_ += link_.post(exposure.wr);
    }
    send(bytes);
}

rp_status Exchange::add_exposures(rp_segment range, rp_wr_flag access, List<Transfer>& chunk)
{
    while (range.bytes != 0) {
        Transfer* transfer = link_.take_transfer();
        if (transfer == nullptr)
            return RP_E_NO_MEMORY;
        const uint32_t bytes = std::min(range.bytes, link_.max_rdma_bytes());
        transfer->wr = {.done = wr_method<&Exchange::on_exposed>,
                        .context = this,
                        .op = RP_OP_EXPOSE,
                        .segment_count = 3,
                        .flags = static_cast<uint32_t>(access | RP_WR_KEY_BIG_ENDIAN),
                        .segments = {{range.mem, range.addr, bytes}}};
        chunk.push_back(*transfer);
        range.addr = static_cast<uint8_t*>(range.addr) + bytes;
        range.bytes -= bytes;
    }
    return RP_OK;
}

void Exchange::drop_chunks()
{
    for (List<Transfer>* chunk : {&source_chunk_, &sink_chunk_}) {
        while (Transfer* transfer = take_front(*chunk))
            link_.give_back(*transfer);
    }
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
    if (wr.status == RP_E_CANCELED && link_.is_up()) { // an exposure failed, so the call never left
        if (std::exchange(stage_, Stage::over) == Stage::awaiting_reply)
            link_.requester().refund(*this);
        advance();
    } else if (link_.check(wr)) {
        retire_if_idle();
    }
}

void Exchange::on_reply(Receive& receive, const Header& header)
{
    stage_ = Stage::over;
    was_invalidated_ = (receive.wr.flags & RP_WR_INVALIDATE) != 0;
    invalidated_key_ = receive.wr.remote_key;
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
    if (!awaits_reply() || source_ == Source::callers_item)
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
        if (!(was_invalidated_ && key == invalidated_key_) && link_.post(transfer->wr))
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
    if ((call_ == nullptr || call_->is_settled) && revoke_chunks())
        reply_ != nullptr ? link_.requester().finish_in_turn(*this) : finish_and_retire();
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
            user.status = place_item(call);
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
    drop_chunks();
    if (call_ == nullptr)
        return;
    if (call_->is_settled)
        finish();
    else
        link_.conn().requeue(let_go());
}

} // namespace rp::rpc
