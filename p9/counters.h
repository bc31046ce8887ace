// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/counters.h"

#define P9_COUNTERS(X)                                                                                                 \
    X(p9_requests_sent)                                                                                                \
    X(p9_requests_received)                                                                                            \
    X(p9_replies_sent)                                                                                                 \
    X(p9_replies_received)                                                                                             \
    X(p9_requests_aborted)                                                                                             \
    X(p9_bad_messages)                                                                                                 \
    X(p9_peers_refused)                                                                                                \
    X(p9_peers_evicted)                                                                                                \
    X(p9_lost_at_close)

namespace rp::p9 {

RP_DEFINE_COUNTERS(P9_COUNTERS)

} // namespace rp::p9
