// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The library's side of an rp_wr, and what every queue does with one: check it, lend it to the device, hand it back.
#pragma once

#include "core/queues/device.h"
#include "core/util/assert.h"
#include "core/util/containers.h"
#include "core/util/opaque.h"
#include "core/util/probe.h"

#include <span>

namespace rp {

class QueuePair;

// On exactly one list from rp_post until its callback.
struct Request : os_wr, LightHook {
    enum class Holder : uint8_t { owner, core, device };

    static Request& of(rp_wr& wr) { return opaque_of<Request>(&wr); }
    rp_wr& wr() { return *reinterpret_cast<rp_wr*>(reinterpret_cast<uint8_t*>(this) - offsetof(rp_wr, opaque)); }
    const rp_wr& wr() const { return const_cast<Request*>(this)->wr(); }
    // Those whose mappings it holds.
    std::span<rp_segment> segments() { return {wr().segments, held_segments}; }
    bool has_room_for(uint32_t bytes)
    {
        for (const rp_segment& segment : segments()) {
            if (bytes <= segment.bytes)
                return true;
            bytes -= segment.bytes;
        }
        return bytes == 0;
    }

    union {
        QueuePair* queue_pair;
        rp_srq* srq;
    };
    Holder holder;
    bool is_shared; // which of the two completes it
    bool follows_unsignalled;
    bool has_lists; // so a Bounce may stand in for a segment
    uint16_t held_segments;
};

using Requests = LightList<Request>;

constexpr uint32_t remote_rights = RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE | RP_WR_REMOTE_ATOMIC;
constexpr uint32_t key_byte_orders = RP_WR_KEY_BIG_ENDIAN | RP_WR_KEY_LITTLE_ENDIAN;

// Of an exposure: its further segments are the places in a message for its key and its address.
inline bool has_key_places(const rp_wr& exposure)
{
    return (exposure.flags & key_byte_orders) != 0;
}

// The peer answers these, and serves only so many at once.
inline bool is_read_or_atomic(uint16_t op)
{
    return op == RP_OP_READ || os_is_atomic(op);
}

// What one kind of request may carry.
struct Rules {
    uint32_t flags;
    uint16_t min_segments;
    uint16_t max_segments;
    uint32_t access;
};

// In the order of enum rp_op. A receive's flags are left over from its last use, and a revoke's from its expose.
constexpr Rules rules_by_op[] = {
    /* receive */ {~0U, 0, RP_MAX_SEGMENTS, RP_MEM_SINK},
    /* send    */
    {RP_WR_FENCE | RP_WR_SOLICITED | RP_WR_IMMEDIATE | RP_WR_INVALIDATE, 0, RP_MAX_SEGMENTS, RP_MEM_SOURCE},
    /* write   */ {RP_WR_FENCE | RP_WR_SOLICITED | RP_WR_IMMEDIATE, 0, 1, RP_MEM_SOURCE},
    /* read    */ {RP_WR_FENCE, 0, 1, RP_MEM_SINK},
    /* expose  */ {RP_WR_FENCE | remote_rights | RP_WR_ZERO_BASED | key_byte_orders, 1, 1, 0},
    /* revoke  */ {~0U, 0, 0, 0},
    /* add     */ {RP_WR_FENCE, 1, 1, RP_MEM_SINK},
    /* swap    */ {RP_WR_FENCE, 1, 1, RP_MEM_SINK},
};

// Each keeps the cause for rp_loop_explain, and returns the status.
[[gnu::cold]] RP_SIDE_PATH rp_status refuse(const rp_device& device, rp_status status, const char* cause);
[[gnu::cold]] RP_SIDE_PATH rp_status refuse_segment_count(const rp_wr& wr, const rp_device& device);
[[gnu::cold]] RP_SIDE_PATH rp_status refuse_segment(const rp_wr& wr, uint32_t index, const rp_device& device);
[[gnu::cold]] RP_SIDE_PATH rp_status refuse_size(const rp_wr& wr, uint64_t bytes, const rp_device& device);

RP_SIDE_PATH rp_status check_optional_flags(uint32_t flags, const rp_device& device);
RP_SIDE_PATH rp_status check_key_places(const rp_wr& exposure, const rp_device& device);
// For one whose segment is sound.
RP_SIDE_PATH rp_status check_atomic(const rp_wr& wr, const rp_device& device);

inline rp_status check_flags(uint32_t flags, const Rules& rules, const rp_device& device)
{
    constexpr uint32_t optional = RP_WR_INVALIDATE | RP_WR_IMMEDIATE | RP_WR_ZERO_BASED;
    if ((flags & ~rules.flags) != 0)
        return refuse(device, RP_E_INVALID, "`flags` has one that does not apply to this kind of request");
    return (flags & optional) == 0 ? RP_OK : check_optional_flags(flags, device);
}

inline bool may_use(const rp_segment& segment, const rp_device& device, rp_op op, uint32_t access)
{
    const rp_mem* mem = segment.mem;
    return mem != nullptr && mem->device == &device && segment.bytes != 0 &&
           ((op == RP_OP_EXPOSE ? mem->access : mem->local_access) & access) == access &&
           mem->contains(segment.addr, segment.bytes);
}

// Checks the request against the device. On RP_OK it holds its mappings and reads as flushed; the caller queues it,
// and then calls sync_for_device. `op` is wr.op: where that is a constant, the rules fold into a few comparisons.
[[nodiscard, gnu::always_inline]] inline rp_status admit(rp_wr& wr, rp_op op, rp_device& device, const void* traced_id,
                                                         bool is_datagram)
{
    Request& request = Request::of(wr);
    if (request.holder != Request::Holder::owner)
        return refuse(device, RP_E_BUSY, "the request has not completed, or was not zeroed before its first use");
    if (wr.done == nullptr)
        return refuse(device, RP_E_INVALID, "the request has no `done`");
    const Rules& rules = rules_by_op[op - RP_OP_RECEIVE];
    if (op != RP_OP_RECEIVE && op != RP_OP_REVOKE)
        RP_TRY(check_flags(wr.flags, rules, device));

    uint32_t access = rules.access;
    if (op == RP_OP_EXPOSE)
        access = ((wr.flags & (RP_WR_REMOTE_READ | RP_WR_REMOTE_ATOMIC)) != 0 ? RP_MEM_SOURCE : 0) |
                 ((wr.flags & (RP_WR_REMOTE_WRITE | RP_WR_REMOTE_ATOMIC)) != 0 ? RP_MEM_SINK : 0);
    const uint16_t held = op == RP_OP_REVOKE ? 0 : wr.segment_count;
    uint16_t count = held; // of those that the device gets
    if (op == RP_OP_EXPOSE && has_key_places(wr)) {
        RP_TRY(check_key_places(wr, device));
        count = 1;
    }
    if (op == RP_OP_EXPOSE && access == 0)
        return refuse(device, RP_E_INVALID,
                      "an exposure needs RP_WR_REMOTE_READ, RP_WR_REMOTE_WRITE or RP_WR_REMOTE_ATOMIC");
    if (count < rules.min_segments || count > rules.max_segments)
        return refuse_segment_count(wr, device);
    uint64_t bytes = 0;
    bool has_lists = false;
#pragma GCC unroll RP_MAX_SEGMENTS
    for (uint32_t index = 0; index < RP_MAX_SEGMENTS; ++index) {
        if (index == count)
            break;
        if (!may_use(wr.segments[index], device, op, access))
            return refuse_segment(wr, index, device);
        bytes += wr.segments[index].bytes;
        has_lists |= wr.segments[index].mem->fragments != nullptr;
    }
    if (count > device.info.max_segments || bytes > (op == RP_OP_RECEIVE ? UINT32_MAX : device.info.max_rdma_bytes))
        return refuse_size(wr, bytes, device);
    if (os_is_atomic(op))
        RP_TRY(check_atomic(wr, device));
    if (has_lists)
        RP_TRY(device.bounces.divert(wr, is_datagram));

    for (uint32_t index = 0; index < held; ++index)
        ++wr.segments[index].mem->references;
    if (op == RP_OP_RECEIVE)
        wr.flags = 0;
    wr.status = RP_E_FLUSHED;
    wr.bytes = os_is_atomic(op) ? sizeof(rp_operands::fetched) : static_cast<uint32_t>(bytes);
    request.region = nullptr;
    request.header = nullptr;
    request.is_unsignalled = false;
    request.holder = Request::Holder::core;
    request.is_shared = false;
    request.follows_unsignalled = false;
    request.has_lists = has_lists;
    request.held_segments = held;
    probe::post(traced_id, &wr, op, wr.bytes, wr.flags);
    return RP_OK;
}

// Puts remote_key and remote_addr in their places, also as the device sees them.
RP_SIDE_PATH void write_key(const rp_wr& exposure);
bool carries_key_of(const rp_wr& send, const rp_wr& exposure);

// Both are needed only where the provider has mem_sync.
RP_SIDE_PATH void sync_for_device(Request& request);
RP_SIDE_PATH void sync_for_cpu(Request& request);
// As sync_for_cpu, which also empties a Bounce. The owner then finds its own segments again.
RP_SIDE_PATH void restore_lists(Request& request);

// Syncs what the device wrote, lets go of the mappings and runs the callback. The request is on no list.
inline void hand_back(Request& request, const os_provider& provider, rp_cm_id* id, const void* traced_id)
{
    rp_wr& wr = request.wr();
    if (request.has_lists)
        restore_lists(request);
    else if (provider.mem_sync != nullptr)
        sync_for_cpu(request);
    for (uint32_t index = 0; index < RP_MAX_SEGMENTS && index < request.held_segments; ++index)
        release(wr.segments[index].mem);
    if (request.header != nullptr)
        rp_buffer_put(request.header);
    request.holder = Request::Holder::owner;
    wr.id = id;
    probe::completion(traced_id, &wr, wr.op, wr.bytes, wr.status);
    wr.done(&wr);
}

// Requests on their way to a provider.
class Batch : Pinned {
public:
    void add(Request& request)
    {
        request.holder = Request::Holder::device;
        request.next = nullptr;
        *last_ = &request.wr();
        last_ = &request.next;
    }

    bool empty() const { return first_ == nullptr; }
    const rp_wr* first() const { return first_; }

    rp_wr* take()
    {
        last_ = &first_;
        return std::exchange(first_, nullptr);
    }

private:
    rp_wr* first_ = nullptr;
    rp_wr** last_ = &first_;
};

} // namespace rp
