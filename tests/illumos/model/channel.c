// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Channels and shared receive queues: their lives, their queues and their asynchronous events.
#include "tests/illumos/model/fabric.h"

static uint32_t last_number;

static void queue_init(struct work_queue* queue, uint_t depth, uint_t max_segments)
{
    LIST_OF(&queue->requests, struct request);
    queue->depth = depth;
    queue->max_segments = max_segments;
}

static void queue_discard(struct work_queue* queue)
{
    while (!list_is_empty(&queue->requests))
        host_free(list_remove_head(&queue->requests));
}

ibt_status_t ibt_alloc_srq(ibt_hca_hdl_t hca, ibt_srq_flags_t flags, ibt_pd_hdl_t pd, ibt_srq_sizes_t* sizes,
                           ibt_srq_hdl_t* handle, ibt_srq_sizes_t* real)
{
    SLEEPS_AND_FALLIBLE(ibt_alloc_srq);
    if (sizes->srq_wr_sz > hca->attr.hca_max_srqs_sz || sizes->srq_sgl_sz > hca->attr.hca_max_srq_sgl)
        return IBT_HCA_WR_EXCEEDED;
    ibt_srq_hdl_t srq = *handle = object_create(hca, sizeof *srq);
    srq->pd = pd;
    ++pd->users;
    queue_init(&srq->queue, sizes->srq_wr_sz, sizes->srq_sgl_sz);
    list_insert_tail(&fabric.srqs, srq);
    *real = *sizes;
    return IBT_SUCCESS;
}

ibt_status_t ibt_free_srq(ibt_srq_hdl_t srq)
{
    SLEEPS_AND_FALLIBLE(ibt_free_srq);
    if (srq->users != 0)
        return refuse(RULE_freed_in_use, __func__, IBT_SRQ_IN_USE);
    queue_discard(&srq->queue);
    list_remove(&fabric.srqs, srq);
    --srq->pd->users;
    object_retire(srq->pd->hca);
    host_free(srq);
    return IBT_SUCCESS;
}

void ibt_set_srq_private(ibt_srq_hdl_t srq, void* private)
{
    srq->private = private;
}

void* ibt_get_srq_private(ibt_srq_hdl_t srq)
{
    return srq->private;
}

void model_break_srq(void)
{
    FABRIC_LOCKED;
    ibt_async_event_t event = {.ev_srq_hdl = list_head(&fabric.srqs)};
    client_tell(event.ev_srq_hdl->pd->hca, IBT_ERROR_CATASTROPHIC_SRQ, &event);
}

void channel_release(ibt_channel_hdl_t channel)
{
    if (--channel->holds == 0)
        host_free(channel);
}

// Freeing a channel does not wait for this handler.
static void deliver_event(void* owner)
{
    ibt_channel_hdl_t channel = owner;
    const uint_t code = channel->pending_events & -channel->pending_events;
    if (code == 0)
        return;
    channel->pending_events &= ~code;
    if (channel->pending_events != 0)
        job_schedule(&channel->events, 0);
    ++channel->holds;
    ibt_async_event_t event = {.ev_chan_hdl = channel};
    client_tell(channel->hca, (ibt_async_code_t)code, &event);
    channel_release(channel);
}

void channel_raise(ibt_channel_hdl_t channel, ibt_async_code_t code)
{
    channel->pending_events |= code;
    job_schedule(&channel->events, 0);
}

