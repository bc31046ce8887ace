// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The services that are bound at link time: locks, condition variables, the clock and the log. */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/hrtimer.h>
#include <linux/mutex.h>
#include <linux/sched.h>
#include <linux/spinlock.h>

#include "alloc.h"
#include "module.h"

struct rp_mutex {
	struct mutex mutex;
	/*
	 * mutex_unlock() may touch the mutex after the next owner has it. That owner's unlock waits
	 * here, so it can go on to free the mutex, as code written for illumos does.
	 */
	spinlock_t unlocking;
};

/* The caller's mutex guards the list. A waiter that was woken never touches the condition again. */
struct rp_cond {
	struct list_head waiters;
};

struct rpk_waiter {
	struct list_head node;
	struct task_struct *task;
	bool woken;
};

void rpk_log_assertion(const char *what, const char *file, int line)
{
	pr_crit("assertion failed at %s:%d: %s\n", file, line, what);
}

/* An interrupt borrows `current`, and must not pass for the loop that it interrupted. */
uintptr_t os_thread_id(void)
{
	return in_task() ? (uintptr_t)current : 1;
}

void rp_log(enum rp_log_level level, const char *line)
{
	if (level == RP_LOG_ERROR)
		pr_err("%s\n", line);
	else if (level == RP_LOG_WARNING)
		pr_warn("%s\n", line);
	else
		pr_info("%s\n", line);
}

uint64_t rp_clock_ns(void)
{
	return ktime_get_ns();
}

struct rp_mutex *rp_mutex_create(void)
{
	struct rp_mutex *mutex = rpk_alloc(sizeof(*mutex));

	if (!mutex)
		return NULL;
	mutex_init(&mutex->mutex);
	spin_lock_init(&mutex->unlocking);
	return mutex;
}

void rp_mutex_destroy(struct rp_mutex *mutex)
{
	if (!mutex)
		return;
	mutex_destroy(&mutex->mutex);
	rpk_free(mutex);
}

void rp_mutex_lock(struct rp_mutex *mutex)
{
	mutex_lock(&mutex->mutex);
}

bool rp_mutex_try_lock(struct rp_mutex *mutex)
{
	return mutex_trylock(&mutex->mutex);
}

void rp_mutex_unlock(struct rp_mutex *mutex)
{
	spin_lock(&mutex->unlocking);
	mutex_unlock(&mutex->mutex);
	spin_unlock(&mutex->unlocking);
}

struct rp_cond *rp_cond_create(void)
{
	struct rp_cond *cond = rpk_alloc(sizeof(*cond));

	if (cond)
		INIT_LIST_HEAD(&cond->waiters);
	return cond;
}

void rp_cond_destroy(struct rp_cond *cond)
{
	rpk_free(cond);
}

void rp_cond_signal(struct rp_cond *cond)
{
	struct rpk_waiter *waiter;

	/* It stays on its stack until it has the mutex, which we hold. */
	waiter = list_first_entry_or_null(&cond->waiters, struct rpk_waiter, node);
	if (!waiter)
		return;
	list_del(&waiter->node);
	WRITE_ONCE(waiter->woken, true);
	wake_up_process(waiter->task);
}

void rp_cond_broadcast(struct rp_cond *cond)
{
	while (!list_empty(&cond->waiters))
		rp_cond_signal(cond);
}

rp_status rp_cond_wait(struct rp_cond *cond, struct rp_mutex *mutex, uint64_t deadline_ns)
{
	struct rpk_waiter waiter = { .task = current };
	ktime_t expires = min_t(u64, deadline_ns, KTIME_MAX);

	list_add_tail(&waiter.node, &cond->waiters);
	rp_mutex_unlock(mutex);
	/* Idle, because the wait may be long and is neither load nor a hung task. */
	set_current_state(TASK_IDLE);
	if (!READ_ONCE(waiter.woken))
		schedule_hrtimeout(expires == KTIME_MAX ? NULL : &expires, HRTIMER_MODE_ABS);
	__set_current_state(TASK_RUNNING);
	rp_mutex_lock(mutex);
	if (waiter.woken)
		return RP_OK;
	list_del(&waiter.node);
	return rp_clock_ns() >= deadline_ns ? RP_E_TIMEOUT : RP_OK;
}
