// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * A client's call, from the loop to one of knfsd's threads and back.
 *
 * A WRITE's data is read into pages of the request's own, which the thread decodes in place. The
 * rest of a call is copied into the thread's pages, where TCP would have put it. The reply is sent
 * from the thread's pages, which for a READ are the page cache's. The request holds them all until
 * the library releases it, and so needs neither the thread nor the connection for that long.
 */
#include "nfs.h"

#include <linux/mm.h>

#include "compat.h"

struct rpn_held_pages {
	struct page **array;
	unsigned int count;
};

struct rpn_request {
	struct list_head node;
	struct rp_rpc_request *rpc;
	struct rp_task end;
	struct rp_rpc_paged_message reply; /* without a size, there is none */
	struct rpn_held_pages item_pages, reply_pages;
};

static void put_pages(struct rpn_held_pages *pages)
{
	if (pages->count)
		release_pages(pages->array, pages->count);
	kfree(pages->array);
	*pages = (struct rpn_held_pages){};
}

static void released(void *context)
{
	struct rpn_request *request = context;

	put_pages(&request->item_pages);
	put_pages(&request->reply_pages);
	kfree(request);
}

static void end(void *context)
{
	struct rpn_request *request = context;

	if (request->reply.size)
		rp_rpc_reply_pages(request->rpc, &request->reply);
	else
		rp_rpc_discard(request->rpc);
}

static struct rpn_request *adopt(struct rp_rpc_request *rpc)
{
	struct rpn_request *request = rpc->context;

	if (request)
		return request;
	request = kzalloc(sizeof(*request), GFP_KERNEL);
	if (!request)
		return NULL;
	request->rpc = rpc;
	rp_task_init(&request->end, end, request);
	rpc->context = request;
	rpc->released = released;
	return request;
}

static bool suits_server(const struct rpn_conn *conn, const struct rp_rpc_request *rpc)
{
	return rpc->bytes + xdr_align_size(rpc->item.bytes) <= conn->base.xpt_server->sv_max_mesg;
}

/* Without pages, the library reads the call into a buffer of its own. */
bool rpn_request_place(void *conn, struct rp_rpc_request *rpc, struct rp_pages *pages)
{
	unsigned int count = DIV_ROUND_UP(rpc->item.bytes, PAGE_SIZE);
	unsigned int used = offset_in_page(rpc->item.bytes);
	struct rpn_request *request = adopt(rpc);
	struct rpn_held_pages *held;

	if (!request || !suits_server(conn, rpc) || rpc->bytes > PAGE_SIZE)
		return false;
	held = &request->item_pages;
	held->array = kmalloc_array(count + 1, sizeof(*held->array), GFP_KERNEL | __GFP_NOWARN);
	for (; held->array && held->count < count; held->count++) {
		held->array[held->count] = alloc_page(GFP_KERNEL | __GFP_NOWARN);
		if (!held->array[held->count])
			break;
	}
	if (!held->array || held->count < count ||
	    rp_pages_from_page_array(pages, held->array, 0, rpc->item.bytes)) {
		put_pages(held);
		return false;
	}
	/* The pad. Also, a WRITE that claims the call's tail as data makes knfsd read on from here.
	 */
	if (used)
		memset(page_address(held->array[count - 1]) + used, 0, PAGE_SIZE - used);
	held->array[count] = ZERO_PAGE(0);
	return true;
}

void rpn_request_arrived(void *context, struct rp_rpc_request *rpc)
{
	struct rpn_request *request = adopt(rpc);
	struct rpn_conn *conn = context;

	if (!suits_server(conn, rpc)) {
		rp_rpc_refuse(rpc);
	} else if (!request) {
		rp_rpc_discard(rpc);
		svc_xprt_deferred_close(&conn->base);
	} else {
		spin_lock(&conn->lock);
		list_add_tail(&request->node, &conn->requests);
		set_bit(XPT_DATA, &conn->base.xpt_flags);
		spin_unlock(&conn->lock);
		svc_xprt_enqueue(&conn->base);
	}
}

static struct rpn_request *take_request(struct rpn_conn *conn)
{
	struct rpn_request *request;

	spin_lock(&conn->lock);
	request = list_first_entry_or_null(&conn->requests, struct rpn_request, node);
	if (request)
		list_del(&request->node);
	if (list_empty(&conn->requests))
		clear_bit(XPT_DATA, &conn->base.xpt_flags);
	spin_unlock(&conn->lock);
	return request;
}

