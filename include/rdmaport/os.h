// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Locks, work queues and logging that behave alike on illumos, in Linux and in a process.
#ifndef RDMAPORT_OS_H
#define RDMAPORT_OS_H

#include "rdmaport/loop.h"

enum rp_log_level { RP_LOG_ERROR, RP_LOG_WARNING, RP_LOG_INFO };

// Any thread. One line, without its newline, to the kernel log or to stderr.
RP_API void rp_log(enum rp_log_level level, const char* line);

// Any thread. Not recursive. A mutex may be destroyed as soon as its last user has locked and unlocked it,
// even if an earlier holder has not yet returned from rp_mutex_unlock.
struct rp_mutex;

RP_API RP_CHECKED struct rp_mutex* rp_mutex_create(void); // null without memory
RP_API void rp_mutex_destroy(struct rp_mutex* mutex);
RP_API void rp_mutex_lock(struct rp_mutex* mutex);
RP_API RP_CHECKED bool rp_mutex_try_lock(struct rp_mutex* mutex); // true: now held
RP_API void rp_mutex_unlock(struct rp_mutex* mutex);

// A condition may be destroyed right after the broadcast that woke its last waiters, with the mutex held or not.
struct rp_cond;

RP_API RP_CHECKED struct rp_cond* rp_cond_create(void); // null without memory
RP_API void rp_cond_destroy(struct rp_cond* cond);
// Any thread, with the mutex held.
RP_API void rp_cond_signal(struct rp_cond* cond);
RP_API void rp_cond_broadcast(struct rp_cond* cond);
// Sleeps. RP_OK when woken, perhaps spuriously; RP_E_TIMEOUT only once rp_clock_ns has reached `deadline_ns`.
RP_API rp_status rp_cond_wait(struct rp_cond* cond, struct rp_mutex* mutex, uint64_t deadline_ns);
// Any thread. The system's monotonic clock.
RP_API uint64_t rp_clock_ns(void);

// A work queue runs its items one at a time, in order, on a thread where they may sleep.
// Its loop counts the delays, and so must keep turning.
struct rp_workqueue;

// Embedded in its owner, and used with one queue at a time. It may be freed or queued again while it runs.
struct rp_work {
    uint64_t opaque[10];
};

// Sleeps.
RP_API RP_CHECKED rp_status rp_workqueue_create(struct rp_loop* loop, struct rp_workqueue** queue);
// Sleeps. Flushes, and drops items whose delay has not ended. RP_E_CONTEXT on the loop or in one of its items.
RP_API rp_status rp_workqueue_destroy(struct rp_workqueue* queue);
// Sleeps until no item is ready or running, those queued meanwhile included. It does not wait for delays.
// RP_E_CONTEXT on the loop or in one of its items.
RP_API rp_status rp_workqueue_flush(struct rp_workqueue* queue);

RP_API void rp_work_init(struct rp_work* work, rp_callback* run, void* context);
// Any thread. False, and no change, if the item is already waiting.
RP_API bool rp_work_queue(struct rp_workqueue* queue, struct rp_work* work, uint64_t delay_ns);
// Sleeps. Afterwards the item is neither waiting nor running, even if it queues itself. Returns RP_E_CANCELED if a
// run was withdrawn, else RP_OK. On the loop or in the item itself, a running item gives RP_E_CONTEXT.
RP_API rp_status rp_work_cancel(struct rp_workqueue* queue, struct rp_work* work);

#endif
