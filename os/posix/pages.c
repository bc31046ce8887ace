// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A process's page lists: arrays of iovecs.
#include "os/pages.h"

#include "rdmaport/posix.h"

#include <sys/uio.h>

static size_t iovec_bytes(const void* entry)
{
    return ((const struct iovec*)entry)->iov_len;
}

static const void* next_iovec(const void* entry)
{
    return (const struct iovec*)entry + 1;
}

static void locate_in_iovec(const void* entry, size_t offset, struct os_fragment* fragment)
{
    const struct iovec* iov = entry;
    fragment->addr = (uint8_t*)((uintptr_t)iov->iov_base + offset);
    fragment->bytes = iov->iov_len - offset;
}

static const struct os_list_kind iovecs = {.bytes = iovec_bytes, .next = next_iovec, .locate = locate_in_iovec};

rp_status rp_pages_from_iovec(struct rp_pages* pages, const struct iovec* iov, size_t count)
{
    return core_pages_from_entries(pages, &iovecs, iov, count);
}
