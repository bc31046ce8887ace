// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a device itself reports: that a completion queue has fired, and faults.
#include "linux/verbs/verbs.h"

#include <sys/epoll.h>

// One read for each wake-up; if another queue has fired too, the descriptor stays readable.
void verbs_read_completion_events(struct verbs_device* device)
{
    struct ibv_cq* cq = NULL;
    void* owner = NULL;
    if (ibv_get_cq_event(device->completions, &cq, &owner) != 0)
        return;
    core_cq_ready(owner);
    ibv_ack_cq_events(cq, 1);
}

static void handle_async_event(struct verbs_device* device, const struct ibv_async_event* event)
{
    const enum ibv_event_type type = event->event_type;
    const rp_status fault = rpl_qp_fault(type);
    if (type == IBV_EVENT_DEVICE_FATAL)
        core_device_removed(device->owner);
    if (fault == RP_OK && type != IBV_EVENT_COMM_EST && type != IBV_EVENT_QP_LAST_WQE_REACHED)
        return;
    struct verbs_link* link = event->element.qp->qp_context;
    if (type == IBV_EVENT_QP_LAST_WQE_REACHED)
        link->has_last_receive = true;
    else if (link->state == VERBS_LIVE && fault != RP_OK)
        core_ep_ended(link->ep, fault, NULL);
    else if (link->state == VERBS_LIVE) // data has overtaken the last message of the handshake
        rdma_notify(link->id, type);
}

void verbs_read_async_events(struct verbs_device* device)
{
    struct ibv_async_event event;
    for (int count = 0; count < VERBS_EVENT_BUDGET && ibv_get_async_event(device->context, &event) == 0; ++count) {
        handle_async_event(device, &event);
        ibv_ack_async_event(&event);
    }
}

void verbs_devices_ready(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct verbs_instance* instance = VERBS_INSTANCE_OF(watch, device_watch);
    struct epoll_event events[VERBS_EVENT_BUDGET];
    pthread_mutex_lock(&instance->lock);
    const int count = epoll_wait(watch->fd, events, VERBS_EVENT_BUDGET, 0);
    for (int index = 0; index < count; ++index) {
        const struct verbs_source* source = events[index].data.ptr;
        source->read(source->device);
    }
    pthread_mutex_unlock(&instance->lock);
}
