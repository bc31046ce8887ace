// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The helpers of core/ that the socket driver needs, for C.
#ifndef RDMAPORT_IWARP_SHARED_H
#define RDMAPORT_IWARP_SHARED_H

#include "os/os.h"

enum iwarp_counter {
#define RP_COUNTER(name) COUNT_##name,
#include "core/loop/counters/all.def"
#undef RP_COUNTER
};

OS_API void iwarp_count(struct rp_loop* loop, enum iwarp_counter counter, uint64_t amount);
OS_API bool iwarp_is_loopback(const struct rp_addr* addr);
OS_API bool iwarp_is_wildcard(const struct rp_addr* addr);

#endif
