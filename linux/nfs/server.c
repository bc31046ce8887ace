// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * knfsd's listener and its connections.
 *
 * The library accepts a connection by itself, so it is up, and may have requests, before a thread
 * takes it from the backlog. A listener owns the loops, and each connection holds its listener.
 */
#include "nfs.h"

#include <linux/ipv6.h>
#include <linux/sunrpc/addr.h>

enum {
	MAX_LOOPS = 8
};

/* One loop's part of a listener. */
struct rpn_share {
	struct rpn_listener *listener;
	struct rp_loop *loop;
	/* On the loop. */
	struct rp_rpc_server *server;
	struct list_head conns;
};

struct rpn_listener {
	struct svc_xprt base;
	spinlock_t lock; /* for `backlog` and XPT_CONN */
	struct list_head backlog;
	struct work_struct free_work;
	unsigned int share_count;
	struct rpn_share shares[MAX_LOOPS];
};

static struct rpn_listener *to_listener(struct svc_xprt *base)
{
	return container_of(base, struct rpn_listener, base);
}

/* sunrpc pins the module only for a transport that it has taken, but unpins it for any. */
static void put_untaken(struct svc_xprt *base)
{
	__module_get(THIS_MODULE);
	svc_xprt_put(base);
}

static void set_local(struct svc_xprt *base, const struct rp_addr *addr)
{
	base->xpt_locallen = rp_addr_to_sockaddr(addr, &base->xpt_local);
}

static void add_conn(struct rpn_share *share, struct rp_rpc_conn *rpc)
{
	struct rpn_conn *conn = kzalloc(sizeof(*conn), GFP_KERNEL);
	struct rpn_listener *listener = share->listener;
	struct rp_rpc_info info = { .size = sizeof(info) };
	struct sockaddr_storage peer;
	size_t peer_bytes;

	if (!conn) {
		rp_rpc_close(rpc);
		return;
	}
	svc_xprt_init(listener->base.xpt_net, &rpn_server_class, &conn->base,
		      listener->base.xpt_server);
	set_bit(XPT_CONG_CTRL, &conn->base.xpt_flags);
	set_bit(XPT_CACHE_AUTH, &conn->base.xpt_flags);
	rp_rpc_query(rpc, &info);
	set_local(&conn->base, &info.local);
	/* The duplicate request cache compares ports, and a client reconnects from any. */
	info.peer.port = 0;
	peer_bytes = rp_addr_to_sockaddr(&info.peer, &peer);
	svc_xprt_set_remote(&conn->base, (struct sockaddr *)&peer, peer_bytes);

	svc_xprt_get(&listener->base);
	conn->listener = &listener->base;
	conn->loop = share->loop;
	conn->rpc = rpc;
	spin_lock_init(&conn->lock);
	INIT_LIST_HEAD(&conn->requests);
	list_add(&conn->on_loop, &share->conns);
	rp_rpc_set_context(rpc, conn);

	spin_lock(&listener->lock);
	list_add_tail(&conn->backlog, &listener->backlog);
	set_bit(XPT_CONN, &listener->base.xpt_flags);
	spin_unlock(&listener->lock);
	svc_xprt_enqueue(&listener->base);
}

/* No callback names the connection after this. */
static rp_status close_conn(void *context)
{
	struct rpn_conn *conn = context;

	rp_rpc_close(conn->rpc);
	conn->rpc = NULL;
	list_del_init(&conn->on_loop);
	rpn_requests_discard(conn);
	return RP_OK;
}

/* On the loop, which keeps a thread that detaches the connection waiting. */
static void end_conn(struct rpn_conn *conn)
{
	struct rpn_listener *listener = to_listener(conn->listener);
	bool is_taken;

	close_conn(conn);
	spin_lock(&listener->lock);
	is_taken = list_empty(&conn->backlog);
	list_del_init(&conn->backlog);
	spin_unlock(&listener->lock);
	if (is_taken)
		svc_xprt_deferred_close(&conn->base);
	else
		put_untaken(&conn->base);
}

/* `context` is the share, until add_conn() has given a connection its own. */
static void on_event(void *context, const struct rp_rpc_event *event)
{
	struct rpn_share *share = context;

	if (event->type == RP_RPC_CONNECTED) {
		add_conn(share, event->conn);
	} else if (event->type == RP_RPC_CLOSED) {
		end_conn(context);
	} else if (event->type == RP_RPC_SERVER_STOPPED) {
		pr_warn("nfsd no longer listens on %pISpc: %s\n", &share->listener->base.xpt_local,
			rp_status_message(event->status));
		svc_xprt_deferred_close(&share->listener->base);
	}
}

static struct svc_xprt *server_accept(struct svc_xprt *base)
{
	struct rpn_listener *listener = to_listener(base);
	struct rpn_conn *conn;

	spin_lock(&listener->lock);
	conn = list_first_entry_or_null(&listener->backlog, struct rpn_conn, backlog);
	if (conn)
		list_del_init(&conn->backlog);
	if (list_empty(&listener->backlog))
		clear_bit(XPT_CONN, &base->xpt_flags);
	spin_unlock(&listener->lock);
	return conn ? &conn->base : NULL;
}

