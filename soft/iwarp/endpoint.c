// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An endpoint's socket and addresses, and its end.
#include "soft/iwarp/driver.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>

static rp_status new_socket(struct iwarp_endpoint* endpoint, uint16_t family, int type, int* fd)
{
    do {
        *fd = iwarp_descriptor_open(family == RP_IPV6 ? AF_INET6 : AF_INET, type);
    } while ((*fd == -EMFILE || *fd == -ENFILE) && iwarp_drop_closing(iwarp_instance_of(endpoint)));
    if (*fd != -EMFILE)
        return *fd >= 0 ? RP_OK : posix_status(-*fd);
    return rp_loop_note(iwarp_loop_of(endpoint), posix_status(EMFILE),
                        "each software iWARP connection takes a descriptor; see ulimit -n");
}

rp_status iwarp_open_socket(struct iwarp_endpoint* endpoint, uint16_t family)
{
    const rp_status status = new_socket(endpoint, family, SOCK_STREAM, &endpoint->socket.watch.fd);
    if (status != RP_OK)
        return status;
    endpoint->state = IWARP_BOUND;
    // Accepted sockets inherit it. An IPv6 socket needs both options, since it serves both families.
    const int service = endpoint->ep->type_of_service;
    if (service != 0)
        iwarp_set_option(endpoint->socket.watch.fd, IPPROTO_IP, IP_TOS, service);
    if (service != 0 && family == RP_IPV6)
        iwarp_set_option(endpoint->socket.watch.fd, IPPROTO_IPV6, IPV6_TCLASS, service);
    return RP_OK;
}

rp_status iwarp_bind(struct os_ep* ep)
{
    struct iwarp_endpoint* endpoint = ep->state;
    endpoint->ep = ep;
    const rp_status status = iwarp_open_socket(endpoint, ep->local.family);
    if (status != RP_OK)
        return status;

    const int fd = endpoint->socket.watch.fd;
    struct sockaddr_storage native;
    const socklen_t length = posix_to_sockaddr(&ep->local, &native);
    if (!iwarp_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
        (ep->local.family == RP_IPV6 && !iwarp_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0)) ||
        bind(fd, (struct sockaddr*)&native, length) != 0)
        return posix_status(errno);
    iwarp_local_address(fd, &ep->local);
    endpoint->keeps_port = true;
    return RP_OK;
}

// Connecting a UDP socket looks up the route and sends nothing.
static rp_status find_source(struct iwarp_endpoint* endpoint, struct rp_addr* source)
{
    struct rp_addr peer = endpoint->ep->peer;
    peer.port = peer.port != 0 ? peer.port : 1;
    int fd;
    const rp_status status = new_socket(endpoint, peer.family, SOCK_DGRAM, &fd);
    if (status != RP_OK)
        return status;
    const bool is_routed = iwarp_connect_to(fd, &peer) == 0;
    iwarp_local_address(fd, source);
    iwarp_descriptor_close(fd);
    return is_routed ? RP_OK : RP_E_UNREACHABLE;
}

rp_status iwarp_resolve(struct os_ep* ep, uint64_t timeout_ns)
{
    (void)timeout_ns;
    struct iwarp_endpoint* endpoint = ep->state;
    endpoint->ep = ep;
    struct rp_addr source = {0};
    const rp_status status = find_source(endpoint, &source);
    if (status != RP_OK) {
        iwarp_end(endpoint, status, NULL);
        return RP_OK;
    }
    if (endpoint->state == IWARP_IDLE || iwarp_is_wildcard(&ep->local)) {
        source.port = ep->local.port;
        ep->local = source;
    }
    core_ep_resolved(ep, IWARP_DEVICE_ID);
    return RP_OK;
}

void iwarp_free_dial(struct iwarp_endpoint* endpoint)
{
    if (endpoint->dial != NULL)
        core_free(iwarp_loop_of(endpoint), endpoint->dial, sizeof *endpoint->dial);
    endpoint->dial = NULL;
}

void iwarp_free_held(struct iwarp_endpoint* endpoint)
{
    if (endpoint->held == NULL)
        return;
    rp_timer_stop(iwarp_loop_of(endpoint), &endpoint->held->timer);
    core_free(iwarp_loop_of(endpoint), endpoint->held, sizeof *endpoint->held + endpoint->held->count);
    endpoint->held = NULL;
}

static void stop_stream(struct iwarp_endpoint* endpoint, rp_status cause)
{
    rp_timer_stop(iwarp_loop_of(endpoint), &endpoint->liveness);
    rp_timer_stop(iwarp_loop_of(endpoint), &endpoint->first_fpdu);
    iwarp_free_held(endpoint);
    const struct iwarp_unsent unsent = iwarp_stream_close(endpoint->stream, iwarp_instance_of(endpoint)->io);
    core_free(iwarp_loop_of(endpoint), endpoint->stream, endpoint->stream_bytes);
    iwarp_linger(endpoint->ep, &endpoint->socket, &unsent, cause);
}

static void stop(struct iwarp_endpoint* endpoint, rp_status cause)
{
    const enum iwarp_state state = endpoint->state;
    endpoint->state = IWARP_ENDED;
    iwarp_free_dial(endpoint);
    switch (state) {
    case IWARP_IDLE:
    case IWARP_ENDED:
        return;
    case IWARP_ESTABLISHED:
        stop_stream(endpoint, cause);
        return;
    case IWARP_LISTENING:
        iwarp_stop_listening(endpoint->listener);
        break;
    case IWARP_REQUESTED:
        iwarp_send_rejection(&endpoint->socket, &endpoint->request, NULL);
        break;
    case IWARP_BOUND:
    case IWARP_CONNECTING:
    case IWARP_ACCEPTING:
        break;
    }
    iwarp_close(iwarp_loop_of(endpoint), &endpoint->socket, IWARP_FIN);
}

void iwarp_end(struct iwarp_endpoint* endpoint, rp_status status, const char* detail)
{
    if (detail != NULL) {
        char peer[RP_ADDR_TEXT_BYTES], line[RP_EXPLANATION_BYTES];
        (void)snprintf(line, sizeof line, "%s: %s", rp_addr_format(&endpoint->ep->peer, peer), detail);
        rp_loop_note(iwarp_loop_of(endpoint), status, line);
    }
    core_ep_ended(endpoint->ep, status, NULL);
    stop(endpoint, status);
}

void iwarp_end_with_fault(struct iwarp_endpoint* endpoint)
{
    const struct iwarp_fault fault = iwarp_stream_fault(endpoint->stream);
    char detail[160];
    (void)snprintf(detail, sizeof detail, "%s terminated the connection over %s", fault.by_peer ? "the peer" : "we",
                   fault.detail);
    iwarp_count(endpoint->ep, fault.by_peer ? COUNT_iwarp_terminates_received : COUNT_iwarp_terminates_sent, 1);
    iwarp_end(endpoint, fault.status, detail);
}

void iwarp_stop(struct os_ep* ep)
{
    stop(ep->state, RP_OK);
}
