// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * DMA mappings, and fast-registration regions over them.
 *
 * A mapping lasts for many requests, and the core syncs the range that each one uses. Mappings are
 * therefore single ones, never scatterlists, which the DMA API can only sync whole. Memory that is
 * scattered, or more than the device can map at once, is mapped in chunks. A page list is
 * mapped a fragment at a time, into the core's table, so that it needs no memory of ours.
 */
#include <linux/magic.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include "glue.h"

static struct ib_device *ib_of(const struct os_mem *mem)
{
	return to_device(mem->device)->adapter->ib;
}

/* The caller is usually not the thread that turns the loop, so object_is_on_stack() will not do. */
static bool is_on_a_stack(const void *addr)
{
	unsigned long *base = (unsigned long *)ALIGN_DOWN((unsigned long)addr, THREAD_SIZE);
	struct task_struct *process, *thread;
	unsigned long word;
	bool found = false;

	if (get_kernel_nofault(word, base) || word != STACK_END_MAGIC)
		return false;
	rcu_read_lock();
	for_each_process_thread(process, thread)
		found |= task_stack_page(thread) == base;
	rcu_read_unlock();
	return found;
}

static rp_status refuse(struct os_mem *mem, rp_status status, const char *why)
{
	return rp_loop_note(mem->device->instance->loop, status, why);
}

static rp_status map_range(struct os_mem *mem, struct page *page, size_t offset, size_t bytes,
			   u64 *dma)
{
	const struct rpk_mem *state = mem->state;

	*dma = ib_dma_map_page(ib_of(mem), page, offset, bytes, state->direction);
	if (ib_dma_mapping_error(ib_of(mem), *dma))
		return refuse(mem, RP_E_NO_RESOURCES, "the IOMMU or swiotlb has no room to map it");
	return RP_OK;
}

/* Whole pages, so that a bounce buffer cannot shift the first one and leave a gap in a region. */
static size_t chunk_bytes(const struct os_mem *mem, unsigned long index)
{
	const struct rpk_mem *state = mem->state;
	size_t span = PAGE_ALIGN(offset_in_page(mem->addr) + mem->bytes);

	return min_t(size_t, span - (index << state->chunk_shift), BIT(state->chunk_shift));
}

static struct page *page_at(const struct os_mem *mem, size_t offset)
{
	const void *addr = mem->addr + offset;

	if (!is_vmalloc_addr(mem->addr))
		return virt_to_page(addr);
	return is_vmalloc_addr(addr) ? vmalloc_to_page(addr) : NULL;
}

static rp_status map_chunks(struct os_mem *mem, unsigned int shift)
{
	unsigned long count = DIV_ROUND_UP(offset_in_page(mem->addr) + mem->bytes, BIT(shift));
	struct rpk_mem *state = mem->state;
	rp_status status = RP_OK;

	state->chunk_shift = shift;
	state->chunks = rpk_alloc(array_size(count, sizeof(*state->chunks)));
	if (!state->chunks)
		return RP_E_NO_MEMORY;
	for (; state->chunk_count < count; state->chunk_count++) {
		unsigned long index = state->chunk_count;
		struct page *page = page_at(mem, index << shift);

		if (page)
			status = map_range(mem, page, 0, chunk_bytes(mem, index),
					   &state->chunks[index]);
		else
			status = refuse(mem, RP_E_INVALID, "the range runs past its vmalloc area");
		if (status) {
			rpk_mem_unmap(mem);
			break;
		}
	}
	return status;
}

static rp_status map_fragment(struct os_mem *mem, struct os_fragment *fragment)
{
	struct page *page = fragment->page;
	const void *addr = fragment->addr;
	rp_status status;

	if (!page && is_on_a_stack(addr))
		return refuse(mem, RP_E_INVALID, "a stack cannot be mapped for DMA");
	if (!page && is_vmalloc_addr(addr))
		page = vmalloc_to_page(addr);
	else if (!page && virt_addr_valid(addr))
		page = virt_to_page(addr);
	if (!page)
		return refuse(mem, RP_E_INVALID, "only allocated memory can be mapped for DMA");
	/* The whole page, for the same reason as a chunk. */
	status = map_range(mem, page, 0, PAGE_SIZE, &fragment->bus_addr);
	fragment->bus_addr += fragment->page_offset;
	return status;
}

