// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A device's pool of mapped buffers. Sizes go up in four steps to each doubling, so at most a fifth is wasted.
// Buffers are cut from slabs, each mapped once, and never share a cache line.
// Mapped memory is locked, and the limit on that is often 8 MiB, so slabs that have been idle for some seconds go back.
#pragma once

#include "core/util/callbacks.h"
#include "core/util/containers.h"
#include "core/util/objects.h"
#include "rdmaport/device.h"

namespace rp {

struct Slab;

struct PooledBuffer : rp_buffer, ListHook<> {
    Slab* slab;
};

// Followed by its PooledBuffers.
struct Slab : ListHook<> {
    rp_device* device;
    rp_mem* mem;
    uint32_t size_class;
    uint32_t lent;
    uint64_t idle_since; // in trims
};

class BufferPool : Pinned {
public:
    BufferPool(rp_device& device, rp_loop* loop) : device_{device}, trim_{loop, method<&BufferPool::trim>, this} {}

    [[nodiscard]] rp_status get(size_t bytes, const rp_buffer*& buffer);
    // May free the device.
    void put(PooledBuffer& buffer);
    // False if no slab was idle.
    bool release_idle();

    static constexpr uint32_t class_count = 57;

private:
    rp_status grow(uint32_t size_class);
    void make_idle(Slab& slab);
    void trim();
    void free_slab(Slab& slab);

    rp_device& device_;
    List<PooledBuffer> free_[class_count];
    List<Slab> idle_; // slabs with nothing lent, the longest idle first
    size_t idle_bytes_ = 0;
    uint64_t trims_ = 0;
    bool is_trim_due_ = false;
    Timer trim_;
};

} // namespace rp
