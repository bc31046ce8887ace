// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The provider "verbs": RDMA devices in a Linux process, through libibverbs and librdmacm.
//
// It translates, and keeps no queue or timeout of its own. A request becomes one work request (post.c), under keys that
// domain.c keeps for local memory. An exposure is a registration, made and ended by a system call (exposure.c). A
// connection is an rdma_cm_id with its queue pair: endpoint.c asks, and events.c hears the answers. What the kernel
// sees just the same, such as the meaning of an event or a driver's quirk, is in linux/common.
//
// Each loop opens a device for itself and moves its queue pairs through their states. librdmacm's own device context is
// one for the whole process, so its asynchronous events would go to whichever loop, or application, read first.
//
// Who runs it: the loop posts, polls and reads events, while its worker creates and destroys objects.
// Who owns what: the core owns each os_* object, with our state in its tail. What can outlast that is allocated here:
//   an id (link.c), a request, and the channel that it came on.
// Invariants: an event is handled under the instance's lock and acknowledged at once. Destroying its object waits for
//   that acknowledgement, so it is never done under the lock by another thread. Posting and polling do not take it.
// Lock order: the instance's lock, then whatever an upcall takes. Those of domain.c are taken without it.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

static void close_watch(struct rp_loop* loop, struct posix_watch* watch)
{
    posix_watch_set(loop, watch, 0);
    if (watch->fd >= 0)
        close(watch->fd);
}

static void verbs_close(struct os_instance* owner)
{
    struct verbs_instance* instance = verbs_instance_of(owner);
    posix_watch_set(instance->loop, &instance->cm_watch, 0);
    close_watch(instance->loop, &instance->device_watch);
    close_watch(instance->loop, &instance->hot_plug_watch);
    verbs_destroy_unowned(instance, NULL);
    verbs_channel_put(instance->channel);
    pthread_mutex_destroy(&instance->lock);
}

static rp_status explain_no_channel(struct rp_loop* loop, int error)
{
    if (error == ENODEV)
        return rp_loop_note(loop, RP_E_NO_DEVICE, "rdma-core finds no device; `rdma link` lists the kernel's");
    if (error == ENOENT)
        return rp_loop_note(loop, RP_E_NO_DEVICE, "/dev/infiniband/rdma_cm is missing; load the module rdma_ucm");
    return verbs_fail(loop, "rdma_create_event_channel", error);
}

static rp_status verbs_open(struct os_instance* owner)
{
    struct verbs_instance* instance = verbs_instance_of(owner);
    instance->loop = owner->loop;
    instance->channel = verbs_channel_create();
    if (instance->channel == NULL)
        return explain_no_channel(owner->loop, errno);

    pthread_mutex_init(&instance->lock, NULL);
    verbs_watch_hot_plug(instance);
    instance->cm_watch = (struct posix_watch){.fd = instance->channel->native->fd, .ready = verbs_cm_ready};
    instance->device_watch = (struct posix_watch){.fd = epoll_create1(EPOLL_CLOEXEC), .ready = verbs_devices_ready};
    rp_status status = instance->device_watch.fd < 0 ? verbs_fail(owner->loop, "epoll_create1", errno) : RP_OK;
    if (status == RP_OK)
        status = posix_watch_set(owner->loop, &instance->cm_watch, POSIX_READABLE);
    if (status == RP_OK)
        status = posix_watch_set(owner->loop, &instance->device_watch, POSIX_READABLE);
    if (status != RP_OK)
        verbs_close(owner);
    return status;
}

const struct os_provider verbs_provider = {
    .name = "verbs",
    .flags = OS_PROVIDER_SIGNALS_SELECTIVELY | OS_PROVIDER_STOPS_LATER,
    .instance_bytes = sizeof(struct verbs_instance),
    .device_bytes = sizeof(struct verbs_device),
    .cq_bytes = sizeof(void*),
    .srq_bytes = sizeof(void*),
    .mem_bytes = sizeof(struct verbs_mapping),
    .ep_bytes = sizeof(struct verbs_ep),
    .region_bytes = sizeof(struct verbs_exposure),
    .open = verbs_open,
    .close = verbs_close,
    .serves = verbs_serves,
    .device_list = verbs_device_list,
    .watch_start = verbs_watch_start,
    .watch_stop = verbs_watch_stop,
    .device_open = verbs_device_open,
    .device_close = verbs_device_close,
    .cq_create = verbs_cq_create,
    .cq_destroy = verbs_cq_destroy,
    .cq_poll = verbs_cq_poll,
    .cq_arm = verbs_cq_arm,
    .srq_create = verbs_srq_create,
    .srq_destroy = verbs_srq_destroy,
    .srq_post = verbs_srq_post,
    .mem_map = verbs_mem_map,
    .mem_unmap = verbs_mem_unmap,
    .ep_bind = verbs_ep_bind,
    .ep_listen = verbs_ep_listen,
    .ep_resolve_addr = verbs_ep_resolve_addr,
    .ep_resolve_route = verbs_ep_resolve_route,
    .ep_adopt = verbs_ep_adopt,
    .request_reject = verbs_request_reject,
    .qp_create = verbs_qp_create,
    .ep_connect = verbs_ep_connect,
    .ep_accept = verbs_ep_accept,
    .ep_stop = verbs_ep_stop,
    .ep_close = verbs_ep_close,
    .wants_region = verbs_wants_region,
    .post_receive = verbs_post_receive,
    .post_send = verbs_post_send,
    .address_handle_bytes = sizeof(void*),
    .membership_bytes = sizeof(struct verbs_membership),
    .address_handle_create = verbs_address_handle_create,
    .address_handle_destroy = verbs_address_handle_destroy,
    .group_join = verbs_group_join,
    .group_leave = verbs_group_leave,
};
