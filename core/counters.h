// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Each loop counts in one flat array. Only the loop writes; anyone may read.
#pragma once

#include "rdmaport/loop.h"

namespace rp {

enum class Counter : uint32_t {
#define RP_COUNTER(name) name,
#include "core/counters/all.def"
#undef RP_COUNTER
    total
};

// On the loop.
void count(rp_loop* loop, Counter counter, uint64_t amount = 1);

} // namespace rp
