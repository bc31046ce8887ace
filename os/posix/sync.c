// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Mutexes, conditions, the clock and the log, for a process.
#include "os/os.h"
#include "os/posix/thread.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MUST(call) ((call) == 0 ? (void)0 : os_panic(#call, __FILE__, __LINE__))

struct rp_mutex {
    pthread_mutex_t native;
};

// POSIX itself lets a condition be destroyed right after its broadcast.
struct rp_cond {
    pthread_cond_t native;
};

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
    MUST(clock_gettime(CLOCK_MONOTONIC, &now));
    return (uint64_t)now.tv_sec * RP_SECOND + (uint64_t)now.tv_nsec;
}

struct rp_mutex* rp_mutex_create(void)
{
    struct rp_mutex* mutex = malloc(sizeof *mutex);
    if (mutex != NULL && pthread_mutex_init(&mutex->native, NULL) == 0)
        return mutex;
    free(mutex);
    return NULL;
}

void rp_mutex_destroy(struct rp_mutex* mutex)
{
    if (mutex == NULL)
        return;
    MUST(pthread_mutex_destroy(&mutex->native));
    free(mutex);
}

void rp_mutex_lock(struct rp_mutex* mutex)
{
    if (mutex == NULL) // to go on would be to run unlocked
        os_panic("rp_mutex_lock was given null", __FILE__, __LINE__);
    MUST(pthread_mutex_lock(&mutex->native));
}

bool rp_mutex_try_lock(struct rp_mutex* mutex)
{
    return pthread_mutex_trylock(&mutex->native) == 0;
}

void rp_mutex_unlock(struct rp_mutex* mutex)
{
    MUST(pthread_mutex_unlock(&mutex->native));
}

struct rp_cond* rp_cond_create(void)
{
    pthread_condattr_t attributes;
    if (pthread_condattr_init(&attributes) != 0)
        return NULL;
    MUST(pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC));
    struct rp_cond* cond = malloc(sizeof *cond);
    if (cond != NULL && pthread_cond_init(&cond->native, &attributes) != 0) {
        free(cond);
        cond = NULL;
    }
    MUST(pthread_condattr_destroy(&attributes));
    return cond;
}

void rp_cond_destroy(struct rp_cond* cond)
{
    if (cond == NULL)
        return;
    MUST(pthread_cond_destroy(&cond->native));
    free(cond);
}

void rp_cond_signal(struct rp_cond* cond)
{
    MUST(pthread_cond_signal(&cond->native));
}

void rp_cond_broadcast(struct rp_cond* cond)
{
    MUST(pthread_cond_broadcast(&cond->native));
}

rp_status rp_cond_wait(struct rp_cond* cond, struct rp_mutex* mutex, uint64_t deadline_ns)
{
    if (cond == NULL || mutex == NULL)
        return RP_E_INVALID;
    const bool was_cancelable = posix_set_cancelable(false); // or the thread would end with the mutex held
    const struct timespec deadline = {(time_t)(deadline_ns / RP_SECOND), (long)(deadline_ns % RP_SECOND)};
    rp_status status = RP_OK;
    if (deadline_ns == RP_FOREVER)
        MUST(pthread_cond_wait(&cond->native, &mutex->native));
    else if (pthread_cond_timedwait(&cond->native, &mutex->native, &deadline) == ETIMEDOUT)
        status = RP_E_TIMEOUT;
    posix_set_cancelable(was_cancelable);
    return status;
}
