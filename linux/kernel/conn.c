// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A connection's queue pair, and its end.
 *
 * Each connection has a protection domain of its own, so that its keys mean nothing to another
 * peer. A shared receive is checked against its queue's domain, and so needs no common one, except
 * on rxe.
 *
 * The core polls the flushed requests between ep_stop and ep_close, because some drivers read the
 * QP when they poll its completions.
 *
 * iw_cm cannot abandon a handshake: rdma_disconnect() and rdma_destroy_id() wait for the peer's
 * answer or the driver's timeout. A connection that is closed in that state becomes an orphan. Its
 * QP is in error, and a work item does the waiting, so that the loop's other connections go on.
 */
#include <linux/random.h>
#include <rdma/ib_cm.h>
#include <rdma/rdma_cm_ib.h>

#include "provider.h"

#define LAST_WQE_TIMEOUT HZ

struct rpk_conn *rpk_conn_alloc(void)
{
	struct rpk_conn *conn = rpk_alloc(sizeof(*conn));

	if (!conn)
		return NULL;
	kref_init(&conn->ref);
	spin_lock_init(&conn->lock);
	init_completion(&conn->last_wqe);
	/* Where a domain is shared, another peer must then guess an address as well as a key. */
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

/* Any context. */
static void qp_event(struct ib_event *event, void *context)
{
	struct rpk_conn *conn = context;
	unsigned long flags;

	spin_lock_irqsave(&conn->lock, flags);
	switch (event->event) {
	case IB_EVENT_COMM_EST:
		/* Data overtook the last message of the handshake, which may have been lost. */
		if (conn->ep)
			rdma_notify(conn->id, event->event);
		break;
	case IB_EVENT_QP_LAST_WQE_REACHED:
		complete(&conn->last_wqe);
		break;
	case IB_EVENT_QP_ACCESS_ERR:
		rpk_conn_end(conn, RP_E_BAD_KEY);
		break;
	case IB_EVENT_QP_REQ_ERR:
		rpk_conn_end(conn, RP_E_PROTOCOL);
		break;
	case IB_EVENT_QP_FATAL:
		rpk_conn_end(conn, RP_E_CONNECTION_LOST);
		break;
	default:
		break;
	}
	spin_unlock_irqrestore(&conn->lock, flags);
}

static int create_qp(struct rpk_conn *conn, struct ib_qp_init_attr *init)
{
	struct ib_qp *qp;
	int err;

	if (!rpk_moves_own_qp(conn)) {
		err = rdma_create_qp(conn->id, conn->pd, init);
		conn->qp = conn->id->qp;
		return err;
	}
	qp = ib_create_qp(conn->pd, init);
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	conn->qp = qp;
	return rpk_init_qp(conn);
}

/* ep_close() undoes whatever part of this succeeded. */
rp_status rpk_qp_create(struct os_ep *ep)
{
	struct rpk_device *device = to_device(ep->device);
	const struct rp_device_info *info = &ep->device->info;
	struct rpk_conn *conn = to_conn(ep);
	struct ib_qp_init_attr init = {
		.event_handler = qp_event,
		.qp_context = conn,
		.send_cq = to_cq(ep->cq),
		.recv_cq = to_cq(ep->cq),
		.srq = ep->srq ? to_srq(ep->srq) : NULL,
		.cap.max_send_wr = ep->send_depth,
		.cap.max_recv_wr = ep->srq ? 0 : ep->recv_depth,
		.cap.max_send_sge = info->max_segments,
		.cap.max_recv_sge = ep->srq ? 0 : info->max_segments,
		.cap.max_inline_data = info->max_inline_bytes,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = conn->id->qp_type,
		.port_num = conn->id->port_num,
	};
	bool shares_pd = ep->srq && device->adapter->quirks.srq_needs_qp_pd;
	int err;

	conn->device = device;
	conn->rnr_retry = ep->flags & RP_CM_RNR_RETRY;
	conn->pd = shares_pd ? device->pd : ib_alloc_pd(device->adapter->ib, 0);
	if (IS_ERR(conn->pd))
		return rpk_refused(ep->device, PTR_ERR(conn->pd), "a protection domain");
	if (!shares_pd)
		conn->own_pd = conn->pd;

	err = create_qp(conn, &init);
	if (err)
		return rpk_refused(ep->device, err, "a queue pair");
	if (device->adapter->quirks.uses_host_tcp) {
		conn->stream = rpk_stream_alloc(ep);
		if (!conn->stream)
			return RP_E_NO_MEMORY;
	}
	ep->qp_number = conn->qp->qp_num;
	ep->qkey = RDMA_UDP_QKEY;
	if (ep->srq)
		err = xa_insert(&device->sharing_qps, rpk_qp_index(conn->qp),
				xa_mk_value(ep->qp_number), GFP_KERNEL);
	return rpk_status(err);
}

static bool is_stuck_in_handshake(struct rpk_conn *conn)
{
	return READ_ONCE(conn->handshaking) && rdma_cap_iw_cm(conn->id->device, conn->id->port_num);
}

static void tell_peer(struct rpk_conn *conn)
{
	if (conn->passive && !conn->accepted)
		rdma_reject(conn->id, NULL, 0, IB_CM_REJ_CONSUMER_DEFINED);
	else if (conn->qp && conn->id->qp_type == IB_QPT_RC && !is_stuck_in_handshake(conn))
		rdma_disconnect(conn->id);
}

void rpk_ep_stop(struct os_ep *ep)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };
	struct rpk_conn *conn = to_conn(ep);
	int err;

	if (!conn)
		return;
	rpk_cancel_connect(conn);
	if (!conn->qp) {
		tell_peer(conn);
		return;
	}
	/* iWARP's orderly close needs a working QP. InfiniBand's promises that it has stopped. */
	if (rpk_moves_own_qp(conn)) {
		rdma_lock_handler(conn->id);
		err = ib_modify_qp(conn->qp, &attr, IB_QP_STATE);
		rdma_unlock_handler(conn->id);
		tell_peer(conn);
	} else {
		tell_peer(conn);
		err = ib_modify_qp(conn->qp, &attr, IB_QP_STATE);
	}
	if (conn->stream)
		rpk_stream_close(conn);
	/* Failure means that the QP or its device has stopped already. */
	if (!err && ep->srq && !conn->device->adapter->quirks.no_last_wqe_event)
		wait_for_completion_timeout(&conn->last_wqe, LAST_WQE_TIMEOUT);
}

