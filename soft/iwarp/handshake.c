// SPDX-License-Identifier: MIT OR GPL-2.0-only
// MPA's exchange of request and reply, from either side. The core keeps the time limits.
#include "soft/iwarp/driver.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static bool wants_crc(const struct os_ep* ep)
{
    const enum rp_crc crc = ep->instance->crc;
    return crc == RP_CRC_ON || (crc == RP_CRC_AUTO && !iwarp_is_loopback(&ep->peer));
}

// It is the first thing sent, so the socket has room for all of it.
static rp_status send_hello(int fd, struct iwarp_tap* tap, const struct iwarp_mpa* mpa, const struct os_hello* hello)
{
    uint8_t frame[IWARP_MAX_HELLO_BYTES];
    const size_t length = iwarp_mpa_encode(mpa, hello, frame);
    const ssize_t count = iwarp_send(fd, tap, frame, length);
    if (count < 0)
        return posix_status(errno);
    return (size_t)count == length ? RP_OK : RP_E_NO_RESOURCES;
}

struct iwarp_fault iwarp_read_hello(int fd, struct iwarp_tap* tap, struct iwarp_frame* frame, bool is_reply,
                                    struct iwarp_mpa* mpa, struct os_hello* hello)
{
    for (;;) {
        size_t wanted = 0;
        const struct iwarp_fault fault = iwarp_mpa_decode(frame->bytes, frame->count, is_reply, &wanted, mpa, hello);
        if (fault.status != RP_E_AGAIN)
            return fault;
        const ssize_t count = iwarp_recv(fd, tap, frame->bytes + frame->count, wanted - frame->count);
        if (count > 0)
            frame->count += (size_t)count;
        else if (count < 0 && iwarp_is_transient(errno))
            return fault;
        else if (count < 0 && errno != ECONNRESET)
            return (struct iwarp_fault){posix_status(errno)};
        else if (frame->count != 0)
            return (struct iwarp_fault){RP_E_CONNECTION_LOST, "it closed in the middle of its MPA frame"};
        else
            return (struct iwarp_fault){RP_E_NOT_IWARP, "it closed the connection on our MPA request, so this may be a "
                                                        "plain TCP service, or one that has just stopped"};
    }
}

static rp_status dial(struct iwarp_endpoint* endpoint, uint8_t revision);

// A responder that knows only revision 1 closes on any other (RFC 5044, 7.1). The reset frees our port at once.
static void redial(struct iwarp_endpoint* endpoint)
{
    iwarp_reset(endpoint->watch.fd, iwarp_take_socket(endpoint));
    rp_status status = endpoint->is_bound ? iwarp_bind(endpoint->ep) : RP_OK;
    if (status == RP_OK)
        status = dial(endpoint, 1);
    if (status != RP_OK)
        iwarp_end(endpoint, status, NULL);
}

static void establish(struct iwarp_endpoint* endpoint, const struct iwarp_mpa* reply, const struct os_hello* hello)
{
    core_free(iwarp_loop_of(endpoint), endpoint->dial, sizeof *endpoint->dial);
    endpoint->dial = NULL;
    const struct iwarp_terms terms = iwarp_mpa_terms(&endpoint->request, reply, false);
    const rp_status status = iwarp_start_stream(endpoint, &terms);
    if (status != RP_OK)
        iwarp_end(endpoint, status, NULL);
    else if (terms.mismatch != IWARP_MATCHED)
        iwarp_end_with_fault(endpoint);
    else
        core_ep_established(endpoint->ep, hello);
}

