// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The services of an operating system, alike on illumos, in Linux and in a process. Locks are in lock.h.
#ifndef RDMAPORT_OS_H
#define RDMAPORT_OS_H

#include "rdmaport/lock.h"
#include "rdmaport/loop.h"

enum rp_log_level { RP_LOG_ERROR, RP_LOG_WARNING, RP_LOG_INFO };

// Any thread. One line, without its newline, to the kernel log or to stderr.
RP_API void rp_log(enum rp_log_level level, const char* line);
// The same, made by rp_format and cut at 255 bytes.
RP_API void rp_logf(enum rp_log_level level, const char* format, ...) __attribute__((format(printf, 2, 3)));
// Any context. snprintf, for what all three systems know: d, u, x, c and s, with a width, and l, ll or z. Makes one
// line: a last newline is dropped, and any other control character becomes '?', so a peer's text cannot forge another.
// Returns the length of what fitted.
RP_API size_t rp_format(char* line, size_t bytes, const char* format, ...) __attribute__((format(printf, 3, 4)));

// Any thread. The system's monotonic clock.
RP_API uint64_t rp_clock_ns(void);

struct sockaddr;
struct sockaddr_storage;

// Any context. The nearest errno of this system. It is positive, so Linux's kernel code negates it.
RP_API int rp_status_errno(rp_status status);
// Any context. An IPv4-mapped address becomes IPv4. RP_E_BAD_ADDRESS for another family, or too few bytes.
RP_API RP_CHECKED rp_status rp_addr_from_sockaddr(const struct sockaddr* native, size_t bytes, struct rp_addr* addr);
// Any context. Returns the length of the result, or 0 if `addr` has no family.
RP_API size_t rp_addr_to_sockaddr(const struct rp_addr* addr, struct sockaddr_storage* native);

// Objects of one size: a kmem_cache in both kernels.
struct rp_cache;

// Sleeps. The system's statistics show up to 16 characters of `name`. RP_E_TOO_BIG over 64 KiB.
RP_API RP_CHECKED rp_status rp_cache_create(const char* name, size_t bytes, struct rp_cache** cache);
// Sleeps. Takes null. RP_E_BUSY, and leaves the cache working, while it has objects out.
RP_API rp_status rp_cache_destroy(struct rp_cache* cache);
// Any thread. As rp_alloc: zeroed and aligned to 8, or null.
RP_API RP_CHECKED void* rp_cache_alloc(struct rp_cache* cache);
// Any thread. Takes null.
RP_API void rp_cache_free(struct rp_cache* cache, void* object);

// A thread that may sleep for as long as it likes. Until it is joined, `loop` cannot be destroyed.
struct rp_thread;

// Sleeps. The thread calls `run` once, perhaps before this returns.
RP_API RP_CHECKED rp_status rp_thread_create(struct rp_loop* loop, rp_callback* run, void* context,
                                             struct rp_thread** thread);
// Sleeps until `run` has returned, and frees the thread. Takes null. RP_E_CONTEXT on the loop or in that thread.
RP_API rp_status rp_thread_join(struct rp_thread* thread);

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
