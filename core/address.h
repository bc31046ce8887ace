// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "rdmaport/base.h"

namespace rp {

// RP_E_BAD_ADDRESS for an unknown family, RP_E_NO_ZONE for a link-local address without its interface.
[[nodiscard]] rp_status check_address(const rp_addr* addr);
bool is_wildcard(const rp_addr& addr);
bool is_loopback(const rp_addr& addr);
// Orders by family, IP and zone: negative, zero or positive. The port is left out.
int compare_hosts(const rp_addr& left, const rp_addr& right);

} // namespace rp
