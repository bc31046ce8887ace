// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The calls and replies of the RPC workload. All their bytes follow from the XID and three lengths.
#pragma once

#include "rdmaport/rpc.h"
#include "tools/sim/workload.h"

#include <boost/endian/conversion.hpp>
#include <cstring>

namespace rp::trial {

// A copy of some bytes as a page list. Each piece is a block of the loop's, so the simulator sees one that is freed
// while it is mapped.
class Scattered : Pinned {
public:
    Scattered(Trial& trial, rp_loop* loop, std::span<const uint8_t> bytes) : loop_{loop}
    {
        for (size_t left = bytes.size(); left != 0; left -= extents_.back().bytes) {
            const size_t count = extents_.size() == 5 ? left : trial.between(1, static_cast<uint32_t>(left));
            void* piece = rp_alloc(loop, count);
            if (piece == nullptr)
                return;
            extents_.push_back({piece, count});
        }
        is_whole_ = rp_pages_from_extents(&pages, extents_.data(), extents_.size()) == RP_OK &&
                    rp_pages_write(&pages, 0, bytes.data(), bytes.size()) == RP_OK;
    }
    ~Scattered()
    {
        for (const rp_extent& extent : extents_)
            rp_free(loop_, extent.addr, extent.bytes);
    }

    bool is_whole() const { return is_whole_; }

    rp_pages pages{};

private:
    rp_loop* loop_;
    std::vector<rp_extent> extents_;
    bool is_whole_ = false;
};

// A flat message, of which the item, or sometimes any other part, is a page list.
struct PagedMessage {
    PagedMessage(Trial& trial, rp_loop* loop, std::vector<uint8_t> whole, const rp_rpc_item& item)
        : flat{std::move(whole)}, size{static_cast<uint32_t>(flat.size())},
          from{trial.one_in(4) ? trial.between(8, size) : item.offset}, to{from == item.offset
                                                                               ? from + item.bytes
                                                                               : trial.between(from, size)},
          middle{trial, loop, std::span{flat}.subspan(from, to - from)}, message{.size = sizeof message,
                                                                                 .item_count = 1,
                                                                                 .head_bytes = from,
                                                                                 .tail_bytes = size - to,
                                                                                 .head = flat.data(),
                                                                                 .tail = flat.data() + to,
                                                                                 .pages = middle.pages,
                                                                                 .items = {item}}
    {
    }

    const std::vector<uint8_t> flat;
    const uint32_t size, from, to;
    const Scattered middle;
    const rp_rpc_paged_message message;
};

struct RpcShape {
    static constexpr uint32_t min_head_bytes = 12; // the XID, the direction, and the item's length

    uint32_t flat_bytes() const { return head_bytes + round_up(item_bytes, 4U) + tail_bytes; }
    uint32_t item_tag() const { return 2 * xid + is_reply; }

    std::vector<uint8_t> head() const
    {
        std::vector<uint8_t> bytes(head_bytes);
        fill(bytes.data(), item_tag() + 1000, head_bytes);
        boost::endian::store_big_u32(bytes.data(), xid);
        boost::endian::store_big_u32(&bytes[4], is_reply);
        boost::endian::store_big_u32(&bytes[head_bytes - 4], item_bytes);
        return bytes;
    }

    rp_rpc_message message(const std::vector<uint8_t>& its_head, const void* item) const
    {
        return {its_head.data(), item,       pattern(item_tag() + 2000, tail_bytes).data(),
                head_bytes,      item_bytes, tail_bytes};
    }

    std::unique_ptr<PagedMessage> paged(Trial& trial, rp_loop* loop) const
    {
        const std::vector<uint8_t> its_head = head();
        const rp_rpc_message parts = message(its_head, pattern(item_tag(), item_bytes).data());
        std::vector<uint8_t> flat(flat_bytes());
        rp_rpc_flatten(&parts, flat.data(), flat.size());
        return std::make_unique<PagedMessage>(trial, loop, std::move(flat), rp_rpc_item{head_bytes, item_bytes});
    }

    // Null, or the part of a flat message that is wrong.
    const char* find_damage(const void* data, size_t bytes) const
    {
        const auto* flat = static_cast<const uint8_t*>(data);
        if (bytes != flat_bytes())
            return "length";
        if (std::memcmp(flat, head().data(), head_bytes) != 0)
            return "head";
        if (!holds(flat + head_bytes, item_tag(), item_bytes))
            return "item";
        const uint8_t* tail = flat + bytes - tail_bytes;
        if (std::any_of(flat + head_bytes + item_bytes, tail, [](uint8_t pad) { return pad != 0; }))
            return "pad";
        return holds(tail, item_tag() + 2000, tail_bytes) ? nullptr : "tail";
    }

    uint32_t xid;
    uint32_t is_reply;
    uint32_t head_bytes = min_head_bytes;
    uint32_t item_bytes = 0;
    uint32_t tail_bytes = 0;
};

} // namespace rp::trial
