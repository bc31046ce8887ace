// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Locks and sleeping. */
#include <linux/hrtimer.h>
#include <linux/mutex.h>
#include <linux/rwsem.h>
#include <linux/sched/signal.h>
#include <linux/spinlock.h>

#include "os/os.h"

struct rpk_mutex {
	struct mutex mutex;
	/*
	 * mutex_unlock() may touch the mutex after the next owner has it. That owner's unlock waits
	 * here, so it can go on to free the mutex, as code written for illumos does.
	 */
	spinlock_t unlocking;
};

struct rpk_spinlock {
	spinlock_t lock;
	unsigned long flags; /* the holder's */
};

static_assert(sizeof(struct rpk_mutex) <= sizeof(struct rp_mutex));
static_assert(sizeof(struct rw_semaphore) <= sizeof(struct rp_rwlock));
static_assert(sizeof(struct rpk_spinlock) <= sizeof(struct rp_spinlock));

/* Of a static key lockdep uses only the address, so a string literal will do. */
#define set_class(lock, name)                                                                    \
	do {                                                                                     \
		if (name)                                                                        \
			lockdep_set_class_and_name(lock, (struct lock_class_key *)(name), name); \
		else                                                                             \
			lockdep_set_novalidate_class(lock);                                      \
	} while (0)

void rp_mutex_init(struct rp_mutex *mutex, const char *name)
{
	struct rpk_mutex *native = (struct rpk_mutex *)mutex;

	mutex_init(&native->mutex);
	set_class(&native->mutex, name);
	spin_lock_init(&native->unlocking);
}

void rp_mutex_fini(struct rp_mutex *mutex)
{
	mutex_destroy(&((struct rpk_mutex *)mutex)->mutex);
}

void rp_mutex_lock(struct rp_mutex *mutex)
{
	mutex_lock(&((struct rpk_mutex *)mutex)->mutex);
}

bool rp_mutex_try_lock(struct rp_mutex *mutex)
{
	return mutex_trylock(&((struct rpk_mutex *)mutex)->mutex);
}

void rp_mutex_unlock(struct rp_mutex *mutex)
{
	struct rpk_mutex *native = (struct rpk_mutex *)mutex;

	spin_lock(&native->unlocking);
	mutex_unlock(&native->mutex);
	spin_unlock(&native->unlocking);
}

bool os_sleep(void **handle, struct rp_mutex *mutex, uint64_t deadline_ns, bool is_interruptible)
{
	ktime_t expires = min_t(u64, deadline_ns, KTIME_MAX);

	*handle = current;
	/* Idle, because the wait may be long and is neither load nor a hung task. */
	if (is_interruptible)
		set_current_state(TASK_INTERRUPTIBLE);
	else
		set_current_state(TASK_IDLE);
	rp_mutex_unlock(mutex);
	schedule_hrtimeout(expires == KTIME_MAX ? NULL : &expires, HRTIMER_MODE_ABS);
	rp_mutex_lock(mutex);
	return is_interruptible && signal_pending(current);
}

void os_wake(void *handle)
{
	wake_up_process(handle);
}

void rp_rwlock_init(struct rp_rwlock *lock, const char *name)
{
	struct rw_semaphore *native = (struct rw_semaphore *)lock;

	init_rwsem(native);
	set_class(native, name);
}

void rp_rwlock_fini(struct rp_rwlock *lock)
{
	WARN_ON(rwsem_is_locked((struct rw_semaphore *)lock));
}

void rp_read_lock(struct rp_rwlock *lock)
{
	down_read((struct rw_semaphore *)lock);
}

void rp_read_unlock(struct rp_rwlock *lock)
{
	up_read((struct rw_semaphore *)lock);
}

void rp_write_lock(struct rp_rwlock *lock)
{
	down_write((struct rw_semaphore *)lock);
}

void rp_write_unlock(struct rp_rwlock *lock)
{
	up_write((struct rw_semaphore *)lock);
}

void rp_spinlock_init(struct rp_spinlock *lock, const char *name)
{
	struct rpk_spinlock *native = (struct rpk_spinlock *)lock;

	spin_lock_init(&native->lock);
	set_class(&native->lock, name);
}

void rp_spinlock_fini(struct rp_spinlock *lock)
{
}

void rp_spin_lock(struct rp_spinlock *lock)
{
	struct rpk_spinlock *native = (struct rpk_spinlock *)lock;
	unsigned long flags;

	spin_lock_irqsave(&native->lock, flags);
	native->flags = flags;
}

void rp_spin_unlock(struct rp_spinlock *lock)
{
	struct rpk_spinlock *native = (struct rpk_spinlock *)lock;

	spin_unlock_irqrestore(&native->lock, native->flags);
}