static void on_reply(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_endpoint* endpoint = iwarp_watcher(watch);
    struct iwarp_frame* frame = &endpoint->dial->reply;
    struct iwarp_mpa reply;
    struct os_hello hello;
    const struct iwarp_fault fault = iwarp_read_hello(watch->fd, endpoint->tap, frame, true, &reply, &hello);
    if (fault.status == RP_E_AGAIN)
        return;
    if (fault.status == RP_E_NOT_IWARP && frame->count == 0 && endpoint->request.revision == 2) {
        redial(endpoint);
    } else if (fault.status != RP_OK) {
        iwarp_end(endpoint, fault.status, fault.detail);
    } else if (reply.rejected) {
        iwarp_stop(endpoint->ep);
        core_ep_ended(endpoint->ep, RP_E_REJECTED, &hello);
    } else if (reply.revision > endpoint->request.revision) {
        iwarp_end(endpoint, RP_E_VERSION, "it closed on MPA revision 2, and then answered revision 1 with revision 2");
    } else {
        establish(endpoint, &reply, &hello);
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
    struct iwarp_endpoint* endpoint = iwarp_watcher(watch);
    int error = 0;
    socklen_t length = sizeof error;
    if (getsockopt(watch->fd, SOL_SOCKET, SO_ERROR, &error, &length) != 0)
        error = errno;
    if (error != 0) {
        fail_to_connect(endpoint, error);
        return;
    }
    iwarp_local_address(watch->fd, &endpoint->ep->local);
    endpoint->tap = iwarp_tap_open(endpoint->ep->instance, &endpoint->ep->local, &endpoint->ep->peer, true);
    rp_status status = send_hello(watch->fd, endpoint->tap, &endpoint->request, &endpoint->dial->ours);
    watch->ready = on_reply;
    if (status == RP_OK)
        status = posix_watch_set(iwarp_loop_of(endpoint), watch, POSIX_READABLE);
    if (status != RP_OK)
        iwarp_end(endpoint, status, NULL);
}

// A socket that was bound to the IPv6 wildcard reaches IPv4 peers at their mapped addresses.
static socklen_t peer_for_socket(int fd, const struct rp_addr* peer, struct sockaddr_storage* native)
{
    socklen_t length = sizeof *native;
    if (peer->family == RP_IPV6 || getsockname(fd, (struct sockaddr*)native, &length) != 0 ||
        native->ss_family != AF_INET6)
        return posix_to_sockaddr(peer, native);
    struct rp_addr mapped = {.family = RP_IPV6, .port = peer->port, .ip = {[10] = 0xff, [11] = 0xff}};
    memcpy(mapped.ip + 12, peer->ip, 4);
    return posix_to_sockaddr(&mapped, native);
}

static rp_status dial(struct iwarp_endpoint* endpoint, uint8_t revision)
{
    struct os_ep* ep = endpoint->ep;
    const rp_status status = endpoint->has_socket ? RP_OK : iwarp_open_socket(endpoint, ep->peer.family);
    if (status != RP_OK)
        return status;
    endpoint->request = iwarp_mpa_offer(&endpoint->dial->ours, wants_crc(ep), revision);

    struct sockaddr_storage native;
    const socklen_t length = peer_for_socket(endpoint->watch.fd, &ep->peer, &native);
    if (connect(endpoint->watch.fd, (struct sockaddr*)&native, length) != 0 && errno != EINPROGRESS && errno != EINTR) {
        fail_to_connect(endpoint, errno);
        return RP_OK;
    }
    endpoint->watch.ready = on_connected;
    return posix_watch_set(ep->instance->loop, &endpoint->watch, POSIX_WRITABLE);
}

rp_status iwarp_connect(struct os_ep* ep, const struct os_hello* hello)
{
    struct iwarp_endpoint* endpoint = iwarp_endpoint_of(ep);
    endpoint->dial = core_alloc(ep->instance->loop, sizeof *endpoint->dial);
    if (endpoint->dial == NULL)
        return RP_E_NO_MEMORY;
    endpoint->dial->ours = *hello;
    return dial(endpoint, 2);
}

// The initiator should be silent until it has our reply. What it does send is left for the stream.
static void on_early_input(struct posix_watch* watch, unsigned io)
{
    (void)io;
    struct iwarp_endpoint* endpoint = iwarp_watcher(watch);
    uint8_t byte;
    const ssize_t count = recv(watch->fd, &byte, 1, MSG_PEEK);
    if (count <= 0 && endpoint->tap != NULL)
        iwarp_tap_record(endpoint->tap, IWARP_IN, NULL, count);
    if (count > 0)
        posix_watch_set(iwarp_loop_of(endpoint), watch, 0);
    else if (count == 0 || !iwarp_is_transient(errno))
        iwarp_end(endpoint, count == 0 ? RP_E_PEER_CLOSED : RP_E_CONNECTION_LOST, NULL);
}

rp_status iwarp_adopt(struct os_ep* ep, struct os_request* request)
{
    struct iwarp_caller* caller = (struct iwarp_caller*)request;
    struct iwarp_endpoint* endpoint = iwarp_endpoint_of(ep);
    *endpoint = (struct iwarp_endpoint){.watch = {.fd = caller->watch.fd, .ready = on_early_input},
                                        .ep = ep,
                                        .has_socket = true,
                                        .owes_reply = true,
                                        .request = caller->mpa,
                                        .tap = iwarp_tap_adopt(ep->instance, caller->tap)};
    ep->local = request->local;
    ep->peer = request->peer;
    free(caller);
    return posix_watch_set(ep->instance->loop, &endpoint->watch, POSIX_READABLE);
}

rp_status iwarp_accept(struct os_ep* ep, const struct os_hello* hello)
{
    struct iwarp_endpoint* endpoint = iwarp_endpoint_of(ep);
    if (!endpoint->has_socket)
        return RP_OK; // the core has been told of the end
    const struct iwarp_mpa reply = iwarp_mpa_answer(&endpoint->request, hello, wants_crc(ep), false);
    const struct iwarp_terms terms = iwarp_mpa_terms(&endpoint->request, &reply, true);
    endpoint->owes_reply = false;
    rp_status status = send_hello(endpoint->watch.fd, endpoint->tap, &reply, hello);
    if (status == RP_OK)
        status = iwarp_start_stream(endpoint, &terms);
    if (status == RP_OK)
        core_ep_established(ep, NULL);
    return status;
}

void iwarp_send_rejection(int fd, struct iwarp_tap* tap, const struct iwarp_mpa* request, const struct os_hello* hello)
{
    static const struct os_hello nothing;
    const struct iwarp_mpa reply = iwarp_mpa_answer(request, &nothing, false, true);
    send_hello(fd, tap, &reply, hello != NULL ? hello : &nothing); // the close that follows says no as well
}

void iwarp_reject(struct os_instance* instance, struct os_request* request, const struct os_hello* hello)
{
    struct iwarp_caller* caller = (struct iwarp_caller*)request;
    struct iwarp_tap* tap = iwarp_tap_adopt(instance, caller->tap);
    iwarp_send_rejection(caller->watch.fd, tap, &caller->mpa, hello);
    iwarp_close(caller->watch.fd, tap);
    free(caller);
}
