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

} // namespace rp
