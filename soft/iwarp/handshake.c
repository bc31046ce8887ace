// SPDX-License-Identifier: MIT OR GPL-2.0-only
// MPA's exchange of request and reply, from either side. The core keeps the time limits.
#include "soft/iwarp/driver.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>

static bool wants_crc(const struct os_ep* ep)
{
    const enum rp_crc crc = ep->instance->crc;
    return crc == RP_CRC_ON || (crc == RP_CRC_AUTO && !iwarp_is_loopback(&ep->peer));
}

static rp_status dial(struct iwarp_endpoint* endpoint, uint8_t revision);

// A responder that knows only revision 1 closes on any other (RFC 5044, 7.1). The reset frees our port at once.
static void redial(struct iwarp_endpoint* endpoint)
{
    iwarp_close(iwarp_loop_of(endpoint), &endpoint->socket, IWARP_RESET);
    endpoint->state = IWARP_IDLE;
    rp_status status = endpoint->keeps_port ? iwarp_bind(endpoint->ep) : RP_OK;
    if (status == RP_OK)
        status = dial(endpoint, 1);
    if (status != RP_OK)
        iwarp_end(endpoint, status, NULL);
}

static void establish(struct iwarp_endpoint* endpoint, const struct iwarp_mpa* reply, const struct os_hello* param)
{
    iwarp_free_dial(endpoint);
    const struct iwarp_terms terms = iwarp_mpa_terms(&endpoint->request, reply, false);
    const rp_status status = iwarp_start_stream(endpoint, &terms);
    if (status != RP_OK)
        iwarp_end(endpoint, status, NULL);
    else if (terms.mismatch != IWARP_MATCHED)
        iwarp_end_with_fault(endpoint);
    else
        core_ep_established(endpoint->ep, param);
}

static void on_reply(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_endpoint* endpoint = (struct iwarp_endpoint*)watch;
    struct iwarp_frame* frame = &endpoint->dial->reply;
    struct iwarp_mpa reply;
    struct os_hello param;
    const struct iwarp_fault fault = iwarp_read_frame(&endpoint->socket, frame, true, &reply, &param);
    if (fault.status == RP_E_AGAIN)
        return;
    if (fault.status == RP_E_NOT_IWARP && frame->count == 0 && endpoint->request.revision == 2) {
        redial(endpoint);
    } else if (fault.status != RP_OK) {
        iwarp_end(endpoint, fault.status, fault.detail);
    } else if (reply.rejected) {
        iwarp_stop(endpoint->ep);
        core_ep_ended(endpoint->ep, RP_E_REJECTED, &param);
    } else if (reply.revision > endpoint->request.revision) {
        iwarp_end(endpoint, RP_E_VERSION, "it closed on MPA revision 2, and then answered revision 1 with revision 2");
    } else {
        establish(endpoint, &reply, &param);
    }
}

static void fail_to_connect(struct iwarp_endpoint* endpoint, int error)
{
    const char* advice = "software iWARP dials that TCP port, and cannot reach InfiniBand or RoCE listeners";
    if (error == EADDRNOTAVAIL)
        iwarp_end(endpoint, RP_E_NO_RESOURCES, "no local TCP port is free for a connection to it");
    else
        iwarp_end(endpoint, posix_status(error), error == ECONNREFUSED ? advice : NULL);
}

static void on_connected(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_endpoint* endpoint = (struct iwarp_endpoint*)watch;
    int error = 0;
    socklen_t length = sizeof error;
    if (getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &length) != 0)
        error = errno;
    if (error != 0) {
        fail_to_connect(endpoint, error);
        return;
    }
    iwarp_local_address(watch->fd, &endpoint->ep->local);
    endpoint->socket.tap = iwarp_tap_open(endpoint->ep->instance, &endpoint->ep->local, &endpoint->ep->peer, true);
    rp_status status = iwarp_send_frame(&endpoint->socket, &endpoint->request, &endpoint->dial->ours);
    watch->ready = on_reply;
    if (status == RP_OK)
        status = posix_watch_set(iwarp_loop_of(endpoint), watch, POSIX_READABLE);
    if (status != RP_OK)
        iwarp_end(endpoint, status, NULL);
}

