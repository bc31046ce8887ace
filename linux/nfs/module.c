// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * rdmaport_nfs.ko: sunrpc's "rdma" transports, on rdmaport/rpc.h.
 *
 *   NFS client -- client.c, call.c --------------------- request.c, server.c -- knfsd
 *   callback service -- client_backchannel.c -- call.c, server_backchannel.c -- knfsd
 *
 * How it works. An xdr_buf is a head, pages and a tail, and so is an rp_rpc_paged_message. The
 * library has the wire: credits, chunks and keys. sunrpc keeps the policy: when to connect, time
 * out and send again. So each of its connections is a new rp_rpc_conn, which never redials.
 *
 * Who runs it. A mount's transport has a loop, and a listener has several. sunrpc's threads enter
 * a loop to send, and the loop's callbacks wake them as a socket's would. A callback never waits
 * for sunrpc, and never drops a reference whose release could.
 *
 * Who owns what. A call's memory is sunrpc's, and is taken back from the library before sunrpc
 * encodes it again or frees it. A request of knfsd's holds its pages until the device has let go.
 * Each transport pins the module, and each loop its network namespace.
 */
#include "nfs.h"

struct workqueue_struct *rpn_wq;

static int __init rpn_init(void)
{
	int err;

	rpn_wq = alloc_workqueue("rdmaport_nfs", WQ_UNBOUND, 0);
	if (!rpn_wq)
		return -ENOMEM;
	err = xprt_register_transport(&rpn_client_class);
	if (err)
		goto destroy_wq;
	err = xprt_register_transport(&rpn_server_backchannel_class);
	if (err)
		goto unregister_client;
	err = svc_reg_xprt_class(&rpn_server_class);
	if (!err)
		return 0;

	xprt_unregister_transport(&rpn_server_backchannel_class);
unregister_client:
	xprt_unregister_transport(&rpn_client_class);
destroy_wq:
	destroy_workqueue(rpn_wq);
	if (err != -EEXIST)
		return err;
	pr_err("rpcrdma already gives NFS its rdma transport. Unmount what uses it, stop nfsd, run 'modprobe -r rpcrdma', and load this module again\n");
	/* To modprobe, EEXIST would mean that this module is loaded. */
	return -EBUSY;
}

static void __exit rpn_exit(void)
{
	svc_unreg_xprt_class(&rpn_server_class);
	xprt_unregister_transport(&rpn_server_backchannel_class);
	xprt_unregister_transport(&rpn_client_class);
	destroy_workqueue(rpn_wq);
}

module_init(rpn_init);
module_exit(rpn_exit);

MODULE_DESCRIPTION("NFS over RDMA on rdmaport, in place of rpcrdma");
MODULE_LICENSE("Dual MIT/GPL");
