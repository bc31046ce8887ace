// SPDX-License-Identifier: MIT OR GPL-2.0-only
// For those who write a protocol: the services with which the library's own keep the API's conventions.
#ifndef RDMAPORT_PROTOCOL_H
#define RDMAPORT_PROTOCOL_H

#include "rdmaport/loop.h"

// Any context. Opens a call that belongs to the loop. Off the loop it logs `call`, and gives RP_E_CONTEXT; in a child
// of fork, RP_E_FORKED; for no loop, RP_E_INVALID.
RP_API RP_CHECKED rp_status rp_loop_check(struct rp_loop* loop, const char* call);
// Any thread. Keeps a copy of `detail` for rp_loop_explain, and returns `status`.
RP_API rp_status rp_loop_note(struct rp_loop* loop, rp_status status, const char* detail);
// Any context. Logs "`text`: `detail`", once in ten seconds for each loop and `text`, which must be a literal.
// `detail` may be null.
RP_API void rp_loop_report(struct rp_loop* loop, const char* text, const char* detail);

// On the loop. One line for rp_loop_options.trace. A null `line` only asks whether there is such a callback.
RP_API bool rp_loop_trace(struct rp_loop* loop, const char* line);

// On the loop, in pairs. For an object that its owner has closed and that takes time to end: meanwhile rp_loop_destroy
// waits for it, instead of giving RP_E_BUSY. If messages were lost in the end, rp_loop_destroy gives RP_E_UNDELIVERED.
RP_API void rp_loop_hold(struct rp_loop* loop);
RP_API void rp_loop_release(struct rp_loop* loop, bool lost_messages);
// On the loop. Whether rp_loop_destroy is waiting, in which case such an object should not wait long for its peer.
RP_API bool rp_loop_is_closing(struct rp_loop* loop);

// A protocol's counters, for rp_loop_options.counters. A loop has room for 4,096, the library's included.
struct rp_counter_set {
    uint32_t size;
    uint32_t count;
    const char* const* names; // unique on the loop; illumos keeps 30 characters of each
};

// Any context. Where the loop keeps the values of `set`, in the order of its names, for as long as it lives. Null if
// its options did not list the set.
RP_API uint64_t* rp_counter_values(struct rp_loop* loop, const struct rp_counter_set* set);

// On the loop. Other threads may be reading the value.
static inline void rp_counter_add(uint64_t* value, uint64_t amount)
{
    __atomic_store_n(value, *value + amount, __ATOMIC_RELAXED);
}

// Any context. As rp_counter_name, and then the names of this loop's own sets.
RP_API const char* rp_loop_counter_name(const struct rp_loop* loop, uint32_t index);

#endif
