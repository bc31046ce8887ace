// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the files of the ib_core provider share. provider.c explains the design. */
#ifndef RDMAPORT_LINUX_GLUE_H
#define RDMAPORT_LINUX_GLUE_H

#include <linux/kref.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

#include "alloc.h"
#include "linux/common/cm_event.h"
#include "linux/common/codes.h"
#include "module.h"

/* Work requests handed to the driver, and completions taken from it, in one call. */
#define RPK_BATCH 16

/* In the work request id of a receive from a shared queue. */
#define RPK_WR_ID_SHARED 1UL

/* An ib_device, from our client's add() to its remove(). */
struct rpk_adapter {
	struct list_head node;
	struct ib_device *ib;
	u64 id;
	struct rpl_quirks quirks;
	struct rp_device_info info;
	u32 region_pages;
	struct ib_event_handler events;
	struct list_head opened; /* of rpk_device; remove() waits until it is empty */
};

union rpk_wr {
	struct ib_send_wr send;
	struct ib_rdma_wr rdma;
	struct ib_atomic_wr atomic;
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

	/* Scratch space, for the loop alone. */
	struct scatterlist *region_sg; /* region_pages entries */
	union rpk_wr wrs[RPK_BATCH];
	struct ib_sge sges[RPK_BATCH][RP_MAX_SEGMENTS];
	struct ib_wc wcs[RPK_BATCH];
};

/* os_cq.state points to one. */
struct rpk_cq {
	struct ib_cq *ib;
	refcount_t ref; /* the core's, and one for each orphan */
	struct os_cq __rcu *base; /* NULL once the core has let go */
	struct mutex orphan_lock;
	struct list_head orphans; /* of rpk_conn */
};

/* os_srq.state */
struct rpk_srq {
	struct ib_srq *ib;
	atomic_t orphans;
};

/*
 * os_mem.state: one mapping, or one for each chunk. Chunks start at the memory's first page.
 * A list keeps its mappings in its fragments.
 */
struct rpk_mem {
	u64 dma;
	u64 *chunks;
	unsigned long chunk_count;
	unsigned int chunk_shift;
	enum dma_data_direction direction;
};

/* What is left of a range of a mapping. */
struct rpk_walk {
	const struct os_mem *mem;
	const void *addr;
	size_t bytes;
	const struct os_fragment *fragment; /* of a list: the one taken last, or NULL */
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
	struct rdma_cm_id *id; /* NULL for a request to a service id */
	struct rdma_cm_id *ipv4_id; /* of a listener on the IPv6 wildcard */
	/* With a service id, ib_cm does the handshake: see service.c. */
	struct {
		u64 id; /* or 0 */
		struct ib_cm_id *cm; /* from the request on */
		struct mutex handler_lock;
		u32 psn;
		u8 port; /* of a request */
	} service;
	struct rpk_device *device;
	struct ib_qp *qp;
	struct ib_pd *pd;
	struct ib_pd *own_pd; /* `pd`, unless that is the device's */
	struct completion last_wqe;
	struct task_struct *connector; /* calls rdma_connect(), where that blocks */
	struct rpk_stream *stream; /* on siw, from qp_create to ep_stop */
	u32 exposure_serial; /* for the loop alone */
	struct os_retry retry;
	bool rnr_retry;
	bool passive;
	enum rpl_handshake handshake; /* written under the id's handler lock */

	spinlock_t lock; /* for the next two; held across upcalls */
	struct os_ep *ep; /* NULL before adoption, and from ep_close on */
	rp_status ended; /* what happened before adoption */

