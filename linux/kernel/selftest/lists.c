// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Cases on Linux's own lists. Each list is laid over one block, through which it is checked. */
#include <linux/bvec.h>
#include <linux/cred.h>
#include <linux/kthread.h>
#include <linux/mman.h>
#include <linux/random.h>
#include <linux/scatterlist.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "bench.h"
#include "rdmaport/linux.h"

#define SPANS 6
#define USER_BYTES (16 * PAGE_SIZE)

struct span {
	size_t offset, bytes;
};

/* The first two have entries of several pages, and the second an empty one. */
static const struct span aligned[SPANS] = {
	{ 9 * PAGE_SIZE + 100, 2 * PAGE_SIZE - 100 },
	{ 0, PAGE_SIZE },
	{ 3 * PAGE_SIZE, 3 * PAGE_SIZE },
	{ 15 * PAGE_SIZE, 512 },
	{ 15 * PAGE_SIZE + 512, PAGE_SIZE - 512 },
	{ 7 * PAGE_SIZE, 1001 },
};
static const struct span ragged[SPANS] = {
	{ 9 * PAGE_SIZE + 100, 2 * PAGE_SIZE },
	{ 1, 1 },
	{ 64, 0 },
	{ 2 * PAGE_SIZE - 1, 3 },
	{ 15 * PAGE_SIZE, 512 },
	{ 4 * PAGE_SIZE + 7, 3 * PAGE_SIZE },
};
static const struct span single_pages[SPANS] = {
	{ 9 * PAGE_SIZE + 100, PAGE_SIZE - 100 },
	{ 0, PAGE_SIZE },
	{ 5 * PAGE_SIZE, PAGE_SIZE },
	{ 4 * PAGE_SIZE, PAGE_SIZE },
	{ 15 * PAGE_SIZE, PAGE_SIZE },
	{ 7 * PAGE_SIZE, 1001 },
};

static bool spans_hold(const u8 *block, const struct span *spans, const u8 *expected)
{
	int i;

	for (i = 0; i < SPANS; expected += spans[i++].bytes)
		if (memcmp(block + spans[i].offset, expected, spans[i].bytes) != 0)
			return false;
	return true;
}

struct list_call {
	struct bench *bench;
	const struct rp_pages *pages;
	u32 access;
	struct rp_mem *mem;
};

static rp_status map_list(void *context)
{
	struct list_call *call = context;

	return rp_mem_map_pages(rp_cm_device(call->bench->pair->active.id), call->pages,
				call->access, &call->mem);
}

static rp_status unmap_list(void *context)
{
	rp_mem_unmap(((struct list_call *)context)->mem);
	return RP_OK;
}

/* Sends the list to LINEAR. Then the peer writes NEAR, made random, to it under one key. */
static const char *move_list(struct bench *bench, struct rp_segment list)
{
	struct rig_end *active = &bench->pair->active, *passive = &bench->pair->passive;
	struct rig_op *receive = make_op(bench, 2, RP_OP_RECEIVE, LINEAR, 0, list.bytes);
	struct rig_op *op = make_op(bench, 1, RP_OP_SEND, NEAR, 0, 0), *exposure;

	op->wr.segments[0] = list;
	EXPECT(!rig_post(passive, receive) && !rig_run(active, op));
	EXPECT(rig_await(&bench->rig, smp_load_acquire(&receive->done)) && !receive->status);

	exposure = make_op(bench, 0, RP_OP_EXPOSE, FAR, 0, 0);
	exposure->wr.segments[0] = list;
	exposure->wr.flags = RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE;
	EXPECT(!rig_run(passive, exposure));
	get_random_bytes(bench->blocks[NEAR], list.bytes);
	op = make_op(bench, 1, RP_OP_WRITE, NEAR, 0, list.bytes);
	aim(op, exposure);
	EXPECT(!rig_run(active, op));
	op = make_op(bench, 1, RP_OP_READ, FAR, 0, list.bytes);
	aim(op, exposure);
	EXPECT(!rig_run(active, op) && !revoke(bench, passive, exposure));
	EXPECT(!memcmp(bench->blocks[FAR], bench->blocks[NEAR], list.bytes));
	return NULL;
}

static const char *map_and_move(struct bench *bench, const struct rp_pages *pages)
{
	struct list_call call = { bench, pages, RP_MEM_SOURCE | RP_MEM_SINK };
	const char *failure;

	EXPECT(!rp_loop_call(bench->rig.loop, map_list, &call));
	failure = move_list(bench, rp_mem_segment(call.mem, 0, pages->bytes));
	EXPECT(!rp_loop_call(bench->rig.loop, unmap_list, &call));
	return failure;
}

