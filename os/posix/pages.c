// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A process's page lists: arrays of iovecs.
#include "rdmaport/posix.h"

#include <sys/uio.h>

#include "os/iovec.h"

rp_status rp_pages_from_iovec(struct rp_pages* pages, const struct iovec* iov, size_t count)
{
    return core_pages_from_entries(pages, &iovec_kind, iov, count);
}
