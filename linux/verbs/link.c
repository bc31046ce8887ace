// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The lifetime of rdma_cm ids, including the two kinds that have no endpoint: sentinels and orphans.
#include "linux/verbs/verbs.h"

#include <stdlib.h>

// Null with errno set on failure.
struct verbs_link* verbs_link_create(struct verbs_instance* instance, struct os_ep* ep)
{
    struct verbs_link* link = calloc(1, sizeof *link);
    if (link == NULL)
        return NULL;
    link->ep = ep;
    const enum rdma_port_space space = ep != NULL && ep->is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
    if (rdma_create_id(instance->channel->native, &link->id, link, space) == 0)
        return link;
    free(link);
    return NULL;
}

void verbs_link_free(struct verbs_link* link)
{
    rdma_destroy_id(link->id);
    if (link->qp != NULL)
        ibv_destroy_qp(link->qp);
    if (link->pd != NULL)
        ibv_dealloc_pd(link->pd);
    free(link);
}

static struct verbs_link* take_unowned(struct verbs_instance* instance, const void* queue)
{
    pthread_mutex_lock(&instance->lock);
    struct verbs_link* link = NULL;
    LIST_FOREACH(link, &instance->unowned, entry)
    {
        if (queue == NULL || (link->qp != NULL && (link->qp->send_cq == queue || link->qp->srq == queue))) {
            LIST_REMOVE(link, entry);
            link->state = VERBS_DYING;
            break;
        }
    }
    pthread_mutex_unlock(&instance->lock);
    return link;
}

void verbs_destroy_unowned(struct verbs_instance* instance, const void* queue)
{
    for (struct verbs_link* link; (link = take_unowned(instance, queue)) != NULL;)
        verbs_link_free(link);
}
