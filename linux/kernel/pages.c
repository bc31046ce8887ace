// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Linux's lists of pages as rp_pages (rdmaport/linux.h, os/pages.h). They belong to no device and
 * no loop. A list is followed a page at a time, so one in high memory is mapped only to be copied.
 */
#include <linux/bvec.h>
#include <linux/highmem.h>
#include <linux/scatterlist.h>
#include <linux/sched/signal.h>

#include "alloc.h"
#include "os/pages.h"
#include "rdmaport/linux.h"

/* `offset` may lie in a later page of the same allocation. */
static void locate(struct page *first, size_t offset, size_t bytes, struct os_fragment *fragment)
{
	struct page *page;

	if (!first)
		return;
	page = pfn_to_page(page_to_pfn(first) + (offset >> PAGE_SHIFT));
	fragment->page = page;
	fragment->page_offset = offset_in_page(offset);
	fragment->bytes = min_t(size_t, bytes, PAGE_SIZE - fragment->page_offset);
	if (!PageHighMem(page))
		fragment->addr = page_address(page) + fragment->page_offset;
}

static void read_page(void *page, size_t offset, void *to, size_t bytes)
{
	memcpy_from_page(to, page, offset, bytes);
}

static void write_page(void *page, size_t offset, const void *from, size_t bytes)
{
	memcpy_to_page(page, offset, from, bytes);
}

static size_t sg_bytes(const void *entry)
{
	return ((const struct scatterlist *)entry)->length;
}

static const void *next_sg(const void *entry)
{
	return sg_next((struct scatterlist *)entry);
}

static void locate_in_sg(const void *entry, size_t offset, struct os_fragment *fragment)
{
	struct scatterlist *sg = (struct scatterlist *)entry;

	locate(sg_page(sg), sg->offset + offset, sg->length - offset, fragment);
}

rp_status rp_pages_from_sg(struct rp_pages *pages, struct scatterlist *sg, size_t count)
{
	static const struct os_list_kind kind = { sg_bytes, next_sg, locate_in_sg, read_page,
						  write_page };

	return core_pages_from_entries(pages, &kind, sg, count);
}

static size_t bvec_bytes(const void *entry)
{
	return ((const struct bio_vec *)entry)->bv_len;
}

static const void *next_bvec(const void *entry)
{
	return (const struct bio_vec *)entry + 1;
}

static void locate_in_bvec(const void *entry, size_t offset, struct os_fragment *fragment)
{
	const struct bio_vec *bvec = entry;

	locate(bvec->bv_page, bvec->bv_offset + offset, bvec->bv_len - offset, fragment);
}

rp_status rp_pages_from_bvecs(struct rp_pages *pages, const struct bio_vec *bvecs, size_t count)
{
	static const struct os_list_kind kind = { bvec_bytes, next_bvec, locate_in_bvec, read_page,
						  write_page };

	return core_pages_from_entries(pages, &kind, bvecs, count);
}

static size_t slot_bytes(const void *entry)
{
	return PAGE_SIZE;
}

static const void *next_slot(const void *entry)
{
	return (struct page *const *)entry + 1;
}

static void locate_in_slot(const void *entry, size_t offset, struct os_fragment *fragment)
{
	locate(*(struct page *const *)entry, offset, PAGE_SIZE - offset, fragment);
}

rp_status rp_pages_from_page_array(struct rp_pages *pages, struct page *const *array, size_t offset,
				   size_t bytes)
{
	static const struct os_list_kind kind = { slot_bytes, next_slot, locate_in_slot, read_page,
						  write_page };
	size_t skipped = offset_in_page(offset);
	struct rp_pages whole;

	if ((!array && bytes) || bytes > SIZE_MAX - 2 * PAGE_SIZE)
		return RP_E_INVALID;
	return core_pages_from_entries(&whole, &kind, array + (offset >> PAGE_SHIFT),
				       bytes ? DIV_ROUND_UP(skipped + bytes, PAGE_SIZE) : 0)
		       ?: rp_pages_slice(&whole, bytes ? skipped : 0, bytes, pages);
}

/* One range of a process's addresses. */
struct pinned_range {
	struct page **pages;
	size_t offset; /* in the first */
	size_t bytes;
};

struct rp_pin {
	struct mm_struct *mm; /* charged, and held by mmgrab() since the process may end first */
	unsigned long charged;
	unsigned long pinned;
	struct page **pages;
	bool is_sink;
	struct pinned_range ranges[];
};

static size_t pinned_bytes(const void *entry)
{
	return ((const struct pinned_range *)entry)->bytes;
}

