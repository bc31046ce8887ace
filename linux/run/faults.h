// SPDX-License-Identifier: MIT OR GPL-2.0-only
// When injected faults strike. Each kind has its own series of numbers, so the seed fixes which of a process's requests
// or registrations meet one, counted in the order in which the device takes them up.
#pragma once

#include "linux/run/settings.h"
#include "soft/sim/random.h"

#include <vector>

namespace rp::run {

class Faults {
public:
    explicit Faults(const Settings& settings);

    // Asked once at each chance. It counts what strikes, and reports all but delays and lost datagrams.
    bool strikes(FaultKind kind, uint32_t qp_number = 0);
    uint64_t draw_delay_ns();

private:
    struct Series {
        sim::Random random;
        uint64_t odds; // 0: never
        uint64_t chances;
    };

    std::vector<Series> series_;
};

} // namespace rp::run
