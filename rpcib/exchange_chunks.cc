// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which chunks a call offers, how they are written in its header, and what a reply may say of them.
#include "rpcib/exchange.h"

#include "core/util/assert.h"
#include "core/util/sized.h"
#include "rpcib/counters.h"
#include "rpcib/link.h"
#include "rpcib/message.h"

namespace rp::rpc {
namespace {

constexpr uint32_t default_max_reply_bytes = 512;
// What RFC 8267 has every NFS server accept. Two such chunks also fit the smallest inline threshold.
constexpr uint32_t max_offered_segments = 16;

Segment segment_of(const Transfer& exposure)
{
    return {exposure.wr.remote_key, exposure.wr.segments[0].bytes, exposure.wr.remote_addr};
}

// Writes only to the pages that need it, so that a process pays for no more of the room than its replies use.
void clear_sink(Bytes room)
{
    constexpr size_t page_bytes = 4096;
    for (size_t at = 0; at < room.size(); at += page_bytes) {
        const size_t bytes = std::min(page_bytes, room.size() - at);
        if (room[at] != 0 || __builtin_memcmp(room.data() + at, room.data() + at + 1, bytes - 1) != 0)
            zero_bytes(room.data() + at, bytes);
    }
}

void put_chunk(XdrWriter& out, const List<Transfer>& chunk)
{
    out.boolean(true);
    out.u32(static_cast<uint32_t>(chunk.size()));
    for (const Transfer& exposure : chunk)
        put_segment(out, segment_of(exposure));
}

} // namespace

uint32_t Exchange::segments_for(uint32_t bytes) const
{
    return bytes / link_.max_rdma_bytes() + (bytes % link_.max_rdma_bytes() != 0);
}

// Both the call and its largest reply. A backchannel call has no choice.
bool Exchange::fits_inline() const
{
    const rp_rpc_call& user = call_->user();
    const uint32_t reply =
        or_default(user.max_reply_bytes, default_max_reply_bytes) + round_up(user.max_result_bytes, 4U);
    return (bare_header_bytes + reply <= link_.inline_receive_bytes() &&
            bare_header_bytes + flat_bytes(user.message) <= link_.inline_send_bytes()) ||
           link_.is_server();
}

void Exchange::choose_chunks()
{
    const rp_rpc_call& user = call_->user();
    const uint32_t rest_of_reply = or_default(user.max_reply_bytes, default_max_reply_bytes);
    const uint32_t result = round_up(user.max_result_bytes, 4U);
    uint32_t header = bare_header_bytes;
    if (header + rest_of_reply + result > link_.inline_receive_bytes()) {
        const uint32_t write_list = 8 + segments_for(result) * segment_bytes;
        const bool rest_fits = result != 0 && header + write_list + rest_of_reply <= link_.inline_receive_bytes();
        sink_ = !rest_fits ? Sink::whole_reply : user.result != nullptr ? Sink::callers_item : Sink::item;
        sink_bytes_ = rest_fits ? result : std::min<uint32_t>(rest_of_reply + result, RP_RPC_MAX_MESSAGE_BYTES);
        header += rest_fits ? write_list : 4 + segments_for(sink_bytes_) * segment_bytes;
    }

    const rp_rpc_message& message = user.message;
    if (header + flat_bytes(message) <= link_.inline_send_bytes())
        return;
    header += (segments_for(message.item_bytes) + link_.pads_chunks()) * read_entry_bytes;
    const bool rest_fits = header + flat_bytes(without_item(message)) <= link_.inline_send_bytes();
    source_ = rest_fits ? Source::item : Source::whole_call;
}

rp_status Exchange::expose_source()
{
    if (source_ == Source::none)
        return RP_OK;
    const rp_rpc_message& message = call_->user().message;
    const auto flat = static_cast<uint32_t>(flat_bytes(message));
    if (segments_for(flat) >= max_offered_segments)
        return fail(link_.loop(), RP_E_TOO_BIG, "the call needs 16 or more segments of this device's max_rdma_bytes");

    if (source_ == Source::whole_call) {
        RP_TRY(source_buffer_.get(link_.device(), flat));
        flatten(message, source_buffer_.data());
        link_.counters().add(Counter::rpc_long_calls);
        return expose(source_buffer_.segment(0, flat), RP_WR_REMOTE_READ, source_chunk_);
    }

    rp_segment item{.addr = const_cast<void*>(message.item), .bytes = message.item_bytes};
    RP_TRY(item_mapping_.map(link_.device(), item, RP_MEM_SOURCE));
    item.mem = item_mapping_.mem();
    link_.counters().add(Counter::rpc_read_chunks);
    RP_TRY(expose(item, RP_WR_REMOTE_READ, source_chunk_));
    const auto pad = static_cast<uint32_t>(xdr_pad(item.bytes));
    if (pad == 0 || !link_.pads_chunks())
        return RP_OK;
    RP_TRY(source_buffer_.get(link_.device(), pad));
    zero_bytes(source_buffer_.data(), pad);
    return expose(source_buffer_.segment(0, pad), RP_WR_REMOTE_READ, source_chunk_);
}

rp_status Exchange::expose_sink()
{
    if (sink_ == Sink::none)
        return RP_OK;
    if (segments_for(sink_bytes_) > max_offered_segments)
        return fail(link_.loop(), RP_E_TOO_BIG, "the reply needs over 16 segments of this device's max_rdma_bytes");

    if (sink_ == Sink::callers_item) {
        rp_segment result{.addr = call_->user().result, .bytes = sink_bytes_};
        RP_TRY(result_mapping_.map(link_.device(), result, RP_MEM_SINK));
        result.mem = result_mapping_.mem();
        return expose(result, RP_WR_REMOTE_WRITE, sink_chunk_);
    }

    if (sink_buffer_.size() < sink_bytes_) {
        clean_sink_bytes_ = 0;
        RP_TRY(sink_buffer_.get(link_.device(), sink_bytes_));
    }
    if (clean_sink_bytes_ < sink_bytes_) {
        clear_sink({sink_buffer_.data() + clean_sink_bytes_, sink_bytes_ - clean_sink_bytes_});
        clean_sink_bytes_ = sink_bytes_;
    }
    return expose(sink_buffer_.segment(0, sink_bytes_), RP_WR_REMOTE_WRITE, sink_chunk_);
}

uint32_t Exchange::put_call_with_chunks()
{
    const rp_rpc_message& message = call_->user().message;
    source_key_ = source_chunk_.empty() ? 0 : source_chunk_.front().wr.remote_key;
    sink_key_ = sink_chunk_.empty() ? 0 : sink_chunk_.front().wr.remote_key;
    XdrWriter out{{send_buffer_.data(), link_.inline_send_bytes()}};
    put_fixed_words(out, xid, link_.requester().credit_request(),
                    source_ == Source::whole_call ? rdma_nomsg : rdma_msg);
    for (const Transfer& exposure : source_chunk_) {
        out.boolean(true);
        out.u32(source_ == Source::item ? message.head_bytes : 0);
        put_segment(out, segment_of(exposure));
    }
    out.boolean(false);
    if (offers_write_chunk())
        put_chunk(out, sink_chunk_);
    out.boolean(false);
    if (sink_ == Sink::whole_reply)
        put_chunk(out, sink_chunk_);
    else
        out.boolean(false);

    if (source_ != Source::whole_call) {
        out.raw(bytes_at(message.head, message.head_bytes));
        if (source_ == Source::none)
            out.fixed(bytes_at(message.item, message.item_bytes));
        out.raw(bytes_at(message.tail, message.tail_bytes));
    }
    RP_ASSERT(out.ok());
    return static_cast<uint32_t>(out.position());
}

bool Exchange::has_offered(uint32_t key) const
{
    return (source_ != Source::none && key == source_key_) || (sink_ != Sink::none && key == sink_key_);
}

// False unless the returned lengths fill what we offered from its start, with no hole.
bool Exchange::measure(const Segments& returned, uint32_t& bytes) const
{
    if (returned.size() > sink_chunk_.size())
        return false;
    uint32_t offered_so_far = 0;
    auto exposure = sink_chunk_.begin();
    for (uint32_t index = 0; index < returned.size(); ++index, ++exposure) {
        const uint32_t offered = segment_of(*exposure).bytes;
        const uint32_t used = returned[index].bytes;
        if (used > offered || (used != 0 && bytes != offered_so_far))
            return false;
        bytes += used;
        offered_so_far += offered;
    }
    return true;
}

rp_status Exchange::check_reply(const Header& header)
{
    if (header.form != Header::sound)
        return RP_E_PROTOCOL;
    if (header.type == rdma_error) {
        link_.counters().add(Counter::rpc_errors_received);
        return header.error == err_version ? RP_E_VERSION : RP_E_CHUNK;
    }
    inline_reply_ = header.body;
    is_long_reply_ = header.type == rdma_nomsg;
    placed_bytes_ = 0;
    if (header.reads.size() != 0 || header.write_chunk_count > (offers_write_chunk() ? 1U : 0U))
        return RP_E_PROTOCOL;
    if (is_long_reply_)
        return sink_ == Sink::whole_reply && measure(header.reply_chunk, placed_bytes_) ? RP_OK : RP_E_PROTOCOL;
    // An inline reply may echo the Reply chunk or not.
    return header.write_chunk_count == 0 || measure(header.writes[0], placed_bytes_) ? RP_OK : RP_E_PROTOCOL;
}

// Splits the inline reply where its placed item belongs. The chunk's length may count the pad, as illumos's does.
rp_status Exchange::place_item(rp_rpc_call& user) const
{
    rp_rpc_message& reply = user.reply;
    const uint32_t at = user.locate != nullptr ? user.locate(&user, reply.head, reply.head_bytes) : reply.head_bytes;
    if (at < min_rpc_bytes + 4 || at > reply.head_bytes || at % 4 != 0)
        return RP_E_PROTOCOL;
    const uint32_t bytes = boost::endian::load_big_u32(&inline_reply_[at - 4]);
    if (bytes > user.max_result_bytes || (placed_bytes_ != bytes && placed_bytes_ != bytes + xdr_pad(bytes)))
        return RP_E_PROTOCOL;
    reply.item = user.result != nullptr ? user.result : sink_buffer_.data();
    reply.item_bytes = bytes;
    reply.tail = inline_reply_.data() + at;
    reply.tail_bytes = reply.head_bytes - at;
    reply.head_bytes = at;
    return RP_OK;
}

} // namespace rp::rpc
