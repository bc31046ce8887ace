// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The thread behind a loop or a worker: one entry that stays on a task queue of its own.
// A dispatch for each kick could fail, or run twice at once; a flag and a condition variable can do neither.
#include "illumos/os/illumos.h"

static uint32_t runners_started;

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
    uint64_t deadline_ns = RP_FOREVER;
    struct rpi_period period;
    rpi_period_begin(&period);

    mutex_enter(&runner->lock);
    while (runner->kicked || !runner->stopping) {
        if (!runner->kicked && deadline_ns > rp_clock_ns()) {
            const uint64_t slept_at_ns = rp_clock_ns();
            (void)rpi_wait_until(&runner->changed, &runner->lock, deadline_ns);
            period.asleep_ns += rp_clock_ns() - slept_at_ns;
            continue;
        }
        runner->kicked = false;
        mutex_exit(&runner->lock);
        rpi_pause_if_due(&period);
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