static const void *next_pinned(const void *entry)
{
	return (const struct pinned_range *)entry + 1;
}

static void locate_in_pinned(const void *entry, size_t offset, struct os_fragment *fragment)
{
	const struct pinned_range *range = entry;
	size_t at = range->offset + offset;

	locate(range->pages[at >> PAGE_SHIFT], offset_in_page(at), range->bytes - offset, fragment);
}

static unsigned long pages_of(const struct rp_extent *range)
{
	return range->bytes ? DIV_ROUND_UP(offset_in_page(range->addr) + range->bytes, PAGE_SIZE)
			    : 0;
}

/* To the same account as the registrations of a verbs program. */
static rp_status charge(struct rp_pin *pin, const struct rp_extent *ranges, size_t count)
{
	unsigned long total = 0;
	size_t i;

	for (i = 0; i < count; i++) {
		if (ranges[i].bytes > TASK_SIZE_MAX)
			return RP_E_INVALID;
		total += pages_of(&ranges[i]);
		if (total > INT_MAX)
			return RP_E_TOO_BIG;
	}
	pin->charged = total;
	if (atomic64_add_return(total, &pin->mm->pinned_vm) > rlimit(RLIMIT_MEMLOCK) >>
		    PAGE_SHIFT &&
	    !capable(CAP_IPC_LOCK))
		return RP_E_LOCKED_MEMORY;
	return RP_OK;
}

static rp_status pin_range(struct rp_pin *pin, const struct rp_extent *from,
			   struct pinned_range *to)
{
	unsigned int flags = FOLL_LONGTERM | (pin->is_sink ? FOLL_WRITE : 0);
	unsigned long addr = (unsigned long)from->addr & PAGE_MASK, left = pages_of(from);
	int got;

	*to = (struct pinned_range){ pin->pages + pin->pinned, offset_in_page(from->addr),
				     from->bytes };
	for (; left; left -= got, addr += got * PAGE_SIZE) {
		got = pin_user_pages_fast(addr, left, flags, pin->pages + pin->pinned);
		if (got == -ENOMEM)
			return RP_E_NO_MEMORY;
		if (got == -EINTR)
			return RP_E_CANCELED;
		if (got <= 0)
			return RP_E_INVALID;
		pin->pinned += got;
	}
	return RP_OK;
}

static rp_status pin_ranges(struct rp_pin *pin, const struct rp_extent *ranges, size_t count)
{
	rp_status status = charge(pin, ranges, count);
	size_t i;

	if (status || !pin->charged)
		return status;
	pin->pages = rpk_alloc(array_size(pin->charged, sizeof(*pin->pages)));
	if (!pin->pages)
		return RP_E_NO_MEMORY;
	for (i = 0; i < count && !status; i++)
		status = pin_range(pin, &ranges[i], &pin->ranges[i]);
	return status;
}

rp_status rp_pages_pin_user(struct rp_pages *pages, const struct rp_extent *ranges, size_t count,
			    uint32_t access, struct rp_pin **pinned)
{
	static const struct os_list_kind sink = { pinned_bytes, next_pinned, locate_in_pinned,
						  read_page, write_page };
	/* Its pages may be a file's, which the process can only read. */
	static const struct os_list_kind source = { pinned_bytes, next_pinned, locate_in_pinned,
						    read_page };
	struct rp_pin *pin;
	rp_status status;

	if (!pages || !pinned || (count && !ranges) || !access ||
	    access & ~(RP_MEM_SOURCE | RP_MEM_SINK))
		return RP_E_INVALID;
	if (!current->mm)
		return RP_E_CONTEXT;
	pin = rpk_alloc(struct_size(pin, ranges, count));
	if (!pin)
		return RP_E_NO_MEMORY;
	pin->mm = current->mm;
	pin->is_sink = access & RP_MEM_SINK;
	mmgrab(pin->mm);
	status = pin_ranges(pin, ranges, count)
			 ?: core_pages_from_entries(pages, pin->is_sink ? &sink : &source,
						    pin->ranges, count);
	if (status) {
		pin->is_sink = false; /* nothing was written */
		rp_pages_unpin(pin);
		return status;
	}
	*pinned = pin;
	return RP_OK;
}

void rp_pages_unpin(struct rp_pin *pin)
{
	if (!pin)
		return;
	unpin_user_pages_dirty_lock(pin->pages, pin->pinned, pin->is_sink);
	atomic64_sub(pin->charged, &pin->mm->pinned_vm);
	mmdrop(pin->mm);
	rpk_free(pin->pages);
	rpk_free(pin);
}
