// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An endpoint's socket and addresses, and its end.
#include "soft/iwarp/driver.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/socket.h>

bool iwarp_is_transient(int error)
{
    return error == EAGAIN || error == EINTR;
}

// -1 with errno on failure.
static int new_socket(struct iwarp_instance* instance, uint16_t family, int type)
{
    int fd;
    do {
        fd = iwarp_descriptor_open(family == RP_IPV6 ? AF_INET6 : AF_INET, type);
    } while (fd < 0 && (errno == EMFILE || errno == ENFILE) && iwarp_drop_lingerer(instance));
    return fd;
}

static rp_status socket_failure(struct rp_loop* loop, int error)
{
    if (error != EMFILE)
        return posix_status(error);
    return core_loop_note(loop, posix_status(error),
                          "each software iWARP connection takes a descriptor; see ulimit -n");
}

rp_status iwarp_open_socket(struct iwarp_endpoint* endpoint, uint16_t family)
{
    endpoint->watch.fd = new_socket(iwarp_instance_of(endpoint), family, SOCK_STREAM);
    endpoint->has_socket = endpoint->watch.fd >= 0;
    if (!endpoint->has_socket)
        return socket_failure(iwarp_loop_of(endpoint), errno);
    // Accepted sockets inherit it. An IPv6 socket needs both options, since it serves both families.
    const int service = endpoint->ep->type_of_service;
    if (service != 0)
        (void)setsockopt(endpoint->watch.fd, IPPROTO_IP, IP_TOS, &service, sizeof service);
    if (service != 0 && family == RP_IPV6)
        (void)setsockopt(endpoint->watch.fd, IPPROTO_IPV6, IPV6_TCLASS, &service, sizeof service);
    return RP_OK;
}

struct iwarp_tap* iwarp_take_socket(struct iwarp_endpoint* endpoint)
{
    struct iwarp_tap* tap = endpoint->tap;
    endpoint->tap = NULL;
    endpoint->has_socket = false;
    posix_watch_set(iwarp_loop_of(endpoint), &endpoint->watch, 0);
    return tap;
}

void iwarp_local_address(int fd, struct rp_addr* addr)
{
    struct sockaddr_storage native;
    socklen_t length = sizeof native;
    if (getsockname(fd, (struct sockaddr*)&native, &length) == 0)
        posix_from_sockaddr((struct sockaddr*)&native, addr);
}

rp_status iwarp_bind(struct os_ep* ep)
{
    struct iwarp_endpoint* endpoint = iwarp_endpoint_of(ep);
    endpoint->ep = ep;
    const rp_status status = iwarp_open_socket(endpoint, ep->local.family);
    if (status != RP_OK)
        return status;

    const int fd = endpoint->watch.fd, on = 1, off = 0;
    struct sockaddr_storage native;
    const socklen_t length = posix_to_sockaddr(&ep->local, &native);
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        (ep->local.family == RP_IPV6 && setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off) != 0) ||
        bind(fd, (struct sockaddr*)&native, length) != 0)
        return posix_status(errno);
    iwarp_local_address(fd, &ep->local);
    endpoint->is_bound = true;
    return RP_OK;
}

// Connecting a UDP socket looks up the route and sends nothing.
static rp_status find_source(struct iwarp_endpoint* endpoint, struct rp_addr* source)
{
    struct rp_addr peer = endpoint->ep->peer;
    peer.port = peer.port != 0 ? peer.port : 1;
    const int fd = new_socket(iwarp_instance_of(endpoint), peer.family, SOCK_DGRAM);
    if (fd < 0)
        return socket_failure(iwarp_loop_of(endpoint), errno);
    struct sockaddr_storage native;
    const socklen_t length = posix_to_sockaddr(&peer, &native);
    const bool routed = connect(fd, (struct sockaddr*)&native, length) == 0;
    if (routed)
        iwarp_local_address(fd, source);
    iwarp_descriptor_close(fd);
    return routed ? RP_OK : RP_E_UNREACHABLE;
}

rp_status iwarp_resolve(struct os_ep* ep, uint64_t timeout_ns)
{
    (void)timeout_ns;
    struct iwarp_endpoint* endpoint = iwarp_endpoint_of(ep);
    endpoint->ep = ep;
    struct rp_addr source = {0};
    const rp_status status = find_source(endpoint, &source);
    if (status != RP_OK) {
        iwarp_end(endpoint, status, NULL);
        return RP_OK;
    }
    if (!endpoint->has_socket || iwarp_is_wildcard(&ep->local)) {
        source.port = ep->local.port;
        ep->local = source;
    }
    core_ep_resolved(ep, IWARP_DEVICE_ID);
    return RP_OK;
}

static void stop(struct iwarp_endpoint* endpoint, rp_status cause)
{
    if (endpoint->dial != NULL)
        core_free(iwarp_loop_of(endpoint), endpoint->dial, sizeof *endpoint->dial);
    endpoint->dial = NULL;
    if (!endpoint->has_socket)
        return;
    const int fd = endpoint->watch.fd;
    struct iwarp_tap* tap = iwarp_take_socket(endpoint);
    if (endpoint->stream != NULL) {
        const struct iwarp_parting parting = iwarp_stop_stream(endpoint);
        iwarp_linger(endpoint->ep, fd, tap, &parting, cause);
        return;
    }
    if (endpoint->listener != NULL)
        iwarp_stop_listening(endpoint);
    if (endpoint->owes_reply)
        iwarp_send_rejection(fd, tap, &endpoint->request, NULL);
    iwarp_close(fd, tap);
}

void iwarp_end(struct iwarp_endpoint* endpoint, rp_status status, const char* detail)
{
    if (detail != NULL) {
        char peer[RP_ADDR_TEXT_BYTES], line[RP_EXPLANATION_BYTES];
        (void)snprintf(line, sizeof line, "%s: %s", rp_addr_format(&endpoint->ep->peer, peer), detail);
        core_loop_note(iwarp_loop_of(endpoint), status, line);
    }
    core_ep_ended(endpoint->ep, status, NULL);
    stop(endpoint, status);
}

void iwarp_stop(struct os_ep* ep)
{
    stop(iwarp_endpoint_of(ep), RP_OK);
}
