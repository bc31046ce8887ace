// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/networks.h"

#include "tools/output.h"

#include <algorithm>
#include <charconv>
#include <sstream>

namespace rp::cli {

Networks::Networks(const std::vector<std::string>& entries)
{
    for (std::string entry : entries) {
        std::ranges::replace(entry, ',', ' ');
        std::istringstream words{entry};
        std::string word;
        words >> word; // an empty entry is an error, not an empty list
        do
            networks_.push_back(parse(word));
        while (words >> word);
    }
}

Networks::Network Networks::parse(const std::string& text)
{
    const size_t slash = text.find('/');
    Network network{};
    bool valid = rp_addr_parse(text.substr(0, slash).c_str(), 0, &network.base) == RP_OK && network.base.port == 0;
    const unsigned all_bits = network.base.family == RP_IPV4 ? 32 : 128;
    network.prefix_bits = all_bits;
    if (slash != std::string::npos) {
        const char* end = text.data() + text.size();
        const auto [stop, error] = std::from_chars(text.data() + slash + 1, end, network.prefix_bits);
        valid = valid && error == std::errc{} && stop == end && network.prefix_bits <= all_bits;
    }
    if (!valid)
        throw usage_error("--allow takes a network such as 192.0.2.0/24 or fd00::/8, not '" + text + "'");
    return network;
}

bool Networks::contain(const rp_addr& addr) const
{
    return std::ranges::any_of(networks_, [&](const Network& network) {
        const unsigned whole = network.prefix_bits / 8;
        const unsigned rest = network.prefix_bits % 8;
        return network.base.family == addr.family && (network.base.zone == 0 || network.base.zone == addr.zone) &&
               std::equal(addr.ip, addr.ip + whole, network.base.ip) &&
               (rest == 0 || (addr.ip[whole] ^ network.base.ip[whole]) >> (8 - rest) == 0);
    });
}

} // namespace rp::cli