	struct {
		struct list_head node;
		struct work_struct reap;
		struct rpk_cq *cq;
		atomic_t *of_loop, *of_srq; /* the counts that it is in */
	} orphan;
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

static inline struct rpk_cq *to_cq(const struct os_cq *cq)
{
	return *(struct rpk_cq **)cq->state;
}

static inline struct rpk_srq *to_srq(const struct os_srq *srq)
{
	return srq->state;
}

static inline rp_status rpk_status(int err)
{
	return err ? rpl_status(-err) : RP_OK;
}

static inline struct rpl_quirks rpk_quirks_of(const struct ib_device *ib)
{
	return rpl_quirks_of(ib->ops.driver_id, 0);
}

static inline bool rpk_is_stuck_in_handshake(const struct rpk_conn *conn)
{
	return READ_ONCE(conn->handshake) == RPL_HANDSHAKE_PENDING && !conn->service.id &&
	       rdma_cap_iw_cm(conn->id->device, conn->id->port_num);
}

static inline void rpk_wait_for_orphans(atomic_t *count)
{
	wait_var_event(count, !atomic_read(count));
}

/* Rather than rdma_cm: see handshake.c. */
static inline bool rpk_moves_own_qp(const struct rpk_conn *conn)
{
	return conn->service.id || (conn->id->qp_type == IB_QPT_RC &&
				    rdma_cap_ib_cm(conn->id->device, conn->id->port_num));
}

/* Keeps the connection manager's events out. */
static inline void rpk_lock_handler(struct rpk_conn *conn)
{
	if (conn->service.id)
		mutex_lock(&conn->service.handler_lock);
	else
		rdma_lock_handler(conn->id);
}

static inline void rpk_unlock_handler(struct rpk_conn *conn)
{
	if (conn->service.id)
		mutex_unlock(&conn->service.handler_lock);
	else
		rdma_unlock_handler(conn->id);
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

/* Each file calls only those above it. An entry point has the context that os/provider.h gives it.
 */

/* address.c */
struct sockaddr *rpk_sockaddr(const struct rp_addr *addr, struct sockaddr_storage *storage);
struct rp_addr rpk_addr_of(const struct rdma_cm_id *id, const struct sockaddr_storage *storage);

/* adapter.c */
extern struct workqueue_struct *rpk_reap_wq;
int rpk_adapters_init(void);
void rpk_adapters_exit(void);
rp_status rpk_refused(const struct os_device *device, int err, const char *what);
u64 rpk_adapter_id(const struct ib_device *ib);
rp_status rpk_check_namespace(struct rp_loop *loop, const struct ib_device *ib);
rp_status rpk_device_list(struct os_instance *instance, uint32_t index,
			  struct rp_device_info *info);
void rpk_watch_start(struct os_device_watch *watch);
void rpk_watch_stop(struct os_device_watch *watch);
rp_status rpk_device_open(struct os_device *base);
void rpk_device_close(struct os_device *base);

/* queues.c */
rp_status rpk_cq_create(struct os_cq *base);
void rpk_cq_put(struct rpk_cq *cq);
void rpk_cq_destroy(struct os_cq *base);
void rpk_cq_arm(struct os_cq *cq);
rp_status rpk_srq_create(struct os_srq *base);
void rpk_srq_destroy(struct os_srq *srq);

/* conn.c */
struct rpk_conn *rpk_conn_alloc(void);
void rpk_conn_put(struct rpk_conn *conn);
void rpk_conn_end(struct rpk_conn *conn, rp_status status);
void rpk_conn_reject(struct rpk_conn *conn, const struct os_hello *hello);
void rpk_conn_destroy_ids(struct rpk_conn *conn);
bool rpk_is_orphan(struct rpk_cq *cq, const struct ib_qp *qp);
void rpk_ep_close(struct os_ep *ep);

/* memory.c */
rp_status rpk_mem_map(struct os_mem *mem);
void rpk_mem_unmap(struct os_mem *mem);
void rpk_mem_sync(struct os_mem *mem, void *addr, size_t bytes, enum rp_sync direction);
size_t rpk_next_piece(struct rpk_walk *walk, u64 *dma);
rp_status rpk_region_create(struct os_region *region);
void rpk_region_destroy(struct os_region *region);
int rpk_region_prepare(struct os_region *region, struct ib_reg_wr *reg);

/* post.c */
enum os_region_need rpk_wants_region(struct os_ep *ep, const struct rp_wr *wr);
rp_status rpk_post_send(struct os_ep *ep, struct rp_wr *batch);
rp_status rpk_post_receive(struct os_ep *ep, struct rp_wr *batch);
rp_status rpk_srq_post(struct os_srq *srq, struct rp_wr *batch);
uint32_t rpk_cq_poll(struct os_cq *base, uint32_t budget);

/* datagram.c */
void rpk_read_destination(const struct rdma_ud_param *param, struct rp_destination *destination);
rp_status rpk_address_handle_create(struct os_address_handle *handle);
void rpk_address_handle_destroy(struct os_address_handle *handle);
rp_status rpk_group_join(struct os_membership *membership);
void rpk_group_leave(struct os_membership *membership);

/* handshake.c */
int rpk_move_qp(struct rpk_conn *conn, enum ib_qp_state state,
		const struct rdma_conn_param *accept);
int rpk_start_qp(struct rpk_conn *conn, const struct rdma_conn_param *accept);
struct rdma_conn_param rpk_handshake_param(const struct rpk_conn *conn,
					   const struct os_hello *hello);
int rpk_confirm_reply(struct rpk_conn *conn);
rp_status rpk_shake_hands(struct rpk_conn *conn, const struct os_hello *hello);

/* siw_connect.c */
rp_status rpk_siw_connect(struct rpk_conn *conn, const struct os_hello *hello);
void rpk_siw_cancel_connect(struct rpk_conn *conn);

/* siw_stream.c */
struct rpk_stream *rpk_stream_alloc(struct os_ep *ep);
void rpk_stream_watch(struct rpk_stream *stream, const struct rdma_cm_id *id);
void rpk_stream_close(struct rpk_conn *conn);

/* qp.c */
rp_status rpk_qp_create(struct os_ep *ep);
void rpk_ep_stop(struct os_ep *ep);

/* events.c */
void rpk_add_path(struct os_paths *paths, struct sa_path_rec *record);
bool rpk_offer_request(struct rpk_conn *listener, struct rpk_conn *conn, void **context);
void rpk_report_event(struct rpk_conn *conn, const struct rpl_cm_event *event);
int rpk_cm_event(struct rdma_cm_id *id, struct rdma_cm_event *native);

/* service.c */
extern struct ib_client rpk_service_client;
rp_status rpk_service_listen(struct os_ep *ep);
void rpk_service_unlisten(struct rpk_conn *listener);
rp_status rpk_service_shake_hands(struct rpk_conn *conn, const struct os_hello *hello);

/* cm.c */
rp_status rpk_ep_bind(struct os_ep *ep);
rp_status rpk_ep_listen(struct os_ep *ep, uint32_t backlog);
rp_status rpk_ep_resolve_addr(struct os_ep *ep, uint64_t timeout_ns);
rp_status rpk_ep_resolve_route(struct os_ep *ep, uint64_t timeout_ns);
rp_status rpk_ep_connect(struct os_ep *ep, const struct os_hello *hello);
rp_status rpk_ep_accept(struct os_ep *ep, const struct os_hello *hello);
rp_status rpk_ep_adopt(struct os_ep *ep, struct os_request *request);
void rpk_request_reject(struct os_instance *instance, struct os_request *request,
			const struct os_hello *hello);

#endif
