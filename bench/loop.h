// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The one loop that each end has, in those of the benchmark's programs that use the library.
#ifndef RDMAPORT_BENCH_LOOP_H
#define RDMAPORT_BENCH_LOOP_H

#include "rdmaport/loop.h"

extern struct rp_loop* loop;

// Both exit with the cause of a failure.
void check(rp_status status, const char* doing);
void create_loop(const char* provider);

#endif
