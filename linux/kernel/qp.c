// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Making and stopping a connection's queue pair.
 *
 * Each connection has a protection domain of its own, so that its keys mean nothing to another
 * peer. A shared receive is checked against its queue's domain, and so needs no common one, except
 * on rxe. The core polls the flushed requests between ep_stop and ep_close, because some drivers
 * read the QP when they poll its completions.
 */
#include <rdma/rdma_cm_ib.h>

#include "glue.h"

#define LAST_WQE_TIMEOUT HZ

/* Data has overtaken the handshake's last message. */
static void confirm_by_data(struct rpk_conn *conn)
{
	if (conn->service.cm)
		ib_cm_notify(conn->service.cm, IB_EVENT_COMM_EST);
	else
		rdma_notify(conn->id, IB_EVENT_COMM_EST);
}

/* Any context. */
static void qp_event(struct ib_event *event, void *context)
{
	struct rpk_conn *conn = context;
	rp_status fault = rpl_qp_fault(event->event);
	unsigned long flags;

	spin_lock_irqsave(&conn->lock, flags);
	if (fault)
		rpk_conn_end(conn, fault);
	else if (event->event == IB_EVENT_QP_LAST_WQE_REACHED)
		complete(&conn->last_wqe);
	else if (event->event == IB_EVENT_COMM_EST && conn->ep)
		confirm_by_data(conn);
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
	return rpk_move_qp(conn, IB_QPS_INIT, NULL);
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
		.send_cq = to_cq(ep->cq)->ib,
		.recv_cq = to_cq(ep->cq)->ib,
		.srq = ep->srq ? to_srq(ep->srq)->ib : NULL,
		.cap.max_send_wr = ep->send_depth,
		.cap.max_recv_wr = ep->srq ? 0 : ep->recv_depth,
		.cap.max_send_sge = info->max_segments,
		.cap.max_recv_sge = ep->srq ? 0 : info->max_segments,
		.cap.max_inline_data = info->max_inline_bytes,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = ep->is_datagram ? IB_QPT_UD : IB_QPT_RC,
		.port_num = conn->service.port ?: conn->id->port_num,
	};
	bool shares_pd = ep->srq && device->adapter->quirks.srq_needs_qp_pd;
	int err;

	conn->device = device;
	conn->retry = ep->retry;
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

static void tell_peer(struct rpk_conn *conn)
{
	if (conn->passive && READ_ONCE(conn->handshake) == RPL_HANDSHAKE_NONE)
		rpk_conn_reject(conn, NULL);
	else if (conn->service.cm && ib_send_cm_dreq(conn->service.cm, NULL, 0))
		ib_send_cm_drep(conn->service.cm, NULL, 0); /* the peer has asked first */
	else if (!conn->service.id && conn->qp && conn->qp->qp_type == IB_QPT_RC &&
		 !rpk_is_stuck_in_handshake(conn))
		rdma_disconnect(conn->id);
}

void rpk_ep_stop(struct os_ep *ep)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_ERR };
	struct rpk_conn *conn = to_conn(ep);
	int err;

	if (!conn)
		return;
	rpk_siw_cancel_connect(conn);
	if (!conn->qp) {
		tell_peer(conn);
		return;
	}
	/* iWARP's orderly close needs a working QP. InfiniBand's promises that it has stopped. */
	if (rpk_moves_own_qp(conn)) {
		rpk_lock_handler(conn);
		err = ib_modify_qp(conn->qp, &attr, IB_QP_STATE);
		rpk_unlock_handler(conn);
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
