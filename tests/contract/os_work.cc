// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Work queues: order, flush, cancel and delay, where task queue ports have differed.
#include "tests/contract/bench.h"

namespace rp::contract {
namespace {

constexpr uint64_t an_hour_ns = 3600 * RP_SECOND;

void work_runs_once_and_in_order(Bench& t)
{
    uint32_t order = 0, released = 0;
    auto hold = [&] { t.wait_for(released, 1); };
    auto one = [&] { order = order * 10 + 1; };
    auto two = [&] { order = order * 10 + 2; };
    rp_work first, second;
    Bench::prepare(first, one);
    Bench::prepare(second, two);
    t.spawn(0, hold);
    EXPECT(rp_work_queue(t.queues[0], &second, 0));
    EXPECT(rp_work_queue(t.queues[0], &first, 0));
    EXPECT(!rp_work_queue(t.queues[0], &second, 0));
    t.raise(released);
    t.join();
    EXPECT_EQUAL(21, order);
}

void sleeping_work_holds_up_only_its_queue(Bench& t)
{
    uint32_t arrived = 0, released = 0;
    auto hold = [&] {
        t.raise(arrived);
        t.wait_for(released, 1);
    };
    for (uint32_t thread = 0; thread < Bench::max_threads; ++thread)
        t.spawn(thread, hold);
    t.wait_for(arrived, Bench::max_threads);
    t.on_loop([&] { t.raise(released); });
    t.join();
}

void flush_covers_work_queued_meanwhile(Bench& t)
{
    uint32_t finished = 0;
    rp_work follower;
    auto follow = [&] {
        t.sleep(5 * RP_MILLISECOND);
        t.raise(finished);
    };
    auto lead = [&] {
        t.sleep(5 * RP_MILLISECOND);
        EXPECT(rp_work_queue(t.queues[0], &follower, 0));
    };
    Bench::prepare(follower, follow);
    t.spawn(0, lead);
    EXPECT_OK(rp_workqueue_flush(t.queues[0]));
    EXPECT_EQUAL(1, t.read(finished));
    t.wait_for(finished, 1);
}

void cancel_waits_for_running_work(Bench& t)
{
    uint32_t started = 0, finished = 0;
    auto linger = [&] {
        t.raise(started);
        t.sleep(20 * RP_MILLISECOND);
        t.raise(finished);
    };
    rp_work work;
    Bench::prepare(work, linger);
    EXPECT(rp_work_queue(t.queues[0], &work, 0));
    t.wait_for(started, 1);
    EXPECT_OK(rp_work_cancel(t.queues[0], &work));
    EXPECT_EQUAL(1, t.read(finished));
    t.join();
}

void cancel_withdraws_waiting_work(Bench& t)
{
    uint32_t runs = 0, released = 0;
    auto hold = [&] { t.wait_for(released, 1); };
    auto count = [&] { t.raise(runs); };
    rp_work work;
    Bench::prepare(work, count);
    t.spawn(0, hold);
    for (const uint64_t delay_ns : {uint64_t{0}, an_hour_ns}) {
        EXPECT(rp_work_queue(t.queues[0], &work, delay_ns));
        EXPECT_STATUS(RP_E_CANCELED, rp_work_cancel(t.queues[0], &work));
        EXPECT_OK(rp_work_cancel(t.queues[0], &work));
    }
    t.raise(released);
    t.join();
    EXPECT_EQUAL(0, runs);
}

void cancel_stops_work_that_queues_itself(Bench& t)
{
    uint32_t runs = 0;
    rp_work work;
    auto again = [&] {
        t.raise(runs);
        rp_work_queue(t.queues[0], &work, 0);
    };
    Bench::prepare(work, again);
    EXPECT(rp_work_queue(t.queues[0], &work, 0));
    t.wait_for(runs, 20);
    rp_work_cancel(t.queues[0], &work);
    const uint32_t at_cancel = t.read(runs);
    t.sleep(5 * RP_MILLISECOND);
    EXPECT_EQUAL(at_cancel, t.read(runs));
}

void delayed_work_is_never_early(Bench& t)
{
    uint32_t runs = 0;
    const uint64_t due_ns = rp_now_ns(t.loop) + 15 * RP_MILLISECOND;
    auto count = [&] {
        EXPECT(rp_now_ns(t.loop) >= due_ns);
        t.raise(runs);
    };
    rp_work work;
    Bench::prepare(work, count);
    EXPECT(rp_work_queue(t.queues[0], &work, 15 * RP_MILLISECOND));
    t.wait_for(runs, 1);
    EXPECT_OK(rp_work_cancel(t.queues[0], &work));
}

void destroy_runs_ready_work_and_drops_delayed(Bench& t)
{
    uint32_t runs = 0;
    auto count = [&] { t.raise(runs); };
    rp_work delayed;
    Bench::prepare(delayed, count);
    EXPECT(rp_work_queue(t.queues[0], &delayed, an_hour_ns));
    t.join();
    EXPECT_EQUAL(0, runs);
    t.spawn(0, count);
    EXPECT_OK(rp_workqueue_destroy(std::exchange(t.queues[0], nullptr)));
    EXPECT_EQUAL(1, runs);
}

void work_may_free_itself(Bench& t)
{
    auto* work = create<rp_work>(t.loop);
    if (!EXPECT(work != nullptr))
        return;
    auto vanish = [&] { destroy(t.loop, std::exchange(work, nullptr)); };
    Bench::prepare(*work, vanish);
    EXPECT(rp_work_queue(t.queues[0], work, 0));
    t.join();
    EXPECT(work == nullptr);
}

void work_cannot_wait_for_itself(Bench& t)
{
    uint32_t runs = 0;
    rp_work work;
    auto wait = [&] {
        EXPECT_STATUS(RP_E_CONTEXT, rp_workqueue_flush(t.queues[0]));
        EXPECT_STATUS(RP_E_CONTEXT, rp_workqueue_destroy(t.queues[0]));
        EXPECT_STATUS(RP_E_CONTEXT, rp_work_cancel(t.queues[0], &work));
        t.on_loop([&] { t.raise(runs); });
    };
    Bench::prepare(work, wait);
    EXPECT(rp_work_queue(t.queues[0], &work, 0));
    t.join();
    EXPECT_EQUAL(1, runs);
}

constexpr Case os_work_table[] = {
    {"os/work_runs_once_and_in_order", on_bench<work_runs_once_and_in_order, 1>},
    {"os/sleeping_work_holds_up_only_its_queue", on_bench<sleeping_work_holds_up_only_its_queue, Bench::max_threads>},
    {"os/flush_covers_work_queued_meanwhile", on_bench<flush_covers_work_queued_meanwhile, 1>},
    {"os/cancel_waits_for_running_work", on_bench<cancel_waits_for_running_work, 1>},
    {"os/cancel_withdraws_waiting_work", on_bench<cancel_withdraws_waiting_work, 1>},
    {"os/cancel_stops_work_that_queues_itself", on_bench<cancel_stops_work_that_queues_itself, 1>},
    {"os/delayed_work_is_never_early", on_bench<delayed_work_is_never_early, 1>},
    {"os/destroy_runs_ready_work_and_drops_delayed", on_bench<destroy_runs_ready_work_and_drops_delayed, 1>},
    {"os/work_may_free_itself", on_bench<work_may_free_itself, 1>},
    {"os/work_cannot_wait_for_itself", on_bench<work_cannot_wait_for_itself, 1>},
};

} // namespace

constinit const Table work_cases{os_work_table};

} // namespace rp::contract
