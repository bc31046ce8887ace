// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Listeners and connections: what we ask of rdma_cm. Its answers arrive in events.c.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>

enum { LAST_RECEIVE_POLL_MS = 2, LAST_RECEIVE_POLLS = 50 };

static bool is_iwarp(const struct os_ep* ep)
{
    return ep->device->info.transport == RP_TRANSPORT_IWARP;
}

static int milliseconds(uint64_t timeout_ns)
{
    const uint64_t rounded_up = timeout_ns / RP_MILLISECOND + 1;
    return rounded_up < INT_MAX ? (int)rounded_up : INT_MAX;
}

static bool set_type_of_service(struct verbs_link* link)
{
    uint8_t value = link->ep->type_of_service;
    return value == 0 || rdma_set_option(link->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &value, sizeof value) == 0;
}

static rp_status open_link(struct os_ep* ep, const struct rp_addr* addr, struct rdma_cm_id** id)
{
    const rp_status status = verbs_refuse_loopback(ep->instance->loop, addr);
    if (status != RP_OK)
        return status;
    struct verbs_link* link = verbs_ep_of(ep)->link;
    if (link == NULL) {
        link = verbs_ep_of(ep)->link = verbs_link_create(verbs_instance_of(ep->instance), ep);
        if (link == NULL)
            return verbs_fail(ep->instance->loop, "rdma_create_id", errno);
        if (!set_type_of_service(link))
            return verbs_status(errno);
    }
    *id = link->id;
    return RP_OK;
}

static void watch_removal(struct os_ep* ep)
{
    struct verbs_instance* instance = verbs_instance_of(ep->instance);
    pthread_mutex_lock(&instance->lock);
    verbs_watch_removal(instance, verbs_ep_of(ep)->link->id);
    pthread_mutex_unlock(&instance->lock);
}

static bool bind_id(struct rdma_cm_id* id, const struct rp_addr* local)
{
    int one_family_only = 1;
    struct sockaddr_storage native;
    rp_addr_to_sockaddr(local, &native);
    return rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &one_family_only, sizeof one_family_only) == 0 &&
           rdma_bind_addr(id, (struct sockaddr*)&native) == 0;
}

rp_status verbs_ep_bind(struct os_ep* ep)
{
    struct rdma_cm_id* id = NULL;
    const rp_status status = open_link(ep, &ep->local, &id);
    if (id == NULL)
        return status;
    if (!bind_id(id, &ep->local))
        return verbs_status(errno);
    ep->local.port = be16toh(rdma_get_src_port(id));
    watch_removal(ep);
    const bool is_on_iwarp = id->verbs != NULL && id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
    return ep->is_datagram && is_on_iwarp ? RP_E_UNSUPPORTED : RP_OK;
}

// On iWARP, rdma_cm drops an IPv4 request that reaches an IPv6 listener, so IPv4 gets a listener of its own.
static bool bind_ipv4_twin(struct os_ep* ep, struct verbs_link* link)
{
    struct verbs_link* twin = verbs_link_create(verbs_instance_of(ep->instance), ep);
    if (twin == NULL)
        return false;
    if (set_type_of_service(twin) && bind_id(twin->id, &(struct rp_addr){.family = RP_IPV4, .port = ep->local.port})) {
        link->ipv4_twin = twin;
        return true;
    }
    const int error = errno;
    verbs_link_free(twin);
    errno = error;
    return false;
}

rp_status verbs_ep_listen(struct os_ep* ep, uint32_t backlog)
{
    // The core keeps to the backlog. The kernel's own must not bite first: it drops a request without a proper answer.
    (void)backlog;
    struct verbs_link* link = verbs_ep_of(ep)->link;
    if (ep->local.family == RP_IPV6 && rpl_is_wildcard(&ep->local) && !ep->is_ipv6_only && link->ipv4_twin == NULL &&
        !bind_ipv4_twin(ep, link))
        return verbs_status(errno);
    for (; link != NULL; link = link->ipv4_twin) {
        if (rdma_listen(link->id, 0) != 0)
            return verbs_status(errno);
    }
    return RP_OK;
}

