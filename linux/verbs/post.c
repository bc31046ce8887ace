// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Posting. Requests are translated on the stack and handed over in chains, one doorbell for each.
#include "linux/verbs/verbs.h"

enum { CHAIN_LENGTH = 16 };

struct send_chain {
    struct ibv_send_wr requests[CHAIN_LENGTH];
    struct ibv_sge segments[CHAIN_LENGTH][RP_MAX_SEGMENTS];
    uint32_t length;
};

// Requests are valid and fit, so a device refuses them only once the connection has ended. The cause is on its way.
static rp_status post_status(int error)
{
    return error == 0 ? RP_OK : RP_E_FLUSHED;
}

// Any other failure is the cause itself.
static rp_status conclude(struct os_ep* ep, rp_status status)
{
    if (status != RP_OK && status != RP_E_FLUSHED)
        core_ep_ended(ep, status, NULL);
    return status;
}

// Without keys. Returns the length of the list.
static int gather(const struct os_device* device, const struct rp_segment* segments, int count, uint16_t op,
                  struct ibv_sge* list)
{
    for (int index = 0; index < count; ++index)
        list[index] = (struct ibv_sge){.addr = (uintptr_t)segments[index].addr, .length = segments[index].bytes};
    // siw needs one entry in a receive or a Read, even if it is empty.
    if (count == 0 && device->info.transport == RP_TRANSPORT_IWARP && (op == RP_OP_RECEIVE || op == RP_OP_READ))
        list[count++] = (struct ibv_sge){0};
    return count;
}

static rp_status add_keys(struct verbs_domain* domain, enum verbs_queue queue, const struct rp_segment* segments,
                          int count, struct ibv_sge* list)
{
    rp_status status = RP_OK;
    for (int index = 0; index < count && status == RP_OK; ++index)
        status = verbs_local_key(domain, queue, &segments[index], &list[index].lkey);
    return status;
}

static rp_status translate_receive(const struct os_device* device, struct verbs_domain* domain, struct rp_wr* wr,
                                   struct ibv_recv_wr* request)
{
    struct rp_segment segments[RP_MAX_SEGMENTS];
    int count = 0;
    const struct rp_buffer* header = os_wr_of(wr)->header;
    if (header != NULL)
        segments[count++] = (struct rp_segment){header->mem, header->addr, OS_DATAGRAM_HEADER_BYTES};
    for (uint32_t index = 0; index < wr->segment_count; ++index)
        segments[count++] = wr->segments[index];
    request->wr_id = (uintptr_t)wr;
    request->num_sge = gather(device, segments, count, RP_OP_RECEIVE, request->sg_list);
    verbs_number_request(domain, VERBS_RECEIVE_QUEUE, wr);
    return add_keys(domain, VERBS_RECEIVE_QUEUE, segments, count, request->sg_list);
}

static rp_status post_receives(const struct os_device* device, struct verbs_domain* domain, struct ibv_qp* qp,
                               struct ibv_srq* srq, struct rp_wr* batch)
{
    int error = 0;
    while (batch != NULL && error == 0) {
        struct ibv_recv_wr requests[CHAIN_LENGTH];
        struct ibv_sge segments[CHAIN_LENGTH][RP_MAX_SEGMENTS];
        uint32_t length = 0;
        for (; batch != NULL && length < CHAIN_LENGTH; batch = os_wr_of(batch)->next, ++length) {
            requests[length] = (struct ibv_recv_wr){.next = &requests[length + 1], .sg_list = segments[length]};
            const rp_status status = translate_receive(device, domain, batch, &requests[length]);
            if (status != RP_OK)
                return status;
        }
        requests[length - 1].next = NULL;
        struct ibv_recv_wr* refused = NULL;
        error = qp != NULL ? ibv_post_recv(qp, requests, &refused) : ibv_post_srq_recv(srq, requests, &refused);
    }
    return post_status(error);
}

rp_status verbs_srq_post(struct os_srq* srq, struct rp_wr* batch)
{
    struct verbs_domain* domain = &verbs_device_of(srq->device)->domains.shared;
    const rp_status status = post_receives(srq->device, domain, NULL, VERBS_HANDLE(ibv_srq, srq), batch);
    return status == RP_E_FLUSHED ? RP_E_DEVICE_FAULT : status;
}

