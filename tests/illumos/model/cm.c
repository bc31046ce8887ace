// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The calls of the connection manager.
#include "tests/illumos/model/cm.h"

enum { MAX_CLOSES_UNDER_WAY = 12 };

void cm_start(void)
{
    LIST_OF(&fabric.connections, struct connection);
}

void model_forbid_rnr_retries(bool forbid)
{
    FABRIC_LOCKED;
    fabric.forbid_rnr_retries = forbid;
}

void model_hold_peers_closes(bool hold)
{
    FABRIC_LOCKED;
    fabric.hold_peers_closes = hold;
    fabric_changed();
}

static void time_out_if_lost(struct session* session)
{
    if (session->close_was_lost)
        cm_send(session, cm_message(TIMEOUT, NULL, 0), 0);
    session->close_was_lost = false;
}

void model_lose_closes(bool lose)
{
    FABRIC_LOCKED;
    fabric.lose_closes = lose;
    FOR_EACH(struct connection, connection, &fabric.connections)
    {
        time_out_if_lost(&connection->active);
        time_out_if_lost(&connection->passive);
    }
}

static void migrate_and_lose_peer(ibt_channel_hdl_t channel)
{
    channel->timeout = channel->alternate_timeout;
    channel->peer = NULL;
}

void model_migrate_and_lose_peers(void)
{
    FABRIC_LOCKED;
    FOR_EACH(struct connection, connection, &fabric.connections)
    {
        if (connection->path.pi_alt_cep_path.cep_hca_port_num != 0 && connection->passive.state == ESTABLISHED) {
            migrate_and_lose_peer(connection->active.channel);
            migrate_and_lose_peer(connection->passive.channel);
        }
    }
}

void model_set_time_wait(uint64_t duration_ns)
{
    FABRIC_LOCKED;
    fabric.time_wait_ns = duration_ns;
}

struct message* cm_message(int kind, const void* data, size_t bytes)
{
    struct message* message = host_alloc(sizeof *message);
    message->kind = kind;
    if (bytes != 0)
        bcopy(data, message->data, bytes);
    return message;
}

void cm_send(struct session* to, struct message* message, uint64_t delay_ns)
{
    list_insert_tail(&to->inbox, message);
    job_schedule(&to->job, delay_ns + (host_random() % 4 == 0 ? host_random() % (300 * RP_MICROSECOND) : 0));
}

bool session_is_busy(const struct session* session)
{
    return session != NULL && !(list_is_empty((list_t*)&session->inbox) && !job_is_running(&session->job));
}

static bool is_finished(struct session* session)
{
    return session->state == DEAD && list_is_empty(&session->inbox);
}

void cm_release(struct connection* connection)
{
    if (--connection->holds != 0 || !is_finished(&connection->active) || !is_finished(&connection->passive))
        return;
    job_cancel(&connection->active.job);
    job_cancel(&connection->passive.job);
    list_remove(&fabric.connections, connection);
    host_free(connection);
}

void cm_audit(ibt_hca_hdl_t hca)
{
    sidr_audit(hca);
    FOR_EACH(struct connection, connection, &fabric.connections)
    {
        if (connection->passive.answer == DEFERRED && (hca == NULL || connection->passive.hca == hca))
            host_breach(RULE_unanswered_request, "a deferred request got no ibt_cm_proceed");
    }
}

static void session_init(struct session* session, struct connection* connection, struct session* peer)
{
    session->connection = connection;
    session->peer = peer;
    session->job = (struct job){.run = cm_step, .owner = session};
    LIST_OF(&session->inbox, struct message);
}

static bool can_open(ibt_channel_hdl_t channel, const ibt_chan_open_args_t* args)
{
    const ibt_hca_attr_t* attr = &channel->hca->attr;
    return args->oc_cm_handler != NULL && args->oc_path->pi_sid != 0 && channel->session == NULL &&
           args->oc_path->pi_hca_guid == hca_guid(channel->hca) && args->oc_priv_data_len <= IBT_REQ_PRIV_DATA_SZ &&
           args->oc_rdma_ra_in <= attr->hca_max_rdma_in_chan && args->oc_rdma_ra_out <= attr->hca_max_rdma_out_chan;
}

ibt_status_t ibt_open_rc_channel(ibt_channel_hdl_t channel, ibt_chan_open_flags_t flags, ibt_execution_mode_t mode,
                                 ibt_chan_open_args_t* args, ibt_rc_returns_t* returns)
{
    SLEEPS_AND_FALLIBLE(ibt_open_rc_channel);
    if (mode != IBT_NONBLOCKING || returns != NULL || !can_open(channel, args))
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    if (channel->state != INIT)
        return IBT_CHAN_STATE_INVALID;

    struct connection* connection = host_alloc(sizeof *connection);
    struct session* active = &connection->active;
    session_init(active, connection, &connection->passive);
    session_init(&connection->passive, connection, active);
    list_insert_tail(&fabric.connections, connection);
    connection->service_id = args->oc_path->pi_sid;
    connection->path = *args->oc_path;
    active->state = REQ_SENT;
    active->hca = channel->hca;
    active->channel = channel;
    active->handler = args->oc_cm_handler;
    active->private = args->oc_cm_clnt_private;
    active->request = (ibt_cm_ret_rep_t){.cm_rdma_ra_in = args->oc_rdma_ra_in,
                                         .cm_rdma_ra_out = args->oc_rdma_ra_out,
                                         .cm_rnr_retry_cnt = args->oc_path_rnr_retry_cnt};
    channel->session = active;
    channel->in_handshake = true;

    if (fabric.lose_requests) {
        cm_send(active, cm_message(TIMEOUT, NULL, 0), REQUEST_TIMEOUT_NS);
        return IBT_SUCCESS;
    }
    struct message* request = cm_message(REQ, args->oc_priv_data, args->oc_priv_data_len);
    request->offer = active->request;
    fabric.wire.service_id = connection->service_id;
    bcopy(request->data, fabric.wire.private_data, sizeof fabric.wire.private_data);
    cm_send(active->peer, request, 0);
    return IBT_SUCCESS;
}

