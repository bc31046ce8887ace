// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reading rdma_cm's events. This gathers what only librdmacm can tell, and linux/common says what an event means.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

_Static_assert((int)RPL_CM_TIMEWAIT_EXIT == RDMA_CM_EVENT_TIMEWAIT_EXIT && IBV_WC_RESP_TIMEOUT_ERR == 20 &&
                   IBV_WR_SEND_WITH_INV == 9 && IBV_EVENT_QP_ACCESS_ERR == 3,
               "linux/common has these numbers by heart");

// A datagram's parameters start with the same private data. The loop may not have opened the device yet.
static struct rpl_cm_event translate(const struct verbs_link* link, const struct rdma_cm_event* native)
{
    struct ibv_context* context = native->id->verbs;
    struct rpl_cm_event event = {
        .type = (enum rpl_cm_event_type)native->event,
        .status = native->status,
        .private_data = native->param.conn.private_data,
        .private_data_bytes = native->param.conn.private_data_len,
        .responder_resources = native->param.conn.responder_resources,
        .initiator_depth = native->param.conn.initiator_depth,
        .is_passive = link->is_passive,
        .is_datagram = native->id->qp_type == IBV_QPT_UD,
        .is_iwarp = context != NULL && context->device->transport_type == IBV_TRANSPORT_IWARP,
        .device_id = context != NULL ? verbs_device_id(context->device) : 0,
    };
    struct ibv_device_attr limits;
    if (event.is_iwarp && ibv_query_device(context, &limits) == 0) {
        event.quirks = rpl_quirks_of(0, limits.vendor_id);
        event.max_responder_resources = limits.max_qp_rd_atom;
        event.max_initiator_depth = limits.max_qp_init_rd_atom;
    }
    return event;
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

static void on_request(struct verbs_instance* instance, struct os_ep* listener, struct rdma_cm_id* id,
                       const struct rpl_cm_event* event)
{
    struct verbs_request* pending = listener != NULL ? calloc(1, sizeof *pending) : NULL;
    if (pending == NULL) {
        rdma_reject(id, NULL, 0);
        rdma_destroy_id(id);
        return;
    }
    id->context = NULL;
    pending->id = id;
    pending->channel = instance->channel;
    atomic_fetch_add(&instance->channel->references, 1);

    struct os_request* request = &pending->base;
    request->device_id = event->device_id;
    posix_from_sockaddr(rdma_get_local_addr(id), &request->local);
    posix_from_sockaddr(rdma_get_peer_addr(id), &request->peer);
    rpl_cm_read_hello(event, &request->hello);
    read_paths(&id->route, &request->paths);
    verbs_watch_removal(instance, id);
    core_ep_request(listener, request);
}

// Sends the last message of InfiniBand's handshake. Returns 0 or an errno.
static int confirm_reply(struct verbs_link* link)
{
    const struct rp_device_info* limits = &link->ep->device->info;
    const int error = verbs_qp_start(link, limits->max_responder_resources, limits->max_initiator_depth);
    return error != 0 || rdma_establish(link->id) == 0 ? error : errno;
}

static void on_endpoint_event(struct verbs_instance* instance, struct verbs_link* link,
                              const struct rdma_cm_event* native, struct rpl_cm_event* event)
{
    struct os_ep* ep = link->ep;
    const char* cause = NULL;
    switch (event->type) {
    case RPL_CM_ADDR_RESOLVED:
        posix_from_sockaddr(rdma_get_local_addr(link->id), &ep->local);
        verbs_watch_removal(instance, link->id);
        break;
    case RPL_CM_ROUTE_RESOLVED:
        read_paths(&link->id->route, &ep->paths);
        break;
    case RPL_CM_CONNECT_RESPONSE:
        event->status = -confirm_reply(link);
        if (event->status != 0 && event->status != -EINVAL)
            core_ep_ended(ep, verbs_fail(instance->loop, "ibv_modify_qp", -event->status), NULL);
        break;
    case RPL_CM_ESTABLISHED:
        if (ep->is_datagram)
            verbs_read_destination(link, &native->param.ud, &ep->destination);
        verbs_siw_finish_connect(link);
        if (verbs_device_of(ep->device)->quirks.uses_host_tcp)
            verbs_stream_watch(ep);
        break;
    case RPL_CM_MULTICAST_JOIN:
    case RPL_CM_MULTICAST_ERROR:
        verbs_on_membership_event(link, native);
        break;
    case RPL_CM_DISCONNECTED: // iWARP closes after a fault too. The fault was queued first, and the first cause counts.
        verbs_read_async_events(verbs_device_of(ep->device));
        break;
    default:
        break;
    }
    const rp_status failure = rpl_cm_report(ep, event, &cause);
    if (cause != NULL)
        rp_loop_note(instance->loop, failure, cause);
}

static void handle_cm_event(struct verbs_instance* instance, struct rdma_cm_event* native)
{
    struct verbs_link* link = native->id->context;
    if (link == NULL) {
        rdma_ack_cm_event(native);
        return;
    }
    struct rpl_cm_event event = translate(link, native);
    const bool is_outcome = rpl_cm_is_outcome(event.type);
    if (is_outcome && link->handshake == RPL_HANDSHAKE_PENDING)
        link->handshake = RPL_HANDSHAKE_OVER;
    if (event.type == RPL_CM_DEVICE_REMOVAL)
        verbs_on_removal(instance, native->id->verbs);
    if (event.type == RPL_CM_CONNECT_REQUEST)
        on_request(instance, link->ep, native->id, &event);
    else if (link->state == VERBS_LIVE)
        on_endpoint_event(instance, link, native, &event);

    const bool has_served = is_outcome && (link->state == VERBS_SENTINEL || link->state == VERBS_ORPHAN);
    rdma_ack_cm_event(native);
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
    for (int count = 0; count < VERBS_EVENT_BUDGET && rdma_get_cm_event(instance->channel->native, &event) == 0;
         ++count)
        handle_cm_event(instance, event);
    pthread_mutex_unlock(&instance->lock);
}