rp_status verbs_post_receive(struct os_ep* ep, struct rp_wr* batch)
{
    struct verbs_ep* state = verbs_ep_of(ep);
    if (state->link->qp == NULL)
        return RP_E_STATE;
    return conclude(ep, post_receives(ep->device, &state->domain, state->link->qp, NULL, batch));
}

static void set_operation(const struct rp_wr* wr, struct ibv_send_wr* request)
{
    request->opcode = rpl_opcode(wr);
    if (os_is_atomic(wr->op)) {
        request->sg_list[0].length = wr->bytes;
        request->wr.atomic.remote_addr = wr->remote_addr;
        request->wr.atomic.compare_add = rpl_compare_add(wr);
        request->wr.atomic.swap = os_operands_of(wr)->value;
        request->wr.atomic.rkey = wr->remote_key;
        return;
    }
    if (request->opcode == IBV_WR_SEND_WITH_INV)
        request->invalidate_rkey = wr->remote_key;
    else if (wr->flags & RP_WR_IMMEDIATE)
        request->imm_data = htobe32(wr->immediate);
    request->wr.rdma.remote_addr = wr->remote_addr;
    request->wr.rdma.rkey = wr->remote_key; // also where siw's library looks for a key to invalidate
}

static rp_status append(struct send_chain* chain, const struct os_ep* ep, struct rp_wr* wr)
{
    struct ibv_send_wr* request = &chain->requests[chain->length];
    struct ibv_sge* list = chain->segments[chain->length];
    *request = (struct ibv_send_wr){.wr_id = (uintptr_t)wr,
                                    .next = request + 1,
                                    .sg_list = list,
                                    .num_sge = gather(ep->device, wr->segments, wr->segment_count, wr->op, list),
                                    .send_flags = os_wr_of(wr)->is_unsignalled ? 0 : IBV_SEND_SIGNALED};
    ++chain->length;
    set_operation(wr, request);
    if (ep->is_datagram) {
        request->wr.ud.ah = VERBS_HANDLE(ibv_ah, os_wr_of(wr)->address_handle);
        request->wr.ud.remote_qpn = wr->destination->qp_number;
        request->wr.ud.remote_qkey = wr->destination->qkey;
    }
    if (rpl_goes_inline(ep, wr))
        request->send_flags |= IBV_SEND_INLINE;
    if (wr->flags & RP_WR_SOLICITED)
        request->send_flags |= IBV_SEND_SOLICITED;

    struct verbs_domain* domain = &verbs_ep_of(ep)->domain;
    verbs_number_request(domain, VERBS_SEND_QUEUE, wr);
    const struct os_region* sink = os_wr_of(wr)->region;
    if (sink != NULL)
        list[0].lkey = ((const struct verbs_exposure*)sink->state)->mr->lkey;
    else if (!(request->send_flags & IBV_SEND_INLINE))
        return add_keys(domain, VERBS_SEND_QUEUE, wr->segments, wr->segment_count, list);
    return RP_OK;
}

static rp_status ring(struct send_chain* chain, const struct os_ep* ep)
{
    if (chain->length == 0)
        return RP_OK;
    chain->requests[chain->length - 1].next = NULL;
    chain->length = 0;
    struct ibv_send_wr* refused = NULL;
    return post_status(ibv_post_send(verbs_ep_of(ep)->link->qp, chain->requests, &refused));
}

rp_status verbs_post_send(struct os_ep* ep, struct rp_wr* batch)
{
    struct send_chain chain;
    chain.length = 0;
    for (struct rp_wr *wr = batch, *next = NULL; wr != NULL; wr = next) {
        next = os_wr_of(wr)->next;
        struct os_region* region = os_wr_of(wr)->region;
        rp_status status = RP_OK;
        if (wr->op == RP_OP_EXPOSE) {
            core_complete(wr, verbs_region_expose(region), ep->qp_number);
        } else if (wr->op == RP_OP_REVOKE) {
            verbs_region_revoke(region);
            core_complete(wr, RP_OK, ep->qp_number);
        } else {
            status = append(&chain, ep, wr);
        }
        if (status == RP_OK && chain.length == CHAIN_LENGTH)
            status = ring(&chain, ep);
        if (status != RP_OK)
            return conclude(ep, status);
    }
    return ring(&chain, ep);
}
