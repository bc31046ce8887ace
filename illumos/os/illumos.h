// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The DDI headers that the module uses, and what its OS services share.
#ifndef RDMAPORT_ILLUMOS_OS_ILLUMOS_H
#define RDMAPORT_ILLUMOS_OS_ILLUMOS_H

#include <sys/types.h>

#include <sys/atomic.h>
#include <sys/buf.h>
#include <sys/cmn_err.h>
#include <sys/cpuvar.h>
#include <sys/ddi.h>
#include <sys/disp.h>
#include <sys/errno.h>
#include <sys/kmem.h>
#include <sys/kstat.h>
#include <sys/ksynch.h>
#include <sys/list.h>
#include <sys/modctl.h>
#include <sys/random.h>
#include <sys/sunddi.h>

#include "os/os.h"

// Sleeps. False once the deadline has come; the mutex is held again either way.
bool rpi_wait_until(kcondvar_t* cv, kmutex_t* mutex, uint64_t deadline_ns);
void rpi_sleep_until(uint64_t deadline_ns);

// What a thread knows of its recent use of a CPU. It adds to `asleep_ns` itself.
struct rpi_period {
    uint64_t started_ns, ends_ns, asleep_ns;
    struct cpu* cpu;
    hrtime_t spared_ns; // that CPU's idle and user time at the start
};

void rpi_period_begin(struct rpi_period* period);
// May sleep briefly.
void rpi_pause_if_due(struct rpi_period* period);

// One thread that runs `step` after each kick, and by the deadline that the last step returned.
struct rpi_runner {
    kmutex_t lock;
    kcondvar_t changed;
    ddi_taskq_t* taskq; // null unless started
    uint64_t (*step)(void* context);
    void* context;
    uint32_t cpu; // as in rp_loop_options; 0 again if the thread could not be bound
    bool kicked;
    bool stopping;
};

void rpi_runner_init(struct rpi_runner* runner, uint64_t (*step)(void* context), void* context);
// Sleeps. The thread's task queue is called NAME_N. A kick that came earlier is not lost.
rp_status rpi_runner_start(struct rpi_runner* runner, const char* name, uint32_t cpu_option);
// Any context but a high-level interrupt, from init to fini.
void rpi_runner_kick(struct rpi_runner* runner);
// Sleeps until a step that was kicked or is running has returned.
void rpi_runner_stop(struct rpi_runner* runner);
void rpi_runner_fini(struct rpi_runner* runner);

// Sleeps. Publishes the loop's counters as rdmaport:N:loop, until kstat_delete. Null if the system refuses.
kstat_t* rpi_kstat_create(struct rp_loop* loop);

// What "auto" means. Software iWARP opens TCP ports for code that expects a card, so only /etc/system can pick it.
extern char* rdmaport_provider;

// Whether any loop exists.
bool rpi_in_use(void);

#endif
