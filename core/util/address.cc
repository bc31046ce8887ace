// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/util/address.h"

#include <algorithm>
#include <iterator>

namespace rp {

namespace {

bool all_zero(const uint8_t* first, const uint8_t* last)
{
    return std::all_of(first, last, [](uint8_t byte) { return byte == 0; });
}

} // namespace

rp_status check_address(const rp_addr* addr)
{
    if (addr == nullptr)
        return RP_E_BAD_ADDRESS;
    if (addr->family == RP_IPV4)
        return all_zero(addr->ip + 4, std::end(addr->ip)) && addr->zone == 0 ? RP_OK : RP_E_BAD_ADDRESS;
    if (addr->family != RP_IPV6)
        return RP_E_BAD_ADDRESS;
    const bool link_local = addr->ip[0] == 0xfe && (addr->ip[1] & 0xc0) == 0x80;
    return link_local && addr->zone == 0 ? RP_E_NO_ZONE : RP_OK;
}

} // namespace rp
