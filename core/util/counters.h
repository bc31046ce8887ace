// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "rdmaport/protocol.h"

#include <iterator>

#define RP_COUNTER_INDEX(name) name,
#define RP_COUNTER_NAME(name) #name,

// Makes `enum class Counter`, `counter_set` and `count(loop, Counter::name)` from LIST(X), which is X(name) X(name) ...
#define RP_DEFINE_COUNTERS(LIST)                                                                                       \
    enum class Counter : uint32_t { LIST(RP_COUNTER_INDEX) };                                                          \
    inline constexpr const char* counter_names[] = {LIST(RP_COUNTER_NAME)};                                            \
    inline constexpr rp_counter_set counter_set{sizeof counter_set, std::size(counter_names), counter_names};          \
    inline void count(rp_loop* loop, Counter counter, uint64_t amount = 1)                                             \
    {                                                                                                                  \
        rp_counter_add(loop, &counter_set, static_cast<uint32_t>(counter), amount);                                    \
    }
