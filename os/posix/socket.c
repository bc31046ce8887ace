// SPDX-License-Identifier: MIT OR GPL-2.0-only
// os/socket.h in a process: non-blocking descriptors in the loop's epoll set. TCP copies all output. If the loop
// captures, a tap records what each call does.
#define _GNU_SOURCE // accept4
#include "os/posix/socket.h"
#include "os/posix/descriptors.h"
#include "os/posix/tap.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>

_Static_assert(sizeof(struct os_piece) == sizeof(struct iovec) &&
                   offsetof(struct os_piece, bytes) == offsetof(struct iovec, iov_len),
               "pieces go to the system as they are");
_Static_assert((int)OS_SOCKET_READABLE == POSIX_READABLE && (int)OS_SOCKET_WRITABLE == POSIX_WRITABLE,
               "so does an interest");

// A loop's sockets have nothing in common but their instance.
struct os_sockets {
    struct os_instance instance;
};

struct os_socket {
    struct posix_watch watch; // first, for on_ready
    os_socket_handler* ready;
    void* context;
    const struct os_instance* instance;
    struct posix_tap* tap; // null unless the loop captures
    struct rp_addr peer;
    bool is_ipv6;
    bool is_listening;
};

static int open_descriptor(int family, int type)
{
    posix_descriptor_begin();
    return posix_descriptor_finish(socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

static int accept_descriptor(int listener, struct rp_addr* peer)
{
    struct sockaddr_storage native;
    socklen_t length = sizeof native;
    posix_descriptor_begin();
    const int fd =
        posix_descriptor_finish(accept4(listener, (struct sockaddr*)&native, &length, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (fd >= 0)
        posix_from_sockaddr((struct sockaddr*)&native, peer);
    return fd;
}

bool os_has_crc32_instruction(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("sse4.2");
#else
    return false;
#endif
}

rp_status os_sockets_open(struct os_instance* instance, struct os_sockets** sockets)
{
    posix_tap_start(instance);
    *sockets = (struct os_sockets*)instance;
    return RP_OK;
}

void os_sockets_close(struct os_sockets* sockets)
{
    (void)sockets;
}

static rp_status connect_to(int fd, const struct rp_addr* peer)
{
    struct sockaddr_storage native;
    const socklen_t length = rp_addr_to_sockaddr(peer, &native);
    if (connect(fd, (struct sockaddr*)&native, length) == 0 || errno == EINPROGRESS || errno == EINTR)
        return RP_OK;
    return posix_status(errno);
}

static void address_of(int fd, struct rp_addr* local)
{
    struct sockaddr_storage native;
    socklen_t length = sizeof native;
    if (getsockname(fd, (struct sockaddr*)&native, &length) == 0)
        posix_from_sockaddr((struct sockaddr*)&native, local);
}

// Connecting a UDP socket looks up the route and sends nothing.
rp_status os_sockets_route(struct os_sockets* sockets, const struct rp_addr* peer, struct rp_addr* source)
{
    (void)sockets;
    const int fd = open_descriptor(peer->family == RP_IPV6 ? AF_INET6 : AF_INET, SOCK_DGRAM);
    if (fd < 0)
        return posix_status(-fd);
    const bool is_routed = connect_to(fd, peer) == RP_OK;
    address_of(fd, source);
    posix_descriptor_close(fd);
    return is_routed ? RP_OK : RP_E_UNREACHABLE;
}

static void on_ready(struct posix_watch* watch, unsigned io)
{
    const struct os_socket* socket = (struct os_socket*)watch;
    socket->ready(socket->context, io);
}

// Takes a descriptor, or the negated errno.
static rp_status wrap(const struct os_instance* instance, int fd, struct os_socket** socket)
{
    if (fd < 0)
        return posix_status(-fd);
    *socket = malloc(sizeof **socket);
    if (*socket == NULL) {
        posix_descriptor_close(fd);
        return RP_E_NO_MEMORY;
    }
    **socket = (struct os_socket){.watch = {.fd = fd, .ready = on_ready}, .instance = instance};
    return RP_OK;
}

rp_status os_socket_create(struct os_sockets* sockets, enum rp_family family, uint8_t type_of_service,
                           struct os_socket** socket)
{
    const int fd = open_descriptor(family == RP_IPV6 ? AF_INET6 : AF_INET, SOCK_STREAM);
    const rp_status status = wrap(&sockets->instance, fd, socket);
    if (status != RP_OK)
        return status;
    (*socket)->is_ipv6 = family == RP_IPV6;
    // An IPv6 socket needs both options, since it serves both families.
    if (type_of_service != 0)
        posix_set_option(fd, IPPROTO_IP, IP_TOS, type_of_service);
    if (type_of_service != 0 && family == RP_IPV6)
        posix_set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, type_of_service);
    return RP_OK;
}

rp_status os_socket_bind(struct os_socket* socket, const struct rp_addr* local, bool is_ipv6_only)
{
    const int fd = socket->watch.fd;
    struct sockaddr_storage native;
    const socklen_t length = rp_addr_to_sockaddr(local, &native);
    if (!posix_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
        (socket->is_ipv6 && !posix_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, is_ipv6_only)) ||
        bind(fd, (struct sockaddr*)&native, length) != 0)
        return posix_status(errno);
    return RP_OK;
}

rp_status os_socket_listen(struct os_socket* socket, uint32_t backlog)
{
    socket->is_listening = listen(socket->watch.fd, (int)backlog) == 0;
    return socket->is_listening ? RP_OK : posix_status(errno);
}

static void open_tap(struct os_socket* socket, const struct rp_addr* peer, bool is_initiator)
{
    if (socket->instance->capture == NULL)
        return;
    struct rp_addr local = {0};
    address_of(socket->watch.fd, &local);
    socket->tap = posix_tap_open(socket->instance, &local, peer, is_initiator);
}

rp_status os_socket_accept(struct os_socket* listener, struct os_socket** socket, struct rp_addr* peer)
{
    const int fd = accept_descriptor(listener->watch.fd, peer);
    const rp_status status = fd == -ECONNABORTED ? RP_E_AGAIN : wrap(listener->instance, fd, socket);
    if (status == RP_OK)
        open_tap(*socket, peer, false);
    return status;
}

rp_status os_socket_connect(struct os_socket* socket, const struct rp_addr* peer)
{
    struct rp_addr mapped = {.family = RP_IPV6, .port = peer->port, .ip = {[10] = 0xff, [11] = 0xff}};
    memcpy(mapped.ip + 12, peer->ip, 4);
    socket->peer = *peer;
    return connect_to(socket->watch.fd, socket->is_ipv6 && peer->family == RP_IPV4 ? &mapped : peer);
}

// epoll never calls for nothing, so the attempt is over.
rp_status os_socket_connected(struct os_socket* socket)
{
    int error = 0;
    socklen_t length = sizeof error;
    if (getsockopt(socket->watch.fd, SOL_SOCKET, SO_ERROR, &error, &length) != 0)
        error = errno;
    if (error == 0)
        open_tap(socket, &socket->peer, true);
    return posix_status(error);
}

void os_socket_address(struct os_socket* socket, struct rp_addr* local)
{
    address_of(socket->watch.fd, local);
}

// Loopback has no congestion to avoid, and an algorithm that paces, as BBR does, costs a third of the bulk rate there.
// Linux lets anyone choose Reno. illumos refuses the name, and its default does not pace.
rp_status os_socket_tune(struct os_socket* socket, bool is_loopback, uint64_t dead_peer_ns)
{
    static const char reno[] = "reno";
    if (!posix_set_option(socket->watch.fd, IPPROTO_TCP, TCP_NODELAY, 1))
        return posix_status(errno);
    if (is_loopback)
        (void)setsockopt(socket->watch.fd, IPPROTO_TCP, TCP_CONGESTION, reno, sizeof reno);
    if (dead_peer_ns != RP_FOREVER)
        posix_tcp_probe(socket->watch.fd, dead_peer_ns);
    socket->watch.can_be_polled = true;
    return RP_OK;
}

void os_socket_adopt(struct os_socket* socket, struct os_sockets* sockets)
{
    socket->instance = &sockets->instance;
    posix_tap_adopt(socket->instance, &socket->tap);
}

rp_status os_socket_watch(struct os_socket* socket, unsigned interest, os_socket_handler* ready, void* context)
{
    socket->ready = ready;
    socket->context = context;
    return posix_watch_set(socket->instance->loop, &socket->watch, interest);
}

// Takes the result of a system call that moves bytes.
static rp_status record(struct os_socket* socket, enum posix_way way, const struct os_piece* pieces, ssize_t result,
                        size_t* moved)
{
    if (result < 0)
        result = -errno;
    if (socket->tap != NULL)
        posix_tap_record(socket->tap, way, pieces, result);
    if (result > 0) {
        *moved = (size_t)result;
        return RP_OK;
    }
    if (result == -EAGAIN || result == -EINTR)
        return RP_E_AGAIN;
    return result == 0 || result == -EPIPE ? RP_E_PEER_CLOSED : posix_status((int)-result);
}

// With one piece, send and recv cost less than sendmsg and recvmsg.
rp_status os_socket_write(struct os_socket* socket, const struct os_piece* pieces, uint32_t count, struct os_loan* loan,
                          size_t* moved)
{
    (void)loan;
    const int fd = socket->watch.fd;
    if (count == 1)
        return record(socket, POSIX_OUT, pieces, send(fd, pieces->addr, pieces->bytes, MSG_NOSIGNAL), moved);
    const struct msghdr message = {.msg_iov = (struct iovec*)pieces, .msg_iovlen = count};
    return record(socket, POSIX_OUT, pieces, sendmsg(fd, &message, MSG_NOSIGNAL), moved);
}

rp_status os_socket_read(struct os_socket* socket, const struct os_piece* pieces, uint32_t count, size_t* moved)
{
    const int fd = socket->watch.fd;
    if (count == 1)
        return record(socket, POSIX_IN, pieces, recv(fd, pieces->addr, pieces->bytes, 0), moved);
    struct msghdr message = {.msg_iov = (struct iovec*)pieces, .msg_iovlen = count};
    return record(socket, POSIX_IN, pieces, recvmsg(fd, &message, 0), moved);
}

rp_status os_socket_peek(struct os_socket* socket)
{
    uint8_t byte;
    size_t count;
    const ssize_t result = recv(socket->watch.fd, &byte, 1, MSG_PEEK);
    return result > 0 ? RP_OK : record(socket, POSIX_IN, NULL, result, &count);
}

bool os_socket_ask(struct os_socket* socket, enum os_socket_fact fact, uint64_t* answer)
{
    if (fact != OS_SOCKET_MSS)
        return posix_tcp_ask(socket->watch.fd, fact, answer);
    int mss = 0;
    socklen_t length = sizeof mss;
    const bool is_known = getsockopt(socket->watch.fd, IPPROTO_TCP, TCP_MAXSEG, &mss, &length) == 0;
    *answer = (uint64_t)mss;
    return is_known;
}

rp_status os_socket_shutdown(struct os_socket* socket, bool also_input)
{
    socket->watch.can_be_polled = false;
    if (socket->tap != NULL)
        posix_tap_record(socket->tap, POSIX_OUT, NULL, 0);
    return shutdown(socket->watch.fd, also_input ? SHUT_RDWR : SHUT_WR) == 0 ? RP_OK : posix_status(errno);
}

void os_socket_close(struct os_socket* socket, enum os_socket_ending ending)
{
    static const struct linger at_once = {.l_onoff = 1};
    posix_watch_set(socket->instance->loop, &socket->watch, 0);
    // A child that has just been forked may not have closed its copy yet.
    if (socket->is_listening)
        (void)shutdown(socket->watch.fd, SHUT_RDWR);
    if (ending == OS_SOCKET_RESET)
        (void)setsockopt(socket->watch.fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    if (socket->tap != NULL)
        posix_tap_close(socket->tap, ending);
    posix_descriptor_close(socket->watch.fd);
    free(socket);
}
