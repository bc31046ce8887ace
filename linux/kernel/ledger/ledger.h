// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The ledger's stand-ins. Each takes the arguments of the call that wrap.h replaces with it. */
#ifndef RDMAPORT_LINUX_LEDGER_H
#define RDMAPORT_LINUX_LEDGER_H

#include "glue.h"

/* Logs it, and keeps the module from unloading. Returns -EFAULT. */
int ledger_violation(const char *what);

/* ledger.c */
void *ledger_alloc(size_t bytes);
void ledger_free(void *block);
void *ledger_alloc_io(size_t bytes);
void ledger_free_io(void *block, size_t bytes);

u64 ledger_map(struct ib_device *ib, struct page *page, size_t offset, size_t bytes,
	       enum dma_data_direction direction);
int ledger_mapping_error(struct ib_device *ib, u64 dma);
void ledger_unmap(struct ib_device *ib, u64 dma, size_t bytes, enum dma_data_direction direction);
void ledger_sync_for_device(struct ib_device *ib, u64 dma, size_t bytes,
			    enum dma_data_direction direction);
void ledger_sync_for_cpu(struct ib_device *ib, u64 dma, size_t bytes,
			 enum dma_data_direction direction);

struct ib_mr *ledger_alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages);
int ledger_dereg_mr(struct ib_mr *mr);
void ledger_dealloc_pd(struct ib_pd *pd);
int ledger_map_mr_sg(struct ib_mr *mr, struct scatterlist *sg, int count, unsigned int *offset,
		     unsigned int page_size);
int ledger_post_send(struct ib_qp *qp, const struct ib_send_wr *wr, const struct ib_send_wr **bad);
int ledger_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr, const struct ib_recv_wr **bad);
int ledger_post_srq_recv(struct ib_srq *srq, const struct ib_recv_wr *wr,
			 const struct ib_recv_wr **bad);

/* mimic.c */
struct rpl_quirks ledger_quirks_of(const struct ib_device *ib);
size_t ledger_max_mapping_size(struct ib_device *ib);
struct rdma_cm_id *ledger_create_id(struct net *net, rdma_cm_event_handler handler, void *context,
				    enum rdma_ucm_port_space space, enum ib_qp_type type);
int ledger_connect_locked(struct rdma_cm_id *id, struct rdma_conn_param *param);
int ledger_listen(struct rdma_cm_id *id, int backlog);
struct ib_qp *ledger_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *init);
int ledger_create_cm_qp(struct rdma_cm_id *id, struct ib_pd *pd, struct ib_qp_init_attr *init);
int ledger_destroy_qp(struct ib_qp *qp);
int ledger_poll_cq(struct ib_cq *cq, int wanted, struct ib_wc *wcs);

#endif
