// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finding, describing and opening devices.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

enum {
    // Cards state their depth for the smallest request, and refuse it once requests have room for inline data.
    MAX_QUEUE_DEPTH = 4096,
    MAX_INLINE_BYTES = 128,
    MAX_RDMA_BYTES = 1 << 30,
    MAX_READ_DEPTH = RDMA_MAX_RESP_RES - 1,
};

static bool can_create(struct ibv_pd* pd, struct ibv_qp_init_attr wanted)
{
    struct ibv_qp* qp = ibv_create_qp(pd, &wanted);
    if (qp != NULL)
        ibv_destroy_qp(qp);
    return qp != NULL;
}

// No query gives the inline limit, or says whether there are datagram queue pairs.
static void probe_queue_pairs(struct ibv_pd* pd, struct rp_device_info* info)
{
    struct ibv_cq* cq = ibv_create_cq(pd->context, 2, NULL, NULL, 0);
    if (cq == NULL)
        return;
    struct ibv_qp_init_attr wanted = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 1,
                .max_recv_wr = 1,
                .max_send_sge = info->max_segments,
                .max_recv_sge = info->max_segments,
                .max_inline_data = MAX_INLINE_BYTES},
        .qp_type = IBV_QPT_RC,
    };
    while (wanted.cap.max_inline_data != 0 && !can_create(pd, wanted))
        wanted.cap.max_inline_data /= 2;
    info->max_inline_bytes = wanted.cap.max_inline_data;
    wanted.qp_type = IBV_QPT_UD;
    if (info->transport != RP_TRANSPORT_IWARP && can_create(pd, wanted))
        info->capabilities |= RP_CAN_DATAGRAM;
    ibv_destroy_cq(cq);
}

static enum rp_transport transport_of(const struct ibv_device* device, const struct ibv_port_attr* port)
{
    if (device->transport_type == IBV_TRANSPORT_IWARP)
        return RP_TRANSPORT_IWARP;
    return port->link_layer == IBV_LINK_LAYER_ETHERNET ? RP_TRANSPORT_ROCE : RP_TRANSPORT_INFINIBAND;
}

static void describe_ports(struct ibv_context* context, uint8_t count, struct rp_device_info* info)
{
    info->serial = (uint32_t)verbs_device_id(context->device);
    info->ports = verbs_min(count, 32);
    for (uint32_t index = 0; index < info->ports; ++index) {
        struct ibv_port_attr port;
        if (ibv_query_port(context, (uint8_t)(index + 1), &port) == 0 && port.state == IBV_PORT_ACTIVE)
            info->active_ports |= 1U << index;
    }
}

// Returns 0 or an errno.
static int describe(struct ibv_pd* pd, struct ibv_device_attr* limits, struct rp_device_info* info)
{
    struct ibv_port_attr port;
    int error = ibv_query_device(pd->context, limits);
    if (error == 0)
        error = ibv_query_port(pd->context, 1, &port);
    if (error != 0)
        return error;

    snprintf(info->name, sizeof info->name, "%s", ibv_get_device_name(pd->context->device));
    describe_ports(pd->context, limits->phys_port_cnt, info);
    // Never RP_CAN_BE_INVALIDATED: a peer cannot invalidate a plain registration.
    info->capabilities = limits->max_srq > 0 ? RP_CAN_SHARE_RECEIVES : 0;
    if (limits->device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS &&
        !rpl_quirks_of(0, limits->vendor_id).library_no_send_invalidate)
        info->capabilities |= RP_CAN_SEND_INVALIDATE;
    // No zero base on iWARP: siw ignores the address that a process asks for, and says nothing.
    rpl_describe_transport(transport_of(pd->context->device, &port), limits->atomic_cap != IBV_ATOMIC_NONE, info);
    info->max_queue_depth = verbs_min(limits->max_qp_wr, MAX_QUEUE_DEPTH);
    info->max_segments = verbs_min(limits->max_sge, RP_MAX_SEGMENTS);
    probe_queue_pairs(pd, info);
    if (info->capabilities & RP_CAN_DATAGRAM) {
        info->capabilities |= limits->max_mcast_grp > 0 ? RP_CAN_MULTICAST : 0;
        info->max_datagram_bytes = verbs_mtu_bytes(port.active_mtu);
    }
    info->max_rdma_bytes = verbs_min(port.max_msg_sz, MAX_RDMA_BYTES);
    info->max_responder_resources = verbs_min(limits->max_qp_rd_atom, MAX_READ_DEPTH);
    info->max_initiator_depth = verbs_min(limits->max_qp_init_rd_atom, MAX_READ_DEPTH);
    return 0;
}

static void close_domain(struct ibv_pd* pd)
{
    struct ibv_context* context = pd->context;
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
}

// Null with errno set on failure.
static struct ibv_pd* open_domain(struct ibv_device* device, struct ibv_device_attr* limits,
                                  struct rp_device_info* info)
{
    struct ibv_context* context = ibv_open_device(device);
    if (context == NULL)
        return NULL;
    struct ibv_pd* pd = ibv_alloc_pd(context);
    const int error = pd == NULL ? errno : describe(pd, limits, info);
    if (error == 0)
        return pd;
    if (pd != NULL)
        ibv_dealloc_pd(pd);
    ibv_close_device(context);
    errno = error;
    return NULL;
}

