// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The log, the clock, the heap and thread identity, for a process.
#include "os/os.h"
#include "os/posix/thread.h"

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void os_panic(const char* what, const char* file, int line)
{
    fprintf(stderr, "rdmaport: %s:%d: assertion failed: %s\n", file, line, what);
    abort();
}

uintptr_t os_thread_id(void)
{
    return (uintptr_t)pthread_self();
}

static bool stderr_is_full(void)
{
    struct pollfd watched = {.fd = fileno(stderr), .events = POLLOUT};
    return watched.fd >= 0 && poll(&watched, 1, 0) == 0;
}

// Waiting for stderr's reader would stall every connection of the loop.
void rp_log(enum rp_log_level level, const char* line)
{
    const char* label = level == RP_LOG_ERROR ? "error: " : level == RP_LOG_WARNING ? "warning: " : "";
    static unsigned dropped; // under stderr's lock
    const bool was_cancelable = posix_set_cancelable(false);
    flockfile(stderr);
    if (dropped != 0 && !stderr_is_full()) {
        fprintf(stderr, "rdmaport: lines dropped while stderr was full: %u\n", dropped);
        dropped = 0;
    }
    if (stderr_is_full())
        ++dropped;
    else
        fprintf(stderr, "rdmaport: %s%s\n", label, line);
    funlockfile(stderr);
    posix_set_cancelable(was_cancelable);
}

uint64_t rp_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * RP_SECOND + (uint64_t)now.tv_nsec;
}

void os_format(char* text, size_t bytes, const char* format, __builtin_va_list arguments)
{
    if (vsnprintf(text, bytes, format, arguments) < 0)
        text[0] = '\0';
}

void* os_heap_alloc(size_t bytes)
{
    return calloc(1, bytes);
}

void os_heap_free(void* block, size_t bytes)
{
    (void)bytes;
    free(block);
}

// malloc has caches of its own, and sanitizers see through it.
struct os_cache {
    size_t bytes;
};

struct os_cache* os_cache_create(const char* name, size_t bytes)
{
    (void)name;
    struct os_cache* cache = malloc(sizeof *cache);
    if (cache != NULL)
        cache->bytes = bytes;
    return cache;
}

void os_cache_destroy(struct os_cache* cache)
{
    free(cache);
}

void* os_cache_alloc(struct os_cache* cache)
{
    return malloc(cache->bytes);
}

void os_cache_free(struct os_cache* cache, void* object)
{
    (void)cache;
    free(object);
}
