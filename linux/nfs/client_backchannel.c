// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * NFSv4.1's callbacks, at the client. Each becomes an rpc_rqst for the callback service, which
 * sends the reply through the mount's transport and then frees it. Credits bound their number.
 */
#include "nfs.h"

#include "compat.h"

struct rpn_callback {
	struct rpc_rqst req;
	struct rp_rpc_request *rpc; /* NULL once ended */
	struct work_struct work;
	void *reply; /* the service encodes into a whole page */
};

static struct rpn_callback *to_callback(struct rpc_rqst *req)
{
	return container_of(req, struct rpn_callback, req);
}

/* Off the loop, since this may free the callback, and even the transport. */
static void hand_over(struct work_struct *work)
{
	struct rpc_rqst *req = &container_of(work, struct rpn_callback, work)->req;
	struct rpc_xprt *base = req->rq_xprt;

	xprt_enqueue_bc_request(req);
	xprt_put(base);
}

void rpn_callback_arrived(void *xprt, struct rp_rpc_request *rpc)
{
	struct rpn_callback *callback = kzalloc(sizeof(*callback), GFP_KERNEL);
	void *reply = (void *)__get_free_page(GFP_KERNEL);
	struct rpc_xprt *base = xprt;
	struct rpc_rqst *req;

	if (!callback || !reply || !xprt_get(base)) {
		free_page((unsigned long)reply);
		kfree(callback);
		rp_rpc_discard(rpc);
		xprt_force_disconnect(base); /* so that the server calls again */
		return;
	}
	callback->rpc = rpc;
	callback->reply = reply;
	req = &callback->req;
	req->rq_xprt = base;
	req->rq_xid = cpu_to_be32(rpc->xid);
	__set_bit(RPC_BC_PA_IN_USE, &req->rq_bc_pa_state);
	xdr_buf_init(&req->rq_snd_buf, reply, PAGE_SIZE);
	xdr_buf_init(&req->rq_rcv_buf, (void *)rpc->call, rpc->bytes);
	req->rq_private_buf.len = rpc->bytes;
	INIT_WORK(&callback->work, hand_over);
	queue_work(rpn_wq, &callback->work);
}

static rp_status send_reply(void *context)
{
	struct rpn_callback *callback = context;
	const struct xdr_buf *buf = &callback->req.rq_snd_buf;
	struct rp_rpc_paged_message reply = {};

	if (!rpn_describe(buf, buf->pages, &reply)) {
		rp_rpc_reply_pages(callback->rpc, &reply);
		callback->rpc = NULL;
	}
	return RP_OK;
}

/* A reply can only go to the connection of its call, so it is never worth another try. */
int rpn_callback_reply(struct rpc_rqst *req)
{
	rp_loop_call(to_rpn_xprt(req->rq_xprt)->loop, send_reply, to_callback(req));
	return 0;
}

static rp_status discard(void *rpc)
{
	rp_rpc_discard(rpc);
	return RP_OK;
}

void rpn_callback_free(struct rpc_rqst *req)
{
	struct rpn_callback *callback = to_callback(req);
	struct rpc_xprt *base = req->rq_xprt;

	if (callback->rpc)
		rp_loop_call(to_rpn_xprt(base)->loop, discard, callback->rpc);
	free_page((unsigned long)callback->reply);
	kfree(callback);
	xprt_put(base);
}
