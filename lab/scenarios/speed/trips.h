// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Round trips from kernel to kernel, one at a time. RPC: a NULL call with no credential. RDS: 64 bytes to a
// socket that sends them back. Linux delays its answer to a ping by a timer tick, so pings would not be fair.
#ifndef RDMAPORT_LAB_TRIPS_H
#define RDMAPORT_LAB_TRIPS_H

#include <linux/ktime.h>

enum { TRIPS = 100, DATAGRAM_BYTES = 64, ECHO_PORT = 7000, PATIENCE_SECONDS = 120 };

struct trips {
    u32 count;
    u64 last_ns;
    u64 each_ns[TRIPS];
};

// A trip has ended. True if another is wanted.
static inline bool trips_lap(struct trips* trips)
{
    const u64 now_ns = ktime_get_ns();

    trips->each_ns[trips->count++] = now_ns - trips->last_ns;
    trips->last_ns = now_ns;
    return trips->count < TRIPS;
}

// All of these sleep, and return 0 or a negative errno. Close undoes whatever part of open succeeded.
// Each open also starts that stack's servers, but for knfsd.
int linux_open(const char* local, const char* peer);
void linux_close(void);
int linux_rpc(struct trips* trips);
int linux_rds(struct trips* trips);

int ours_open(const char* local, const char* peer);
void ours_close(void);
int ours_rpc(struct trips* trips);
int ours_rds(struct trips* trips);
int ours_rpc_on_loop(struct trips* trips);
int ours_rds_on_loop(struct trips* trips);

#endif
