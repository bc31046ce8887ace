// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Memory as a device sees it: a copy at an address of its own, which only a sync brings into step with the CPU's.
// That is what a bounce buffer or an incoherent cache does, and it lets us tell who touched what they did not own.
#pragma once

#include "soft/sim/world.h"

namespace rp::sim {

class Mapping : public std::enable_shared_from_this<Mapping> {
public:
    Mapping(Host& owner, const os_mem& mem);

    void sync(const void* addr, size_t bytes, rp_sync direction);
    void unmap();
    // Its memory has been freed.
    void orphan();

    size_t offset_of(const void* addr) const
    {
        return static_cast<const uint8_t*>(addr) - static_cast<const uint8_t*>(mem_.addr);
    }
    const uint8_t* read(size_t offset) const { return &device_[offset]; }
    void write(size_t offset, ConstBytes bytes);
    // Since the last sync. What the device has written since is left out.
    bool has_cpu_written(size_t offset, size_t bytes) const;
    bool cpu_differs(size_t offset, ConstBytes from) const;

    Host& host;
    std::vector<Block*> blocks; // of the simulated heap; memory from elsewhere has none
    const uint64_t bus_addr;
    std::list<std::shared_ptr<Mapping>>::iterator place; // in its host's list, which is one of its owners

private:
    struct Range {
        size_t begin;
        size_t end;
    };

    template <class Visit>
    void each_cpu_range(size_t offset, size_t bytes, Visit visit) const;
    void leave_blocks();
    std::vector<Range>::iterator forget_writes(Range range);

    const os_mem mem_;
    const bool is_sink_;
    bool is_valid_ = true; // the CPU's memory may be touched
    std::unique_ptr<uint8_t[]> device_;
    std::vector<Range> written_; // by the device since the last sync; in order, and apart
};

// A segment that a request or key holds.
struct Piece {
    std::shared_ptr<Mapping> mapping;
    size_t offset = 0;
    size_t bytes = 0;
};

// The state of an os_mem. Null once it is unmapped.
inline Mapping*& mapping_of(const os_mem& mem)
{
    return *static_cast<Mapping**>(mem.state);
}

} // namespace rp::sim
