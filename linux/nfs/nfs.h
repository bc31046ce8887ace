// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the parts of rdmaport_nfs.ko share. module.c says how they fit. */
#ifndef RDMAPORT_NFS_MODULE_H
#define RDMAPORT_NFS_MODULE_H

#undef pr_fmt
#define pr_fmt(format) KBUILD_MODNAME ": " format

#include <linux/module.h>
#include <linux/sizes.h>
#include <linux/sunrpc/clnt.h>
#include <linux/sunrpc/svc_xprt.h>
#include <linux/sunrpc/xprt.h>

#include "rdmaport/linux.h"
#include "rdmaport/os.h"
#include "rdmaport/rpc.h"

enum {
	RPN_MAX_PAYLOAD = SZ_1M,
	RPN_CALLBACK_SLOTS = 8,
};

/* For what may not run on a loop. It is drained before the module goes. */
extern struct workqueue_struct *rpn_wq;

/* A transport that makes calls: a mount's, or knfsd's for its callbacks. */
struct rpn_xprt {
	struct rpc_xprt base;
	struct rp_loop *loop;
	struct rp_rpc_conn **conn; /* read on the loop, and NULL there while disconnected */
	char port[8], hex_port[8], hex_addr[40];
	/* For mountstats. Written on the loop. */
	u64 placed_bytes, copied_bytes, bad_replies;
};

static inline struct rpn_xprt *to_rpn_xprt(struct rpc_xprt *base)
{
	return container_of(base, struct rpn_xprt, base);
}

/* xprt.c. The transport starts a block of `bytes`, and pins the module. */
struct rpn_xprt *rpn_xprt_create(struct xprt_create *args, size_t bytes, unsigned int slots);
void rpn_xprt_destroy(struct rpc_xprt *base);
void rpn_xprt_set_port(struct rpc_xprt *base, unsigned short port);
void rpn_xprt_print_stats(struct rpc_xprt *base, struct seq_file *seq);

/* call.c */
struct rpc_rqst *rpn_slot_create(void);
int rpn_call_send(struct rpc_rqst *req);
void rpn_call_wait(struct rpc_task *task);
int rpn_call_alloc(struct rpc_task *task);
void rpn_call_free(struct rpc_task *task);

#define RPN_CALL_OPS                                                                             \
	.reserve_xprt = xprt_reserve_xprt, .release_xprt = xprt_release_xprt,                    \
	.alloc_slot = xprt_alloc_slot, .free_slot = xprt_free_slot, .buf_alloc = rpn_call_alloc, \
	.buf_free = rpn_call_free, .wait_for_reply_request = rpn_call_wait,                      \
	.print_stats = rpn_xprt_print_stats

/* `pages` stands for those of `buf`. Leaves the items alone. */
static inline int rpn_describe(const struct xdr_buf *buf, struct page *const *pages,
			       struct rp_rpc_paged_message *message)
{
	message->size = sizeof(*message);
	message->head = buf->head->iov_base;
	message->head_bytes = buf->head->iov_len;
	message->tail = buf->tail->iov_base;
	message->tail_bytes = buf->tail->iov_len;
	if (buf->page_len &&
	    rp_pages_from_page_array(&message->pages, pages, buf->page_base, buf->page_len))
		return -EIO;
	return 0;
}

/* client.c and client_backchannel.c */
extern struct xprt_class rpn_client_class;
void rpn_callback_arrived(void *xprt, struct rp_rpc_request *request);
int rpn_callback_reply(struct rpc_rqst *req);
void rpn_callback_free(struct rpc_rqst *req);

/* A client's connection to knfsd. */
struct rpn_conn {
	struct svc_xprt base;
	struct svc_xprt *listener; /* held, since it owns the loop */
	struct rp_loop *loop;
	struct rp_rpc_conn *rpc; /* on the loop; NULL once closed */
	struct list_head on_loop; /* until then */
	struct list_head backlog; /* until a thread accepts it, under the listener's lock */
	spinlock_t lock; /* for `requests` and XPT_DATA */
	struct list_head requests; /* that wait for a thread */
};

static inline struct rpn_conn *to_rpn_conn(struct svc_xprt *base)
{
	return container_of(base, struct rpn_conn, base);
}

/* server.c and server_backchannel.c */
extern struct svc_xprt_class rpn_server_class;
extern struct xprt_class rpn_server_backchannel_class;

/* request.c. The first three run on the loop; the others are svc_xprt_ops. */
bool rpn_request_place(void *conn, struct rp_rpc_request *rpc, struct rp_pages *pages);
void rpn_request_arrived(void *conn, struct rp_rpc_request *rpc);
void rpn_requests_discard(struct rpn_conn *conn);
int rpn_request_receive(struct svc_rqst *rqstp);
void rpn_request_trust(struct svc_rqst *rqstp);
int rpn_request_mark_payload(struct svc_rqst *rqstp, unsigned int offset, unsigned int bytes);
int rpn_request_reply(struct svc_rqst *rqstp);
void rpn_request_drop(struct svc_xprt *base, void *context);

#endif
