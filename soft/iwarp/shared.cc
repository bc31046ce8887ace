// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/iwarp/shared.h"

#include "core/util/address.h"

bool iwarp_is_loopback(const rp_addr* addr)
{
    return rp::is_loopback(*addr);
}

bool iwarp_is_wildcard(const rp_addr* addr)
{
    return rp::is_wildcard(*addr);
}
