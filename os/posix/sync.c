// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Locks and sleeping, for a process.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for sem_clockwait
#include "os/os.h"
#include "os/posix/thread.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <time.h>

#define MUST(call) ((call) == 0 ? (void)0 : os_panic(#call, __FILE__, __LINE__))

_Static_assert(sizeof(pthread_mutex_t) <= sizeof(struct rp_mutex), "it fits");
_Static_assert(sizeof(pthread_rwlock_t) <= sizeof(struct rp_rwlock), "it fits");

void rp_mutex_init(struct rp_mutex* mutex, const char* name)
{
    (void)name;
    MUST(pthread_mutex_init((pthread_mutex_t*)mutex, NULL));
}

void rp_mutex_fini(struct rp_mutex* mutex)
{
    MUST(pthread_mutex_destroy((pthread_mutex_t*)mutex));
}

void rp_mutex_lock(struct rp_mutex* mutex)
{
    if (mutex == NULL) // to go on would be to run unlocked
        os_panic("rp_mutex_lock was given null", __FILE__, __LINE__);
    MUST(pthread_mutex_lock((pthread_mutex_t*)mutex));
}

bool rp_mutex_try_lock(struct rp_mutex* mutex)
{
    return pthread_mutex_trylock((pthread_mutex_t*)mutex) == 0;
}

void rp_mutex_unlock(struct rp_mutex* mutex)
{
    MUST(pthread_mutex_unlock((pthread_mutex_t*)mutex));
}

// A semaphore, since no signal ends a wait for a pthread_cond_t. The wait always has a deadline: one without would go
// on after a handler with SA_RESTART.
bool os_sleep(void** handle, struct rp_mutex* mutex, uint64_t deadline_ns, bool is_interruptible)
{
    const struct timespec deadline = {(time_t)(deadline_ns / RP_SECOND), (long)(deadline_ns % RP_SECOND)};
    const bool was_cancelable = posix_set_cancelable(false); // or the thread would end while on the condition's list
    const int callers_errno = errno;
    sem_t woken;
    MUST(sem_init(&woken, 0, 0));
    *handle = &woken;
    rp_mutex_unlock(mutex);
    const bool has_signal = sem_clockwait(&woken, CLOCK_MONOTONIC, &deadline) != 0 && errno == EINTR;
    rp_mutex_lock(mutex);
    *handle = NULL;
    MUST(sem_destroy(&woken));
    errno = callers_errno;
    posix_set_cancelable(was_cancelable);
    return is_interruptible && has_signal;
}

void os_wake(void* handle)
{
    MUST(sem_post(handle));
}

void rp_rwlock_init(struct rp_rwlock* lock, const char* name)
{
    (void)name;
    pthread_rwlockattr_t attributes;
    MUST(pthread_rwlockattr_init(&attributes));
#ifdef __GLIBC__ // whose readers would starve a writer
    MUST(pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP));
#endif
    MUST(pthread_rwlock_init((pthread_rwlock_t*)lock, &attributes));
    MUST(pthread_rwlockattr_destroy(&attributes));
}

void rp_rwlock_fini(struct rp_rwlock* lock)
{
    MUST(pthread_rwlock_destroy((pthread_rwlock_t*)lock));
}

void rp_read_lock(struct rp_rwlock* lock)
{
    MUST(pthread_rwlock_rdlock((pthread_rwlock_t*)lock));
}

void rp_read_unlock(struct rp_rwlock* lock)
{
    MUST(pthread_rwlock_unlock((pthread_rwlock_t*)lock));
}

void rp_write_lock(struct rp_rwlock* lock)
{
    MUST(pthread_rwlock_wrlock((pthread_rwlock_t*)lock));
}

void rp_write_unlock(struct rp_rwlock* lock)
{
    MUST(pthread_rwlock_unlock((pthread_rwlock_t*)lock));
}

// Signals are a process's interrupts. They are blocked from a thread's first spin lock until its last unlock.
// The initial-exec model, since the others may allocate at the first use, which can be in a handler.
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
    unsigned held;
    sigset_t mask;
} spinning;

void rp_spinlock_init(struct rp_spinlock* lock, const char* name)
{
    (void)name;
    lock->opaque[0] = 0;
}

void rp_spinlock_fini(struct rp_spinlock* lock)
{
    (void)lock;
}

void rp_spin_lock(struct rp_spinlock* lock)
{
    if (spinning.held == 0)
        posix_block_signals(&spinning.mask);
    ++spinning.held;
    // Unlike a kernel's, the holder may have lost its CPU, and to a thread of higher priority.
    for (unsigned tries = 1; __atomic_exchange_n(lock->opaque, 1, __ATOMIC_ACQUIRE) != 0; ++tries) {
        if (tries % 128 != 0)
            continue;
        const bool was_cancelable = posix_set_cancelable(false);
        nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
        posix_set_cancelable(was_cancelable);
    }
}

void rp_spin_unlock(struct rp_spinlock* lock)
{
    __atomic_store_n(lock->opaque, 0, __ATOMIC_RELEASE);
    if (--spinning.held == 0)
        pthread_sigmask(SIG_SETMASK, &spinning.mask, NULL);
}
