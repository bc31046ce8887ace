// SPDX-License-Identifier: MIT OR GPL-2.0-only
#ifndef RDMAPORT_IWARP_COUNTERS_H
#define RDMAPORT_IWARP_COUNTERS_H

#include "rdmaport/protocol.h"

#define IWARP_COUNTERS(X)                                                                                              \
    X(iwarp_socket_reads)                                                                                              \
    X(iwarp_socket_writes)                                                                                             \
    X(iwarp_bytes_placed_directly)                                                                                     \
    X(iwarp_loans)                                                                                                     \
    X(iwarp_waits_for_receive)                                                                                         \
    X(iwarp_terminates_sent)                                                                                           \
    X(iwarp_terminates_received)                                                                                       \
    X(iwarp_handshakes_dropped)                                                                                        \
    X(iwarp_accept_pauses)

#define IWARP_COUNTER_INDEX(name) COUNT_##name,
enum iwarp_counter { IWARP_COUNTERS(IWARP_COUNTER_INDEX) };

// In library/, since every loop lists these names, whether or not it has this provider.
RP_LINKAGE const struct rp_counter_set core_iwarp_counters;

#endif
