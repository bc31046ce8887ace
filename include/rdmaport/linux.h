// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The Linux kernel's own types, to and from ours. Only rdmaport.ko has these functions.
#ifndef RDMAPORT_LINUX_H
#define RDMAPORT_LINUX_H

#include "rdmaport/loop.h"
#include "rdmaport/pages.h"

struct bio_vec;
struct net;
struct page;
struct scatterlist;

// Sleeps. As rp_loop_create, which takes the calling task's network namespace. A loop's ids and sockets all live in its
// namespace, and it holds that until it is destroyed. So destroy it after its last user, not in a pernet exit.
RP_KERNEL_API RP_CHECKED rp_status rp_loop_create_in_net(struct net* net, const struct rp_loop_options* options,
                                                         struct rp_loop** loop);

// Any context. The pages may be in high memory. No reference is taken: keep them until their mappings have ended.
// The first `count` entries of a scatterlist, which may be chained. Its DMA addresses are neither read nor set.
RP_KERNEL_API RP_CHECKED rp_status rp_pages_from_sg(struct rp_pages* pages, struct scatterlist* sg, size_t count);
// An entry may span pages. For a bio, start at bi_iter.bi_idx, and slice by bi_bvec_done and bi_size.
RP_KERNEL_API RP_CHECKED rp_status rp_pages_from_bvecs(struct rp_pages* pages, const struct bio_vec* bvecs,
                                                       size_t count);
// Whole pages, as in an xdr_buf. `offset` counts from the start of the first, and may lie beyond it.
RP_KERNEL_API RP_CHECKED rp_status rp_pages_from_page_array(struct rp_pages* pages, struct page* const* array,
                                                            size_t offset, size_t bytes);

// Memory of a process, held in place for as long as a peer may take.
struct rp_pin;

// Sleeps, in a thread of that process. `ranges` holds its addresses, and may go once this returns. `access` is
// RP_MEM_SOURCE, RP_MEM_SINK or both; to write any other list than a sink's, or map it as one, gives RP_E_PERMISSION.
// RP_E_LOCKED_MEMORY beyond RLIMIT_MEMLOCK; RP_E_INVALID if the process may not use a range so.
RP_KERNEL_API RP_CHECKED rp_status rp_pages_pin_user(struct rp_pages* pages, const struct rp_extent* ranges,
                                                     size_t count, uint32_t access, struct rp_pin** pin);
// Any thread, once the list's mappings have ended, and even if the process has. It locks each page of a sink to mark it
// dirty. Takes null.
RP_KERNEL_API void rp_pages_unpin(struct rp_pin* pin);

#endif
