// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A loop's environment: a work item that turns it, an hrtimer for its deadline, and its workers.
 *
 * Write-back may be waiting for any of these, so none needs memory to start, and each runs in a
 * NOIO scope. Turns share one WQ_MEM_RECLAIM queue, as they wait only for a caller that has entered
 * the loop, in the same scope. A worker is a thread of its own: rdma_destroy_id() flushes queues
 * that have no rescuer, which a work item on a WQ_MEM_RECLAIM queue must not do.
 *
 * The turns of loops that are tied to a CPU share a second queue, which is bound. While that CPU is
 * offline they run on another.
 *
 * Ids and sockets are made by whichever thread turns the loop, so that thread cannot say where they
 * belong. The loop does: it has one network namespace for life, and holds it as a socket would.
 */
#include <linux/cred.h>
#include <linux/module.h>
#include <linux/nsproxy.h>
#include <linux/random.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/workqueue.h>
#include <net/net_namespace.h>

#include "alloc.h"
#include "compat.h"
#include "module.h"

struct rpk_env {
	struct os_env base;
	struct rp_loop *loop; /* NULL before start and after stop, when a turn does nothing */
	struct net *net;
	struct work_struct turn;
	int cpu; /* or WORK_CPU_UNBOUND */
	struct hrtimer deadline;
	struct rpk_counters counters;
};

struct os_worker {
	struct kthread_worker *thread;
	struct kthread_work work;
	rp_callback *run;
	void *context;
};

static struct workqueue_struct *turn_wq, *tied_turn_wq;
static const struct cred *worker_cred;

static struct rpk_env *to_env(struct os_env *base)
{
	return container_of(base, struct rpk_env, base);
}

static void *env_alloc(struct os_env *base, size_t bytes, enum os_memory kind)
{
	return kind == OS_MEMORY_IO ? rpk_alloc_io(bytes) : rpk_alloc(bytes);
}

static void env_free(struct os_env *base, void *block, size_t bytes, enum os_memory kind)
{
	if (kind == OS_MEMORY_IO)
		rpk_free_io(block, bytes);
	else
		rpk_free(block);
}

static uint64_t env_now_ns(struct os_env *base)
{
	return ktime_get_ns();
}

static void env_random(struct os_env *base, void *bytes, size_t count)
{
	get_random_bytes(bytes, count);
}

static void worker_run(struct kthread_work *work)
{
	struct os_worker *worker = container_of(work, struct os_worker, work);
	unsigned int scope = memalloc_noio_save();

	worker->run(worker->context);
	memalloc_noio_restore(scope);
}

static struct os_worker *env_worker_create(struct os_env *base, rp_callback *run, void *context)
{
	struct os_worker *worker = rpk_alloc(sizeof(*worker));

	if (!worker)
		return NULL;
	worker->run = run;
	worker->context = context;
	kthread_init_work(&worker->work, worker_run);
	worker->thread = kthread_run_worker(0, "rdmaport_worker");
	if (IS_ERR(worker->thread)) {
		rpk_free(worker);
		return NULL;
	}
	return worker;
}

static void env_worker_destroy(struct os_env *base, struct os_worker *worker)
{
	kthread_flush_work(&worker->work);
	kthread_destroy_worker(worker->thread);
	rpk_free(worker);
}

static void env_worker_kick(struct os_env *base, struct os_worker *worker)
{
	kthread_queue_work(worker->thread, &worker->work);
}

static void env_wake(struct os_env *base)
{
	struct rpk_env *env = to_env(base);
	int cpu = READ_ONCE(env->cpu);

	queue_work_on(cpu, cpu == WORK_CPU_UNBOUND ? turn_wq : tied_turn_wq, &env->turn);
}

static enum hrtimer_restart env_deadline_passed(struct hrtimer *timer)
{
	env_wake(&container_of(timer, struct rpk_env, deadline)->base);
	return HRTIMER_NORESTART;
}

/* A timer that fires sooner is left alone: an early turn costs less than moving it every turn. */
static void env_wake_by(struct rpk_env *env, ktime_t due)
{
	if (!hrtimer_is_queued(&env->deadline) || due < hrtimer_get_expires(&env->deadline))
		hrtimer_start(&env->deadline, due, HRTIMER_MODE_ABS);
}

static void env_turn(struct work_struct *work)
{
	struct rpk_env *env = container_of(work, struct rpk_env, turn);
	struct rp_loop *loop = smp_load_acquire(&env->loop);
	unsigned int scope;
	u64 due;

	if (!loop)
		return;
	scope = memalloc_noio_save();
	due = core_loop_turn(loop);
	memalloc_noio_restore(scope);
	if (!due)
		env_wake(&env->base);
	else if (due < KTIME_MAX)
		env_wake_by(env, due);
}

