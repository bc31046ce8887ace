// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which thread is on the loop.
//
// On a background loop it is the one that turns it or has entered it. A loop that the application turns also has a
// thread between turns: the last to call rp_loop_run or rp_loop_descriptor, which thereby claims it, for as long as
// that thread lives. While there is no claim the loop goes to whichever thread uses it, so one may make it for another.
#include "core/loop/loop.h"

void rp_loop::move_here(bool claims)
{
    thread.store(os_thread_id());
    is_claimed.store(claims);
    if (claims && env->ops->claimed != nullptr)
        env->ops->claimed(env);
}

// The blocking call gives the loop back after its turn. The limit is for a callback that waits for this thread.
void rp_loop::recall()
{
    is_recalled.store(true);
    rp_loop_wake(this);
    const uint64_t limit_ns = rp_clock_ns() + 5 * RP_SECOND;
    for (rp::Lock lock{monitor}; lender.load() != 0 && rp_clock_ns() < limit_ns;)
        monitor.wait(rp_clock_ns() + RP_MILLISECOND);
    is_recalled.store(false);
}

rp_status rp_loop::adopt(const char* call)
{
    RP_TRY(check_process());
    if (!is_background() && lender.load() == os_thread_id())
        recall();
    if (is_unattended()) {
        move_here(false);
        return RP_OK;
    }
    constexpr const char* text = "refused a call that was not made on its loop; use rp_loop_call or rp_loop_post";
    report(call != nullptr ? call : text, text, call);
    return RP_E_CONTEXT;
}

rp_status rp_loop_check(rp_loop* loop, const char* call)
{
    if (loop == nullptr)
        return RP_E_INVALID;
    return loop->is_on_thread() ? RP_OK : loop->adopt(call);
}

void core_loop_thread_ends(rp_loop* loop)
{
    uintptr_t self = os_thread_id();
    if (loop->thread.compare_exchange_strong(self, 0))
        loop->is_claimed.store(false);
}

// No thread is on it from now on, so every check takes the path that asks about the process.
void core_loop_inherited(rp_loop* loop)
{
    loop->thread.store(0);
}
