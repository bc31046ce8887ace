// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Callers that enter a loop, interrupts that submit to it, and loops that are tied to a CPU.
#include "rdmaport/cm.h"
#include "tests/contract/bench.h"

namespace rp::contract {
namespace {

// The other callbacks take the mutex that the caller holds, so on its thread they would never return.
void entered_task_runs_alone(Bench& t)
{
    uint32_t own_runs = 0, other_runs = 0, attempts = 0;
    auto other = [&] { t.raise(other_runs); };
    rp_task own_task, other_task;
    rp_timer timer;
    auto own = [&] {
        ++own_runs;
        rp_loop_post(t.loop, &other_task);
        rp_timer_start(t.loop, &timer, 0);
    };
    Bench::prepare(own_task, own);
    Bench::prepare(other_task, other);
    Bench::prepare(timer, other);
    t.until_entered([&] {
        const uint64_t entries = Bench::counter(t.loop, "loop_entries");
        rp_mutex_lock(t.mutex);
        rp_loop_enter(t.loop, &own_task);
        ++attempts;
        if (Bench::counter(t.loop, "loop_entries") != entries)
            EXPECT_EQUAL(attempts, own_runs);
        rp_mutex_unlock(t.mutex);
        t.wait_for(other_runs, 2 * attempts);
    });
    EXPECT_EQUAL(attempts, own_runs);
}

void timer_of_an_entered_call_fires(Bench& t)
{
    uint32_t fired = 0, started = 0;
    auto fire = [&] { t.raise(fired); };
    rp_timer timer;
    Bench::prepare(timer, fire);
    t.until_entered([&] {
        // The alarm of a timer that was stopped comes first, and must pass the later one on.
        t.on_loop([&] { rp_timer_start(t.loop, &timer, 10 * RP_MILLISECOND); });
        t.sleep(2 * RP_MILLISECOND);
        t.on_loop([&] {
            started = t.read(fired) + 1;
            rp_timer_start(t.loop, &timer, 20 * RP_MILLISECOND);
        });
        t.wait_for(fired, started);
    });
    t.on_loop([&] { rp_timer_stop(t.loop, &timer); });
}

void callback_that_enters_only_posts(Bench& t)
{
    uint32_t runs = 0;
    auto count = [&] { t.raise(runs); };
    rp_task task;
    Bench::prepare(task, count);
    t.on_loop([&] {
        rp_loop_enter(t.loop, &task);
        rp_loop_enter(t.loop, &task);
        EXPECT_EQUAL(0, t.read(runs));
    });
    t.on_loop([&] { EXPECT_EQUAL(1, t.read(runs)); });
}

void callers_keep_their_order_and_never_overlap(Bench& t)
{
    constexpr uint32_t rounds = 150;
    uint32_t total = 0;
    auto call_often = [&] {
        uint32_t next = 0;
        auto step = [&](uint32_t place) {
            const uint32_t before = total;
            EXPECT_EQUAL(place, next++ % 3);
            if (next % 64 == 0)
                t.sleep(100 * RP_MICROSECOND); // so that others arrive meanwhile, with one CPU too
            total = before + 1;
        };
        auto first = [&] { step(0); };
        auto second = [&] { step(1); };
        rp_task tasks[2];
        Bench::prepare(tasks[0], first);
        Bench::prepare(tasks[1], second);
        for (uint32_t round = 0; round < rounds; ++round) {
            round % 2 == 0 ? rp_loop_post(t.loop, &tasks[0]) : rp_loop_enter(t.loop, &tasks[0]);
            rp_loop_enter(t.loop, &tasks[1]);
            t.on_loop([&] { step(2); });
            if (round % 8 == 0)
                t.sleep(300 * RP_MICROSECOND); // and so that it is idle at times
        }
    };
    t.spawn(0, call_often);
    t.spawn(1, call_often);
    call_often();
    t.join();
    EXPECT_EQUAL(3 * 3 * rounds, total);
}

void loop_thread_waits_for_a_caller(Bench& t)
{
    uint32_t fired = 0, attempts = 0;
    auto fire = [&] { t.raise(fired); };
    rp_timer timer;
    Bench::prepare(timer, fire);
    t.until_entered([&] {
        t.on_loop([&] {
            rp_timer_start(t.loop, &timer, 0);
            rp_loop_wake(t.loop);
            t.sleep(5 * RP_MILLISECOND);
            EXPECT_EQUAL(attempts, t.read(fired));
        });
        t.wait_for(fired, ++attempts);
    });
}

// An id with no device refuses every request, which still shows the way there and back.
void interrupt_submits(Bench& t)
{
    if (t.config->interrupt == nullptr)
        return t.skip("this system's runner has no interrupt to offer");
    struct Errand {
        Bench& t;
        rp_cm_id* id;
        rp_wr wr;
        rp_status status;
        uint32_t completions;
    } errand{t};
    errand.wr.op = RP_OP_SEND;
    errand.wr.context = &errand;
    errand.wr.done = [](rp_wr* wr) {
        static_cast<Errand*>(wr->context)->t.raise(static_cast<Errand*>(wr->context)->completions);
    };
    const auto submit = [](void* context) {
        auto& ours = *static_cast<Errand*>(context);
        ours.status = rp_submit(ours.id, &ours.wr);
    };
    rp_cm_handler* const ignore = [](void*, const rp_cm_event*) {};
    t.on_loop([&] { EXPECT_OK(rp_cm_create(t.loop, ignore, nullptr, &errand.id)); });
    t.config->interrupt(submit, &errand);
    if (EXPECT_OK(errand.status))
        t.wait_for(errand.completions, 1);
    EXPECT_STATUS(RP_E_STATE, errand.wr.status);
    EXPECT(errand.wr.id == errand.id);
    t.on_loop([&] { rp_cm_destroy(errand.id); });
}

rp_status create_tied(const Bench& t, uint32_t cpu, rp_loop*& loop)
{
    const rp_loop_options options{
        .size = sizeof options, .flags = RP_LOOP_BACKGROUND, .provider = t.config->provider, .cpu = RP_TIED(cpu)};
    return rp_loop_create(&options, &loop);
}

void tied_loop_stays_on_its_cpu(Bench& t)
{
    if (t.config->current_cpu == nullptr)
        return t.skip("this system's runner cannot tell which CPU it is on");
    const uint32_t own_cpu = t.config->current_cpu();
    for (const uint32_t cpu : {own_cpu, own_cpu ^ 1}) {
        rp_loop* loop = nullptr;
        const rp_status status = create_tied(t, cpu, loop);
        if ((cpu != own_cpu && status == RP_E_NO_CPU) || !EXPECT_OK(status))
            return;
        uint32_t runs = 0;
        auto look = [&] {
            EXPECT_EQUAL(cpu, t.config->current_cpu());
            t.raise(runs);
        };
        rp_task task;
        Bench::prepare(task, look);
        for (uint32_t round = 1; round <= 20; ++round) {
            rp_loop_post(loop, &task);
            t.wait_for(runs, round);
        }
        EXPECT_OK(rp_loop_destroy(loop));
    }
}

void absent_cpu_is_refused(Bench& t)
{
    rp_loop* loop = nullptr;
    for (const uint32_t cpu : {60000U, 1U << 31, ~0U - 1})
        EXPECT_STATUS(RP_E_NO_CPU, create_tied(t, cpu, loop));
}

constexpr Case os_entry_table[] = {
    {"os/entered_task_runs_alone", on_bench<entered_task_runs_alone>},
    {"os/timer_of_an_entered_call_fires", on_bench<timer_of_an_entered_call_fires>},
    {"os/callback_that_enters_only_posts", on_bench<callback_that_enters_only_posts>},
    {"os/callers_keep_their_order_and_never_overlap", on_bench<callers_keep_their_order_and_never_overlap, 2>},
    {"os/loop_thread_waits_for_a_caller", on_bench<loop_thread_waits_for_a_caller>},
    {"os/interrupt_submits", on_bench<interrupt_submits>},
    {"os/tied_loop_stays_on_its_cpu", on_bench<tied_loop_stays_on_its_cpu>},
    {"os/absent_cpu_is_refused", on_bench<absent_cpu_is_refused>},
};

} // namespace

constinit const Table entry_cases{os_entry_table};

} // namespace rp::contract
