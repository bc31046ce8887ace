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
constexpr uint32_t expose_only = RP_MEM_EXPOSE_ONLY;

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

} // namespace

uint32_t Exchange::segments_for(uint32_t bytes) const
{
    return bytes / link_.max_rdma_bytes() + (bytes % link_.max_rdma_bytes() != 0);
}

// Both the call and its largest reply. A backchannel call has no choice.
bool Exchange::fits_inline(size_t call_bytes) const
{
    const rp_rpc_call& user = call_->user();
    const uint32_t reply =
        or_default(user.max_reply_bytes, default_max_reply_bytes) + round_up(user.max_result_bytes, 4U);
    return (bare_header_bytes + reply <= link_.inline_receive_bytes() &&
            bare_header_bytes + call_bytes <= link_.inline_send_bytes()) ||
           link_.is_server();
}

void Exchange::choose_chunks(const Message& message)
{
    const rp_rpc_call& user = call_->user();
    const uint32_t rest_of_reply = or_default(user.max_reply_bytes, default_max_reply_bytes);
    const uint32_t result = round_up(user.max_result_bytes, 4U);
    uint32_t header = bare_header_bytes;
    if (header + rest_of_reply + result > link_.inline_receive_bytes()) {
        const bool is_paged = call_->paged_result() != nullptr;
        const uint32_t write_list = 8 + (segments_for(result) + (is_paged && link_.pads_chunks())) * segment_bytes;
        const bool rest_fits = result != 0 && header + write_list + rest_of_reply <= link_.inline_receive_bytes();
        const bool is_callers = is_paged || call_->flat_result() != nullptr;
        sink_ = !rest_fits ? Sink::whole_reply : is_callers ? Sink::callers_item : Sink::item;
        sink_bytes_ = rest_fits ? result : std::min<uint32_t>(rest_of_reply + result, RP_RPC_MAX_MESSAGE_BYTES);
        header += rest_fits ? write_list : 4 + segments_for(sink_bytes_) * segment_bytes;
    }

    if (header + message.size() <= link_.inline_send_bytes())
        return;
    const rp_rpc_item& item = message.items()[0];
    header += (segments_for(item.bytes) + link_.pads_chunks()) * read_entry_bytes;
    const bool rest_fits = header + message.size() - round_up(item.bytes, 4U) <= link_.inline_send_bytes();
    const bool is_mappable = message.pages_with(item) != nullptr || message.address_of(item) != nullptr;
    source_ = !rest_fits ? Source::whole_call : is_mappable ? Source::callers_item : Source::item;
}

rp_status Exchange::prepare_source(const Message& message)
{
    if (source_ == Source::none)
        return RP_OK;
    const auto flat = static_cast<uint32_t>(message.size());
    if (segments_for(flat) >= max_offered_segments)
        return fail(link_.loop(), RP_E_TOO_BIG, "the call needs 16 or more segments of this device's max_rdma_bytes");

    if (source_ == Source::whole_call) {
        RP_TRY(source_buffer_.get(link_.device(), flat));
        message.flatten(source_buffer_.data());
        link_.counters().add(Counter::rpc_long_calls);
        return add_exposures(source_buffer_.segment(0, flat), RP_WR_REMOTE_READ, source_chunk_);
    }

    link_.counters().add(Counter::rpc_read_chunks);
    const rp_rpc_item& item = message.items()[0];
    const auto pad = static_cast<uint32_t>(link_.pads_chunks() ? xdr_pad(item.bytes) : 0);
    if (source_ == Source::item) {
        RP_TRY(source_buffer_.get(link_.device(), item.bytes + pad));
        message.read(item.offset, source_buffer_.data(), item.bytes + pad);
        link_.counters().add(Counter::rpc_items_copied);
        return add_exposures(source_buffer_.segment(0, item.bytes + pad), RP_WR_REMOTE_READ, source_chunk_);
    }

    constexpr uint32_t access = RP_MEM_SOURCE | expose_only;
    if (const rp_pages* pages = message.pages_with(item))
        RP_TRY(item_mapping_.map(link_.device(), *pages, message.offset_in_pages(item), item.bytes, access));
    else
        RP_TRY(item_mapping_.map(link_.device(), message.address_of(item), item.bytes, access));
    RP_TRY(add_exposures(item_mapping_.segment(0, item.bytes), RP_WR_REMOTE_READ, source_chunk_));
    if (pad == 0)
        return RP_OK;
    RP_TRY(source_buffer_.get(link_.device(), pad));
    zero_bytes(source_buffer_.data(), pad);
    return add_exposures(source_buffer_.segment(0, pad), RP_WR_REMOTE_READ, source_chunk_);
}

