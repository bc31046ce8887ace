// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A mount's transport: it connects when sunrpc asks, and says when the connection has ended. */
#include "nfs.h"

#include <linux/sunrpc/addr.h>
#include <linux/sunrpc/bc_xprt.h>

enum {
	SLOTS = 128,
	/* RFC 8166's header, and the inline threshold that every peer has. */
	HEADER_BYTES = 28,
	MIN_INLINE_BYTES = 1024,
};

/* sunrpc pauses after a refusal, but not for a server that accepts and then hangs up. */
#define DIAL_INTERVAL_NS RP_SECOND

struct rpn_client {
	struct rpn_xprt xprt;
	unsigned int inline_bytes; /* both ways, on the latest connection */
	/* On the loop. */
	struct rp_rpc_conn *conn;
	struct rp_task ask;
	struct rp_timer dial;
	u64 next_dial_ns;
};

static struct rpn_client *to_client(struct rpc_xprt *base)
{
	return container_of(base, struct rpn_client, xprt.base);
}

/* Only those errors after which a hard mount tries again. */
static int connect_error(struct rpn_client *client, rp_status status)
{
	char text[RP_EXPLANATION_BYTES];

	switch (status) {
	case RP_E_REFUSED:
	case RP_E_REJECTED:
		return -ECONNREFUSED;
	case RP_E_TIMEOUT:
		return -ETIMEDOUT;
	case RP_E_UNREACHABLE:
		return -EHOSTUNREACH;
	case RP_E_PEER_CLOSED:
	case RP_E_CONNECTION_LOST:
		return -ECONNRESET;
	case RP_E_NO_MEMORY:
	case RP_E_NO_RESOURCES:
		return -ENOBUFS;
	default:
		pr_warn_ratelimited("cannot connect to %s: %s\n", client->xprt.base.servername,
				    rp_loop_explain(client->xprt.loop, status, text));
		return -EPROTO;
	}
}

static void finish_connecting(struct rpn_client *client, int result)
{
	struct rpc_xprt *base = &client->xprt.base;

	xprt_clear_connecting(base);
	xprt_wake_pending_tasks(base, result);
	xprt_unlock_connect(base, client);
}

static rp_status hang_up(void *context)
{
	struct rpn_client *client = context;

	rp_rpc_close(client->conn);
	client->conn = NULL;
	return RP_OK;
}

static void on_event(void *context, const struct rp_rpc_event *event)
{
	struct rpn_client *client = context;
	struct rpc_xprt *base = &client->xprt.base;
	struct rp_rpc_info info = { .size = sizeof(info) };

	if (event->type == RP_RPC_CONNECTED) {
		rp_rpc_query(event->conn, &info);
		WRITE_ONCE(client->inline_bytes,
			   min(info.inline_send_bytes, info.inline_receive_bytes));
		base->connect_cookie++;
		base->stat.connect_count++;
		base->stat.connect_time += jiffies - base->stat.connect_start;
		xprt_set_connected(base);
		finish_connecting(client, -EAGAIN);
	} else if (event->type == RP_RPC_CLOSED) {
		hang_up(client);
		if (xprt_connecting(base))
			finish_connecting(client, connect_error(client, event->status));
		else
			xprt_force_disconnect(base);
	}
}

static void dial(void *context)
{
	struct rpn_client *client = context;
	struct rpc_xprt *base = &client->xprt.base;
	const struct rp_rpc_options options = {
		.size = sizeof(options),
		.context = client,
		.on_event = on_event,
#ifdef CONFIG_SUNRPC_BACKCHANNEL
		.on_request = rpn_callback_arrived,
#endif
		.credits = SLOTS,
		.backchannel_credits = RPN_CALLBACK_SLOTS,
	};
	struct rp_addr server;
	rp_status status;

	client->next_dial_ns = rp_now_ns(client->xprt.loop) + DIAL_INTERVAL_NS;
	status = rp_addr_from_sockaddr((struct sockaddr *)&base->addr, base->addrlen, &server);
	if (!status)
		status = rp_rpc_connect(client->xprt.loop, &server, &options, &client->conn);
	if (status)
		finish_connecting(client, connect_error(client, status));
}

static void dial_when_due(void *context)
{
	struct rpn_client *client = context;
	u64 now = rp_now_ns(client->xprt.loop);

	rp_timer_start(client->xprt.loop, &client->dial, max(client->next_dial_ns, now) - now);
}

