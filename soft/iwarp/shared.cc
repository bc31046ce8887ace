// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/iwarp/shared.h"

#include "core/loop/counters.h"
#include "core/util/address.h"

void iwarp_count(rp_loop* loop, iwarp_counter counter, uint64_t amount)
{
    rp::count(loop, static_cast<rp::Counter>(counter), amount);
}

bool iwarp_is_loopback(const rp_addr* addr)
{
    return rp::is_loopback(*addr);
}

bool iwarp_is_wildcard(const rp_addr* addr)
{
    return rp::is_wildcard(*addr);
}
