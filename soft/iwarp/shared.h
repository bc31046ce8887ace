// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The helpers of core/ that the socket driver needs, for C.
#ifndef RDMAPORT_IWARP_SHARED_H
#define RDMAPORT_IWARP_SHARED_H

#include "os/os.h"
#include "soft/iwarp/counters.h"

OS_API bool iwarp_is_loopback(const struct rp_addr* addr);
OS_API bool iwarp_is_wildcard(const struct rp_addr* addr);

#endif
