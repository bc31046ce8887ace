// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A process's own types, to and from ours.
#ifndef RDMAPORT_POSIX_H
#define RDMAPORT_POSIX_H

#include "rdmaport/pages.h"

struct iovec;

// Any context. As rp_pages_from_extents.
RP_API RP_CHECKED rp_status rp_pages_from_iovec(struct rp_pages* pages, const struct iovec* iov, size_t count);

#endif
