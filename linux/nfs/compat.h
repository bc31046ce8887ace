// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The newest sunrpc's ways, on kernels that lack them. Each HAVE_* is a probe in compat/. */
#ifndef RDMAPORT_NFS_COMPAT_H
#define RDMAPORT_NFS_COMPAT_H

#include <linux/sunrpc/bc_xprt.h>
#include <linux/sunrpc/svc.h>

#if defined(CONFIG_SUNRPC_BACKCHANNEL) && !HAVE_XPRT_ENQUEUE_BC_REQUEST
/* Takes a reference to the transport, and frees the request if no service wants it. */
static inline void xprt_enqueue_bc_request(struct rpc_rqst *req)
{
	struct rpc_xprt *xprt = xprt_get(req->rq_xprt);
	struct svc_serv *serv = READ_ONCE(xprt->bc_serv);

	if (!serv) {
		xprt->ops->bc_free_rqst(req);
		return;
	}
#if HAVE_SV_CB_LOCK
	spin_lock(&serv->sv_cb_lock);
	list_add_tail(&req->rq_bc_list, &serv->sv_cb_list);
	spin_unlock(&serv->sv_cb_lock);
	wake_up(&serv->sv_cb_waitq);
#else
	lwq_enqueue(&req->rq_bc_list, &serv->sv_cb_list);
	svc_pool_wake_idle_thread(serv->sv_pools);
#endif
}
#endif

/* Where call and reply share rq_pages, the reply's pages follow the first `count`. */
static inline void rpn_claim_call_pages(struct svc_rqst *rqstp, unsigned int count)
{
#if !HAVE_RQ_PAGES_NFREE
	rqstp->rq_respages = rqstp->rq_pages + count;
	rqstp->rq_next_page = rqstp->rq_respages;
#endif
}

#endif