/*
 * Work written for a kworker must not meet a signal, dip into the reserves of reclaim, or find the
 * stack used up. It has a kworker's credentials too, which rdma_cm asks for ports below 1024.
 * Nor may it run in a stranger's network namespace, where siw would make its sockets.
 */
static void env_stand_in(struct os_env *base, rp_callback *run, void *context)
{
	size_t stack_left = __builtin_frame_address(0) - task_stack_page(current);
	const struct cred *callers;
	unsigned int scope;

	if (!in_task() || signal_pending(current) ||
	    (current->flags & (PF_MEMALLOC | PF_EXITING)) || stack_left < THREAD_SIZE / 2 ||
	    !net_eq(current->nsproxy->net_ns, to_env(base)->net))
		return;
	callers = override_creds(worker_cred);
	scope = memalloc_noio_save();
	run(context);
	memalloc_noio_restore(scope);
	revert_creds(callers);
}

static rp_status env_start(struct os_env *base, struct rp_loop *loop, bool background)
{
	struct rpk_env *env = to_env(base);
	unsigned int scope;

	if (base->cpu) {
		if (base->cpu > nr_cpu_ids || !cpu_online(base->cpu - 1))
			return RP_E_NO_CPU;
		WRITE_ONCE(env->cpu, base->cpu - 1);
		/* An earlier wake may have queued a turn elsewhere. */
		flush_work(&env->turn);
	}
	scope = memalloc_noio_save();
	rpk_counters_add(&env->counters, loop);
	memalloc_noio_restore(scope);
	/* Pairs with env_turn(), which an earlier wake may have queued. */
	smp_store_release(&env->loop, loop);
	env_wake(base);
	return RP_OK;
}

static void env_stop(struct os_env *base)
{
	struct rpk_env *env = to_env(base);

	WRITE_ONCE(env->loop, NULL);
	cancel_work_sync(&env->turn);
	rpk_counters_remove(&env->counters);
}

static void env_destroy(struct os_env *base)
{
	struct rpk_env *env = to_env(base);

	hrtimer_cancel(&env->deadline);
	cancel_work_sync(&env->turn);
	put_net(env->net);
	rpk_free(env);
	module_put(THIS_MODULE);
}

static const struct os_env_ops env_ops = {
	.alloc = env_alloc,
	.free = env_free,
	.now_ns = env_now_ns,
	.random = env_random,
	.worker_create = env_worker_create,
	.worker_destroy = env_worker_destroy,
	.worker_kick = env_worker_kick,
	.start = env_start,
	.stop = env_stop,
	.wake = env_wake,
	.destroy = env_destroy,
	.stand_in = env_stand_in,
};

rp_status rpk_env_create(struct net *net, struct os_env **base)
{
	struct rpk_env *env = rpk_alloc(sizeof(*env));

	if (!env)
		return RP_E_NO_MEMORY;
	/* The caller's module depends on ours, but might be unloaded with the loop still there. */
	__module_get(THIS_MODULE);
	env->base.ops = &env_ops;
	env->base.auto_provider = rpk_auto_provider();
	env->net = get_net(net);
	env->cpu = WORK_CPU_UNBOUND;
	INIT_WORK(&env->turn, env_turn);
	hrtimer_setup(&env->deadline, env_deadline_passed, CLOCK_MONOTONIC, HRTIMER_MODE_ABS);
	*base = &env->base;
	return RP_OK;
}

rp_status os_env_create(struct os_env **base)
{
	/* A task that is exiting may have left its namespaces. */
	return current->nsproxy ? rpk_env_create(current->nsproxy->net_ns, base) : RP_E_CONTEXT;
}

struct net *rpk_loop_net(struct rp_loop *loop)
{
	return to_env(core_loop_env(loop))->net;
}

void rpk_env_exit(void)
{
	if (turn_wq)
		destroy_workqueue(turn_wq);
	if (tied_turn_wq)
		destroy_workqueue(tied_turn_wq);
	put_cred(worker_cred);
}

int rpk_env_init(void)
{
	worker_cred = prepare_kernel_cred(&init_task);
	turn_wq = alloc_workqueue("rdmaport", WQ_UNBOUND | WQ_MEM_RECLAIM | WQ_SYSFS, 0);
	tied_turn_wq = alloc_workqueue("rdmaport_tied", WQ_PERCPU | WQ_MEM_RECLAIM, 0);
	if (worker_cred && turn_wq && tied_turn_wq)
		return 0;
	rpk_env_exit();
	return -ENOMEM;
}
