// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Lists and runs the cases that every back end must pass, in a process or in a kernel. Valid C and C++.
// Every tests/contract/*.cc is in the kernel subset, and so are the echo services in echo/ that they drive.
//
// A case is named "SUITE/CASE". The suites:
//   os        locks, atomics, memory, timers, tasks, threads and work queues; needs no device
//   provider  connections and work requests
//   threads   requests that other threads and interrupts make
//   traffic   verified exchanges over each protocol
#ifndef RDMAPORT_TESTS_CONTRACT_H
#define RDMAPORT_TESTS_CONTRACT_H

#include "rdmaport/base.h"

struct contract_config {
    const char* provider;  // as in rp_loop_options
    struct rp_addr local;  // both ends of each connection live here; the port is ignored
    struct rp_addr second; // an address on a second device, or family 0 for none
    uint64_t patience_ns;  // a case that takes longer has hung, and fails (0: 60 s)
    bool always_retries;   // as if every connection had RP_CM_RNR_RETRY
    // Cases that need one of these are skipped without it.
    void (*interrupt)(void (*run)(void* context), void* context); // sleeps until an interrupt handler has called `run`
    uint32_t (*current_cpu)(void);
    void (*signal)(void (*run)(void* context),
                   void* context); // calls `run` on a thread whose every sleep meets a signal
};

enum contract_verdict { CONTRACT_PASSED, CONTRACT_FAILED, CONTRACT_SKIPPED };

struct contract_result {
    enum contract_verdict verdict;
    char reason[256]; // of a failure or a skip
};

struct contract_totals {
    uint32_t passed, failed, skipped;
};

// Any context. Cases are numbered from 0; the name is null past the last.
RP_LINKAGE const char* contract_name(uint32_t index);

// Sleeps. Runs one case on loops of its own, and destroys them. A case that fails may leak.
RP_LINKAGE void contract_run(uint32_t index, const struct contract_config* config, struct contract_result* result);

// Sleeps. Runs each case whose name starts with `prefix` ("" for all, "os/" for a suite). Gives `report` (null: rp_log)
// one line for each, "contract: PASS NAME (N ms)", "contract: FAIL NAME: REASON" or "contract: SKIP NAME: REASON", and
// last "contract: N passed, N failed, N skipped". `totals` may be null. True if a case matched and none failed.
RP_LINKAGE bool contract_run_all(const char* prefix, const struct contract_config* config,
                                 void (*report)(void* context, const char* line), void* context,
                                 struct contract_totals* totals);

// A server for a scripted peer to misbehave at (tests/iwarp/offender.cc). It accepts with Read depths of 2, and posts
// one receive. It exposes one range for Writes and one for Reads, and sends the key and address of each, big-endian.
// A Send that fills the receive is echoed.
struct contract_target;
struct rp_loop;

enum { CONTRACT_TARGET_BYTES = 100 }; // of the receive, and of each range

// Both sleep. Start fills in the port. Stop takes null.
RP_LINKAGE rp_status contract_target_start(struct rp_loop* loop, struct rp_addr* local,
                                           struct contract_target** target);
RP_LINKAGE void contract_target_stop(struct contract_target* target);

#endif
