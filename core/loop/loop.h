// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The loop: the one place where its objects are touched, so that protocols need no lock.
//
// A turn. Whoever runs it, it is the same (loop.cc): posted tasks; steps, which are work that the loop itself put off,
// such as delivering completions; due timers; and then the steps called flushes, which hand the turn's requests to the
// devices in batches. It goes round again while that made more work, within a budget.
//
// Between turns a loop in a process polls, spins or sleeps (waiting.cc).
//
// Who runs it. One thread at a time, the one named in `turning_thread_`:
//
//   the application's   in rp_loop_run. It stays on the loop between turns (context.cc).
//   the loop's own      on a background loop, whenever the system calls core_loop_turn (background.cc).
//   a caller's          that found a background loop idle and entered it. That is no turn: it runs its own task and
//                       the flushes, and leaves every other callback to the loop's own thread (background.cc).
//
// Any other thread, or an interrupt, pushes a task on the inbox and wakes the loop. The blocking calls (blocking.cc)
// are such a task and a condition to sleep on. Provider calls that may wait go the other way, to a worker
// (slow_calls.h).
//
// Who owns what. The loop owns its environment, its providers' instances and its open devices. Tasks, timers and steps
// lie in their owners, so queueing one cannot fail. rp_loop_destroy (loop_lifetime.cc) waits for the objects that are
// closing, and refuses while any is open.
//
// Off the loop, only atomics, the allocator and what `monitor` guards are touched. Every lock in shared code is a leaf,
// and none is held across a callback.
#pragma once

#include "core/loop/counters.h"
#include "core/loop/slow_calls.h"
#include "core/loop/spin_policy.h"
#include "core/util/assert.h"
#include "core/util/callbacks.h"
#include "core/util/containers.h"
#include "core/util/lock.h"
#include "os/provider.h"

#include <atomic>

namespace rp {

using StepHook = boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

// Work that the loop itself puts off until later in the turn. Cheaper than a task, and withdrawn by its destructor.
struct Step : StepHook {
    Step(rp_callback* callback, void* owner) : run{callback}, context{owner} {}

    rp_callback* run;
    void* context;
    uint32_t pass = 0; // in which it was queued
};
using Steps = LightList<Step, StepHook>;

struct TaskState : ListHook<> {
    rp_callback* run;
    void* context;
    TaskState* older; // in the inbox
    std::atomic<bool> waiting;
};

struct TimerState : TreeHook<> {
    rp_callback* fire;
    void* context;
    uint64_t deadline_ns;
    const rp_loop* loop; // that it runs on
};

struct Instance : os_instance, ListHook<> {
    const os_provider* provider;
};

// When a text of rp_loop_report may be logged again.
struct ReportSlot {
    std::atomic<const char*> text;
    std::atomic<uint64_t> quiet_until_ns;
};

struct DeviceLink : ListHook<DeviceLink> {};

// Of a completion queue that the loop polls, in place of arming it.
struct PolledLink : AutoHook<PolledLink> {
    uint64_t yielded_ns = 0; // when it last had a completion
};

} // namespace rp

struct rp_loop : rp::Pinned {
    rp_loop(os_env* environment, const rp_loop_options& chosen) : env{environment}, options{chosen} {}

    // On the loop. Each runs once, however often it is asked for meanwhile.
    void defer(rp::Step& step) { enqueue(steps_, step); }
    void defer_flush(rp::Step& step) { enqueue(flushes_, step); }

    void count(rp::Counter counter, uint64_t amount = 1)
    {
        rp_counter_add(&counters[static_cast<uint32_t>(counter)], amount);
    }

    void post(rp::TaskState& task);
    void cancel(rp::TaskState& task);
    void start(rp::TimerState& timer, uint64_t delay_ns);
    bool stop(rp::TimerState& timer); // false if it runs on another loop
    // Any context. As rp_loop_report, but once in ten seconds for each `key`.
    void report(const char* key, const char* text, const char* detail);

    // See background.cc. False, with nothing done, unless the caller could enter.
    bool try_run_here(rp_callback* work, void* context);
    bool is_entered() const { return is_entered_; }
    void lock();
    void unlock();
    uint64_t turn_in_background();

    rp_status run(uint64_t timeout_ns, bool claims);
    int descriptor();

    // See waiting.cc.
    bool polls_queues() const { return polls_queues_; }
    void start_polling(rp::PolledLink& queue);
    void wait(uint64_t until_ns);

    rp_status check_process() const { return env->is_inherited ? RP_E_FORKED : RP_OK; }
    bool is_background() const { return (options.flags & RP_LOOP_BACKGROUND) != 0; }
    bool is_turning_here() const { return turning_thread_.load() == os_thread_id(); }
    // See context.cc.
    bool is_on_thread() const { return thread.load(std::memory_order_relaxed) == os_thread_id(); }
    bool is_turning() const { return turning_thread_.load() != 0; }
    bool is_unattended() const { return !is_background() && !is_claimed.load() && !is_turning(); }
    RP_SIDE_PATH void move_here(bool claims);
    RP_SIDE_PATH rp_status adopt(const char* call);
    void recall();
    // Sleeps until no rp::Visit is left.
    void wait_for_visitors();

