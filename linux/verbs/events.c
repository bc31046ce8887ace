// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Turns rdma_cm's events, completion events and asynchronous events into upcalls, with one meaning for each failure.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

enum { EVENT_BUDGET = 32 };

// InfiniBand's reasons for a REJ.
enum { REJECT_TIMEOUT = 4, REJECT_NO_SERVICE = 8, REJECT_STALE = 10, REJECT_BY_CONSUMER = 28 };
// The status in a SIDR reply when the application said no.
enum { SIDR_REJECTED = 2 };

// Gives the peer's own depths. For any that the event lacks, `hello` keeps what it has.
static void read_hello(const struct rdma_cm_event* event, enum verbs_depths depths, struct os_hello* hello)
{
    const struct rdma_conn_param* said = &event->param.conn;
    if (event->id->qp_type == IBV_QPT_UD) { // its parameters start with the same private data, and have no depths
        hello->responder_resources = hello->initiator_depth = 0;
    } else if (depths != VERBS_DEPTHS_ABSENT) {
        const bool is_crossed = depths == VERBS_DEPTHS_CROSSED;
        hello->responder_resources = is_crossed ? said->responder_resources : said->initiator_depth;
        hello->initiator_depth = is_crossed ? said->initiator_depth : said->responder_resources;
    }
    hello->private_data_bytes = said->private_data != NULL ? said->private_data_len : 0;
    if (hello->private_data_bytes != 0)
        memcpy(hello->private_data, said->private_data, hello->private_data_bytes);
}

// The loop may not have opened the request's device yet.
static void read_request(const struct rdma_cm_event* event, struct os_hello* hello)
{
    struct ibv_context* context = event->id->verbs;
    struct ibv_device_attr limits;
    enum verbs_depths depths = VERBS_DEPTHS_USUAL;
    if (context->device->transport_type == IBV_TRANSPORT_IWARP && ibv_query_device(context, &limits) == 0) {
        depths = verbs_quirks_of(context->device, &limits).request_depths;
        hello->responder_resources = limits.max_qp_init_rd_atom;
        hello->initiator_depth = limits.max_qp_rd_atom;
    }
    read_hello(event, depths, hello);
}

static void read_reply(const struct os_ep* ep, const struct rdma_cm_event* event, struct os_hello* hello)
{
    hello->responder_resources = ep->device->info.max_initiator_depth;
    hello->initiator_depth = ep->device->info.max_responder_resources;
    read_hello(event, verbs_device_of(ep->device)->quirks.reply_depths, hello);
}

static void read_paths(const struct rdma_route* route, struct os_paths* paths)
{
    paths->count = route->path_rec != NULL ? verbs_min(route->num_paths, 2) : 0;
    for (uint32_t index = 0; index < paths->count; ++index) {
        const struct ibv_sa_path_rec* record = &route->path_rec[index];
        struct rp_cm_path* path = &paths->path[index];
        *path = (struct rp_cm_path){.mtu_bytes = verbs_mtu_bytes(record->mtu),
                                    .flow_label = be32toh(record->flow_label),
                                    .local_lid = be16toh(record->slid),
                                    .peer_lid = be16toh(record->dlid),
                                    .pkey = be16toh(record->pkey),
                                    .service_level = record->sl,
                                    .traffic_class = record->traffic_class,
                                    .hop_limit = record->hop_limit};
        memcpy(path->local_gid, &record->sgid, sizeof path->local_gid);
        memcpy(path->peer_gid, &record->dgid, sizeof path->peer_gid);
    }
}

static void on_request(struct verbs_instance* instance, struct os_ep* listener, const struct rdma_cm_event* event)
{
    struct verbs_request* pending = listener != NULL ? calloc(1, sizeof *pending) : NULL;
    if (pending == NULL) {
        rdma_reject(event->id, NULL, 0);
        rdma_destroy_id(event->id);
        return;
    }
    event->id->context = NULL;
    pending->id = event->id;
    pending->channel = instance->channel;
    atomic_fetch_add(&instance->channel->references, 1);

    struct os_request* request = &pending->base;
    request->device_id = verbs_device_id(event->id->verbs->device);
    posix_from_sockaddr(rdma_get_local_addr(event->id), &request->local);
    posix_from_sockaddr(rdma_get_peer_addr(event->id), &request->peer);
    read_request(event, &request->hello);
    read_paths(&event->id->route, &request->paths);
    verbs_watch_removal(instance, event->id);
    core_ep_request(listener, request);
}

static void on_reply(struct verbs_link* link, const struct rdma_cm_event* event)
{
    const struct rp_device_info* limits = &link->ep->device->info;
    int error = verbs_qp_start(link, limits->max_responder_resources, limits->max_initiator_depth);
    if (error == 0 && rdma_establish(link->id) != 0)
        error = errno;
    struct os_hello hello;
    read_reply(link->ep, event, &hello);
    if (error == 0)
        core_ep_established(link->ep, &hello);
    else if (error == EINVAL) // the peer has withdrawn its reply
        core_ep_ended(link->ep, RP_E_PEER_CLOSED, NULL);
    else
        core_ep_ended(link->ep, verbs_fail(link->ep->instance->loop, "ibv_modify_qp", error), NULL);
}

