// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Binding, so that a port stays ours.
//
// SO_REUSEADDR would let any local user take a wildcard listener's callers, by binding one of its addresses.
// SO_EXCLBIND forbids that. It is set after the bind, or the connections of an earlier listener would keep us out. It
// also ignores IP versions, so one of our IPv4 sockets and an IPv6-only one can only share a port if the first lifts it
// for a moment.
#include "illumos/ksocket/ksocket.h"

static kmutex_t lock; // a zeroed mutex is a valid adaptive one
static struct os_socket* bound_sockets;

int rpi_local_address(ksocket_t native, cred_t* cred, struct rp_addr* local)
{
    struct sockaddr_in6 name;
    socklen_t bytes = sizeof name;
    const int error = ksocket_getsockname(native, (struct sockaddr*)&name, &bytes, cred);
    return error != 0 ? error : rp_status_errno(rp_addr_from_sockaddr((struct sockaddr*)&name, bytes, local));
}

static void guard_port(const struct os_socket* socket, bool is_exclusive)
{
    (void)rpi_socket_set(socket, SOL_SOCKET, SO_EXCLBIND, is_exclusive);
}

static void guard_other_version(uint16_t port, unsigned versions, bool is_exclusive)
{
    for (const struct os_socket* each = bound_sockets; each != NULL; each = each->next_bound) {
        if (each->port == port && (each->versions & versions) == 0)
            guard_port(each, is_exclusive);
    }
}

static int bind_exclusively(struct os_socket* socket, const struct rp_addr* local)
{
    struct sockaddr_storage name;
    const socklen_t bytes = (socklen_t)rp_addr_to_sockaddr(local, &name);
    struct rp_addr given = *local;
    guard_other_version(local->port, socket->versions, false);
    const int error = ksocket_bind(socket->native, (struct sockaddr*)&name, bytes, socket->cred);
    guard_other_version(local->port, socket->versions, true);
    if (error != 0)
        return error;
    guard_port(socket, true);
    (void)rpi_local_address(socket->native, socket->cred, &given);
    socket->port = given.port;
    socket->next_bound = bound_sockets;
    bound_sockets = socket;
    return 0;
}

rp_status os_socket_bind(struct os_socket* socket, const struct rp_addr* local, bool is_ipv6_only)
{
    int error = rpi_socket_set(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (error == 0 && local->family == RP_IPV6)
        error = rpi_socket_set(socket, IPPROTO_IPV6, IPV6_V6ONLY, is_ipv6_only);
    if (error != 0)
        return rpi_socket_status(socket, error);
    socket->versions = local->family == RP_IPV4 ? RPI_IPV4 : is_ipv6_only ? RPI_IPV6 : RPI_IPV4 | RPI_IPV6;
    mutex_enter(&lock);
    error = bind_exclusively(socket, local);
    mutex_exit(&lock);
    return rpi_socket_status(socket, error);
}

void rpi_port_forget(const struct os_socket* socket)
{
    if (socket->port == 0)
        return;
    mutex_enter(&lock);
    struct os_socket** link = &bound_sockets;
    while (*link != socket)
        link = &(*link)->next_bound;
    *link = socket->next_bound;
    mutex_exit(&lock);
}
