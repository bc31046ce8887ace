// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Unix sockets, none of which ever blocks. A call that returns an int gives 0 or an errno.
#pragma once

#include "soft/shm/descriptor.h"

#include <sys/socket.h>
#include <sys/un.h>

namespace rp::shm {

struct SocketAddress {
    [[nodiscard]] int bind(const Descriptor& socket) const;
    [[nodiscard]] int connect(const Descriptor& socket) const;

    sockaddr_un native{.sun_family = AF_UNIX};
    socklen_t bytes = sizeof native;
};

[[nodiscard]] int open_socket(int type, Descriptor& socket);
[[nodiscard]] int accept_socket(int listener, Descriptor& socket);
// The pid is 0 for a process that our PID namespace does not show.
ucred peer_of(int socket);

int send_message(int socket, const void* message, size_t bytes, int file = -1);
// EPROTO unless it has exactly that length and, if `file` is given, brings one. ECONNRESET once the peer has gone.
[[nodiscard]] int receive_message(int socket, void* message, size_t bytes, Descriptor* file = nullptr);

} // namespace rp::shm
