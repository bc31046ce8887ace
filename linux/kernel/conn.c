// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The life of an rpk_conn, and what is left of it after its endpoint.
 *
 * iw_cm cannot abandon a handshake: rdma_disconnect() and rdma_destroy_id() wait for the peer's
 * answer or the driver's timeout. A connection that is closed in that state becomes an orphan. Its
 * QP is in error, and a work item does the waiting, so that the loop's other connections go on.
 * It keeps its completion queue alive. Only its shared receive queue, and its loop, wait for it.
 */
#include <linux/random.h>

#include "glue.h"

struct rpk_conn *rpk_conn_alloc(void)
{
	struct rpk_conn *conn = rpk_alloc(sizeof(*conn));

	if (!conn)
		return NULL;
	kref_init(&conn->ref);
	spin_lock_init(&conn->lock);
	mutex_init(&conn->service.handler_lock);
	init_completion(&conn->last_wqe);
	conn->exposure_serial = get_random_u32();
	return conn;
}

static void conn_release(struct kref *ref)
{
	struct rpk_conn *conn = container_of(ref, struct rpk_conn, ref);

	if (conn->own_pd)
		ib_dealloc_pd(conn->own_pd);
	rpk_free(conn);
}

void rpk_conn_put(struct rpk_conn *conn)
{
	kref_put(&conn->ref, conn_release);
}

/* With conn->lock held. */
void rpk_conn_end(struct rpk_conn *conn, rp_status status)
{
	if (conn->ep)
		core_ep_ended(conn->ep, status, NULL);
	else if (!conn->ended)
		conn->ended = status;
}

/* It fails only if the peer has gone. */
void rpk_conn_reject(struct rpk_conn *conn, const struct os_hello *hello)
{
	const void *data = hello ? hello->private_data : NULL;
	u8 bytes = hello ? hello->private_data_bytes : 0;

	if (conn->service.id)
		ib_send_cm_rej(conn->service.cm, IB_CM_REJ_CONSUMER_DEFINED, NULL, 0, data, bytes);
	else
		rdma_reject(conn->id, data, bytes, IB_CM_REJ_CONSUMER_DEFINED);
}

/* Waits for their handlers. */
void rpk_conn_destroy_ids(struct rpk_conn *conn)
{
	if (conn->service.cm)
		ib_destroy_cm_id(conn->service.cm);
	if (conn->ipv4_id)
		rdma_destroy_id(conn->ipv4_id);
	if (conn->id)
		rdma_destroy_id(conn->id);
}

static void destroy_qp(struct rpk_conn *conn)
{
	if (conn->qp->srq)
		xa_erase(&conn->device->sharing_qps, rpk_qp_index(conn->qp));
	WARN_ON_ONCE(ib_destroy_qp(conn->qp));
}

static void uncount(atomic_t *orphans)
{
	if (orphans && atomic_dec_and_test(orphans))
		wake_up_var(orphans);
}

static void reap_orphan(struct work_struct *work)
{
	struct rpk_conn *conn = container_of(work, struct rpk_conn, orphan.reap);
	atomic_t *of_loop = conn->orphan.of_loop, *of_srq = conn->orphan.of_srq;
	unsigned int scope = memalloc_noio_save();
	struct rpk_cq *cq = conn->orphan.cq;

	rdma_destroy_id(conn->id);
	/* In one step for the poller, or it might take a new QP at this address for the orphan. */
	mutex_lock(&cq->orphan_lock);
	destroy_qp(conn);
	list_del(&conn->orphan.node);
	mutex_unlock(&cq->orphan_lock);
	rpk_cq_put(cq);
	rpk_conn_put(conn);
	uncount(of_srq);
	uncount(of_loop);
	memalloc_noio_restore(scope);
}

static void make_orphan(struct rpk_conn *conn, struct os_ep *ep)
{
	struct rpk_cq *cq = to_cq(ep->cq);

	conn->orphan.cq = cq;
	refcount_inc(&cq->ref);
	conn->orphan.of_loop = ep->instance->state;
	atomic_inc(conn->orphan.of_loop);
	if (ep->srq) {
		conn->orphan.of_srq = &to_srq(ep->srq)->orphans;
		atomic_inc(conn->orphan.of_srq);
	}
	mutex_lock(&cq->orphan_lock);
	list_add_tail(&conn->orphan.node, &cq->orphans);
	mutex_unlock(&cq->orphan_lock);
	INIT_WORK(&conn->orphan.reap, reap_orphan);
	queue_work(rpk_reap_wq, &conn->orphan.reap);
}

/* With orphan_lock held. */
bool rpk_is_orphan(struct rpk_cq *cq, const struct ib_qp *qp)
{
	struct rpk_conn *conn;

	list_for_each_entry(conn, &cq->orphans, orphan.node)
		if (conn->qp == qp)
			return true;
	return false;
}

void rpk_ep_close(struct os_ep *ep)
{
	struct rpk_conn *conn = to_conn(ep);

	if (!conn)
		return;
	spin_lock_irq(&conn->lock);
	conn->ep = NULL;
	spin_unlock_irq(&conn->lock);
	if (rpk_is_stuck_in_handshake(conn)) {
		make_orphan(conn, ep);
		return;
	}
	/* The ids first: iw_cm holds a reference to the QP, which some drivers wait for. */
	rpk_conn_destroy_ids(conn);
	if (conn->qp)
		destroy_qp(conn);
	rpk_conn_put(conn);
}
