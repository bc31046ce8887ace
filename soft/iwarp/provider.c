// SPDX-License-Identifier: MIT OR GPL-2.0-only
// soft/iwarp/provider.c: software iWARP, a provider on the system's TCP. This driver moves bytes; engine.h gives them
// meaning. Context: the loop, but for open and close. Every socket is non-blocking, and each handler does a bounded
// amount. Invariants: an endpoint that has ended holds no descriptor, timer or user memory, whoever ended it.
//   Requests complete from the I/O handlers, so there is no completion queue.
// Bad input: costs the one connection. A listener ends only when its owner says so.
// Portability: only calls that both Linux and illumos have, but for tcp.c.
#include "soft/iwarp/driver.h"

#include <stdlib.h>

static rp_status open_instance(struct os_instance* instance)
{
    struct iwarp_instance* state = instance->state;
    TAILQ_INIT(&state->lingerers);
    iwarp_tap_start(instance);
    state->io = malloc(sizeof *state->io);
    return state->io != NULL ? RP_OK : RP_E_NO_MEMORY;
}

static void close_instance(struct os_instance* instance)
{
    struct iwarp_instance* state = instance->state;
    while (iwarp_drop_lingerer(state))
        continue;
    free(state->io);
}

// Linux's siw counts private data in eight bits, MPA's own four bytes included.
enum { MAX_PRIVATE_DATA = 251 };

static const struct rp_device_info device_info = {
    .transport = RP_TRANSPORT_IWARP,
    .name = "tcp",
    .capabilities = RP_CAN_SEND_INVALIDATE | RP_CAN_BE_INVALIDATED | RP_CAN_SHARE_RECEIVES | RP_CAN_ZERO_BASE |
                    RP_CAN_PASSIVE_FIRST,
    .max_queue_depth = 1 << 16,
    .max_segments = RP_MAX_SEGMENTS,
    .max_rdma_bytes = 1 << 30,
    .max_responder_resources = IWARP_MAX_READ_DEPTH,
    .max_initiator_depth = IWARP_MAX_READ_DEPTH,
    .max_connect_data = MAX_PRIVATE_DATA,
    .max_accept_data = MAX_PRIVATE_DATA,
    .max_reject_data = MAX_PRIVATE_DATA,
};

static rp_status list_devices(struct os_instance* instance, uint32_t index, struct rp_device_info* info)
{
    (void)instance;
    if (index != 0)
        return RP_E_NO_DEVICE;
    *info = device_info;
    return RP_OK;
}

static rp_status open_device(struct os_device* device)
{
    device->info = device_info;
    device->max_cq_entries = 1 << 30;
    return RP_OK;
}

static void close_device(struct os_device* device)
{
    (void)device;
}

// Its zeroed state is an empty queue, and the core flushes what is left in it.
static rp_status create_srq(struct os_srq* srq)
{
    (void)srq;
    return RP_OK;
}

static void destroy_srq(struct os_srq* srq)
{
    (void)srq;
}

static rp_status post_shared_receive(struct os_srq* srq, struct rp_wr* batch)
{
    iwarp_receives_add(srq->state, batch);
    return RP_OK;
}

static rp_status create_qp(struct os_ep* ep)
{
    struct iwarp_instance* instance = ep->instance->state;
    ep->qp_number = ++instance->last_qp_number;
    return RP_OK;
}

static rp_status post_receive(struct os_ep* ep, struct rp_wr* batch)
{
    iwarp_receives_add(&iwarp_endpoint_of(ep)->receives, batch);
    return RP_OK;
}

const struct os_provider iwarp_provider = {
    .name = "iwarp",
    .flags = OS_PROVIDER_NEVER_SLEEPS | OS_PROVIDER_HOLDS_PASSIVE | OS_PROVIDER_CAPTURES | OS_PROVIDER_WATCHES_PEER,
    .instance_bytes = sizeof(struct iwarp_instance),
    .srq_bytes = sizeof(struct iwarp_receives),
    .ep_bytes = sizeof(struct iwarp_endpoint),
    .region_bytes = IWARP_EXPOSURE_BYTES,
    .open = open_instance,
    .close = close_instance,
    .device_list = list_devices,
    .device_open = open_device,
    .device_close = close_device,
    .srq_create = create_srq,
    .srq_destroy = destroy_srq,
    .srq_post = post_shared_receive,
    .ep_bind = iwarp_bind,
    .ep_listen = iwarp_listen,
    .ep_resolve_addr = iwarp_resolve,
    .ep_adopt = iwarp_adopt,
    .request_reject = iwarp_reject,
    .qp_create = create_qp,
    .ep_connect = iwarp_connect,
    .ep_accept = iwarp_accept,
    .ep_stop = iwarp_stop,
    .ep_close = iwarp_stop,
    .post_receive = post_receive,
    .post_send = iwarp_post_send,
};
