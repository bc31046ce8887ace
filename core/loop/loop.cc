// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/loop/loop.h"

#include "core/queues/device.h"
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/opaque.h"

#include <algorithm>

using namespace rp;

namespace {

// A turn's budget. Steps need none: each object has one at most, and it handles only what was already posted.
constexpr unsigned max_rounds = 4;
constexpr size_t max_tasks_per_round = 256;
constexpr unsigned max_timers_per_turn = 256;

} // namespace

void rp_loop::wake()
{
    if (!awake_.exchange(true))
        env->ops->wake(env);
}

void rp_loop::post(TaskState& task)
{
    if (task.waiting.exchange(true))
        return;
    const Visit visit{this};
    TaskState* newest = inbox_.load(std::memory_order_relaxed);
    do
        task.older = newest;
    while (!inbox_.compare_exchange_weak(newest, &task));
    wake();
}

void rp_loop::wait_for_visitors()
{
    Lock lock{monitor};
    while (visitors.load() != 0)
        monitor.wait(rp_clock_ns() + RP_MILLISECOND);
}

void rp_loop::collect_inbox()
{
    if (inbox_.load(std::memory_order_relaxed) == nullptr)
        return;
    auto position = tasks_.end();
    for (TaskState* task = inbox_.exchange(nullptr); task != nullptr; task = task->older)
        position = tasks_.insert(position, *task);
}

void rp_loop::cancel(TaskState& task)
{
    collect_inbox();
    if (task.is_linked()) {
        erase(tasks_, task);
        task.waiting.store(false);
    }
}

void rp_loop::run_tasks()
{
    collect_inbox();
    for (size_t left = std::min(tasks_.size(), max_tasks_per_round); left != 0 && !tasks_.empty(); --left) {
        TaskState* task = take_front(tasks_);
        rp_callback* callback = task->run;
        void* context = task->context;
        task->waiting.exchange(false); // an exchange, to see what a coalesced poster wrote
        callback(context);
    }
}

// Runs those queued now; what they queue waits for the next round.
void rp_loop::run_steps(Steps& queue)
{
    ++pass_;
    while (!queue.empty() && queue.front().pass != pass_) {
        Step& step = queue.front();
        queue.pop_front();
        step.run(step.context);
    }
}

void rp_loop::start(TimerState& timer, uint64_t delay_ns)
{
    if (!stop(timer))
        return;
    timer.loop = this;
    timer.deadline_ns = deadline_after(rp_now_ns(this), delay_ns);
    timers_.insert(timer);
    notice_work();
}

bool rp_loop::stop(TimerState& timer)
{
    if (!timer.is_linked())
        return true;
    if (timer.loop != this) {
        rp_loop_report(this, "refused a timer that is running on another loop", nullptr);
        return false;
    }
    erase(timers_, timer);
    return true;
}

void rp_loop::run_timers(uint64_t now_ns)
{
    if (timers_.empty())
        return;
    if (now_ns == 0)
        now_ns = env->ops->now_ns(env);
    if (timers_.begin()->deadline_ns <= now_ns)
        fire_timers(now_ns);
}

void rp_loop::fire_timers(uint64_t now_ns)
{
    for (unsigned left = max_timers_per_turn; left != 0 && !timers_.empty(); --left) {
        TimerState& timer = *timers_.begin();
        if (timer.deadline_ns > now_ns)
            return;
        timers_.erase(timers_.begin());
        timer.fire(timer.context);
    }
}

bool rp_loop::has_work() const
{
    return !steps_.empty() || !flushes_.empty() || has_tasks();
}

uint64_t rp_loop::next_due() const
{
    if (has_work())
        return 0;
    return timers_.empty() ? RP_FOREVER : timers_.begin()->deadline_ns;
}

void rp_loop::serve_destroyer()
{
    // The slow calls first: a job posts its `done` before it counts as finished.
    const auto is_quiet = [this] { return slow_calls.idle() && closing == 0 && !has_work(); };
    if (!is_quiet())
        return;
    close_unused_devices(this);
    if (is_quiet())
        rp_waiter_finish(std::exchange(destroyer, nullptr), blocks.load() == 0 ? RP_OK : RP_E_BUSY);
}

