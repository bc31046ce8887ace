// SPDX-License-Identifier: MIT OR GPL-2.0-only
// siw makes its TCP connection inside rdma_connect, which so lasts two minutes if the peer's host is silent. Each such
// call gets a thread of its own, and is given up by cancelling that. librdmacm holds nothing across its system call.
#include "linux/verbs/verbs.h"
#include "os/posix/thread.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct verbs_connector {
    pthread_t thread;
    struct os_ep* ep; // ep_stop joins the thread
    struct rdma_conn_param parameters;
    uint8_t private_data[OS_MAX_PRIVATE_DATA];
};

static void* run(void* context)
{
    struct verbs_connector* connector = context;
    const int error = rdma_connect(verbs_ep_of(connector->ep)->link->id, &connector->parameters) == 0 ? 0 : errno;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    if (error != 0)
        core_ep_ended(connector->ep, verbs_fail(connector->ep->instance->loop, "rdma_connect", error), NULL);
    return NULL;
}

int verbs_siw_connect(struct rdma_cm_id* id, struct rdma_conn_param* parameters)
{
    struct verbs_link* link = id->context;
    struct verbs_instance* instance = verbs_instance_of(link->ep->instance);
    struct verbs_connector* connector = malloc(sizeof *connector);
    if (connector == NULL)
        return -1;
    *connector = (struct verbs_connector){.ep = link->ep, .parameters = *parameters};
    connector->parameters.private_data =
        memcpy(connector->private_data, parameters->private_data, parameters->private_data_len);
    pthread_mutex_lock(&instance->lock);
    const int error = posix_thread_start(&connector->thread, run, connector);
    if (error == 0)
        link->connector = connector;
    else
        free(connector);
    pthread_mutex_unlock(&instance->lock);
    errno = error;
    return error == 0 ? 0 : -1;
}

void verbs_siw_finish_connect(struct verbs_link* link)
{
    if (link->connector == NULL)
        return;
    pthread_join(link->connector->thread, NULL);
    free(link->connector);
    link->connector = NULL;
}

// A thread may be cancelled just as its call succeeds, so ask the kernel: it opens the queue pair to the peer only
// while it has a connection, or is making one.
static bool has_got_through(struct verbs_link* link)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT};
    int mask = 0;
    return rdma_init_qp_attr(link->id, &attributes, &mask) == 0 && attributes.qp_access_flags != 0;
}

void verbs_siw_cancel_connect(struct verbs_link* link)
{
    if (link->connector == NULL)
        return;
    pthread_cancel(link->connector->thread);
    verbs_siw_finish_connect(link);
    if (!has_got_through(link))
        link->handshake = RPL_HANDSHAKE_NONE;
}