/* `pages` lies over `spans` of the bench's own block. The block's second half is scratch. */
static const char *check_list(struct bench *bench, const struct rp_pages *pages,
			      const struct span *spans)
{
	u8 *block = bench->large, *before = block + USER_BYTES;
	const char *failure;
	size_t bytes = 0;
	int i;

	for (i = 0; i < SPANS; i++)
		bytes += spans[i].bytes;
	EXPECT(pages->bytes == bytes);
	get_random_bytes(before, bytes);
	EXPECT(!rp_pages_write(pages, 0, before, bytes) && spans_hold(block, spans, before));
	failure = map_and_move(bench, pages);
	if (failure)
		return failure;
	EXPECT(!memcmp(bench->blocks[LINEAR], before, bytes));
	EXPECT(spans_hold(block, spans, bench->blocks[NEAR]));
	EXPECT(!rp_pages_read(pages, 3, before, bytes - 3));
	EXPECT(!memcmp(before, bench->blocks[NEAR] + 3, bytes - 3));
	return NULL;
}

static const char *check_scatterlist(struct bench *bench, const struct span *spans)
{
	struct scatterlist head[3], tail[SPANS - 2], *sg;
	struct rp_pages pages;
	int i;

	sg_init_table(head, ARRAY_SIZE(head));
	sg_init_table(tail, ARRAY_SIZE(tail));
	sg_chain(head, ARRAY_SIZE(head), tail);
	for_each_sg(head, sg, SPANS, i)
		sg_set_buf(sg, bench->large + spans[i].offset, spans[i].bytes);
	EXPECT(rp_pages_from_sg(&pages, head, SPANS + 1) == RP_E_INVALID);
	EXPECT(!rp_pages_from_sg(&pages, head, SPANS));
	return check_list(bench, &pages, spans);
}

/* Every offset counts from the block's first page, as it may in a folio. */
static const char *check_bvecs(struct bench *bench, const struct span *spans)
{
	struct bio_vec bvecs[SPANS];
	struct rp_pages pages;
	int i;

	for (i = 0; i < SPANS; i++)
		bvecs[i] = (struct bio_vec){ .bv_page = virt_to_page(bench->large),
					     .bv_len = spans[i].bytes,
					     .bv_offset = spans[i].offset };
	EXPECT(!rp_pages_from_bvecs(&pages, bvecs, SPANS));
	return check_list(bench, &pages, spans);
}

static const char *check_page_array(struct bench *bench)
{
	const size_t bytes = (SPANS - 1) * PAGE_SIZE - 100 + 1001;
	struct page *array[1 + SPANS] = {};
	struct rp_pages pages;
	int i;

	for (i = 0; i < SPANS; i++)
		array[1 + i] = virt_to_page(bench->large + single_pages[i].offset);
	EXPECT(rp_pages_from_page_array(&pages, array, 100, bytes) == RP_E_INVALID);
	EXPECT(!rp_pages_from_page_array(&pages, array, PAGE_SIZE + 100, bytes));
	return check_list(bench, &pages, single_pages);
}

static const char *native_lists(struct bench *bench)
{
	bench->large = kzalloc(2 * USER_BYTES, GFP_KERNEL);
	EXPECT(bench->large && PAGE_ALIGNED(bench->large));
	return check_scatterlist(bench, aligned) ?: check_scatterlist(bench, ragged) ?:
	       check_bvecs(bench, aligned) ?: check_bvecs(bench, ragged) ?: check_page_array(bench);
}

static const char *check_pinned(struct bench *bench, u8 __user *user, const struct span *spans)
{
	u8 *before = bench->large, *after = before + USER_BYTES;
	struct rp_extent ranges[SPANS];
	struct rp_pages pages;
	const char *failure;
	struct rp_pin *pin;
	int i;

	for (i = 0; i < SPANS; i++)
		ranges[i] = (struct rp_extent){ (void __force *)user + spans[i].offset,
						spans[i].bytes };
	get_random_bytes(before, USER_BYTES);
	EXPECT(!copy_to_user(user, before, USER_BYTES));
	EXPECT(!rp_pages_pin_user(&pages, ranges, SPANS, RP_MEM_SOURCE | RP_MEM_SINK, &pin));
	failure = map_and_move(bench, &pages);
	rp_pages_unpin(pin);
	if (failure)
		return failure;
	EXPECT(spans_hold(before, spans, bench->blocks[LINEAR]));
	EXPECT(!copy_from_user(after, user, USER_BYTES));
	EXPECT(spans_hold(after, spans, bench->blocks[NEAR]));
	return NULL;
}

