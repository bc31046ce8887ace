// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Channels (IBTF's queue pairs) and shared receive queues: their making, flushing and freeing.
#include "illumos/ibtf/ibtf.h"

// The HCA reports its last shared receive within microseconds, unless it has died.
#define DRAIN_LIMIT_NS (5 * RP_SECOND)

rp_status ibtf_srq_create(struct os_srq* srq)
{
    struct os_device* device = srq->device;
    struct ibtf_srq* state = srq->state;
    const rp_status opened = ibtf_domain_open(&state->domain, device);
    if (opened != RP_OK)
        return opened;
    ibt_srq_sizes_t wanted = {.srq_wr_sz = srq->depth, .srq_sgl_sz = device->info.max_segments}, real;
    const ibt_status_t status =
        ibt_alloc_srq(ibtf_handle_of(device), IBT_SRQ_NO_FLAGS, state->domain.pd, &wanted, &state->handle, &real);
    if (status == IBT_SUCCESS)
        ibt_set_srq_private(state->handle, device);
    else
        ibtf_domain_close(&state->domain);
    return ibtf_status(device->instance, "ibt_alloc_srq", status);
}

void ibtf_srq_destroy(struct os_srq* srq)
{
    struct ibtf_srq* state = srq->state;
    mutex_enter(&ibtf_lock);
    ibt_set_srq_private(state->handle, NULL);
    mutex_exit(&ibtf_lock);
    ibt_status_t status;
    IBTF_RETRY(status, ibt_free_srq(state->handle));
    ibtf_domain_close(&state->domain);
}

// A connection gets either a domain of its own, or its shared queue's and a receive CQ.
static rp_status prepare(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    struct ibtf_srq* srq = ep->srq != NULL ? ep->srq->state : NULL;
    list_create(&state->exposures, sizeof(struct ibtf_region), offsetof(struct ibtf_region, link));
    state->domain = srq != NULL ? &srq->domain : &state->own_domain;
    return srq != NULL ? ibtf_recv_cq_create(&state->recv_cq, ep->cq, ep->srq->depth)
                       : ibtf_domain_open(state->domain, ep->device);
}

static rp_status allocate(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    const struct ibtf_cq* cq = ep->cq->state;
    const uint32_t segments = ep->device->info.max_segments;
    ibt_rc_chan_alloc_args_t args = {
        .rc_flags = IBT_WR_SIGNALED,
        .rc_control =
            IBT_CEP_RDMA_RD | IBT_CEP_RDMA_WR | ((ep->device->info.capabilities & RP_CAN_ATOMIC) ? IBT_CEP_ATOMIC : 0),
        .rc_hca_port_num = state->port,
        .rc_sizes = {.cs_sq = ep->send_depth, .cs_rq = ep->recv_depth, .cs_sq_sgl = segments, .cs_rq_sgl = segments},
        .rc_scq = cq->handle,
        .rc_rcq = ep->srq != NULL ? state->recv_cq.handle : cq->handle,
        .rc_pd = state->domain->pd,
        .rc_srq = ep->srq != NULL ? ((struct ibtf_srq*)ep->srq->state)->handle : NULL,
    };
    const ibt_chan_alloc_flags_t flags = ep->srq != NULL ? IBT_ACHAN_USES_SRQ : IBT_ACHAN_NO_FLAGS;
    ibt_chan_sizes_t real;
    const ibt_status_t status = ibt_alloc_rc_channel(ibtf_handle_of(ep->device), flags, &args, &state->channel, &real);
    if (status != IBT_SUCCESS)
        state->channel = NULL;
    return ibtf_status(ep->instance, "ibt_alloc_rc_channel", status);
}

static rp_status learn_number(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    ibt_rc_chan_query_attr_t attr;
    const ibt_status_t status = ibt_query_rc_channel(state->channel, &attr);
    if (status == IBT_SUCCESS)
        ep->qp_number = state->recv_cq.qp_number = attr.rc_qpn;
    return ibtf_status(ep->instance, "ibt_query_rc_channel", status);
}