static rp_status open_share(void *context)
{
	struct rpn_share *share = context, *first = share->listener->shares;
	struct svc_xprt *base = &share->listener->base;
	const struct rp_rpc_options options = {
		.size = sizeof(options),
		.flags = RP_RPC_IPV6_ONLY, /* knfsd listens on each family by itself */
		.context = share,
		.on_event = on_event,
		.on_request = rpn_request_arrived,
		.backchannel_credits = RPN_CALLBACK_SLOTS,
		.place_item = rpn_request_place,
	};
	struct rp_rpc_server_info info = { .size = sizeof(info) };
	char text[RP_EXPLANATION_BYTES];
	rp_status status;

	if (share != first)
		return rp_rpc_server_join(first->server, share->loop, share, &share->server);
	status = rp_addr_from_sockaddr((struct sockaddr *)&base->xpt_local, base->xpt_locallen,
				       &info.local);
	if (!status)
		status = rp_rpc_listen(share->loop, &info.local, &options, &share->server);
	if (status) {
		pr_warn("nfsd cannot listen on %pISpc: %s\n", &base->xpt_local,
			rp_loop_explain(share->loop, status, text));
		return status;
	}
	rp_rpc_server_query(share->server, &info);
	set_local(base, &info.local);
	return RP_OK;
}

static rp_status close_share(void *context)
{
	struct rpn_share *share = context;

	while (!list_empty(&share->conns))
		end_conn(list_first_entry(&share->conns, struct rpn_conn, on_loop));
	rp_rpc_server_close(share->server);
	return RP_OK;
}

static void server_detach(struct svc_xprt *base)
{
	struct rpn_listener *listener = to_listener(base);

	if (!test_bit(XPT_LISTENER, &base->xpt_flags)) {
		rp_loop_call(to_rpn_conn(base)->loop, close_conn, to_rpn_conn(base));
		return;
	}
	for (unsigned int i = 0; i < listener->share_count; i++)
		rp_loop_call(listener->shares[i].loop, close_share, &listener->shares[i]);
}

static void free_listener(struct work_struct *work)
{
	struct rpn_listener *listener = container_of(work, struct rpn_listener, free_work);

	for (unsigned int i = 0; i < listener->share_count; i++)
		WARN_ON_ONCE(rp_loop_destroy(listener->shares[i].loop) == RP_E_BUSY);
	kfree(listener);
}

/* Perhaps on a loop, or under a lock of knfsd's. */
static void server_free(struct svc_xprt *base)
{
	if (test_bit(XPT_LISTENER, &base->xpt_flags)) {
		queue_work(rpn_wq, &to_listener(base)->free_work);
	} else {
		svc_xprt_put(to_rpn_conn(base)->listener);
		kfree(to_rpn_conn(base));
	}
}

static rp_status add_share(struct rpn_listener *listener)
{
	struct rpn_share *share = &listener->shares[listener->share_count];
	rp_status status = rp_loop_create_in_net(listener->base.xpt_net, NULL, &share->loop);

	if (status)
		return status;
	listener->share_count++;
	share->listener = listener;
	INIT_LIST_HEAD(&share->conns);
	return rp_loop_call(share->loop, open_share, share);
}

static struct svc_xprt *server_create(struct svc_serv *serv, struct net *net,
				      struct sockaddr *local, int local_bytes, int flags)
{
	struct rpn_listener *listener;
	rp_status status = RP_OK;

	/* With this error, knfsd makes do with IPv4. */
	if (local->sa_family == AF_INET6 && !ipv6_mod_enabled())
		return ERR_PTR(-EAFNOSUPPORT);
	/* A listener that has just gone may still have the port. */
	flush_workqueue(rpn_wq);
	listener = kzalloc(sizeof(*listener), GFP_KERNEL);
	if (!listener)
		return ERR_PTR(-ENOMEM);
	svc_xprt_init(net, &rpn_server_class, &listener->base, serv);
	set_bit(XPT_LISTENER, &listener->base.xpt_flags);
	set_bit(XPT_CONG_CTRL, &listener->base.xpt_flags);
	strscpy(listener->base.xpt_remotebuf, "listener", sizeof(listener->base.xpt_remotebuf));
	svc_xprt_set_local(&listener->base, local, local_bytes);
	spin_lock_init(&listener->lock);
	INIT_LIST_HEAD(&listener->backlog);
	INIT_WORK(&listener->free_work, free_listener);

	while (!status && listener->share_count < min_t(unsigned int, num_online_cpus(), MAX_LOOPS))
		status = add_share(listener);
	if (!status)
		return &listener->base;
	server_detach(&listener->base);
	put_untaken(&listener->base);
	return ERR_PTR(-rp_status_errno(status));
}

/* A request holds a credit until it is answered, so its reply always has room. */
static int server_has_room(struct svc_xprt *base)
{
	return 1;
}

static void server_kill(struct svc_xprt *base)
{
}

static const struct svc_xprt_ops server_ops = {
	.xpo_create = server_create,
	.xpo_accept = server_accept,
	.xpo_has_wspace = server_has_room,
	.xpo_recvfrom = rpn_request_receive,
	.xpo_result_payload = rpn_request_mark_payload,
	.xpo_sendto = rpn_request_reply,
	.xpo_release_ctxt = rpn_request_drop,
	.xpo_detach = server_detach,
	.xpo_free = server_free,
	.xpo_kill_temp_xprt = server_kill,
#if HAVE_XPO_SECURE_PORT
	.xpo_secure_port = rpn_request_trust,
#endif
};

struct svc_xprt_class rpn_server_class = {
	.xcl_name = "rdma",
	.xcl_owner = THIS_MODULE,
	.xcl_ops = &server_ops,
	.xcl_max_payload = RPN_MAX_PAYLOAD,
	.xcl_ident = XPRT_TRANSPORT_RDMA,
};
