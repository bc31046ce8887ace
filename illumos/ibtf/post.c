// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Work requests. The drivers copy a request as they take it, so one scratch array on the device serves the loop.
#include "illumos/ibtf/ibtf.h"

static rp_status translate(struct ibtf_domain* domain, const struct rp_segment* segment, ibt_wr_ds_t* native)
{
    native->ds_va = (uintptr_t)segment->addr;
    native->ds_len = segment->bytes;
    return ibtf_local_key(domain, os_mem_of(segment), &native->ds_key);
}

static rp_status gather(struct ibtf_domain* domain, struct rp_wr* wr, ibt_wr_ds_t* segments, uint32_t* count)
{
    rp_status status = RP_OK;
    const struct rp_buffer* header = os_wr_of(wr)->header;
    *count = 0;
    if (header != NULL) {
        const struct rp_segment first = {header->mem, header->addr, OS_DATAGRAM_HEADER_BYTES};
        status = translate(domain, &first, &segments[(*count)++]);
    }
    for (uint32_t index = 0; index < wr->segment_count && status == RP_OK; ++index)
        status = translate(domain, &wr->segments[index], &segments[(*count)++]);
    return status;
}

// Translates the first IBTF_BATCH receives, and moves `batch` past them.
static rp_status stage_receives(struct ibtf_device* device, struct ibtf_domain* domain, struct rp_wr** batch,
                                uint_t* count)
{
    rp_status status = RP_OK;
    for (*count = 0; *batch != NULL && *count < IBTF_BATCH && status == RP_OK; ++*count) {
        ibt_recv_wr_t* native = &device->receives[*count];
        native->wr_id = (uintptr_t)*batch;
        native->wr_sgl = device->segments[*count];
        status = gather(domain, *batch, native->wr_sgl, &native->wr_nds);
        *batch = os_wr_of(*batch)->next;
    }
    return status;
}

rp_status ibtf_post_receive(struct os_ep* ep, struct rp_wr* batch)
{
    struct ibtf_device* device = ibtf_device_of(ep->device);
    const struct ibtf_ep* state = ep->state;
    rp_status status = RP_OK;
    uint_t count;
    while (batch != NULL && status == RP_OK) {
        status = stage_receives(device, state->domain, &batch, &count);
        if (status == RP_OK)
            status = ibtf_status(ep->instance, "ibt_post_recv",
                                 ibt_post_recv(state->channel, device->receives, count, NULL));
    }
    return status;
}

rp_status ibtf_srq_post(struct os_srq* srq, struct rp_wr* batch)
{
    struct ibtf_device* device = ibtf_device_of(srq->device);
    struct ibtf_srq* state = srq->state;
    rp_status status = RP_OK;
    uint_t count;
    while (batch != NULL && status == RP_OK) {
        status = stage_receives(device, &state->domain, &batch, &count);
        if (status == RP_OK)
            status = ibtf_status(srq->device->instance, "ibt_post_srq",
                                 ibt_post_srq(state->handle, device->receives, count, NULL));
    }
    return status;
}

static ibt_wr_flags_t send_flags(uint32_t flags)
{
    return ((flags & RP_WR_SOLICITED) ? IBT_WR_SEND_SOLICIT : 0) | ((flags & RP_WR_FENCE) ? IBT_WR_SEND_FENCE : 0) |
           ((flags & RP_WR_IMMEDIATE) ? IBT_WR_SEND_IMMED : 0) |
           ((flags & RP_WR_INVALIDATE) ? IBT_WR_SEND_REMOTE_INVAL : 0);
}