static void unmap_fragments(struct os_mem *mem, size_t count)
{
	const struct rpk_mem *state = mem->state;
	const struct os_fragment *each;

	for (each = mem->fragments; each < mem->fragments + count; each++)
		rpk_dma_unmap_nosync(ib_of(mem), each->bus_addr - each->page_offset, PAGE_SIZE,
				     state->direction);
}

static rp_status map_fragments(struct os_mem *mem)
{
	rp_status status;
	size_t i;

	for (i = 0; i < mem->fragment_count; i++) {
		status = map_fragment(mem, &mem->fragments[i]);
		if (status) {
			unmap_fragments(mem, i);
			return status;
		}
	}
	return RP_OK;
}

rp_status rpk_mem_map(struct os_mem *mem)
{
	size_t max_bytes = rpk_dma_max_mapping_size(ib_of(mem));
	struct rpk_mem *state = mem->state;

	/*
	 * A sink goes both ways: with DMA_FROM_DEVICE, a sync would replace the bytes that the
	 * device left alone with whatever its bounce buffer held.
	 */
	*state = (struct rpk_mem){
		.direction = mem->access & RP_MEM_SINK ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE,
	};
	if (mem->fragments)
		return map_fragments(mem);
	if (is_on_a_stack(mem->addr))
		return refuse(mem, RP_E_INVALID, "a stack cannot be mapped for DMA");
	if (is_vmalloc_addr(mem->addr))
		return map_chunks(mem, PAGE_SHIFT);
	if (!virt_addr_valid(mem->addr) || !virt_addr_valid(mem->addr + mem->bytes - 1))
		return refuse(mem, RP_E_INVALID, "only allocated memory can be mapped for DMA");
	if (mem->bytes > max_bytes)
		return map_chunks(mem, max_t(int, ilog2(max_bytes), PAGE_SHIFT));
	return map_range(mem, virt_to_page(mem->addr), offset_in_page(mem->addr), mem->bytes,
			 &state->dma);
}

void rpk_mem_unmap(struct os_mem *mem)
{
	struct rpk_mem *state = mem->state;
	unsigned long i;

	if (mem->fragments) {
		unmap_fragments(mem, mem->fragment_count);
		return;
	}
	if (!state->chunks) {
		rpk_dma_unmap_nosync(ib_of(mem), state->dma, mem->bytes, state->direction);
		return;
	}
	for (i = 0; i < state->chunk_count; i++)
		rpk_dma_unmap_nosync(ib_of(mem), state->chunks[i], chunk_bytes(mem, i),
				     state->direction);
	rpk_free(state->chunks);
}

/* Takes the next piece that lies in one DMA mapping. Returns its length, or 0 at the end. */
size_t rpk_next_piece(struct rpk_walk *walk, u64 *dma)
{
	const struct os_mem *mem = walk->mem;
	const struct rpk_mem *state = mem->state;
	size_t offset = walk->addr - mem->addr, bytes = walk->bytes, skipped = 0;

	if (!bytes)
		return 0;
	if (mem->fragments) {
		walk->fragment = walk->fragment ? walk->fragment + 1
						: os_fragment_at(mem, walk->addr, &skipped);
		*dma = walk->fragment->bus_addr + skipped;
		bytes = min(bytes, walk->fragment->bytes - skipped);
	} else if (state->chunks) {
		offset += offset_in_page(mem->addr);
		skipped = offset & (BIT(state->chunk_shift) - 1);
		*dma = state->chunks[offset >> state->chunk_shift] + skipped;
		bytes = min_t(size_t, bytes, BIT(state->chunk_shift) - skipped);
	} else {
		*dma = state->dma + offset;
	}
	walk->addr += bytes;
	walk->bytes -= bytes;
	return bytes;
}