rp_status Exchange::prepare_sink()
{
    if (sink_ == Sink::none)
        return RP_OK;
    // A page list may end with its item. A peer that wants room for the pad gets that from us.
    const rp_pages* pages = sink_ == Sink::callers_item ? call_->paged_result() : nullptr;
    const auto bytes =
        static_cast<uint32_t>(pages != nullptr ? std::min<size_t>(pages->bytes, sink_bytes_) : sink_bytes_);
    const uint32_t pad = link_.pads_chunks() ? sink_bytes_ - bytes : 0;
    if (segments_for(bytes) + (pad != 0) > max_offered_segments)
        return fail(link_.loop(), RP_E_TOO_BIG, "the reply needs over 16 segments of this device's max_rdma_bytes");
    link_.counters().add(offers_write_chunk() ? Counter::rpc_write_chunks_offered : Counter::rpc_reply_chunks_offered);
    if (sink_ != Sink::callers_item)
        return prepare_own_sink(bytes);

    constexpr uint32_t access = RP_MEM_SINK | expose_only;
    if (pages != nullptr)
        RP_TRY(result_mapping_.map(link_.device(), *pages, 0, bytes, access));
    else
        RP_TRY(result_mapping_.map(link_.device(), call_->flat_result(), bytes, access));
    RP_TRY(add_exposures(result_mapping_.segment(0, bytes), RP_WR_REMOTE_WRITE, sink_chunk_));
    return pad != 0 ? prepare_own_sink(pad) : RP_OK;
}

rp_status Exchange::prepare_own_sink(uint32_t bytes)
{
    if (sink_buffer_.size() < bytes) {
        clean_sink_bytes_ = 0;
        RP_TRY(sink_buffer_.get(link_.device(), bytes));
    }
    if (clean_sink_bytes_ < bytes) {
        clear_sink({sink_buffer_.data() + clean_sink_bytes_, bytes - clean_sink_bytes_});
        clean_sink_bytes_ = bytes;
    }
    return add_exposures(sink_buffer_.segment(0, bytes), RP_WR_REMOTE_WRITE, sink_chunk_);
}

// Writes the segment's length, and tells the exposure where its key and address belong.
void Exchange::put_exposure(XdrWriter& out, Transfer& exposure)
{
    const auto at = static_cast<uint32_t>(out.position());
    exposure.wr.segments[1] = send_buffer_.segment(at, 4);
    exposure.wr.segments[2] = send_buffer_.segment(at + 8, 8);
    put_segment(out, {.bytes = exposure.wr.segments[0].bytes});
}

void Exchange::put_sink(XdrWriter& out)
{
    out.boolean(true);
    out.u32(static_cast<uint32_t>(sink_chunk_.size()));
    sink_key_at_ = static_cast<uint32_t>(out.position());
    for (Transfer& exposure : sink_chunk_)
        put_exposure(out, exposure);
}

uint32_t Exchange::put_call_with_chunks(const Message& message)
{
    const bool is_long = source_ == Source::whole_call;
    const rp_rpc_item placed = source_ != Source::none && !is_long ? message.items()[0] : rp_rpc_item{};
    XdrWriter out{{send_buffer_.data(), link_.inline_send_bytes()}};
    put_fixed_words(out, xid, link_.requester().credit_request(), is_long ? rdma_nomsg : rdma_msg);
    source_key_at_ = static_cast<uint32_t>(out.position()) + 8;
    for (Transfer& exposure : source_chunk_) {
        out.boolean(true);
        out.u32(placed.offset);
        put_exposure(out, exposure);
    }
    out.boolean(false);
    if (offers_write_chunk())
        put_sink(out);
    out.boolean(false);
    if (sink_ == Sink::whole_reply)
        put_sink(out);
    else
        out.boolean(false);

    const size_t inline_bytes = is_long ? 0 : message.size() - round_up(placed.bytes, 4U);
    RP_ASSERT(out.ok() && inline_bytes <= out.rest().size());
    if (!is_long)
        message.flatten_without({placed}, out.rest().data());
    return static_cast<uint32_t>(out.position() + inline_bytes);
}

bool Exchange::has_offered(uint32_t key) const
{
    const auto is_at = [&](uint32_t at) { return key == boost::endian::load_big_u32(send_buffer_.data() + at); };
    return (source_ != Source::none && is_at(source_key_at_)) || (sink_ != Sink::none && is_at(sink_key_at_));
}

// False unless the returned lengths fill what we offered from its start, with no hole.
bool Exchange::measure(const Segments& returned, uint32_t& bytes) const
{
    if (returned.size() > sink_chunk_.size())
        return false;
    uint32_t offered_so_far = 0;
    auto exposure = sink_chunk_.begin();
    for (uint32_t index = 0; index < returned.size(); ++index, ++exposure) {
        const uint32_t offered = exposure->wr.segments[0].bytes;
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
rp_status Exchange::place_item(Call& call) const
{
    rp_rpc_call& user = call.user();
    rp_rpc_message& reply = user.reply;
    const uint32_t at = user.locate != nullptr ? user.locate(&user, reply.head, reply.head_bytes) : reply.head_bytes;
    if (at < min_rpc_bytes + 4 || at > reply.head_bytes || at % 4 != 0)
        return RP_E_PROTOCOL;
    const uint32_t bytes = boost::endian::load_big_u32(&inline_reply_[at - 4]);
    if (bytes > user.max_result_bytes || (placed_bytes_ != bytes && placed_bytes_ != bytes + xdr_pad(bytes)))
        return RP_E_PROTOCOL;
    reply.item = sink_ == Sink::callers_item ? call.flat_result() : sink_buffer_.data();
    reply.item_bytes = bytes;
    reply.tail = inline_reply_.data() + at;
    reply.tail_bytes = reply.head_bytes - at;
    reply.head_bytes = at;
    return RP_OK;
}

} // namespace rp::rpc
