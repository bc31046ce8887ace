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

// The source port is in network order as Linux and sol_ofs send it. rpcib sends something else there, so it is only
// ever displayed.
static bool parse(const struct ibtf_service* service, void* data, ibt_priv_data_len_t bytes, struct os_request* request)
{
    if (service->port == 0) {
        ibtf_keep_data(&request->hello, data, bytes);
        return true;
    }
    ibt_ip_cm_info_t header;
    if (ibt_get_ip_data(bytes, data, &header) != IBT_SUCCESS)
        return false;
    ibtf_from_ip(&header.dst_addr, service->port, &request->local);
    ibtf_from_ip(&header.src_addr, ntohs(header.src_port), &request->peer);
    ibtf_keep_data(&request->hello, (uint8_t*)data + IBT_IP_HDR_PRIV_DATA_SZ, bytes - IBT_IP_HDR_PRIV_DATA_SZ);
    return true;
}

// With ibtf_lock.
static struct os_ep* find_listener(struct ibtf_service* service, const struct rp_addr* local)
{
    struct ibtf_ep* member = list_head(&service->members);
    while (member != NULL && !(member->listening && (service->port == 0 || ibtf_covers(member, local))))
        member = list_next(&service->members, member);
    return member != NULL ? member->owner : NULL;
}

// `event` is null for a datagram query, which names no path.
static bool deliver(struct ibtf_service* service, ib_guid_t guid, const ibt_cm_event_t* event, struct arrival* arrival)
{
    struct os_request* request = &arrival->request;
    mutex_enter(&ibtf_lock);
    struct ibtf_hca* hca = ibtf_hca_by_guid(guid);
    struct os_ep* listener = hca != NULL && hca->id != 0 ? find_listener(service, &request->local) : NULL;
    if (listener != NULL) {
        ++hca->holds;
        arrival->pending.hca = hca;
        request->device_id = hca->id;
        if (event != NULL) {
            const ibt_cm_req_rcv_t* req = &event->cm_event.req;
            ibtf_add_path(&request->paths, hca, req->req_prim_hca_port, req->req_pkey, &req->req_prim_addr);
            ibtf_add_path(&request->paths, hca, req->req_alt_hca_port, req->req_pkey, &req->req_alt_addr);
        }
        core_ep_request(listener, request);
    }
    mutex_exit(&ibtf_lock);
    return listener != NULL;
}

// In a request the depths are the sender's own.
ibt_cm_status_t ibtf_request_arrived(struct ibtf_service* service, ibt_cm_event_t* event)
{
    const ibt_cm_req_rcv_t* req = &event->cm_event.req;
    struct arrival* arrival = kmem_zalloc(sizeof *arrival, KM_NOSLEEP);
    if (arrival == NULL)
        return IBT_CM_NO_RESOURCE;
    arrival->pending =
        (struct ibtf_request){.session = event->cm_session_id, .port = req->req_prim_hca_port, .pkey = req->req_pkey};
    arrival->request.hello.responder_resources = req->req_rdma_ra_in;
    arrival->request.hello.initiator_depth = req->req_rdma_ra_out;
    // The event lacks the MTU, and this call has it only while the handler runs.
    ibt_ofuvcm_req_data_t more;
    if (ibt_ofuvcm_get_req_data(event->cm_session_id, &more) == IBT_SUCCESS &&
        parse(service, event->cm_priv_data, event->cm_priv_data_len, &arrival->request)) {
        struct rp_cm_path* paths = arrival->request.paths.path;
        paths[0].mtu_bytes = paths[1].mtu_bytes = ibtf_mtu_bytes(more.req_path_mtu);
        // If this fails, the peer merely gives up sooner.
        (void)ibt_cm_delay(IBT_CM_DELAY_REQ, event->cm_session_id, ANSWER_TIME_US, NULL, 0);
        if (deliver(service, req->req_hca_guid, event, arrival))
            return IBT_CM_DEFER;
    }
    kmem_free(arrival, sizeof *arrival);
    return IBT_CM_NO_CHANNEL;
}

// Here IBT_CM_NO_RESOURCE would reach the peer as the application's refusal.
ibt_cm_status_t ibtf_query_arrived(void* service, ibt_cm_ud_event_t* event, ibt_cm_ud_return_args_t* reply,
                                   void* reply_data, ibt_priv_data_len_t reply_room)
{
    const ibt_cm_sidr_req_t* req = &event->cm_event.sidr_req;
    struct arrival* arrival = kmem_zalloc(sizeof *arrival, KM_NOSLEEP);
    if (arrival == NULL)
        return IBT_CM_NO_CHANNEL;
    arrival->pending = (struct ibtf_request){
        .session = event->cm_session_id, .port = req->sreq_hca_port, .pkey = req->sreq_pkey, .is_datagram = true};
    if (parse(service, event->cm_priv_data, event->cm_priv_data_len, &arrival->request) &&
        deliver(service, req->sreq_hca_guid, NULL, arrival))
        return IBT_CM_DEFER;
    kmem_free(arrival, sizeof *arrival);
    return IBT_CM_NO_CHANNEL;
}

// `reply` is copied whatever the verdict, so it is never null.
static ibt_status_t answer(struct ibtf_request* pending, ibt_cm_status_t verdict, ibt_cm_proceed_reply_t* reply,
                           const struct os_hello* hello)
{
    void* data = hello != NULL ? (void*)hello->private_data : NULL;
    const ibt_priv_data_len_t bytes = hello != NULL ? (ibt_priv_data_len_t)hello->private_data_bytes : 0;
    ibt_status_t status;
    if (pending->is_datagram)
        IBTF_RETRY(status, ibt_cm_ud_proceed(pending->session, reply->rep.cm_channel, verdict, NULL, data, bytes));
    else
        IBTF_RETRY(status, ibt_cm_proceed(IBT_CM_EVENT_REQ_RCV, pending->session, verdict, reply, data, bytes));
    // A refused accept leaves the request open, for ibtf_request_drop.
    if (status != IBT_SUCCESS && verdict == IBT_CM_ACCEPT)
        return status;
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
    state->port = state->request.port;
    state->pkey = state->request.pkey;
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
    reply.rep.cm_rnr_retry_cnt = IBTF_PEER_RNR_RETRIES;

    if (ep->is_datagram) {
        const rp_status answered =
            ibtf_status(ep->instance, "ibt_cm_ud_proceed", answer(&state->request, IBT_CM_ACCEPT, &reply, hello));
        if (answered == RP_OK)
            core_ep_established(ep, NULL);
        return answered;
    }
    ibtf_set_cm_state(state, IBTF_OPENING);
    const ibt_status_t status = answer(&state->request, IBT_CM_ACCEPT, &reply, hello);
    if (status != IBT_SUCCESS)
        ibtf_set_cm_state(state, IBTF_UNUSED);
    return ibtf_status(ep->instance, "ibt_cm_proceed", status);
}