void rpn_requests_discard(struct rpn_conn *conn)
{
	struct rpn_request *request;

	while ((request = take_request(conn)))
		rp_rpc_discard(request->rpc);
}

/* RDMA has no reserved ports, so a "secure" export takes every client, as it does with rpcrdma. */
void rpn_request_trust(struct svc_rqst *rqstp)
{
	set_bit(RQ_SECURE, &rqstp->rq_flags);
}

int rpn_request_receive(struct svc_rqst *rqstp)
{
	struct rpn_request *request = take_request(to_rpn_conn(rqstp->rq_xprt));
	struct xdr_buf *arg = &rqstp->rq_arg;
	const struct rp_rpc_request *rpc;

	svc_xprt_received(rqstp->rq_xprt);
	rqstp->rq_xprt_ctxt = request;
	if (!request)
		return 0;
	rpc = request->rpc;
	if (write_bytes_to_xdr_buf(arg, 0, (void *)rpc->call, rpc->bytes))
		return 0;
	rpn_claim_call_pages(rqstp, DIV_ROUND_UP(rpc->bytes, PAGE_SIZE));

	if (rpc->item.bytes) {
		arg->head->iov_len = rpc->item.offset;
		arg->pages = request->item_pages.array;
		arg->page_len = xdr_align_size(rpc->item.bytes);
		arg->tail->iov_base = arg->head->iov_base + rpc->item.offset;
		arg->tail->iov_len = rpc->bytes - rpc->item.offset;
	} else {
		arg->head->iov_len = min_t(size_t, rpc->bytes, PAGE_SIZE);
		arg->page_len = rpc->bytes - arg->head->iov_len;
		*arg->tail = (struct kvec){};
	}
	arg->len = arg->head->iov_len + arg->page_len + arg->tail->iov_len;
	arg->buflen = arg->len;

	rqstp->rq_prot = IPPROTO_MAX; /* neither TCP nor UDP */
	svc_xprt_copy_addrs(rqstp, rqstp->rq_xprt);
	clear_bit(RQ_LOCAL, &rqstp->rq_flags);
	rpn_request_trust(rqstp);
	return arg->len;
}

int rpn_request_mark_payload(struct svc_rqst *rqstp, unsigned int offset, unsigned int bytes)
{
	struct rpn_request *request = rqstp->rq_xprt_ctxt;
	struct rp_rpc_paged_message *reply = &request->reply;

	if (reply->item_count < RP_RPC_MAX_ITEMS)
		reply->items[reply->item_count++] = (struct rp_rpc_item){ offset, bytes };
	return 0;
}

static void hold_page(struct rpn_held_pages *held, struct page *page)
{
	get_page(page);
	held->array[held->count++] = page;
}

static int hold_reply(struct rpn_request *request, const struct xdr_buf *res)
{
	unsigned int count =
		res->page_len ? DIV_ROUND_UP(res->page_base + res->page_len, PAGE_SIZE) : 0;
	struct rpn_held_pages *held = &request->reply_pages;
	struct rp_rpc_paged_message *reply = &request->reply;

	held->array = kmalloc_array(count + 2, sizeof(*held->array), GFP_KERNEL);
	if (!held->array)
		return -ENOMEM;
	while (held->count < count)
		hold_page(held, res->pages[held->count]);
	hold_page(held, virt_to_page(res->head->iov_base));
	if (res->tail->iov_len)
		hold_page(held, virt_to_page(res->tail->iov_base));
	/* An operation that fails after marking its payload cuts that off again. */
	while (reply->item_count && reply->items[reply->item_count - 1].offset +
						    reply->items[reply->item_count - 1].bytes >
					    res->len)
		reply->item_count--;
	return rpn_describe(res, held->array, reply);
}

int rpn_request_reply(struct svc_rqst *rqstp)
{
	struct rpn_request *request = rqstp->rq_xprt_ctxt;
	int err = hold_reply(request, &rqstp->rq_res);

	if (err)
		return err;
	rqstp->rq_xprt_ctxt = NULL;
	rp_loop_enter(to_rpn_conn(rqstp->rq_xprt)->loop, &request->end);
	return 0;
}

/*
 * knfsd drops a call that it is still running for an earlier connection, and counts on a resend.
 * The call would keep its credit until the client timed out, so end the connection now.
 */
void rpn_request_drop(struct svc_xprt *base, void *context)
{
	struct rpn_request *request = context;

	if (!request)
		return;
	request->reply.size = 0;
	rp_loop_post(to_rpn_conn(base)->loop, &request->end);
	svc_xprt_deferred_close(base);
}
