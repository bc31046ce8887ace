// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Service id resolution: a datagram client asks a listener for its queue pair, and hears exactly one answer.
#include "tests/illumos/model/fabric.h"

struct query {
    list_node_t link;
    enum { ASKING, DECIDING, DEFERRED, ANSWERED } phase;
    ib_svc_id_t service_id;
    ib_gid_t destination;
    ibt_hca_hdl_t hca; // the listener's
    ibt_cm_ud_handler_t handler;
    void* private;
    ibt_cm_sidr_rep_t reply;
    uint8_t data[IBT_SIDR_REQ_PRIV_DATA_SZ];
    struct job job;
};

void sidr_start(void)
{
    LIST_OF(&fabric.queries, struct query);
}

void sidr_audit(ibt_hca_hdl_t hca)
{
    FOR_EACH(struct query, query, &fabric.queries)
    {
        if (query->phase == DEFERRED && (hca == NULL || query->hca == hca))
            host_breach(RULE_unanswered_request, "a deferred query got no ibt_cm_ud_proceed");
    }
}

static void answer(struct query* query, ibt_sidr_status_t status, const void* data, size_t bytes, uint64_t delay_ns)
{
    query->phase = ANSWERED;
    query->reply.srep_status = status;
    bzero(query->data, sizeof query->data);
    if (bytes != 0)
        bcopy(data, query->data, bytes);
    job_schedule(&query->job, delay_ns);
}

static void ask(struct query* query)
{
    uint8_t port;
    ibt_srv_hdl_t service;
    ibt_sbind_hdl_t binding = service_find(query->service_id, query->destination, &service);
    query->hca = hca_by_gid(query->destination, &port);
    if (binding == NULL || query->hca == NULL || service->query_handler == NULL) {
        answer(query, IBT_CM_SREP_SID_INVALID, NULL, 0, 0);
        return;
    }
    ibt_cm_ud_event_t event = {
        .cm_type = IBT_CM_UD_EVENT_SIDR_REQ,
        .cm_session_id = query,
        .cm_priv_data = query->data,
        .cm_priv_data_len = IBT_SIDR_REQ_PRIV_DATA_SZ,
        .cm_event.sidr_req = {.sreq_hca_guid = hca_guid(query->hca), .sreq_hca_port = port, .sreq_pkey = PKEY}};
    void* private = binding->private;
    query->phase = DECIDING;
    ++service->running_handlers;
    handler_begin();
    const ibt_cm_status_t verdict = service->query_handler(private, &event, NULL, NULL, 0);
    handler_end();
    --service->running_handlers;
    query->phase = DEFERRED;
    if (verdict != IBT_CM_DEFER)
        answer(query, verdict == IBT_CM_NO_CHANNEL ? IBT_CM_SREP_NO_CHAN : IBT_CM_SREP_REJ, NULL, 0, 0);
}

static void step(void* owner)
{
    struct query* query = owner;
    if (query->phase == ASKING) {
        ask(query);
        return;
    }
    list_remove(&fabric.queries, query);
    ibt_cm_ud_event_t event = {.cm_type = IBT_CM_UD_EVENT_SIDR_REP,
                               .cm_priv_data = query->data,
                               .cm_priv_data_len = IBT_SIDR_REP_PRIV_DATA_SZ,
                               .cm_event.sidr_rep = query->reply};
    handler_begin();
    (void)query->handler(query->private, &event, NULL, NULL, 0);
    handler_end();
    host_free(query);
}

ibt_status_t ibt_ud_get_dqpn(ibt_ud_dest_attr_t* attr, ibt_execution_mode_t mode, ibt_ud_returns_t* returns)
{
    SLEEPS_AND_FALLIBLE(ibt_ud_get_dqpn);
    if (mode != IBT_NONBLOCKING || returns != NULL || attr->ud_cm_handler == NULL || attr->ud_pkey_ix != PKEY_INDEX ||
        attr->ud_priv_data_len > IBT_SIDR_REQ_PRIV_DATA_SZ)
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    struct query* query = host_alloc(sizeof *query);
    *query = (struct query){.service_id = attr->ud_sid,
                            .destination = attr->ud_addr->av_dgid,
                            .handler = attr->ud_cm_handler,
                            .private = attr->ud_cm_private,
                            .job = {.run = step, .owner = query}};
    bcopy(attr->ud_priv_data, query->data, attr->ud_priv_data_len);
    list_insert_tail(&fabric.queries, query);
    fabric.wire.service_id = query->service_id;
    if (fabric.lose_requests)
        answer(query, IBT_CM_SREP_TIMEOUT, NULL, 0, REQUEST_TIMEOUT_NS);
    else
        job_schedule(&query->job, 0);
    return IBT_SUCCESS;
}

static struct query* find(const void* id)
{
    FOR_EACH(struct query, query, &fabric.queries)
    {
        if (query == id)
            return query;
    }
    return NULL;
}

ibt_status_t ibt_cm_ud_proceed(void* id, ibt_channel_hdl_t channel, ibt_cm_status_t verdict,
                               ibt_redirect_info_t* redirect, void* data, ibt_priv_data_len_t bytes)
{
    SLEEPS_AND_FALLIBLE(ibt_cm_ud_proceed);
    if (bytes > IBT_SIDR_REP_PRIV_DATA_SZ || (verdict == IBT_CM_ACCEPT && !channel->is_datagram))
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    struct query* query;
    while ((query = find(id)) != NULL && query->phase == DECIDING)
        fabric_wait();
    if (query == NULL || query->phase != DEFERRED)
        return refuse(RULE_answered_twice, __func__, IBT_INVALID_PARAM);
    if (verdict == IBT_CM_ACCEPT) {
        query->reply.srep_remote_qpn = channel->number;
        query->reply.srep_remote_qkey = channel->qkey;
    }
    answer(query, verdict == IBT_CM_ACCEPT ? IBT_CM_SREP_CHAN_VALID : IBT_CM_SREP_REJ, data, bytes, 0);
    return IBT_SUCCESS;
}
