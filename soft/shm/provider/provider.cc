// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The `shm` provider: a loop as a node of the same-host fabric (soft/shm/node.h), with devices that look like RoCE.
//
// Who runs it. The loop, but for open and close. Nothing blocks. driver.cc polls the node, endpoint.cc makes and ends
// connections, and pair.cc lends the node the core's memory and keys. As with software iWARP, a loop serves its peers'
// requests only while it turns.
//
// Who owns what. The core owns each endpoint, which holds its port and its queue pair. A request that has not been
// answered belongs to no loop. Links belong to the node, and outlive connections.
#include "soft/shm/provider/endpoint.h"

#include <cstdio>

namespace rp::shm {
namespace {

rp_status open_driver(os_instance* instance)
{
    static_assert(alignof(Driver) <= 8);
    auto* driver = new (instance->state) Driver{instance->loop};
    const rp_status status = driver->open();
    if (status != RP_OK)
        driver->~Driver();
    return status;
}

rp_status device_list(os_instance* instance, uint32_t index, rp_device_info* info)
{
    if (index >= device_count)
        return RP_E_NO_DEVICE;
    *info = {.transport = RP_TRANSPORT_ROCE,
             .capabilities = RP_CAN_SEND_INVALIDATE | RP_CAN_BE_INVALIDATED | RP_CAN_IMMEDIATE | RP_CAN_RNR_RETRY |
                             RP_CAN_SHARE_RECEIVES | RP_CAN_ZERO_BASE | RP_CAN_PASSIVE_FIRST | RP_CAN_DATAGRAM |
                             RP_CAN_MULTICAST | RP_CAN_PAGE_LISTS | RP_CAN_GAPS | RP_CAN_EXPOSE_WITH_SEND |
                             RP_CAN_ATOMIC | RP_CAN_SERVICE_ID,
             .max_queue_depth = 1 << 16,
             .max_segments = RP_MAX_SEGMENTS,
             .max_rdma_bytes = 1 << 30,
             .max_responder_resources = max_read_depth,
             .max_initiator_depth = max_read_depth,
             .max_connect_data = request_data_bytes - ip_header_bytes,
             .max_accept_data = reply_data_bytes,
             .max_reject_data = reject_data_bytes,
             .max_datagram_bytes = mtu_bytes,
             .max_datagram_connect_data = sidr_request_data_bytes - ip_header_bytes,
             .max_datagram_answer_data = sidr_reply_data_bytes,
             .remark = Driver::of(instance).remark()};
    std::snprintf(info->name, sizeof info->name, "shm%u", index);
    return RP_OK;
}

rp_status device_open(os_device* device)
{
    device->max_cq_entries = 1 << 30;
    return device_list(device->instance, device->id - 1, &device->info);
}

rp_status cq_create(os_cq* cq)
{
    Driver::of(cq->device->instance).add(*cq);
    return RP_OK;
}

rp_status srq_post(os_srq* srq, rp_wr* batch)
{
    static_cast<Requests*>(srq->state)->add(batch);
    return RP_OK;
}

rp_status post_receive(os_ep* ep, rp_wr* batch)
{
    Endpoint::of(ep).pair().post_receives(batch);
    return RP_OK;
}

rp_status post_send(os_ep* ep, rp_wr* batch)
{
    Endpoint::of(ep).pair().post_sends(batch);
    return RP_OK;
}

} // namespace

extern "C" constexpr os_provider shm_provider{
    .name = "shm",
    .flags = OS_PROVIDER_NEVER_SLEEPS | OS_PROVIDER_WATCHES_PEER | OS_PROVIDER_SERVICE_IDS | OS_PROVIDER_BY_NAME_ONLY,
    .instance_bytes = sizeof(Driver),
    .cq_bytes = sizeof(Driver::Queue),
    .srq_bytes = sizeof(Requests),
    .ep_bytes = sizeof(EndpointState),
    .region_bytes = sizeof(Exposure),
    .open = open_driver,
    .close = [](os_instance* instance) { Driver::of(instance).~Driver(); },
    .end_turn = [](os_instance* instance) { Driver::of(instance).node.acknowledge(); },
    .device_list = device_list,
    .device_open = device_open,
    .device_close = [](os_device*) {},
    .cq_create = cq_create,
    .cq_destroy = [](os_cq* cq) { Driver::of(cq->device->instance).remove(*cq); },
    .cq_poll = [](os_cq* cq, uint32_t) { return Driver::of(cq->device->instance).poll(*cq); },
    .cq_arm = [](os_cq* cq) { Driver::of(cq->device->instance).arm(*cq); },
    // The core flushes what is left in it.
    .srq_create = [](os_srq*) { return RP_OK; },
    .srq_destroy = [](os_srq*) {},
    .srq_post = srq_post,
    .ep_bind = [](os_ep* ep) { return Endpoint::of(ep).bind(); },
    .ep_listen = [](os_ep* ep, uint32_t) { return Endpoint::of(ep).listen(); },
    .ep_resolve_addr = [](os_ep* ep, uint64_t) { return Endpoint::of(ep).resolve(); },
    .ep_resolve_route = [](os_ep* ep, uint64_t) { return Endpoint::of(ep).route(); },
    .ep_adopt = [](os_ep* ep, os_request* request) { return Endpoint::of(ep).adopt(request); },
    .request_reject = [](os_instance*, os_request* request, const os_hello* hello) { reject_offer(request, *hello); },
    .request_is_abandoned = [](os_request* request) { return static_cast<Offer*>(request)->request.is_abandoned(); },
    .qp_create = [](os_ep* ep) { return Endpoint::of(ep).create_pair(); },
    .ep_connect = [](os_ep* ep, const os_hello* hello) { return Endpoint::of(ep).connect(*hello); },
    .ep_accept = [](os_ep* ep, const os_hello* hello) { return Endpoint::of(ep).accept(*hello); },
    .ep_stop = [](os_ep* ep) { Endpoint::of(ep).stop(); },
    .ep_close = Endpoint::destroy,
    .region_forget = [](os_region* region) { Endpoint::of(region->ep).pair().forget(*region); },
    .post_receive = post_receive,
    .post_send = post_send,
    .membership_bytes = sizeof(Membership),
    .address_handle_create = [](os_address_handle*) { return RP_OK; },
    .address_handle_destroy = [](os_address_handle*) {},
    .group_join = [](os_membership* membership) { return Endpoint::of(membership->ep).join(*membership); },
    .group_leave = [](os_membership* membership) { static_cast<Membership*>(membership->state)->leave(); },
};

} // namespace rp::shm
