// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the connection manager does with each message. As in illumos, a session changes state some time before its
// client hears of it, and an aborted handshake sends nothing: the peer learns when its next message is rejected.
#include "tests/illumos/model/cm.h"

enum { ACK_TIMEOUT = 16 };

static ibt_cm_status_t tell(struct session* session, ibt_cm_event_t* event)
{
    const ibt_cm_handler_t handler = session->handler;
    void* private = session->private;
    ibt_cm_return_args_t reply = {0};
    if (handler == NULL)
        return IBT_CM_ACCEPT;
    event->cm_channel = session->channel;
    handler_begin();
    const ibt_cm_status_t verdict = handler(private, event, &reply, NULL, 0);
    handler_end();
    return verdict;
}

static void tell_closed(struct session* session, uint8_t how)
{
    ibt_cm_event_t event = {.cm_type = IBT_CM_EVENT_CONN_CLOSED, .cm_event.closed = how};
    (void)tell(session, &event);
}

static void send_reject(struct session* from, ibt_cm_reason_t reason, const void* data)
{
    struct message* reject = cm_message(REJ, data, data != NULL ? IBT_REJ_PRIV_DATA_SZ : 0);
    reject->reason = reason;
    cm_send(from->peer, reject, 0);
}

// From here the client may free the channel, though its last handler has yet to run.
static void end_handshake(struct session* session)
{
    session->state = DEAD;
    fabric_dawdle();
    session->channel->session = NULL;
    fabric_dawdle();
    session->channel->in_handshake = false;
}

static void fail(struct session* session, uint8_t code, ibt_cm_reason_t reason, uint8_t* data)
{
    end_handshake(session);
    ibt_cm_event_t event = {.cm_type = IBT_CM_EVENT_FAILURE,
                            .cm_priv_data = data,
                            .cm_priv_data_len = data != NULL ? IBT_REJ_PRIV_DATA_SZ : 0,
                            .cm_event.failed = {.cf_code = code, .cf_reason = reason}};
    (void)tell(session, &event);
    session->close_done = true;
}

static void fail_locally(struct session* session)
{
    fail(session, IBT_CM_FAILURE_REJ_SENT, IBT_CM_NO_RESC, NULL);
    send_reject(session, IBT_CM_NO_RESC, NULL);
}

static void abort_handshake(struct session* session)
{
    channel_break(session->channel);
    end_handshake(session);
    tell_closed(session, IBT_CM_CLOSED_ABORT);
    session->close_done = true;
}

static void refuse_request(struct session* session, ibt_cm_status_t verdict, const void* data)
{
    session->state = DEAD;
    send_reject(session,
                verdict == IBT_CM_NO_CHANNEL    ? IBT_CM_NO_CHAN
                : verdict == IBT_CM_NO_RESOURCE ? IBT_CM_NO_RESC
                                                : IBT_CM_CONSUMER,
                data);
}

static uint8_t least(uint8_t a, uint8_t b)
{
    return a < b ? a : b;
}

// The path as the passive side sees it. Returns its port there, or 0 if there is no such path.
static uint8_t reverse(const ibt_cep_path_t* path, ibt_adds_vect_t* route)
{
    uint8_t near_port, far_port;
    ibt_hca_hdl_t near = hca_by_gid(path->cep_adds_vect.av_dgid, &near_port);
    ibt_hca_hdl_t far = hca_by_gid(path->cep_adds_vect.av_sgid, &far_port);
    if (near == NULL || far == NULL)
        return 0;
    *route = hca_route(near, near_port, far, far_port);
    route->av_tclass = path->cep_adds_vect.av_tclass;
    return near_port;
}

