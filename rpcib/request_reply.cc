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

// How much of the item of this rank is placed. A chunk with no segments asks for its item inline.
uint32_t placed_bytes(const rp_rpc_message& message, const TailItems& tail_items, const Header& offer, uint32_t rank)
{
    if (offer.writes[rank].size() == 0)
        return 0;
    return rank == 0 ? message.item_bytes : tail_items[rank - 1].bytes;
}

// Writes the message without the items that are placed.
void flatten_rest(const rp_rpc_message& message, const TailItems& tail_items, const Header& offer, Bytes to)
{
    XdrWriter out{to};
    out.raw(bytes_at(message.head, message.head_bytes));
    if (offer.writes[0].size() == 0)
        out.fixed(bytes_at(message.item, message.item_bytes));
    const ConstBytes tail = bytes_at(message.tail, message.tail_bytes);
    uint32_t at = 0;
    for (uint32_t rank = 1; rank < offer.write_chunk_count; ++rank) {
        if (const uint32_t placed = placed_bytes(message, tail_items, offer, rank); placed != 0) {
            out.raw(tail.subspan(at, tail_items[rank - 1].at - at));
            at = tail_items[rank - 1].at + round_up(placed, 4U);
        }
    }
    out.raw(tail.subspan(at));
    RP_ASSERT(out.ok() && out.rest().empty());
}

} // namespace

rp_status Request::answer(const rp_rpc_message& message, const TailItems& tail_items)
{
    const uint64_t bare_bytes = bare_header_bytes + flat_bytes(message);
    rp_status status = RP_OK;
    if (!link_.is_up()) {
        status = RP_E_CLOSED;
    } else if (has_chunks_) {
        status = answer_with_chunks(message, tail_items);
    } else if (bare_bytes > link_.inline_send_bytes()) {
        status = RP_E_TOO_BIG;
    } else {
        put_bare_header(send_buffer_.data(), xid, link_.next_grant());
        flatten(message, send_buffer_.data() + bare_header_bytes);
        send(static_cast<uint32_t>(bare_bytes));
    }
    if (status == RP_E_TOO_BIG) {
        fail(link_.loop(), status, "a reply of ", flat_bytes(message),
             " bytes outgrows the room that its call offered");
        send_error();
    } else if (status != RP_OK && status != RP_E_CLOSED) {
        link_.stop(status);
    }
    end();
    return status;
}

rp_status Request::answer_with_chunks(const rp_rpc_message& message, const TailItems& tail_items)
{
    Header offer;
    parse_header(receive_->message(), offer);

    auto rest_bytes = static_cast<uint32_t>(flat_bytes(message));
    for (uint32_t rank = 0; rank < offer.write_chunk_count; ++rank) {
        const uint32_t placed = placed_bytes(message, tail_items, offer, rank);
        if (placed > offer.writes[rank].total_bytes())
            return RP_E_TOO_BIG;
        rest_bytes -= round_up(placed, 4U);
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
        const uint32_t placed = placed_bytes(message, tail_items, offer, rank);
        const uint32_t padded = round_up(placed, 4U);
        const Segments& chunk = offer.writes[rank];
        put_used_chunk(out, chunk, link_.pads_chunks() && padded <= chunk.total_bytes() ? padded : placed);
    }
    out.boolean(false);
    if (is_long) {
        put_used_chunk(out, offer.reply_chunk, rest_bytes);
        RP_TRY(long_reply_.get(link_.device(), rest_bytes));
        flatten_rest(message, tail_items, offer, {long_reply_.data(), rest_bytes});
        link_.counters().add(Counter::rpc_long_replies);
        transfer(RP_OP_WRITE, offer.reply_chunk, 0, long_reply_.segment(0, rest_bytes));
    } else {
        out.boolean(false);
        flatten_rest(message, tail_items, offer, out.rest());
    }
    // Last, because the rest may lie in the same buffer, which the device now takes.
    RP_TRY(write_items(message, tail_items, offer));
    if (link_.may_invalidate() && find_sole_key(offer, send_.remote_key))
        send_.flags = RP_WR_INVALIDATE;
    send(send_bytes);
    return RP_OK;
}

// A lone item that lies in one of our buffers is sent from there. Otherwise all are first copied, end to end.
rp_status Request::write_items(const rp_rpc_message& message, const TailItems& tail_items, const Header& offer)
{
    uint32_t total = 0;
    for (uint32_t rank = 0; rank < offer.write_chunk_count; ++rank)
        total += placed_bytes(message, tail_items, offer, rank);
    if (total == 0)
        return RP_OK;

    const Buffer* source = call_buffer_.contains(message.item, total) ? &call_buffer_ : &space_;
    uint32_t at = 0;
    if (total == placed_bytes(message, tail_items, offer, 0) && source->contains(message.item, total)) {
        at = static_cast<uint32_t>(static_cast<const uint8_t*>(message.item) - source->data());
    } else {
        RP_TRY(item_copy_.get(link_.device(), total));
        source = &item_copy_;
        uint8_t* to = item_copy_.data();
        for (uint32_t rank = 0; rank < offer.write_chunk_count; ++rank) {
            if (const uint32_t placed = placed_bytes(message, tail_items, offer, rank); placed != 0) {
                const auto* tail = static_cast<const uint8_t*>(message.tail);
                copy_bytes(to, rank == 0 ? message.item : tail + tail_items[rank - 1].at, placed);
                to += placed;
                link_.counters().add(Counter::rpc_items_copied);
            }
        }
    }
    for (uint32_t rank = 0; rank < offer.write_chunk_count; ++rank) {
        if (const uint32_t placed = placed_bytes(message, tail_items, offer, rank); placed != 0) {
            link_.counters().add(Counter::rpc_write_chunks);
            transfer(RP_OP_WRITE, offer.writes[rank], 0, source->segment(at, placed));
            at += placed;
        }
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
