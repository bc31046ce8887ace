// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the driver asks of TCP beyond POSIX, which is all that differs between Linux and illumos.
// illumos answers none of the questions: each then returns false.
#ifndef RDMAPORT_IWARP_TCP_H
#define RDMAPORT_IWARP_TCP_H

#include "rdmaport/base.h"

// The bytes, and the FIN, that the socket has taken and the peer's TCP has not acknowledged. Also after a reset.
bool iwarp_tcp_unacknowledged(int fd, size_t* count);

struct iwarp_silence {
    uint64_t length_ns; // since the peer's TCP last sent anything
    bool owes_answer;   // we have since sent it data or a probe
};

bool iwarp_tcp_silence(int fd, struct iwarp_silence* silence);
bool iwarp_tcp_backlog_is_full(int listener);

// Has TCP probe a quiet peer several times within `dead_peer_ns`. Where iwarp_tcp_silence has no answer, TCP also ends
// the connection by itself after that long.
void iwarp_tcp_probe(int fd, uint64_t dead_peer_ns);

#endif
