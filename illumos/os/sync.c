// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Locks and sleeping. A kmutex_t already allows the early destruction that rdmaport/lock.h promises.
#include "illumos/os/illumos.h"

_Static_assert(sizeof(kmutex_t) <= sizeof(struct rp_spinlock), "it fits");
_Static_assert(sizeof(krwlock_t) <= sizeof(struct rp_rwlock), "it fits");

// Keeps the callout's expiry far from overflow.
#define LONGEST_SLEEP_NS (3600 * RP_SECOND)

bool rpi_wait_until(kcondvar_t* cv, kmutex_t* mutex, uint64_t deadline_ns)
{
    if (deadline_ns == RP_FOREVER) {
        cv_wait(cv, mutex);
        return true;
    }
    const uint64_t now = rp_clock_ns();
    if (now >= deadline_ns)
        return false;
    const uint64_t left = deadline_ns - now;
    (void)cv_timedwait_hires(cv, mutex, (hrtime_t)(left < LONGEST_SLEEP_NS ? left : LONGEST_SLEEP_NS), 1, 0);
    return rp_clock_ns() < deadline_ns;
}

// delay() counts in clock ticks, which are 10 ms on many systems.
void rpi_sleep_until(uint64_t deadline_ns)
{
    kmutex_t mutex;
    kcondvar_t never;
    mutex_init(&mutex, NULL, MUTEX_DRIVER, NULL);
    cv_init(&never, NULL, CV_DRIVER, NULL);
    mutex_enter(&mutex);
    while (rpi_wait_until(&never, &mutex, deadline_ns)) {
    }
    mutex_exit(&mutex);
    cv_destroy(&never);
    mutex_destroy(&mutex);
}

void rp_mutex_init(struct rp_mutex* mutex, const char* name)
{
    mutex_init((kmutex_t*)mutex, NULL, MUTEX_DRIVER, NULL);
}

void rp_mutex_fini(struct rp_mutex* mutex)
{
    mutex_destroy((kmutex_t*)mutex);
}

void rp_mutex_lock(struct rp_mutex* mutex)
{
    mutex_enter((kmutex_t*)mutex);
}

bool rp_mutex_try_lock(struct rp_mutex* mutex)
{
    return mutex_tryenter((kmutex_t*)mutex) != 0;
}

void rp_mutex_unlock(struct rp_mutex* mutex)
{
    mutex_exit((kmutex_t*)mutex);
}

bool os_sleep(void** handle, struct rp_mutex* mutex, uint64_t deadline_ns, bool is_interruptible)
{
    kcondvar_t woken;
    cv_init(&woken, NULL, CV_DRIVER, NULL);
    *handle = &woken;
    bool has_signal = false;
    if (is_interruptible) {
        const uint64_t latest_ns = rp_clock_ns() + LONGEST_SLEEP_NS;
        const hrtime_t until = (hrtime_t)(deadline_ns < latest_ns ? deadline_ns : latest_ns);
        has_signal = cv_timedwait_sig_hrtime(&woken, (kmutex_t*)mutex, until) == 0;
    } else {
        (void)rpi_wait_until(&woken, (kmutex_t*)mutex, deadline_ns);
    }
    *handle = NULL;
    cv_destroy(&woken);
    return has_signal;
}

void os_wake(void* handle)
{
    cv_signal(handle);
}

void rp_rwlock_init(struct rp_rwlock* lock, const char* name)
{
    rw_init((krwlock_t*)lock, NULL, RW_DRIVER, NULL);
}

void rp_rwlock_fini(struct rp_rwlock* lock)
{
    rw_destroy((krwlock_t*)lock);
}

void rp_read_lock(struct rp_rwlock* lock)
{
    rw_enter((krwlock_t*)lock, RW_READER);
}

void rp_read_unlock(struct rp_rwlock* lock)
{
    rw_exit((krwlock_t*)lock);
}

void rp_write_lock(struct rp_rwlock* lock)
{
    rw_enter((krwlock_t*)lock, RW_WRITER);
}

void rp_write_unlock(struct rp_rwlock* lock)
{
    rw_exit((krwlock_t*)lock);
}

// Up to LOCK_LEVEL, which takes in every network card and timeout, an interrupt is a thread and may block on an
// adaptive mutex. So that is illumos's lock for sharing with one.
void rp_spinlock_init(struct rp_spinlock* lock, const char* name)
{
    mutex_init((kmutex_t*)lock, NULL, MUTEX_DRIVER, NULL);
}

void rp_spinlock_fini(struct rp_spinlock* lock)
{
    mutex_destroy((kmutex_t*)lock);
}

void rp_spin_lock(struct rp_spinlock* lock)
{
    mutex_enter((kmutex_t*)lock);
}

void rp_spin_unlock(struct rp_spinlock* lock)
{
    mutex_exit((kmutex_t*)lock);
}
