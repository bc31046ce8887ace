// SPDX-License-Identifier: MIT OR GPL-2.0-only
// os/socket.h on ksocket(9F), for the provider "iwarp". This file makes, connects and closes sockets; beside it are
// their events (watch.c), data (transfer.c), ports (ports.c) and settings (options.c).
//
// How it works. No socket blocks. TCP reports each change once, to a callback, whereas the seam's watch goes by a
// socket's state. So a socket counts as ready from an event until a call on it says "not now". Data is always copied,
// since TCP does not tell a ksocket when a loan has ended. Nor does it say what the peer has acknowledged, or when that
// last spoke, so TCP's own timers find a dead peer.
//
// Who runs it. The loop, but for the callback. That comes from any thread, also an interrupt's, and only posts a task.
// Making a socket, asking for its MSS and shutting it down can wait for memory; reading and writing cannot.
//
// Who owns what. Sockets live in the zone whose credentials made the loop. Each holds a copy of that zone's kernel's,
// as an accepted one may outlive its loop. No code of ours is needed after a close, so TCP can go on without the
// module.
//
// Lock order: the list of bound sockets, sockfs's so_lock, a socket's lock, then the loop's runner.
#include "illumos/ksocket/ksocket.h"

#include <sys/zone.h>

// sys/priv.h needs a header that only a built gate has.
int setpflags(uint_t flag, uint_t value, cred_t* cred);
enum { NET_MAC_AWARE = 0x0010 };

rp_status os_sockets_open(struct os_instance* instance, struct os_sockets** result)
{
    if (instance->capture != NULL)
        return RP_E_UNSUPPORTED;
    struct os_sockets* sockets = kmem_zalloc(sizeof *sockets, KM_NOSLEEP);
    if (sockets == NULL)
        return RP_E_NO_MEMORY;
    sockets->loop = instance->loop;
    // The kernel's credentials exempt a socket from labels, and each that it accepts. TCP lets no such socket share a
    // port: not with the other IP version, nor a closed connection with the next listener.
    sockets->cred = crdup(crgetzone(CRED())->zone_kcred);
    VERIFY0(setpflags(NET_MAC_AWARE, 0, sockets->cred));
    *result = sockets;
    return RP_OK;
}

void os_sockets_close(struct os_sockets* sockets)
{
    crfree(sockets->cred);
    kmem_free(sockets, sizeof *sockets);
}

// Credentials outlive their zone's network stack, which TCP and UDP take for granted.
static int open_native(const struct os_sockets* sockets, uint16_t family, int type, ksocket_t* native)
{
    if (zone_status_get(crgetzone(sockets->cred)) >= ZONE_IS_SHUTTING_DOWN)
        return ENETDOWN;
    // sockfs takes KSOCKET_NOSLEEP for a version of the socket interface, and sleeps all the same.
    return ksocket_socket(native, family == RP_IPV4 ? AF_INET : AF_INET6, type, 0, KSOCKET_SLEEP, sockets->cred);
}

static int connect_native(ksocket_t native, cred_t* cred, const struct rp_addr* peer)
{
    struct sockaddr_storage name;
    const socklen_t bytes = (socklen_t)rp_addr_to_sockaddr(peer, &name);
    return ksocket_connect(native, (struct sockaddr*)&name, bytes, cred);
}

// Connecting a UDP socket picks the source, and sends nothing.
rp_status os_sockets_route(struct os_sockets* sockets, const struct rp_addr* peer, struct rp_addr* source)
{
    ksocket_t native;
    int error = open_native(sockets, peer->family, SOCK_DGRAM, &native);
    if (error != 0)
        return rpi_socket_status(NULL, error);
    error = connect_native(native, sockets->cred, peer);
    if (error == 0)
        error = rpi_local_address(native, sockets->cred, source);
    (void)ksocket_close(native, sockets->cred);
    return error == EADDRNOTAVAIL ? RP_E_UNREACHABLE : rpi_socket_status(NULL, error);
}

