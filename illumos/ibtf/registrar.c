// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The thread that makes and revokes a device's exposures, in the order of their posting. Each is a firmware command,
// for which the drivers spin and may sleep. A finished request waits in its completion queue for the loop's next poll.
#include "illumos/ibtf/ibtf.h"

static uint64_t serve_one(void* context)
{
    struct ibtf_registrar* registrar = context;
    mutex_enter(&registrar->lock);
    struct rp_wr* wr = ibtf_requests_take(&registrar->waiting);
    mutex_exit(&registrar->lock);
    if (wr == NULL)
        return RP_FOREVER;

    struct os_region* region = os_wr_of(wr)->region;
    const struct os_ep* ep = region->ep;
    ibtf_cq_add(ep->cq, wr, wr->op == RP_OP_EXPOSE ? ibtf_expose(region) : ibtf_revoke(region));
    mutex_enter(&registrar->lock);
    if (--((struct ibtf_ep*)ep->state)->at_registrar == 0)
        cv_broadcast(&registrar->served);
    mutex_exit(&registrar->lock);
    return 0;
}

static void destroy(struct ibtf_registrar* registrar)
{
    rpi_runner_fini(&registrar->runner);
    cv_destroy(&registrar->served);
    mutex_destroy(&registrar->lock);
}

bool ibtf_registrar_start(struct ibtf_registrar* registrar)
{
    mutex_init(&registrar->lock, NULL, MUTEX_DRIVER, NULL);
    cv_init(&registrar->served, NULL, CV_DRIVER, NULL);
    rpi_runner_init(&registrar->runner, serve_one, registrar);
    if (rpi_runner_start(&registrar->runner, "rdmaport_keys", 0) == RP_OK)
        return true;
    destroy(registrar);
    return false;
}

void ibtf_registrar_stop(struct ibtf_registrar* registrar)
{
    rpi_runner_stop(&registrar->runner);
    destroy(registrar);
}

void ibtf_registrar_submit(struct os_ep* ep, struct rp_wr* wr)
{
    struct ibtf_registrar* registrar = &ibtf_device_of(ep->device)->registrar;
    mutex_enter(&registrar->lock);
    ++((struct ibtf_ep*)ep->state)->at_registrar;
    ibtf_requests_add(&registrar->waiting, wr);
    mutex_exit(&registrar->lock);
    rpi_runner_kick(&registrar->runner);
}

void ibtf_registrar_wait(struct os_ep* ep)
{
    struct ibtf_registrar* registrar = &ibtf_device_of(ep->device)->registrar;
    const struct ibtf_ep* state = ep->state;
    mutex_enter(&registrar->lock);
    while (state->at_registrar != 0)
        cv_wait(&registrar->served, &registrar->lock);
    mutex_exit(&registrar->lock);
}
