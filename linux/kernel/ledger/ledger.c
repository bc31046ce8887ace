// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Makes rxe and siw as strict as a card behind swiotlb, and keeps count of what is outstanding.
 *
 * Every mapping gets a bounce buffer, which is all that the device sees, so a missing sync corrupts
 * data. Giving the device an address that is not mapped for it is a violation. Each allocation,
 * mapping, region and violation pins the module, so rmmod fails unless the books balance.
 *
 * In /sys/module/rdmaport/parameters, `ledger` shows the books, and `plant` takes one fault.
 * mimic.c adds the habits of particular cards. Context: any thread.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": ledger: " fmt

#include <linux/module.h>
#include <linux/rbtree.h>

#include "ledger.h"

enum account {
	ALLOCATIONS,
	MAPPINGS,
	REGIONS,
	VIOLATIONS,
	SYNCS,
	ACCOUNTS
};

static const char *const account_names[ACCOUNTS] = {
	"allocations", "mappings", "regions", "violations", "syncs",
};

/* Each leaves out the next such call, but for PLANT_MAP_ERROR, which makes it fail. */
enum plant {
	PLANT_NONE,
	PLANT_MAP,
	PLANT_MAP_ERROR,
	PLANT_SYNC_FOR_DEVICE,
	PLANT_SYNC_FOR_CPU,
	PLANT_UNMAP,
	PLANT_FREE,
	PLANT_DEREG,
};

static const char *const plant_names[] = {
	"none", "map", "map_error", "sync_for_device", "sync_for_cpu", "unmap", "free", "dereg",
};

struct mapping {
	struct rb_node node;
	struct ib_device *ib;
	void *cpu;
	void *bounce; /* its address is the DMA address, as with any software device */
	size_t bytes;
	enum dma_data_direction direction;
};

struct region {
	struct list_head node;
	struct ib_mr *mr;
	u64 base; /* as ib_map_mr_sg() chose it */
};

static DEFINE_SPINLOCK(lock); /* for `mappings` and `regions` */
static struct rb_root mappings;
static LIST_HEAD(regions);
static atomic_long_t accounts[ACCOUNTS];
static atomic_t planted, plant_delay;

static void enter(enum account account)
{
	atomic_long_inc(&accounts[account]);
	__module_get(THIS_MODULE);
}

static void strike(enum account account)
{
	atomic_long_dec(&accounts[account]);
	module_put(THIS_MODULE);
}

int ledger_violation(const char *what)
{
	pr_err_ratelimited("%s\n", what);
	enter(VIOLATIONS);
	return -EFAULT;
}

static bool springs(enum plant plant)
{
	return atomic_read(&planted) == plant && atomic_dec_return(&plant_delay) < 0 &&
	       atomic_cmpxchg(&planted, plant, PLANT_NONE) == plant;
}

/* Syncs stay out, since a single one may be harmless: an inline Send's, or a sink's. */
static bool lasts(enum plant plant)
{
	return atomic_read(&planted) == plant;
}

static void *allocated(void *block)
{
	if (block)
		enter(ALLOCATIONS);
	return block;
}

void *ledger_alloc(size_t bytes)
{
	return allocated(rpk_alloc(bytes));
}

void *ledger_alloc_io(size_t bytes)
{
	return allocated(rpk_alloc_io(bytes));
}

void ledger_free(void *block)
{
	if (!block || springs(PLANT_FREE))
		return;
	rpk_free(block);
	strike(ALLOCATIONS);
}

void ledger_free_io(void *block, size_t bytes)
{
	rpk_free_io(block, bytes);
	strike(ALLOCATIONS);
}

static struct mapping *to_mapping(const struct rb_node *node)
{
	return rb_entry(node, struct mapping, node);
}

static bool mapping_before(struct rb_node *a, const struct rb_node *b)
{
	return to_mapping(a)->bounce < to_mapping(b)->bounce;
}

static int mapping_compare(const void *addr, const struct rb_node *node)
{
	const struct mapping *mapping = to_mapping(node);

	if (addr < mapping->bounce)
		return -1;
	return addr >= mapping->bounce + mapping->bytes;
}

/* The mapping that holds the whole range for this device. Only its own loop can end it. */
static struct mapping *find_mapping(struct ib_device *ib, u64 dma, size_t bytes)
{
	void *addr = (void *)(uintptr_t)dma;
	struct mapping *mapping;

	spin_lock(&lock);
	mapping = rb_entry_safe(rb_find(addr, &mappings, mapping_compare), struct mapping, node);
	if (mapping && (mapping->ib != ib || addr + bytes > mapping->bounce + mapping->bytes))
		mapping = NULL;
	spin_unlock(&lock);
	return mapping;
}

u64 ledger_map(struct ib_device *ib, struct page *page, size_t offset, size_t bytes,
	       enum dma_data_direction direction)
{
	void *cpu = page_address(page) + offset;
	struct mapping *mapping;

