// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A kind of ping is a function that takes a Probe, and a row in ping.cc.
#pragma once

#include "tools/common/loop.h"

namespace rp::cli {

// One try at one address. The function reports its result, or throws a Failure.
struct Probe {
    const Arguments& arguments;
    const Loop& loop;
    const char* kind;
    rp_addr peer;
    uint64_t count;
    uint32_t bytes;
    uint64_t timeout_ns; // for the connection, and then for each answer
};

struct RoundTrips {
    void add(uint64_t trip_ns)
    {
        min_ns = count++ == 0 ? trip_ns : std::min(min_ns, trip_ns);
        max_ns = std::max(max_ns, trip_ns);
        total_ns += trip_ns;
    }

    uint64_t count = 0;
    uint64_t min_ns = 0;
    uint64_t max_ns = 0;
    uint64_t total_ns = 0;
};

// Prints "KIND PEER via PROVIDER: `findings`" and the times; under --json, those facts and `details`.
void report_ping(const Probe& probe, const std::string& provider, const std::string& findings, const Record& details,
                 const RoundTrips& trips);

void ping_9p(const Probe& probe);
void ping_nfs(const Probe& probe);

} // namespace rp::cli
