// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Mutexes and condition variables. A kmutex_t already allows the early destruction that rdmaport/os.h promises.
#include "illumos/os/illumos.h"

struct rp_mutex {
    kmutex_t native;
};

// A timed wait that is woken just as it expires passes the signal on, touching the kcondvar_t after the waker may have
// destroyed it. So each waiter holds the condition, and the last to let go frees it.
struct rp_cond {
    kcondvar_t native;
    uint32_t holds;
};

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

struct rp_mutex* rp_mutex_create(void)
{
    struct rp_mutex* mutex = kmem_zalloc(sizeof *mutex, KM_NOSLEEP);
    if (mutex != NULL)
        mutex_init(&mutex->native, NULL, MUTEX_DRIVER, NULL);
    return mutex;
}

void rp_mutex_destroy(struct rp_mutex* mutex)
{
    if (mutex == NULL)
        return;
    mutex_destroy(&mutex->native);
    kmem_free(mutex, sizeof *mutex);
}

void rp_mutex_lock(struct rp_mutex* mutex)
{
    mutex_enter(&mutex->native);
}

bool rp_mutex_try_lock(struct rp_mutex* mutex)
{
    return mutex_tryenter(&mutex->native) != 0;
}

void rp_mutex_unlock(struct rp_mutex* mutex)
{
    mutex_exit(&mutex->native);
}

struct rp_cond* rp_cond_create(void)
{
    struct rp_cond* cond = kmem_zalloc(sizeof *cond, KM_NOSLEEP);
    if (cond == NULL)
        return NULL;
    cv_init(&cond->native, NULL, CV_DRIVER, NULL);
    cond->holds = 1;
    return cond;
}

static void release(struct rp_cond* cond)
{
    if (atomic_dec_32_nv(&cond->holds) != 0)
        return;
    cv_destroy(&cond->native);
    kmem_free(cond, sizeof *cond);
}

void rp_cond_destroy(struct rp_cond* cond)
{
    if (cond != NULL)
        release(cond);
}

void rp_cond_signal(struct rp_cond* cond)
{
    cv_signal(&cond->native);
}

void rp_cond_broadcast(struct rp_cond* cond)
{
    cv_broadcast(&cond->native);
}

rp_status rp_cond_wait(struct rp_cond* cond, struct rp_mutex* mutex, uint64_t deadline_ns)
{
    (void)atomic_inc_32_nv(&cond->holds);
    const bool in_time = rpi_wait_until(&cond->native, &mutex->native, deadline_ns);
    release(cond);
    return in_time ? RP_OK : RP_E_TIMEOUT;
}
