// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One seed of `rdmaport sim`: a few hosts run one protocol under faults, are healed, must recover, and are taken down.
#pragma once

#include <cstdint>
#include <string>

namespace rp::trial {

struct Plan {
    uint64_t seed;
    const char* profile;  // null: the seed picks, and may mix devices
    const char* workload; // null: the seed picks
    void (*trace)(void* context, const char* line);
};

struct Outcome {
    const char* profile;
    const char* workload;
    std::string problem; // the first, or empty
    uint64_t verified;   // messages and transfers whose bytes were compared
    uint64_t events;
    uint64_t faults;
    uint64_t fingerprint;
};

// Null past the last.
const char* workload_name(uint32_t index);
// A trial that fails is abandoned as it stands, with all that it holds.
Outcome run(const Plan& plan);

} // namespace rp::trial
