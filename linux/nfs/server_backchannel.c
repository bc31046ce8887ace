// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * knfsd's transport for NFSv4.1's callbacks, on a connection that the client made.
 *
 * It never connects. knfsd holds the connection, and so its loop, for as long as it has callbacks.
 */
#include "nfs.h"

static const struct rpc_xprt_ops backchannel_ops = {
	RPN_CALL_OPS,
	.send_request = rpn_call_send,
	.close = xprt_disconnect_done,
	.destroy = rpn_xprt_destroy,
	.inject_disconnect = xprt_force_disconnect,
};

static struct rpc_xprt *backchannel_setup(struct xprt_create *args)
{
	struct rpn_xprt *xprt = rpn_xprt_create(args, sizeof(*xprt), RPN_CALLBACK_SLOTS);
	struct rpn_conn *conn = to_rpn_conn(args->bc_xprt);
	struct rpc_xprt *base;

	if (IS_ERR(xprt))
		return ERR_CAST(xprt);
	xprt->loop = conn->loop;
	xprt->conn = &conn->rpc;
	base = &xprt->base;
	base->ops = &backchannel_ops;
	base->xprt_class = &rpn_server_backchannel_class;
	base->prot = XPRT_TRANSPORT_BC_RDMA;
	base->max_payload = PAGE_SIZE;
	base->bc_xprt = &conn->base;
	xprt_set_bound(base);
	conn->base.xpt_bc_xprt = xprt_get(base); /* svc_xprt_put() drops this one */
	/* Pairs with svc_delete_xprt(), which closes only a backchannel that it sees. */
	xprt_set_connected(base);
	smp_mb();
	if (test_bit(XPT_DEAD, &conn->base.xpt_flags))
		xprt_clear_connected(base);
	return base;
}

struct xprt_class rpn_server_backchannel_class = {
	.list = LIST_HEAD_INIT(rpn_server_backchannel_class.list),
	.ident = XPRT_TRANSPORT_BC_RDMA,
	.setup = backchannel_setup,
	.owner = THIS_MODULE,
	.name = "rdma backchannel (rdmaport)",
	.netid = { "" },
};
