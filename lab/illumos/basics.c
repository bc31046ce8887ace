// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/lab_basics: the steps of the scenario `illumos`, which needs no HCA.
#include "lab/illumos/lab.h"

#include "rdmaport/loop.h"

#include <sys/kobj.h>

static struct rp_loop* loop;

// A chain of timers, each started by the last.
struct work {
    struct rp_timer timer;
    struct rp_waiter* waiter;
    long remaining;
};

static int errno_of(rp_status status)
{
    if (status != RP_OK)
        lab_say("%s", rp_status_name(status));
    return status == RP_OK ? 0 : EIO;
}

static void continue_work(void* context)
{
    struct work* work = context;
    if (work->remaining-- > 0)
        rp_timer_start(loop, &work->timer, MICROSEC);
    else
        rp_waiter_finish(work->waiter, RP_OK);
}

static void start_work(struct rp_waiter* waiter, void* context)
{
    struct work* work = context;
    work->waiter = waiter;
    rp_timer_init(&work->timer, continue_work, work);
    continue_work(work);
}

int lab_step_loop_create(int argc, char** argv)
{
    return errno_of(rp_loop_create(NULL, &loop));
}

int lab_step_loop_destroy(int argc, char** argv)
{
    return errno_of(rp_loop_destroy(loop));
}

// loop_work TIMERS
int lab_step_loop_work(int argc, char** argv)
{
    struct work work = {.remaining = lab_number(argv[argc - 1])};
    return errno_of(rp_loop_await(loop, start_work, &work));
}

int lab_step_loop_counters(int argc, char** argv)
{
    for (uint32_t index = 0; rp_counter_name(index) != NULL; ++index)
        lab_say("%s = %lu", rp_counter_name(index), rp_counter_value(loop, index));
    return 0;
}

// probes MODULE: the sites that krtld has recorded, from which DTrace's sdt provider makes its probes.
int lab_step_probes(int argc, char** argv)
{
    static const uint8_t no_ops[] = {0x90, 0x90, 0x90, 0x90, 0x90};
    struct modctl* control = mod_hold_by_name(argv[argc - 1]);
    if (control == NULL)
        return ENOENT;
    const struct module* module = control->mod_mp;
    for (const sdt_probedesc_t* site = module != NULL ? module->sdt_probes : NULL; site != NULL;
         site = site->sdpd_next) {
        const bool is_off = bcmp((const void*)(site->sdpd_offset - 1), no_ops, sizeof no_ops) == 0;
        lab_say("%s %s", is_off ? "probe" : "unpatched", site->sdpd_name);
    }
    mod_release_mod(control);
    return 0;
}

// leak BYTES: shows that the search for leaks can fail.
int lab_step_leak(int argc, char** argv)
{
    return kmem_alloc(lab_number(argv[argc - 1]), KM_SLEEP) != NULL ? 0 : ENOMEM;
}

LAB_MISC_MODULE("rdmaport lab basics")
