// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Cases on mappings and keys. */
#include <linux/mm.h>
#include <linux/random.h>
#include <linux/slab.h>

#include "bench.h"

#define LARGE_BYTES SZ_1M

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

	EXPECT(!revoke(bench, passive, exposure));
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

/* Contiguous memory that is more than swiotlb maps at once, used across such a boundary. */
static const char *large(struct bench *bench)
{
	struct rig_end *active = &bench->pair->active, *passive = &bench->pair->passive;
	const size_t skipped = 100, offset = SZ_256K - 1001, bytes = BLOCK_BYTES;
	struct rp_segment segment = { .bytes = bytes };
	struct rig_op *receive, *exposure, *op;

	bench->large = kzalloc(LARGE_BYTES, GFP_KERNEL);
	EXPECT(bench->large);
	segment.addr = bench->large + offset;
	EXPECT(!rig_map(active, bench->large + skipped, LARGE_BYTES - 2 * skipped, &segment.mem));
	get_random_bytes(bench->blocks[NEAR], bytes);
	receive = make_op(bench, 2, RP_OP_RECEIVE, LINEAR, 0, bytes);
	receive->wr.segments[0] = segment;
	EXPECT(!rig_post(passive, receive));
	EXPECT(!rig_run(active, make_op(bench, 1, RP_OP_SEND, NEAR, 0, bytes)));
	EXPECT(rig_await(&bench->rig, smp_load_acquire(&receive->done)) && !receive->status);
	EXPECT(!memcmp(segment.addr, bench->blocks[NEAR], bytes));

	exposure = make_op(bench, 0, RP_OP_EXPOSE, FAR, 0, bytes);
	exposure->wr.segments[0] = segment;
	exposure->wr.flags = RP_WR_REMOTE_READ;
	EXPECT(!rig_run(passive, exposure));
	op = make_op(bench, 1, RP_OP_READ, LINEAR, 0, bytes);
	aim(op, exposure);
	EXPECT(!rig_run(active, op));
	EXPECT(!memcmp(bench->blocks[LINEAR], bench->blocks[NEAR], bytes));
	return NULL;
}

static const char *try_foreign_key(struct bench *bench, struct rig_pair *own,
				   struct rig_pair *other)
{
	struct rig_op *exposure = expose(bench, &own->passive, 0, 100), *op;

	EXPECT(exposure);
	op = make_op(bench, 1, RP_OP_READ, NEAR, 0, 100);
	aim(op, exposure);
	EXPECT(rig_run(&other->active, op) != RP_OK && READ_ONCE(op->done));
	op = make_op(bench, 1, RP_OP_READ, NEAR, 0, 100);
	aim(op, exposure);
	EXPECT(!rig_run(&own->active, op));
	return NULL;
}

static const char *foreign_key(struct bench *bench)
{
	struct rig_pair *other = rig_connect(&bench->rig, true);

	EXPECT(other && !greet(bench, bench->pair) && !greet(bench, other));
	return try_foreign_key(bench, bench->pair, other);
}

static rp_status share_receives(void *context)
{
	struct bench *bench = context;

	return rp_srq_create(rp_cm_device(bench->pair->active.id), 8, &bench->rig.accept.srq);
}

static const char *foreign_key_shared(struct bench *bench)
{
	struct rig_pair *own, *other;

	EXPECT(!rp_loop_call(bench->rig.loop, share_receives, bench));
	own = rig_connect(&bench->rig, true);
	other = rig_connect(&bench->rig, true);
	EXPECT(own && other && !greet(bench, own) && !greet(bench, other));
	return try_foreign_key(bench, own, other);
}

/* A Write to a revoked exposure comes when the key's 8 bits have gone round. */
static const char *late_write(struct bench *bench)
{
	struct rig_end *active = &bench->pair->active, *passive = &bench->pair->passive;
	struct rig_op *exposure, *late;
	int round = 0;

	EXPECT(!greet(bench, bench->pair));
	exposure = expose(bench, passive, 0, 100);
	EXPECT(exposure);
	late = make_op(bench, 2, RP_OP_WRITE, NEAR, 0, 100);
	aim(late, exposure);
	do {
		EXPECT(++round <= 256 && !revoke(bench, passive, exposure));
		exposure = expose(bench, passive, 0, 100);
		EXPECT(exposure);
	} while (exposure->wr.remote_key != late->wr.remote_key);

	memset(bench->blocks[NEAR], 1, 100);
	/* iWARP completes a Write before the peer has seen it, but not the Read behind it. */
	EXPECT(!rig_post(active, late));
	aim(make_op(bench, 1, RP_OP_READ, LINEAR, 0, 100), exposure);
	EXPECT(rig_run(active, &bench->rig.ops[1]) != RP_OK && ends_in_error(passive));
	EXPECT(!memchr_inv(bench->blocks[FAR], 0, 100));
	return NULL;
}

const struct bench_case memory_cases[] = {
	{ "mapping", mapping },
	{ "scattered", scattered },
	{ "large", large },
	{ "foreign_key", foreign_key },
	{ "foreign_key_shared", foreign_key_shared },
	{ "late_write", late_write },
	{},
};
