// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The provider "ibtf": os/provider.h on IBTF, illumos's InfiniBand framework.
//
// How it works. To dial, we turn an IP address into an HCA and a path (path.c), make a channel, which is IBTF's queue
// pair (channel.c), and open it through the connection manager, or CM (connection.c). A listener is an IBTF service
// (service.c), and each request to it is deferred until the loop answers (request.c). Work requests go out through
// post.c and complete through cq.c. Exposing memory to the peer is no work request here, but a registration in the
// connection's own protection domain (exposure.c), and revoking it a deregistration. An endpoint ends in two steps:
// ep_stop, below, closes and flushes the channel, and ep_close frees it and revokes the keys that are left.
//
// The files, from the top. Each calls only those that follow it.
//   Entry points   provider.c (the core's calls), client.c (load, hot-plug and asynchronous events)
//   Connections    service.c, connection.c, request.c, multicast.c, datagram.c, close.c, path.c, alternate.c
//   Queues         channel.c, post.c, device.c, key_thread.c, cq.c
//   Memory         memory.c, exposure.c, domain.c
//   Helpers        hca.c, address.c, status.c
//
// Who runs it. The loop posts, polls, maps memory, binds and listens, and its worker makes the slow calls. Each open
// device has a key thread, which makes and revokes exposures, as each is a firmware command. Path lookups and multicast
// joins share one task queue, and closes another. IBTF's CM, CQ and channel handlers record the event and wake the
// loop; its hot-plug and port handlers may sleep.
//
// Who owns what. The core owns each os_* object and our state for it, and that state owns the IBTF handles. The module
// owns the HCAs, each opened once for all loops; open devices, unanswered requests, datagram queries and groups hold
// theirs, and a detach waits for them. A service lasts while an endpoint is bound to it. A lookup, query or join cannot
// be cancelled, so it is allocated apart, and frees itself if its endpoint has gone.
// IBTF may call a handler for a channel or queue that is being freed. A handler therefore finds its object through the
// handle's private pointer, under ibtf_lock, and the owner clears that pointer first.
//
// Lock order: hot-plug lock (client.c), service lock (service.c), ibtf_lock, then the core's own. The locks of a CQ, a
// device and a key thread are leaves. The CM, CQ and channel handlers take only ibtf_lock and leaves, so no call that
// waits for a handler is made under those.
#include "illumos/ibtf/ibtf.h"

static void ep_stop(struct os_ep* ep)
{
    ibtf_resolve_abandon(ep);
    ibtf_query_abandon(ep);
    ibtf_unbind(ep);
    ibtf_request_drop(ep);
    ibtf_close(ep);
}

static rp_status ep_connect(struct os_ep* ep, const struct os_hello* hello)
{
    return ep->is_datagram ? ibtf_query(ep, hello) : ibtf_connect(ep, hello);
}

// One lookup gives both address and route, so there is no ep_resolve_route.
const struct os_provider ibtf_provider = {
    .name = "ibtf",
    .flags = OS_PROVIDER_SIGNALS_SELECTIVELY | OS_PROVIDER_STOPS_LATER | OS_PROVIDER_SERVICE_IDS,
    .device_bytes = sizeof(struct ibtf_device),
    .cq_bytes = sizeof(struct ibtf_cq),
    .srq_bytes = sizeof(struct ibtf_srq),
    .mem_bytes = sizeof(struct ibtf_mem),
    .ep_bytes = sizeof(struct ibtf_ep),
    .region_bytes = sizeof(struct ibtf_region),
    .device_list = ibtf_device_list,
    .watch_start = ibtf_watch_start,
    .watch_stop = ibtf_watch_stop,
    .device_open = ibtf_device_open,
    .device_close = ibtf_device_close,
    .cq_create = ibtf_cq_create,
    .cq_destroy = ibtf_cq_destroy,
    .cq_poll = ibtf_cq_poll,
    .cq_arm = ibtf_cq_arm,
    .srq_create = ibtf_srq_create,
    .srq_destroy = ibtf_srq_destroy,
    .srq_post = ibtf_srq_post,
    .mem_map = ibtf_mem_map,
    .mem_unmap = ibtf_mem_unmap,
    .mem_sync = ibtf_mem_sync,
    .ep_bind = ibtf_bind,
    .ep_listen = ibtf_listen,
    .ep_resolve_addr = ibtf_resolve,
    .ep_adopt = ibtf_adopt,
    .request_reject = ibtf_request_reject,
    .qp_create = ibtf_channel_create,
    .ep_connect = ep_connect,
    .ep_accept = ibtf_accept,
    .ep_stop = ep_stop,
    .ep_close = ibtf_channel_free,
    .post_receive = ibtf_post_receive,
    .post_send = ibtf_post_send,
    .address_handle_bytes = sizeof(struct ibtf_address_handle),
    .membership_bytes = sizeof(struct ibtf_membership),
    .address_handle_create = ibtf_address_handle_create,
    .address_handle_destroy = ibtf_address_handle_destroy,
    .group_join = ibtf_join,
    .group_leave = ibtf_leave,
};