static rp_status try_pin(unsigned long addr, size_t bytes, u32 access)
{
	const struct rp_extent range = { (void *)addr, bytes };
	struct rp_pin *pin = NULL;
	struct rp_pages pages;
	rp_status status = rp_pages_pin_user(&pages, &range, 1, access, &pin);

	rp_pages_unpin(pin);
	return status;
}

static const char *check_read_only(struct bench *bench, unsigned long addr)
{
	const struct rp_extent range = { (void *)addr + 1, 2 * PAGE_SIZE };
	struct rp_pages pages;
	struct list_call call = { bench, &pages, RP_MEM_SINK };
	rp_status written, mapped;
	struct rp_pin *pin;
	s64 charged;

	EXPECT(try_pin(addr, 1, RP_MEM_SINK) == RP_E_INVALID);
	charged = -atomic64_read(&current->mm->pinned_vm);
	EXPECT(!rp_pages_pin_user(&pages, &range, 1, RP_MEM_SOURCE, &pin));
	charged += atomic64_read(&current->mm->pinned_vm);
	written = rp_pages_write(&pages, 0, "x", 1);
	mapped = rp_loop_call(bench->rig.loop, map_list, &call);
	rp_pages_unpin(pin);
	EXPECT(charged == 3 && written == RP_E_PERMISSION && mapped == RP_E_PERMISSION);
	return NULL;
}

static const char *check_limit(unsigned long addr)
{
	struct cred *cred = prepare_creds();
	const struct cred *own;
	rp_status within, beyond;

	EXPECT(cred);
	cap_lower(cred->cap_effective, CAP_IPC_LOCK);
	own = override_creds(cred);
	within = try_pin(addr, USER_BYTES, RP_MEM_SINK);
	beyond = try_pin(addr, rlimit(RLIMIT_MEMLOCK) + 1, RP_MEM_SINK);
	revert_creds(own);
	put_cred(cred);
	EXPECT(!within && beyond == RP_E_LOCKED_MEMORY);
	return NULL;
}

/* The first half may be written, the second only read, and nothing is mapped behind it. */
static const char *check_user(struct bench *bench, unsigned long addr)
{
	s64 pinned = atomic64_read(&current->mm->pinned_vm);
	const char *failure;

	EXPECT(vm_mmap(NULL, addr, USER_BYTES, PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, 0) == addr);
	EXPECT(!vm_munmap(addr + 2 * USER_BYTES, PAGE_SIZE));
	failure = check_pinned(bench, (u8 __user *)addr, aligned) ?: check_pinned(bench, (u8 __user *)addr, ragged) ?:
		  check_read_only(bench, addr + USER_BYTES) ?: check_limit(addr);
	if (failure)
		return failure;
	EXPECT(try_pin(addr, 2 * USER_BYTES + 1, RP_MEM_SOURCE) == RP_E_INVALID);
	EXPECT(try_pin(addr, SIZE_MAX, RP_MEM_SOURCE) == RP_E_INVALID);
	EXPECT(atomic64_read(&current->mm->pinned_vm) == pinned);
	return NULL;
}

static const char *user_pages(struct bench *bench)
{
	const size_t bytes = 2 * USER_BYTES + PAGE_SIZE;
	const char *failure = "no room in the caller's address space";
	unsigned long addr;

	EXPECT(try_pin(PAGE_SIZE, 1, RP_MEM_SOURCE) == RP_E_CONTEXT);
	bench->large = kzalloc(2 * USER_BYTES, GFP_KERNEL);
	EXPECT(bench->large && bench->caller_mm);
	kthread_use_mm(bench->caller_mm);
	addr = vm_mmap(NULL, 0, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, 0);
	if (!IS_ERR_VALUE(addr)) {
		failure = check_user(bench, addr);
		vm_munmap(addr, bytes);
	}
	kthread_unuse_mm(bench->caller_mm);
	return failure;
}

const struct bench_case list_cases[] = {
	{ "native_lists", native_lists },
	{ "user_pages", user_pages },
	{},
};