	/* A card would take the bounce buffer's address for a bus address. */
	if (!ib_uses_virt_dma(ib) || bytes > ledger_max_mapping_size(ib) ||
	    springs(PLANT_MAP_ERROR))
		return DMA_MAPPING_ERROR;
	if (springs(PLANT_MAP))
		return (uintptr_t)cpu;

	mapping = rpk_alloc(sizeof(*mapping));
	if (!mapping)
		return DMA_MAPPING_ERROR;
	*mapping = (struct mapping){ .ib = ib, .cpu = cpu, .bytes = bytes, .direction = direction };
	mapping->bounce = rpk_alloc_io(bytes);
	if (!mapping->bounce) {
		rpk_free(mapping);
		return DMA_MAPPING_ERROR;
	}
	/* Stricter than swiotlb, which starts with a copy: the core must sync before any use. */
	memset(mapping->bounce, POISON_INUSE, bytes);
	spin_lock(&lock);
	rb_add(&mapping->node, &mappings, mapping_before);
	spin_unlock(&lock);
	enter(MAPPINGS);
	return (uintptr_t)mapping->bounce;
}

int ledger_mapping_error(struct ib_device *ib, u64 dma)
{
	return dma == DMA_MAPPING_ERROR ? -ENOMEM : 0;
}

void ledger_unmap(struct ib_device *ib, u64 dma, size_t bytes, enum dma_data_direction direction)
{
	struct mapping *mapping = find_mapping(ib, dma, bytes);

	if (!mapping || mapping->bytes != bytes || mapping->direction != direction) {
		ledger_violation("an unmap matches no mapping");
		return;
	}
	if (springs(PLANT_UNMAP))
		return;
	spin_lock(&lock);
	rb_erase(&mapping->node, &mappings);
	spin_unlock(&lock);
	memset(mapping->bounce, POISON_FREE, bytes);
	rpk_free_io(mapping->bounce, bytes);
	rpk_free(mapping);
	strike(MAPPINGS);
}

/* The CPU's address for a range that may be synced in this direction, or NULL. */
static void *sync_target(struct ib_device *ib, u64 dma, size_t bytes,
			 enum dma_data_direction direction)
{
	struct mapping *mapping = find_mapping(ib, dma, bytes);

	if (!mapping || mapping->direction != direction) {
		ledger_violation("a sync matches no mapping");
		return NULL;
	}
	atomic_long_inc(&accounts[SYNCS]);
	return mapping->cpu + (dma - (uintptr_t)mapping->bounce);
}

void ledger_sync_for_device(struct ib_device *ib, u64 dma, size_t bytes,
			    enum dma_data_direction direction)
{
	void *cpu = sync_target(ib, dma, bytes, direction);

	if (cpu && direction != DMA_FROM_DEVICE && !lasts(PLANT_SYNC_FOR_DEVICE))
		memcpy((void *)(uintptr_t)dma, cpu, bytes);
}

void ledger_sync_for_cpu(struct ib_device *ib, u64 dma, size_t bytes,
			 enum dma_data_direction direction)
{
	void *cpu = sync_target(ib, dma, bytes, direction);

	if (cpu && direction != DMA_TO_DEVICE && !lasts(PLANT_SYNC_FOR_CPU))
		memcpy(cpu, (void *)(uintptr_t)dma, bytes);
}

static int check_access(struct ib_device *ib, u64 dma, size_t bytes, bool device_writes)
{
	struct mapping *mapping = find_mapping(ib, dma, bytes);

	if (!mapping)
		return ledger_violation("the device was given memory that is not mapped");
	if (mapping->direction == (device_writes ? DMA_TO_DEVICE : DMA_FROM_DEVICE))
		return ledger_violation("the device was given memory that is mapped the other way");
	return 0;
}

/*
 * A region's pages were checked when it was filled. rdmavt takes a local address relative to the
 * base from then, whatever the iova is now. iWARP's Read sinks are addressed by the peer.
 */
static int check_local_base(struct ib_pd *pd, const struct ib_sge *sge)
{
	struct region *region;
	bool fits = true;

	if (!sge->length || rdma_protocol_iwarp(pd->device, rdma_start_port(pd->device)))
		return 0;
	spin_lock(&lock);
	list_for_each_entry(region, &regions, node)
		if (region->mr->pd == pd && region->mr->lkey == sge->lkey)
			fits = sge->addr - region->base < region->mr->length;
	spin_unlock(&lock);
	return fits ? 0
		    : ledger_violation("a local key is used at another base than it was mapped at");
}

static int check_sges(struct ib_pd *pd, const struct ib_sge *sges, int count, bool device_writes)
{
	int i, err = 0;

	for (i = 0; i < count && !err; i++) {
		if (sges[i].lkey == pd->local_dma_lkey)
			err = check_access(pd->device, sges[i].addr, sges[i].length, device_writes);
		else
			err = check_local_base(pd, &sges[i]);
	}
	return err;
}

