// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The pauses that keep our threads from starving user threads. The system scheduling class has no time slice, and
// outranks them all.
//
// A thread's own running time does not show the harm: a loop, a worker and IBTF's threads that take turns each sleep
// often, and together never leave the CPU. So a busy thread pauses when its CPU has been neither idle nor in user mode.
// Periods end at the same times for all threads, so that those which share a CPU pause together.
#include "illumos/os/illumos.h"

#define PERIOD_NS (10 * RP_MILLISECOND)
#define PAUSE_NS RP_MILLISECOND

void rpi_period_begin(struct rpi_period* period)
{
    hrtime_t times[NCMSTATES];
    period->cpu = CPU;
    get_cpu_mstate(period->cpu, times);
    period->spared_ns = times[CMS_USER] + times[CMS_IDLE];
    period->started_ns = rp_clock_ns();
    period->ends_ns = (period->started_ns + PERIOD_NS / 2) / PERIOD_NS * PERIOD_NS + PERIOD_NS;
    period->asleep_ns = 0;
}

void rpi_pause_if_due(struct rpi_period* period)
{
    if (rp_clock_ns() < period->ends_ns)
        return;
    const struct rpi_period last = *period;
    rpi_period_begin(period);
    const uint64_t length_ns = period->started_ns - last.started_ns;
    const bool was_busy = length_ns - last.asleep_ns > length_ns / 10;
    const bool starves = period->cpu == last.cpu && period->spared_ns - last.spared_ns < (hrtime_t)length_ns / 20;
    if (was_busy && starves) {
        rpi_sleep_until(period->started_ns + PAUSE_NS);
        rpi_period_begin(period);
    }
}
