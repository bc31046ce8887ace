// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Page lists: scattered memory as one run of bytes. docs/using/memory.md says when a device needs a copy of one.
// posix.h, linux.h and illumos.h make them from each system's own lists.
#ifndef RDMAPORT_PAGES_H
#define RDMAPORT_PAGES_H

#include "rdmaport/wr.h"

// A small value that allocates nothing and may be copied. Zeroed, it is empty. It belongs to no device and no loop, so
// it can be mapped again after a reconnect. It refers to the caller's own list, which must not change while it is used.
struct rp_pages {
    size_t bytes; // may be lowered; a list whose length was raised is refused
    uint64_t opaque[4];
};

struct rp_extent {
    void* addr;
    size_t bytes; // may be 0
};

// Any context. RP_E_INVALID for memory that is null or wraps round. In a kernel it must come from an allocator.
RP_API RP_CHECKED rp_status rp_pages_from_range(struct rp_pages* pages, void* addr, size_t bytes);
RP_API RP_CHECKED rp_status rp_pages_from_extents(struct rp_pages* pages, const struct rp_extent* extents,
                                                  size_t count);

// Any context. RP_E_INVALID if the range is not within the list. Each walks the list up to `offset`, so go through a
// long one by slicing off what is done. `part` may be `pages`.
RP_API RP_CHECKED rp_status rp_pages_slice(const struct rp_pages* pages, size_t offset, size_t bytes,
                                           struct rp_pages* part);
RP_API RP_CHECKED rp_status rp_pages_read(const struct rp_pages* pages, size_t offset, void* to, size_t bytes);
RP_API RP_CHECKED rp_status rp_pages_write(const struct rp_pages* pages, size_t offset, const void* from, size_t bytes);

// On the loop. As rp_mem_map, and ended by rp_mem_unmap. Only the memory must outlast the mapping, not the list.
// Allocates only while the number or the length of the device's lists grows. Any range of it serves any request: what
// the device cannot take as it lies (RP_CAN_PAGE_LISTS, RP_CAN_GAPS) is copied, and counted in mem_bounces.
RP_API RP_CHECKED rp_status rp_mem_map_pages(struct rp_device* device, const struct rp_pages* pages, uint32_t access,
                                             struct rp_mem** mem);

// Any context. A range of what rp_mem_map or rp_mem_map_pages has mapped; rp_post checks it. For a list, `addr` is a
// position that may be added to and given to rp_mem_sync, but it points at nothing.
RP_API struct rp_segment rp_mem_segment(struct rp_mem* mem, size_t offset, uint32_t bytes);

#endif
