// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Rebuilds a flat call. Its stream is the inline body or, in a long call, the Read chunk at position 0.
// Every other Read chunk is an item, which is read straight into its place in that stream, or into the
// application's pages.
#include "rpcib/request.h"

#include "core/util/assert.h"
#include "rpcib/link.h"

#include <algorithm>

namespace rp::rpc {
namespace {

// Calls on_stream(at, offset in the stream, bytes) and on_item(at, chunk, bytes) for each piece of the flat call,
// and returns its length. Returns 0, perhaps part-way, if the chunks make no sense or exceed the largest message.
template <class OnStream, class OnItem>
uint32_t lay_out(Segments items, uint64_t stream_bytes, OnStream on_stream, OnItem on_item)
{
    if (stream_bytes + items.total_bytes() > RP_RPC_MAX_MESSAGE_BYTES)
        return 0;
    uint32_t at = 0;
    uint32_t taken = 0;
    auto left = static_cast<uint32_t>(stream_bytes);
    while (items.size() != 0) {
        const Segments item = items.take_read_chunk();
        const uint32_t position = item.position();
        if (position % 4 != 0 || position < std::max(at, min_rpc_bytes) || position - at > left)
            return 0;
        const uint32_t before = position - at;
        const auto item_bytes = static_cast<uint32_t>(item.total_bytes());
        on_stream(at, taken, before);
        on_item(position, item, item_bytes);
        // illumos takes an item out of the stream but leaves its pad there, which shows as a stream of odd length.
        const uint32_t stray_pad = left % 4 == xdr_pad(item_bytes) ? left % 4 : 0;
        taken += before + stray_pad;
        left -= before + stray_pad;
        at = position + round_up(item_bytes, 4U);
    }
    on_stream(at, taken, left);
    return at + left <= RP_RPC_MAX_MESSAGE_BYTES ? at + left : 0;
}

} // namespace

// True if the application takes the call's one item. A stream with a stray pad is left to lay_out.
bool Request::offer_item(const Header& header, rp_pages& pages)
{
    const Settings& settings = link_.conn().settings();
    Segments others = header.reads;
    const Segments chunk = others.take_read_chunk();
    if (settings.place_item == nullptr || others.size() != 0 || chunk.position() == 0 || chunk.total_bytes() == 0 ||
        header.body.size() % 4 != 0 || !starts_rpc(header.body, xid, rpc_call) || !link_.takes_calls())
        return false;
    item = {chunk.position(), static_cast<uint32_t>(chunk.total_bytes())};
    if (settings.place_item(settings.context, this, &pages))
        return true;
    item = {};
    return false;
}

// RP_E_CHUNK if the call cannot be rebuilt.
rp_status Request::gather(const Header& header)
{
    Segments items = header.reads;
    const Segments long_call = items.size() != 0 && items.position() == 0 ? items.take_read_chunk() : Segments{};
    const bool is_long = long_call.size() != 0;
    const bool has_one_stream = header.type == rdma_nomsg ? is_long : !is_long || header.body.empty();
    const uint64_t stream_bytes = is_long ? long_call.total_bytes() : header.body.size();

    const auto skip = [](auto...) {};
    const uint32_t whole_bytes = lay_out(items, stream_bytes, skip, skip);
    if (!has_one_stream || whole_bytes < min_rpc_bytes || !link_.may_read())
        return RP_E_CHUNK;
    if (rp_pages pages{}; offer_item(header, pages)) {
        if (released == nullptr || pages.bytes < item.bytes) {
            report_limit(link_.loop(), "rpc: place_item must set `released`, and give pages that hold the item",
                         link_.peer());
            return RP_E_CHUNK;
        }
        RP_TRY(pages_.map(link_.device(), pages, RP_MEM_SINK));
        transfer(RP_OP_READ, items, 0, pages_.segment(0, item.bytes));
        return RP_OK;
    }

    bytes = whole_bytes;
    RP_TRY(call_buffer_.get(link_.device(), bytes));
    uint8_t* const flat = call_buffer_.data();
    call = flat;

    // The CPU's bytes go in before any Read is posted, since they share cache lines with what the device will write.
    const auto copy_stream = [&](uint32_t at, uint32_t offset, uint32_t count) {
        if (!is_long)
            copy_bytes(flat + at, header.body.data() + offset, count);
    };
    const auto pad_item = [&](uint32_t at, const Segments&, uint32_t count) {
        zero_bytes(flat + at + count, xdr_pad(count));
    };
    lay_out(items, stream_bytes, copy_stream, pad_item);

    const auto read_stream = [&](uint32_t at, uint32_t offset, uint32_t count) {
        if (is_long)
            transfer(RP_OP_READ, long_call, offset, call_buffer_.segment(at, count));
    };
    const auto read_item = [&](uint32_t at, const Segments& chunk, uint32_t count) {
        transfer(RP_OP_READ, chunk, 0, call_buffer_.segment(at, count));
    };
    lay_out(items, stream_bytes, read_stream, read_item);
    return RP_OK;
}

} // namespace rp::rpc
