// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Local memory that a device may use.
//
// How it works. A mapping is whatever the provider needs for a range of memory: a registration, DMA addresses, or
// nothing. It gives the peer no access; that is a region's job (core/queues/regions.h). The buffer pool (buffer_pool.h)
// maps slabs once and lends parts of them, so that steady traffic maps nothing. A page list is mapped as a table of its
// fragments (list_mem.h), and what a device cannot take of one goes through the pool (bounce.h).
//
// Who runs it. The loop, although a provider's mem_map may sleep briefly.
//
// Who owns what. The memory is the user's, or for a slab the pool's. The owner, each request and each exposure hold a
// reference to the mapping, and the last one unmaps. So an owner may unmap while requests are still out. When the
// device goes, its mappings are undone but their handles stay valid.
#pragma once

#include "core/util/assert.h"
#include "core/util/containers.h"
#include "core/util/objects.h"
#include "os/provider.h"

struct rp_mem : os_mem, rp::ListHook<> {
    bool contains(const void* first, size_t count) const
    {
        const uintptr_t offset = reinterpret_cast<uintptr_t>(first) - reinterpret_cast<uintptr_t>(addr);
        size_t end = 0;
        return !__builtin_add_overflow(offset, count, &end) && end <= bytes;
    }

    void sync(void* first, size_t count, rp_sync direction)
    {
        if (sync_native != nullptr && count != 0)
            sync_native(this, first, count, direction);
    }

    uint32_t references;
    uint32_t local_access; // `access`, or none if it is only for exposing
    bool is_owned;         // from rp_mem_map until rp_mem_unmap
    bool is_bounce;
    // Null where memory is coherent, and once the device has gone.
    decltype(os_provider::mem_sync) sync_native;
};

namespace rp {

class Mappings : Pinned {
public:
    explicit Mappings(rp_device& device) : device_{device} {}
    ~Mappings();

    [[nodiscard]] rp_status map(void* addr, size_t bytes, uint32_t access, rp_mem*& mem);
    [[nodiscard]] rp_status map(const rp_pages& pages, uint32_t access, rp_mem*& mem);
    // May free the device.
    void unmap(rp_mem& mem);
    // The device is closing. The handles stay valid until their owners unmap them.
    void unmap_all();

private:
    rp_status map_native(rp_mem& mem);
    void open(rp_mem& mem);
    void unmap_native(rp_mem& mem);

    rp_device& device_;
    List<rp_mem> mapped_;
    List<rp_mem> spare_;
    List<rp_mem> spare_lists_; // each a ListMem, with its table
};

RP_SIDE_PATH void release_last(rp_mem& mem);

inline void release(rp_mem* mem)
{
    if (mem->references > 1)
        --mem->references;
    else
        release_last(*mem);
}

} // namespace rp
