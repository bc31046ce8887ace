// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/socket.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace rp::shm {
namespace {

union Rights {
    cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

} // namespace

int SocketAddress::bind(const Descriptor& socket) const
{
    return ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&native), bytes) == 0 ? 0 : errno;
}

int SocketAddress::connect(const Descriptor& socket) const
{
    return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&native), bytes) == 0 ? 0 : errno;
}

int open_socket(int type, Descriptor& socket)
{
    return socket.open([&] { return ::socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
}

int accept_socket(int listener, Descriptor& socket)
{
    return socket.open([&] { return accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
}

ucred peer_of(int socket)
{
    ucred peer{.pid = 0, .uid = static_cast<uid_t>(-1)};
    socklen_t bytes = sizeof peer;
    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &bytes);
    return peer;
}

int send_message(int socket, const void* message, size_t bytes, int file)
{
    iovec body{const_cast<void*>(message), bytes};
    msghdr whole{.msg_iov = &body, .msg_iovlen = 1};
    Rights rights{.bytes = {}};
    if (file >= 0) {
        rights.header = {.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        std::memcpy(CMSG_DATA(&rights.header), &file, sizeof file);
        whole.msg_control = &rights;
        whole.msg_controllen = sizeof rights;
    }
    return sendmsg(socket, &whole, MSG_NOSIGNAL) < 0 ? errno : 0;
}

int receive_message(int socket, void* message, size_t bytes, Descriptor* file)
{
    iovec body{message, bytes};
    Rights rights{.bytes = {}};
    // The length leaves out the padding, which would have room for a second descriptor. The kernel drops the rest.
    msghdr whole{.msg_iov = &body,
                 .msg_iovlen = 1,
                 .msg_control = &rights,
                 .msg_controllen = file != nullptr ? CMSG_LEN(sizeof(int)) : 0};
    ssize_t got = -1;
    Descriptor brought;
    const int error = brought.open([&] {
        int fd = -1;
        got = recvmsg(socket, &whole, MSG_CMSG_CLOEXEC);
        if (got >= 0 && whole.msg_controllen != 0 && rights.header.cmsg_type == SCM_RIGHTS)
            std::memcpy(&fd, CMSG_DATA(&rights.header), sizeof fd);
        return fd;
    });
    if (got <= 0)
        return got == 0 ? ECONNRESET : error;
    if (static_cast<size_t>(got) != bytes || (whole.msg_flags & MSG_TRUNC) != 0 || (file != nullptr && !brought))
        return EPROTO;
    if (file != nullptr)
        *file = std::move(brought);
    return 0;
}

} // namespace rp::shm
