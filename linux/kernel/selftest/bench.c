// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * What the portable suites cannot ask, because it concerns Linux alone.
 *
 * Each case runs, from creating its loop to destroying it, in a work item on a WQ_MEM_RECLAIM
 * queue, as a file system's would. The kernel then warns if it waits for a queue that has no
 * rescuer.
 */
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "bench.h"

struct rig_op *make_op(struct bench *bench, int slot, enum rp_op kind, int block, size_t offset,
		       u32 bytes)
{
	struct rig_op *op = &bench->rig.ops[slot];

	*op = (struct rig_op){ .wr = { .op = kind, .segment_count = 1 } };
	op->wr.segments[0] =
		(struct rp_segment){ bench->mems[block], bench->blocks[block] + offset, bytes };
	return op;
}

void aim(struct rig_op *op, const struct rig_op *exposure)
{
	op->wr.remote_addr = exposure->wr.remote_addr;
	op->wr.remote_key = exposure->wr.remote_key;
}

struct rig_op *expose(struct bench *bench, struct rig_end *end, size_t offset, u32 bytes)
{
	struct rig_op *op = make_op(bench, 0, RP_OP_EXPOSE, FAR, offset, bytes);

	op->wr.flags = RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE;
	return rig_run(end, op) ? NULL : op;
}

rp_status revoke(struct bench *bench, struct rig_end *end, const struct rig_op *exposure)
{
	struct rig_op *op = &bench->rig.ops[1];

	*op = (struct rig_op){ .wr = { .op = RP_OP_REVOKE,
				       .remote_key = exposure->wr.remote_key } };
	return rig_run(end, op);
}

/* One message from the active side, after which an iWARP passive side is free to post. */
const char *greet(struct bench *bench, struct rig_pair *pair)
{
	struct rig_op *receive = make_op(bench, 0, RP_OP_RECEIVE, LINEAR, 0, 64);

	EXPECT(!rig_post(&pair->passive, receive));
	EXPECT(!rig_run(&pair->active, make_op(bench, 1, RP_OP_SEND, NEAR, 0, 8)));
	EXPECT(rig_await(&bench->rig, smp_load_acquire(&receive->done)) && !receive->status);
	return NULL;
}

bool ends_in_error(struct rig_end *end)
{
	return rig_await(end->rig, smp_load_acquire(&end->over)) && end->status != RP_OK;
}

static const char *set_up(struct bench *bench)
{
	int i;

	EXPECT(!rig_open(&bench->rig, &bench->local, bench->patience_ns));
	bench->pair = rig_connect(&bench->rig, true);
	EXPECT(bench->pair);
	for (i = 0; i < BLOCKS; i++) {
		bench->blocks[i] =
			i == LINEAR ? kzalloc(BLOCK_BYTES, GFP_KERNEL) : vzalloc(BLOCK_BYTES);
		EXPECT(bench->blocks[i]);
		EXPECT(!rig_map(&bench->pair->active, bench->blocks[i], BLOCK_BYTES,
				&bench->mems[i]));
	}
	return NULL;
}

static void run_bench(struct work_struct *work)
{
	struct bench *bench = container_of(work, struct bench, work);
	int i;

	bench->failure = set_up(bench) ?: bench->run(bench);
	if (rig_close(&bench->rig))
		return;
	bench->rig.loop = NULL;
	for (i = 0; i < BLOCKS; i++)
		kvfree(bench->blocks[i]);
	kfree(bench->large);
}

const char *bench_run(const struct bench_case *found, const struct rp_addr *local, u64 patience_ns)
{
	struct workqueue_struct *queue;
	const char *failure;
	struct bench *bench;

	if (!found)
		return "there is no such case";
	bench = kzalloc(sizeof(*bench), GFP_KERNEL);
	queue = bench ? alloc_ordered_workqueue("rdmaport_case", WQ_MEM_RECLAIM) : NULL;
	if (!queue) {
		kfree(bench);
		return "out of memory";
	}
	bench->run = found->run;
	bench->local = *local;
	bench->patience_ns = patience_ns;
	bench->caller_mm = current->mm;
	INIT_WORK(&bench->work, run_bench);
	queue_work(queue, &bench->work);
	destroy_workqueue(queue);

	if (bench->rig.loop) {
		/* It may yet call back, so the bench and this module must stay. */
		__module_get(THIS_MODULE);
		return "its loop could not be destroyed";
	}
	failure = bench->failure;
	kfree(bench);
	return failure;
}
