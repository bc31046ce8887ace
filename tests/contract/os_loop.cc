// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a loop draws from the system: memory, random bytes, wake-ups and deadlines.
#include "tests/contract/bench.h"

#include <algorithm>

namespace rp::contract {
namespace {

void memory_is_zeroed_and_aligned(Bench& t)
{
    for (const size_t bytes : {1, 7, 24, 4095, 4097, 70001, (1 << 20) + 1}) {
        // The second round is likely to get the block that the first one soiled.
        for (int round = 0; round < 2; ++round) {
            auto* block = static_cast<uint8_t*>(rp_alloc(t.loop, bytes));
            if (block == nullptr)
                return t.fail({}, "rp_alloc gave null");
            EXPECT_EQUAL(0, reinterpret_cast<uintptr_t>(block) % 8);
            EXPECT(std::all_of(block, block + bytes, [](uint8_t byte) { return byte == 0; }));
            __builtin_memset(block, 0xa5, bytes);
            rp_free(t.loop, block, bytes);
        }
    }
}

void memory_moves_between_threads(Bench& t)
{
    void* block = nullptr;
    auto allocate = [&] { block = rp_alloc(t.loop, 100000); };
    t.spawn(0, allocate);
    t.join();
    if (EXPECT(block != nullptr))
        t.on_loop([&] { rp_free(t.loop, block, 100000); });
}

void destroy_refuses_while_memory_is_out(Bench& t)
{
    // The fixture itself is such a block.
    if (!EXPECT_STATUS(RP_E_BUSY, rp_loop_destroy(t.loop)))
        return;
    bool ran = false;
    t.on_loop([&] { ran = true; });
    EXPECT(ran);
}

void unknown_provider_is_refused(Bench& t)
{
    const rp_loop_options options{.size = sizeof options, .provider = "no-such-provider"};
    rp_loop* loop = nullptr;
    EXPECT_STATUS(RP_E_NO_PROVIDER, rp_loop_create(&options, &loop));
}

void random_bytes_differ(Bench& t)
{
    uint8_t first[34] = {}, second[34] = {};
    t.on_loop([&] {
        rp_random(t.loop, first, 33);
        rp_random(t.loop, second, 33);
    });
    EXPECT(!std::equal(first, first + 16, second));
    EXPECT(!std::equal(first + 16, first + 33, second + 16));
    EXPECT_EQUAL(0, first[33]);
}

void tasks_run_once_and_in_order(Bench& t)
{
    uint32_t order = 0, done = 0;
    auto one = [&] { order = order * 10 + 1; };
    auto two = [&] { order = order * 10 + 2; };
    auto last = [&] { t.raise(done); };
    rp_task first, second, withdrawn, end;
    Bench::prepare(first, one);
    Bench::prepare(second, two);
    Bench::prepare(withdrawn, one);
    Bench::prepare(end, last);
    t.on_loop([&] {
        for (rp_task* task : {&second, &withdrawn, &first, &second, &end})
            rp_loop_post(t.loop, task);
        rp_task_cancel(t.loop, &withdrawn);
        EXPECT_EQUAL(0, order);
    });
    t.wait_for(done, 1);
    EXPECT_EQUAL(21, order);
}

// Each post races with the end of the turn that answered the one before.
void no_wake_up_is_lost(Bench& t)
{
    auto post = [&] {
        uint32_t runs = 0;
        auto count = [&] { t.raise(runs); };
        rp_task task;
        Bench::prepare(task, count);
        for (uint32_t round = 1; round <= 200; ++round) {
            rp_loop_post(t.loop, &task);
            t.wait_for(runs, round);
        }
        t.on_loop([&] { rp_task_cancel(t.loop, &task); });
    };
    t.spawn(0, post);
    post();
    t.join();
}

void timers_fire_in_order_and_never_early(Bench& t)
{
    uint64_t start_ns = 0;
    uint32_t order = 0, fired = 0;
    auto fire = [&](uint32_t digit, uint64_t delay_ns) {
        EXPECT(rp_now_ns(t.loop) >= start_ns + delay_ns);
        order = order * 10 + digit;
        t.raise(fired);
    };
    auto soon = [&] { fire(1, 250 * RP_MICROSECOND); };
    auto later = [&] { fire(2, 10 * RP_MILLISECOND); };
    auto last = [&] { fire(3, 30 * RP_MILLISECOND); };
    rp_timer first, second, moved, stopped;
    Bench::prepare(first, soon);
    Bench::prepare(second, later);
    Bench::prepare(moved, last);
    Bench::prepare(stopped, soon);
    t.on_loop([&] {
        start_ns = rp_now_ns(t.loop);
        rp_timer_start(t.loop, &moved, 0);
        rp_timer_start(t.loop, &stopped, 0);
        rp_timer_start(t.loop, &first, 250 * RP_MICROSECOND);
        rp_timer_start(t.loop, &second, 10 * RP_MILLISECOND);
        rp_timer_start(t.loop, &moved, 30 * RP_MILLISECOND);
        rp_timer_stop(t.loop, &stopped);
    });
    t.wait_for(fired, 3);
    t.on_loop([&] {
        for (rp_timer* timer : {&first, &second, &moved})
            rp_timer_stop(t.loop, timer);
    });
    EXPECT_EQUAL(123, order);
}

void near_timer_overtakes_a_sleeping_loop(Bench& t)
{
    uint32_t fired = 0;
    auto fire = [&] { t.raise(fired); };
    rp_timer far, never, near;
    for (rp_timer* timer : {&far, &never, &near})
        Bench::prepare(*timer, fire);
    t.on_loop([&] {
        rp_timer_start(t.loop, &far, 3600 * RP_SECOND);
        rp_timer_start(t.loop, &never, RP_FOREVER);
    });
    t.sleep(5 * RP_MILLISECOND);
    t.on_loop([&] { rp_timer_start(t.loop, &near, RP_MILLISECOND); });
    t.wait_for(fired, 1);
    t.on_loop([&] {
        for (rp_timer* timer : {&far, &never, &near})
            rp_timer_stop(t.loop, timer);
    });
    EXPECT_EQUAL(1, fired);
}

void busy_task_does_not_starve_timers(Bench& t)
{
    uint32_t fired = 0;
    rp_task task;
    rp_timer timer;
    auto again = [&] { rp_loop_post(t.loop, &task); };
    auto fire = [&] { t.raise(fired); };
    Bench::prepare(task, again);
    Bench::prepare(timer, fire);
    t.on_loop([&] {
        rp_loop_post(t.loop, &task);
        rp_timer_start(t.loop, &timer, 2 * RP_MILLISECOND);
    });
    t.wait_for(fired, 1);
    t.on_loop([&] {
        rp_task_cancel(t.loop, &task);
        rp_timer_stop(t.loop, &timer);
    });
}

void await_returns_a_later_result(Bench& t)
{
    struct Later {
        rp_loop* loop;
        rp_timer timer;
    } later{t.loop};
    const auto start = [](rp_waiter* waiter, void* context) {
        auto& state = *static_cast<Later*>(context);
        rp_timer_init(
            &state.timer, [](void* woken) { rp_waiter_finish(static_cast<rp_waiter*>(woken), RP_E_CRC); }, waiter);
        rp_timer_start(state.loop, &state.timer, RP_MILLISECOND);
    };
    EXPECT_STATUS(RP_E_CRC, rp_loop_await(t.loop, start, &later));
}

void sleeping_calls_refuse_the_loop(Bench& t)
{
    EXPECT_STATUS(RP_E_CONTEXT, rp_loop_run(t.loop, 0));
    const auto nothing = [](void*) { return RP_OK; };
    const auto finish = [](rp_waiter* waiter, void*) { rp_waiter_finish(waiter, RP_OK); };
    t.on_loop([&] {
        EXPECT_STATUS(RP_E_CONTEXT, rp_loop_call(t.loop, nothing, nullptr));
        EXPECT_STATUS(RP_E_CONTEXT, rp_loop_await(t.loop, finish, nullptr));
        EXPECT_STATUS(RP_E_CONTEXT, rp_workqueue_flush(t.queues[0]));
        EXPECT_STATUS(RP_E_CONTEXT, rp_workqueue_destroy(t.queues[0]));
        EXPECT(rp_loop_descriptor(t.loop) == -1);
    });
}

constexpr Case os_loop_table[] = {
    {"os/memory_is_zeroed_and_aligned", on_bench<memory_is_zeroed_and_aligned>},
    {"os/memory_moves_between_threads", on_bench<memory_moves_between_threads, 1>},
    {"os/destroy_refuses_while_memory_is_out", on_bench<destroy_refuses_while_memory_is_out>},
    {"os/unknown_provider_is_refused", on_bench<unknown_provider_is_refused>},
    {"os/random_bytes_differ", on_bench<random_bytes_differ>},
    {"os/tasks_run_once_and_in_order", on_bench<tasks_run_once_and_in_order>},
    {"os/no_wake_up_is_lost", on_bench<no_wake_up_is_lost, 1>},
    {"os/timers_fire_in_order_and_never_early", on_bench<timers_fire_in_order_and_never_early>},
    {"os/near_timer_overtakes_a_sleeping_loop", on_bench<near_timer_overtakes_a_sleeping_loop>},
    {"os/busy_task_does_not_starve_timers", on_bench<busy_task_does_not_starve_timers>},
    {"os/await_returns_a_later_result", on_bench<await_returns_a_later_result>},
    {"os/sleeping_calls_refuse_the_loop", on_bench<sleeping_calls_refuse_the_loop, 1>},
};

} // namespace

constinit const Table loop_cases{os_loop_table};

} // namespace rp::contract
