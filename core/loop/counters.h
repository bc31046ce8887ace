// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A loop's counters are numbered in one run: the core's, those of the library's other parts, and the user's.
// Only the loop writes them; anyone may read.
#pragma once

#include "core/util/counters.h"

#define CORE_COUNTERS(X)                                                                                               \
    X(loop_turns)                                                                                                      \
    X(loop_entries)                                                                                                    \
    X(loop_spins)                                                                                                      \
    X(loop_spins_in_vain)                                                                                              \
    X(wr_sends)                                                                                                        \
    X(wr_receives)                                                                                                     \
    X(wr_writes)                                                                                                       \
    X(wr_reads)                                                                                                        \
    X(wr_atomics)                                                                                                      \
    X(wr_exposures)                                                                                                    \
    X(wr_unsignalled)                                                                                                  \
    X(wr_batches)                                                                                                      \
    X(regions_created)                                                                                                 \
    X(wr_failures)                                                                                                     \
    X(bytes_sent)                                                                                                      \
    X(bytes_received)                                                                                                  \
    X(bytes_written)                                                                                                   \
    X(bytes_read)                                                                                                      \
    X(keys_invalidated_by_peer)                                                                                        \
    X(first_message_nudges)                                                                                            \
    X(peer_probes)                                                                                                     \
    X(mem_maps)                                                                                                        \
    X(mem_unmaps)                                                                                                      \
    X(mem_bounces)                                                                                                     \
    X(bytes_bounced)                                                                                                   \
    X(cq_created)                                                                                                      \
    X(cq_arms)                                                                                                         \
    X(devices_removed)                                                                                                 \
    X(cm_requests)                                                                                                     \
    X(cm_requests_dropped)                                                                                             \
    X(cm_established)                                                                                                  \
    X(cm_failures)                                                                                                     \
    X(cm_closed)

namespace rp {

enum class Counter : uint32_t { CORE_COUNTERS(RP_COUNTER_INDEX) total };

// Ends with null. In library/.
extern const rp_counter_set* const library_counter_sets[];

// How many counters a loop has beside the core's. RP_E_INVALID for a malformed set.
[[nodiscard]] rp_status count_other_counters(const rp_counter_set* const* users, uint32_t& total);

} // namespace rp
