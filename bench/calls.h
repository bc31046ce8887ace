// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RPCs to a forked server, whose reply is the call but for its direction.
#ifndef RDMAPORT_BENCH_CALLS_H
#define RDMAPORT_BENCH_CALLS_H

#include "bench/rig.h"
#include "rdmaport/rpc.h"

// Both ends wait in the default mode, and poll from the first call of ECHO_CALL_BYTES on.
enum { NULL_CALL_BYTES = 44, ECHO_CALL_BYTES = NULL_CALL_BYTES + 64 };

struct caller {
    struct rp_rpc_conn* conn;
    struct rp_rpc_call call;
    uint32_t words[ECHO_CALL_BYTES / 4];
};

// Also makes the client's loop.
pid_t calls_start_server(const struct rig* rig, const char* provider, long connections, struct rp_addr* address);
// Each makes one NULL call.
void calls_dial(struct caller* callers, long count, const struct rp_addr* server);
// Each makes one call, and waits for its reply.
void calls_null(void* caller);
void calls_echo(void* caller);

#endif
