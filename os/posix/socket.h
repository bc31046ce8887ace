// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files behind os/socket.h share in a process. A call that fails returns the negated errno.
#ifndef RDMAPORT_OS_POSIX_SOCKET_H
#define RDMAPORT_OS_POSIX_SOCKET_H

#include "os/posix/posix.h"
#include "os/socket.h"

// tcp.c: what we ask of TCP beyond POSIX.
bool posix_set_option(int fd, int level, int name, int value);
// As os_socket_ask.
bool posix_tcp_ask(int fd, enum os_socket_fact fact, uint64_t* answer);
// As os_socket_tune says.
void posix_tcp_probe(int fd, uint64_t dead_peer_ns);

#endif