// The drivers put immediate data into network order themselves.
static rp_status stage_send(const struct ibtf_ep* ep, struct rp_wr* wr, ibt_send_wr_t* native, ibt_wr_ds_t* segments)
{
    bzero(native, sizeof *native);
    native->wr_id = (uintptr_t)wr;
    native->wr_trans = IBT_RC_SRV;
    native->wr_flags = send_flags(wr->flags) | (os_wr_of(wr)->is_unsignalled ? 0 : IBT_WR_SEND_SIGNAL);
    native->wr_sgl = segments;
    if (wr->op != RP_OP_SEND) {
        native->wr_opcode = wr->op == RP_OP_WRITE ? IBT_WRC_RDMAW : IBT_WRC_RDMAR;
        native->wr.rc.rcwr.rdma.rdma_raddr = wr->remote_addr;
        native->wr.rc.rcwr.rdma.rdma_rkey = wr->remote_key;
        native->wr.rc.rcwr.rdma.rdma_immed = wr->immediate;
    } else if (wr->flags & RP_WR_INVALIDATE) {
        native->wr_opcode = IBT_WRC_SEND;
        native->wr.rc.rcwr.send_inval = wr->remote_key;
    } else {
        native->wr_opcode = IBT_WRC_SEND;
        native->wr.rc.rcwr.send_immed = wr->immediate;
    }
    return gather(ep->domain, wr, segments, &native->wr_nds);
}

// Makes an atomic of what stage_send took for a Read.
static void stage_atomic(const struct rp_wr* wr, ibt_send_wr_t* native, ibt_wr_atomic_t* atomic)
{
    const struct rp_operands* operands = os_operands_of(wr);
    const bool adds = wr->op == RP_OP_FETCH_ADD;
    *atomic = (ibt_wr_atomic_t){.atom_raddr = wr->remote_addr,
                                .atom_arg1 = adds ? operands->value : operands->compare,
                                .atom_arg2 = operands->value,
                                .atom_rkey = wr->remote_key};
    native->wr_opcode = adds ? IBT_WRC_FADD : IBT_WRC_CSWAP;
    native->wr.rc.rcwr.atomic = atomic;
    native->wr_sgl[0].ds_len = wr->bytes;
}

static rp_status flush_sends(struct os_ep* ep, uint_t* count)
{
    const struct ibtf_ep* state = ep->state;
    const uint_t staged = *count;
    *count = 0;
    if (staged == 0)
        return RP_OK;
    return ibtf_status(ep->instance, "ibt_post_send",
                       ibt_post_send(state->channel, ibtf_device_of(ep->device)->sends, staged, NULL));
}

// IBTF's handle also holds the queue pair and the Q_Key, which the driver copies in the post. Destinations on one route
// share a handle, so each datagram is posted by itself.
static rp_status send_datagram(struct os_ep* ep, struct rp_wr* wr)
{
    struct ibtf_device* device = ibtf_device_of(ep->device);
    const struct ibtf_address_handle* route = os_wr_of(wr)->address_handle->state;
    const ibt_status_t status =
        ibt_modify_ud_dest(route->handle, wr->destination->qkey, wr->destination->qp_number, NULL);
    if (status != IBT_SUCCESS)
        return ibtf_status(ep->instance, "ibt_modify_ud_dest", status);
    ibt_send_wr_t* native = &device->sends[0];
    const rp_status staged = stage_send(ep->state, wr, native, device->segments[0]);
    native->wr_trans = IBT_UD_SRV;
    native->wr.ud.udwr_immed = wr->immediate;
    native->wr.ud.udwr_dest = route->handle;
    uint_t count = 1;
    return staged == RP_OK ? flush_sends(ep, &count) : staged;
}

rp_status ibtf_post_send(struct os_ep* ep, struct rp_wr* batch)
{
    struct ibtf_device* device = ibtf_device_of(ep->device);
    rp_status status = RP_OK;
    uint_t count = 0;
    while (batch != NULL && status == RP_OK) {
        struct rp_wr* wr = batch;
        batch = os_wr_of(wr)->next;
        if (ep->is_datagram) {
            status = send_datagram(ep, wr);
        } else if (wr->op == RP_OP_EXPOSE || wr->op == RP_OP_REVOKE) {
            ibtf_key_thread_submit(ep, wr);
        } else {
            status = stage_send(ep->state, wr, &device->sends[count], device->segments[count]);
            if (os_is_atomic(wr->op))
                stage_atomic(wr, &device->sends[count], &device->atomics[count]);
            if (status == RP_OK && ++count == IBTF_BATCH)
                status = flush_sends(ep, &count);
        }
    }
    return status == RP_OK ? flush_sends(ep, &count) : status;
}
