// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The thread that makes and revokes a device's exposures, in the order of their posting. Each is a firmware command,
// for which the drivers spin and may sleep. A finished request waits in its completion queue for the loop's next poll.
#include "illumos/ibtf/ibtf.h"

static uint64_t serve_one(void* context)
{
    struct ibtf_key_thread* key_thread = context;
    mutex_enter(&key_thread->lock);
    struct rp_wr* wr = ibtf_requests_take(&key_thread->waiting);
    mutex_exit(&key_thread->lock);
    if (wr == NULL)
        return RP_FOREVER;

    struct os_region* region = os_wr_of(wr)->region;
    const struct os_ep* ep = region->ep;
    ibtf_cq_add(ep->cq, wr, wr->op == RP_OP_EXPOSE ? ibtf_expose(region) : ibtf_revoke(region));
    mutex_enter(&key_thread->lock);
    if (--((struct ibtf_ep*)ep->state)->at_key_thread == 0)
        cv_broadcast(&key_thread->served);
    mutex_exit(&key_thread->lock);
    return 0;
}

static void destroy(struct ibtf_key_thread* key_thread)
{
    rpi_runner_fini(&key_thread->runner);
    cv_destroy(&key_thread->served);
    mutex_destroy(&key_thread->lock);
}

bool ibtf_key_thread_start(struct ibtf_key_thread* key_thread)
{
    mutex_init(&key_thread->lock, NULL, MUTEX_DRIVER, NULL);
    cv_init(&key_thread->served, NULL, CV_DRIVER, NULL);
    rpi_runner_init(&key_thread->runner, serve_one, key_thread);
    if (rpi_runner_start(&key_thread->runner, "rdmaport_keys", 0) == RP_OK)
        return true;
    destroy(key_thread);
    return false;
}

void ibtf_key_thread_stop(struct ibtf_key_thread* key_thread)
{
    rpi_runner_stop(&key_thread->runner);
    destroy(key_thread);
}

void ibtf_key_thread_submit(struct os_ep* ep, struct rp_wr* wr)
{
    struct ibtf_key_thread* key_thread = &ibtf_device_of(ep->device)->key_thread;
    mutex_enter(&key_thread->lock);
    ++((struct ibtf_ep*)ep->state)->at_key_thread;
    ibtf_requests_add(&key_thread->waiting, wr);
    mutex_exit(&key_thread->lock);
    rpi_runner_kick(&key_thread->runner);
}

void ibtf_key_thread_wait(struct os_ep* ep)
{
    struct ibtf_key_thread* key_thread = &ibtf_device_of(ep->device)->key_thread;
    const struct ibtf_ep* state = ep->state;
    mutex_enter(&key_thread->lock);
    while (state->at_key_thread != 0)
        cv_wait(&key_thread->served, &key_thread->lock);
    mutex_exit(&key_thread->lock);
}
