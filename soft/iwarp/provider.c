// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Software iWARP: a provider that speaks MPA, DDP and RDMAP over the system's TCP.
//
// It has two halves, and engine.h lies between them. The engine (the C++ files) turns requests into bytes and bytes
// into completions, with no I/O, clock or allocation. The driver (the C files) owns the sockets and the timers.
//
// A connection. listener.c accepts a socket and reads its MPA request, or handshake.c dials and reads the reply. Either
// way transfer.c then opens a stream in the engine. To send, it has the engine list the next pieces of memory, writes
// them, and says how much TCP took; a Send or Write completes at that moment. To receive, it asks where the next bytes
// belong, reads them there, and has the rest parsed. However the connection ends, it does so in endpoint.c, which
// closes the stream and hands the socket to linger.c. That sends the Terminate, and finds out whether the peer got
// all that completed. enum iwarp_state in driver.h has the steps.
//
// Who runs it. The loop, but for open and close: in the core's calls, and in the handlers of sockets and timers.
// Nothing blocks, and each handler does a bounded amount. Requests complete from there, so there is no completion
// queue. Only descriptors.c and tap.c have state that loops share, and a lock.
//
// Who owns what. The core owns each endpoint and its requests, and fails those that we have not completed. An endpoint
// owns its socket, stream and timers, and holds none of them, nor any user memory, once it has ended. Two things can
// outlive it: a connection request belongs to no loop until it is answered, and a closing socket belongs to the loop.
// All streams of a loop share one staging area, which holds nothing between calls.
//
// A time limit on a peer is counted in the ticks of a timer, so that a pause of our own loop does not use it up.
// Bad input costs the one connection. A listener ends only when its owner says so.
#include "soft/iwarp/driver.h"

#include <stdlib.h>

static rp_status open_instance(struct os_instance* instance)
{
    struct iwarp_instance* state = instance->state;
    TAILQ_INIT(&state->closing);
    state->counters = rp_counter_values(instance->loop, &iwarp_counter_set);
    iwarp_tap_start(instance);
    state->io = malloc(sizeof *state->io);
    return state->io != NULL ? RP_OK : RP_E_NO_MEMORY;
}

static void close_instance(struct os_instance* instance)
{
    struct iwarp_instance* state = instance->state;
    while (iwarp_drop_closing(state))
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
    struct iwarp_endpoint* endpoint = ep->state;
    iwarp_receives_add(&endpoint->receives, batch);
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
    .request_is_abandoned = iwarp_is_abandoned,
    .qp_create = create_qp,
    .ep_connect = iwarp_connect,
    .ep_accept = iwarp_accept,
    .ep_stop = iwarp_stop,
    .ep_close = iwarp_stop,
    .post_receive = post_receive,
    .post_send = iwarp_post_send,
};
