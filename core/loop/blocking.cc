// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The blocking wrappers. A waiter lives on its caller's stack, and sleeps on a condition of its own, or finishing one
// call would wake the threads of all.
//
// On a background loop the caller enters if it can, and sleeps only if that did not finish its work.
// On a loop that the application turns, a caller that is on the loop turns it. Any other counts on that thread, and
// looks once a second whether it is still at work.
#include "core/loop/loop.h"
#include "core/util/assert.h"
#include "core/util/callbacks.h"

namespace rp {
struct Starter;
}

struct rp_waiter {
    void begin()
    {
        has_begun.store(true, std::memory_order_relaxed);
        start(this, context);
    }

    bool is_finished() const
    {
        rp::Lock lock{loop->monitor};
        return finished;
    }

    // False at the deadline.
    bool sleep(uint64_t deadline_ns);
    rp_status attend();
    void turn_loop();
    bool withdraw();

    rp_loop* loop;
    void (*start)(rp_waiter*, void*);
    void* context;
    rp_task task{};
    rp_status result = RP_OK;
    std::atomic<bool> has_begun{false};
    bool finished = false;
    rp_cond* sleeps_on = nullptr;
    rp::Starter* starter = nullptr;
};

bool rp_waiter::sleep(uint64_t deadline_ns)
{
    rp::Lock lock{loop->monitor};
    rp_cond woken;
    rp_cond_init(&woken);
    sleeps_on = &woken;
    while (!finished && (deadline_ns == RP_FOREVER || rp_clock_ns() < deadline_ns))
        loop->monitor.wait_on(woken, deadline_ns);
    sleeps_on = nullptr;
    return finished;
}

// Nobody but the loop can take a task out of its inbox, so a waiter that may give up starts through one of these.
struct rp::Starter {
    void run()
    {
        loop->monitor.lock();
        rp_waiter* started = waiter;
        if (started != nullptr)
            started->starter = nullptr;
        loop->monitor.unlock();
        core_free(loop, this, sizeof *this);
        if (started != nullptr)
            started->begin();
    }

    rp_loop* loop;
    rp_waiter* waiter; // null once it has given up; guarded by the monitor, like its `starter`
    rp_task task;
};

// False if it has started.
bool rp_waiter::withdraw()
{
    rp::Lock lock{loop->monitor};
    if (starter != nullptr)
        starter->waiter = nullptr;
    return starter != nullptr;
}

void rp_waiter::turn_loop()
{
    const uintptr_t lender = loop->is_on_thread() ? 0 : loop->thread.load();
    if (uintptr_t nobody = 0; lender != 0 && !loop->lender.compare_exchange_strong(nobody, lender))
        return;
    while (!is_finished() && !(lender != 0 && loop->is_recalled.load()) && loop->run(RP_FOREVER, false) == RP_OK) {
    }
    if (lender == 0)
        return;
    if (loop->is_recalled.load())
        loop->thread.store(lender);
    loop->lender.store(0);
}

rp_status rp_waiter::attend()
{
    constexpr uint32_t max_idle_seconds = 5;
    const auto turns = [this] { return rp_counter_value(loop, static_cast<uint32_t>(rp::Counter::loop_turns)); };
    for (uint32_t idle_seconds = 0;;) {
        if (loop->is_on_thread() || (idle_seconds != 0 && loop->is_unattended()))
            turn_loop();
        if (is_finished())
            return result;
        const uint64_t turns_before = turns();
        rp_loop_wake(loop);
        if (sleep(rp_clock_ns() + RP_SECOND))
            return result;
        idle_seconds = turns() == turns_before && !loop->is_turning() ? idle_seconds + 1 : 0;
        if (idle_seconds < max_idle_seconds)
            continue;
        constexpr const char* cause = "a thread waits on a loop whose own thread has stopped calling rp_loop_run; "
                                      "turn it, or make it with RP_LOOP_BACKGROUND";
        rp_loop_report(loop, cause, nullptr);
        if (withdraw())
            return rp_loop_note(loop, RP_E_CONTEXT, cause);
    }
}

rp_status rp_loop_await(rp_loop* loop, void (*start)(rp_waiter* waiter, void* context), void* context)
{
    if (loop == nullptr || start == nullptr)
        return RP_E_INVALID;
    RP_TRY(loop->check_process());
    if (loop->is_turning_here())
        return RP_E_CONTEXT;
    const rp::Uncancelable uncancelable{loop};
    const rp::Visit visit{loop};
    rp_waiter waiter{loop, start, context};
    if (loop->is_background() || loop->is_on_thread()) {
        rp_task_init(&waiter.task, rp::method<&rp_waiter::begin>, &waiter);
        rp_loop_enter(loop, &waiter.task);
    } else {
        void* block = core_alloc(loop, sizeof(rp::Starter));
        if (block == nullptr)
            return RP_E_NO_MEMORY;
        auto* starter = waiter.starter = new (block) rp::Starter{loop, &waiter, {}};
        rp_task_init(&starter->task, rp::method<&rp::Starter::run>, starter);
        rp_loop_post(loop, &starter->task);
    }
    if (!loop->is_background())
        return waiter.attend();
    if (!waiter.has_begun.load() && !waiter.sleep(rp_clock_ns() + 5 * RP_SECOND) && !waiter.has_begun.load())
        rp_loop_report(
            loop,
            "a call has waited 5 s for its loop, one of whose callbacks is stuck, perhaps in a call to another loop",
            nullptr);
    waiter.sleep(RP_FOREVER);
    return waiter.result;
}

void rp_waiter_finish(rp_waiter* waiter, rp_status result)
{
    if (waiter == nullptr)
        return;
    rp_loop* loop = waiter->loop;
    rp::Lock lock{loop->monitor};
    if (waiter->finished) // its thread has yet to return, or this would be a use after free
        return rp_loop_report(loop, "refused a second rp_waiter_finish", nullptr);
    waiter->result = result;
    waiter->finished = true;
    if (!loop->is_background() && !loop->is_on_thread()) // the waiter may be asleep in a turn
        rp_loop_wake(loop);
    if (waiter->sleeps_on != nullptr)
        rp_cond_broadcast(waiter->sleeps_on);
}

rp_status rp_loop_call(rp_loop* loop, rp_status (*run)(void* context), void* context)
{
    struct Call {
        rp_status (*run)(void*);
        void* context;
    } call{run, context};
    const auto start = [](rp_waiter* waiter, void* self) {
        const Call& wanted = *static_cast<Call*>(self);
        rp_waiter_finish(waiter, wanted.run(wanted.context));
    };
    return run != nullptr ? rp_loop_await(loop, start, &call) : RP_E_INVALID;
}
