// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * What the portable suites cannot ask, because it concerns Linux alone.
 *
 * Each case runs, from creating its loop to destroying it, in a work item on a WQ_MEM_RECLAIM
 * queue, as a file system's would. The kernel then warns if it waits for a queue that has no
 * rescuer.
 */
#include <linux/delay.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/sched/mm.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/stringify.h>
#include <linux/vmalloc.h>
#include <linux/workqueue.h>

#include "cases.h"
#include "rdmaport/os.h"
#include "rig.h"

#define EXPECT(condition)                                                              \
	do {                                                                           \
		if (!(condition))                                                      \
			return "line " __stringify(__LINE__) ": expected " #condition; \
	} while (0)

#define BLOCK_BYTES SZ_256K

static bool device_deleted;
module_param(device_deleted, bool, 0644);
MODULE_PARM_DESC(device_deleted, "Tells the removal case that the deletion has returned");

enum {
	NEAR,
	FAR,
	LINEAR,
	BLOCKS
};

struct bench {
	struct work_struct work;
	const char *(*run)(struct bench *bench);
	const char *failure;
	struct rp_addr local;
	u64 patience_ns;
	struct rig rig;
	struct rig_pair *pair;
	u8 *blocks[BLOCKS]; /* from vmalloc, but for LINEAR */
	struct rp_mem *mems[BLOCKS];
};

static struct rig_op *make_op(struct bench *bench, int slot, enum rp_op kind, int block,
			      size_t offset, u32 bytes)
{
	struct rig_op *op = &bench->rig.ops[slot];

	*op = (struct rig_op){ .wr = { .op = kind, .segment_count = 1 } };
	op->wr.segments[0] =
		(struct rp_segment){ bench->mems[block], bench->blocks[block] + offset, bytes };
	return op;
}

static void aim(struct rig_op *op, const struct rig_op *exposure)
{
	op->wr.remote_addr = exposure->wr.remote_addr;
	op->wr.remote_key = exposure->wr.remote_key;
}

static struct rig_op *expose(struct bench *bench, struct rig_end *end, size_t offset, u32 bytes)
{
	struct rig_op *op = make_op(bench, 0, RP_OP_EXPOSE, FAR, offset, bytes);

	op->wr.flags = RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE;
	return rig_run(end, op) ? NULL : op;
}

/* One message from the active side, after which an iWARP passive side is free to post. */
static const char *greet(struct bench *bench, struct rig_pair *pair)
{
	struct rig_op *receive = make_op(bench, 0, RP_OP_RECEIVE, LINEAR, 0, 64);

	EXPECT(!rig_post(&pair->passive, receive));
	EXPECT(!rig_run(&pair->active, make_op(bench, 1, RP_OP_SEND, NEAR, 0, 8)));
	EXPECT(rig_await(&bench->rig, smp_load_acquire(&receive->done)) && !receive->status);
	return NULL;
}

static rp_status get_largest_buffer(void *context)
{
	struct bench *bench = context;
	const struct rp_buffer *buffer;
	rp_status status;

	status = rp_buffer_get(rp_cm_device(bench->pair->active.id), RP_MAX_BUFFER_BYTES, &buffer);
	if (status)
		return status;
	if (is_vmalloc_addr(buffer->addr) || !IS_ALIGNED((unsigned long)buffer->addr, 64))
		status = RP_E_INVALID;
	rp_buffer_put(buffer);
	return status;
}

static const char *mapping(struct bench *bench)
{
	struct rig_end *end = &bench->pair->active;
	static u8 module_data[64];
	struct rp_mem *mem;
	u8 stack[64];

	EXPECT(rig_map(end, stack, sizeof(stack), &mem) == RP_E_INVALID);
	EXPECT(rig_map(end, module_data, sizeof(module_data), &mem) == RP_E_INVALID);
	EXPECT(rig_map(end, bench->blocks[NEAR], BLOCK_BYTES + 1, &mem) == RP_E_INVALID);
	EXPECT(!rp_loop_call(bench->rig.loop, get_largest_buffer, bench));
	return NULL;
}

