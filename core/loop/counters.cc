// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/loop/counters.h"

#include "core/loop/loop.h"
#include "core/text/text.h"

#include <algorithm>

using namespace rp;

namespace {

constexpr const char* core_names[] = {CORE_COUNTERS(RP_COUNTER_NAME)};
constexpr uint32_t core_count = std::size(core_names);
constexpr uint32_t max_other_counters = 4096;

// The first set that matches, or null. `first` counts the counters of the sets before the one at hand.
template <class Predicate>
const rp_counter_set* find_set(const rp_counter_set* const* users, uint32_t& first, Predicate matches)
{
    first = 0;
    for (const rp_counter_set* const* sets : {+library_counter_sets, users}) {
        for (; sets != nullptr && *sets != nullptr; first += (*sets++)->count) {
            if (matches(**sets))
                return *sets;
        }
    }
    return nullptr;
}

const char* name_at(const rp_counter_set* const* users, uint32_t index)
{
    if (index < core_count)
        return core_names[index];
    index -= core_count;
    uint32_t first = 0;
    const rp_counter_set* set = find_set(users, first, [&](const auto& each) { return index - first < each.count; });
    return set != nullptr ? set->names[index - first] : nullptr;
}

} // namespace

rp_status rp::count_other_counters(const rp_counter_set* const* users, uint32_t& total)
{
    const auto is_malformed = [&](const rp_counter_set& set) {
        return set.size < sizeof set || set.count > max_other_counters - total || set.names == nullptr ||
               std::count(set.names, set.names + set.count, nullptr) != 0;
    };
    if (find_set(users, total, is_malformed) != nullptr)
        return RP_E_INVALID;
    for (uint32_t index = core_count; users != nullptr && index < core_count + total; ++index) {
        const char* name = name_at(users, index);
        for (uint32_t earlier = 0; earlier < index; ++earlier) {
            if (same_text(name, name_at(users, earlier))) {
                rp_log(RP_LOG_ERROR, "two of a loop's counters have the same name, or a set of them is listed twice");
                return RP_E_INVALID;
            }
        }
    }
    return RP_OK;
}

const char* rp_counter_name(uint32_t index)
{
    return name_at(nullptr, index);
}

const char* rp_loop_counter_name(const rp_loop* loop, uint32_t index)
{
    return name_at(loop != nullptr ? loop->options.counters : nullptr, index);
}

uint64_t rp_counter_value(const rp_loop* loop, uint32_t index)
{
    if (loop == nullptr || index >= core_count + loop->other_counters.size())
        return 0;
    const uint64_t& value = index < core_count ? loop->counters[index] : loop->other_counters[index - core_count];
    return __atomic_load_n(&value, __ATOMIC_RELAXED);
}

uint64_t* rp_counter_values(rp_loop* loop, const rp_counter_set* set)
{
    uint32_t first = 0;
    const auto is_wanted = [set](const rp_counter_set& each) { return &each == set; };
    if (loop == nullptr || find_set(loop->options.counters, first, is_wanted) == nullptr)
        return nullptr;
    return loop->other_counters.data() + first;
}
