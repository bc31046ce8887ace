// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "rdmaport/protocol.h"

#include <iterator>

#define RP_COUNTER_INDEX(name) name,
#define RP_COUNTER_NAME(name) #name,

namespace rp {

// One set's values on one loop, which must list it. Finding them takes a search, so a busy path keeps one of these.
template <class Index, const rp_counter_set& set>
class CounterValues {
public:
    explicit CounterValues(rp_loop* loop) : values_{rp_counter_values(loop, &set)} {}

    void add(Index index, uint64_t amount = 1) const { rp_counter_add(&values_[static_cast<uint32_t>(index)], amount); }

private:
    uint64_t* values_;
};

} // namespace rp

// Makes `Counter`, `counter_set`, `Counters` and `count(loop, Counter::name)` from LIST(X), which is X(name) X(name)
// ...
#define RP_DEFINE_COUNTERS(LIST)                                                                                       \
    enum class Counter : uint32_t { LIST(RP_COUNTER_INDEX) };                                                          \
    inline constexpr const char* counter_names[] = {LIST(RP_COUNTER_NAME)};                                            \
    inline constexpr rp_counter_set counter_set{sizeof counter_set, std::size(counter_names), counter_names};          \
    using Counters = CounterValues<Counter, counter_set>;                                                              \
    inline void count(rp_loop* loop, Counter counter, uint64_t amount = 1)                                             \
    {                                                                                                                  \
        Counters{loop}.add(counter, amount);                                                                           \
    }
