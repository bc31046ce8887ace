// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The thread behind a loop or a worker: one entry that stays on a task queue of its own.
// A dispatch for each kick could fail, or run twice at once; a flag and a condition variable can do neither.
#include "illumos/os/illumos.h"

static void run(void* argument)
{
    struct rpi_runner* runner = argument;
    uint64_t deadline_ns = RP_FOREVER;

    mutex_enter(&runner->lock);
    while (runner->kicked || !runner->stopping) {
        if (!runner->kicked && rpi_wait_until(&runner->changed, &runner->lock, deadline_ns))
            continue;
        runner->kicked = false;
        mutex_exit(&runner->lock);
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

bool rpi_runner_start(struct rpi_runner* runner, const char* name)
{
    runner->taskq = ddi_taskq_create(NULL, name, 1, TASKQ_DEFAULTPRI, 0);
    if (runner->taskq == NULL)
        return false;
    if (ddi_taskq_dispatch(runner->taskq, run, runner, DDI_SLEEP) == DDI_SUCCESS)
        return true;
    ddi_taskq_destroy(runner->taskq);
    runner->taskq = NULL;
    return false;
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
    ddi_taskq_destroy(runner->taskq);
    runner->taskq = NULL;
}

void rpi_runner_fini(struct rpi_runner* runner)
{
    cv_destroy(&runner->changed);
    mutex_destroy(&runner->lock);
}
