// SPDX-License-Identifier: MIT OR GPL-2.0-only
// GIDs as RoCE v2 has them: IP addresses, with IPv4 in mapped form.
#pragma once

#include "rdmaport/base.h"

#include <algorithm>
#include <array>

namespace rp::shm {

using Gid = std::array<uint8_t, 16>;

constexpr Gid mapped_prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

inline bool is_ipv4(const Gid& gid)
{
    return std::equal(gid.begin(), gid.end() - 4, mapped_prefix.begin());
}

inline Gid gid_of(const rp_addr& addr)
{
    Gid gid = mapped_prefix;
    const size_t bytes = addr.family == RP_IPV4 ? 4 : 16;
    std::copy_n(addr.ip, bytes, gid.end() - bytes);
    return gid;
}

} // namespace rp::shm
