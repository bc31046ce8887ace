// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The driver's TCP sockets. They never block. A call that fails returns the negated errno, and -EAGAIN for "not now".
#ifndef RDMAPORT_IWARP_SOCKET_H
#define RDMAPORT_IWARP_SOCKET_H

#include "os/posix/posix.h"
#include "soft/iwarp/tap.h"

struct iwarp_socket {
    struct posix_watch watch; // first, so that a handler can cast it to the socket's owner
    struct iwarp_tap* tap;    // null unless the loop captures
};

// socket.c: on the loop that has the socket. The tap records what each call does.
ssize_t iwarp_write(struct iwarp_socket* socket, const struct iwarp_piece* pieces, uint32_t count);
ssize_t iwarp_read(struct iwarp_socket* socket, const struct iwarp_piece* pieces, uint32_t count);
// As a read of one byte, which stays in the socket.
ssize_t iwarp_peek(struct iwarp_socket* socket);
bool iwarp_half_close(struct iwarp_socket* socket);
// Ends the watch, and frees the tap.
void iwarp_close(struct rp_loop* loop, struct iwarp_socket* socket, enum iwarp_ending how);
int iwarp_connect_to(int fd, const struct rp_addr* peer);
void iwarp_local_address(int fd, struct rp_addr* addr);
bool iwarp_set_option(int fd, int level, int name, int value);

// descriptors.c: any thread. Every socket is made and closed here, so that a child of fork can close its copies.
int iwarp_descriptor_open(int family, int type);
int iwarp_descriptor_accept(int listener, struct rp_addr* peer);
void iwarp_descriptor_close(int fd);

// tcp.c: what we ask of TCP beyond POSIX. illumos answers none of the questions: each then returns false.
struct iwarp_silence {
    uint64_t length_ns; // since the peer's TCP last sent anything
    bool owes_answer;   // we have since sent it data or a probe
};

bool iwarp_tcp_silence(int fd, struct iwarp_silence* silence);
bool iwarp_tcp_backlog_is_full(int listener);
// The bytes, and the FIN, that the socket has taken and the peer's TCP has not acknowledged. Also after a reset.
bool iwarp_tcp_unacknowledged(int fd, size_t* count);
// Has TCP probe a quiet peer several times within `dead_peer_ns`. Where iwarp_tcp_silence has no answer, TCP also ends
// the connection by itself after that long.
void iwarp_tcp_probe(int fd, uint64_t dead_peer_ns);

#endif