rp_status verbs_device_list(struct os_instance* instance, uint32_t index, struct rp_device_info* info)
{
    int count = 0;
    struct ibv_device** devices = ibv_get_device_list(&count);
    if (devices == NULL)
        return RP_E_NO_DEVICE;
    rp_status status = RP_E_NO_DEVICE;
    if (index < (uint32_t)count) {
        struct ibv_device_attr limits;
        struct ibv_pd* pd = open_domain(devices[index], &limits, info);
        status = pd == NULL ? verbs_fail(instance->loop, ibv_get_device_name(devices[index]), errno) : RP_OK;
        if (pd != NULL)
            close_domain(pd);
    }
    ibv_free_device_list(devices);
    return status;
}

static rp_status open_by_id(struct os_device* owner)
{
    struct verbs_device* device = verbs_device_of(owner);
    struct ibv_device** devices = ibv_get_device_list(NULL);
    if (devices == NULL)
        return verbs_fail(owner->instance->loop, "ibv_get_device_list", errno);
    struct ibv_device** each = devices;
    while (*each != NULL && verbs_device_id(*each) != owner->id)
        ++each;

    rp_status status = RP_E_DEVICE_REMOVED;
    struct ibv_device_attr limits;
    if (*each != NULL && (device->pd = open_domain(*each, &limits, &owner->info)) != NULL) {
        device->context = device->pd->context;
        device->max_srq_segments = verbs_min(limits.max_srq_sge, RP_MAX_SEGMENTS);
        owner->max_cq_entries = limits.max_cqe;
        device->quirks = rpl_quirks_of(0, limits.vendor_id);
        owner->overlooks_first_message = device->quirks.overlooks_first_message;
        owner->keeps_unsignalled_memory = device->quirks.keeps_unsignalled_memory;
        status = RP_OK;
    } else if (*each != NULL) {
        status = verbs_fail(owner->instance->loop, ibv_get_device_name(*each), errno);
    }
    ibv_free_device_list(devices);
    return status;
}

static bool watch_source(struct verbs_instance* instance, int fd, struct verbs_source* source)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = source};
    return fcntl(fd, F_SETFL, O_NONBLOCK) == 0 && epoll_ctl(instance->device_watch.fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

static rp_status open_descriptors(struct rp_loop* loop, struct verbs_device* device)
{
    device->completions = ibv_create_comp_channel(device->context);
    if (device->completions == NULL)
        return verbs_fail(loop, "ibv_create_comp_channel", errno);
    const int error = device->quirks.uses_host_tcp ? verbs_streams_open(&device->streams, loop) : 0;
    if (error == 0)
        return RP_OK;
    ibv_destroy_comp_channel(device->completions);
    return verbs_fail(loop, "timerfd_create", error);
}

rp_status verbs_device_open(struct os_device* owner)
{
    struct verbs_instance* instance = verbs_instance_of(owner->instance);
    struct verbs_device* device = verbs_device_of(owner);
    rp_status status = open_by_id(owner);
    if (status != RP_OK)
        return status;
    status = open_descriptors(instance->loop, device);
    if (status != RP_OK) {
        close_domain(device->pd);
        return status;
    }
    device->owner = owner;
    verbs_domains_open(&device->domains, device->pd);
    device->completion_source = (struct verbs_source){device, verbs_read_completion_events};
    device->async_source = (struct verbs_source){device, verbs_read_async_events};
    device->stream_source = (struct verbs_source){device, verbs_streams_check};

    pthread_mutex_lock(&instance->lock);
    LIST_INSERT_HEAD(&instance->devices, device, entry);
    if (!watch_source(instance, device->completions->fd, &device->completion_source) ||
        !watch_source(instance, device->context->async_fd, &device->async_source) ||
        (device->quirks.uses_host_tcp && !watch_source(instance, device->streams.timer, &device->stream_source)))
        status = verbs_fail(instance->loop, "epoll_ctl", errno);
    pthread_mutex_unlock(&instance->lock);
    if (status != RP_OK)
        verbs_device_close(owner);
    return status;
}

void verbs_device_close(struct os_device* owner)
{
    struct verbs_instance* instance = verbs_instance_of(owner->instance);
    struct verbs_device* device = verbs_device_of(owner);
    pthread_mutex_lock(&instance->lock);
    LIST_REMOVE(device, entry);
    epoll_ctl(instance->device_watch.fd, EPOLL_CTL_DEL, device->completions->fd, NULL);
    epoll_ctl(instance->device_watch.fd, EPOLL_CTL_DEL, device->context->async_fd, NULL);
    if (device->quirks.uses_host_tcp) {
        epoll_ctl(instance->device_watch.fd, EPOLL_CTL_DEL, device->streams.timer, NULL);
        verbs_streams_close(&device->streams);
    }
    pthread_mutex_unlock(&instance->lock);
    verbs_release_parked_keys(device);
    verbs_domains_close(&device->domains);
    // Once a card is unplugged its queues cannot be destroyed, and the library keeps the channel for their sake.
    if (ibv_destroy_comp_channel(device->completions) != 0)
        close(device->completions->fd);
    close_domain(device->pd);
}
