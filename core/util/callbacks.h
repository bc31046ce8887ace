// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Tasks, timers and work requests that call a member function of the object that embeds them:
//   Timer deadline_{loop, method<&Call::expire>, this};
//   rp_wr sent_{.done = wr_method<&Call::on_sent>, .context = this};
#pragma once

#include "core/util/objects.h"
#include "rdmaport/wr.h"

namespace rp {

template <class Method>
struct OwnerOf;

template <class Owner, class Result, class... Args>
struct OwnerOf<Result (Owner::*)(Args...)> {
    using Type = Owner;
};

// For any C callback whose first argument is its context.
template <auto member, class... Args>
auto method(void* context, Args... args)
{
    return (static_cast<typename OwnerOf<decltype(member)>::Type*>(context)->*member)(args...);
}

template <auto member>
void wr_method(rp_wr* wr)
{
    (static_cast<typename OwnerOf<decltype(member)>::Type*>(wr->context)->*member)(*wr);
}

// Destroyed on its loop, which withdraws it.
class Task : Pinned {
public:
    Task(rp_loop* loop, rp_callback* run, void* context) : loop_{loop} { rp_task_init(&task_, run, context); }
    ~Task() { cancel(); }

    void post() { rp_loop_post(loop_, &task_); }
    void cancel() { rp_task_cancel(loop_, &task_); }

private:
    rp_loop* loop_;
    rp_task task_;
};

constexpr uint64_t deadline_after(uint64_t now_ns, uint64_t delay_ns)
{
    return delay_ns < RP_FOREVER - now_ns ? now_ns + delay_ns : RP_FOREVER;
}

// Destroyed on its loop, which stops it.
class Timer : Pinned {
public:
    Timer(rp_loop* loop, rp_callback* fire, void* context) : loop_{loop} { rp_timer_init(&timer_, fire, context); }
    ~Timer() { stop(); }

    void start(uint64_t delay_ns) { rp_timer_start(loop_, &timer_, delay_ns); }
    void stop() { rp_timer_stop(loop_, &timer_); }

private:
    rp_loop* loop_;
    rp_timer timer_;
};

// A time limit on a peer. A peer cannot answer a loop that stands still, because its thread is busy or its process
// stopped. So the time is counted in steps, and such a pause costs the peer one of them at most.
class PeerTimeout : Pinned {
public:
    PeerTimeout(rp_loop* loop, rp_callback* expire, void* context)
        : timer_{loop, method<&PeerTimeout::step>, this}, expire_{expire}, context_{context}
    {
    }

    void start(uint64_t limit_ns)
    {
        steps_left_ = steps;
        step_ns_ = limit_ns / steps;
        timer_.start(limit_ns == RP_FOREVER ? RP_FOREVER : step_ns_ + limit_ns % steps);
    }
    void stop()
    {
        steps_left_ = 0;
        timer_.stop();
    }
    bool is_running() const { return steps_left_ != 0; }

private:
    static constexpr uint32_t steps = 4;

    void step() { --steps_left_ != 0 ? timer_.start(step_ns_) : expire_(context_); }

    Timer timer_;
    rp_callback* expire_;
    void* context_;
    uint64_t step_ns_ = 0;
    uint32_t steps_left_ = 0;
};

} // namespace rp
