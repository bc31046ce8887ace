// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * DMA mappings, and fast-registration regions over them.
 *
 * A mapping lasts for many requests, and the core syncs the range that each one uses. Mappings are
 * therefore single ones, never scatterlists, which the DMA API can only sync whole. Memory that is
 * scattered, or more than the device can map at once, is mapped in chunks.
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

	if (!state->chunks) {
		rpk_dma_unmap_nosync(ib_of(mem), state->dma, mem->bytes, state->direction);
		return;
	}
	for (i = 0; i < state->chunk_count; i++)
		rpk_dma_unmap_nosync(ib_of(mem), state->chunks[i], chunk_bytes(mem, i),
				     state->direction);
	rpk_free(state->chunks);
}

/* Finds `addr` for the device, and returns how many of `bytes` follow it in the same mapping. */
size_t rpk_mem_piece(const struct os_mem *mem, const void *addr, size_t bytes, u64 *dma)
{
	const struct rpk_mem *state = mem->state;
	size_t offset = addr - mem->addr, in_chunk;

	if (!state->chunks) {
		*dma = state->dma + offset;
		return bytes;
	}
	offset += offset_in_page(mem->addr);
	in_chunk = offset & (BIT(state->chunk_shift) - 1);
	*dma = state->chunks[offset >> state->chunk_shift] + in_chunk;
	return min_t(size_t, bytes, BIT(state->chunk_shift) - in_chunk);
}

void rpk_mem_sync(struct os_mem *mem, void *addr, size_t bytes, enum rp_sync direction)
{
	const struct rpk_mem *state = mem->state;
	size_t piece;
	u64 dma;

	for (; bytes; addr += piece, bytes -= piece) {
		piece = rpk_mem_piece(mem, addr, bytes, &dma);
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
	size_t done = 0;
	int count;
	u64 dma;

	for (count = 0; done < segment->bytes; count++, sg++) {
		if (count == device->adapter->region_pages)
			return 0;
		sg_dma_len(sg) = rpk_mem_piece(os_mem_of(segment), segment->addr + done,
					       segment->bytes - done, &dma);
		sg_dma_address(sg) = dma;
		done += sg_dma_len(sg);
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