static void on_request(struct session* session, struct message* message)
{
    const struct connection* connection = session->connection;
    const ib_gid_t destination = connection->path.pi_prim_cep_path.cep_adds_vect.av_dgid;
    uint8_t port;
    ibt_srv_hdl_t service;
    ibt_sbind_hdl_t binding = service_find(connection->service_id, destination, &service);
    session->hca = hca_by_gid(destination, &port);
    if (binding == NULL || session->hca == NULL) {
        send_reject(session, IBT_CM_INVALID_SID, NULL);
        return;
    }
    session->state = REQ_RCVD;
    session->answer = DECIDING;
    session->handler = service->handler;
    session->private = binding->private;
    session->request = message->offer;
    ibt_cm_event_t event = {
        .cm_type = IBT_CM_EVENT_REQ_RCV,
        .cm_session_id = session,
        .cm_priv_data = message->data,
        .cm_priv_data_len = IBT_REQ_PRIV_DATA_SZ,
        .cm_event.req = {
            .req_hca_guid = hca_guid(session->hca),
            .req_prim_hca_port = port,
            .req_rdma_ra_in = least(message->offer.cm_rdma_ra_in, session->hca->attr.hca_max_rdma_in_chan),
            .req_rdma_ra_out = least(message->offer.cm_rdma_ra_out, session->hca->attr.hca_max_rdma_out_chan),
        }};
    ibt_cm_req_rcv_t* req = &event.cm_event.req;
    req->req_pkey = PKEY;
    (void)reverse(&connection->path.pi_prim_cep_path, &req->req_prim_addr);
    req->req_alt_hca_port = reverse(&connection->path.pi_alt_cep_path, &req->req_alt_addr);
    ++service->running_handlers;
    const ibt_cm_status_t verdict = tell(session, &event);
    --service->running_handlers;
    session->answer = verdict == IBT_CM_DEFER ? DEFERRED : ANSWERED;
    if (verdict == IBT_CM_ACCEPT)
        host_breach(RULE_bad_argument, "accepting inside the handler is not modelled");
    if (verdict != IBT_CM_DEFER)
        refuse_request(session, verdict, NULL);
}

// Each side's RNR retry count governs the other's sends.
static void on_proceed(struct session* session, const struct message* message)
{
    if (message->verdict != IBT_CM_ACCEPT) {
        refuse_request(session, message->verdict, message->data);
        return;
    }
    const ibt_cm_ret_rep_t* offer = &message->offer;
    ibt_channel_hdl_t channel = session->channel = offer->cm_channel;
    const bool is_valid = channel->hca == session->hca && offer->cm_rdma_ra_out <= session->request.cm_rdma_ra_in &&
                          offer->cm_rdma_ra_in <= session->hca->attr.hca_max_rdma_in_chan;
    if (!is_valid)
        host_breach(RULE_bad_argument, "an accept on the wrong HCA, or with Read depths beyond the limits");
    if (!is_valid || channel->state != INIT || host_fails(CALL_cm_transition)) {
        fail_locally(session);
        return;
    }
    channel->session = session;
    channel->state = READY_TO_RECEIVE;
    channel->reads_out = offer->cm_rdma_ra_out;
    channel->retries_rnr = !fabric.forbid_rnr_retries && session->request.cm_rnr_retry_cnt == IBT_RNR_INFINITE_RETRY;
    session->state = REP_SENT;
    struct message* reply = cm_message(REP, message->data, IBT_REP_PRIV_DATA_SZ);
    reply->offer = *offer;
    cm_send(session->peer, reply, 0);
}

static void establish(struct session* session)
{
    ibt_channel_hdl_t channel = session->channel;
    session->state = ESTABLISHED;
    channel->state = READY_TO_SEND;
    channel->timeout = ACK_TIMEOUT;
    channel->in_handshake = false;
    channel->connected = true;
    ++channel->holds;
    session->announcing = true;
    fabric_dawdle();
    session->announced = true;
    ibt_cm_event_t event = {.cm_type = IBT_CM_EVENT_CONN_EST};
    (void)tell(session, &event);
    session->announcing = false;
}

static void on_reply(struct session* session, struct message* message)
{
    ibt_channel_hdl_t channel = session->channel;
    session->state = REP_RCVD;
    channel->reads_out = least(message->offer.cm_rdma_ra_in, session->request.cm_rdma_ra_out);
    channel->retries_rnr = !fabric.forbid_rnr_retries && message->offer.cm_rnr_retry_cnt == IBT_RNR_INFINITE_RETRY;
    ibt_cm_event_t event = {
        .cm_type = IBT_CM_EVENT_REP_RCV,
        .cm_priv_data = message->data,
        .cm_priv_data_len = IBT_REP_PRIV_DATA_SZ,
        .cm_event.rep = {.rep_rdma_ra_in = message->offer.cm_rdma_ra_out, .rep_rdma_ra_out = channel->reads_out}};
    const ibt_cm_status_t verdict = tell(session, &event);
    if (session->abort) {
        abort_handshake(session);
        send_reject(session, IBT_CM_CONSUMER, NULL);
    } else if (verdict != IBT_CM_ACCEPT || channel->state != INIT || host_fails(CALL_cm_transition)) {
        fail_locally(session);
    } else {
        if (session->peer->state == REP_SENT) {
            channel->peer = session->peer->channel;
            channel->peer->peer = channel;
        }
        cm_send(session->peer, cm_message(RTU, NULL, 0), 0);
        establish(session);
    }
}

