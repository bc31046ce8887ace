// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/queues/request.h"

#include "core/util/report.h"

#include <algorithm>

namespace rp {

rp_status refuse(const rp_device& device, rp_status status, const char* cause)
{
    return rp_loop_note(device.loop, status, cause);
}

rp_status refuse_segment_count(const rp_wr& wr, const rp_device& device)
{
    const Rules& rules = rules_by_op[wr.op - RP_OP_RECEIVE];
    if (wr.segment_count < rules.min_segments)
        return refuse(device, RP_E_INVALID, "an exposure needs a segment");
    return fail(device.loop, RP_E_INVALID, "too many segments: this kind of request takes ", rules.max_segments,
                " at most, not ", wr.segment_count);
}

static const char* flaw_of(const rp_segment& segment, uint16_t op, const rp_device& device)
{
    const rp_mem* mem = segment.mem;
    if (mem == nullptr)
        return "has no mapping";
    if (mem->device != &device)
        return "is mapped for another device or loop";
    if (mem->access == 0)
        return "names a mapping that has ended";
    if (segment.bytes == 0)
        return "is empty; an empty message has no segment";
    if (!mem->contains(segment.addr, segment.bytes))
        return "lies outside its mapping";
    if (op != RP_OP_EXPOSE && mem->local_access == 0)
        return "is mapped with RP_MEM_EXPOSE_ONLY";
    return (mem->access & RP_MEM_SINK) != 0 ? "is mapped without RP_MEM_SOURCE" : "is mapped without RP_MEM_SINK";
}

rp_status refuse_segment(const rp_wr& wr, uint32_t index, const rp_device& device)
{
    return fail(device.loop, RP_E_INVALID, "segment ", index, " ", flaw_of(wr.segments[index], wr.op, device));
}

rp_status refuse_size(const rp_wr& wr, uint64_t bytes, const rp_device& device)
{
    const rp_device_info& info = device.info;
    if (wr.segment_count > info.max_segments)
        return fail(device.loop, RP_E_TOO_BIG, "too many segments: the device's max_segments is ", info.max_segments);
    return fail(device.loop, RP_E_TOO_BIG, bytes, " bytes, and the device's max_rdma_bytes is ", info.max_rdma_bytes);
}

rp_status check_optional_flags(uint32_t flags, const rp_device& device)
{
    const auto lacks = [&](uint32_t flag, uint32_t capability) {
        return (flags & flag) != 0 && (device.info.capabilities & capability) == 0;
    };
    if ((flags & RP_WR_INVALIDATE) != 0 && (flags & RP_WR_IMMEDIATE) != 0)
        return refuse(device, RP_E_INVALID, "a Send cannot both invalidate a key and carry immediate data");
    if (lacks(RP_WR_INVALIDATE, RP_CAN_SEND_INVALIDATE))
        return refuse(device, RP_E_UNSUPPORTED, "RP_WR_INVALIDATE needs RP_CAN_SEND_INVALIDATE");
    if (lacks(RP_WR_IMMEDIATE, RP_CAN_IMMEDIATE))
        return refuse(device, RP_E_UNSUPPORTED, "RP_WR_IMMEDIATE needs RP_CAN_IMMEDIATE");
    if (lacks(RP_WR_ZERO_BASED, RP_CAN_ZERO_BASE))
        return refuse(device, RP_E_UNSUPPORTED, "RP_WR_ZERO_BASED needs RP_CAN_ZERO_BASE");
    return RP_OK;
}

void sync_for_device(Request& request)
{
    for (const rp_segment& segment : request.segments())
        segment.mem->sync(segment.addr, segment.bytes, RP_SYNC_FOR_DEVICE);
}

void sync_for_cpu(Request& request)
{
    const rp_wr& wr = request.wr();
    uint32_t written = wr.op == RP_OP_RECEIVE || wr.op == RP_OP_READ ? wr.bytes : 0;
    for (const rp_segment& segment : request.segments()) {
        const uint32_t part = std::min(written, segment.bytes);
        segment.mem->sync(segment.addr, part, RP_SYNC_FOR_CPU);
        written -= part;
    }
}

void restore_lists(Request& request)
{
    sync_for_cpu(request);
    for (rp_segment& segment : request.segments())
        Bounces::restore(segment);
}

} // namespace rp
