// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Connecting and accepting. Slow calls, but for rpk_confirm_reply(). events.c has the outcomes.
 *
 * On InfiniBand and RoCE, rdma_cm would give our QP the RNR retry count from the peer's message,
 * and that cannot be changed afterwards. So it is not told of a reliable QP there, and we make the
 * transitions ourselves. The id's handler lock orders them.
 */
#include "glue.h"

/* `accept` has the depths of a passive side; an active side's are known to ib_cm. */
int rpk_move_qp(struct rpk_conn *conn, enum ib_qp_state state, const struct rdma_conn_param *accept)
{
	struct ib_qp_attr attr = { .qp_state = state };
	int mask, err;

	if (conn->service.cm) {
		err = ib_cm_init_qp_attr(conn->service.cm, &attr, &mask);
		attr.rq_psn = conn->service.psn; /* which ib_cm learns only with our reply */
	} else {
		err = rdma_init_qp_attr(conn->id, &attr, &mask);
	}
	if (err)
		return err;
	attr.min_rnr_timer = conn->retry.rnr_pause;
	rpl_set_retries(&conn->device->adapter->quirks, &conn->retry, &attr.retry_cnt,
			&attr.timeout);
	attr.rnr_retry = conn->rnr_retry ? RPL_RNR_RETRY_FOREVER : 0;
	if (accept) {
		attr.max_dest_rd_atomic = accept->responder_resources;
		attr.max_rd_atomic = accept->initiator_depth;
	}
	return ib_modify_qp(conn->qp, &attr, mask);
}

int rpk_start_qp(struct rpk_conn *conn, const struct rdma_conn_param *accept)
{
	/* INIT again, since the access flags follow from the handshake. */
	int err = rpk_move_qp(conn, IB_QPS_INIT, accept) ?: rpk_move_qp(conn, IB_QPS_RTR, accept);

	return err ?: rpk_move_qp(conn, IB_QPS_RTS, accept);
}

/* In the id's handler. Sends the handshake's last message. */
int rpk_confirm_reply(struct rpk_conn *conn)
{
	return rpk_start_qp(conn, NULL) ?: rdma_accept(conn->id, NULL);
}

struct rdma_conn_param rpk_handshake_param(const struct rpk_conn *conn,
					   const struct os_hello *hello)
{
	return (struct rdma_conn_param){
		.private_data = hello->private_data,
		.private_data_len = hello->private_data_bytes,
		.responder_resources = hello->responder_resources,
		.initiator_depth = hello->initiator_depth,
		.retry_count = rpl_retry_count(&conn->retry),
		.rnr_retry_count = RPL_RNR_RETRY_FOREVER,
		.srq = !!conn->qp->srq,
		.qp_num = conn->qp->qp_num,
	};
}

rp_status rpk_shake_hands(struct rpk_conn *conn, const struct os_hello *hello)
{
	struct rdma_conn_param param = rpk_handshake_param(conn, hello);
	int err = 0;

	rdma_lock_handler(conn->id);
	if (conn->passive && rpk_moves_own_qp(conn))
		err = rpk_start_qp(conn, &param);
	if (!err) {
		WRITE_ONCE(conn->handshake, RPL_HANDSHAKE_PENDING);
		if (conn->passive)
			err = rdma_accept(conn->id, &param); /* which rejects if it fails */
		else
			err = rdma_connect_locked(conn->id, &param);
		if (err)
			WRITE_ONCE(conn->handshake, RPL_HANDSHAKE_OVER);
	}
	rdma_unlock_handler(conn->id);
	/* The core checked the arguments, so the id has left the state for this call. */
	return err == -EINVAL ? RP_E_CONNECTION_LOST : rpk_status(err);
}
