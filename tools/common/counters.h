// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A loop's counters, as the commands show them.
#pragma once

#include "rdmaport/loop.h"
#include "tools/common/options.h"
#include "tools/common/output.h"

namespace rp::cli {

// All of them, so that monitoring always finds the same keys.
Record counters_of(const rp_loop* loop);

// While it lives, SIGUSR1 makes the loop print its counters.
class CountersOnSignal {
public:
    CountersOnSignal(const Arguments& arguments, rp_loop* loop);
    CountersOnSignal(const CountersOnSignal&) = delete;
    CountersOnSignal& operator=(const CountersOnSignal&) = delete;
    ~CountersOnSignal();

private:
    void print() const;

    const Arguments& arguments_;
    rp_loop* loop_;
    rp_task task_;
};

} // namespace rp::cli