static rp_status check_noio(void *context)
{
	return current_gfp_context(GFP_KERNEL) & __GFP_IO ? RP_E_CONTEXT : RP_OK;
}

static void note_noio(void *context)
{
	*(rp_status *)context = check_noio(NULL);
}

static const char *no_io(struct bench *bench)
{
	rp_status in_work = RP_E_AGAIN;
	struct rp_workqueue *queue;
	struct rp_work work;

	EXPECT(check_noio(NULL) == RP_E_CONTEXT);
	EXPECT(!rp_loop_call(bench->rig.loop, check_noio, NULL));
	EXPECT(!rp_workqueue_create(bench->rig.loop, &queue));
	rp_work_init(&work, note_noio, &in_work);
	rp_work_queue(queue, &work, 0);
	EXPECT(!rp_workqueue_destroy(queue));
	EXPECT(in_work == RP_OK);
	return NULL;
}

/* Whether a block of zeros now holds `expected` at `offset`, and nothing else. */
static bool holds_only(const u8 *block, size_t offset, const u8 *expected, size_t bytes)
{
	return !memchr_inv(block, 0, offset) && !memcmp(block + offset, expected, bytes) &&
	       !memchr_inv(block + offset + bytes, 0, BLOCK_BYTES - offset - bytes);
}

/* Sends NEAR to LINEAR, writes NEAR to FAR, and reads FAR back, each at another alignment. */
static const char *move_scattered(struct bench *bench, size_t offset, u32 bytes)
{
	u8 *near = bench->blocks[NEAR], *far = bench->blocks[FAR], *linear = bench->blocks[LINEAR];
	struct rig_end *active = &bench->pair->active, *passive = &bench->pair->passive;
	struct rig_op *receive = make_op(bench, 2, RP_OP_RECEIVE, LINEAR, 0, bytes);
	struct rig_op *exposure, *op;

	get_random_bytes(near + offset, bytes);
	memset(linear, 0, BLOCK_BYTES);
	memset(far, 0, BLOCK_BYTES);
	EXPECT(!rig_post(passive, receive));
	EXPECT(!rig_run(active, make_op(bench, 1, RP_OP_SEND, NEAR, offset, bytes)));
	EXPECT(rig_await(&bench->rig, smp_load_acquire(&receive->done)) && !receive->status);
	EXPECT(holds_only(linear, 0, near + offset, bytes));

	exposure = expose(bench, passive, offset + 1001, bytes);
	EXPECT(exposure);
	op = make_op(bench, 1, RP_OP_WRITE, NEAR, offset, bytes);
	aim(op, exposure);
	EXPECT(!rig_run(active, op));
	memset(near, 0, BLOCK_BYTES);
	op = make_op(bench, 1, RP_OP_READ, NEAR, offset + 7, bytes);
	aim(op, exposure);
	EXPECT(!rig_run(active, op));
	EXPECT(holds_only(near, offset + 7, linear, bytes));

	op->wr = (struct rp_wr){ .op = RP_OP_REVOKE, .remote_key = exposure->wr.remote_key };
	EXPECT(!rig_run(passive, op));
	EXPECT(holds_only(far, offset + 1001, linear, bytes));
	return NULL;
}

/* Inline, within a page, in the gather list, and beyond it in a region. */
static const char *scattered(struct bench *bench)
{
	static const u32 sizes[] = { 2, 65, PAGE_SIZE, 4 * PAGE_SIZE, 200001 };
	static const size_t offsets[] = { 0, 1, PAGE_SIZE - 1 };
	const char *failure = NULL;
	int i;

	for (i = 0; i < ARRAY_SIZE(sizes) * ARRAY_SIZE(offsets) && !failure; i++)
		failure = move_scattered(bench, offsets[i % ARRAY_SIZE(offsets)],
					 sizes[i / ARRAY_SIZE(offsets)]);
	return failure;
}

