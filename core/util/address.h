// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "rdmaport/base.h"

#include <boost/endian/conversion.hpp>

namespace rp {

// RP_E_BAD_ADDRESS for an unknown family, RP_E_NO_ZONE for a link-local address without its interface.
[[nodiscard]] rp_status check_address(const rp_addr* addr);

inline bool is_wildcard(const rp_addr& addr)
{
    using boost::endian::load_big_u64;
    return load_big_u64(addr.ip) == 0 && load_big_u64(addr.ip + 8) == 0;
}

inline bool is_loopback(const rp_addr& addr)
{
    using boost::endian::load_big_u64;
    return addr.family == RP_IPV4 ? addr.ip[0] == 127 : load_big_u64(addr.ip) == 0 && load_big_u64(addr.ip + 8) == 1;
}

// Orders by family, IP and zone: negative, zero or positive. The port is left out.
inline int compare_hosts(const rp_addr& left, const rp_addr& right)
{
    using boost::endian::load_big_u64;
    const auto order = [](uint64_t first, uint64_t second) { return first < second ? -1 : first > second ? 1 : 0; };
    if (left.family != right.family)
        return order(left.family, right.family);
    if (const int high = order(load_big_u64(left.ip), load_big_u64(right.ip)); high != 0)
        return high;
    if (const int low = order(load_big_u64(left.ip + 8), load_big_u64(right.ip + 8)); low != 0)
        return low;
    return order(left.zone, right.zone);
}

inline bool same_address(const rp_addr& left, const rp_addr& right)
{
    return left.port == right.port && compare_hosts(left, right) == 0;
}

} // namespace rp
