// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Frames a reply in what its call offered: the item in the first Write chunk, and the rest inline if it fits.
#include "rpcib/request.h"

#include "core/assert.h"
#include "core/counters.h"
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

} // namespace

rp_status Request::answer(const rp_rpc_message& message)
{
    const uint64_t bare_bytes = bare_header_bytes + flat_bytes(message);
    rp_status status = RP_OK;
    if (!link_.is_up()) {
        status = RP_E_CLOSED;
    } else if (has_chunks_) {
        status = answer_with_chunks(message);
    } else if (bare_bytes > link_.inline_send_bytes()) {
        status = RP_E_TOO_BIG;
    } else {
        put_bare_header(send_buffer_.data(), xid, link_.next_grant());
        flatten(message, send_buffer_.data() + bare_header_bytes);
        send(static_cast<uint32_t>(bare_bytes));
    }
    if (status == RP_E_TOO_BIG)
        send_error();
    else if (status != RP_OK)
        link_.stop(status);
    end();
    return status;
}

rp_status Request::answer_with_chunks(const rp_rpc_message& message)
{
    Header offer;
    parse_header(receive_->message(), offer);

    // A chunk with no segments asks for the item inline.
    const Segments& item_chunk = offer.writes[0];
    const uint32_t placed = item_chunk.size() != 0 ? message.item_bytes : 0;
    const uint64_t item_room = item_chunk.total_bytes();
    const uint32_t padded = round_up(placed, 4U);
    const uint32_t counted = link_.pads_chunks() && padded <= item_room ? padded : placed;

    const rp_rpc_message rest = placed != 0 ? without_item(message) : message;
    const auto rest_bytes = static_cast<uint32_t>(flat_bytes(rest));
    const uint32_t header_bytes = bare_header_bytes + echoed_write_list_bytes(offer);
    const bool is_long = header_bytes + rest_bytes > link_.inline_send_bytes();
    const uint32_t send_bytes = header_bytes + (is_long ? 4 + offer.reply_chunk.size() * segment_bytes : rest_bytes);
    if (placed > item_room || send_bytes > link_.inline_send_bytes())
        return RP_E_TOO_BIG;
    if (is_long && rest_bytes > offer.reply_chunk.total_bytes())
        return RP_E_TOO_BIG;

    XdrWriter out{{send_buffer_.data(), send_bytes}};
    put_fixed_words(out, xid, link_.next_grant(), is_long ? rdma_nomsg : rdma_msg);
    out.boolean(false);
    for (uint32_t index = 0; index < offer.write_chunk_count; ++index)
        put_used_chunk(out, offer.writes[index], index == 0 ? counted : 0);
    out.boolean(false);
    if (is_long) {
        put_used_chunk(out, offer.reply_chunk, rest_bytes);
        RP_TRY(write_long_reply(rest, offer.reply_chunk));
    } else {
        out.boolean(false);
        flatten(rest, send_buffer_.data() + header_bytes);
    }
    // Last, because the rest may lie in the same buffer, which the device now takes.
    if (placed != 0)
        RP_TRY(write_item(message, item_chunk));
    if (link_.may_invalidate() && find_sole_key(offer, send_.remote_key))
        send_.flags = RP_WR_INVALIDATE;
    send(send_bytes);
    return RP_OK;
}

rp_status Request::write_item(const rp_rpc_message& message, const Segments& chunk)
{
    const Buffer* source = call_buffer_.contains(message.item, message.item_bytes) ? &call_buffer_ : &space_;
    const auto* item = static_cast<const uint8_t*>(message.item);
    if (!source->contains(item, message.item_bytes)) {
        RP_TRY(item_copy_.get(link_.device(), message.item_bytes));
        copy_bytes(item_copy_.data(), item, message.item_bytes);
        count(link_.loop(), Counter::rpc_items_copied);
        source = &item_copy_;
        item = item_copy_.data();
    }
    count(link_.loop(), Counter::rpc_write_chunks);
    transfer(RP_OP_WRITE, chunk, 0, source->segment(static_cast<uint32_t>(item - source->data()), message.item_bytes));
    return RP_OK;
}

rp_status Request::write_long_reply(const rp_rpc_message& message, const Segments& chunk)
{
    const auto flat = static_cast<uint32_t>(flat_bytes(message));
    RP_TRY(long_reply_.get(link_.device(), flat));
    flatten(message, long_reply_.data());
    count(link_.loop(), Counter::rpc_long_replies);
    transfer(RP_OP_WRITE, chunk, 0, long_reply_.segment(0, flat));
    return RP_OK;
}

void Request::send_error()
{
    XdrReader offer{receive_->message().subspan(4)};
    const uint32_t version = offer.u32();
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
    count(link_.loop(), Counter::rpc_errors_sent);
    send(static_cast<uint32_t>(out.position()));
}

} // namespace rp::rpc
