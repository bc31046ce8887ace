// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The CM's events, and the opening of a connection.
//
// Once a channel is opened or accepted, the CM uses it until it has delivered one last event, a failure or a close.
#include "illumos/ibtf/ibtf.h"

enum { MAX_ATTEMPTS = 8 };

// Unlike those of a request, the depths of a reply are given from our side.
static void keep_reply(struct os_hello* hello, const ibt_cm_event_t* event)
{
    hello->responder_resources = event->cm_event.rep.rep_rdma_ra_out;
    hello->initiator_depth = event->cm_event.rep.rep_rdma_ra_in;
    ibtf_keep_data(hello, event->cm_priv_data, event->cm_priv_data_len);
}

static rp_status close_status(const struct ibtf_ep* state, const ibt_cm_event_t* event)
{
    if (event->cm_type == IBT_CM_EVENT_CONN_CLOSED) {
        const uint8_t how = event->cm_event.closed;
        return how == IBT_CM_CLOSED_DREQ_RCVD || how == IBT_CM_CLOSED_DUP ? RP_E_PEER_CLOSED : RP_E_CONNECTION_LOST;
    }
    // Only the side that asked can be refused. To the other, a rejection means that the peer gave up.
    const ibt_cm_conn_failed_t* failure = &event->cm_event.failed;
    if (state->passive && failure->cf_code == IBT_CM_FAILURE_REJ_RCV)
        return RP_E_CONNECTION_LOST;
    return ibtf_failure_status(failure);
}

// With ibtf_lock.
static void connection_event(struct os_ep* ep, const ibt_cm_event_t* event)
{
    struct ibtf_ep* state = ep->state;
    if (event->cm_type == IBT_CM_EVENT_REP_RCV) {
        keep_reply(&state->reply, event);
    } else if (event->cm_type == IBT_CM_EVENT_CONN_EST) {
        state->cm_state = IBTF_OPEN;
        core_ep_established(ep, state->passive ? NULL : &state->reply);
    } else if (event->cm_type == IBT_CM_EVENT_CONN_CLOSED || event->cm_type == IBT_CM_EVENT_FAILURE) {
        const rp_status status = close_status(state, event);
        state->cm_state = IBTF_OVER;
        if (status == RP_E_REJECTED)
            ibtf_keep_data(&state->reply, event->cm_priv_data, event->cm_priv_data_len);
        core_ep_ended(ep, status, status == RP_E_REJECTED ? &state->reply : NULL);
    }
    cv_broadcast(&ibtf_changed);
}

// The CM's last event does not wait for the handler of any other kind, such as an MRA's. Its channel may be freed.
static bool has_live_channel(ibt_cm_event_type_t type)
{
    return type == IBT_CM_EVENT_REP_RCV || type == IBT_CM_EVENT_CONN_EST || type == IBT_CM_EVENT_CONN_CLOSED ||
           type == IBT_CM_EVENT_FAILURE;
}

// The CM's own value makes the peer wait 655 ms for each receive that we post late, and no argument of the handshake
// changes it. A failure costs only speed; a channel that has broken meanwhile says so by itself.
static void set_rnr_pause(const struct os_ep* ep, ibt_channel_hdl_t channel)
{
    ibt_qp_info_t info = {.qp_trans = IBT_RC_SRV,
                          .qp_state = IBT_STATE_RTS,
                          .qp_current_state = IBT_STATE_RTS,
                          .qp_transport.rc.rc_min_rnr_nak = (ibt_rnr_nak_time_t)ep->retry.rnr_pause};
    (void)ibt_modify_qp(channel, IBT_CEP_SET_STATE | IBT_CEP_SET_MIN_RNR_NAK, &info, NULL);
}

// An accepted connection's events still carry the listener's pointer, which may be stale by then.
ibt_cm_status_t ibtf_cm_handler(void* service, ibt_cm_event_t* event, ibt_cm_return_args_t* reply, void* reply_data,
                                ibt_priv_data_len_t reply_room)
{
    if (event->cm_type == IBT_CM_EVENT_REQ_RCV)
        return ibtf_request_arrived(service, event);
    if (event->cm_type == IBT_CM_EVENT_LAP_RCV) // only the handshake loads an alternate path
        return IBT_CM_REJECT;
    if (!has_live_channel(event->cm_type))
        return IBT_CM_ACCEPT;
    mutex_enter(&ibtf_lock);
    struct os_ep* ep = event->cm_channel != NULL ? ibt_get_chan_private(event->cm_channel) : NULL;
    if (ep != NULL && event->cm_type == IBT_CM_EVENT_CONN_EST) {
        // The endpoint stays: the CM's last event waits for this handler.
        mutex_exit(&ibtf_lock);
        set_rnr_pause(ep, event->cm_channel);
        const rp_status status = ep->paths.count > 1 ? ibtf_time_alternate(ep, event->cm_channel) : RP_OK;
        mutex_enter(&ibtf_lock);
        if (status != RP_OK)
            core_ep_ended(ep, status, NULL);
    }
    if (ep != NULL)
        connection_event(ep, event);
    mutex_exit(&ibtf_lock);
    return IBT_CM_ACCEPT;
}

rp_status ibtf_connect(struct os_ep* ep, const struct os_hello* hello)
{
    struct ibtf_ep* state = ep->state;
    uint8_t data[IBT_REQ_PRIV_DATA_SZ];
    const bool has_header = ep->service_id == 0;
    const rp_status formatted = has_header ? ibtf_format_request(ep, hello, data) : RP_OK;
    if (formatted != RP_OK)
        return formatted;

    state->path.pi_sid = has_header ? ibtf_service_id(ep->peer.port, false) : ep->service_id;
    // The CM waits for twice a packet's life, or longer if the peer's HCA is slow to answer.
    if (ep->retry.ack_timeout != 0)
        state->path.pi_prim_pkt_lt = ep->retry.ack_timeout - 1;
    ibt_chan_open_args_t args = {
        .oc_path = &state->path,
        .oc_cm_handler = ibtf_cm_handler,
        .oc_path_rnr_retry_cnt = IBTF_PEER_RNR_RETRIES,
        .oc_path_retry_cnt = (ep->retry.attempts != 0 ? ep->retry.attempts : MAX_ATTEMPTS) - 1,
        .oc_rdma_ra_in = (uint8_t)hello->responder_resources,
        .oc_rdma_ra_out = (uint8_t)hello->initiator_depth,
        .oc_priv_data_len =
            (ibt_priv_data_len_t)((has_header ? IBT_IP_HDR_PRIV_DATA_SZ : 0) + hello->private_data_bytes),
        .oc_priv_data = has_header ? data : (void*)hello->private_data,
    };
    ibtf_set_cm_state(state, IBTF_OPENING);
    const ibt_status_t status = ibt_open_rc_channel(state->channel, IBT_OCHAN_NO_FLAGS, IBT_NONBLOCKING, &args, NULL);
    if (status != IBT_SUCCESS)
        ibtf_set_cm_state(state, IBTF_UNUSED);
    return ibtf_status(ep->instance, "ibt_open_rc_channel", status);
}
