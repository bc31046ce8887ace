// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* How drivers differ where ib_core has no attribute for it. Zeros describe one that does not. */
#ifndef RDMAPORT_LINUX_QUIRKS_H
#define RDMAPORT_LINUX_QUIRKS_H

#include <rdma/ib_verbs.h>

/* The Read depths in an rdma_cm event. */
enum rpk_depths {
	RPK_DEPTHS_USUAL, /* initiator_depth is how many Reads the peer serves */
	RPK_DEPTHS_SWAPPED,
	RPK_DEPTHS_ABSENT,
};

/* What -ECONNRESET means as the answer to an iWARP connect. */
enum rpk_reset {
	RPK_RESET_CLOSED_PORT, /* and a rejection is -ECONNREFUSED */
	RPK_RESET_REJECTION, /* and a closed port fails rdma_connect() itself */
	RPK_RESET_EITHER,
};

struct rpk_quirks {
	u32 inline_bytes; /* it takes a kernel client's inline data from CPU addresses */
	u32 max_queue_depth; /* if that may be less than it states */
	enum rpk_depths request_depths;
	enum rpk_depths reply_depths;
	enum rpk_reset reset;
	bool connect_blocks; /* rdma_connect() waits for TCP's handshake */
	bool uses_host_tcp; /* see stream.c */
	bool no_datagrams;
	bool no_shared_receives;
	bool no_last_wqe_event;
	bool srq_needs_qp_pd; /* it checks a shared receive's key against the QP's domain */
	bool overlooks_first_message; /* these two as in os_device */
	bool keeps_unsignalled_memory;
};

/* Any context. */
struct rpk_quirks rpk_driver_quirks(enum rdma_driver_id driver);

static inline struct rpk_quirks rpk_quirks_of(const struct ib_device *ib)
{
	return rpk_driver_quirks(ib->ops.driver_id);
}

#endif