static ibt_status_t create(ibt_hca_hdl_t hca, ibt_chan_alloc_flags_t flags, const ibt_rc_chan_alloc_args_t* args,
                           ibt_channel_hdl_t* handle, ibt_chan_sizes_t* real)
{
    const ibt_chan_sizes_t* sizes = &args->rc_sizes;
    if (args->rc_hca_port_num < 1 || args->rc_hca_port_num > PORTS)
        return refuse(RULE_bad_argument, "no such port", IBT_HCA_PORT_INVALID);
    if (sizes->cs_sq > hca->attr.hca_max_chan_sz || sizes->cs_rq > hca->attr.hca_max_chan_sz ||
        sizes->cs_sq_sgl > MAX_SEGMENTS || sizes->cs_rq_sgl > MAX_SEGMENTS || args->rc_pd->hca != hca ||
        args->rc_scq->hca != hca || args->rc_rcq->hca != hca)
        return refuse(RULE_bad_argument, __func__, IBT_HCA_WR_EXCEEDED);
    if ((flags & IBT_ACHAN_USES_SRQ) && (args->rc_srq == NULL || args->rc_srq->pd != args->rc_pd))
        return refuse(RULE_bad_argument, "a channel outside its shared queue's domain", IBT_PD_HDL_INVALID);

    ibt_channel_hdl_t channel = *handle = object_create(hca, sizeof *channel);
    *channel = (struct ibtl_channel_s){
        .hca = hca,
        .pd = args->rc_pd,
        .send_cq = args->rc_scq,
        .receive_cq = args->rc_rcq,
        .srq = (flags & IBT_ACHAN_USES_SRQ) ? args->rc_srq : NULL,
        .number = ++last_number,
        .port = args->rc_hca_port_num,
        .remote_access = args->rc_control,
        .signals_all = !(args->rc_flags & IBT_WR_SIGNALED),
        .pump = {.run = channel_pump, .owner = channel},
        .events = {.run = deliver_event, .owner = channel},
        .holds = 1,
    };
    queue_init(&channel->sends, sizes->cs_sq, sizes->cs_sq_sgl);
    queue_init(&channel->receives, channel->srq != NULL ? 0 : sizes->cs_rq, sizes->cs_rq_sgl);
    ++channel->pd->users;
    ++channel->send_cq->users;
    ++channel->receive_cq->users;
    if (channel->srq != NULL)
        ++channel->srq->users;
    list_insert_tail(&fabric.channels, channel);
    *real = *sizes;
    return IBT_SUCCESS;
}

ibt_status_t ibt_alloc_rc_channel(ibt_hca_hdl_t hca, ibt_chan_alloc_flags_t flags, ibt_rc_chan_alloc_args_t* args,
                                  ibt_channel_hdl_t* handle, ibt_chan_sizes_t* real)
{
    SLEEPS_AND_FALLIBLE(ibt_alloc_rc_channel);
    return create(hca, flags, args, handle, real);
}

ibt_status_t ibt_alloc_ud_channel(ibt_hca_hdl_t hca, ibt_chan_alloc_flags_t flags, ibt_ud_chan_alloc_args_t* args,
                                  ibt_channel_hdl_t* handle, ibt_chan_sizes_t* real)
{
    SLEEPS_AND_FALLIBLE(ibt_alloc_ud_channel);
    if (args->ud_pkey_ix != PKEY_INDEX)
        return refuse(RULE_bad_argument, "a datagram channel in the wrong partition", IBT_INVALID_PARAM);
    const ibt_rc_chan_alloc_args_t common = {.rc_flags = args->ud_flags,
                                             .rc_hca_port_num = args->ud_hca_port_num,
                                             .rc_sizes = args->ud_sizes,
                                             .rc_scq = args->ud_scq,
                                             .rc_rcq = args->ud_rcq,
                                             .rc_pd = args->ud_pd};
    const ibt_status_t status = create(hca, flags, &common, handle, real);
    if (status == IBT_SUCCESS) {
        (*handle)->is_datagram = true;
        (*handle)->qkey = args->ud_qkey;
        (*handle)->state = READY_TO_SEND;
    }
    return status;
}

ibt_status_t ibt_query_ud_channel(ibt_channel_hdl_t channel, ibt_ud_chan_query_attr_t* attr)
{
    SLEEPS_AND_FALLIBLE(ibt_query_ud_channel);
    attr->ud_qpn = channel->number;
    return IBT_SUCCESS;
}

ibt_status_t ibt_query_rc_channel(ibt_channel_hdl_t channel, ibt_rc_chan_query_attr_t* attr)
{
    SLEEPS_AND_FALLIBLE(ibt_query_rc_channel);
    attr->rc_qpn = channel->number;
    return IBT_SUCCESS;
}

// The drivers spin for these two, so a CM handler may call them.
ibt_status_t ibt_query_qp(ibt_channel_hdl_t channel, ibt_qp_query_attr_t* attr)
{
    FALLIBLE(ibt_query_qp);
    attr->qp_info.qp_transport.rc.rc_path.cep_timeout = channel->timeout;
    attr->qp_info.qp_transport.rc.rc_alt_path.cep_timeout = channel->alternate_timeout;
    return IBT_SUCCESS;
}