static void on_ready(struct session* session)
{
    if (session->channel->state == READY_TO_RECEIVE && !host_fails(CALL_cm_transition)) {
        establish(session);
        return;
    }
    channel_break(session->channel);
    fail_locally(session);
}

// Nothing keeps a client that has closed without callbacks from freeing the channel meanwhile.
static void break_for_peer(ibt_channel_hdl_t channel)
{
    fabric_dawdle();
    fabric.wire.closes_held += fabric.hold_peers_closes;
    while (fabric.hold_peers_closes)
        fabric_wait();
    if (channel->freed)
        host_breach(RULE_freed_under_cm, "the CM modifies a queue pair that has been freed");
    channel_break(channel);
}

static void close_connection(struct session* session, uint8_t how)
{
    if (how == IBT_CM_CLOSED_DREQ_RCVD || how == IBT_CM_CLOSED_REJ_RCVD)
        break_for_peer(session->channel);
    else
        --fabric.closes_under_way;
    fabric_dawdle();
    session->channel->closing = true;
    if (how == IBT_CM_CLOSED_REJ_RCVD)
        session->channel->session = NULL;
    tell_closed(session, how);
    session->close_done = true;
    session->state = TIMEWAIT;
    cm_send(session, cm_message(EXPIRE, NULL, 0), fabric.time_wait_ns);
}

// The thread that took the peer's MRA may call the handler only after the last event, and after the channel is freed.
static void tell_late_delay(struct session* session)
{
    static struct ibtl_channel_s gone;
    ibt_cm_event_t event = {.cm_type = IBT_CM_EVENT_MRA_RCV};
    session->channel = &gone;
    (void)tell(session, &event);
}

static void on_reject(struct session* session, struct message* message)
{
    if (session->state == REQ_SENT || session->state == REP_SENT) {
        if (session->state == REP_SENT)
            channel_break(session->channel);
        fail(session, IBT_CM_FAILURE_REJ_RCV, message->reason, message->data);
        tell_late_delay(session);
    } else if (session->state == ESTABLISHED) {
        session->state = TIMEWAIT;
        close_connection(session, IBT_CM_CLOSED_REJ_RCVD);
    }
}

// A reply from a session that has gone stands for the closer's timeout.
static void on_close_request(struct session* session)
{
    if (session->state == ESTABLISHED || session->state == DREQ_SENT) {
        const uint8_t how = session->state == ESTABLISHED ? IBT_CM_CLOSED_DREQ_RCVD : IBT_CM_CLOSED_DUP;
        session->state = DREQ_RCVD;
        close_connection(session, how);
    }
    cm_send(session->peer, cm_message(DREP, NULL, 0), 0);
}

static void expire(struct session* session)
{
    ibt_channel_hdl_t channel = session->channel;
    session->state = DEAD;
    channel->session = NULL;
    channel->connected = channel->closing = false;
    channel->closed = true;
    channel->hca->numbers_in_timewait -= channel->freed;
    channel_release(channel);
}

static void dispatch(struct session* session, struct message* message)
{
    if (message->kind == REQ)
        on_request(session, message);
    else if (message->kind == PROCEED)
        on_proceed(session, message);
    else if (message->kind == REP && session->state == REQ_SENT)
        on_reply(session, message);
    else if (message->kind == RTU && session->state == REP_SENT)
        on_ready(session);
    else if (message->kind == REP || message->kind == RTU)
        send_reject(session, IBT_CM_INVALID_CID, NULL);
    else if (message->kind == REJ)
        on_reject(session, message);
    else if (message->kind == DREQ)
        on_close_request(session);
    else if (message->kind == DREP && session->state == DREQ_SENT)
        close_connection(session, IBT_CM_CLOSED_DREP_RCVD);
    else if (message->kind == ABORT)
        abort_handshake(session);
    else if (message->kind == TIMEOUT && session->state == REQ_SENT)
        fail(session, IBT_CM_FAILURE_TIMEOUT, IBT_CM_TIMEOUT, NULL);
    else if (message->kind == TIMEOUT && session->state == DREQ_SENT)
        close_connection(session, IBT_CM_CLOSED_DREQ_TIMEOUT);
    else if (message->kind == EXPIRE)
        expire(session);
}

void cm_step(void* owner)
{
    struct session* session = owner;
    struct message* message = list_remove_head(&session->inbox);
    ++session->connection->holds;
    if (!list_is_empty(&session->inbox))
        job_schedule(&session->job, 0);
    if (message != NULL)
        dispatch(session, message);
    host_free(message);
    cm_release(session->connection);
}