static void destroy_qp(struct rpk_conn *conn)
{
	xa_erase(&conn->device->sharing_qps, rpk_qp_index(conn->qp));
	WARN_ON_ONCE(ib_destroy_qp(conn->qp));
}

static void reap_orphan(struct work_struct *work)
{
	struct rpk_conn *conn = container_of(work, struct rpk_conn, reap);
	struct rpk_device *device = conn->device;
	unsigned int scope = memalloc_noio_save();

	rdma_destroy_id(conn->id);
	/* In one step for the poller, or it might take a new QP at this address for the orphan. */
	mutex_lock(&device->orphan_lock);
	destroy_qp(conn);
	list_del(&conn->orphan_node);
	mutex_unlock(&device->orphan_lock);
	rpk_conn_put(conn);
	memalloc_noio_restore(scope);
}

static void make_orphan(struct rpk_conn *conn)
{
	mutex_lock(&conn->device->orphan_lock);
	list_add_tail(&conn->orphan_node, &conn->device->orphans);
	mutex_unlock(&conn->device->orphan_lock);
	conn->device->had_orphans = true;
	INIT_WORK(&conn->reap, reap_orphan);
	queue_work(rpk_reap_wq, &conn->reap);
}

/* With orphan_lock held. */
bool rpk_is_orphan(struct rpk_device *device, const struct ib_qp *qp)
{
	struct rpk_conn *conn;

	list_for_each_entry(conn, &device->orphans, orphan_node)
		if (conn->qp == qp)
			return true;
	return false;
}

/* Slow. Comes before destroying anything that an orphan's QP may use. */
void rpk_wait_for_orphans(struct rpk_device *device)
{
	if (device->had_orphans)
		flush_workqueue(rpk_reap_wq);
	device->had_orphans = false;
}

void rpk_ep_close(struct os_ep *ep)
{
	struct rpk_conn *conn = to_conn(ep);

	if (!conn)
		return;
	spin_lock_irq(&conn->lock);
	conn->ep = NULL;
	spin_unlock_irq(&conn->lock);
	if (is_stuck_in_handshake(conn)) {
		make_orphan(conn);
		return;
	}
	if (conn->ipv4_id)
		rdma_destroy_id(conn->ipv4_id);
	/* The id first: iw_cm holds a reference to the QP, which some drivers wait for. */
	rdma_destroy_id(conn->id);
	if (conn->qp)
		destroy_qp(conn);
	rpk_conn_put(conn);
}
