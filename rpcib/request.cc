// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The life of a Request. Its chunks are read in request_call.cc, and written in request_reply.cc.
#include "rpcib/request.h"

#include "core/util/probe.h"
#include "rpcib/counters.h"
#include "rpcib/link.h"
#include "rpcib/message.h"

#include <algorithm>

namespace rp::rpc {

Request::Request(Link& link, Responder& responder)
    : rp_rpc_request{}, link_{link}, responder_{responder}, retire_task_{link.loop(), method<&Request::retire>, this}
{
}

rp_status Request::allocate()
{
    return send_buffer_.get(link_.device(), link_.inline_send_bytes());
}

void Request::start(Receive& receive, const Header& header, uint32_t buffered_bytes)
{
    receive_ = &receive;
    buffered_bytes_ = buffered_bytes;
    has_chunks_ = header.has_chunks();
    static_cast<rp_rpc_request&>(*this) = {.call = header.body.data(),
                                           .bytes = static_cast<uint32_t>(header.body.size()),
                                           .xid = header.xid,
                                           .conn = &link_.conn()};
    if (header.form != Header::sound || (has_chunks_ && !link_.is_server()))
        return refuse();
    const bool is_inline = header.type == rdma_msg && header.reads.size() == 0;
    if (is_inline && !responder_.must_wait_to_deliver())
        return deliver();

    const rp_status status = is_inline ? RP_OK : gather(header);
    if (status == RP_E_CHUNK)
        return refuse();
    // An error would be final for the call, whereas a lost connection makes the client send it again.
    if (status != RP_OK)
        link_.stop(status);
    stage_ = is_inline || link_.is_up() ? Stage::gathering : Stage::broken;
    responder_.line_up(*this);
    if (pending_ == 0)
        responder_.deliver_in_turn(*this);
}

void Request::deliver()
{
    if (stage_ == Stage::broken)
        link_.take_no_more_calls();
    if (!link_.takes_calls())
        return discard();
    if (!starts_rpc(bytes_at(call, bytes), xid, rpc_call))
        return refuse();
    stage_ = Stage::held;
    pages_.reset();
    if (link_.reply_log() != nullptr && consult_cache())
        return;
    link_.counters().add(Counter::rpc_requests);
    probe::call(link_.id, "rpc-server", xid, bytes);
    const Settings& settings = link_.conn().settings();
    settings.on_request(settings.context, this);
}

void Request::start_as_refusal(uint32_t discarded_xid)
{
    xid = discarded_xid;
    buffered_bytes_ = 0;
    refuse();
}

rp_loop* Request::loop() const
{
    return link_.loop();
}

void* Request::reply_space(uint32_t space_bytes)
{
    if (space_.size() != 0 || space_bytes == 0 || space_bytes > RP_RPC_MAX_MESSAGE_BYTES)
        return nullptr;
    return space_.get(link_.device(), space_bytes) == RP_OK ? space_.data() : nullptr;
}

rp_status Request::reply(const Message& message)
{
    if (message.xid() != xid) {
        const rp_status status =
            fail(link_.loop(), RP_E_INVALID, "the reply has XID ", message.xid(), ", and its call ", xid);
        refuse();
        return status;
    }
    probe::reply(link_.id, "rpc-server", xid, static_cast<uint32_t>(message.size()), RP_OK);
    if (entry_ != nullptr)
        cache_reply(message);
    return answer(message);
}

void Request::refuse()
{
    probe::reply(link_.id, "rpc-server", xid, 0, RP_E_CHUNK);
    leave_cache();
    if (link_.is_up())
        send_error();
    end();
}

void Request::discard()
{
    leave_cache();
    if (link_.is_up())
        responder_.note_discarded(xid);
    end();
}

// Reads or Writes `local` at `offset` in the peer's chunk, which the caller knows to hold that much.
void Request::transfer(rp_op op, const Segments& chunk, uint32_t offset, rp_segment local)
{
    for (uint32_t index = 0; local.bytes != 0;) {
        const Segment segment = chunk[index];
        if (offset >= segment.bytes) {
            offset -= segment.bytes;
            ++index;
            continue;
        }
        Transfer* piece = link_.take_transfer();
        if (piece == nullptr)
            return;
        const uint32_t piece_bytes = std::min({local.bytes, segment.bytes - offset, link_.max_rdma_bytes()});
        piece->wr = {.done = wr_method<&Request::on_transferred>,
                     .context = this,
                     .op = static_cast<uint16_t>(op),
                     .segment_count = 1,
                     .remote_addr = segment.addr + offset,
                     .remote_key = segment.key,
                     .segments = {{local.mem, local.addr, piece_bytes}}};
        if (!post(piece->wr))
            return link_.give_back(*piece);
        offset += piece_bytes;
        local.addr = static_cast<uint8_t*>(local.addr) + piece_bytes;
        local.bytes -= piece_bytes;
    }
}

void Request::send(uint32_t send_bytes)
{
    if (receive_ != nullptr)
        responder_.recycle(*std::exchange(receive_, nullptr));
    link_.count_reply();
    send_.segments[0] = send_buffer_.segment(0, send_bytes);
    // A close waits for replies alone. Nobody could answer a call that is still being read.
    is_replying_ = post(send_);
    if (is_replying_)
        responder_.note_busy();
}

bool Request::post(rp_wr& wr)
{
    if (!link_.post(wr))
        return false;
    ++pending_;
    return true;
}

void Request::on_transferred(rp_wr& wr)
{
    link_.give_back(owner_of<Transfer>(wr));
    on_completed(wr);
}

RP_HOT_PATH void Request::on_completed(rp_wr& wr)
{
    if (!link_.check(wr)) {
        if (stage_ == Stage::ended)
            link_.conn().note_lost_reply();
        else
            stage_ = Stage::broken;
    }
    if (--pending_ == 0 && std::exchange(is_replying_, false))
        responder_.note_not_busy();
    link_.end_if_drained();
    if (pending_ != 0)
        return;
    if (stage_ == Stage::ended)
        retire();
    else
        responder_.deliver_in_turn(*this);
}

// The application lets go, perhaps in a call of its own, where `released` may not run.
void Request::end()
{
    stage_ = Stage::ended;
    if (receive_ != nullptr)
        responder_.recycle(*std::exchange(receive_, nullptr));
    if (pending_ == 0)
        released != nullptr ? retire_task_.post() : retire();
}

void Request::retire()
{
    space_.reset();
    if (has_chunks_) {
        pages_.reset();
        call_buffer_.reset();
        item_copy_.reset();
        long_reply_.reset();
        send_.flags = 0;
    }
    rp_callback* const notify = std::exchange(released, nullptr);
    void* const handlers_context = context;
    responder_.retire(*this, buffered_bytes_);
    if (notify != nullptr)
        notify(handlers_context);
}

} // namespace rp::rpc
