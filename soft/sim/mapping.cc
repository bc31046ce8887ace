// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/sim/mapping.h"

#include "soft/sim/host.h"

#include <cstring>

namespace rp::sim {

Mapping::Mapping(Host& owner, const os_mem& mem)
    : host{owner}, block{owner.sim.heap.block_at(mem.addr)}, bus_addr{owner.take_bus_addresses(mem.bytes)},
      cpu_{static_cast<uint8_t*>(mem.addr)}, bytes_{mem.bytes}, is_sink_{(mem.access & RP_MEM_SINK) != 0},
      device_{new uint8_t[mem.bytes]}
{
    std::memcpy(device_.get(), cpu_, bytes_);
    if (block != nullptr)
        ++block->mappings;
}

void Mapping::sync(const void* addr, size_t bytes, rp_sync direction)
{
    const size_t offset = offset_of(addr);
    if (!is_valid_ || (direction == RP_SYNC_FOR_CPU && !is_sink_))
        return;
    if (direction == RP_SYNC_FOR_DEVICE) {
        std::memcpy(&device_[offset], cpu_ + offset, bytes);
    } else {
        if (has_cpu_written(offset, bytes)) {
            const Culprit user = host.find_user(*this);
            host.sim.report(RP_SIM_UNSYNCED, host, user.wr,
                            print("%s wrote without a sync to %zu bytes that the device owned, and loses that%s",
                                  host.name.c_str(), bytes, user.text.c_str()));
        }
        std::memcpy(cpu_ + offset, &device_[offset], bytes);
    }
    forget_writes({offset, offset + bytes});
}

void Mapping::unmap()
{
    if (is_valid_ && weak_from_this().use_count() > 1) {
        const Culprit user = host.find_user(*this);
        host.sim.report(RP_SIM_UNMAPPED, host, user.wr,
                        print("%s unmaps %zu bytes that are in use%s", host.name.c_str(), bytes_, user.text.c_str()));
    }
    is_valid_ = false;
    if (block != nullptr)
        --std::exchange(block, nullptr)->mappings;
    host.mappings.erase(place);
}

void Mapping::orphan()
{
    const Culprit user = host.find_user(*this);
    host.sim.report(RP_SIM_UNMAPPED, host, user.wr,
                    print("%s frees %zu bytes that are still mapped%s", host.name.c_str(), bytes_, user.text.c_str()));
    is_valid_ = false;
    block = nullptr;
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
    return is_valid_ && std::memcmp(cpu_ + offset, from.data(), from.size()) != 0;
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
