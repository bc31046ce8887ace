// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The list kind of an array of iovecs, which POSIX and illumos's kernel declare alike. Include it after <sys/uio.h>.
#ifndef RDMAPORT_OS_IOVEC_H
#define RDMAPORT_OS_IOVEC_H

#include "os/pages.h"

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

static const struct os_list_kind iovec_kind = {.bytes = iovec_bytes, .next = next_iovec, .locate = locate_in_iovec};

#endif
