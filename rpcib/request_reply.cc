// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Frames a reply in what its call offered: each item in the Write chunk of its rank, and the rest inline if it fits.
#include "rpcib/request.h"

#include "core/util/assert.h"
#include "rpcib/counters.h"
#include "rpcib/link.h"
#include "rpcib/message.h"

#include <algorithm>

namespace rp::rpc {
namespace {

uint32_t echoed_write_list_bytes(const Header& header)
{
    uint32_t bytes = 0;
    for (const Segments& chunk : std::span{header.writes, header.write_chunk_count})
        bytes += 8 + chunk.size() * segment_bytes;
    return bytes;
}

// Only a key that serves the whole call is safe to invalidate: Linux's pad segment has one that calls share.
bool find_sole_key(const Header& header, uint32_t& key)
{
    uint32_t seen = 0;
    const auto agrees = [&](const Segments& chunk) {
        for (uint32_t index = 0; index < chunk.size(); ++index) {
            if (seen++ != 0 && chunk[index].key != key)
                return false;
            key = chunk[index].key;
        }
        return true;
    };
    return agrees(header.reads) && std::all_of(std::begin(header.writes), std::end(header.writes), agrees) &&
           agrees(header.reply_chunk) && seen != 0;
}

// The items that travel in Write chunks. A chunk with no segments asks for its item inline.
Items placed_items(const Message& message, const Header& offer)
{
    Items placed{};
    for (uint32_t rank = 0; rank < offer.write_chunk_count; ++rank) {
        if (offer.writes[rank].size() != 0)
            placed[rank] = message.items()[rank];
    }
    return placed;
}

} // namespace

rp_status Request::answer(const Message& message)
{
    const uint64_t bare_bytes = bare_header_bytes + message.size();
    rp_status status = RP_OK;
    if (!link_.is_up()) {
        status = RP_E_CLOSED;
    } else if (has_chunks_) {
        status = answer_with_chunks(message);
    } else if (bare_bytes > link_.inline_send_bytes()) {
        status = RP_E_TOO_BIG;
    } else {
        put_bare_header(send_buffer_.data(), xid, link_.next_grant());
        message.flatten(send_buffer_.data() + bare_header_bytes);
        send(static_cast<uint32_t>(bare_bytes));
    }
    if (status == RP_E_TOO_BIG) {
        fail(link_.loop(), status, "a reply of ", message.size(), " bytes outgrows the room that its call offered");
        send_error();
    } else if (status != RP_OK && status != RP_E_CLOSED) {
        link_.stop(status);
    }
    end();
    return status;
}

rp_status Request::answer_with_chunks(const Message& message)
{
    Header offer;
    parse_header(receive_->message(), offer);

    const Items placed = placed_items(message, offer);
    auto rest_bytes = static_cast<uint32_t>(message.size());
    for (uint32_t rank = 0; rank < offer.write_chunk_count; ++rank) {
        if (placed[rank].bytes > offer.writes[rank].total_bytes())
            return RP_E_TOO_BIG;
        rest_bytes -= round_up(placed[rank].bytes, 4U);
    }
    const uint32_t header_bytes = bare_header_bytes + echoed_write_list_bytes(offer);
    const bool is_long = header_bytes + rest_bytes > link_.inline_send_bytes();
    const uint32_t send_bytes = header_bytes + (is_long ? 4 + offer.reply_chunk.size() * segment_bytes : rest_bytes);
    if (send_bytes > link_.inline_send_bytes() || (is_long && rest_bytes > offer.reply_chunk.total_bytes()))
        return RP_E_TOO_BIG;

    XdrWriter out{{send_buffer_.data(), send_bytes}};
    put_fixed_words(out, xid, link_.next_grant(), is_long ? rdma_nomsg : rdma_msg);
    out.boolean(false);
    for (uint32_t rank = 0; rank < offer.write_chunk_count; ++rank) {
        const uint32_t padded = round_up(placed[rank].bytes, 4U);
        const Segments& chunk = offer.writes[rank];
        put_used_chunk(out, chunk, link_.pads_chunks() && padded <= chunk.total_bytes() ? padded : placed[rank].bytes);
    }
    out.boolean(false);
    if (is_long) {
        put_used_chunk(out, offer.reply_chunk, rest_bytes);
        RP_TRY(long_reply_.get(link_.device(), rest_bytes));
        message.flatten_without(placed, long_reply_.data());
        link_.counters().add(Counter::rpc_long_replies);
        transfer(RP_OP_WRITE, offer.reply_chunk, 0, long_reply_.segment(0, rest_bytes));
    } else {
        out.boolean(false);
        RP_ASSERT(out.ok() && out.rest().size() == rest_bytes);
        message.flatten_without(placed, out.rest().data());
    }
    // Last, because the rest may lie in the same buffer, which the device now takes.
    RP_TRY(write_items(message, placed, offer));
    if (link_.may_invalidate() && find_sole_key(offer, send_.remote_key))
        send_.flags = RP_WR_INVALIDATE;
    send(send_bytes);
    return RP_OK;
}

// False unless the application's page list holds them all, may be kept, and suits the device.
bool Request::map_items(const Message& message, const Items& placed)
{
    const rp_pages* pages = nullptr;
    for (const rp_rpc_item& each : placed) {
        if (each.bytes != 0 && (pages = message.pages_with(each)) == nullptr)
            return false;
    }
    return pages != nullptr && released != nullptr && pages_.map(link_.device(), *pages, RP_MEM_SOURCE) == RP_OK;
}

// Items are sent from their page list, or a lone one from the buffer of ours that it lies in. Otherwise all are first
// copied, end to end.
rp_status Request::write_items(const Message& message, const Items& placed, const Header& offer)
{
    uint32_t total = 0;
    for (const rp_rpc_item& each : placed)
        total += each.bytes;
    if (total == 0)
        return RP_OK;

    const auto* lone = static_cast<const uint8_t*>(total == placed[0].bytes ? message.address_of(placed[0]) : nullptr);
    const Buffer* source = call_buffer_.contains(lone, total) ? &call_buffer_ : &space_;
    const bool is_mapped = map_items(message, placed);
    uint32_t at = 0;
    if (source->contains(lone, total)) {
        at = static_cast<uint32_t>(lone - source->data());
    } else if (!is_mapped) {
        RP_TRY(item_copy_.get(link_.device(), total));
        source = &item_copy_;
        uint8_t* to = item_copy_.data();
        for (const rp_rpc_item& each : placed) {
            message.read(each.offset, to, each.bytes);
            to += each.bytes;
            link_.counters().add(Counter::rpc_items_copied, each.bytes != 0);
        }
    }
    for (uint32_t rank = 0; rank < offer.write_chunk_count; ++rank) {
        const rp_rpc_item& each = placed[rank];
        if (each.bytes == 0)
            continue;
        link_.counters().add(Counter::rpc_write_chunks);
        transfer(RP_OP_WRITE, offer.writes[rank], 0,
                 is_mapped ? pages_.segment(message.offset_in_pages(each), each.bytes)
                           : source->segment(at, each.bytes));
        at += each.bytes;
    }
    return RP_OK;
}

void Request::send_error()
{
    const uint32_t version = receive_ != nullptr ? XdrReader{receive_->message().subspan(4)}.u32() : protocol_version;
    XdrWriter out{{send_buffer_.data(), link_.inline_send_bytes()}};
    out.u32(xid);
    out.u32(version);
    out.u32(link_.next_grant());
    out.u32(rdma_error);
    out.u32(version == protocol_version ? err_chunk : err_version);
    if (version != protocol_version) {
        out.u32(protocol_version);
        out.u32(protocol_version);
    }
    link_.counters().add(Counter::rpc_errors_sent);
    send(static_cast<uint32_t>(out.position()));
}

} // namespace rp::rpc