// It comes ready to send.
static rp_status allocate_datagram(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    const struct ibtf_cq* cq = ep->cq->state;
    const uint32_t segments = ep->device->info.max_segments;
    ibt_ud_chan_alloc_args_t args = {
        .ud_flags = IBT_WR_SIGNALED,
        .ud_hca_port_num = state->port,
        .ud_sizes = {.cs_sq = ep->send_depth, .cs_rq = ep->recv_depth, .cs_sq_sgl = segments, .cs_rq_sgl = segments},
        .ud_qkey = IBTF_QKEY,
        .ud_scq = cq->handle,
        .ud_rcq = cq->handle,
        .ud_pd = ibtf_device_of(ep->device)->pd,
    };
    ibt_status_t status = ibt_pkey2index(ibtf_handle_of(ep->device), state->port, state->pkey, &args.ud_pkey_ix);
    if (status != IBT_SUCCESS)
        return ibtf_status(ep->instance, "ibt_pkey2index", status);
    ibt_chan_sizes_t real;
    status = ibt_alloc_ud_channel(ibtf_handle_of(ep->device), IBT_ACHAN_NO_FLAGS, &args, &state->channel, &real);
    if (status != IBT_SUCCESS)
        state->channel = NULL;
    return ibtf_status(ep->instance, "ibt_alloc_ud_channel", status);
}

static rp_status learn_datagram_number(struct os_ep* ep)
{
    const struct ibtf_ep* state = ep->state;
    ibt_ud_chan_query_attr_t attr;
    const ibt_status_t status = ibt_query_ud_channel(state->channel, &attr);
    if (status == IBT_SUCCESS)
        ep->qp_number = attr.ud_qpn;
    ep->qkey = IBTF_QKEY;
    return ibtf_status(ep->instance, "ibt_query_ud_channel", status);
}

rp_status ibtf_channel_create(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    rp_status status = ep->is_datagram ? RP_OK : prepare(ep);
    if (status == RP_OK)
        status = ep->is_datagram ? allocate_datagram(ep) : allocate(ep);
    if (status == RP_OK)
        status = ep->is_datagram ? learn_datagram_number(ep) : learn_number(ep);
    if (status != RP_OK) {
        ibtf_channel_free(ep);
        return status;
    }
    mutex_enter(&ibtf_lock);
    ibt_set_chan_private(state->channel, ep);
    mutex_exit(&ibtf_lock);
    if (ep->srq != NULL)
        ibtf_recv_cq_mark(&state->recv_cq);
    return RP_OK;
}

void ibtf_set_cm_state(struct ibtf_ep* state, enum ibtf_cm_state cm_state)
{
    mutex_enter(&ibtf_lock);
    state->cm_state = cm_state;
    mutex_exit(&ibtf_lock);
}

// Freeing a channel discards its unpolled completions, and with them any shared receive that it had taken.
static void await_last_receive(struct ibtf_ep* state)
{
    const uint64_t deadline_ns = rp_clock_ns() + DRAIN_LIMIT_NS;
    mutex_enter(&ibtf_lock);
    bool in_time = true;
    while (state->cm_state != IBTF_UNUSED && !state->drained && in_time)
        in_time = rpi_wait_until(&ibtf_changed, &ibtf_lock, deadline_ns);
    mutex_exit(&ibtf_lock);
    ibtf_recv_cq_mark(&state->recv_cq);
}

void ibtf_channel_flush(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    if (state->channel == NULL)
        return;
    ibt_status_t status;
    IBTF_RETRY(status, ibt_flush_channel(state->channel));
    if (ep->srq != NULL)
        await_last_receive(state);
}

void ibtf_channel_free(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    if (state->channel != NULL) {
        mutex_enter(&ibtf_lock);
        ibt_set_chan_private(state->channel, NULL);
        if (state->cm_state != IBTF_UNUSED)
            ibtf_device_of(ep->device)->hca->last_close_ns = rp_clock_ns();
        mutex_exit(&ibtf_lock);
        ibt_status_t status;
        IBTF_RETRY(status, ibt_free_channel(state->channel));
        state->channel = NULL;
    }
    ibtf_recv_cq_destroy(&state->recv_cq);
    if (state->domain != NULL) {
        ibtf_key_thread_wait(ep);
        ibtf_revoke_all(ep);
        list_destroy(&state->exposures);
        ibtf_domain_close(&state->own_domain);
        state->domain = NULL;
    }
}

static rp_status fault_status(ibt_async_code_t code)
{
    if (code == IBT_ERROR_ACCESS_VIOLATION_CHAN)
        return RP_E_BAD_KEY;
    return code == IBT_ERROR_INVALID_REQUEST_CHAN ? RP_E_PROTOCOL : RP_E_DEVICE_FAULT;
}

void ibtf_channel_event(ibt_channel_hdl_t channel, ibt_async_code_t code)
{
    mutex_enter(&ibtf_lock);
    struct os_ep* ep = ibt_get_chan_private(channel);
    if (ep != NULL && code == IBT_EVENT_EMPTY_CHAN) {
        ((struct ibtf_ep*)ep->state)->drained = true;
        cv_broadcast(&ibtf_changed);
    } else if (ep != NULL) {
        core_ep_ended(ep, fault_status(code), NULL);
    }
    mutex_exit(&ibtf_lock);
}
