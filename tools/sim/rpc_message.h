// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The calls and replies of the RPC workload. All their bytes follow from the XID and three lengths.
#pragma once

#include "rdmaport/rpc.h"
#include "tools/sim/workload.h"

#include <boost/endian/conversion.hpp>
#include <cstring>

namespace rp::trial {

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