static struct session* find_session(const void* id)
{
    FOR_EACH(struct connection, connection, &fabric.connections)
    {
        if (id == &connection->passive)
            return &connection->passive;
    }
    return NULL;
}

ibt_status_t ibt_cm_delay(ibt_cmdelay_flags_t flags, void* id, clock_t service_time, void* data,
                          ibt_priv_data_len_t bytes)
{
    FALLIBLE(ibt_cm_delay);
    const struct session* session = find_session(id);
    if (session == NULL || session->state != REQ_RCVD)
        return refuse(RULE_bad_argument, __func__, IBT_CHAN_STATE_INVALID);
    return IBT_SUCCESS;
}

ibt_status_t ibt_ofuvcm_get_req_data(void* id, ibt_ofuvcm_req_data_t* data)
{
    FALLIBLE(ibt_ofuvcm_get_req_data);
    const struct session* session = find_session(id);
    if (session == NULL || session->answer != DECIDING)
        return refuse(RULE_bad_argument, __func__, IBT_CHAN_STATE_INVALID);
    data->req_path_mtu = session->connection->path.pi_path_mtu;
    return IBT_SUCCESS;
}

// The answer takes effect later, on another thread. Until then the channel cannot be closed, and must not be freed.
ibt_status_t ibt_cm_proceed(ibt_cm_event_type_t event, void* id, ibt_cm_status_t verdict, ibt_cm_proceed_reply_t* reply,
                            void* data, ibt_priv_data_len_t bytes)
{
    SLEEPS_AND_FALLIBLE(ibt_cm_proceed);
    struct session* session = find_session(id);
    if (event != IBT_CM_EVENT_REQ_RCV || verdict == IBT_CM_DEFER || reply == NULL ||
        bytes > (verdict == IBT_CM_ACCEPT ? IBT_REP_PRIV_DATA_SZ : IBT_REJ_PRIV_DATA_SZ))
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    while (session != NULL && session->answer == DECIDING) {
        fabric_wait();
        session = find_session(id);
    }
    if (session == NULL || session->answer != DEFERRED)
        return refuse(RULE_answered_twice, __func__, IBT_CHAN_STATE_INVALID);
    session->answer = ANSWERED;
    struct message* answer = cm_message(PROCEED, data, bytes);
    answer->verdict = verdict;
    if (verdict == IBT_CM_ACCEPT) {
        answer->offer = reply->rep;
        reply->rep.cm_channel->in_handshake = true;
    }
    cm_send(session, answer, 0);
    return IBT_SUCCESS;
}

static void silence(struct session* session)
{
    if (!session->announced)
        host_breach(RULE_early_silent_close, "IBT_NOCALLBACKS before IBT_CM_EVENT_CONN_EST");
    session->handler = NULL;
    session->channel->closing = true;
}

// True if close_done will follow.
static bool begin_close(struct session* session, ibt_execution_mode_t mode)
{
    if (mode == IBT_NOCALLBACKS && session->state != TIMEWAIT && session->state != DEAD)
        silence(session);
    while (session->announcing || (session->state == ESTABLISHED && fabric.closes_under_way == MAX_CLOSES_UNDER_WAY))
        fabric_wait();
    switch (session->state) {
    case REQ_SENT:
    case REP_SENT:
        session->state = ABORTING;
        cm_send(session, cm_message(ABORT, NULL, 0), 0);
        return true;
    case REP_RCVD:
        session->abort = true;
        return true;
    case ESTABLISHED:
        session->state = DREQ_SENT;
        channel_break(session->channel);
        ++fabric.closes_under_way;
        session->close_was_lost = fabric.lose_closes;
        if (!session->close_was_lost)
            cm_send(session->peer, cm_message(DREQ, NULL, 0), 0);
        return mode == IBT_BLOCKING;
    case DREQ_SENT:
    case DREQ_RCVD:
        return mode == IBT_BLOCKING;
    default: // a last event may still be on its way
        return false;
    }
}

ibt_status_t ibt_close_rc_channel(ibt_channel_hdl_t channel, ibt_execution_mode_t mode, void* data,
                                  ibt_priv_data_len_t bytes, uint8_t* how, void* reply,
                                  ibt_priv_data_len_t* reply_bytes)
{
    SLEEPS_AND_FALLIBLE(ibt_close_rc_channel);
    if (mode == IBT_NONBLOCKING || how != NULL || reply != NULL)
        return refuse(RULE_bad_argument, "this kind of close is not modelled", IBT_NOT_SUPPORTED);
    struct session* session = channel->session;
    if (session == NULL)
        return channel->closing || channel->closed ? IBT_SUCCESS : IBT_CHAN_STATE_INVALID;
    ++session->connection->holds;
    if (channel->closing || begin_close(session, mode)) {
        while (!session->close_done)
            fabric_wait();
    }
    cm_release(session->connection);
    return IBT_SUCCESS;
}
