// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A background loop, which its own thread shares with callers, as an illumos squeue's worker does.
//
//   state     who is on the loop   a caller that wants to enter   the loop's own thread
//   idle      nobody               enters                         takes it
//   due       nobody               posts, and so keeps its place  takes it
//   turning   its own thread       posts
//   entered   a caller             posts                          waits, and no other caller gets in before it
//
// It is due while anything is queued. So a caller never overtakes a task, and finds no flush but its own.
#include "core/loop/loop.h"

bool rp_loop::try_lock()
{
    const uintptr_t self = os_thread_id();
    uintptr_t nobody = 0;
    if (!turning_thread_.compare_exchange_strong(nobody, self))
        return false;
    thread.store(self, std::memory_order_relaxed);
    return true;
}

void rp_loop::lock()
{
    if (try_lock())
        return;
    rp::Lock guard{monitor};
    is_wanted_.store(true);
    while (!try_lock())
        monitor.wait();
    is_wanted_.store(false);
}

void rp_loop::unlock()
{
    if (is_background()) // a simulation's one thread stays on all its loops
        thread.store(0, std::memory_order_relaxed);
    turning_thread_.store(0);
    if (is_wanted_.load()) {
        rp::Lock guard{monitor};
        monitor.notify();
    }
}

// An alarm stays until it is due, even once its timer has stopped. A caller that starts a later timer, as each call
// with a timeout does, then need not wake the loop to say so.
uint64_t rp_loop::next_turn()
{
    const uint64_t due_ns = next_due();
    if (due_ns == 0 || !is_background())
        return due_ns;
    if (due_ns <= alarm_ns_ || alarm_ns_ <= rp_now_ns(this))
        alarm_ns_ = due_ns;
    return alarm_ns_;
}

uint64_t rp_loop::turn_in_background()
{
    const bool is_held = is_turning_here();
    if (!is_held)
        lock();
    turn();
    const uint64_t due_ns = next_turn();
    if (!is_held)
        unlock();
    return due_ns;
}

bool rp_loop::run_entered(rp_callback* work, void* context)
{
    if (!try_lock())
        return false;
    if (has_work()) {
        unlock();
        return false;
    }
    awake_.store(true, std::memory_order_relaxed); // whatever comes meanwhile, we wake it for
    count(rp::Counter::loop_entries);
    is_entered_ = true;
    work(context);
    run_steps(flushes_);
    is_entered_ = false;
    awake_.store(false); // as at the end of a turn
    const bool needs_turn = next_due() < alarm_ns_ || destroyer != nullptr;
    unlock();
    if (needs_turn)
        wake();
    return true;
}

bool rp_loop::try_run_here(rp_callback* work, void* context)
{
    // A provider calls `capture` as it sends, and that is another party's callback.
    if (env->ops->stand_in == nullptr || env->is_inherited || options.capture != nullptr)
        return false;
    if (awake_.load() || is_turning() || is_wanted_.load())
        return false;
    struct Attempt {
        rp_loop* loop;
        rp_callback* run;
        void* context;
        bool has_run;
    } attempt{this, work, context, false};
    const auto enter = [](void* self) {
        Attempt& ours = *static_cast<Attempt*>(self);
        ours.has_run = ours.loop->run_entered(ours.run, ours.context);
    };
    env->ops->stand_in(env, enter, &attempt);
    return attempt.has_run;
}

uint64_t core_loop_turn(rp_loop* loop)
{
    return loop->turn_in_background();
}

void core_loop_lock(rp_loop* loop)
{
    loop->lock();
}

void core_loop_unlock(rp_loop* loop)
{
    loop->unlock();
}