rp_status verbs_ep_resolve_addr(struct os_ep* ep, uint64_t timeout_ns)
{
    struct rdma_cm_id* id = NULL;
    const rp_status status = open_link(ep, &ep->peer, &id);
    if (id == NULL)
        return status;
    struct sockaddr_storage native;
    rp_addr_to_sockaddr(&ep->peer, &native);
    return rdma_resolve_addr(id, NULL, (struct sockaddr*)&native, milliseconds(timeout_ns)) == 0 ? RP_OK
                                                                                                 : verbs_status(errno);
}

rp_status verbs_ep_resolve_route(struct os_ep* ep, uint64_t timeout_ns)
{
    return rdma_resolve_route(verbs_ep_of(ep)->link->id, milliseconds(timeout_ns)) == 0 ? RP_OK : verbs_status(errno);
}

static void free_request(struct os_request* request)
{
    verbs_channel_put(((struct verbs_request*)request)->channel);
    free(request);
}

void verbs_request_reject(struct os_instance* instance, struct os_request* request, const struct os_hello* hello)
{
    (void)instance;
    struct rdma_cm_id* id = ((struct verbs_request*)request)->id;
    rdma_reject(id, hello->private_data, (uint8_t)hello->private_data_bytes);
    rdma_destroy_id(id);
    free_request(request);
}

// The kernel reports nothing about a request until it is accepted, so no event can find its id without a link.
rp_status verbs_ep_adopt(struct os_ep* ep, struct os_request* request)
{
    struct verbs_channel* channel = verbs_instance_of(ep->instance)->channel;
    const struct verbs_request* pending = (struct verbs_request*)request;
    struct verbs_link* link = calloc(1, sizeof *link);
    if (link == NULL || (pending->channel != channel && rdma_migrate_id(pending->id, channel->native) != 0)) {
        const rp_status status = verbs_fail(ep->instance->loop, "rdma_migrate_id", errno);
        free(link);
        verbs_request_reject(ep->instance, request, &(struct os_hello){0});
        return status;
    }
    *link = (struct verbs_link){.ep = ep, .id = pending->id, .is_passive = true};
    link->id->context = link;
    verbs_ep_of(ep)->link = link;
    free_request(request);
    watch_removal(ep);
    return RP_OK;
}

static void set_handshake(struct os_ep* ep, enum rpl_handshake handshake)
{
    struct verbs_instance* instance = verbs_instance_of(ep->instance);
    pthread_mutex_lock(&instance->lock);
    verbs_ep_of(ep)->link->handshake = handshake;
    pthread_mutex_unlock(&instance->lock);
}

static rp_status shake_hands(struct os_ep* ep, const struct os_hello* hello, const char* name,
                             int (*call)(struct rdma_cm_id*, struct rdma_conn_param*))
{
    struct rdma_conn_param parameters = {
        .private_data = hello->private_data,
        .private_data_len = (uint8_t)hello->private_data_bytes,
        .responder_resources = (uint8_t)hello->responder_resources,
        .initiator_depth = (uint8_t)hello->initiator_depth,
        .retry_count = rpl_retry_count(&ep->retry),
        .rnr_retry_count = RPL_RNR_RETRY_FOREVER,
        .srq = ep->srq != NULL,
        .qp_num = ep->qp_number,
    };
    set_handshake(ep, RPL_HANDSHAKE_PENDING);
    if (call(verbs_ep_of(ep)->link->id, &parameters) == 0)
        return RP_OK;
    const int error = errno;
    set_handshake(ep, RPL_HANDSHAKE_NONE);
    return verbs_handshake_failure(ep, name, error);
}

rp_status verbs_ep_connect(struct os_ep* ep, const struct os_hello* hello)
{
    if (verbs_device_of(ep->device)->quirks.connect_blocks)
        return shake_hands(ep, hello, "pthread_create", verbs_siw_connect);
    return shake_hands(ep, hello, "rdma_connect", rdma_connect);
}

