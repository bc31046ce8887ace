// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/counters.h"

#define RPC_COUNTERS(X)                                                                                                \
    X(rpc_calls_sent)                                                                                                  \
    X(rpc_calls_resent)                                                                                                \
    X(rpc_calls_timed_out)                                                                                             \
    X(rpc_requests)                                                                                                    \
    X(rpc_requests_delayed)                                                                                            \
    X(rpc_read_chunks)                                                                                                 \
    X(rpc_write_chunks)                                                                                                \
    X(rpc_write_chunks_offered)                                                                                        \
    X(rpc_reply_chunks_offered)                                                                                        \
    X(rpc_long_calls)                                                                                                  \
    X(rpc_long_replies)                                                                                                \
    X(rpc_items_copied)                                                                                                \
    X(rpc_errors_sent)                                                                                                 \
    X(rpc_errors_received)                                                                                             \
    X(rpc_bad_replies)                                                                                                 \
    X(rpc_unmatched_replies)                                                                                           \
    X(rpc_messages_dropped)                                                                                            \
    X(rpc_reconnects)                                                                                                  \
    X(rpc_dead_peers)                                                                                                  \
    X(rpc_connections_refused)                                                                                         \
    X(rpc_reply_cache_hits)                                                                                            \
    X(rpc_reply_cache_evictions)

namespace rp::rpc {

RP_DEFINE_COUNTERS(RPC_COUNTERS)

} // namespace rp::rpc
