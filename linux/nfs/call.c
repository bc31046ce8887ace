// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * One of sunrpc's requests as an rp_rpc_paged_call.
 *
 * While `is_lent`, the library and the device may use the request's buffers and pages. sunrpc
 * reuses them in two places: it encodes again after a wait for the reply, and it frees in
 * buf_free. Both first take the call back.
 */
#include "nfs.h"

struct rpn_call {
	struct rpc_rqst req; /* first, since xprt_free() frees it; sunrpc clears only this much */
	struct rp_rpc_paged_call paged;
	struct rp_task start;
	bool is_lent;
	int error; /* of the latest transmission, for its task */
	u32 buffer[SZ_2K /
		   4]; /* holds most calls and their replies, so write-back allocates none */
};

static struct rpn_call *to_call(struct rpc_rqst *req)
{
	return container_of(req, struct rpn_call, req);
}

/* Returns the length of the whole reply, with its placed data. */
static int store_reply(struct rpc_rqst *req, const struct rp_rpc_message *reply)
{
	struct rpn_xprt *xprt = to_rpn_xprt(req->rq_xprt);
	struct xdr_buf *buf = &req->rq_rcv_buf;

	if (!reply->item_bytes) {
		xprt->copied_bytes += reply->head_bytes;
		if (write_bytes_to_xdr_buf(buf, 0, (void *)reply->head, reply->head_bytes))
			return -EIO;
		return reply->head_bytes;
	}
	/*
	 * The head's length was a guess. With the true one the decoder finds the data in place.
	 * The head may grow over the tail, since nothing follows a READ's data.
	 */
	if (reply->head_bytes > req->rq_rcvsize)
		return -EIO;
	memcpy(buf->head->iov_base, reply->head, reply->head_bytes);
	buf->buflen += reply->head_bytes - buf->head->iov_len;
	buf->head->iov_len = reply->head_bytes;
	req->rq_private_buf.buflen = buf->buflen;
	req->rq_private_buf.head->iov_len = buf->head->iov_len;
	xprt->placed_bytes += reply->item_bytes;
	return reply->head_bytes + xdr_align_size(reply->item_bytes);
}

/* 0 if the call was taken back or its connection has ended, when sunrpc needs no telling. */
static int error_of(struct rpn_xprt *xprt, rp_status status)
{
	struct rp_rpc_info info = { .size = sizeof(info) };

	if (status == RP_E_CANCELED || rp_rpc_query(*xprt->conn, &info) || !info.is_connected)
		return 0;
	switch (status) {
	case RP_E_CHUNK:
	case RP_E_VERSION:
	case RP_E_PROTOCOL:
	case RP_E_INVALID:
	case RP_E_TOO_BIG:
		return -EIO;
	default:
		return -ENOBUFS; /* sunrpc tries again after a pause */
	}
}

static void call_done(struct rp_rpc_call *done)
{
	struct rpn_call *call = done->context;
	struct rpc_rqst *req = &call->req;
	struct rpc_xprt *base = req->rq_xprt;
	int result = done->status ? error_of(to_rpn_xprt(base), done->status) : 0;
	bool is_wanted = false;

	if (!done->status || result) {
		spin_lock(&base->queue_lock);
		is_wanted = xprt_lookup_rqst(base, req->rq_xid) == req;
		if (is_wanted)
			xprt_pin_rqst(req);
		spin_unlock(&base->queue_lock);
	}
	if (is_wanted && !result)
		result = store_reply(req, &done->reply);
	to_rpn_xprt(base)->bad_replies += result == -EIO;

	spin_lock(&base->queue_lock);
	call->error = min(result, 0);
	/* Pairs with is_lent(). Unless it is pinned, the slot may be reused from here on. */
	smp_store_release(&call->is_lent, false);
	if (is_wanted) {
		if (result > 0)
			xprt_complete_rqst(req->rq_task, result);
		else
			rpc_wake_up_queued_task(&base->pending, req->rq_task);
		xprt_unpin_rqst(req);
	}
	spin_unlock(&base->queue_lock);
}

static void start_call(void *context)
{
	struct rpn_call *call = context;
	struct rp_rpc_conn *conn = *to_rpn_xprt(call->req.rq_xprt)->conn;
	rp_status status = conn ? rp_rpc_send_pages(conn, &call->paged) : RP_E_CANCELED;

	if (status) {
		call->paged.call.status = status;
		call_done(&call->paged.call);
	}
}

struct rpc_rqst *rpn_slot_create(void)
{
	struct rpn_call *call = kzalloc(sizeof(*call), GFP_KERNEL);

	if (!call)
		return NULL;
	rp_task_init(&call->start, start_call, call);
	return &call->req;
}

