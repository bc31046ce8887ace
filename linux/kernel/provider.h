// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The ib_core provider's state. Each entry point has the context that os/provider.h gives it. */
#ifndef RDMAPORT_LINUX_PROVIDER_H
#define RDMAPORT_LINUX_PROVIDER_H

#include <linux/kref.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

#include "alloc.h"
#include "module.h"
#include "quirks.h"

/* Work requests handed to the driver, and completions taken from it, in one call. */
#define RPK_BATCH 16

/* In the work request id of a receive from a shared queue. */
#define RPK_WR_ID_SHARED 1UL

/* An ib_device, from our client's add() to its remove(). */
struct rpk_adapter {
	struct list_head node;
	struct ib_device *ib;
	u64 id;
	struct rpk_quirks quirks;
	struct rp_device_info info;
	u32 region_pages;
	struct list_head opened; /* of rpk_device; remove() waits until it is empty */
};

union rpk_wr {
	struct ib_send_wr send;
	struct ib_rdma_wr rdma;
	struct ib_ud_wr ud;
	struct ib_reg_wr reg;
	struct ib_recv_wr recv;
};

/* os_device.state */
struct rpk_device {
	struct list_head node;
	struct os_device *base;
	struct rpk_adapter *adapter;
	struct ib_pd *pd; /* of shared receive queues */
	/* Numbers of the QPs that share receives, by address: ib_wc.qp may have been freed. */
	struct xarray sharing_qps;
	struct mutex orphan_lock;
	struct list_head orphans; /* of rpk_conn */
	bool had_orphans; /* since the last wait for them; for slow calls alone */

	/* Scratch space, for the loop alone. */
	struct scatterlist *region_sg; /* region_pages entries */
	union rpk_wr wrs[RPK_BATCH];
	struct ib_sge sges[RPK_BATCH][RP_MAX_SEGMENTS];
	struct ib_wc wcs[RPK_BATCH];
};

/* os_mem.state: one mapping, or one for each chunk. Chunks start at the memory's first page. */
struct rpk_mem {
	u64 dma;
	u64 *chunks;
	unsigned long chunk_count;
	unsigned int chunk_shift;
	enum dma_data_direction direction;
};

/* os_region.state */
struct rpk_region {
	struct ib_mr *mr;
	struct rpk_conn *conn; /* a reference, for its protection domain */
};

/* os_address_handle.state */
struct rpk_address_handle {
	struct ib_ah *ah;
	struct rpk_conn *conn; /* likewise */
};

/* os_membership.state */
struct rpk_membership {
	struct rdma_cm_id *id;
	union ib_gid gid;
	bool attached;
};

/*
 * An rdma_cm_id and its QP; os_ep.state points to one. It is not embedded there because it can come
 * before its endpoint, as a request, and outlast it, as an orphan.
 */
struct rpk_conn {
	struct kref ref;
	struct rdma_cm_id *id;
	struct rdma_cm_id *ipv4_id; /* of a listener on the IPv6 wildcard */
	struct rpk_device *device;
	struct ib_qp *qp;
	struct ib_pd *pd;
	struct ib_pd *own_pd; /* `pd`, unless that is the device's */
	struct completion last_wqe;
	struct task_struct *connector; /* calls rdma_connect(), where that blocks */
	struct rpk_stream *stream; /* on siw, from qp_create to ep_stop */
	u32 exposure_serial; /* for the loop alone */
	bool rnr_retry;
	bool passive;
	bool accepted;

	spinlock_t lock; /* for the next three; held across upcalls */
	struct os_ep *ep; /* NULL before adoption, and from ep_close on */
	rp_status ended; /* what happened before adoption */
	bool handshaking; /* from connect or accept until its outcome */

	struct list_head orphan_node;
	struct work_struct reap;
	struct os_request request;
};

static inline struct rpk_device *to_device(const struct os_device *device)
{
	return device->state;
}

static inline struct rpk_conn *to_conn(const struct os_ep *ep)
{
	return *(struct rpk_conn **)ep->state;
}

static inline struct ib_cq *to_cq(const struct os_cq *cq)
{
	return *(struct ib_cq **)cq->state;
}

static inline struct ib_srq *to_srq(const struct os_srq *srq)
{
	return *(struct ib_srq **)srq->state;
}

/* Rather than rdma_cm: see handshake.c. */
static inline bool rpk_moves_own_qp(const struct rpk_conn *conn)
{
	return conn->id->qp_type == IB_QPT_RC &&
	       rdma_cap_ib_cm(conn->id->device, conn->id->port_num);
}

