// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The loop: it owns connections, timers and pools for life, and runs their callbacks one at a time.
// Code that stays on one loop needs no lock. Other threads reach it with rp_loop_post, rp_loop_enter or
// rp_loop_call; docs/using/threads.md has the rules.
// A loop stays with the process that made it. A child of fork gets RP_E_FORKED, and should leave its objects alone.
#ifndef RDMAPORT_LOOP_H
#define RDMAPORT_LOOP_H

#include "rdmaport/base.h"

struct rp_counter_set;
struct rp_loop;

enum rp_loop_flag {
    // The system turns the loop: a thread in a process, a work item or task queue in a kernel.
    // Kernels imply it. Without it the application calls rp_loop_run, and the thread that last did so, or asked for
    // the descriptor, is the loop's for as long as it lives. While there is no such thread, any one may use the loop.
    RP_LOOP_BACKGROUND = 1 << 0,
    // In a process a loop spins for up to 200 us before it sleeps, while that pays. With this it sleeps at once.
    RP_LOOP_NEVER_SPIN = 1 << 1,
};

// MPA's checksum in software iWARP. Either end can demand it. Automatic means: unless the peer is on loopback.
enum rp_crc { RP_CRC_AUTO = 0, RP_CRC_ON, RP_CRC_OFF };

// Names CPU or completion vector `number`, counted from 0, in a field where 0 means none.
#define RP_TIED(number) ((uint32_t)(number) + 1)

struct rp_loop_options {
    uint32_t size;
    uint32_t flags;       // enum rp_loop_flag
    const char* provider; // a name from rp_provider_name; null or "auto" picks one for each address
    uint32_t crc;         // enum rp_crc
    uint32_t reserved;
    void (*trace)(void* context, const char* line); // on the loop: connection events, for people to read
    void* trace_context;
    // Gets the loop's traffic as the successive parts of a pcapng file: in rp_loop_create, on the loop, and in
    // rp_loop_destroy. Calls never overlap, and must not call the library. Loops with the same function and context
    // make one file. Only software iWARP sees the wire: naming another provider, or using an address that another
    // serves, gives RP_E_UNSUPPORTED.
    void (*capture)(void* context, const void* bytes, size_t count);
    void* capture_context;
    // Your own counters (protocol.h). The list ends with null; it and its sets must last as long as the loop.
    const struct rp_counter_set* const* counters;
    // RP_TIED(n): a background loop's own thread runs on that CPU. RP_E_NO_CPU if it cannot.
    uint32_t cpu;
    // RP_TIED(n): completion queues interrupt on that vector, modulo as many as their device has.
    uint32_t completion_vector;
};

// Any context. The providers of this build in order of preference; null past the last.
RP_API const char* rp_provider_name(uint32_t index);

// Sleeps. `options` may be null.
RP_API RP_CHECKED rp_status rp_loop_create(const struct rp_loop_options* options, struct rp_loop** loop);
// Sleeps until everything that was closed has gone, running its last callbacks.
// Returns RP_E_BUSY, and leaves the loop working, if an object is still open or a block still allocated.
// RP_E_UNDELIVERED: the loop has gone, but something was closed whose last messages may not have arrived.
RP_API rp_status rp_loop_destroy(struct rp_loop* loop);

// Waits at most `timeout_ns` for work (0 polls), then runs one turn. It may return early with nothing done.
// RP_E_CONTEXT in a callback or on a background loop.
RP_API rp_status rp_loop_run(struct rp_loop* loop, uint64_t timeout_ns);
// On the loop. A descriptor that is readable whenever rp_loop_run(loop, 0) has work; -1 on a background loop.
RP_API int rp_loop_descriptor(struct rp_loop* loop);
// Any context. Makes rp_loop_run return. Safe in a signal handler.
RP_API void rp_loop_wake(struct rp_loop* loop);

// Any thread. The monotonic clock of the loop's timers.
RP_API uint64_t rp_now_ns(struct rp_loop* loop);
// On the loop. Unpredictable bytes.
RP_API void rp_random(struct rp_loop* loop, void* bytes, size_t count);
// Any thread. Zeroed and aligned to 8, or null. Never re-enters a file system. Free takes the size, as illumos does.
RP_API RP_CHECKED void* rp_alloc(struct rp_loop* loop, size_t bytes);
RP_API void rp_free(struct rp_loop* loop, void* block, size_t bytes);

enum { RP_EXPLANATION_BYTES = 320 };

// Any thread. The message for `status`, and what the loop knows of its latest such failure. Returns `text`.
RP_API const char* rp_loop_explain(struct rp_loop* loop, rp_status status, char text[RP_EXPLANATION_BYTES]);

// Any context. Counters are numbered from 0; the name is null past the last. Names are stable, numbers are not.
RP_API const char* rp_counter_name(uint32_t index);
RP_API uint64_t rp_counter_value(const struct rp_loop* loop, uint32_t index);

typedef void rp_callback(void* context);

// Tasks and timers are embedded in their owner, so using them cannot fail. They may be freed in their own callback.
struct rp_task {
    uint64_t opaque[6];
};

RP_API void rp_task_init(struct rp_task* task, rp_callback* run, void* context);
// Any context. Runs the task on the loop, in posting order. A task that is already waiting is not queued twice.
RP_API void rp_loop_post(struct rp_loop* loop, struct rp_task* task);
// Any thread. As rp_loop_post, but if a background loop is idle, the caller runs the task before this returns, and
// hands its requests to the devices. No other callback runs here. It never waits for the loop.
RP_API void rp_loop_enter(struct rp_loop* loop, struct rp_task* task);
// On the loop, once no other thread can post it. Withdraws the task if it is waiting.
RP_API void rp_task_cancel(struct rp_loop* loop, struct rp_task* task);

struct rp_timer {
    uint64_t opaque[8];
};

RP_API void rp_timer_init(struct rp_timer* timer, rp_callback* fire, void* context);
// On the loop. Fires once, no earlier than `delay_ns` from now. Starting a running timer moves it.
RP_API void rp_timer_start(struct rp_loop* loop, struct rp_timer* timer, uint64_t delay_ns);
RP_API void rp_timer_stop(struct rp_loop* loop, struct rp_timer* timer);

// Blocking wrappers. They sleep, and return RP_E_CONTEXT in a callback of that loop.
// On a background loop they start their work as rp_loop_enter does, after the tasks that were posted before.
// Otherwise, on the thread that turns the loop they turn it while they wait. On another they count on that thread, and
// give RP_E_CONTEXT if it has not started their work after 5 s without a turn. If no thread has called rp_loop_run,
// they take the loop over after 1 s without a turn, until the thread that had it makes its next call.
struct rp_waiter;

// Runs `run` on the loop and returns its result.
RP_API rp_status rp_loop_call(struct rp_loop* loop, rp_status (*run)(void* context), void* context);
// Runs `start` on the loop, and returns once it or a later callback calls rp_waiter_finish.
RP_API rp_status rp_loop_await(struct rp_loop* loop, void (*start)(struct rp_waiter* waiter, void* context),
                               void* context);
// Any thread, exactly once for each waiter.
RP_API void rp_waiter_finish(struct rp_waiter* waiter, rp_status result);

#endif
