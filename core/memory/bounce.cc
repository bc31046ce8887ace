// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/memory/bounce.h"

#include "core/memory/list_mem.h"
#include "core/queues/device.h"
#include "core/util/report.h"

#include <algorithm>

namespace rp {

namespace {

constexpr size_t max_spare_bounces = 1024;

ListMem& list_of(const Bounce& bounce)
{
    return *static_cast<ListMem*>(bounce.origin.mem);
}

// Narrows a range of the list to what the Bounce has of it, which may be nothing.
std::span<uint8_t> overlap(const Bounce& bounce, void* first, size_t count)
{
    auto* const ours = static_cast<uint8_t*>(bounce.origin.addr);
    uint8_t* const start = std::max(ours, static_cast<uint8_t*>(first));
    uint8_t* const end = std::min(ours + bounce.origin.bytes, static_cast<uint8_t*>(first) + count);
    return {start, std::max(start, end)};
}

void sync_bounce(os_mem* mem, void* first, size_t count, rp_sync direction)
{
    auto& bounce = static_cast<Bounce&>(*mem);
    bounce.backing->sync(first, count, direction);
    if (direction != RP_SYNC_FOR_CPU || bounce.copy == nullptr)
        return;
    void* position = static_cast<uint8_t*>(bounce.origin.addr) + (static_cast<uint8_t*>(first) - bounce.copy);
    list_of(bounce).write(position, first, count);
    list_of(bounce).sync(position, count, RP_SYNC_FOR_DEVICE); // or a later sync for the CPU could undo this
}

bool conflicts(const ListMem& list, const rp_segment& segment, bool copies, bool is_writable)
{
    return std::any_of(list.exposures.begin(), list.exposures.end(), [&](const rp_mem& mem) {
        const auto& other = static_cast<const Bounce&>(mem);
        return (copies || other.copy != nullptr) && (is_writable || other.is_writable) &&
               !overlap(other, segment.addr, segment.bytes).empty();
    });
}

} // namespace

Bounces::~Bounces()
{
    while (rp_mem* mem = take_front(spare_))
        destroy(device_.loop, static_cast<Bounce*>(mem));
}

// The rules are those that os_mem promises a provider. `spare_entries` is what the gather list has beyond one entry for
// each segment.
bool Bounces::needs_copy(const rp_wr& wr, uint32_t index, bool is_datagram, size_t& spare_entries) const
{
    const rp_segment& segment = wr.segments[index];
    const ListMem& list = *ListMem::of(segment.mem);
    if (!list.is_reachable)
        return true;
    if ((device_.info.capabilities & RP_CAN_GAPS) != 0)
        return false;
    if (wr.op != RP_OP_RECEIVE && wr.op != RP_OP_SEND && wr.op != RP_OP_WRITE)
        return list.has_gap(segment.addr, segment.bytes);
    const bool may_register = wr.op != RP_OP_RECEIVE && !is_datagram && index + 1 == wr.segment_count;
    if (may_register && !list.has_gap(segment.addr, segment.bytes))
        return false;
    const size_t more_entries = list.fragments_of(segment.addr, segment.bytes).size() - 1;
    if (more_entries > spare_entries)
        return true;
    spare_entries -= more_entries;
    return false;
}

rp_status Bounces::divert(rp_wr& wr, bool is_datagram)
{
    const uint32_t header_entries = is_datagram && wr.op == RP_OP_RECEIVE ? 1 : 0;
    size_t spare_entries = device_.info.max_segments - header_entries - wr.segment_count;
    rp_status status = RP_OK;
    for (uint32_t index = 0; index < wr.segment_count && status == RP_OK; ++index) {
        const ListMem* list = ListMem::of(wr.segments[index].mem);
        if (list == nullptr)
            continue;
        const bool copies = needs_copy(wr, index, is_datagram, spare_entries);
        // A word in a copy would not be the one that other connections update.
        if (wr.op == RP_OP_EXPOSE && (wr.flags & RP_WR_REMOTE_ATOMIC) != 0 &&
            (copies || !list->has_whole_words(wr.segments[index].addr, wr.segments[index].bytes)))
            status = fail(device_.loop, RP_E_UNSUPPORTED,
                          "atomics need a list that the device takes without a copy, and whose pieces start and meet "
                          "at multiples of 8");
        else if (copies || (wr.op == RP_OP_EXPOSE && list->may_bounce_exposures))
            status = start(wr, wr.segments[index], copies);
    }
    for (uint32_t index = 0; index < wr.segment_count && status != RP_OK; ++index) {
        if (rp_segment& segment = wr.segments[index]; segment.mem->is_bounce) {
            auto& bounce = static_cast<Bounce&>(*segment.mem);
            segment = bounce.origin;
            end(bounce);
        }
    }
    return status;
}

rp_status Bounces::start(const rp_wr& wr, rp_segment& segment, bool copies)
{
    ListMem& list = *ListMem::of(segment.mem);
    const bool is_exposure = wr.op == RP_OP_EXPOSE;
    const bool is_writable = is_exposure && (wr.flags & (RP_WR_REMOTE_WRITE | RP_WR_REMOTE_ATOMIC)) != 0;
    if (is_exposure && conflicts(list, segment, copies, is_writable))
        return fail(device_.loop, RP_E_BUSY,
                    "these bytes of the list are exposed already, and the device needs a copy of them for a key");
    auto* bounce = !spare_.empty() ? static_cast<Bounce*>(take_front(spare_)) : create<Bounce>(device_.loop);
    if (bounce == nullptr)
        return RP_E_NO_MEMORY;
    bounce->origin = segment;
    bounce->backing = &list;
    bounce->copy = nullptr;
    if (const rp_status status = copies ? find_room(*bounce) : RP_OK; status != RP_OK) {
        spare_.push_front(*bounce);
        return status;
    }
    static_cast<os_mem&>(*bounce) = *bounce->backing;
    bounce->sync_native = sync_bounce;
    bounce->is_bounce = true;
    bounce->is_writable = is_writable;
    ++list.references;
    if (is_exposure)
        list.exposures.push_back(*bounce);
    segment.mem = bounce;
    if (!copies)
        return RP_OK;

    // Even where the peer may only write: it need not write every byte, and the others must come back as they were.
    if (wr.op != RP_OP_RECEIVE && wr.op != RP_OP_READ)
        list.read(segment.addr, bounce->copy, segment.bytes);
    if (is_exposure) // rp_mem_sync reaches the list's own mapping too, which must not be stale then
        list.sync(segment.addr, segment.bytes, RP_SYNC_FOR_DEVICE);
    segment.addr = bounce->copy;
    device_.loop->count(Counter::mem_bounces);
    device_.loop->count(Counter::bytes_bounced, segment.bytes);
    return RP_OK;
}

rp_status Bounces::find_room(Bounce& bounce)
{
    const uint32_t bytes = bounce.origin.bytes;
    bounce.buffer = nullptr;
    if (bytes <= RP_MAX_BUFFER_BYTES) {
        RP_TRY(device_.buffers.get(bytes, bounce.buffer));
        bounce.backing = bounce.buffer->mem;
        bounce.copy = static_cast<uint8_t*>(bounce.buffer->addr);
        return RP_OK;
    }
    os_env* env = device_.loop->env;
    bounce.copy = static_cast<uint8_t*>(env->ops->alloc(env, bytes, OS_MEMORY_IO));
    if (bounce.copy == nullptr)
        return fail(device_.loop, RP_E_NO_MEMORY, "the device needs a contiguous copy of ", bytes, " bytes of a list");
    const rp_status status = device_.mappings.map(bounce.copy, bytes, bounce.origin.mem->access, bounce.backing);
    if (status != RP_OK)
        env->ops->free(env, bounce.copy, bytes, OS_MEMORY_IO);
    return status;
}

void Bounces::restore(rp_segment& segment)
{
    if (!segment.mem->is_bounce)
        return;
    auto& bounce = static_cast<Bounce&>(*segment.mem);
    segment = bounce.origin;
    ++segment.mem->references;
    release(&bounce);
}

void Bounces::end(Bounce& bounce)
{
    ListMem& list = list_of(bounce);
    if (bounce.is_linked())
        erase(list.exposures, bounce);
    if (bounce.copy != nullptr && bounce.buffer != nullptr) {
        rp_buffer_put(bounce.buffer);
    } else if (bounce.copy != nullptr) {
        release(bounce.backing);
        device_.loop->env->ops->free(device_.loop->env, bounce.copy, bounce.origin.bytes, OS_MEMORY_IO);
    }
    if (spare_.size() < max_spare_bounces)
        spare_.push_front(bounce);
    else
        destroy(device_.loop, &bounce);
    release(&list);
}

void Bounces::sync_exposures(ListMem& list, void* first, size_t count, rp_sync direction)
{
    for (rp_mem& mem : list.exposures) {
        auto& bounce = static_cast<Bounce&>(mem);
        const std::span range = overlap(bounce, first, count);
        if (bounce.copy == nullptr || range.empty() || (direction == RP_SYNC_FOR_CPU && !bounce.is_writable))
            continue;
        uint8_t* copy = bounce.copy + (range.data() - static_cast<uint8_t*>(bounce.origin.addr));
        if (direction == RP_SYNC_FOR_DEVICE)
            list.read(range.data(), copy, range.size());
        bounce.sync(copy, range.size(), direction);
    }
}

} // namespace rp
