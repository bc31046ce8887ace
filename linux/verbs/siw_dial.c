// SPDX-License-Identifier: MIT OR GPL-2.0-only
// siw makes its TCP connection inside rdma_connect, which so lasts two minutes if the peer's host is silent. Each such
// call gets a thread of its own, and is given up by cancelling that. librdmacm holds nothing across its system call.
#include "linux/verbs/verbs.h"
#include "os/posix/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct verbs_dial {
    pthread_t thread;
    struct os_ep* ep; // ep_stop joins the thread
    struct rdma_conn_param parameters;
    uint8_t private_data[OS_MAX_PRIVATE_DATA];
};

static void* run(void* context)
{
    struct verbs_dial* dial = context;
    const int error = rdma_connect(verbs_ep_of(dial->ep)->link->id, &dial->parameters) == 0 ? 0 : errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    if (error != 0)
        core_ep_ended(dial->ep, verbs_fail(dial->ep->instance->loop, "rdma_connect", error), NULL);
    return NULL;
}

int verbs_dial_start(struct verbs_link* link, const struct rdma_conn_param* parameters)
{
    struct verbs_dial* dial = malloc(sizeof *dial);
    if (dial == NULL)
        return ENOMEM;
    *dial = (struct verbs_dial){.ep = link->ep, .parameters = *parameters};
    dial->parameters.private_data = memcpy(dial->private_data, parameters->private_data, parameters->private_data_len);
    const int error = posix_thread_start(&dial->thread, run, dial);
    if (error == 0)
        link->dial = dial;
    else
        free(dial);
    return error == EAGAIN ? ENOSPC : error;
}

void verbs_dial_finish(struct verbs_link* link)
{
    if (link->dial == NULL)
        return;
    pthread_join(link->dial->thread, NULL);
    free(link->dial);
    link->dial = NULL;
}

// A thread may be cancelled just as its call succeeds, so ask the kernel: it opens the queue pair to the peer only
// while it has a connection, or is making one.
static bool has_got_through(struct verbs_link* link)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT};
    int mask = 0;
    return rdma_init_qp_attr(link->id, &attributes, &mask) == 0 && attributes.qp_access_flags != 0;
}

void verbs_dial_abandon(struct verbs_link* link)
{
    if (link->dial == NULL)
        return;
    pthread_cancel(link->dial->thread);
    verbs_dial_finish(link);
    if (!has_got_through(link))
        link->has_spoken = link->is_handshaking = false;
}
