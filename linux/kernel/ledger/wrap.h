// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Forced in front of the glue's sources: the real declarations, then the ledger in their place. */
#include "ledger.h"

/* printk.h has now set its default, and some sources have their own. */
#undef pr_fmt
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#define rpk_alloc ledger_alloc
#define rpk_free ledger_free
#define rpk_alloc_io ledger_alloc_io
#define rpk_free_io ledger_free_io

#define ib_dma_map_page ledger_map
#define ib_dma_mapping_error ledger_mapping_error
#define rpk_dma_unmap_nosync ledger_unmap
#define ib_dma_sync_single_for_device ledger_sync_for_device
#define ib_dma_sync_single_for_cpu ledger_sync_for_cpu

#define ib_alloc_mr ledger_alloc_mr
#define ib_dereg_mr ledger_dereg_mr
#define ib_dealloc_pd ledger_dealloc_pd
#define ib_map_mr_sg ledger_map_mr_sg
#define ib_post_send ledger_post_send
#define ib_post_recv ledger_post_recv
#define ib_post_srq_recv ledger_post_srq_recv

#define rpk_quirks_of ledger_quirks_of
#define rpk_dma_max_mapping_size ledger_max_mapping_size
#undef rdma_create_id
#define rdma_create_id ledger_create_id
#define rdma_connect_locked ledger_connect_locked
#define rdma_listen ledger_listen
#define ib_create_qp ledger_create_qp
#define rdma_create_qp ledger_create_cm_qp
#define ib_destroy_qp ledger_destroy_qp
#define ib_poll_cq ledger_poll_cq