rp_status verbs_ep_accept(struct os_ep* ep, const struct os_hello* hello)
{
    struct verbs_link* link = verbs_ep_of(ep)->link;
    if (!is_iwarp(ep) && !ep->is_datagram) {
        const int error = verbs_qp_start(link, hello->responder_resources, hello->initiator_depth);
        if (error != 0)
            return verbs_handshake_failure(ep, "ibv_modify_qp", error);
    }
    const rp_status status = shake_hands(ep, hello, "rdma_accept", rdma_accept);
    if (status == RP_OK && ep->is_datagram)
        core_ep_established(ep, NULL);
    return status;
}

// Reads the events itself, as the loop may not be turning. The wait is bounded because some devices never tell.
static void await_last_receive(struct os_ep* ep)
{
    struct verbs_instance* instance = verbs_instance_of(ep->instance);
    struct verbs_device* device = verbs_device_of(ep->device);
    for (int polls = 0; polls < LAST_RECEIVE_POLLS; ++polls) {
        pthread_mutex_lock(&instance->lock);
        verbs_read_async_events(device);
        const bool is_done = verbs_ep_of(ep)->link->has_last_receive;
        pthread_mutex_unlock(&instance->lock);
        if (is_done)
            return;
        poll(&(struct pollfd){.fd = device->context->async_fd, .events = POLLIN}, 1, LAST_RECEIVE_POLL_MS);
    }
}

// During an iWARP handshake, disconnecting and destroying both wait for the peer's application to answer.
static bool is_held_by_peer(const struct verbs_link* link)
{
    return link->handshake == RPL_HANDSHAKE_PENDING && is_iwarp(link->ep);
}

static void stop(struct os_ep* ep, bool has_begun, bool is_held)
{
    struct verbs_link* link = verbs_ep_of(ep)->link;
    // Each of these fails, harmlessly, if the peer or the device has gone first.
    if (link->is_passive && !has_begun)
        rdma_reject(link->id, NULL, 0);
    if (link->qp != NULL && (is_held || !has_begun || !is_iwarp(ep)))
        ibv_modify_qp(link->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    if (has_begun && !is_held && !ep->is_datagram) // on iWARP this stops the queue pair too
        rdma_disconnect(link->id);
    if (link->qp != NULL && ep->srq != NULL && has_begun && !is_iwarp(ep) &&
        !verbs_device_of(ep->device)->quirks.no_last_wqe_event)
        await_last_receive(ep);
}

void verbs_ep_stop(struct os_ep* ep)
{
    struct verbs_instance* instance = verbs_instance_of(ep->instance);
    struct verbs_ep* state = verbs_ep_of(ep);
    if (state->link == NULL) {
        core_ep_stopped(ep);
        return;
    }
    pthread_mutex_lock(&instance->lock);
    state->link->state = VERBS_STOPPED;
    verbs_siw_cancel_connect(state->link);
    const bool has_begun = state->link->handshake != RPL_HANDSHAKE_NONE;
    const bool is_held = is_held_by_peer(state->link);
    const bool has_stream = state->stream.ep != NULL;
    if (has_stream)
        verbs_stream_stop(&state->stream);
    pthread_mutex_unlock(&instance->lock);
    if (has_stream)
        return;
    stop(ep, has_begun, is_held);
    core_ep_stopped(ep);
}

// An orphan's queue pair is stopped, so it touches no memory. The event that ends its handshake frees it.
void verbs_ep_close(struct os_ep* ep)
{
    struct verbs_instance* instance = verbs_instance_of(ep->instance);
    struct verbs_link* link = verbs_ep_of(ep)->link;
    if (link == NULL)
        return;
    if (verbs_ep_of(ep)->domain.set != NULL) {
        verbs_exposures_close(&verbs_ep_of(ep)->exposures);
        verbs_domain_close(&verbs_ep_of(ep)->domain);
    }
    pthread_mutex_lock(&instance->lock);
    const bool is_held = is_held_by_peer(link);
    struct verbs_link* twin = link->ipv4_twin;
    for (struct verbs_link* each = link; each != NULL; each = each->ipv4_twin) {
        each->state = is_held ? VERBS_ORPHAN : VERBS_DYING;
        each->ep = NULL;
    }
    if (is_held)
        LIST_INSERT_HEAD(&instance->unowned, link, entry);
    pthread_mutex_unlock(&instance->lock);
    if (!is_held)
        verbs_link_free(link);
    if (twin != NULL)
        verbs_link_free(twin);
}
