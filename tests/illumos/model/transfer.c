// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Posting work requests and carrying them out. A channel's sends run in order, inside the post or later, by chance.
#include "tests/illumos/model/fabric.h"

// How long a send goes unacknowledged before its retries run out. A close that is on its way arrives first.
#define RETRY_LIMIT_NS (2 * RP_SECOND)
// Not a completion status: the send stays at the head of its queue.
enum { STALLED = 0xff };

static bool is_atomic(const ibt_send_wr_t* wr)
{
    return wr->wr_opcode == IBT_WRC_FADD || wr->wr_opcode == IBT_WRC_CSWAP;
}

static ibt_status_t enqueue(struct work_queue* queue, const ibt_send_wr_t* wr)
{
    if (queue->used >= queue->depth)
        return refuse(RULE_queue_overflow, "a work queue", IBT_CHAN_FULL);
    if (wr->wr_nds > queue->max_segments)
        return refuse(RULE_bad_argument, "too many segments", IBT_HCA_SGL_EXCEEDED);
    struct request* request = host_alloc(sizeof *request);
    request->wr = *wr;
    request->wr.wr_sgl = request->segments;
    if (is_atomic(wr)) {
        request->atomic = *wr->wr.rc.rcwr.atomic;
        request->wr.wr.rc.rcwr.atomic = &request->atomic;
    }
    if (wr->wr_trans == IBT_UD_SRV)
        request->route = datagram_route(wr->wr.ud.udwr_dest);
    if (wr->wr_nds != 0)
        bcopy(wr->wr_sgl, request->segments, wr->wr_nds * sizeof *wr->wr_sgl);
    list_insert_tail(&queue->requests, request);
    ++queue->used;
    return IBT_SUCCESS;
}

static ibt_status_t enqueue_receives(struct work_queue* queue, const ibt_recv_wr_t* wrs, uint_t count)
{
    ibt_status_t status = IBT_SUCCESS;
    for (const ibt_recv_wr_t* wr = wrs; wr < wrs + count && status == IBT_SUCCESS; ++wr)
        status = enqueue(queue, &(ibt_send_wr_t){.wr_id = wr->wr_id, .wr_nds = wr->wr_nds, .wr_sgl = wr->wr_sgl});
    return status;
}

static void resume_peer(ibt_channel_hdl_t channel)
{
    if (channel->peer != NULL && !list_is_empty(&channel->peer->sends.requests))
        job_schedule(&channel->peer->pump, 0);
}

ibt_status_t ibt_post_recv(ibt_channel_hdl_t channel, ibt_recv_wr_t* wrs, uint_t count, uint_t* posted)
{
    FALLIBLE(ibt_post_recv);
    if (channel->srq != NULL)
        return refuse(RULE_bad_argument, "a receive on a channel that shares them", IBT_SRQ_IN_USE);
    if (channel->state == BROKEN)
        job_schedule(&channel->pump, 0);
    resume_peer(channel);
    return enqueue_receives(&channel->receives, wrs, count);
}

ibt_status_t ibt_post_srq(ibt_srq_hdl_t srq, ibt_recv_wr_t* wrs, uint_t count, uint_t* posted)
{
    FALLIBLE(ibt_post_srq);
    FOR_EACH(struct ibtl_channel_s, channel, &fabric.channels)
    {
        if (channel->srq == srq)
            resume_peer(channel);
    }
    return enqueue_receives(&srq->queue, wrs, count);
}

ibt_status_t ibt_post_send(ibt_channel_hdl_t channel, ibt_send_wr_t* wrs, uint_t count, uint_t* posted)
{
    FALLIBLE(ibt_post_send);
    if (channel->state == INIT || channel->state == READY_TO_RECEIVE)
        return refuse(RULE_send_before_ready, __func__, IBT_CHAN_STATE_INVALID);
    ibt_status_t status = IBT_SUCCESS;
    for (const ibt_send_wr_t* wr = wrs; wr < wrs + count && status == IBT_SUCCESS; ++wr) {
        const bool can_invalidate = channel->hca->attr.hca_flags2 & IBT_HCA2_MEM_MGT_EXT;
        if (wr->wr_trans != (channel->is_datagram ? IBT_UD_SRV : IBT_RC_SRV) ||
            ((wr->wr_flags & IBT_WR_SEND_REMOTE_INVAL) && !can_invalidate))
            status = refuse(RULE_bad_argument, "the HCA cannot do this request", IBT_NOT_SUPPORTED);
        else
            status = enqueue(&channel->sends, wr);
    }
    if (host_random() % 2 == 0)
        channel_pump(channel);
    else
        job_schedule(&channel->pump, 0);
    return status;
}

uint32_t total_bytes(const ibt_send_wr_t* wr)
{
    uint32_t bytes = 0;
    for (uint32_t index = 0; index < wr->wr_nds; ++index)
        bytes += wr->wr_sgl[index].ds_len;
    return bytes;
}

