// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The illumos kernel's own types, to and from ours. Only misc/rdmaport has these functions.
#ifndef RDMAPORT_ILLUMOS_H
#define RDMAPORT_ILLUMOS_H

#include "rdmaport/pages.h"

struct buf;
struct msgb;
struct uio;

// Sleeps. The b_bcount bytes of a buf_t. Paged and physical I/O are first mapped into the kernel as by bp_mapin(9F),
// so the list is always one range, which every device takes without a copy.
RP_KERNEL_API RP_CHECKED rp_status rp_pages_from_buf(struct rp_pages* pages, struct buf* bp);
// Any context. The uio_resid bytes that are left of a uio, which is not advanced. RP_E_UNSUPPORTED for a process's
// addresses, which the loop cannot reach: have physio(9F) lock them down, and use its buf_t.
RP_KERNEL_API RP_CHECKED rp_status rp_pages_from_uio(struct rp_pages* pages, const struct uio* uio);
// Any context. From b_rptr to b_wptr of each block along b_cont, whatever its type.
RP_KERNEL_API RP_CHECKED rp_status rp_pages_from_mblk(struct rp_pages* pages, const struct msgb* mp);

#endif
