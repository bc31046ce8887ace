// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/counters.h"

#define RDS_COUNTERS(X)                                                                                                \
    X(rds_sent)                                                                                                        \
    X(rds_received)                                                                                                    \
    X(rds_retransmitted)                                                                                               \
    X(rds_duplicates)                                                                                                  \
    X(rds_no_socket)                                                                                                   \
    X(rds_overflows)                                                                                                   \
    X(rds_abandoned)                                                                                                   \
    X(rds_ack_frames)                                                                                                  \
    X(rds_pings_answered)                                                                                              \
    X(rds_pings_ignored)                                                                                               \
    X(rds_maps_sent)                                                                                                   \
    X(rds_maps_received)                                                                                               \
    X(rds_credit_stalls)                                                                                               \
    X(rds_bad_frames)                                                                                                  \
    X(rds_attempts)                                                                                                    \
    X(rds_connects)                                                                                                    \
    X(rds_crossed_connects)                                                                                            \
    X(rds_requests_rejected)                                                                                           \
    X(rds_blocks_allocated)                                                                                            \
    X(rds_peers_evicted)

namespace rp::rds {

RP_DEFINE_COUNTERS(RDS_COUNTERS)

} // namespace rp::rds
