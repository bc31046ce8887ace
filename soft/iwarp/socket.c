// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/iwarp/socket.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>

_Static_assert(sizeof(struct iwarp_piece) == sizeof(struct iovec) &&
                   offsetof(struct iwarp_piece, bytes) == offsetof(struct iovec, iov_len),
               "pieces go to the system as they are");

static ssize_t record(struct iwarp_socket* socket, enum iwarp_way way, const struct iwarp_piece* pieces, ssize_t result)
{
    if (result < 0)
        result = errno == EINTR ? -EAGAIN : -errno;
    if (socket->tap != NULL)
        iwarp_tap_record(socket->tap, way, pieces, result);
    return result;
}

// With one piece, send and recv cost less than sendmsg and recvmsg.
ssize_t iwarp_write(struct iwarp_socket* socket, const struct iwarp_piece* pieces, uint32_t count)
{
    if (count == 1)
        return record(socket, IWARP_OUT, pieces, send(socket->watch.fd, pieces->addr, pieces->bytes, MSG_NOSIGNAL));
    const struct msghdr message = {.msg_iov = (struct iovec*)pieces, .msg_iovlen = count};
    return record(socket, IWARP_OUT, pieces, sendmsg(socket->watch.fd, &message, MSG_NOSIGNAL));
}

ssize_t iwarp_read(struct iwarp_socket* socket, const struct iwarp_piece* pieces, uint32_t count)
{
    if (count == 1)
        return record(socket, IWARP_IN, pieces, recv(socket->watch.fd, pieces->addr, pieces->bytes, 0));
    struct msghdr message = {.msg_iov = (struct iovec*)pieces, .msg_iovlen = count};
    return record(socket, IWARP_IN, pieces, recvmsg(socket->watch.fd, &message, 0));
}

ssize_t iwarp_peek(struct iwarp_socket* socket)
{
    uint8_t byte;
    const ssize_t result = recv(socket->watch.fd, &byte, 1, MSG_PEEK);
    return result > 0 ? result : record(socket, IWARP_IN, NULL, result);
}

bool iwarp_half_close(struct iwarp_socket* socket)
{
    record(socket, IWARP_OUT, NULL, 0);
    return shutdown(socket->watch.fd, SHUT_WR) == 0;
}

void iwarp_close(struct rp_loop* loop, struct iwarp_socket* socket, enum iwarp_ending how)
{
    static const struct linger at_once = {.l_onoff = 1};
    posix_watch_set(loop, &socket->watch, 0);
    if (how == IWARP_RESET)
        (void)setsockopt(socket->watch.fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    if (socket->tap != NULL)
        iwarp_tap_close(socket->tap, how);
    socket->tap = NULL;
    iwarp_descriptor_close(socket->watch.fd);
}

// A socket that was bound to the IPv6 wildcard reaches IPv4 peers at their mapped addresses.
int iwarp_connect_to(int fd, const struct rp_addr* peer)
{
    struct rp_addr mapped = {.family = RP_IPV6, .port = peer->port, .ip = {[10] = 0xff, [11] = 0xff}};
    memcpy(mapped.ip + 12, peer->ip, 4);
    struct sockaddr_storage native;
    socklen_t length = sizeof native;
    if (peer->family == RP_IPV4 && getsockname(fd, (struct sockaddr*)&native, &length) == 0 &&
        native.ss_family == AF_INET6)
        peer = &mapped;
    length = posix_to_sockaddr(peer, &native);
    return connect(fd, (struct sockaddr*)&native, length) == 0 || errno == EINPROGRESS || errno == EINTR ? 0 : -errno;
}

void iwarp_local_address(int fd, struct rp_addr* addr)
{
    struct sockaddr_storage native;
    socklen_t length = sizeof native;
    if (getsockname(fd, (struct sockaddr*)&native, &length) == 0)
        posix_from_sockaddr((struct sockaddr*)&native, addr);
}

bool iwarp_set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
}