ibt_status_t ibt_modify_qp(ibt_channel_hdl_t channel, ibt_cep_modify_flags_t flags, ibt_qp_info_t* info,
                           ibt_queue_sizes_t* real)
{
    FALLIBLE(ibt_modify_qp);
    const bool sets_pause = flags == (IBT_CEP_SET_STATE | IBT_CEP_SET_MIN_RNR_NAK);
    if ((!sets_pause && flags != (IBT_CEP_SET_STATE | IBT_CEP_SET_ALT_PATH)) || info->qp_state != IBT_STATE_RTS)
        return refuse(RULE_bad_argument, "only the alternate path and the RNR pause can change", IBT_NOT_SUPPORTED);
    if (channel->state != READY_TO_SEND)
        return IBT_CHAN_STATE_INVALID;
    if (sets_pause)
        channel->rnr_pause = info->qp_transport.rc.rc_min_rnr_nak;
    else
        channel->alternate_timeout = info->qp_transport.rc.rc_alt_path.cep_timeout;
    return IBT_SUCCESS;
}

void ibt_set_chan_private(ibt_channel_hdl_t channel, void* private)
{
    channel->private = private;
}

void* ibt_get_chan_private(ibt_channel_hdl_t channel)
{
    if (channel->hca == NULL)
        host_breach(RULE_freed_under_cm, "an MRA's handler uses its channel, which may have been freed");
    return channel->private;
}

// Whatever a completion leaves undefined is garbage. That includes the local queue pair's number.
ibt_wc_t completion_of(ibt_wc_status_t status)
{
    ibt_wc_t completion;
    (void)memset(&completion, 0xdb, sizeof completion);
    completion.wc_status = status;
    return completion;
}

static void pass_in_silence(struct work_queue* sends)
{
    ++sends->unsignalled;
    ++fabric.wire.unsignalled_sends;
}

void channel_complete(ibt_channel_hdl_t channel, struct work_queue* queue, ibt_wc_t completion)
{
    struct request* request = list_remove_head(&queue->requests);
    const bool is_send = queue == &channel->sends;
    completion.wc_id = request->wr.wr_id;
    if (!is_send || completion.wc_status != IBT_WC_SUCCESS || channel->signals_all ||
        (request->wr.wr_flags & IBT_WR_SEND_SIGNAL))
        cq_add(is_send ? channel->send_cq : channel->receive_cq, channel, queue, &completion);
    else
        pass_in_silence(queue);
    host_free(request);
}

// The flush itself is left to the pump, since an HCA's comes some time after the change of state.
void channel_break(ibt_channel_hdl_t channel)
{
    if (channel->freed || channel->state == BROKEN)
        return;
    channel->state = BROKEN;
    job_schedule(&channel->pump, 0);
    if (channel->srq != NULL)
        channel_raise(channel, IBT_EVENT_EMPTY_CHAN);
    if (channel->peer != NULL)
        job_schedule(&channel->peer->pump, 0);
}

void model_break_channel(void)
{
    FABRIC_LOCKED;
    ibt_channel_hdl_t channel = list_head(&fabric.channels);
    channel_raise(channel, IBT_ERROR_CATASTROPHIC_CHAN);
    channel_break(channel);
}

ibt_status_t ibt_flush_channel(ibt_channel_hdl_t channel)
{
    SLEEPS_AND_FALLIBLE(ibt_flush_channel);
    if (channel->connected && !channel->closing)
        return IBT_CHAN_STATE_INVALID;
    channel_break(channel);
    return IBT_SUCCESS;
}

ibt_status_t ibt_free_channel(ibt_channel_hdl_t channel)
{
    SLEEPS_AND_FALLIBLE(ibt_free_channel);
    if (channel->in_handshake || (channel->connected && !channel->closing))
        return refuse(RULE_channel_not_closed, __func__, IBT_CHAN_STATE_INVALID);
    if (channel->groups != 0)
        return refuse(RULE_freed_in_use, "a channel is still attached to a group", IBT_FAILURE);
    channel->freed = true;
    channel->hca->numbers_in_timewait += channel->connected;
    job_cancel(&channel->pump);
    job_cancel(&channel->events);
    if (channel->peer != NULL) {
        channel->peer->peer = NULL;
        job_schedule(&channel->peer->pump, 0);
    }
    cq_purge(channel->send_cq, channel);
    cq_purge(channel->receive_cq, channel);
    queue_discard(&channel->sends);
    queue_discard(&channel->receives);
    --channel->pd->users;
    --channel->send_cq->users;
    --channel->receive_cq->users;
    if (channel->srq != NULL)
        --channel->srq->users;
    list_remove(&fabric.channels, channel);
    object_retire(channel->hca);
    channel_release(channel);
    return IBT_SUCCESS;
}
