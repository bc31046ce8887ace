// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The one place that names drivers. From Linux 6.12's source; only rxe and siw have been run. */
#include "quirks.h"

static const struct rpk_quirks quirks[] = {
	[RDMA_DRIVER_ERDMA] = {
		.reply_depths = RPK_DEPTHS_ABSENT,
		.reset = RPK_RESET_EITHER,
	},
	[RDMA_DRIVER_IRDMA] = {
		/* Its own limit for one, and 0 for the other. */
		.request_depths = RPK_DEPTHS_ABSENT,
		.reply_depths = RPK_DEPTHS_SWAPPED,
	},
	[RDMA_DRIVER_MLX5] = {
		/*
		 * Its send queue is counted in 64-byte blocks. The depth that it states allows four
		 * for each request, which 120 inline bytes fill; older kernels allow only one.
		 */
		.inline_bytes = 120,
		.max_queue_depth = 4096,
	},
	[RDMA_DRIVER_QEDR] = {
		.inline_bytes = 128,
		.reply_depths = RPK_DEPTHS_SWAPPED,
		.no_datagrams = true,
		/* Nothing says when a QP has taken its last one, and polling that needs the QP. */
		.no_shared_receives = true,
	},
	[RDMA_DRIVER_RXE] = {
		.inline_bytes = 128,
		.no_last_wqe_event = true,
		.srq_needs_qp_pd = true,
	},
	[RDMA_DRIVER_SIW] = {
		.inline_bytes = 64,
		.reply_depths = RPK_DEPTHS_SWAPPED,
		.reset = RPK_RESET_REJECTION,
		.connect_blocks = true,
		.uses_host_tcp = true,
		.no_last_wqe_event = true,
		.overlooks_first_message = true,
		.keeps_unsignalled_memory = true,
	},
};

struct rpk_quirks rpk_driver_quirks(enum rdma_driver_id driver)
{
	return driver < ARRAY_SIZE(quirks) ? quirks[driver] : (struct rpk_quirks){};
}
