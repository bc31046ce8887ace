// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The provider's table, and the order in which an endpoint stops.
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
static const struct os_provider ibtf_provider = {
    .name = "ibtf",
    .flags = OS_PROVIDER_SIGNALS_SELECTIVELY | OS_PROVIDER_STOPS_LATER,
    .device_bytes = sizeof(struct ibtf_device),
    .cq_bytes = sizeof(struct ibtf_cq),
    .srq_bytes = sizeof(struct ibtf_srq),
    .mem_bytes = sizeof(struct ibtf_mem),
    .ep_bytes = sizeof(struct ibtf_ep),
    .region_bytes = sizeof(struct ibtf_region),
    .device_list = ibtf_device_list,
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

const struct os_provider* const* os_providers(void)
{
    static const struct os_provider* const providers[] = {&ibtf_provider, NULL};
    return providers;
}
