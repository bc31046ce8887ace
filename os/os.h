// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The seam, part one: what shared code asks of an operating system. Valid C and C++; includes no OS header.
// os_* goes down to the system, core_* comes up into shared code. Contexts are those of rdmaport/base.h.
//
// Besides the functions below, each system implements these of the public API directly: rp_log, rp_clock_ns, the
// three kinds of lock (but for rp_mutex_create and rp_mutex_destroy), and by including os/convert.h the conversions.
#ifndef RDMAPORT_OS_OS_H
#define RDMAPORT_OS_OS_H

#include "rdmaport/os.h"
#include "rdmaport/protocol.h"

#define OS_API RP_LINKAGE

// Any context. For our own mistakes only, never for what a peer sent.
OS_API __attribute__((noreturn)) void os_panic(const char* what, const char* file, int line);
// Any context. Never 0, and different for any two live threads. An interrupt handler does not have its thread's.
OS_API uintptr_t os_thread_id(void);

// Any context. vsnprintf.
OS_API void os_format(char* text, size_t bytes, const char* format, __builtin_va_list arguments);

// Sleeps until os_wake(*handle), the deadline or, if asked, a signal; it may return sooner. Sets `handle` before it
// lets go of the mutex, and returns with that held again. True for a signal.
OS_API bool os_sleep(void** handle, struct rp_mutex* mutex, uint64_t deadline_ns, bool is_interruptible);
// With that mutex held, so that the sleeper has not returned. At most once for each sleep.
OS_API void os_wake(void* handle);

// Any thread. Memory that belongs to no loop, on the terms of os_env_ops.alloc.
OS_API void* os_heap_alloc(size_t bytes);
OS_API void os_heap_free(void* block, size_t bytes);

// Create and destroy sleep. `name` is a C identifier of at most 19 characters, which others may have too. Alloc is on
// the terms of os_heap_alloc, but need not zero.
struct os_cache;
OS_API struct os_cache* os_cache_create(const char* name, size_t bytes);
OS_API void os_cache_destroy(struct os_cache* cache);
OS_API void* os_cache_alloc(struct os_cache* cache);
OS_API void os_cache_free(struct os_cache* cache, void* object);

enum os_memory {
    OS_MEMORY_GENERAL, // zeroed, aligned to 8; may be physically scattered
    OS_MEMORY_IO,      // zeroed, aligned to 64, and one DMA segment where the system has such a notion
};

struct os_worker;

// One loop's environment. The system embeds it in its own state; a simulator brings its own.
struct os_env {
    const struct os_env_ops* ops;
    uint32_t cpu;      // as in rp_loop_options; set before `start`
    bool is_inherited; // this process is a child of fork: the threads are gone, and the descriptors are the parent's
    // The one provider of a loop that names none, or "auto". Null: all of os_providers.
    const char* auto_provider;
};

struct os_env_ops {
    // Any thread. Null on failure; `bytes` is never 0. Must not re-enter a file system, nor wait without bound.
    // A block may be freed through another environment of the same system.
    void* (*alloc)(struct os_env* env, size_t bytes, enum os_memory kind);
    void (*free)(struct os_env* env, void* block, size_t bytes, enum os_memory kind);
    uint64_t (*now_ns)(struct os_env* env);                        // any thread; monotonic
    void (*random)(struct os_env* env, void* bytes, size_t count); // on the loop

    // A worker calls `run` in a thread context where it may sleep for long, never concurrently with itself.
    // Create sleeps, and gives null on failure. Destroy sleeps until a kicked or running call has returned.
    struct os_worker* (*worker_create)(struct os_env* env, rp_callback* run, void* context);
    void (*worker_destroy)(struct os_env* env, struct os_worker* worker);
    // Any thread; cannot fail. At least one whole call of `run` starts afterwards.
    void (*worker_kick)(struct os_env* env, struct os_worker* worker);

