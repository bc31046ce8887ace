// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What a mount's transport and knfsd's backchannel have in common: slots, names and figures. */
#include "nfs.h"

#include <linux/seq_file.h>
#include <linux/sunrpc/addr.h>

static const struct rpc_timeout default_timeout = { .to_initval = 60 * HZ, .to_maxval = 60 * HZ };

void rpn_xprt_set_port(struct rpc_xprt *base, unsigned short port)
{
	struct rpn_xprt *xprt = to_rpn_xprt(base);

	rpc_set_port((struct sockaddr *)&base->addr, port);
	snprintf(xprt->port, sizeof(xprt->port), "%u", port);
	snprintf(xprt->hex_port, sizeof(xprt->hex_port), "%4hx", port);
}

static int name_server(struct rpn_xprt *xprt, const struct rp_addr *server)
{
	const char **names = xprt->base.address_strings;
	char text[RP_ADDR_TEXT_BYTES];

	snprintf(xprt->hex_addr, sizeof(xprt->hex_addr), "%*phN",
		 server->family == RP_IPV4 ? 4 : 16, server->ip);
	rpn_xprt_set_port(&xprt->base, server->port);
	names[RPC_DISPLAY_PORT] = xprt->port;
	names[RPC_DISPLAY_HEX_PORT] = xprt->hex_port;
	names[RPC_DISPLAY_HEX_ADDR] = xprt->hex_addr;
	names[RPC_DISPLAY_PROTO] = "rdma";
	names[RPC_DISPLAY_NETID] = server->family == RP_IPV4 ? "rdma" : "rdma6";
	/* sysfs may free and replace this one. */
	rpc_ntop((struct sockaddr *)&xprt->base.addr, text, sizeof(text));
	names[RPC_DISPLAY_ADDR] = kstrdup(text, GFP_KERNEL);
	return names[RPC_DISPLAY_ADDR] ? 0 : -ENOMEM;
}

/* With the table full from the start, sunrpc never makes a slot of its own, which is smaller. */
static int fill_slot_table(struct rpc_xprt *base, unsigned int slots)
{
	for (; base->num_reqs < slots; base->num_reqs++) {
		struct rpc_rqst *req = rpn_slot_create();

		if (!req)
			return -ENOMEM;
		list_add(&req->rq_list, &base->free);
	}
	base->min_reqs = slots;
	return 0;
}

struct rpn_xprt *rpn_xprt_create(struct xprt_create *args, size_t bytes, unsigned int slots)
{
	struct rp_addr server;
	struct rpc_xprt *base;

	if (args->addrlen > sizeof(base->addr) ||
	    rp_addr_from_sockaddr(args->dstaddr, args->addrlen, &server))
		return ERR_PTR(-EAFNOSUPPORT);
	base = xprt_alloc(args->net, bytes, 0, slots);
	if (!base)
		return ERR_PTR(-ENOMEM);
	__module_get(THIS_MODULE);
	memcpy(&base->addr, args->dstaddr, args->addrlen);
	base->addrlen = args->addrlen;
	base->timeout = &default_timeout;
	if (name_server(to_rpn_xprt(base), &server) || fill_slot_table(base, slots)) {
		rpn_xprt_destroy(base);
		return ERR_PTR(-ENOMEM);
	}
	return to_rpn_xprt(base);
}

void rpn_xprt_destroy(struct rpc_xprt *base)
{
	kfree(base->address_strings[RPC_DISPLAY_ADDR]);
	xprt_free(base);
	module_put(THIS_MODULE);
}

static u64 counter(const struct rpn_xprt *xprt, const char *name)
{
	for (u32 index = 0; rp_counter_name(index); index++) {
		if (!strcmp(rp_counter_name(index), name))
			return rp_counter_value(xprt->loop, index);
	}
	return 0;
}

/* The columns that mountstats(8) expects of "rdma". Those about rpcrdma's own workings are 0. */
void rpn_xprt_print_stats(struct rpc_xprt *base, struct seq_file *seq)
{
	const struct rpn_xprt *xprt = to_rpn_xprt(base);
	unsigned long idle = xprt_connected(base) ? (jiffies - base->last_used) / HZ : 0;

	seq_printf(seq, "\txprt:\trdma 0 %lu %lu %lu %lu %lu %lu %lu %llu %llu",
		   base->stat.bind_count, base->stat.connect_count, base->stat.connect_time / HZ,
		   idle, base->stat.sends, base->stat.recvs, base->stat.bad_xids, base->stat.req_u,
		   base->stat.bklog_u);
	seq_printf(seq, " %llu %llu %llu 0 %llu 0 %llu 0 0 %llu %llu 0 0 0 0 0 0\n",
		   counter(xprt, "rpc_read_chunks"), counter(xprt, "rpc_write_chunks_offered"),
		   counter(xprt, "rpc_reply_chunks_offered"), xprt->placed_bytes,
		   xprt->copied_bytes, xprt->bad_replies, counter(xprt, "rpc_long_calls"));
}
