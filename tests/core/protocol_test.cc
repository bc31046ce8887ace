// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What rdmaport/protocol.h offers to a user's protocol.
#include "rdmaport/protocol.h"
#include "tests/support/test_loop.h"

#include <string>
#include <vector>

namespace {

constexpr const char* own_names[] = {"mine_sent", "mine_lost"};
constexpr rp_counter_set own_set{sizeof own_set, 2, own_names};

rp_loop* loop_with(rp_loop_options options)
{
    options.size = sizeof options;
    rp_loop* loop = nullptr;
    CHECK_OK(rp_loop_create(&options, &loop));
    return loop;
}

} // namespace

TEST_GROUP(Protocol){};

TEST(Protocol, OwnCountersFollowThoseOfTheLibrary)
{
    const rp_counter_set* const sets[] = {&own_set, nullptr};
    rp_loop* loop = loop_with({.counters = sets});
    uint32_t first = 0;
    for (; rp_counter_name(first) != nullptr; ++first)
        STRCMP_EQUAL(rp_counter_name(first), rp_loop_counter_name(loop, first));
    STRCMP_EQUAL("mine_lost", rp_loop_counter_name(loop, first + 1));
    POINTERS_EQUAL(nullptr, rp_loop_counter_name(loop, first + 2));

    const rp_counter_set unlisted = own_set;
    POINTERS_EQUAL(nullptr, rp_counter_values(loop, &unlisted));
    rp_counter_add(rp_counter_values(loop, &own_set) + 1, 7);
    for (uint32_t index = 0; index < first + 3; ++index)
        LONGS_EQUAL(index == first + 1 ? 7 : 0, rp_counter_value(loop, index));
    CHECK_OK(rp_loop_destroy(loop));
}

TEST(Protocol, MalformedCounterSetsAreRefused)
{
    const char* const gap[] = {"one", nullptr};
    const uint32_t size = sizeof(rp_counter_set);
    for (const rp_counter_set set :
         {rp_counter_set{0, 2, own_names}, {size, 2, nullptr}, {size, 2, gap}, {size, 4096, gap}}) {
        const rp_counter_set* const sets[] = {&set, nullptr};
        const rp_loop_options options{.size = sizeof options, .counters = sets};
        rp_loop* loop = nullptr;
        CHECK_STATUS(RP_E_INVALID, rp_loop_create(&options, &loop));
    }
}

TEST(Protocol, ACounterNameMayBeUsedOnlyOnce)
{
    const char* const names[] = {"twin", "twin", "loop_turns", "rpc_calls_sent"};
    const uint32_t size = sizeof(rp_counter_set);
    for (const rp_counter_set set :
         {rp_counter_set{size, 2, names}, {size, 1, names + 2}, {size, 1, names + 3}, own_set}) {
        const rp_counter_set* const sets[] = {&own_set, &set, nullptr};
        const rp_loop_options options{.size = sizeof options, .counters = sets};
        rp_loop* loop = nullptr;
        CHECK_STATUS(RP_E_INVALID, rp_loop_create(&options, &loop));
    }
}

TEST(Protocol, DestroyWaitsForAHoldAndReportsItsLoss)
{
    for (const bool is_lossy : {false, true}) {
        struct Closing {
            rp_loop* loop;
            bool is_lossy;
            bool has_ended = false;
            rp_timer timer{};
        } closing{loop_with({}), is_lossy};
        const auto end = [](void* context) {
            auto& self = *static_cast<Closing*>(context);
            self.has_ended = true;
            rp_loop_release(self.loop, self.is_lossy);
        };
        rp_loop_release(closing.loop, true); // refused, since it follows no hold
        rp_loop_hold(closing.loop);
        rp_timer_init(&closing.timer, end, &closing);
        rp_timer_start(closing.loop, &closing.timer, 10 * RP_MILLISECOND);
        CHECK_STATUS(is_lossy ? RP_E_UNDELIVERED : RP_OK, rp_loop_destroy(closing.loop));
        CHECK(closing.has_ended);
    }
}

TEST(Protocol, NotesAndTraceLinesReachTheUser)
{
    std::vector<std::string> lines;
    const auto keep = [](void* all, const char* line) { static_cast<decltype(lines)*>(all)->emplace_back(line); };
    rp_loop* loop = loop_with({.trace = keep, .trace_context = &lines});
    CHECK(rp_loop_trace(loop, nullptr) && rp_loop_trace(loop, "mine: up"));
    CHECK(lines == std::vector<std::string>{"mine: up"});

    char text[RP_EXPLANATION_BYTES];
    CHECK_STATUS(RP_E_TOO_BIG, rp_loop_note(loop, RP_E_TOO_BIG, "mine takes 9 bytes"));
    STRCMP_CONTAINS("mine takes 9 bytes", rp_loop_explain(loop, RP_E_TOO_BIG, text));
    CHECK_OK(rp_loop_destroy(loop));
}