/* NFSv3's GETACL leaves the pages of its reply to the transport, and frees them itself. */
static int fill_sparse_pages(struct xdr_buf *buf)
{
	for (unsigned int i = buf->page_base >> PAGE_SHIFT;
	     i < DIV_ROUND_UP(buf->page_base + buf->page_len, PAGE_SIZE); i++) {
		if (!buf->pages[i])
			buf->pages[i] = alloc_page(GFP_NOIO | __GFP_NOWARN);
		if (!buf->pages[i])
			return -ENOBUFS;
	}
	return 0;
}

int rpn_call_send(struct rpc_rqst *req)
{
	/* RPCSEC_GSS with integrity or privacy wraps the data, which then has no place of its own.
	 */
	bool may_place = !test_bit(RPCAUTH_AUTH_DATATOUCH, &req->rq_cred->cr_auth->au_flags);
	struct xdr_buf *out = &req->rq_snd_buf, *in = &req->rq_rcv_buf;
	struct rpn_call *call = to_call(req);
	struct rp_rpc_paged_call *paged = &call->paged;

	if (!xprt_connected(req->rq_xprt))
		return -ENOTCONN;
	if ((in->flags & XDRBUF_SPARSE_PAGES) && fill_sparse_pages(in))
		return -ENOBUFS;

	memset(paged, 0, sizeof(*paged));
	paged->call.done = call_done;
	paged->call.context = call;
	paged->call.timeout_ns = RP_FOREVER;
	if (rpn_describe(out, out->pages, &paged->message))
		return -EIO;
	if (may_place && (out->flags & XDRBUF_WRITE)) {
		paged->message.items[0] = (struct rp_rpc_item){ out->head->iov_len, out->page_len };
		paged->message.item_count = 1;
	}
	paged->call.max_reply_bytes = in->head->iov_len + in->tail->iov_len;
	if (may_place && (in->flags & XDRBUF_READ) && in->page_len) {
		paged->call.max_result_bytes = in->page_len;
		if (rp_pages_from_page_array(&paged->result, in->pages, in->page_base,
					     in->page_len))
			return -EIO;
	} else {
		paged->call.max_reply_bytes += in->page_len;
	}

	req->rq_xtime = ktime_get();
	req->rq_xmit_bytes_sent += out->len;
	call->error = 0;
	call->is_lent = true;
	rp_loop_enter(to_rpn_xprt(req->rq_xprt)->loop, &call->start);
	return 0;
}

static bool is_lent(struct rpn_call *call)
{
	/* Pairs with call_done(). */
	return smp_load_acquire(&call->is_lent);
}

static void take_back(struct rpn_call *call)
{
	if (is_lent(call))
		WARN_ON_ONCE(rp_rpc_cancel_wait(to_rpn_xprt(call->req.rq_xprt)->loop,
						&call->paged.call));
}

/* Runs in the task, whatever ended its wait. */
static void woken(struct rpc_task *task)
{
	struct rpc_rqst *req = task->tk_rqstp;
	struct rpc_xprt *base = req->rq_xprt;
	struct rpn_call *call = to_call(req);
	unsigned int cookie = READ_ONCE(base->connect_cookie);

	/* A call keeps its credit until it is answered, so only a new connection may repeat it. */
	if (is_lent(call) && req->rq_connect_cookie == cookie && !READ_ONCE(task->tk_rpc_status) &&
	    !base->bc_xprt)
		xprt_force_disconnect(base);
	take_back(call);

	if (call->error) {
		task->tk_status = call->error;
		req->rq_connect_cookie =
			cookie - 1; /* or NFSv4 would wait on, and not send again */
	} else if (task->tk_status == -ETIMEDOUT && READ_ONCE(req->rq_reply_bytes_recvd)) {
		task->tk_status = 0;
	}
}

/* Under queue_lock. */
void rpn_call_wait(struct rpc_task *task)
{
	struct rpc_rqst *req = task->tk_rqstp;
	unsigned long due = jiffies + req->rq_timeout;

	if (time_after(due, req->rq_majortimeo))
		due = req->rq_majortimeo;
	rpc_sleep_on_timeout(&req->rq_xprt->pending, task, woken, due);
	if (to_call(req)->error)
		rpc_wake_up_queued_task(&req->rq_xprt->pending, task);
}

int rpn_call_alloc(struct rpc_task *task)
{
	struct rpc_rqst *req = task->tk_rqstp;
	struct rpn_call *call = to_call(req);
	size_t bytes = req->rq_callsize + req->rq_rcvsize;

	req->rq_buffer =
		bytes <= sizeof(call->buffer) ? call->buffer : kmalloc(bytes, rpc_task_gfp_mask());
	if (!req->rq_buffer)
		return -ENOMEM;
	req->rq_rbuffer = req->rq_buffer + req->rq_callsize;
	return 0;
}

void rpn_call_free(struct rpc_task *task)
{
	struct rpn_call *call = to_call(task->tk_rqstp);

	take_back(call);
	call->error = 0;
	if (call->req.rq_buffer != call->buffer)
		kfree(call->req.rq_buffer);
}
