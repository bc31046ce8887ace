// SPDX-License-Identifier: MIT OR GPL-2.0-only
// How a loop in a process waits between turns: it looks for work, spins if that has lately paid (spin_policy.h), and
// otherwise sleeps.
//
// A completion queue that has signalled stays unarmed, and the loop polls it at each look. Arming costs a doorbell and
// an interrupt or a peer's system call, so it is put off until the loop sleeps or the queue has long been idle.
//
// None of this happens in a kernel or a simulation, whose environments have no `look`, nor once the application has
// taken the descriptor and so does the waiting itself. There a queue is armed as soon as it is empty.
#include "core/loop/loop.h"
#include "core/queues/completion_queue.h"

#include <algorithm>

using namespace rp;

namespace {

constexpr uint64_t idle_queue_ns = 10 * RP_MILLISECOND;
// A poll takes far less time than the clock and the rest of a look, during which a completion would lie unseen.
constexpr unsigned polls_per_look = 16;

CompletionQueue& queue_of(PolledLink& link)
{
    return static_cast<CompletionQueue&>(link);
}

} // namespace

void rp_loop::start_polling(PolledLink& queue)
{
    queue.yielded_ns = looked_ns_;
    if (!queue.is_linked())
        polled_.push_back(queue);
}

bool rp_loop::poll_queues()
{
    bool has_yielded = false;
    for (unsigned left = polls_per_look; left != 0 && !has_yielded; --left) {
        for (auto next = polled_.begin(); next != polled_.end();) {
            PolledLink& queue = *next++;
            if (queue_of(queue).poll_batch() != 0) {
                queue.yielded_ns = looked_ns_;
                has_yielded = true;
            } else if (looked_ns_ - queue.yielded_ns > idle_queue_ns) {
                queue_of(queue).arm();
            }
        }
        if (polled_.empty() || has_work())
            break;
    }
    return has_yielded;
}

void rp_loop::arm_queues()
{
    while (!polled_.empty())
        queue_of(polled_.front()).arm();
}

bool rp_loop::look()
{
    const bool has_events = env->ops->look(env, looked_ns_, !polled_.empty());
    return poll_queues() || has_events || has_work();
}

// The caller gets a turn even if nothing is found. A handler may have placed data that it waits for, or a signal may
// have come, and neither would end a sleep that began afterwards.
void rp_loop::spin(uint64_t until_ns)
{
    bool found_work = look();
    while (!found_work && (looked_ns_ = env->ops->now_ns(env)) < until_ns)
        found_work = look();
    spin_policy_.end_spin(looked_ns_, found_work);
    count(found_work ? Counter::loop_spins : Counter::loop_spins_in_vain);
}

void rp_loop::sleep(uint64_t until_ns)
{
    if (poll_queues()) {
        env->ops->look(env, looked_ns_, true);
        return;
    }
    arm_queues();
    awake_.store(false); // as at the end of a turn
    env->ops->wait(env, std::min(until_ns, next_due()));
    looked_ns_ = env->ops->now_ns(env);
    spin_policy_.end_sleep(looked_ns_);
}

void rp_loop::wait(uint64_t until_ns)
{
    awake_.store(true, std::memory_order_relaxed); // each look sees the inbox
    if (steps_.empty() && !has_tasks())
        run_steps(flushes_); // what the application posted between turns need not wait for a look
    looked_ns_ = env->ops->now_ns(env);
    if (until_ns <= looked_ns_) {
        look();
        return;
    }
    const uint64_t spin_ns = (options.flags & RP_LOOP_NEVER_SPIN) == 0 ? spin_policy_.begin_wait(looked_ns_) : 0;
    spin_ns != 0 ? spin(std::min(until_ns, looked_ns_ + spin_ns)) : sleep(until_ns);
}

void core_loop_wait(rp_loop* loop, uint64_t deadline_ns)
{
    loop->wait(deadline_ns);
}