// A bad remote key is a peer's doing, and only fails the request. A bad local one is the client's.
bool copy_local(ibt_pd_hdl_t pd, const ibt_send_wr_t* wr, uint_t access, uint8_t* buffer, uint32_t bytes)
{
    for (uint32_t index = 0; index < wr->wr_nds && bytes != 0; ++index) {
        ibt_wr_ds_t range = wr->wr_sgl[index];
        range.ds_len = range.ds_len < bytes ? range.ds_len : bytes;
        if (!region_copy(pd, &range, access, buffer)) {
            host_breach(RULE_bad_key, "a local key does not allow this access");
            return false;
        }
        buffer += range.ds_len;
        bytes -= range.ds_len;
    }
    return true;
}

static ibt_wc_status_t fail_responder(ibt_channel_hdl_t peer, ibt_async_code_t code, ibt_wc_status_t status)
{
    channel_raise(peer, code);
    channel_break(peer);
    return status;
}

static struct work_queue* receives_of(ibt_channel_hdl_t channel)
{
    return channel->srq != NULL ? &channel->srq->queue : &channel->receives;
}

static ibt_wc_status_t receive(ibt_channel_hdl_t peer, const ibt_send_wr_t* wr, uint8_t* data, uint32_t bytes)
{
    const struct request* request = list_head(&receives_of(peer)->requests);
    const bool is_send = wr->wr_opcode == IBT_WRC_SEND;
    ibt_wc_t completion = completion_of(IBT_WC_SUCCESS);
    if (is_send && bytes > total_bytes(&request->wr)) {
        completion.wc_status = IBT_WC_LOCAL_LEN_ERR;
    } else if (is_send && !copy_local(peer->pd, &request->wr, IBT_MR_ENABLE_LOCAL_WRITE, data, bytes)) {
        completion.wc_status = IBT_WC_LOCAL_PROTECT_ERR;
    } else {
        completion.wc_type = is_send ? IBT_WRC_RECV : IBT_WRC_RECV_RDMAWI;
        completion.wc_bytes_xfer = bytes; // of a Write too
        completion.wc_flags = (wr->wr_flags & IBT_WR_SEND_IMMED) ? IBT_WC_IMMED_DATA_PRESENT : 0;
        if (wr->wr_flags & IBT_WR_SEND_IMMED)
            completion.wc_immed_data = is_send ? wr->wr.rc.rcwr.send_immed : wr->wr.rc.rcwr.rdma.rdma_immed;
    }
    channel_complete(peer, receives_of(peer), completion);
    if (completion.wc_status == IBT_WC_SUCCESS)
        return IBT_WC_SUCCESS;
    channel_break(peer);
    return completion.wc_status == IBT_WC_LOCAL_LEN_ERR ? IBT_WC_REMOTE_INVALID_REQ_ERR : IBT_WC_REMOTE_OP_ERR;
}

static bool copy_remote(ibt_channel_hdl_t peer, const ibt_send_wr_t* wr, uint8_t* buffer, uint32_t bytes)
{
    const bool is_read = wr->wr_opcode == IBT_WRC_RDMAR;
    const ibt_wr_ds_t range = {
        .ds_va = wr->wr.rc.rcwr.rdma.rdma_raddr, .ds_key = wr->wr.rc.rcwr.rdma.rdma_rkey, .ds_len = bytes};
    return (peer->remote_access & (is_read ? IBT_CEP_RDMA_RD : IBT_CEP_RDMA_WR)) &&
           region_copy(peer->pd, &range, is_read ? IBT_MR_ENABLE_REMOTE_READ : IBT_MR_ENABLE_REMOTE_WRITE, buffer);
}

static ibt_wc_status_t transfer(ibt_channel_hdl_t channel, const ibt_send_wr_t* wr, bool needs_receive, uint8_t* buffer)
{
    ibt_channel_hdl_t peer = channel->peer;
    const uint32_t bytes = total_bytes(wr);
    const bool is_read = wr->wr_opcode == IBT_WRC_RDMAR;
    if (is_read && channel->reads_out == 0)
        return IBT_WC_LOCAL_CHAN_OP_ERR;
    if (!is_read && !copy_local(channel->pd, wr, 0, buffer, bytes))
        return IBT_WC_LOCAL_PROTECT_ERR;
    // Every region here is a plain registration, which cannot be invalidated.
    if (wr->wr_flags & IBT_WR_SEND_REMOTE_INVAL) {
        fabric.wire.invalidated_key = wr->wr.rc.rcwr.send_inval;
        return fail_responder(peer, IBT_ERROR_INVALID_REQUEST_CHAN, IBT_WC_REMOTE_INVALID_REQ_ERR);
    }
    if (wr->wr_opcode != IBT_WRC_SEND && !copy_remote(peer, wr, buffer, bytes))
        return fail_responder(peer, IBT_ERROR_ACCESS_VIOLATION_CHAN, IBT_WC_REMOTE_ACCESS_ERR);
    if (is_read && !copy_local(channel->pd, wr, IBT_MR_ENABLE_LOCAL_WRITE, buffer, bytes))
        return IBT_WC_LOCAL_PROTECT_ERR;
    return needs_receive ? receive(peer, wr, buffer, bytes) : IBT_WC_SUCCESS;
}

