// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/networks.h"

#include <algorithm>

namespace rp::cli {

Networks::Networks(const std::vector<std::string>& entries)
{
    for (const std::string& entry : entries)
        std::ranges::copy(parse_networks("--allow", entry), std::back_inserter(networks_));
}

bool Networks::contain(const rp_addr& addr) const
{
    return std::ranges::any_of(networks_, [&](const Network& network) { return network.contains(addr); });
}

} // namespace rp::cli
