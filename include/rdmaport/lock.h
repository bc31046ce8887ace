// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Locks, conditions, atomics and reference counts that behave alike on illumos, in Linux and in a process.
//
// Each is embedded in its owner, so making one cannot fail. It must not move between init and fini. No lock is
// recursive, and each is unlocked by the thread that locked it.
// `name` is a string literal. For Linux's lockdep, locks with the same name are one class; null is not checked.
#ifndef RDMAPORT_LOCK_H
#define RDMAPORT_LOCK_H

#include "rdmaport/base.h"

// These configurations of Linux have far larger locks.
#if defined(CONFIG_DEBUG_SPINLOCK) || defined(CONFIG_DEBUG_MUTEXES) || defined(CONFIG_DEBUG_RWSEMS) ||                 \
    defined(CONFIG_PREEMPT_RT)
#define RP_LOCK_EXTRA_WORDS 40
#else
#define RP_LOCK_EXTRA_WORDS 0
#endif

// Any thread. A mutex may be finished and freed as soon as its last user has locked and unlocked it, even if an earlier
// holder has not yet returned from rp_mutex_unlock.
struct rp_mutex {
    uint64_t opaque[6 + RP_LOCK_EXTRA_WORDS];
};

RP_API void rp_mutex_init(struct rp_mutex* mutex, const char* name);
RP_API void rp_mutex_fini(struct rp_mutex* mutex);
RP_API RP_CHECKED struct rp_mutex* rp_mutex_create(void); // on the heap; null without memory
RP_API void rp_mutex_destroy(struct rp_mutex* mutex);
RP_API void rp_mutex_lock(struct rp_mutex* mutex);
RP_API RP_CHECKED bool rp_mutex_try_lock(struct rp_mutex* mutex); // true: now held
RP_API void rp_mutex_unlock(struct rp_mutex* mutex);

// It holds nothing, so it has no fini. It may be freed right after the broadcast that woke its last waiters, with the
// mutex held or not.
struct rp_cond {
    uint64_t opaque[2];
};

RP_API void rp_cond_init(struct rp_cond* cond);
RP_API RP_CHECKED struct rp_cond* rp_cond_create(void); // on the heap; null without memory
RP_API void rp_cond_destroy(struct rp_cond* cond);
// Any thread, with the mutex held.
RP_API void rp_cond_signal(struct rp_cond* cond);
RP_API void rp_cond_broadcast(struct rp_cond* cond);
// Sleeps. RP_OK when woken, perhaps spuriously; RP_E_TIMEOUT only once rp_clock_ns has reached `deadline_ns`.
RP_API rp_status rp_cond_wait(struct rp_cond* cond, struct rp_mutex* mutex, uint64_t deadline_ns);
// The same, or RP_E_INTERRUPTED: in a kernel if the calling thread has a signal pending, in a process if a handler ran
// on it while it slept. A waiter that is both woken and interrupted gets RP_OK, so no rp_cond_signal is lost.
RP_API RP_CHECKED rp_status rp_cond_wait_interruptible(struct rp_cond* cond, struct rp_mutex* mutex,
                                                       uint64_t deadline_ns);

// Any thread, and a holder may sleep. A writer that waits keeps new readers out, so a reader must not lock twice.
struct rp_rwlock {
    uint64_t opaque[8 + RP_LOCK_EXTRA_WORDS];
};

RP_API void rp_rwlock_init(struct rp_rwlock* lock, const char* name);
RP_API void rp_rwlock_fini(struct rp_rwlock* lock);
RP_API void rp_read_lock(struct rp_rwlock* lock);
RP_API void rp_read_unlock(struct rp_rwlock* lock);
RP_API void rp_write_lock(struct rp_rwlock* lock);
RP_API void rp_write_unlock(struct rp_rwlock* lock);

// Any context: it may be shared with an interrupt handler, or in a process with a signal handler. A holder makes only
// "Any context" calls, and unlocks in the reverse order of locking.
struct rp_spinlock {
    uint64_t opaque[2 + RP_LOCK_EXTRA_WORDS];
};

RP_API void rp_spinlock_init(struct rp_spinlock* lock, const char* name);
RP_API void rp_spinlock_fini(struct rp_spinlock* lock);
RP_API void rp_spin_lock(struct rp_spinlock* lock);
RP_API void rp_spin_unlock(struct rp_spinlock* lock);

// Any context. Zeroed memory holds 0. Each call is sequentially consistent, and each that changes the value returns the
// one before. Sums wrap.
struct rp_atomic {
    uint64_t opaque;
};

RP_API uint64_t rp_atomic_read(const struct rp_atomic* atomic);
RP_API uint64_t rp_atomic_exchange(struct rp_atomic* atomic, uint64_t value);
RP_API uint64_t rp_atomic_compare_swap(struct rp_atomic* atomic, uint64_t expected, uint64_t value);
RP_API uint64_t rp_atomic_fetch_add(struct rp_atomic* atomic, int64_t amount);
RP_API uint64_t rp_atomic_set_bits(struct rp_atomic* atomic, uint64_t bits);
RP_API uint64_t rp_atomic_clear_bits(struct rp_atomic* atomic, uint64_t bits);

// Any context. A get or put after the count has reached 0 is logged, and it then never reaches 0 again.
struct rp_ref {
    uint64_t opaque;
};

RP_API void rp_ref_init(struct rp_ref* ref); // to 1
RP_API void rp_ref_get(struct rp_ref* ref);
RP_API RP_CHECKED bool rp_ref_try_get(struct rp_ref* ref); // false if it is 0
RP_API RP_CHECKED bool rp_ref_put(struct rp_ref* ref);     // true for the last, which sees what the others wrote

#endif
