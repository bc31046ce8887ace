// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Who may use a bridge.
#pragma once

#include "tools/common/parse.h"

#include <string>
#include <vector>

namespace rp::cli {

class Networks {
public:
    // Each entry is "192.0.2.0/24", "fd00::/8", one address, or several of these with commas between.
    // Bad input throws a usage Failure.
    explicit Networks(const std::vector<std::string>& entries);

    static Networks loopback() { return Networks{{"127.0.0.0/8", "::1"}}; }

    bool contain(const rp_addr& addr) const;

private:
    std::vector<Network> networks_;
};

} // namespace rp::cli
