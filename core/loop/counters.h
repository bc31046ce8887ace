// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Each loop counts in one flat array. Only the loop writes; anyone may read.
#pragma once

#include "rdmaport/loop.h"

#include <atomic>

namespace rp {

enum class Counter : uint32_t {
#define RP_COUNTER(name) name,
#include "core/loop/counters/all.def"
#undef RP_COUNTER
    total
};

// An rp_loop starts with these, so that code which knows nothing else of it can count without a call.
struct Counters {
    void count(Counter counter, uint64_t amount = 1)
    {
        auto& value = counters[static_cast<uint32_t>(counter)];
        value.store(value.load(std::memory_order_relaxed) + amount, std::memory_order_relaxed);
    }

    std::atomic<uint64_t> counters[static_cast<uint32_t>(Counter::total)]{};
};

// On the loop.
inline void count(rp_loop* loop, Counter counter, uint64_t amount = 1)
{
    reinterpret_cast<Counters*>(loop)->count(counter, amount);
}

} // namespace rp
