// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Posting, which copies a request into its queue.
#include "lab/illumos/hca/hca.h"

static bool is_atomic_request(const ibt_send_wr_t* wr)
{
    return wr->wr_opcode == IBT_WRC_FADD || wr->wr_opcode == IBT_WRC_CSWAP;
}

static ibt_status_t enqueue(struct work_queue* queue, const ibt_send_wr_t* wr)
{
    if (queue->posted - queue->polled == queue->depth)
        return IBT_QP_FULL;
    if (wr->wr_nds > queue->max_segments)
        return IBT_QP_SGL_LEN_INVALID;
    struct request* request = &queue->ring[queue->posted++ % queue->depth];
    request->wr = *wr;
    request->wr.wr_sgl = request->segments;
    for (uint32_t index = 0; index < wr->wr_nds; ++index)
        request->segments[index] = wr->wr_sgl[index];
    if (is_atomic_request(wr))
        request->atomic = *wr->wr.rc.rcwr.atomic;
    if (wr->wr_trans == IBT_UD_SRV) {
        const ibt_ud_dest_t* destination = wr->wr.ud.udwr_dest;
        request->route = destination->ud_ah->route;
        request->qpn = destination->ud_dst_qpn & IB_QPN_MASK;
        request->qkey = destination->ud_qkey;
    }
    return IBT_SUCCESS;
}

static ibt_status_t enqueue_send(ibc_qp_hdl_t qp, const ibt_send_wr_t* wr)
{
    const bool is_rdma = wr->wr_opcode == IBT_WRC_RDMAR || wr->wr_opcode == IBT_WRC_RDMAW || is_atomic_request(wr);
    if (qp->info.qp_state < IBT_STATE_RTS)
        return IBT_QP_STATE_INVALID;
    if (wr->wr_trans != qp->info.qp_trans)
        return IBT_QP_SRV_TYPE_INVALID;
    if (wr->wr_opcode != IBT_WRC_SEND && !(is_rdma && wr->wr_trans == IBT_RC_SRV))
        return IBT_QP_OP_TYPE_INVALID;
    return enqueue(&qp->sends, wr);
}

static ibt_status_t verb_post_send(ibc_hca_hdl_t hca, ibc_qp_hdl_t qp, ibt_send_wr_t* wrs, uint_t count, uint_t* posted)
{
    LOCKED;
    ibt_status_t status = IBT_SUCCESS;
    uint_t taken = 0;
    while (taken < count && (status = enqueue_send(qp, &wrs[taken])) == IBT_SUCCESS)
        ++taken;
    if (posted != NULL)
        *posted = taken;
    if (qp->info.qp_state == IBT_STATE_RTS)
        fabric_kick(qp);
    else
        qp_flush(qp);
    return status;
}

static ibt_status_t enqueue_receives(struct work_queue* queue, const ibt_recv_wr_t* wrs, uint_t count, uint_t* posted)
{
    ibt_status_t status = IBT_SUCCESS;
    uint_t taken = 0;
    for (; taken < count && status == IBT_SUCCESS; taken += status == IBT_SUCCESS) {
        const ibt_recv_wr_t* wr = &wrs[taken];
        status = enqueue(
            queue,
            &(ibt_send_wr_t){.wr_id = wr->wr_id, .wr_trans = IBT_RC_SRV, .wr_nds = wr->wr_nds, .wr_sgl = wr->wr_sgl});
    }
    if (posted != NULL)
        *posted = taken;
    return status;
}

static ibt_status_t verb_post_recv(ibc_hca_hdl_t hca, ibc_qp_hdl_t qp, ibt_recv_wr_t* wrs, uint_t count, uint_t* posted)
{
    LOCKED;
    if (qp->receives != &qp->own_receives)
        return IBT_SRQ_IN_USE;
    if (qp->info.qp_state == IBT_STATE_RESET)
        return IBT_QP_STATE_INVALID;
    const ibt_status_t status = enqueue_receives(qp->receives, wrs, count, posted);
    if (qp->info.qp_state == IBT_STATE_ERROR)
        qp_flush(qp);
    return status;
}

static ibt_status_t verb_post_srq(ibc_hca_hdl_t hca, ibc_srq_hdl_t srq, ibt_recv_wr_t* wrs, uint_t count,
                                  uint_t* posted)
{
    LOCKED;
    return enqueue_receives(&srq->receives, wrs, count, posted);
}

void post_add_verbs(ibc_operations_t* verbs)
{
    verbs->ibc_post_send = verb_post_send;
    verbs->ibc_post_recv = verb_post_recv;
    verbs->ibc_post_srq = verb_post_srq;
}
