// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Connecting and accepting. Slow calls, but for rpk_confirm_reply(). cm.c has the outcomes.
 *
 * On InfiniBand and RoCE, rdma_cm would give our QP the RNR retry count from the peer's message,
 * and that cannot be changed afterwards. So it is not told of a reliable QP there, and we make the
 * transitions ourselves. The id's handler lock orders them.
 */
#include <linux/kthread.h>
#include <linux/sched/task.h>

#include "provider.h"

#define INFINITE_RNR_RETRIES 7
#define MAX_RETRIES 7

/* `accept` has the depths of a passive side; an active side's are known to ib_cm. */
static int move_qp(struct rpk_conn *conn, enum ib_qp_state state,
		   const struct rdma_conn_param *accept)
{
	struct ib_qp_attr attr = { .qp_state = state };
	int mask, err;

	err = rdma_init_qp_attr(conn->id, &attr, &mask);
	if (err)
		return err;
	attr.rnr_retry = conn->rnr_retry ? INFINITE_RNR_RETRIES : 0;
	if (accept) {
		attr.max_dest_rd_atomic = accept->responder_resources;
		attr.max_rd_atomic = accept->initiator_depth;
	}
	return ib_modify_qp(conn->qp, &attr, mask);
}

int rpk_init_qp(struct rpk_conn *conn)
{
	return move_qp(conn, IB_QPS_INIT, NULL);
}

static int start_qp(struct rpk_conn *conn, const struct rdma_conn_param *accept)
{
	/* INIT again, since the access flags follow from the handshake. */
	return move_qp(conn, IB_QPS_INIT, accept) ?: move_qp(conn, IB_QPS_RTR, accept) ?:
						     move_qp(conn, IB_QPS_RTS, accept);
}

/* In the id's handler. Sends the handshake's last message. */
int rpk_confirm_reply(struct rpk_conn *conn)
{
	return start_qp(conn, NULL) ?: rdma_accept(conn->id, NULL);
}

static int accept_locked(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	struct rpk_conn *conn = id->context;
	int err = rpk_moves_own_qp(conn) ? start_qp(conn, param) : 0;

	if (err)
		return err;
	/* A failed rdma_accept() rejects. */
	conn->accepted = true;
	return rdma_accept(id, param);
}

static rp_status shake_hands(struct rpk_conn *conn, const struct os_hello *hello)
{
	struct rdma_conn_param param = {
		.private_data = hello->private_data,
		.private_data_len = hello->private_data_bytes,
		.responder_resources = hello->responder_resources,
		.initiator_depth = hello->initiator_depth,
		.retry_count = MAX_RETRIES,
		/* For the peer's Sends, since not every stack can choose its own. */
		.rnr_retry_count = INFINITE_RNR_RETRIES,
		.srq = !!conn->qp->srq,
		.qp_num = conn->qp->qp_num,
	};
	int err;

	/* The default makes a sender wait 655 ms for each receive that was late. */
	if (rpk_moves_own_qp(conn))
		rdma_set_min_rnr_timer(conn->id, IB_RNR_TIMER_001_28);
	rdma_lock_handler(conn->id);
	WRITE_ONCE(conn->handshaking, true);
	if (conn->passive)
		err = accept_locked(conn->id, &param);
	else
		err = rdma_connect_locked(conn->id, &param);
	if (err)
		WRITE_ONCE(conn->handshaking, false);
	rdma_unlock_handler(conn->id);
	/* The core checked the arguments, so the id has left the state for this call. */
	return err == -EINVAL ? RP_E_CONNECTION_LOST : rpk_status(err);
}

static int connect_in_thread(void *context)
{
	struct rpk_conn *conn = context;
	unsigned int scope = memalloc_noio_save();
	rp_status status = shake_hands(conn, &conn->request.hello);

	memalloc_noio_restore(scope);
	spin_lock_irq(&conn->lock);
	if (status)
		rpk_conn_end(conn, status);
	spin_unlock_irq(&conn->lock);
	return 0;
}

rp_status rpk_ep_connect(struct os_ep *ep, const struct os_hello *hello)
{
	struct rpk_conn *conn = to_conn(ep);
	struct task_struct *thread;

	if (!conn->device->adapter->quirks.connect_blocks)
		return shake_hands(conn, hello);
	/* A silent host would hold the worker for minutes. A thread's wait can be interrupted. */
	conn->request.hello = *hello;
	thread = kthread_create(connect_in_thread, conn, "rdmaport_connect");
	if (IS_ERR(thread))
		return RP_E_NO_MEMORY;
	conn->connector = get_task_struct(thread);
	wake_up_process(thread);
	return RP_OK;
}

/* Afterwards rdma_connect() has returned, or will never be called. */
void rpk_cancel_connect(struct rpk_conn *conn)
{
	if (!conn->connector)
		return;
	kthread_stop(conn->connector);
	put_task_struct(conn->connector);
	conn->connector = NULL;
}

rp_status rpk_ep_accept(struct os_ep *ep, const struct os_hello *hello)
{
	rp_status status = shake_hands(to_conn(ep), hello);

	/* Nothing answers a SIDR reply. */
	if (!status && ep->is_datagram)
		core_ep_established(ep, NULL);
	return status;
}