void rpk_mem_sync(struct os_mem *mem, void *addr, size_t bytes, enum rp_sync direction)
{
	const struct rpk_mem *state = mem->state;
	struct rpk_walk walk = { mem, addr, bytes };
	size_t piece;
	u64 dma;

	while ((piece = rpk_next_piece(&walk, &dma))) {
		if (direction == RP_SYNC_FOR_DEVICE)
			ib_dma_sync_single_for_device(ib_of(mem), dma, piece, state->direction);
		else
			ib_dma_sync_single_for_cpu(ib_of(mem), dma, piece, state->direction);
	}
}

rp_status rpk_region_create(struct os_region *region)
{
	struct rpk_conn *conn = to_conn(region->ep);
	struct rpk_region *state = region->state;
	struct ib_mr *mr;

	mr = ib_alloc_mr(conn->pd, IB_MR_TYPE_MEM_REG, conn->device->adapter->region_pages);
	if (IS_ERR(mr))
		return rpk_refused(region->ep->device, PTR_ERR(mr), "a memory region");
	kref_get(&conn->ref);
	state->conn = conn;
	state->mr = mr;
	return RP_OK;
}

void rpk_region_destroy(struct os_region *region)
{
	struct rpk_region *state = region->state;

	WARN_ON_ONCE(ib_dereg_mr(state->mr));
	rpk_conn_put(state->conn);
}

/* Returns the number of entries, or 0 if they do not fit. */
static int fill_sg(struct rpk_device *device, const struct rp_segment *segment)
{
	struct scatterlist *sg = device->region_sg;
	struct rpk_walk walk = { os_mem_of(segment), segment->addr, segment->bytes };
	int count;
	u64 dma;

	for (count = 0; walk.bytes; count++, sg++) {
		if (count == device->adapter->region_pages)
			return 0;
		sg_dma_len(sg) = rpk_next_piece(&walk, &dma);
		sg_dma_address(sg) = dma;
	}
	return count;
}

static int region_access(const struct os_region *region)
{
	int access = 0;

	if (os_mem_of(&region->segment)->access & RP_MEM_SINK)
		access |= IB_ACCESS_LOCAL_WRITE;
	if (region->flags & RP_WR_REMOTE_READ)
		access |= IB_ACCESS_REMOTE_READ;
	if (region->flags & RP_WR_REMOTE_WRITE)
		access |= IB_ACCESS_REMOTE_WRITE;
	if (region->flags & RP_WR_REMOTE_ATOMIC)
		access |= IB_ACCESS_REMOTE_ATOMIC;
	return access;
}

/*
 * The address under which a region is used, given the DMA address of its first byte. A peer never
 * sees that, since on rxe and siw it is a kernel pointer.
 */
static u64 region_iova(const struct os_region *region, u64 dma)
{
	const struct rpk_region *state = region->state;

	/* rdmavt checks a local key against the address that ib_map_mr_sg() chose. */
	if (!region->flags)
		return dma;
	if (region->flags & RP_WR_ZERO_BASED)
		return offset_in_page(dma);
	return rpl_next_exposure_base(&state->conn->exposure_serial) | offset_in_page(dma);
}

/* Points the region at its segment under a fresh key, and fills in the request that says so. */
int rpk_region_prepare(struct os_region *region, struct ib_reg_wr *reg)
{
	struct rpk_region *state = region->state;
	struct rpk_device *device = state->conn->device;
	struct ib_mr *mr = state->mr;
	int count = fill_sg(device, &region->segment);

	if (!count || ib_map_mr_sg(mr, device->region_sg, count, NULL, PAGE_SIZE) != count ||
	    mr->length != region->segment.bytes)
		return -EMSGSIZE;
	do {
		ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
	} while (!mr->rkey);
	mr->iova = region_iova(region, mr->iova);

	region->key = mr->rkey;
	region->addr = mr->iova;
	reg->wr.opcode = IB_WR_REG_MR;
	reg->mr = mr;
	reg->key = mr->rkey;
	reg->access = region_access(region);
	return 0;
}