static inline unsigned long rpk_qp_index(const struct ib_qp *qp)
{
	return (unsigned long)qp / __alignof__(*qp);
}

/* swiotlb maps no more than 256 KiB at once. */
static inline size_t rpk_dma_max_mapping_size(struct ib_device *ib)
{
	return ib_uses_virt_dma(ib) ? SIZE_MAX : dma_max_mapping_size(ib->dma_device);
}

/* ib_dma_unmap_page() would copy a bounce buffer over whatever the CPU has written since. */
static inline void rpk_dma_unmap_nosync(struct ib_device *ib, u64 dma, size_t bytes,
					enum dma_data_direction direction)
{
	if (!ib_uses_virt_dma(ib))
		dma_unmap_page_attrs(ib->dma_device, dma, bytes, direction, DMA_ATTR_SKIP_CPU_SYNC);
}

/* provider.c */
extern struct workqueue_struct *rpk_reap_wq;
rp_status rpk_status(int err);
rp_status rpk_refused(const struct os_device *device, int err, const char *what);
u64 rpk_adapter_id(const struct ib_device *ib);

/* memory.c */
rp_status rpk_mem_map(struct os_mem *mem);
void rpk_mem_unmap(struct os_mem *mem);
void rpk_mem_sync(struct os_mem *mem, void *addr, size_t bytes, enum rp_sync direction);
size_t rpk_mem_piece(const struct os_mem *mem, const void *addr, size_t bytes, u64 *dma);
rp_status rpk_region_create(struct os_region *region);
void rpk_region_destroy(struct os_region *region);
int rpk_region_prepare(struct os_region *region, struct ib_reg_wr *reg);

/* post.c */
enum os_region_need rpk_wants_region(struct os_ep *ep, const struct rp_wr *wr);
rp_status rpk_post_send(struct os_ep *ep, struct rp_wr *batch);
rp_status rpk_post_receive(struct os_ep *ep, struct rp_wr *batch);
rp_status rpk_srq_post(struct os_srq *srq, struct rp_wr *batch);
uint32_t rpk_cq_poll(struct os_cq *cq, uint32_t budget);

/* conn.c */
struct rpk_conn *rpk_conn_alloc(void);
void rpk_conn_put(struct rpk_conn *conn);
void rpk_conn_end(struct rpk_conn *conn, rp_status status);
bool rpk_is_orphan(struct rpk_device *device, const struct ib_qp *qp);
void rpk_wait_for_orphans(struct rpk_device *device);
rp_status rpk_qp_create(struct os_ep *ep);
void rpk_ep_stop(struct os_ep *ep);
void rpk_ep_close(struct os_ep *ep);

/* stream.c */
struct rpk_stream *rpk_stream_alloc(struct os_ep *ep);
void rpk_stream_watch(struct rpk_stream *stream, const struct rdma_cm_id *id);
void rpk_stream_close(struct rpk_conn *conn);

/* datagram.c */
void rpk_read_destination(const struct rdma_ud_param *param, struct rp_destination *destination);
rp_status rpk_address_handle_create(struct os_address_handle *handle);
void rpk_address_handle_destroy(struct os_address_handle *handle);
rp_status rpk_group_join(struct os_membership *membership);
void rpk_group_leave(struct os_membership *membership);

/* cm.c */
struct sockaddr *rpk_sockaddr(const struct rp_addr *addr, struct sockaddr_storage *storage);
rp_status rpk_ep_bind(struct os_ep *ep);
rp_status rpk_ep_listen(struct os_ep *ep, uint32_t backlog);
rp_status rpk_ep_resolve_addr(struct os_ep *ep, uint64_t timeout_ns);
rp_status rpk_ep_resolve_route(struct os_ep *ep, uint64_t timeout_ns);
rp_status rpk_ep_adopt(struct os_ep *ep, struct os_request *request);
void rpk_request_reject(struct os_instance *instance, struct os_request *request,
			const struct os_hello *hello);

/* handshake.c */
int rpk_init_qp(struct rpk_conn *conn);
int rpk_confirm_reply(struct rpk_conn *conn);
void rpk_cancel_connect(struct rpk_conn *conn);
rp_status rpk_ep_connect(struct os_ep *ep, const struct os_hello *hello);
rp_status rpk_ep_accept(struct os_ep *ep, const struct os_hello *hello);

#endif
