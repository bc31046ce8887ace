// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What contract_config asks of the system, on illumos.
#ifndef RDMAPORT_ILLUMOS_MODULES_CONTRACT_SYSTEM_H
#define RDMAPORT_ILLUMOS_MODULES_CONTRACT_SYSTEM_H

#include "illumos/os/illumos.h"

struct interruption {
    rp_callback* run;
    void* context;
    uint32_t ticks;
};

static inline void interruption_tick(void* argument)
{
    struct interruption* interruption = argument;
    if (atomic_inc_32_nv(&interruption->ticks) == 1)
        interruption->run(interruption->context);
}

// Above level 0 a periodic handler is a soft interrupt. Deleting it waits for a call that is under way.
static inline void run_in_interrupt(rp_callback* run, void* context)
{
    struct interruption interruption = {run, context, 0};
    ddi_periodic_t periodic = ddi_periodic_add(interruption_tick, &interruption, 10 * RP_MILLISECOND, DDI_IPL_1);
    while (atomic_add_32_nv(&interruption.ticks, 0) == 0)
        delay(1);
    ddi_periodic_delete(periodic);
}

static inline uint32_t current_cpu(void)
{
    return (uint32_t)curthread->t_cpu->cpu_id;
}

#endif
