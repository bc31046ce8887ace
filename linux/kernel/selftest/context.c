// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Cases on the contexts that the library runs in, and is called from. */
#include <linux/delay.h>
#include <linux/irq_work.h>
#include <linux/kthread.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>

#include "bench.h"
#include "rdmaport/os.h"

static rp_status check_noio(void *context)
{
	return current_gfp_context(GFP_KERNEL) & __GFP_IO ? RP_E_CONTEXT : RP_OK;
}

static void note_noio(void *context)
{
	*(rp_status *)context = check_noio(NULL);
}

static rp_status note_thread(void *thread)
{
	*(struct task_struct **)thread = current;
	return check_noio(NULL);
}

static const char *no_io(struct bench *bench)
{
	struct task_struct *thread = NULL;
	unsigned int attempts = 0, scope;
	rp_status status;
	rp_status in_work = RP_E_AGAIN;
	struct rp_workqueue *queue;
	struct rp_work work;

	EXPECT(check_noio(NULL) == RP_E_CONTEXT);
	/* On the caller's thread, and then on the loop's, since a caller in reclaim stays out. */
	while (thread != current) {
		EXPECT(++attempts < 1000 && !rp_loop_call(bench->rig.loop, note_thread, &thread));
		msleep(20);
	}
	EXPECT(check_noio(NULL) == RP_E_CONTEXT);
	scope = memalloc_noreclaim_save();
	status = rp_loop_call(bench->rig.loop, note_thread, &thread);
	memalloc_noreclaim_restore(scope);
	EXPECT(!status && thread != current);
	EXPECT(!rp_workqueue_create(bench->rig.loop, &queue));
	rp_work_init(&work, note_noio, &in_work);
	rp_work_queue(queue, &work, 0);
	EXPECT(!rp_workqueue_destroy(queue));
	EXPECT(in_work == RP_OK);
	return NULL;
}

struct interruption {
	struct irq_work work;
	rp_callback *run;
	void *context;
};

static void on_interrupt(struct irq_work *work)
{
	struct interruption *interruption = container_of(work, struct interruption, work);

	WARN_ON(!in_hardirq());
	interruption->run(interruption->context);
}

void run_in_interrupt(rp_callback *run, void *context)
{
	struct interruption interruption = { IRQ_WORK_INIT_HARD(on_interrupt), run, context };

	preempt_disable();
	irq_work_queue(&interruption.work);
	while (irq_work_is_busy(&interruption.work))
		cpu_relax();
	preempt_enable();
}

struct signalled {
	struct completion done;
	rp_callback *run;
	void *context;
};

static int signalled_thread(void *data)
{
	struct signalled *signalled = data;

	allow_signal(SIGUSR2);
	send_sig(SIGUSR2, current, 1);
	signalled->run(signalled->context);
	kthread_complete_and_exit(&signalled->done, 0);
}

void run_with_signal(rp_callback *run, void *context)
{
	struct signalled signalled = { .run = run, .context = context };

	init_completion(&signalled.done);
	if (!WARN_ON(IS_ERR(kthread_run(signalled_thread, &signalled, "rdmaport_signal"))))
		wait_for_completion(&signalled.done);
}

static void post_in_interrupt(void *context)
{
	struct bench *bench = context;
	struct rp_wr *wr = &bench->rig.ops[0].wr;

	wr->status = rp_post(bench->pair->active.id, wr);
}

static rp_status interrupt_the_loop(void *context)
{
	struct bench *bench = context;

	run_in_interrupt(post_in_interrupt, bench);
	return bench->rig.ops[0].wr.status;
}

/* `current` is then the loop's own thread. The request is empty, and so invalid anywhere. */
static const char *interrupt(struct bench *bench)
{
	EXPECT(rp_loop_call(bench->rig.loop, interrupt_the_loop, bench) == RP_E_CONTEXT);
	return NULL;
}

const struct bench_case context_cases[] = {
	{ "no_io", no_io },
	{ "interrupt", interrupt },
	{},
};