static rp_status iwarp_rejection(const struct os_ep* ep, const struct rdma_cm_event* event)
{
    const enum verbs_reset reset = verbs_device_of(ep->device)->quirks.reset;
    if (reset == VERBS_RESET_IS_REFUSAL)
        return event->status == -ECONNRESET ? RP_E_REFUSED : RP_E_REJECTED;
    if (event->status == -ECONNREFUSED)
        return rp_loop_note(ep->instance->loop, RP_E_PROTOCOL, "the peer wants MPA options that the device lacks");
    return reset == VERBS_RESET_IS_REJECTION || event->param.conn.private_data_len != 0 ? RP_E_REJECTED : RP_E_REFUSED;
}

static rp_status rejection(const struct verbs_link* link, const struct rdma_cm_event* event)
{
    if (link->is_passive)
        return RP_E_PEER_CLOSED;
    if (link->ep->is_datagram)
        return event->status == SIDR_REJECTED ? RP_E_REJECTED : RP_E_REFUSED;
    if (link->ep->device->info.transport == RP_TRANSPORT_IWARP)
        return iwarp_rejection(link->ep, event);
    switch (event->status) {
    case REJECT_BY_CONSUMER:
        return RP_E_REJECTED;
    case REJECT_NO_SERVICE:
        return RP_E_REFUSED;
    case REJECT_TIMEOUT:
        return RP_E_TIMEOUT;
    case REJECT_STALE:
        return rp_loop_note(link->ep->instance->loop, RP_E_CONNECTION_LOST, "the peer still holds an old connection");
    default:
        return rp_loop_note(link->ep->instance->loop, RP_E_PROTOCOL, "the peer's connection manager sent a REJ");
    }
}

static void on_rejected(struct verbs_link* link, const struct rdma_cm_event* event)
{
    struct os_hello hello;
    read_reply(link->ep, event, &hello);
    const rp_status status = rejection(link, event);
    core_ep_ended(link->ep, status, status == RP_E_REJECTED ? &hello : NULL);
}

static rp_status connect_error(int error)
{
    switch (error) {
    case EINVAL: // siw and erdma: a reply that is cut short or not MPA
    case EIO:    // cxgb4 and erdma: any other failure of TCP
        return RP_E_CONNECTION_LOST;
    case EBUSY: // qedr
        return RP_E_TIMEOUT;
    case EPROTO: // cxgb4: a reply that is not MPA
        return RP_E_PROTOCOL;
    default:
        return verbs_status(error);
    }
}

static void on_established(struct verbs_link* link, const struct rdma_cm_event* event)
{
    struct os_hello hello;
    read_reply(link->ep, event, &hello);
    if (link->ep->is_datagram)
        verbs_read_destination(link, &event->param.ud, &link->ep->destination);
    verbs_dial_finish(link);
    if (verbs_device_of(link->ep->device)->quirks.is_siw && !link->has_stopped)
        verbs_stream_watch(link->ep);
    core_ep_established(link->ep, link->is_passive ? NULL : &hello);
}

static void on_endpoint_event(struct verbs_instance* instance, struct verbs_link* link,
                              const struct rdma_cm_event* event)
{
    struct os_ep* ep = link->ep;
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        posix_from_sockaddr(rdma_get_local_addr(link->id), &ep->local);
        verbs_watch_removal(instance, link->id);
        core_ep_resolved(ep, verbs_device_id(link->id->verbs->device));
        break;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        read_paths(&link->id->route, &ep->paths);
        core_ep_routed(ep);
        break;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        on_reply(link, event);
        break;
    case RDMA_CM_EVENT_ESTABLISHED:
        on_established(link, event);
        break;
    case RDMA_CM_EVENT_REJECTED:
        on_rejected(link, event);
        break;
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        // librdmacm gives -1 when its own query about the new address fails.
        core_ep_ended(ep, event->status < -1 ? verbs_status(-event->status) : RP_E_UNREACHABLE, NULL);
        break;
    case RDMA_CM_EVENT_UNREACHABLE:
        if (event->status > 0) // a SIDR reply that says no
            on_rejected(link, event);
        else
            core_ep_ended(ep, event->status == -ETIMEDOUT ? RP_E_TIMEOUT : RP_E_UNREACHABLE, NULL);
        break;
    case RDMA_CM_EVENT_ADDR_CHANGE:
        core_ep_address_changed(ep);
        break;
    case RDMA_CM_EVENT_MULTICAST_JOIN:
    case RDMA_CM_EVENT_MULTICAST_ERROR:
        verbs_on_membership_event(link, event);
        break;
    case RDMA_CM_EVENT_CONNECT_ERROR:
        core_ep_ended(ep, connect_error(-event->status), NULL);
        break;
    case RDMA_CM_EVENT_DISCONNECTED:
        // iWARP closes after a fault too. The fault was queued first, and the first cause counts.
        verbs_read_async_events(verbs_device_of(ep->device));
        core_ep_ended(ep, event->status == 0 ? RP_E_PEER_CLOSED : RP_E_CONNECTION_LOST, NULL);
        break;
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        core_ep_ended(ep, RP_E_DEVICE_REMOVED, NULL);
        break;
    default:
        break;
    }
}

