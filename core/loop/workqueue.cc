// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Work queues with delay, cancel and flush. illumos's task queues have no delay or cancel, and Linux's differ on what a
// flush covers, so all of it is built here on one bare worker.
//
// Everything is guarded by the monitor, but for the timer, which belongs to the loop.
// An item is not touched once its function has started, so the function may free it.
#include "core/loop/loop.h"
#include "core/util/assert.h"
#include "core/util/callbacks.h"
#include "core/util/opaque.h"

using namespace rp;

namespace {

struct Work : ListHook<>, TreeHook<> {
    bool is_ready() const { return ListHook<>::is_linked(); }
    bool is_delayed() const { return TreeHook<>::is_linked(); }

    rp_callback* run;
    void* context;
    uint64_t due_ns;
    uint32_t cancelers; // while there are any it cannot be queued, or it could outrun them for ever
    bool refused;       // a queueing was turned down for that reason
};

} // namespace

struct rp_workqueue : Pinned {
    explicit rp_workqueue(rp_loop* owner) : loop{owner} {}

    void kick() const { loop->env->ops->worker_kick(loop->env, worker); }

    // With the monitor held: would waiting for the running item hold up the loop, or that item itself?
    bool cannot_wait() const { return loop->is_turning_here() || (running != nullptr && thread == os_thread_id()); }

    void wait_until_idle()
    {
        while (running != nullptr || !ready.empty())
            monitor.wait();
    }

    bool withdraw(Work& work)
    {
        if (work.is_ready())
            erase(ready, work);
        else if (work.is_delayed())
            erase(delayed, work);
        else
            return false;
        monitor.notify();
        return true;
    }

    // On the worker. One item at a time, so that a system with no time slice can let others run in between.
    void run_ready()
    {
        Lock lock{monitor};
        Work* work = take_front(ready);
        if (work == nullptr)
            return;
        thread = os_thread_id();
        running = work;
        rp_callback* run = work->run;
        void* context = work->context;
        monitor.unlock();
        run(context);
        monitor.lock();
        running = nullptr;
        monitor.notify();
        if (!ready.empty())
            kick();
    }

    // On the loop.
    void release_due()
    {
        const uint64_t now_ns = rp_now_ns(loop);
        Lock lock{monitor};
        while (!delayed.empty() && delayed.begin()->due_ns <= now_ns) {
            Work& work = *delayed.begin();
            erase(delayed, work);
            ready.push_back(work);
        }
        if (!ready.empty())
            kick();
        if (delayed.empty())
            timer.stop();
        else
            timer.start(delayed.begin()->due_ns - now_ns);
    }

    // On the loop.
    rp_status leave_loop()
    {
        delay_changed.cancel();
        timer.stop();
        return RP_OK;
    }

    rp_loop* const loop;
    os_worker* worker = nullptr;
    Monitor monitor{"rp_workqueue"};
    List<Work> ready;
    Tree<Work, &Work::due_ns> delayed;
    const Work* running = nullptr;
    uintptr_t thread = 0; // that `running` runs on
    bool dying = false;
    Task delay_changed{loop, method<&rp_workqueue::release_due>, this};
    Timer timer{loop, method<&rp_workqueue::release_due>, this};
};

rp_status rp_workqueue_create(rp_loop* loop, rp_workqueue** created)
{
    if (loop == nullptr || created == nullptr)
        return RP_E_INVALID;
    RP_TRY(loop->check_process());
    if (loop->is_turning_here())
        return RP_E_CONTEXT;
    auto* queue = create<rp_workqueue>(loop, loop);
    if (queue != nullptr)
        queue->worker = loop->env->ops->worker_create(loop->env, method<&rp_workqueue::run_ready>, queue);
    if (queue == nullptr || queue->worker == nullptr) {
        destroy(loop, queue);
        return RP_E_NO_MEMORY;
    }
    *created = queue;
    return RP_OK;
}

rp_status rp_workqueue_destroy(rp_workqueue* queue)
{
    if (queue == nullptr)
        return RP_OK;
    RP_TRY(queue->loop->check_process());
    {
        Lock lock{queue->monitor};
        if (queue->cannot_wait())
            return RP_E_CONTEXT;
        queue->dying = true;
        queue->delayed.clear();
        queue->wait_until_idle();
    }
    rp_loop* loop = queue->loop;
    const Uncancelable uncancelable{loop};
    RP_TRY(rp_loop_call(loop, method<&rp_workqueue::leave_loop>, queue));
    loop->env->ops->worker_destroy(loop->env, queue->worker);
    destroy(loop, queue);
    return RP_OK;
}

rp_status rp_workqueue_flush(rp_workqueue* queue)
{
    if (queue == nullptr)
        return RP_E_INVALID;
    RP_TRY(queue->loop->check_process());
    Lock lock{queue->monitor};
    if (queue->cannot_wait())
        return RP_E_CONTEXT;
    queue->wait_until_idle();
    return RP_OK;
}

void rp_work_init(rp_work* work, rp_callback* run, void* context)
{
    new (&opaque_of<Work>(work)) Work{{}, {}, run, context, 0, 0, false};
}

bool rp_work_queue(rp_workqueue* queue, rp_work* item, uint64_t delay_ns)
{
    Work& work = opaque_of<Work>(item);
    Lock lock{queue->monitor};
    if (work.is_ready() || work.is_delayed())
        return false;
    if (work.cancelers != 0) {
        work.refused = true; // queued, and withdrawn at once
    } else if (delay_ns == 0) {
        queue->ready.push_back(work);
        queue->kick();
    } else if (!queue->dying) {
        work.due_ns = deadline_after(rp_now_ns(queue->loop), delay_ns);
        queue->delayed.insert(work);
        queue->delay_changed.post();
    }
    return true;
}

rp_status rp_work_cancel(rp_workqueue* queue, rp_work* item)
{
    if (queue == nullptr || item == nullptr)
        return RP_E_INVALID;
    RP_TRY(queue->loop->check_process());
    Work& work = opaque_of<Work>(item);
    Lock lock{queue->monitor};
    const bool withdrawn = queue->withdraw(work);
    if (queue->running == &work && queue->cannot_wait())
        return RP_E_CONTEXT;
    ++work.cancelers;
    while (queue->running == &work)
        queue->monitor.wait();
    --work.cancelers;
    return std::exchange(work.refused, false) || withdrawn ? RP_E_CANCELED : RP_OK;
}
