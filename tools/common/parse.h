// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Values as people type them. Bad input throws a Failure that names `option`.
#pragma once

#include "rdmaport/base.h"

#include <optional>
#include <string>
#include <vector>

namespace rp::cli {

std::string lower_case(std::string text);

// From 1 up.
uint64_t parse_count(const std::string& option, const std::string& text);
// "512", "64k", "1.5 KiB", "1MB": every unit is a power of 1024.
uint64_t parse_size(const std::string& option, const std::string& text, uint64_t max_bytes);
// "5", "0.25", "2s", "300ms". Returns nanoseconds, above 0.
uint64_t parse_seconds(const std::string& option, const std::string& text);

enum class Scheme { none, rdma, tcp };

struct Url {
    Scheme scheme;
    std::string host; // a name or a number, without brackets
    std::optional<uint16_t> port;
};

// "host", "host:7", "::1", "[fe80::1%eth0]:7", or ":7" for 127.0.0.1; or one of them in "rdma://.../" or "tcp://.../".
Url parse_url(const std::string& text);
// Every address of the host, IPv4 first, and at least one. It may wait for the name service.
std::vector<rp_addr> resolve(const Url& url, uint16_t default_port);
// Both steps, for an address on RDMA.
std::vector<rp_addr> resolve(const std::string& text, uint16_t default_port);
std::string format_address(const rp_addr& addr);

struct Network {
    bool contains(const rp_addr& addr) const;

    rp_addr base;
    unsigned prefix_bits;
};

// One or more of "192.0.2.0/24", "fd00::/8" and hosts as in an address, with commas or blanks between.
std::vector<Network> parse_networks(const std::string& option, const std::string& text);

} // namespace rp::cli
