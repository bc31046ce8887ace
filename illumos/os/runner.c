// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The thread behind a loop or a worker: one entry that stays on a task queue of its own.
// A dispatch for each kick could fail, or run twice at once; a flag and a condition variable can do neither.
//
// The system scheduling class has no time slice, and outranks every user thread. So a thread that has not slept for a
// while takes a pause. Time spent waiting for the CPU counts as awake: threads that share one then pause together.
#include "illumos/os/illumos.h"

#define LONGEST_RUN_NS (10 * RP_MILLISECOND)
#define PAUSE_NS RP_MILLISECOND

static uint32_t runners_started;

// Returns the new `awake_since_ns`.
static uint64_t pause_if_due(uint64_t awake_since_ns)
{
    const uint64_t now_ns = rp_clock_ns();
    if (now_ns - awake_since_ns < LONGEST_RUN_NS)
        return awake_since_ns;
    rpi_sleep_until(now_ns + PAUSE_NS);
    return now_ns + PAUSE_NS;
}

// A bound thread keeps its CPU from going offline.
static void bind_thread(void* argument)
{
    struct rpi_runner* runner = argument;
    const processorid_t id = (processorid_t)(runner->cpu - 1);
    mutex_enter(&cpu_lock);
    cpu_t* processor = id >= 0 ? cpu_get(id) : NULL;
    if (processor != NULL && cpu_is_active(processor))
        thread_affinity_set(curthread, id);
    else
        runner->cpu = 0;
    mutex_exit(&cpu_lock);
}

static void run(void* argument)
{
    struct rpi_runner* runner = argument;
    uint64_t deadline_ns = RP_FOREVER, awake_since_ns = rp_clock_ns();

    mutex_enter(&runner->lock);
    while (runner->kicked || !runner->stopping) {
        if (!runner->kicked && deadline_ns > rp_clock_ns()) {
            (void)rpi_wait_until(&runner->changed, &runner->lock, deadline_ns);
            awake_since_ns = rp_clock_ns();
            continue;
        }
        runner->kicked = false;
        mutex_exit(&runner->lock);
        awake_since_ns = pause_if_due(awake_since_ns);
        deadline_ns = runner->step(runner->context);
        mutex_enter(&runner->lock);
    }
    mutex_exit(&runner->lock);
}

void rpi_runner_init(struct rpi_runner* runner, uint64_t (*step)(void* context), void* context)
{
    mutex_init(&runner->lock, NULL, MUTEX_DRIVER, NULL);
    cv_init(&runner->changed, NULL, CV_DRIVER, NULL);
    runner->step = step;
    runner->context = context;
}

static void unbind_thread(void* argument)
{
    thread_affinity_clear(curthread);
}

// The queue has one thread, so its entries all run there, in order.
static bool dispatch(struct rpi_runner* runner, void (*entry)(void*))
{
    return ddi_taskq_dispatch(runner->taskq, entry, runner, DDI_SLEEP) == DDI_SUCCESS;
}

static void destroy_taskq(struct rpi_runner* runner)
{
    if (runner->cpu != 0)
        (void)dispatch(runner, unbind_thread);
    ddi_taskq_destroy(runner->taskq);
    runner->taskq = NULL;
}

rp_status rpi_runner_start(struct rpi_runner* runner, const char* name, uint32_t cpu_option)
{
    // Each task queue has a kstat under its name.
    char unique[32];
    (void)snprintf(unique, sizeof unique, "%s_%u", name, atomic_inc_32_nv(&runners_started));
    runner->taskq = ddi_taskq_create(NULL, unique, 1, TASKQ_DEFAULTPRI, 0);
    if (runner->taskq == NULL)
        return RP_E_NO_RESOURCES;
    rp_status status = RP_OK;
    if (cpu_option != 0) {
        runner->cpu = cpu_option;
        if (!dispatch(runner, bind_thread))
            runner->cpu = 0;
        ddi_taskq_wait(runner->taskq);
        status = runner->cpu != 0 ? RP_OK : RP_E_NO_CPU;
    }
    if (status == RP_OK && !dispatch(runner, run))
        status = RP_E_NO_RESOURCES;
    if (status != RP_OK)
        destroy_taskq(runner);
    return status;
}

void rpi_runner_kick(struct rpi_runner* runner)
{
    mutex_enter(&runner->lock);
    runner->kicked = true;
    cv_signal(&runner->changed);
    mutex_exit(&runner->lock);
}

void rpi_runner_stop(struct rpi_runner* runner)
{
    mutex_enter(&runner->lock);
    runner->stopping = true;
    cv_signal(&runner->changed);
    mutex_exit(&runner->lock);
    destroy_taskq(runner);
}

void rpi_runner_fini(struct rpi_runner* runner)
{
    cv_destroy(&runner->changed);
    mutex_destroy(&runner->lock);
}
