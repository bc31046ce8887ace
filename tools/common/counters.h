// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A loop's counters, as the commands show them.
#pragma once

#include "rdmaport/loop.h"
#include "tools/common/options.h"
#include "tools/common/output.h"

namespace rp::cli {

// All of them, so that monitoring always finds the same keys.
Record counters_of(const std::vector<rp_loop*>& loops);

// For the start of a command that will make a CountersOnSignal: until then SIGUSR1 would kill it.
void ignore_counters_signal();

// While it lives, SIGUSR1 makes the first of the loops print the sums of their counters.
class CountersOnSignal {
public:
    CountersOnSignal(const Arguments& arguments, std::vector<rp_loop*> loops);
    CountersOnSignal(const CountersOnSignal&) = delete;
    CountersOnSignal& operator=(const CountersOnSignal&) = delete;
    ~CountersOnSignal();

private:
    void print() const;

    const Arguments& arguments_;
    const std::vector<rp_loop*> loops_;
    rp_task task_;
};

} // namespace rp::cli
