// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A message of the application's as one XDR stream, in whichever form it came.
#pragma once

#include "core/util/assert.h"
#include "core/util/report.h"
#include "rdmaport/rpc.h"
#include "rpcib/wire.h"

#include <array>

namespace rp::rpc {

// In order. An empty one keeps its rank, and has no place.
using Items = std::array<rp_rpc_item, max_write_chunks>;
static_assert(max_write_chunks == RP_RPC_MAX_ITEMS);

inline ConstBytes bytes_at(const void* addr, size_t count)
{
    return {static_cast<const uint8_t*>(addr), count};
}

inline uint64_t flat_bytes(const rp_rpc_message& message)
{
    return uint64_t{message.head_bytes} + message.item_bytes + xdr_pad(message.item_bytes) + message.tail_bytes;
}

// A view: head, body, pad, tail. The body is an rp_rpc_message's item, or a page list. Only the first has a pad, which
// nobody stores.
class Message {
public:
    explicit Message(const rp_rpc_message& message)
        : head_{bytes_at(message.head, message.head_bytes)}, tail_{bytes_at(message.tail, message.tail_bytes)},
          body_{message.item}, body_bytes_{message.item_bytes},
          pad_bytes_{xdr_pad(message.item_bytes)}, items_{{{message.head_bytes, message.item_bytes}}}
    {
    }
    Message(ConstBytes flat, const Items& items) : head_{flat}, items_{items} {}
    RP_SIDE_PATH explicit Message(const rp_rpc_paged_message& message);

    size_t size() const { return head_.size() + body_bytes_ + pad_bytes_ + tail_.size(); }
    uint32_t xid() const { return boost::endian::load_big_u32(head_.data()); }
    const Items& items() const { return items_; }

    // Null unless the item is contiguous in ordinary memory.
    const void* address_of(const rp_rpc_item& item) const;
    // Null unless the item lies within the page list. It starts there at offset_in_pages.
    const rp_pages* pages_with(const rp_rpc_item& item) const;
    uint32_t offset_in_pages(const rp_rpc_item& item) const
    {
        return item.offset - static_cast<uint32_t>(head_.size());
    }

    // `to` has room in each.
    void flatten(void* to) const
    {
        if (body_bytes_ == 0 && tail_.empty())
            copy_bytes(to, head_.data(), head_.size());
        else
            read(0, to, size());
    }
    void flatten_without(const Items& placed, void* to) const;
    void read(size_t offset, void* to, size_t bytes) const;

private:
    ConstBytes head_;
    ConstBytes tail_;
    const void* body_ = nullptr;
    const rp_pages* pages_ = nullptr;
    size_t body_bytes_ = 0;
    size_t pad_bytes_ = 0;
    Items items_{};
};

inline rp_status check_ends(rp_loop* loop, ConstBytes head, ConstBytes tail, Direction direction)
{
    if (head.data() == nullptr || head.size() < min_rpc_bytes)
        return fail(loop, RP_E_INVALID, "an RPC message's head must hold at least the XID and the direction");
    if (boost::endian::load_big_u32(&head[4]) != direction)
        return fail(loop, RP_E_INVALID, "the second word of an RPC call must be 0, and of a reply 1");
    if (!tail.empty() && tail.data() == nullptr)
        return fail(loop, RP_E_INVALID, "an RPC message with tail_bytes needs a tail");
    return RP_OK;
}

// Of what the application hands us, before it becomes a Message.
inline rp_status check_message(rp_loop* loop, const rp_rpc_message& message, Direction direction)
{
    RP_TRY(check_ends(loop, bytes_at(message.head, message.head_bytes), bytes_at(message.tail, message.tail_bytes),
                      direction));
    if (message.item_bytes != 0 && (message.item == nullptr || message.head_bytes % 4 != 0))
        return fail(loop, RP_E_INVALID, "an RPC message with item_bytes needs an item, and a head of whole words");
    if (flat_bytes(message) > RP_RPC_MAX_MESSAGE_BYTES)
        return fail(loop, RP_E_TOO_BIG, "an RPC message is over RP_RPC_MAX_MESSAGE_BYTES");
    return RP_OK;
}

rp_status check_message(rp_loop* loop, const rp_rpc_paged_message& message, Direction direction);

} // namespace rp::rpc
