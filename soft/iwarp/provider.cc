// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Software iWARP: a provider that speaks MPA, DDP and RDMAP over the system's TCP, in a process or in a kernel.
//
// It has two halves, and engine.h lies between them. The engine turns requests into bytes and bytes into completions,
// with no I/O, clock or allocation. The driver (the files of driver.h) owns the sockets and the timers. It reaches the
// system's TCP through os/socket.h.
//
// A connection. listener.cc accepts a socket and reads its MPA request, or handshake.cc dials and reads the reply.
// Either way transfer.cc then opens a stream in the engine. To send, it has the engine list the next pieces of memory,
// writes them, and says how much TCP took; a Send or Write completes at that moment, unless TCP has borrowed its memory
// (loans.cc). To receive, it asks where the next bytes belong, reads them there, and has the rest parsed. However the
// connection ends, it does so in endpoint.cc, which closes the stream and hands the socket to linger.cc. That sends the
// Terminate, and finds out whether the peer got all that completed. State, in driver.h, has the steps.
//
// Who runs it. The loop, but for open and close: in the core's calls, and in the handlers of sockets and timers.
// Nothing blocks, and each handler does a bounded amount. Requests complete from there, so there is no completion
// queue. Loops share no state, so there is no lock.
//
// Who owns what. The core owns each endpoint and its requests, and fails those that we have not completed. A connection
// owns its socket, stream and timers, and holds none of them, nor any user memory, once it has stopped. Two things can
// outlive it: a connection request belongs to no loop until it is answered, and a closing socket belongs to the loop.
// All streams of a loop share one staging area, which holds nothing between calls.
//
// A time limit on a peer is counted in the ticks of a timer, so that a pause of our own loop does not use it up.
// Bad input costs the one connection. A listener ends only when its owner says so.
#include "soft/iwarp/driver.h"

namespace rp::iwarp {
namespace {

rp_status open_driver(os_instance* instance)
{
    Driver& driver = *new (instance->state) Driver{.loop = instance->loop,
                                                   .counters = rp_counter_values(instance->loop, &core_iwarp_counters)};
    driver.io = allocate<iwarp_io>(driver.loop);
    const rp_status status = driver.io != nullptr ? os_sockets_open(instance, &driver.sockets) : RP_E_NO_MEMORY;
    if (status != RP_OK)
        deallocate(driver.loop, driver.io);
    return status;
}

void close_driver(os_instance* instance)
{
    Driver& driver = driver_of(instance);
    while (drop_closing(driver))
        continue;
    os_sockets_close(driver.sockets);
    withdraw_offer(driver);
    deallocate(driver.loop, driver.io);
}

// Linux's siw counts private data in eight bits, MPA's own four bytes included.
constexpr uint32_t max_private_data = 251;

void describe_device(rp_device_info& info)
{
    info = {.transport = RP_TRANSPORT_IWARP,
            .name = "tcp",
            .capabilities = RP_CAN_SEND_INVALIDATE | RP_CAN_BE_INVALIDATED | RP_CAN_SHARE_RECEIVES | RP_CAN_ZERO_BASE |
                            RP_CAN_PASSIVE_FIRST | RP_CAN_PAGE_LISTS | RP_CAN_GAPS | RP_CAN_EXPOSE_WITH_SEND |
                            RP_CAN_ATOMIC,
            .max_queue_depth = 1 << 16,
            .max_segments = RP_MAX_SEGMENTS,
            .max_rdma_bytes = 1 << 30,
            .max_responder_resources = IWARP_MAX_READ_DEPTH,
            .max_initiator_depth = IWARP_MAX_READ_DEPTH,
            .max_connect_data = max_private_data,
            .max_accept_data = max_private_data,
            .max_reject_data = max_private_data};
}

rp_status device_list(os_instance*, uint32_t index, rp_device_info* info)
{
    if (index != 0)
        return RP_E_NO_DEVICE;
    describe_device(*info);
    return RP_OK;
}

rp_status device_open(os_device* device)
{
    describe_device(device->info);
    device->max_cq_entries = 1 << 30;
    return RP_OK;
}

rp_status srq_post(os_srq* srq, rp_wr* batch)
{
    iwarp_requests_add(static_cast<iwarp_requests*>(srq->state), batch);
    return RP_OK;
}

rp_status qp_create(os_ep* ep)
{
    ep->qp_number = ++driver_of(ep->instance).last_qp_number;
    return RP_OK;
}

void ep_stop(os_ep* ep)
{
    Connection& connection = connection_of(ep);
    stop(connection, RP_OK);
    connection.owes_stop = connection.oldest_loan != nullptr;
    if (!connection.owes_stop)
        core_ep_stopped(ep);
}

rp_status post_receive(os_ep* ep, rp_wr* batch)
{
    iwarp_requests_add(&connection_of(ep).receives, batch);
    return RP_OK;
}

} // namespace

extern "C" constexpr os_provider core_iwarp_provider{
    .name = "iwarp",
    .flags = OS_PROVIDER_NEVER_SLEEPS | OS_PROVIDER_HOLDS_PASSIVE | OS_PROVIDER_CAPTURES | OS_PROVIDER_WATCHES_PEER |
             OS_PROVIDER_STOPS_LATER,
    .instance_bytes = sizeof(Driver),
    .srq_bytes = sizeof(iwarp_requests),
    .ep_bytes = sizeof(Connection),
    .region_bytes = IWARP_EXPOSURE_BYTES,
    .open = open_driver,
    .close = close_driver,
    .device_list = device_list,
    .device_open = device_open,
    .device_close = [](os_device*) {},
    // Its zeroed state is an empty queue, and the core flushes what is left in it.
    .srq_create = [](os_srq*) { return RP_OK; },
    .srq_destroy = [](os_srq*) {},
    .srq_post = srq_post,
    .ep_bind = ep_bind,
    .ep_listen = ep_listen,
    .ep_resolve_addr = ep_resolve,
    .ep_adopt = ep_adopt,
    .request_reject = request_reject,
    .request_is_abandoned = request_is_abandoned,
    .qp_create = qp_create,
    .ep_connect = ep_connect,
    .ep_accept = ep_accept,
    .ep_stop = ep_stop,
    .ep_close = [](os_ep*) {},
    .region_forget = region_forget,
    .post_receive = post_receive,
    .post_send = post_send,
};

} // namespace rp::iwarp
