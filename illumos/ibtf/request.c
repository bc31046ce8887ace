// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The passive side: a connection request, from its arrival to its one answer.
//
// The handler always defers, since only the loop can decide. Until ibt_cm_proceed the CM keeps the request, whatever
// the peer does, and its HCA cannot detach.
#include "illumos/ibtf/ibtf.h"

// A little longer than the core leaves a request unanswered.
enum { ANSWER_TIME_US = 32 * 1000 * 1000 };

struct arrival {
    struct os_request request;
    struct ibtf_request pending;
};

static struct ibtf_request* pending_of(struct os_request* request)
{
    return &((struct arrival*)request)->pending;
}

// In a request the depths are the sender's own. The source port is in network order as Linux and sol_ofs send it;
// rpcib sends something else there, so it is only ever displayed.
static bool parse(const struct ibtf_service* service, ibt_cm_event_t* event, struct os_request* request)
{
    ibt_ip_cm_info_t header;
    if (ibt_get_ip_data(event->cm_priv_data_len, event->cm_priv_data, &header) != IBT_SUCCESS)
        return false;
    ibtf_from_ip(&header.dst_addr, ibtf_service_port(service), &request->local);
    ibtf_from_ip(&header.src_addr, ntohs(header.src_port), &request->peer);

    struct os_hello* hello = &request->hello;
    hello->responder_resources = event->cm_event.req.req_rdma_ra_in;
    hello->initiator_depth = event->cm_event.req.req_rdma_ra_out;
    hello->private_data_bytes = event->cm_priv_data_len - IBT_IP_HDR_PRIV_DATA_SZ;
    bcopy((uint8_t*)event->cm_priv_data + IBT_IP_HDR_PRIV_DATA_SZ, hello->private_data, hello->private_data_bytes);
    return true;
}

static bool deliver(struct ibtf_service* service, const ibt_cm_event_t* event, struct os_request* request)
{
    mutex_enter(&ibtf_lock);
    struct ibtf_hca* hca = ibtf_hca_by_guid(event->cm_event.req.req_hca_guid);
    struct os_ep* listener = hca != NULL && hca->id != 0 ? ibtf_find_listener(service, &request->local) : NULL;
    if (listener != NULL) {
        ++hca->holds;
        request->device_id = hca->id;
        *pending_of(request) = (struct ibtf_request){event->cm_session_id, hca, event->cm_event.req.req_prim_hca_port};
        core_ep_request(listener, request);
    }
    mutex_exit(&ibtf_lock);
    return listener != NULL;
}

ibt_cm_status_t ibtf_request_arrived(struct ibtf_service* service, ibt_cm_event_t* event)
{
    struct os_request* request = kmem_zalloc(sizeof(struct arrival), KM_NOSLEEP);
    if (request == NULL)
        return IBT_CM_NO_RESOURCE;
    if (parse(service, event, request)) {
        // If this fails, the peer merely gives up sooner.
        (void)ibt_cm_delay(IBT_CM_DELAY_REQ, event->cm_session_id, ANSWER_TIME_US, NULL, 0);
        if (deliver(service, event, request))
            return IBT_CM_DEFER;
    }
    kmem_free(request, sizeof(struct arrival));
    return IBT_CM_NO_CHANNEL;
}

// `reply` is copied whatever the verdict, so it is never null.
static ibt_status_t answer(struct ibtf_request* pending, ibt_cm_status_t verdict, ibt_cm_proceed_reply_t* reply,
                           const struct os_hello* hello)
{
    void* data = hello != NULL ? (void*)hello->private_data : NULL;
    const ibt_priv_data_len_t bytes = hello != NULL ? (ibt_priv_data_len_t)hello->private_data_bytes : 0;
    ibt_status_t status;
    IBTF_RETRY(status, ibt_cm_proceed(IBT_CM_EVENT_REQ_RCV, pending->session, verdict, reply, data, bytes));
    pending->session = NULL;
    mutex_enter(&ibtf_lock);
    ibtf_hca_release(pending->hca);
    mutex_exit(&ibtf_lock);
    return status;
}

static void reject(struct ibtf_request* pending, const struct os_hello* hello)
{
    ibt_cm_proceed_reply_t reply;
    bzero(&reply, sizeof reply);
    (void)answer(pending, IBT_CM_REJECT, &reply, hello);
}

void ibtf_request_reject(struct os_instance* instance, struct os_request* request, const struct os_hello* hello)
{
    reject(pending_of(request), hello);
    kmem_free(request, sizeof(struct arrival));
}

rp_status ibtf_adopt(struct os_ep* ep, struct os_request* request)
{
    struct ibtf_ep* state = ep->state;
    state->passive = true;
    state->request = *pending_of(request);
    kmem_free(request, sizeof(struct arrival));
    return RP_OK;
}

void ibtf_request_drop(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    if (state->request.session != NULL)
        reject(&state->request, NULL);
}

rp_status ibtf_accept(struct os_ep* ep, const struct os_hello* hello)
{
    struct ibtf_ep* state = ep->state;
    ibt_cm_proceed_reply_t reply;
    bzero(&reply, sizeof reply);
    reply.rep.cm_channel = state->channel;
    reply.rep.cm_rdma_ra_in = (uint8_t)hello->responder_resources;
    reply.rep.cm_rdma_ra_out = (uint8_t)hello->initiator_depth;
    reply.rep.cm_rnr_retry_cnt = ibtf_rnr_retries(ep);

    ibtf_set_link(state, IBTF_OPENING);
    const ibt_status_t status = answer(&state->request, IBT_CM_ACCEPT, &reply, hello);
    if (status != IBT_SUCCESS)
        ibtf_set_link(state, IBTF_UNUSED);
    return ibtf_status(ep->instance, "ibt_cm_proceed", status);
}
