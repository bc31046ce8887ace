// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/queues/request.h"

#include "core/util/report.h"

#include <algorithm>
#include <boost/endian/conversion.hpp>

namespace rp {

// The further segments of an exposure.
enum { key_place = 1, addr_place, key_places_end };

rp_status refuse(const rp_device& device, rp_status status, const char* cause)
{
    return rp_loop_note(device.loop, status, cause);
}

rp_status refuse_segment_count(const rp_wr& wr, const rp_device& device)
{
    const Rules& rules = rules_by_op[wr.op - RP_OP_RECEIVE];
    if (wr.segment_count < rules.min_segments)
        return refuse(device, RP_E_INVALID, "this kind of request needs a segment");
    return fail(device.loop, RP_E_INVALID, "too many segments: this kind of request takes ", rules.max_segments,
                " at most, not ", wr.segment_count);
}

static const char* flaw_of(const rp_segment& segment, bool is_exposed, const rp_device& device)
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
    if (!is_exposed && mem->local_access == 0)
        return "is mapped with RP_MEM_EXPOSE_ONLY";
    return (mem->access & RP_MEM_SINK) != 0 ? "is mapped without RP_MEM_SOURCE" : "is mapped without RP_MEM_SINK";
}

rp_status refuse_segment(const rp_wr& wr, uint32_t index, const rp_device& device)
{
    const bool is_exposed = wr.op == RP_OP_EXPOSE && index == 0;
    return fail(device.loop, RP_E_INVALID, "segment ", index, " ", flaw_of(wr.segments[index], is_exposed, device));
}

rp_status refuse_size(const rp_wr& wr, uint64_t bytes, const rp_device& device)
{
    const rp_device_info& info = device.info;
    if (wr.op != RP_OP_EXPOSE && wr.segment_count > info.max_segments)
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

rp_status check_key_places(const rp_wr& exposure, const rp_device& device)
{
    const rp_segment* segments = exposure.segments;
    if ((exposure.flags & key_byte_orders) == key_byte_orders)
        return refuse(device, RP_E_INVALID, "a key has one byte order, not both");
    if (exposure.segment_count != key_places_end || segments[key_place].bytes != sizeof exposure.remote_key ||
        segments[addr_place].bytes != sizeof exposure.remote_addr)
        return refuse(device, RP_E_INVALID,
                      "a key in a message takes three segments: the memory, 4 bytes for the key, 8 for the address");
    for (const uint32_t index : {key_place, addr_place}) {
        if (!may_use(segments[index], device, RP_OP_SEND, RP_MEM_SOURCE))
            return refuse_segment(exposure, index, device);
        if (segments[index].mem->fragments != nullptr)
            return refuse(device, RP_E_INVALID, "the places for a key and its address cannot be in a page list");
    }
    const auto *key = static_cast<const uint8_t*>(segments[key_place].addr),
               *addr = static_cast<const uint8_t*>(segments[addr_place].addr);
    if (key < addr + segments[addr_place].bytes && addr < key + segments[key_place].bytes)
        return refuse(device, RP_E_INVALID, "the places for a key and its address overlap");
    return RP_OK;
}

rp_status check_atomic(const rp_wr& wr, const rp_device& device)
{
    constexpr uint32_t word_bytes = sizeof(uint64_t);
    const rp_segment& segment = wr.segments[0];
    if (segment.mem->fragments != nullptr)
        return refuse(device, RP_E_INVALID, "an atomic's operands cannot be in a page list");
    if (segment.bytes != sizeof(rp_operands) || reinterpret_cast<uintptr_t>(segment.addr) % word_bytes != 0)
        return refuse(device, RP_E_INVALID, "an atomic's segment must be one struct rp_operands, aligned to 8");
    if (wr.remote_addr % word_bytes != 0)
        return refuse(device, RP_E_INVALID, "an atomic's `remote_addr` must be a multiple of 8");
    return RP_OK;
}

template <class Number>
static void write_number(const rp_segment& place, Number number, bool is_big_endian)
{
    number = is_big_endian ? boost::endian::native_to_big(number) : boost::endian::native_to_little(number);
    copy_bytes(place.addr, &number, sizeof number);
    place.mem->sync(place.addr, sizeof number, RP_SYNC_FOR_DEVICE);
}

void write_key(const rp_wr& exposure)
{
    const bool is_big_endian = (exposure.flags & RP_WR_KEY_BIG_ENDIAN) != 0;
    write_number(exposure.segments[key_place], exposure.remote_key, is_big_endian);
    write_number(exposure.segments[addr_place], exposure.remote_addr, is_big_endian);
}

bool carries_key_of(const rp_wr& send, const rp_wr& exposure)
{
    const rp_segment& place = exposure.segments[key_place];
    return std::any_of(send.segments, send.segments + send.segment_count, [&](const rp_segment& segment) {
        return segment.mem == place.mem &&
               reinterpret_cast<uintptr_t>(place.addr) - reinterpret_cast<uintptr_t>(segment.addr) < segment.bytes;
    });
}

void sync_for_device(Request& request)
{
    for (const rp_segment& segment : request.segments())
        segment.mem->sync(segment.addr, segment.bytes, RP_SYNC_FOR_DEVICE);
}

void sync_for_cpu(Request& request)
{
    const rp_wr& wr = request.wr();
    uint32_t written = wr.op == RP_OP_RECEIVE || is_read_or_atomic(wr.op) ? wr.bytes : 0;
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
