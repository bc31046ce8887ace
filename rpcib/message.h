// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sizes and copies of an rp_rpc_message.
#pragma once

#include "core/util/report.h"
#include "rdmaport/rpc.h"
#include "rpcib/wire.h"

#include <array>

namespace rp::rpc {

// A reply's further items, for the second Write chunk and on. They lie in its tail, in order, each with its pad.
struct TailItem {
    uint32_t at;
    uint32_t bytes;
};
using TailItems = std::array<TailItem, max_write_chunks - 1>;
inline constexpr TailItems no_tail_items{};

inline ConstBytes bytes_at(const void* addr, size_t count)
{
    return {static_cast<const uint8_t*>(addr), count};
}

inline uint32_t xid_of(const rp_rpc_message& message)
{
    return boost::endian::load_big_u32(static_cast<const uint8_t*>(message.head));
}

inline uint64_t flat_bytes(const rp_rpc_message& message)
{
    return uint64_t{message.head_bytes} + message.item_bytes + xdr_pad(message.item_bytes) + message.tail_bytes;
}

// What stays in the stream when the item is placed.
inline rp_rpc_message without_item(rp_rpc_message message)
{
    message.item_bytes = 0;
    return message;
}

// `to` has room for flat_bytes.
inline void flatten(const rp_rpc_message& message, void* to)
{
    auto* at = static_cast<uint8_t*>(to);
    copy_bytes(at, message.head, message.head_bytes);
    at += message.head_bytes;
    if (message.item_bytes != 0) {
        copy_bytes(at, message.item, message.item_bytes);
        zero_bytes(at + message.item_bytes, xdr_pad(message.item_bytes));
        at += message.item_bytes + xdr_pad(message.item_bytes);
    }
    copy_bytes(at, message.tail, message.tail_bytes);
}

// Of a message that the application hands us.
inline rp_status check_message(rp_loop* loop, const rp_rpc_message& message, Direction direction)
{
    if (message.head == nullptr || message.head_bytes < min_rpc_bytes)
        return fail(loop, RP_E_INVALID, "an RPC message's head must hold at least the XID and the direction");
    if (!starts_rpc(bytes_at(message.head, message.head_bytes), xid_of(message), direction))
        return fail(loop, RP_E_INVALID, "the second word of an RPC call must be 0, and of a reply 1");
    if (message.item_bytes != 0 && (message.item == nullptr || message.head_bytes % 4 != 0))
        return fail(loop, RP_E_INVALID, "an RPC message with item_bytes needs an item, and a head of whole words");
    if (message.tail_bytes != 0 && message.tail == nullptr)
        return fail(loop, RP_E_INVALID, "an RPC message with tail_bytes needs a tail");
    if (flat_bytes(message) > RP_RPC_MAX_MESSAGE_BYTES)
        return fail(loop, RP_E_TOO_BIG, "an RPC message is over RP_RPC_MAX_MESSAGE_BYTES");
    return RP_OK;
}

} // namespace rp::rpc