    os_env* const env;
    const rp_loop_options options;    // but for `provider`, which is null
    rp::List<rp::Instance> instances; // fixed for life
    rp::List<rp::DeviceLink, rp::DeviceLink> devices;
    rp::SlowCalls slow_calls{this};
    uint64_t counters[static_cast<uint32_t>(rp::Counter::total)]{};
    std::span<uint64_t> other_counters; // behind the loop, in its block

    std::atomic<uintptr_t> thread{0}; // the one that is on the loop
    std::atomic<bool> is_claimed{false};
    std::atomic<uintptr_t> lender{0}; // the thread from which a blocking call has taken the loop over
    std::atomic<bool> is_recalled{false};
    std::atomic<uint32_t> visitors{0};
    std::atomic<size_t> blocks{0}; // from rp_alloc
    uint32_t closing = 0;          // see rp_loop_hold
    rp_waiter* destroyer = nullptr;
    rp_status parting_status = RP_OK; // what a successful rp_loop_destroy returns

    rp::Monitor monitor{"rp_loop"}; // waiters, and the note
    rp_status noted_status = RP_OK;
    char note[RP_EXPLANATION_BYTES]{};
    rp::ReportSlot reports[48]{};

private:
    void enqueue(rp::Steps& queue, rp::Step& step)
    {
        if (step.is_linked())
            return;
        step.pass = pass_;
        queue.push_back(step);
        notice_work();
    }

    // An application that sleeps on the descriptor must hear of work that it made between turns.
    void notice_work()
    {
        if (sleeps_on_descriptor_)
            wake();
    }

    RP_SIDE_PATH void wake();
    void collect_inbox();
    RP_SIDE_PATH void run_tasks();
    void run_steps(rp::Steps& queue);
    void run_timers(uint64_t now_ns);
    RP_SIDE_PATH void fire_timers(uint64_t now_ns);
    void turn(uint64_t now_ns = 0); // 0: it reads the clock if it must
    bool has_tasks() const { return tasks_.size() != 0 || inbox_.load() != nullptr; }
    bool has_work() const;
    uint64_t next_due() const;
    RP_SIDE_PATH void serve_destroyer();
    bool try_lock();
    bool run_entered(rp_callback* work, void* context);
    uint64_t next_turn();
    // Both say whether they found anything.
    bool poll_queues();
    bool look();
    RP_SIDE_PATH void arm_queues();
    void spin(uint64_t until_ns);
    RP_SIDE_PATH void sleep(uint64_t until_ns);

    std::atomic<rp::TaskState*> inbox_{nullptr}; // newest first
    std::atomic<bool> awake_{false};             // a turn is running or on its way, so a post need not wake
    std::atomic<uintptr_t> turning_thread_{0};
    std::atomic<bool> is_wanted_{false}; // by its own thread, which waits for a caller to leave
    uint64_t alarm_ns_ = RP_FOREVER;     // the system has been told to turn a background loop by then
    bool is_entered_ = false;
    bool sleeps_on_descriptor_ = false;
    bool polls_queues_ = env->ops->look != nullptr;
    uint32_t pass_ = 0; // over a queue of steps
    rp::List<rp::TaskState> tasks_;
    rp::Tree<rp::TimerState, &rp::TimerState::deadline_ns> timers_;
    rp::Steps steps_;
    rp::Steps flushes_;
    rp::LightList<rp::PolledLink, rp::AutoHook<rp::PolledLink>> polled_;
    uint64_t looked_ns_ = 0; // the clock, as `wait` last read it
    rp::SpinPolicy spin_policy_;
};

namespace rp {

// Holds off rp_loop_destroy while another thread still touches the loop, though its work there may be done already.
class Visit : Pinned {
public:
    explicit Visit(rp_loop* loop) : loop_{loop} { ++loop_->visitors; }
    ~Visit() { --loop_->visitors; }

private:
    rp_loop* loop_;
};

// For a call that sleeps. A thread canceled in it would leave the loop pointing at its stack, or half destroyed.
class Uncancelable : Pinned {
public:
    explicit Uncancelable(const rp_loop* loop)
        : set_{loop->env->ops->set_cancelable}, was_cancelable_{set_ != nullptr && set_(false)}
    {
    }

    ~Uncancelable()
    {
        if (was_cancelable_)
            set_(true);
    }

private:
    bool (*const set_)(bool); // the loop may be gone first
    const bool was_cancelable_;
};

} // namespace rp
