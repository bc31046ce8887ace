// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/message.h"

#include "core/util/sized.h"

#include <algorithm>
#include <tuple>

namespace rp::rpc {
namespace {

bool lies_within(const rp_rpc_item& item, size_t offset, size_t bytes)
{
    return item.offset >= offset && item.offset - offset + item.bytes <= bytes;
}

} // namespace

Message::Message(const rp_rpc_paged_message& message)
    : head_{bytes_at(message.head, message.head_bytes)}, tail_{bytes_at(message.tail, message.tail_bytes)},
      pages_{&message.pages}, body_bytes_{message.pages.bytes}
{
    std::copy_n(message.items, message.item_count, items_.begin());
}

const void* Message::address_of(const rp_rpc_item& item) const
{
    if (body_ != nullptr && item.offset == head_.size())
        return body_;
    return lies_within(item, 0, head_.size()) ? head_.data() + item.offset : nullptr;
}

const rp_pages* Message::pages_with(const rp_rpc_item& item) const
{
    return lies_within(item, head_.size(), body_bytes_) ? pages_ : nullptr;
}

void Message::read(size_t offset, void* to, size_t bytes) const
{
    auto* at = static_cast<uint8_t*>(to);
    // Calls copy(offset in the part, count) for the next part's share.
    const auto take = [&](size_t part_bytes, auto copy) {
        const size_t skipped = std::min(offset, part_bytes);
        const size_t count = std::min(bytes, part_bytes - skipped);
        if (count != 0)
            copy(skipped, count);
        offset -= skipped;
        at += count;
        bytes -= count;
    };
    take(head_.size(), [&](size_t from, size_t count) { copy_bytes(at, &head_[from], count); });
    take(body_bytes_, [&](size_t from, size_t count) {
        if (pages_ != nullptr)
            std::ignore = rp_pages_read(pages_, from, at, count);
        else if (body_ != nullptr)
            copy_bytes(at, static_cast<const uint8_t*>(body_) + from, count);
    });
    take(pad_bytes_, [&](size_t, size_t count) { zero_bytes(at, count); });
    take(tail_.size(), [&](size_t from, size_t count) { copy_bytes(at, &tail_[from], count); });
}

void Message::flatten_without(const Items& placed, void* to) const
{
    auto* at = static_cast<uint8_t*>(to);
    size_t offset = 0;
    for (const rp_rpc_item& item : placed) {
        if (item.bytes == 0)
            continue;
        read(offset, at, item.offset - offset);
        at += item.offset - offset;
        offset = item.offset + round_up(item.bytes, 4U);
    }
    read(offset, at, size() - offset);
}

rp_status check_message(rp_loop* loop, const rp_rpc_paged_message& message, Direction direction)
{
    rp_rpc_paged_message known;
    if (const rp_status status = message.size < sizeof known ? RP_E_INVALID : load_sized(&message, known);
        status != RP_OK)
        return fail(loop, status,
                    "rp_rpc_paged_message.size must be that of the struct, whose unknown fields must be zero");
    RP_TRY(check_ends(loop, bytes_at(message.head, message.head_bytes), bytes_at(message.tail, message.tail_bytes),
                      direction));
    const uint64_t bytes = uint64_t{message.head_bytes} + message.pages.bytes + message.tail_bytes;
    if (message.pages.bytes > RP_RPC_MAX_MESSAGE_BYTES || bytes > RP_RPC_MAX_MESSAGE_BYTES)
        return fail(loop, RP_E_TOO_BIG, "an RPC message is over RP_RPC_MAX_MESSAGE_BYTES");
    if (rp_pages whole; rp_pages_slice(&message.pages, 0, message.pages.bytes, &whole) != RP_OK)
        return fail(loop, RP_E_INVALID,
                    "no rp_pages_from call made the message's `pages`, or their `bytes` were raised");
    if (message.item_count > RP_RPC_MAX_ITEMS)
        return fail(loop, RP_E_INVALID, "item_count goes up to RP_RPC_MAX_ITEMS");
    uint64_t end = min_rpc_bytes;
    for (const rp_rpc_item& item : std::span{message.items, message.item_count}) {
        if (item.bytes == 0)
            continue;
        const bool follows = item.offset >= end && item.offset % 4 == 0;
        end = uint64_t{item.offset} + item.bytes + xdr_pad(item.bytes);
        if (!follows || end > bytes)
            return fail(loop, RP_E_INVALID,
                        "items must start on words and lie in order, with their pads, in their message");
    }
    return RP_OK;
}

} // namespace rp::rpc