// Closes `native` on failure.
static struct os_socket* wrap(ksocket_t native, struct rp_loop* loop, cred_t* cred, enum rpi_tcp_state state)
{
    struct os_socket* socket = kmem_zalloc(sizeof *socket, KM_NOSLEEP);
    if (socket == NULL) {
        (void)ksocket_close(native, cred);
        return NULL;
    }
    socket->native = native;
    socket->loop = loop;
    socket->cred = cred;
    crhold(cred);
    rpi_watch_init(socket, state);
    return socket;
}

rp_status os_socket_create(struct os_sockets* sockets, enum rp_family family, uint8_t type_of_service,
                           struct os_socket** result)
{
    ksocket_t native;
    int error = open_native(sockets, family, SOCK_STREAM, &native);
    if (error != 0)
        return rpi_socket_status(NULL, error);
    struct os_socket* socket = wrap(native, sockets->loop, sockets->cred, RPI_TCP_UNCONNECTED);
    if (socket == NULL)
        return RP_E_NO_MEMORY;
    error = rpi_socket_prepare(socket, family, type_of_service);
    if (error != 0)
        os_socket_close(socket, OS_SOCKET_FIN);
    else
        *result = socket;
    return rpi_socket_status(NULL, error);
}

rp_status os_socket_listen(struct os_socket* socket, uint32_t backlog)
{
    return rpi_socket_status(socket, ksocket_listen(socket->native, (int)backlog, socket->cred));
}

rp_status os_socket_accept(struct os_socket* listener, struct os_socket** socket, struct rp_addr* peer)
{
    struct sockaddr_in6 name;
    socklen_t bytes = sizeof name;
    ksocket_t native;
    rpi_watch_forget(listener, OS_SOCKET_READABLE);
    const int error = ksocket_accept(listener->native, (struct sockaddr*)&name, &bytes, &native, listener->cred);
    if (error != EAGAIN)
        rpi_watch_keep(listener, OS_SOCKET_READABLE);
    if (error != 0)
        return error == ECONNABORTED ? RP_E_AGAIN : rpi_socket_status(listener, error);
    VERIFY3S(rp_addr_from_sockaddr((struct sockaddr*)&name, bytes, peer), ==, RP_OK);
    *socket = wrap(native, listener->loop, listener->cred, RPI_TCP_CONNECTED);
    return *socket != NULL ? RP_OK : RP_E_NO_MEMORY;
}

rp_status os_socket_connect(struct os_socket* socket, const struct rp_addr* peer)
{
    const int error = connect_native(socket->native, socket->cred, peer);
    return error == EINPROGRESS ? RP_OK : rpi_socket_status(socket, error);
}

void os_socket_address(struct os_socket* socket, struct rp_addr* local)
{
    (void)rpi_local_address(socket->native, socket->cred, local);
}

void os_socket_adopt(struct os_socket* socket, struct os_sockets* sockets)
{
    socket->loop = sockets->loop;
}

rp_status os_socket_shutdown(struct os_socket* socket, bool also_input)
{
    return rpi_socket_status(socket, ksocket_shutdown(socket->native, also_input ? SHUT_RDWR : SHUT_WR, socket->cred));
}

// A linger time of 0 resets a connection. It also makes the close wait until TCP has given up the port, which is
// otherwise left to its queue. sockfs takes no option after a shutdown, but by then the FIN is on its way.
void os_socket_close(struct os_socket* socket, enum os_socket_ending ending)
{
    static const struct linger at_once = {1, 0};
    rpi_port_forget(socket);
    rpi_watch_fini(socket);
    if (ending == OS_SOCKET_RESET || (socket->port != 0 && socket->state != RPI_TCP_CONNECTED))
        (void)ksocket_setsockopt(socket->native, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once, socket->cred);
    (void)ksocket_close(socket->native, socket->cred);
    crfree(socket->cred);
    kmem_free(socket, sizeof *socket);
}
