// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/request.h"

#include "core/assert.h"
#include "core/device.h"

#include <algorithm>
#include <iterator>

namespace rp {

namespace {

struct Rules {
    uint32_t flags;
    uint16_t min_segments;
    uint16_t max_segments;
    uint32_t access;
};

constexpr uint32_t remote_access = RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE;

// In the order of enum rp_op. A receive's flags are left over from its last use, and a revoke's from its expose.
constexpr Rules rules_by_op[] = {
    /* receive */ {~0U, 0, RP_MAX_SEGMENTS, RP_MEM_SINK},
    /* send    */
    {RP_WR_FENCE | RP_WR_SOLICITED | RP_WR_IMMEDIATE | RP_WR_INVALIDATE, 0, RP_MAX_SEGMENTS, RP_MEM_SOURCE},
    /* write   */ {RP_WR_FENCE | RP_WR_SOLICITED | RP_WR_IMMEDIATE, 0, 1, RP_MEM_SOURCE},
    /* read    */ {RP_WR_FENCE, 1, 1, RP_MEM_SINK},
    /* expose  */ {RP_WR_FENCE | remote_access | RP_WR_ZERO_BASED, 1, 1, 0},
    /* revoke  */ {~0U, 0, 0, 0},
};

rp_status check_flags(const rp_wr& wr, const Rules& rules, uint32_t capabilities)
{
    const auto has = [&](uint32_t flags) { return (wr.flags & flags) == flags; };
    if ((wr.flags & ~rules.flags) != 0 || has(RP_WR_INVALIDATE | RP_WR_IMMEDIATE))
        return RP_E_INVALID;
    const uint32_t needed = (has(RP_WR_INVALIDATE) ? RP_CAN_SEND_INVALIDATE : 0) |
                            (has(RP_WR_IMMEDIATE) ? RP_CAN_IMMEDIATE : 0) |
                            (has(RP_WR_ZERO_BASED) ? RP_CAN_ZERO_BASE : 0);
    return (needed & ~capabilities) == 0 ? RP_OK : RP_E_UNSUPPORTED;
}

// The caller's part of admit; `bytes` is the sum of the segments.
rp_status check(rp_wr& wr, const rp_device& device, uint64_t& bytes)
{
    if (wr.done == nullptr || wr.op < RP_OP_RECEIVE || wr.op > std::size(rules_by_op))
        return RP_E_INVALID;
    if (wr.op == RP_OP_REVOKE)
        return RP_OK;
    const Rules& rules = rules_by_op[wr.op - RP_OP_RECEIVE];
    if (wr.op != RP_OP_RECEIVE && wr.flags != 0)
        RP_TRY(check_flags(wr, rules, device.info.capabilities));

    uint32_t access = rules.access;
    if (wr.op == RP_OP_EXPOSE)
        access = ((wr.flags & RP_WR_REMOTE_READ) != 0 ? RP_MEM_SOURCE : 0) |
                 ((wr.flags & RP_WR_REMOTE_WRITE) != 0 ? RP_MEM_SINK : 0);
    if (access == 0 || wr.segment_count < rules.min_segments || wr.segment_count > rules.max_segments)
        return RP_E_INVALID;
    for (const rp_segment& segment : segments_of(wr)) {
        const rp_mem* mem = segment.mem;
        if (mem == nullptr || mem->device != &device || segment.bytes == 0 || (mem->access & access) != access ||
            !mem->contains(segment.addr, segment.bytes))
            return RP_E_INVALID;
        bytes += segment.bytes;
    }
    const uint64_t max_bytes = wr.op == RP_OP_RECEIVE ? UINT32_MAX : device.info.max_rdma_bytes;
    return wr.segment_count <= device.info.max_segments && bytes <= max_bytes ? RP_OK : RP_E_TOO_BIG;
}

} // namespace

rp_status admit(rp_wr& wr, const rp_device& device)
{
    Request& request = Request::of(wr);
    if (request.is_linked())
        return RP_E_BUSY;
    uint64_t bytes = 0;
    RP_TRY(check(wr, device, bytes));
    for (const rp_segment& segment : segments_of(wr)) {
        ++segment.mem->references;
        segment.mem->sync(segment.addr, segment.bytes, RP_SYNC_FOR_DEVICE);
    }
    if (wr.op == RP_OP_RECEIVE)
        wr.flags = 0;
    wr.status = RP_E_FLUSHED;
    wr.bytes = static_cast<uint32_t>(bytes);
    request.region = nullptr;
    request.header = nullptr;
    request.is_shared = false;
    request.at_device = false;
    return RP_OK;
}

void hand_back(rp_wr& wr, rp_cm_id* id)
{
    if (wr.status != RP_OK)
        wr.bytes = 0;
    uint32_t written = wr.op == RP_OP_RECEIVE || wr.op == RP_OP_READ ? wr.bytes : 0;
    for (const rp_segment& segment : segments_of(wr)) {
        const uint32_t part = std::min(written, segment.bytes);
        segment.mem->sync(segment.addr, part, RP_SYNC_FOR_CPU);
        written -= part;
        release(segment.mem);
    }
    if (const rp_buffer* header = Request::of(wr).header)
        rp_buffer_put(header);
    wr.id = id;
    wr.done(&wr);
}

} // namespace rp