void rp_loop::turn(uint64_t now_ns)
{
    awake_.store(true, std::memory_order_relaxed);
    count(Counter::loop_turns);
    unsigned round = 0;
    do {
        if (has_tasks())
            run_tasks();
        run_steps(steps_);
        // After the completions, so that a reply that has arrived beats its own deadline.
        if (round == 0)
            run_timers(now_ns);
        run_steps(flushes_);
    } while (has_work() && ++round < max_rounds);
    for (Instance& instance : instances) {
        if (instance.provider->end_turn != nullptr)
            instance.provider->end_turn(&instance);
    }
    if (destroyer != nullptr)
        serve_destroyer();
    awake_.store(false); // before next_due looks at the inbox, or a post could go unnoticed
}

rp_status rp_loop::run(uint64_t timeout_ns, bool claims)
{
    RP_TRY(check_process());
    const uintptr_t self = os_thread_id();
    uintptr_t nobody = 0;
    if (is_background() || !turning_thread_.compare_exchange_strong(nobody, self))
        return RP_E_CONTEXT;
    if (thread.load(std::memory_order_relaxed) != self || (claims && !is_claimed.load(std::memory_order_relaxed)))
        move_here(claims);
    const bool has_descriptor = std::exchange(sleeps_on_descriptor_, false);

    uint64_t until_ns = 0;
    if (timeout_ns == RP_FOREVER)
        until_ns = next_due();
    else if (timeout_ns != 0)
        until_ns = std::min(next_due(), deadline_after(rp_now_ns(this), timeout_ns));
    polls_queues_ ? wait(until_ns) : env->ops->wait(env, until_ns);
    turn(polls_queues_ ? looked_ns_ : 0);

    if (has_descriptor || sleeps_on_descriptor_)
        descriptor();
    turning_thread_.store(0, std::memory_order_release);
    return RP_OK;
}

int rp_loop::descriptor()
{
    if (std::exchange(polls_queues_, false))
        arm_queues();
    sleeps_on_descriptor_ = true;
    return env->ops->descriptor(env, next_due());
}

RP_HOT_PATH rp_status rp_loop_run(rp_loop* loop, uint64_t timeout_ns)
{
    return loop != nullptr ? loop->run(timeout_ns, true) : RP_E_INVALID;
}

int rp_loop_descriptor(rp_loop* loop)
{
    if (loop == nullptr || loop->is_background() || check_context(loop) != RP_OK)
        return -1;
    loop->move_here(true);
    return loop->descriptor();
}

void rp_loop_wake(rp_loop* loop)
{
    if (loop != nullptr)
        loop->env->ops->wake(loop->env);
}

void rp_task_init(rp_task* task, rp_callback* run, void* context)
{
    if (task != nullptr)
        new (&opaque_of<TaskState>(task)) TaskState{{}, run, context, nullptr, false};
}

void rp_loop_post(rp_loop* loop, rp_task* task)
{
    if (loop == nullptr || task == nullptr || opaque_of<TaskState>(task).run == nullptr)
        return rp_loop_report(loop, "refused a task that is null, or that rp_task_init has not given a callback",
                              nullptr);
    loop->post(opaque_of<TaskState>(task));
}

void rp_loop_enter(rp_loop* loop, rp_task* task)
{
    // A task that is waiting already, or is malformed, is for rp_loop_post to deal with.
    if (loop == nullptr || task == nullptr)
        return rp_loop_post(loop, task);
    const TaskState& state = opaque_of<TaskState>(task);
    const Visit visit{loop};
    if (state.run == nullptr || state.waiting.load() || !loop->try_run_here(state.run, state.context))
        rp_loop_post(loop, task);
}

void rp_task_cancel(rp_loop* loop, rp_task* task)
{
    if (task != nullptr && opaque_of<TaskState>(task).waiting.load() && check_context(loop) == RP_OK)
        loop->cancel(opaque_of<TaskState>(task));
}

void rp_timer_init(rp_timer* timer, rp_callback* fire, void* context)
{
    if (timer != nullptr)
        new (&opaque_of<TimerState>(timer)) TimerState{{}, fire, context, 0, nullptr};
}

void rp_timer_start(rp_loop* loop, rp_timer* timer, uint64_t delay_ns)
{
    if (check_context(loop) != RP_OK)
        return;
    if (timer == nullptr || opaque_of<TimerState>(timer).fire == nullptr)
        return rp_loop_report(loop, "refused a timer that is null, or that rp_timer_init has not given a callback",
                              nullptr);
    loop->start(opaque_of<TimerState>(timer), delay_ns);
}

void rp_timer_stop(rp_loop* loop, rp_timer* timer)
{
    if (timer != nullptr && opaque_of<TimerState>(timer).is_linked() && check_context(loop) == RP_OK)
        loop->stop(opaque_of<TimerState>(timer));
}