    // Sleeps. Binds the loop. With `background` the system calls core_loop_turn from now on: after each wake, and by
    // the deadline that the last turn returned. RP_E_NO_CPU if it cannot do so on os_env.cpu.
    rp_status (*start)(struct os_env* env, struct rp_loop* loop, bool background);
    // Sleeps until no turn runs, and starts none again. The loop's counters stay readable until it returns.
    void (*stop)(struct os_env* env);
    // Any context; cannot fail. A whole turn starts afterwards, or `wait` returns.
    void (*wake)(struct os_env* env);
    // Sleeps. Called last, after `stop` if `start` succeeded.
    void (*destroy)(struct os_env* env);

    // For loops that the application turns. Null in a kernel, where every loop is a background loop.
    // Sleeps until a wake, I/O or the deadline (0: not at all), and runs the I/O handlers.
    void (*wait)(struct os_env* env, uint64_t deadline_ns);
    // Makes the descriptor readable by the deadline, and returns it.
    int (*descriptor)(struct os_env* env, uint64_t deadline_ns);
    // Optional. The calling thread now turns the loop: call core_loop_thread_ends if it should end.
    void (*claimed)(struct os_env* env);

    // Optional; any context. Takes the loop's log lines in place of rp_log.
    void (*log)(struct os_env* env, const char* line);

    // Optional; any thread. Calls `run` on this thread, made to look like the loop's own (its allocation scope,
    // credentials, signal mask), or does nothing if the thread is unfit. Without it no caller enters the loop.
    void (*stand_in)(struct os_env* env, rp_callback* run, void* context);
    // Optional; any thread. Sets whether another may cancel this thread, and returns what was set before.
    bool (*set_cancelable)(bool is_cancelable);
    // Optional, with `wait`; it lets the loop spin. Runs the I/O handlers without sleeping, and says whether the system
    // reported anything. With `polls_queues` the loop has cheaper things to watch, so most calls should do nothing.
    bool (*look)(struct os_env* env, uint64_t now_ns, bool polls_queues);
};

// Sleeps.
OS_API RP_CHECKED rp_status os_env_create(struct os_env** env);

struct os_provider;

// Any context. The system's providers, most preferred first; ends with null.
OS_API const struct os_provider* const* os_providers(void);

// Thread context, never concurrently for one loop. Runs one bounded turn, and returns when the next is due on the
// now_ns clock: 0 for at once, RP_FOREVER for only after a wake. Turning early is harmless.
OS_API uint64_t core_loop_turn(struct rp_loop* loop);
// For a system whose thread also runs I/O handlers: it is on the loop in between, and calls core_loop_turn there.
// Lock sleeps until a caller that has entered the loop has left.
OS_API void core_loop_lock(struct rp_loop* loop);
OS_API void core_loop_unlock(struct rp_loop* loop);
// Between two such turns, where the environment has `look`. Spins, or sleeps in `wait`, until the deadline at most.
OS_API void core_loop_wait(struct rp_loop* loop, uint64_t deadline_ns);
// Sleeps. rp_loop_create on a given environment and providers. Owns `env` from here on, on failure too.
OS_API RP_CHECKED rp_status core_loop_create(struct os_env* env, const struct os_provider* const* providers,
                                             const struct rp_loop_options* options, struct rp_loop** loop);
// In a thread that is ending, between `start` and `stop`. If it turned the loop, another thread may now use that.
OS_API void core_loop_thread_ends(struct rp_loop* loop);
// In a child of fork, once os_env.is_inherited is set.
OS_API void core_loop_inherited(struct rp_loop* loop);
OS_API struct os_env* core_loop_env(struct rp_loop* loop);
// Any thread. As rp_alloc and rp_free, for providers: the block does not keep the loop busy, and any loop may free it.
OS_API RP_CHECKED void* core_alloc(struct rp_loop* loop, size_t bytes);
OS_API void core_free(struct rp_loop* loop, void* block, size_t bytes);

#endif
