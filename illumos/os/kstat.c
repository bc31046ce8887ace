// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A loop's counters as a named kstat: `kstat -m rdmaport`.
#include "illumos/os/illumos.h"

static uint32_t loops_published;

static int update(kstat_t* kstat, int direction)
{
    if (direction == KSTAT_WRITE)
        return EACCES;
    kstat_named_t* values = kstat->ks_data;
    for (uint32_t index = 0; index < kstat->ks_ndata; ++index)
        values[index].value.ui64 = rp_counter_value(kstat->ks_private, index);
    return 0;
}

kstat_t* rpi_kstat_create(struct rp_loop* loop)
{
    uint32_t count = 0;
    while (rp_loop_counter_name(loop, count) != NULL)
        ++count;

    const int instance = (int)((atomic_inc_32_nv(&loops_published) - 1) & 0x7fffffff);
    kstat_t* kstat = kstat_create("rdmaport", instance, "loop", "net", KSTAT_TYPE_NAMED, count, 0);
    if (kstat == NULL)
        return NULL;
    kstat_named_t* values = kstat->ks_data;
    for (uint32_t index = 0; index < count; ++index)
        kstat_named_init(&values[index], rp_loop_counter_name(loop, index), KSTAT_DATA_UINT64);
    kstat->ks_private = loop;
    kstat->ks_update = update;
    kstat_install(kstat);
    return kstat;
}