static bool is_only_advice(enum rdma_cm_event_type type)
{
    return type == RDMA_CM_EVENT_ADDR_CHANGE || type == RDMA_CM_EVENT_TIMEWAIT_EXIT;
}

static void handle_cm_event(struct verbs_instance* instance, struct rdma_cm_event* event)
{
    struct verbs_link* link = event->id->context;
    if (link == NULL) {
        rdma_ack_cm_event(event);
        return;
    }
    const bool is_decisive = !is_only_advice(event->event);
    if (is_decisive)
        link->is_handshaking = false;
    if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
        verbs_on_removal(instance, event->id->verbs);
    if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
        on_request(instance, link->ep, event);
    else if (link->role == VERBS_ENDPOINT)
        on_endpoint_event(instance, link, event);

    const bool has_served = is_decisive && (link->role == VERBS_SENTINEL || link->role == VERBS_ORPHAN);
    rdma_ack_cm_event(event);
    if (has_served) {
        LIST_REMOVE(link, entry);
        verbs_link_free(link);
    }
}

void verbs_cm_ready(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct verbs_instance* instance = VERBS_INSTANCE_OF(watch, cm_watch);
    struct rdma_cm_event* event = NULL;
    pthread_mutex_lock(&instance->lock);
    for (int count = 0; count < EVENT_BUDGET && rdma_get_cm_event(instance->channel->native, &event) == 0; ++count)
        handle_cm_event(instance, event);
    pthread_mutex_unlock(&instance->lock);
}

// One read for each wake-up; if another queue has fired too, the descriptor stays readable.
void verbs_read_completion_events(struct verbs_device* device)
{
    struct ibv_cq* cq = NULL;
    void* owner = NULL;
    if (ibv_get_cq_event(device->completions, &cq, &owner) != 0)
        return;
    core_cq_ready(owner);
    ibv_ack_cq_events(cq, 1);
}

static void on_qp_fault(const struct ibv_qp* qp, rp_status status)
{
    const struct verbs_link* link = qp->qp_context;
    if (link->role == VERBS_ENDPOINT)
        core_ep_ended(link->ep, status, NULL);
}

// A failed completion queue or shared receive queue is followed by IBV_EVENT_QP_FATAL for each of its users.
static void handle_async_event(struct verbs_device* device, const struct ibv_async_event* event)
{
    struct verbs_link* link = NULL;
    switch (event->event_type) {
    case IBV_EVENT_QP_ACCESS_ERR:
        on_qp_fault(event->element.qp, RP_E_BAD_KEY);
        break;
    case IBV_EVENT_QP_REQ_ERR:
        on_qp_fault(event->element.qp, RP_E_PROTOCOL);
        break;
    case IBV_EVENT_QP_FATAL:
        on_qp_fault(event->element.qp, RP_E_CONNECTION_LOST);
        break;
    case IBV_EVENT_COMM_EST: // data has overtaken the last message of the handshake
        link = event->element.qp->qp_context;
        if (link->role == VERBS_ENDPOINT)
            rdma_notify(link->id, IBV_EVENT_COMM_EST);
        break;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        link = event->element.qp->qp_context;
        link->has_last_receive = true;
        break;
    case IBV_EVENT_DEVICE_FATAL:
        core_device_removed(device->owner);
        break;
    default:
        break;
    }
}

void verbs_read_async_events(struct verbs_device* device)
{
    struct ibv_async_event event;
    for (int count = 0; count < EVENT_BUDGET && ibv_get_async_event(device->context, &event) == 0; ++count) {
        handle_async_event(device, &event);
        ibv_ack_async_event(&event);
    }
}

void verbs_devices_ready(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct verbs_instance* instance = VERBS_INSTANCE_OF(watch, device_watch);
    struct epoll_event events[EVENT_BUDGET];
    pthread_mutex_lock(&instance->lock);
    const int count = epoll_wait(watch->fd, events, EVENT_BUDGET, 0);
    for (int index = 0; index < count; ++index) {
        const struct verbs_source* source = events[index].data.ptr;
        source->read(source->device);
    }
    pthread_mutex_unlock(&instance->lock);
}
