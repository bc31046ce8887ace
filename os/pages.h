// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The seam's page lists: how shared code walks a system's own lists. Valid C and C++; includes no OS header.
//
// A native list is a chain of entries, such as iovecs or scatterlist elements, and an os_list_kind reads one sort of
// them. Mapping a list walks it once, into a table of fragments (os_mem in provider.h). Providers see only that table.
#ifndef RDMAPORT_OS_PAGES_H
#define RDMAPORT_OS_PAGES_H

#include "os/os.h"
#include "rdmaport/pages.h"

// Bytes that are contiguous for the CPU.
struct os_fragment {
    uint8_t* addr; // null for a page that has no address of its own, as in Linux's high memory
    size_t bytes;
    void* page;           // the system's own, if the list names pages. The fragment then lies within it
    uint32_t page_offset; // of the first byte: with `page`, and in a mapping whose device has page_bytes
    // In a mapping.
    size_t start;      // how many bytes of the list come before it
    uint64_t bus_addr; // the provider's, from mem_map on
};

// Any context, all of them. Entries may be empty.
struct os_list_kind {
    size_t (*bytes)(const void* entry);
    const void* (*next)(const void* entry); // null at the end, where a chain knows its end
    // The fragment that starts `offset` bytes into the entry, and is as long as can be. `fragment` comes zeroed.
    void (*locate)(const void* entry, size_t offset, struct os_fragment* fragment);
    // For lists that name pages: copies out of one, and into one. Without the second, the list may only be read.
    void (*read_page)(void* page, size_t offset, void* to, size_t bytes);
    void (*write_page)(void* page, size_t offset, const void* from, size_t bytes);
};

// Any context. The list of the first `count` entries, which it checks.
OS_API RP_CHECKED rp_status core_pages_from_entries(struct rp_pages* pages, const struct os_list_kind* kind,
                                                    const void* first, size_t count);
// Any context. The list of `bytes` bytes from `offset` in the entry `first` on, which it takes on trust.
OS_API struct rp_pages core_pages_at(const struct os_list_kind* kind, const void* first, size_t offset, size_t bytes);

#endif