/* The transport stays locked, and so cannot be closed or destroyed, until finish_connecting(). */
static void client_connect(struct rpc_xprt *base, struct rpc_task *task)
{
	struct rpn_client *client = to_client(base);

	WARN_ON_ONCE(!xprt_lock_connect(base, task, client));
	rp_loop_post(client->xprt.loop, &client->ask);
}

/* The tasks that this wakes take their calls back. */
static void client_close(struct rpc_xprt *base)
{
	rp_loop_call(to_rpn_xprt(base)->loop, hang_up, to_client(base));
	xprt_disconnect_done(base);
}

static void client_destroy(struct rpc_xprt *base)
{
	struct rp_loop *loop = to_rpn_xprt(base)->loop;

	rp_loop_call(loop, hang_up, to_client(base));
	WARN_ON_ONCE(rp_loop_destroy(loop) == RP_E_BUSY);
	rpn_xprt_destroy(base);
}

/* A loop does not dip into the memory that reclaim keeps for swapping. */
static int client_enable_swap(struct rpc_xprt *base)
{
	return -EOPNOTSUPP;
}

static void client_disable_swap(struct rpc_xprt *base)
{
}

static int client_send(struct rpc_rqst *req)
{
#ifdef CONFIG_SUNRPC_BACKCHANNEL
	if (bc_prealloc(req))
		return rpn_callback_reply(req);
#endif
	return rpn_call_send(req);
}

#ifdef CONFIG_SUNRPC_BACKCHANNEL
/* Every connection takes callbacks, but NFS looks for this operation. */
static int client_set_up_callbacks(struct rpc_xprt *base, unsigned int slots)
{
	return 0;
}

static size_t client_max_callback_bytes(struct rpc_xprt *base)
{
	return READ_ONCE(to_client(base)->inline_bytes) - HEADER_BYTES;
}

static unsigned int client_callback_slots(struct rpc_xprt *base)
{
	return RPN_CALLBACK_SLOTS;
}
#endif

static const struct rpc_xprt_ops client_ops = {
	RPN_CALL_OPS,
	.send_request = client_send,
	.rpcbind = rpcb_getport_async,
	.set_port = rpn_xprt_set_port,
	.connect = client_connect,
	.close = client_close,
	.destroy = client_destroy,
	.enable_swap = client_enable_swap,
	.disable_swap = client_disable_swap,
	.inject_disconnect = xprt_force_disconnect,
#ifdef CONFIG_SUNRPC_BACKCHANNEL
	.bc_setup = client_set_up_callbacks,
	.bc_maxpayload = client_max_callback_bytes,
	.bc_num_slots = client_callback_slots,
	.bc_free_rqst = rpn_callback_free,
#endif
};

static struct rpc_xprt *client_setup(struct xprt_create *args)
{
	struct rpn_xprt *xprt = rpn_xprt_create(args, sizeof(struct rpn_client), SLOTS);
	struct rpn_client *client;
	struct rpc_xprt *base;
	rp_status status;

	if (IS_ERR(xprt))
		return ERR_CAST(xprt);
	base = &xprt->base;
	status = rp_loop_create_in_net(args->net, NULL, &xprt->loop);
	if (status) {
		rpn_xprt_destroy(base);
		return ERR_PTR(-rp_status_errno(status));
	}
	client = to_client(base);
	client->inline_bytes = MIN_INLINE_BYTES;
	rp_task_init(&client->ask, dial_when_due, client);
	rp_timer_init(&client->dial, dial, client);
	xprt->conn = &client->conn;

	base->ops = &client_ops;
	base->xprt_class = &rpn_client_class;
	base->prot = IPPROTO_TCP; /* for rpcbind and the lock manager, which reach the server so */
	base->max_payload = RPN_MAX_PAYLOAD;
	base->bind_timeout = 60 * HZ;
	base->idle_timeout = 5 * 60 * HZ;
	base->connect_timeout = base->timeout->to_initval;
	base->max_reconnect_timeout = base->timeout->to_maxval;
	if (rpc_get_port(args->dstaddr))
		xprt_set_bound(base);
	return base;
}

struct xprt_class rpn_client_class = {
	.list = LIST_HEAD_INIT(rpn_client_class.list),
	.ident = XPRT_TRANSPORT_RDMA,
	.setup = client_setup,
	.owner = THIS_MODULE,
	.name = "rdma (rdmaport)",
	.netid = { "rdma", "rdma6", "" },
};
