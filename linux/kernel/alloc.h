// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Zeroed memory for a transport that may be what write-back is waiting for: reclaim starts no I/O
 * on our behalf, and gives up rather than wait for ever. Thread context; NULL on failure.
 */
#ifndef RDMAPORT_LINUX_ALLOC_H
#define RDMAPORT_LINUX_ALLOC_H

#include <linux/log2.h>
#include <linux/mm.h>
#include <linux/sched/mm.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#define RPK_GFP (__GFP_RETRY_MAYFAIL | __GFP_NOWARN | __GFP_ZERO)
#define RPK_MAX_IO_BYTES SZ_4M

static inline void *rpk_alloc(size_t bytes)
{
	/* A scope rather than GFP_NOIO, which vmalloc's page tables would ignore. */
	unsigned int scope = memalloc_noio_save();
	void *block = kvmalloc(bytes, GFP_KERNEL | RPK_GFP);

	memalloc_noio_restore(scope);
	return block;
}

static inline void rpk_free(void *block)
{
	kvfree(block);
}

/* Physically contiguous, and aligned to 64: kmalloc promises that only for powers of two. */
static inline void *rpk_alloc_io(size_t bytes)
{
	if (bytes < PAGE_SIZE)
		return kmalloc(roundup_pow_of_two(max_t(size_t, bytes, 64)), GFP_NOIO | RPK_GFP);
	return bytes <= RPK_MAX_IO_BYTES ? alloc_pages_exact(bytes, GFP_NOIO | RPK_GFP) : NULL;
}

static inline void rpk_free_io(void *block, size_t bytes)
{
	if (bytes < PAGE_SIZE)
		kfree(block);
	else
		free_pages_exact(block, bytes);
}

#endif
