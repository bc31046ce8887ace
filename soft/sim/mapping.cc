// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/sim/mapping.h"

#include "soft/sim/host.h"

#include <cstring>

namespace rp::sim {

// Calls `visit(cpu, offset, bytes)` for each contiguous part of the range.
template <class Visit>
void Mapping::each_cpu_range(size_t offset, size_t bytes, Visit visit) const
{
    uint8_t* const addr = static_cast<uint8_t*>(mem_.addr) + offset;
    if (mem_.fragments == nullptr)
        return visit(addr, offset, bytes);
    size_t skipped = 0;
    for (const os_fragment* fragment = os_fragment_at(&mem_, addr, &skipped); bytes != 0; ++fragment, skipped = 0) {
        const size_t part = std::min(bytes, fragment->bytes - skipped);
        visit(fragment->addr + skipped, offset, part);
        offset += part;
        bytes -= part;
    }
}

Mapping::Mapping(Host& owner, const os_mem& mem)
    : host{owner}, bus_addr{owner.take_bus_addresses(mem.addr, mem.bytes)}, mem_{mem},
      is_sink_{(mem.access & RP_MEM_SINK) != 0}, device_{new uint8_t[mem.bytes]}
{
    each_cpu_range(0, mem.bytes, [&](const uint8_t* cpu, size_t offset, size_t bytes) {
        std::memcpy(&device_[offset], cpu, bytes);
        if (Block* block = host.sim.heap.block_at(cpu)) {
            ++block->mappings;
            blocks.push_back(block);
        }
    });
}

void Mapping::leave_blocks()
{
    is_valid_ = false;
    for (Block* block : std::exchange(blocks, {}))
        --block->mappings;
}

void Mapping::sync(const void* addr, size_t bytes, rp_sync direction)
{
    const size_t offset = offset_of(addr);
    if (!is_valid_ || (direction == RP_SYNC_FOR_CPU && !is_sink_))
        return;
    if (direction == RP_SYNC_FOR_DEVICE) {
        each_cpu_range(offset, bytes,
                       [&](uint8_t* cpu, size_t at, size_t part) { std::memcpy(&device_[at], cpu, part); });
    } else {
        if (has_cpu_written(offset, bytes)) {
            const Culprit user = host.find_user(*this);
            host.sim.report(RP_SIM_UNSYNCED, host, user.wr,
                            print("%s wrote without a sync to %zu bytes that the device owned, and loses that%s",
                                  host.name.c_str(), bytes, user.text.c_str()));
        }
        each_cpu_range(offset, bytes,
                       [&](uint8_t* cpu, size_t at, size_t part) { std::memcpy(cpu, &device_[at], part); });
    }
    forget_writes({offset, offset + bytes});
}

void Mapping::unmap()
{
    if (is_valid_ && weak_from_this().use_count() > 1) {
        const Culprit user = host.find_user(*this);
        host.sim.report(
            RP_SIM_UNMAPPED, host, user.wr,
            print("%s unmaps %zu bytes that are in use%s", host.name.c_str(), mem_.bytes, user.text.c_str()));
    }
    leave_blocks();
    host.mappings.erase(place);
}

void Mapping::orphan()
{
    const Culprit user = host.find_user(*this);
    host.sim.report(
        RP_SIM_UNMAPPED, host, user.wr,
        print("%s frees %zu bytes that are still mapped%s", host.name.c_str(), mem_.bytes, user.text.c_str()));
    leave_blocks();
}

void Mapping::write(size_t offset, ConstBytes bytes)
{
    if (bytes.empty())
        return;
    std::memcpy(&device_[offset], bytes.data(), bytes.size());
    const Range range{offset, offset + bytes.size()};
    written_.insert(forget_writes(range), range);
}

bool Mapping::cpu_differs(size_t offset, ConstBytes from) const
{
    if (!is_valid_)
        return false;
    bool differs = false;
    each_cpu_range(offset, from.size(), [&](const uint8_t* cpu, size_t at, size_t bytes) {
        differs = differs || std::memcmp(cpu, from.data() + (at - offset), bytes) != 0;
    });
    return differs;
}

bool Mapping::has_cpu_written(size_t offset, size_t bytes) const
{
    const size_t end = offset + bytes;
    for (const Range& range : written_) {
        if (range.begin >= end)
            break;
        if (range.begin > offset && cpu_differs(offset, {read(offset), range.begin - offset}))
            return true;
        offset = std::max(offset, range.end);
    }
    return offset < end && cpu_differs(offset, {read(offset), end - offset});
}

// Returns the place of the gap.
std::vector<Mapping::Range>::iterator Mapping::forget_writes(Range gap)
{
    auto at = std::partition_point(written_.begin(), written_.end(), [&](Range old) { return old.end <= gap.begin; });
    if (at != written_.end() && at->begin < gap.begin) {
        const Range head{std::exchange(at->begin, gap.begin), gap.begin};
        at = written_.insert(at, head) + 1;
    }
    at = written_.erase(at, std::partition_point(at, written_.end(), [&](Range old) { return old.end <= gap.end; }));
    if (at != written_.end())
        at->begin = std::max(at->begin, gap.end);
    return at;
}

} // namespace rp::sim
