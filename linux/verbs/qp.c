// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Making a queue pair, in a protection domain of its own, and moving it through its states.
#include "linux/verbs/verbs.h"

#include <errno.h>

static int attributes_for(struct verbs_link* link, enum ibv_qp_state state, struct ibv_qp_attr* attributes, int* mask)
{
    *attributes = (struct ibv_qp_attr){.qp_state = state};
    return rdma_init_qp_attr(link->id, attributes, mask) == 0 ? 0 : errno;
}

static int qp_initialize(struct verbs_link* link)
{
    struct ibv_qp_attr attributes;
    int mask = 0;
    const int error = attributes_for(link, IBV_QPS_INIT, &attributes, &mask);
    if (link->ep->is_datagram)
        link->ep->qkey = attributes.qkey;
    return error != 0 ? error : ibv_modify_qp(link->qp, &attributes, mask);
}

int verbs_qp_start(struct verbs_link* link, uint32_t responder_resources, uint32_t initiator_depth)
{
    struct ibv_qp_attr attributes;
    int mask = 0;
    int error = qp_initialize(link); // again, now that the handshake has settled the peer's access
    if (error != 0 || (error = attributes_for(link, IBV_QPS_RTR, &attributes, &mask)) != 0)
        return error;
    attributes.max_dest_rd_atomic = (uint8_t)verbs_min(attributes.max_dest_rd_atomic, responder_resources);
    attributes.min_rnr_timer = link->ep->retry.rnr_pause;
    error = ibv_modify_qp(link->qp, &attributes, mask);
    if (error != 0 || (error = attributes_for(link, IBV_QPS_RTS, &attributes, &mask)) != 0)
        return error;
    attributes.max_rd_atomic = (uint8_t)verbs_min(attributes.max_rd_atomic, initiator_depth);
    attributes.rnr_retry = link->ep->flags & RP_CM_RNR_RETRY ? RPL_RNR_RETRY_FOREVER : 0; // not the peer's count
    rpl_set_retries(&verbs_device_of(link->ep->device)->quirks, &link->ep->retry, &attributes.retry_cnt,
                    &attributes.timeout);
    return ibv_modify_qp(link->qp, &attributes, mask);
}

// A request whose sender has given up meanwhile shows only as a call that is out of place.
rp_status verbs_handshake_failure(struct os_ep* ep, const char* call, int error)
{
    if (verbs_ep_of(ep)->link->is_passive && (error == EINVAL || error == ECONNRESET || error == EPIPE))
        return RP_E_PEER_CLOSED;
    return verbs_fail(ep->instance->loop, call, error);
}

static rp_status open_domain(struct os_ep* ep)
{
    struct verbs_ep* state = verbs_ep_of(ep);
    struct verbs_device* device = verbs_device_of(ep->device);
    struct ibv_pd* pd = device->pd;
    if (ep->srq == NULL || !device->quirks.srq_needs_qp_pd)
        pd = state->link->pd = ibv_alloc_pd(device->context);
    if (pd == NULL)
        return verbs_fail(ep->instance->loop, "ibv_alloc_pd", errno);
    verbs_domain_open(&state->domain, &device->domains, pd);
    verbs_exposures_open(&state->exposures);
    return RP_OK;
}

rp_status verbs_qp_create(struct os_ep* ep)
{
    const rp_status status = open_domain(ep);
    if (status != RP_OK)
        return status;
    struct verbs_link* link = verbs_ep_of(ep)->link;
    const struct rp_device_info* info = &ep->device->info;
    struct ibv_qp_init_attr wanted = {
        .qp_context = link,
        .send_cq = VERBS_HANDLE(ibv_cq, ep->cq),
        .recv_cq = VERBS_HANDLE(ibv_cq, ep->cq),
        .srq = ep->srq != NULL ? VERBS_HANDLE(ibv_srq, ep->srq) : NULL,
        .cap = {.max_send_wr = ep->send_depth,
                .max_recv_wr = ep->srq != NULL ? 0 : ep->recv_depth,
                .max_send_sge = info->max_segments,
                .max_recv_sge = ep->srq != NULL ? 0 : info->max_segments,
                .max_inline_data = info->max_inline_bytes},
        .qp_type = ep->is_datagram ? IBV_QPT_UD : IBV_QPT_RC,
    };
    link->qp = ibv_create_qp(verbs_ep_of(ep)->domain.pd, &wanted);
    if (link->qp == NULL && verbs_make_room())
        link->qp = ibv_create_qp(verbs_ep_of(ep)->domain.pd, &wanted);
    if (link->qp == NULL)
        return verbs_fail_to_pin(ep->instance->loop, "ibv_create_qp", errno, 0);
    ep->qp_number = link->qp->qp_num;
    int error = qp_initialize(link);
    if (error == 0 && ep->is_datagram)
        error = verbs_datagram_start(link);
    return error == 0 ? RP_OK : verbs_handshake_failure(ep, "ibv_modify_qp", error);
}
