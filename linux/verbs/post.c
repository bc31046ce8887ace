// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Posting. Requests are translated on the stack and handed over in chains, one doorbell for each.
#include "linux/verbs/verbs.h"

enum { CHAIN_LENGTH = 16 };

struct send_chain {
    struct ibv_send_wr requests[CHAIN_LENGTH];
    struct ibv_sge segments[CHAIN_LENGTH][RP_MAX_SEGMENTS];
    uint32_t length;
};

static struct ibv_sge entry_for(const struct rp_segment* segment)
{
    return (struct ibv_sge){.addr = (uintptr_t)segment->addr,
                            .length = segment->bytes,
                            .lkey = VERBS_HANDLE(ibv_mr, os_mem_of(segment))->lkey};
}

// Returns the length of the list.
static int gather(const struct os_device* device, struct rp_wr* wr, struct ibv_sge* list)
{
    int length = 0;
    const struct rp_buffer* header = wr->op == RP_OP_RECEIVE ? os_wr_of(wr)->header : NULL;
    if (header != NULL)
        list[length++] = entry_for(&(struct rp_segment){header->mem, header->addr, OS_DATAGRAM_HEADER_BYTES});
    for (uint32_t index = 0; index < wr->segment_count; ++index)
        list[length++] = entry_for(&wr->segments[index]);
    // siw needs one entry in a receive or a Read, even if it is empty.
    if (length == 0 && device->info.transport == RP_TRANSPORT_IWARP &&
        (wr->op == RP_OP_RECEIVE || wr->op == RP_OP_READ))
        list[length++] = (struct ibv_sge){0};
    return length;
}

// Returns 0 or an errno.
static int post_receives(const struct os_device* device, struct ibv_qp* qp, struct ibv_srq* srq, struct rp_wr* batch)
{
    int error = 0;
    while (batch != NULL && error == 0) {
        struct ibv_recv_wr requests[CHAIN_LENGTH];
        struct ibv_sge segments[CHAIN_LENGTH][RP_MAX_SEGMENTS];
        uint32_t length = 0;
        for (; batch != NULL && length < CHAIN_LENGTH; batch = os_wr_of(batch)->next, ++length) {
            requests[length] = (struct ibv_recv_wr){.wr_id = (uintptr_t)batch,
                                                    .next = &requests[length + 1],
                                                    .sg_list = segments[length],
                                                    .num_sge = gather(device, batch, segments[length])};
        }
        requests[length - 1].next = NULL;
        struct ibv_recv_wr* refused = NULL;
        error = qp != NULL ? ibv_post_recv(qp, requests, &refused) : ibv_post_srq_recv(srq, requests, &refused);
    }
    return error;
}

rp_status verbs_srq_post(struct os_srq* srq, struct rp_wr* batch)
{
    return post_receives(srq->device, NULL, VERBS_HANDLE(ibv_srq, srq), batch) == 0 ? RP_OK : RP_E_DEVICE_FAULT;
}

// Requests are valid and fit, so a device refuses them only once the connection has ended. The cause is on its way.
static rp_status post_status(int error)
{
    return error == 0 ? RP_OK : RP_E_FLUSHED;
}

rp_status verbs_post_receive(struct os_ep* ep, struct rp_wr* batch)
{
    struct ibv_qp* qp = VERBS_HANDLE(verbs_link, ep)->qp;
    return qp != NULL ? post_status(post_receives(ep->device, qp, NULL, batch)) : RP_E_STATE;
}

static void set_operation(const struct rp_wr* wr, struct ibv_send_wr* request)
{
    const bool has_immediate = wr->flags & RP_WR_IMMEDIATE;
    if (has_immediate)
        request->imm_data = htobe32(wr->immediate);
    if (wr->op != RP_OP_SEND) {
        const enum ibv_wr_opcode write = has_immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
        request->opcode = wr->op == RP_OP_READ ? IBV_WR_RDMA_READ : write;
        request->wr.rdma.remote_addr = wr->remote_addr;
        request->wr.rdma.rkey = wr->remote_key;
    } else if (wr->flags & RP_WR_INVALIDATE) {
        request->opcode = IBV_WR_SEND_WITH_INV;
        request->invalidate_rkey = wr->remote_key;
        request->wr.rdma.rkey = wr->remote_key; // where siw's library looks for it
    } else {
        request->opcode = has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    }
}

static void append(struct send_chain* chain, const struct os_ep* ep, struct rp_wr* wr)
{
    struct ibv_send_wr* request = &chain->requests[chain->length];
    *request = (struct ibv_send_wr){.wr_id = (uintptr_t)wr,
                                    .next = request + 1,
                                    .sg_list = chain->segments[chain->length],
                                    .num_sge = gather(ep->device, wr, chain->segments[chain->length]),
                                    .send_flags = os_wr_of(wr)->is_unsignalled ? 0 : IBV_SEND_SIGNALED};
    ++chain->length;
    set_operation(wr, request);
    if (ep->is_datagram) {
        request->wr.ud.ah = VERBS_HANDLE(ibv_ah, os_wr_of(wr)->address_handle);
        request->wr.ud.remote_qpn = wr->destination->qp_number;
        request->wr.ud.remote_qkey = wr->destination->qkey;
    }
    // siw refuses an inline Send that invalidates.
    if (wr->op == RP_OP_SEND && wr->bytes != 0 && wr->bytes <= ep->device->info.max_inline_bytes &&
        !(wr->flags & RP_WR_INVALIDATE))
        request->send_flags |= IBV_SEND_INLINE;
    if (wr->flags & RP_WR_SOLICITED)
        request->send_flags |= IBV_SEND_SOLICITED;
    const struct os_region* sink = os_wr_of(wr)->region;
    if (sink != NULL)
        request->sg_list[0].lkey = VERBS_HANDLE(ibv_mr, sink)->lkey;
}

static rp_status ring(struct send_chain* chain, const struct os_ep* ep)
{
    if (chain->length == 0)
        return RP_OK;
    chain->requests[chain->length - 1].next = NULL;
    chain->length = 0;
    struct ibv_send_wr* refused = NULL;
    return post_status(ibv_post_send(VERBS_HANDLE(verbs_link, ep)->qp, chain->requests, &refused));
}

rp_status verbs_post_send(struct os_ep* ep, struct rp_wr* batch)
{
    struct send_chain chain;
    chain.length = 0;
    for (struct rp_wr *wr = batch, *next = NULL; wr != NULL; wr = next) {
        next = os_wr_of(wr)->next;
        struct os_region* region = os_wr_of(wr)->region;
        if (wr->op == RP_OP_EXPOSE) {
            core_complete(wr, verbs_region_expose(region), ep->qp_number);
        } else if (wr->op == RP_OP_REVOKE) {
            verbs_region_revoke(region);
            core_complete(wr, RP_OK, ep->qp_number);
        } else {
            append(&chain, ep, wr);
        }
        const rp_status status = chain.length == CHAIN_LENGTH ? ring(&chain, ep) : RP_OK;
        if (status != RP_OK)
            return status;
    }
    return ring(&chain, ep);
}