static const char *foreign_key(struct bench *bench)
{
	struct rig_pair *other = rig_connect(&bench->rig, true);
	struct rig_op *exposure, *op;

	EXPECT(other && !greet(bench, bench->pair) && !greet(bench, other));
	exposure = expose(bench, &bench->pair->passive, 0, 100);
	EXPECT(exposure);
	op = make_op(bench, 1, RP_OP_READ, NEAR, 0, 100);
	aim(op, exposure);
	EXPECT(rig_run(&other->active, op) != RP_OK && READ_ONCE(op->done));
	op = make_op(bench, 1, RP_OP_READ, NEAR, 0, 100);
	aim(op, exposure);
	EXPECT(!rig_run(&bench->pair->active, op));
	return NULL;
}

/* Reads and Writes that repeat, and receives that wait, in every slot but the exposure's. */
static const char *start_load(struct bench *bench)
{
	static const enum rp_op kinds[] = { RP_OP_WRITE, RP_OP_READ, RP_OP_RECEIVE };
	struct rig_op *exposure = expose(bench, &bench->pair->passive, 0, SZ_32K);
	int slot;

	EXPECT(exposure);
	for (slot = 1; slot < ARRAY_SIZE(bench->rig.ops); slot++) {
		enum rp_op kind = kinds[slot % ARRAY_SIZE(kinds)];
		bool is_receive = kind == RP_OP_RECEIVE;
		struct rig_op *op =
			make_op(bench, slot, kind, is_receive ? LINEAR : NEAR, 0, SZ_32K);

		aim(op, exposure);
		op->repeat = true;
		EXPECT(!rig_post(is_receive ? &bench->pair->passive : &bench->pair->active, op));
	}
	return NULL;
}

static bool ends_in_error(struct rig_end *end)
{
	return rig_await(end->rig, smp_load_acquire(&end->over)) && end->status != RP_OK;
}

/* Closes nothing until the deletion has returned, which must not need our help. */
static const char *removal(struct bench *bench)
{
	struct rig *rig = &bench->rig;
	unsigned long deadline = jiffies + rig->patience;
	struct rig_pair *unanswered;
	int slot;

	WRITE_ONCE(device_deleted, false);
	EXPECT(!greet(bench, bench->pair));
	unanswered = rig_connect(rig, false);
	EXPECT(unanswered && !start_load(bench));
	while (!READ_ONCE(device_deleted) && time_before(jiffies, deadline))
		msleep(20);
	EXPECT(READ_ONCE(device_deleted));

	EXPECT(ends_in_error(&bench->pair->active) && ends_in_error(&bench->pair->passive));
	EXPECT(ends_in_error(&unanswered->active) && ends_in_error(&unanswered->passive));
	EXPECT(ends_in_error(&rig->listener) && rig->listener.status == RP_E_DEVICE_REMOVED);
	EXPECT(bench->pair->active.status == RP_E_DEVICE_REMOVED);
	for (slot = 1; slot < ARRAY_SIZE(rig->ops); slot++)
		EXPECT(rig->ops[slot].done && rig->ops[slot].status != RP_OK);
	EXPECT(rig->completed == rig->posted);
	return NULL;
}

static const struct {
	const char *name;
	const char *(*run)(struct bench *bench);
} cases[] = {
	{ "mapping", mapping },		{ "no_io", no_io },	{ "scattered", scattered },
	{ "foreign_key", foreign_key }, { "removal", removal },
};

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
	if (!rig_close(&bench->rig))
		bench->rig.loop = NULL;
	for (i = 0; i < BLOCKS && !bench->rig.loop; i++)
		kvfree(bench->blocks[i]);
}

const char *linux_case_run(const char *name, const struct rp_addr *local, u64 patience_ns)
{
	struct workqueue_struct *queue;
	const char *failure;
	struct bench *bench;
	int i;

	for (i = 0; i < ARRAY_SIZE(cases) && strcmp(name, cases[i].name) != 0; i++)
		;
	if (i == ARRAY_SIZE(cases))
		return "there is no such case";
	bench = kzalloc(sizeof(*bench), GFP_KERNEL);
	queue = bench ? alloc_ordered_workqueue("rdmaport_case", WQ_MEM_RECLAIM) : NULL;
	if (!queue) {
		kfree(bench);
		return "out of memory";
	}
	bench->run = cases[i].run;
	bench->local = *local;
	bench->patience_ns = patience_ns;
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