static int check_receives(struct ib_pd *pd, const struct ib_recv_wr *wr)
{
	int err = 0;

	for (; wr && !err; wr = wr->next)
		err = check_sges(pd, wr->sg_list, wr->num_sge, true);
	return err;
}

int ledger_post_send(struct ib_qp *qp, const struct ib_send_wr *first,
		     const struct ib_send_wr **bad)
{
	const struct ib_send_wr *wr;
	int err = 0;

	for (wr = first; wr && !err; wr = wr->next)
		if (!(wr->send_flags & IB_SEND_INLINE))
			err = check_sges(qp->pd, wr->sg_list, wr->num_sge,
					 wr->opcode == IB_WR_RDMA_READ);
	return err ?: ib_post_send(qp, first, bad);
}

int ledger_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad)
{
	return check_receives(qp->pd, wr) ?: ib_post_recv(qp, wr, bad);
}

int ledger_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
			 const struct ib_recv_wr **bad)
{
	return check_receives(srq->pd, wr) ?: ib_post_srq_recv(srq, wr, bad);
}

int ledger_map_mr_sg(struct ib_mr *mr, struct scatterlist *sg, int count, unsigned int *offset,
		     unsigned int page_size)
{
	struct region *region;
	int i, err = 0;

	spin_lock(&lock);
	list_for_each_entry(region, &regions, node)
		if (region->mr == mr)
			region->base = sg_dma_address(sg);
	spin_unlock(&lock);
	for (i = 0; i < count && !err; i++)
		err = check_access(mr->device, sg_dma_address(&sg[i]), sg_dma_len(&sg[i]), false);
	return err ?: ib_map_mr_sg(mr, sg, count, offset, page_size);
}

struct ib_mr *ledger_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	struct region *region = rpk_alloc(sizeof(*region));
	struct ib_mr *mr = region ? ib_alloc_mr(pd, type, pages) : ERR_PTR(-ENOMEM);

	if (IS_ERR(mr)) {
		rpk_free(region);
		return mr;
	}
	region->mr = mr;
	spin_lock(&lock);
	list_add(&region->node, &regions);
	spin_unlock(&lock);
	enter(REGIONS);
	return mr;
}

/* Takes `mr` off the list, or any region of `pd`. */
static struct ib_mr *take_region(const struct ib_mr *mr, const struct ib_pd *pd)
{
	struct ib_mr *found = NULL;
	struct region *region;

	spin_lock(&lock);
	list_for_each_entry(region, &regions, node) {
		if (region->mr == mr || region->mr->pd == pd) {
			found = region->mr;
			list_del(&region->node);
			break;
		}
	}
	spin_unlock(&lock);
	if (found)
		rpk_free(region);
	return found;
}

int ledger_dereg_mr(struct ib_mr *mr)
{
	if (springs(PLANT_DEREG))
		return 0;
	if (!take_region(mr, NULL))
		return ledger_violation("a region was deregistered twice");
	strike(REGIONS);
	return ib_dereg_mr(mr);
}

void ledger_dealloc_pd(struct ib_pd *pd)
{
	struct ib_mr *mr;

	/* It stays on the books. The driver is spared, since rxe would wait for it and warn. */
	while ((mr = take_region(NULL, pd))) {
		ledger_violation("a region outlived its protection domain");
		ib_dereg_mr(mr);
	}
	ib_dealloc_pd(pd);
}

static int ledger_get(char *text, const struct kernel_param *param)
{
	int i, length = 0;

	for (i = 0; i < ACCOUNTS; i++)
		length += sysfs_emit_at(text, length, "%s %ld\n", account_names[i],
					atomic_long_read(&accounts[i]));
	return length;
}

static int plant_get(char *text, const struct kernel_param *param)
{
	return sysfs_emit(text, "%s\n", plant_names[atomic_read(&planted)]);
}

static int plant_set(const char *text, const struct kernel_param *param)
{
	int plant, delay = 0;
	char name[24];

	if (sscanf(text, "%23s %d", name, &delay) < 1)
		return -EINVAL;
	plant = match_string(plant_names, ARRAY_SIZE(plant_names), name);
	if (plant < 0)
		return plant;
	atomic_set(&plant_delay, delay);
	atomic_set(&planted, plant);
	return 0;
}

static const struct kernel_param_ops ledger_ops = { .get = ledger_get };
static const struct kernel_param_ops plant_ops = { .get = plant_get, .set = plant_set };

module_param_cb(ledger, &ledger_ops, NULL, 0444);
MODULE_PARM_DESC(ledger, "What is outstanding, the violations, and the syncs so far");
module_param_cb(plant, &plant_ops, NULL, 0644);
MODULE_PARM_DESC(plant,
		 "\"FAULT [N]\": commit FAULT once, after N such calls; then reads \"none\"");
