// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/socket.h"

#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace rp::shm {
namespace {

// Room for a control message with one descriptor.
struct Rights {
    cmsghdr* header() { return reinterpret_cast<cmsghdr*>(bytes); }

    alignas(cmsghdr) char bytes[CMSG_SPACE(sizeof(int))] = {};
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
    Rights rights;
    if (file >= 0) {
        *rights.header() = {.cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        std::memcpy(CMSG_DATA(rights.header()), &file, sizeof file);
        whole.msg_control = &rights;
        whole.msg_controllen = sizeof rights;
    }
    return sendmsg(socket, &whole, MSG_NOSIGNAL) < 0 ? errno : 0;
}

int receive_message(int socket, void* message, size_t bytes, Descriptor* file)
{
    iovec body{message, bytes};
    msghdr whole{.msg_iov = &body, .msg_iovlen = 1};
    const auto receive = [&] {
        const ssize_t got = recvmsg(socket, &whole, MSG_CMSG_CLOEXEC);
        if (got <= 0)
            return got == 0 ? ECONNRESET : errno;
        return static_cast<size_t>(got) == bytes && (whole.msg_flags & MSG_TRUNC) == 0 ? 0 : EPROTO;
    };
    if (file == nullptr)
        return receive();

    // The length leaves out the padding, which would have room for a second descriptor. The kernel drops the rest.
    Rights rights;
    whole.msg_control = &rights;
    whole.msg_controllen = CMSG_LEN(sizeof(int));
    int error = 0;
    const int file_error = file->open([&] {
        int fd = -1;
        error = receive();
        if (rights.header()->cmsg_type == SCM_RIGHTS && rights.header()->cmsg_len == CMSG_LEN(sizeof fd))
            std::memcpy(&fd, CMSG_DATA(rights.header()), sizeof fd);
        errno = (whole.msg_flags & MSG_CTRUNC) != 0 ? EMFILE : EPROTO;
        return fd;
    });
    return error != 0 ? error : file_error;
}

} // namespace rp::shm