static ibt_wc_status_t update_word(ibt_channel_hdl_t channel, const ibt_send_wr_t* wr)
{
    ibt_channel_hdl_t peer = channel->peer;
    const ibt_wr_atomic_t* atomic = wr->wr.rc.rcwr.atomic;
    uint64_t fetched;
    const ibt_wr_ds_t range = {.ds_va = atomic->atom_raddr, .ds_key = atomic->atom_rkey, .ds_len = sizeof fetched};
    if (channel->reads_out == 0 || wr->wr_nds != 1 || total_bytes(wr) != sizeof fetched)
        return IBT_WC_LOCAL_CHAN_OP_ERR;
    if (!(peer->remote_access & IBT_CEP_ATOMIC) || range.ds_va % sizeof fetched != 0)
        return fail_responder(peer, IBT_ERROR_INVALID_REQUEST_CHAN, IBT_WC_REMOTE_INVALID_REQ_ERR);
    if (!region_copy(peer->pd, &range, IBT_MR_ENABLE_REMOTE_ATOMIC, (uint8_t*)&fetched))
        return fail_responder(peer, IBT_ERROR_ACCESS_VIOLATION_CHAN, IBT_WC_REMOTE_ACCESS_ERR);
    uint64_t word = wr->wr_opcode == IBT_WRC_FADD  ? fetched + atomic->atom_arg1
                    : fetched == atomic->atom_arg1 ? atomic->atom_arg2
                                                   : fetched;
    (void)region_copy(peer->pd, &range, IBT_MR_ENABLE_LOCAL_WRITE, (uint8_t*)&word);
    const bool is_stored = copy_local(channel->pd, wr, IBT_MR_ENABLE_LOCAL_WRITE, (uint8_t*)&fetched, sizeof fetched);
    return is_stored ? IBT_WC_SUCCESS : IBT_WC_LOCAL_PROTECT_ERR;
}

static ibt_wc_status_t retry(ibt_channel_hdl_t channel)
{
    const uint64_t now_ns = host_now_ns();
    if (channel->timeout == 0)
        return STALLED;
    if (channel->unanswered_since_ns == 0)
        channel->unanswered_since_ns = now_ns;
    if (now_ns - channel->unanswered_since_ns > RETRY_LIMIT_NS && !session_is_busy(channel->session))
        return IBT_WC_TRANS_TIMEOUT_ERR;
    job_schedule(&channel->pump, RETRY_LIMIT_NS / 4);
    return STALLED;
}

static ibt_wc_status_t execute(ibt_channel_hdl_t channel, const ibt_send_wr_t* wr)
{
    if (channel->peer == NULL || channel->peer->state == BROKEN)
        return retry(channel);
    if (is_atomic(wr))
        return update_word(channel, wr);
    const bool needs_receive = wr->wr_opcode == IBT_WRC_SEND || (wr->wr_flags & IBT_WR_SEND_IMMED);
    if (needs_receive && list_is_empty(&receives_of(channel->peer)->requests)) {
        ++fabric.wire.rnr_naks;
        fabric.wire.rnr_pause = channel->peer->rnr_pause;
        return channel->retries_rnr ? STALLED : IBT_WC_RNR_NAK_TIMEOUT_ERR;
    }
    uint8_t* buffer = host_alloc(total_bytes(wr) + 1);
    const ibt_wc_status_t status = transfer(channel, wr, needs_receive, buffer);
    host_free(buffer);
    return status;
}

static void flush(ibt_channel_hdl_t channel, struct work_queue* queue)
{
    while (!list_is_empty(&queue->requests))
        channel_complete(channel, queue, completion_of(IBT_WC_WR_FLUSHED_ERR));
}

void channel_pump(void* owner)
{
    ibt_channel_hdl_t channel = owner;
    const struct request* request;
    while (channel->state == READY_TO_SEND && (request = list_head(&channel->sends.requests)) != NULL) {
        const ibt_wc_status_t status =
            channel->is_datagram ? datagram_send(channel, request) : execute(channel, &request->wr);
        if (status == STALLED)
            return;
        channel_complete(channel, &channel->sends, completion_of(status));
        if (status != IBT_WC_SUCCESS)
            channel_break(channel);
    }
    if (channel->state == BROKEN) {
        flush(channel, &channel->sends);
        flush(channel, &channel->receives);
    }
}
