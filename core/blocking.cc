// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The blocking wrappers. A waiter lives on its caller's stack. The first sleeps on the loop's condition, and each
// further one on its own, or finishing one call would wake the threads of all.
#include "core/assert.h"
#include "core/callbacks.h"
#include "core/loop.h"

struct rp_waiter {
    void begin() { start(this, context); }

    bool is_finished() const
    {
        rp::Lock lock{loop->monitor};
        return finished;
    }

    void sleep();

    rp_loop* loop;
    void (*start)(rp_waiter*, void*);
    void* context;
    rp_task task{};
    rp_status result = RP_OK;
    bool finished = false;
    rp::Berth* berth = nullptr;
};

// With the monitor held. Null without memory.
static rp::Berth* take_berth(rp_loop* loop)
{
    if (!loop->spare_berths.empty())
        return rp::take_front(loop->spare_berths);
    rp_cond* cond = rp_cond_create();
    if (cond == nullptr)
        return nullptr;
    if (void* block = core_alloc(loop, sizeof(rp::Berth)))
        return new (block) rp::Berth{{}, cond};
    rp_cond_destroy(cond);
    return nullptr;
}

void rp_waiter::sleep()
{
    rp::Lock lock{loop->monitor};
    if (finished)
        return;
    if (loop->sleepers++ != 0)
        berth = take_berth(loop);
    while (!finished)
        berth != nullptr ? loop->monitor.wait_on(berth->cond) : loop->monitor.wait();
    --loop->sleepers;
    if (berth != nullptr)
        loop->spare_berths.push_front(*berth);
}

rp_status rp_loop_await(rp_loop* loop, void (*start)(rp_waiter* waiter, void* context), void* context)
{
    RP_TRY(loop->check_process());
    if (loop->is_turning_here())
        return RP_E_CONTEXT;
    rp_waiter waiter{loop, start, context};
    rp_task_init(&waiter.task, rp::method<&rp_waiter::begin>, &waiter);
    rp_loop_post(loop, &waiter.task);

    // A refusal means that the system or another thread turns the loop.
    if (loop->is_on_thread()) {
        while (!waiter.is_finished() && loop->run(RP_FOREVER, false) == RP_OK) {
        }
    }
    waiter.sleep();
    return waiter.result;
}

void rp_waiter_finish(rp_waiter* waiter, rp_status result)
{
    rp::Monitor& monitor = waiter->loop->monitor;
    rp::Lock lock{monitor};
    RP_ASSERT(!waiter->finished);
    waiter->result = result;
    waiter->finished = true;
    if (waiter->berth != nullptr)
        rp_cond_signal(waiter->berth->cond);
    else
        monitor.notify();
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
    return rp_loop_await(loop, start, &call);
}