static rp_status dial(struct iwarp_endpoint* endpoint, uint8_t revision)
{
    struct os_ep* ep = endpoint->ep;
    const rp_status status = endpoint->state == IWARP_BOUND ? RP_OK : iwarp_open_socket(endpoint, ep->peer.family);
    if (status != RP_OK)
        return status;
    endpoint->request = iwarp_mpa_offer(&endpoint->dial->ours, wants_crc(ep), revision);
    endpoint->state = IWARP_CONNECTING;
    const int result = iwarp_connect_to(endpoint->socket.watch.fd, &ep->peer);
    if (result != 0) {
        fail_to_connect(endpoint, -result);
        return RP_OK;
    }
    endpoint->socket.watch.ready = on_connected;
    return posix_watch_set(ep->instance->loop, &endpoint->socket.watch, POSIX_WRITABLE);
}

rp_status iwarp_connect(struct os_ep* ep, const struct os_hello* param)
{
    struct iwarp_endpoint* endpoint = ep->state;
    endpoint->dial = core_alloc(ep->instance->loop, sizeof *endpoint->dial);
    if (endpoint->dial == NULL)
        return RP_E_NO_MEMORY;
    endpoint->dial->ours = *param;
    return dial(endpoint, 2);
}

// The initiator should be silent until it has our reply. What it does send is left for the stream.
static void on_early_input(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_endpoint* endpoint = (struct iwarp_endpoint*)watch;
    const ssize_t count = iwarp_peek(&endpoint->socket);
    if (count > 0)
        posix_watch_set(iwarp_loop_of(endpoint), watch, 0);
    else if (count != -EAGAIN)
        iwarp_end(endpoint, count == 0 ? RP_E_PEER_CLOSED : RP_E_CONNECTION_LOST, NULL);
}

rp_status iwarp_adopt(struct os_ep* ep, struct os_request* request)
{
    struct iwarp_incoming* incoming = iwarp_incoming_of(request);
    struct iwarp_endpoint* endpoint = ep->state;
    *endpoint = (struct iwarp_endpoint){
        .socket = incoming->socket, .ep = ep, .state = IWARP_REQUESTED, .request = incoming->mpa};
    endpoint->socket.watch.ready = on_early_input;
    iwarp_tap_adopt(ep->instance, &endpoint->socket.tap);
    ep->local = request->local;
    ep->peer = request->peer;
    free(incoming);
    return posix_watch_set(ep->instance->loop, &endpoint->socket.watch, POSIX_READABLE);
}

rp_status iwarp_accept(struct os_ep* ep, const struct os_hello* param)
{
    struct iwarp_endpoint* endpoint = ep->state;
    if (endpoint->state == IWARP_ENDED)
        return RP_OK; // the core has been told of the end
    const struct iwarp_mpa reply = iwarp_mpa_answer(&endpoint->request, param, wants_crc(ep), false);
    const struct iwarp_terms terms = iwarp_mpa_terms(&endpoint->request, &reply, true);
    endpoint->state = IWARP_ACCEPTING;
    rp_status status = iwarp_send_frame(&endpoint->socket, &reply, param);
    if (status == RP_OK)
        status = iwarp_start_stream(endpoint, &terms);
    if (status == RP_OK)
        core_ep_established(ep, NULL);
    return status;
}

bool iwarp_is_abandoned(struct os_request* request)
{
    const ssize_t count = iwarp_peek(&iwarp_incoming_of(request)->socket);
    return count <= 0 && count != -EAGAIN;
}

void iwarp_reject(struct os_instance* instance, struct os_request* request, const struct os_hello* param)
{
    struct iwarp_incoming* incoming = iwarp_incoming_of(request);
    iwarp_tap_adopt(instance, &incoming->socket.tap);
    iwarp_send_rejection(&incoming->socket, &incoming->mpa, param);
    iwarp_close(instance->loop, &incoming->socket, IWARP_FIN);
    free(incoming);
}
