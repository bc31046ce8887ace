// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Cases on making and losing connections. */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/netfilter.h>
#include <linux/netfilter_ipv4.h>
#include <linux/tcp.h>
#include <net/ip.h>

#include "bench.h"

static bool device_deleted;
module_param(device_deleted, bool, 0644);
MODULE_PARM_DESC(device_deleted, "Tells the removal case that the deletion has returned");

static rp_status ask_for_deepest_queues(void *context)
{
	struct bench *bench = context;
	u32 depth = rp_device_query(rp_cm_device(bench->pair->active.id))->max_queue_depth;

	bench->rig.connect.send_depth = depth;
	bench->rig.connect.recv_depth = depth;
	return RP_OK;
}

static const char *deepest(struct bench *bench)
{
	struct rig_pair *pair;

	EXPECT(!rp_loop_call(bench->rig.loop, ask_for_deepest_queues, bench));
	pair = rig_connect(&bench->rig, true);
	EXPECT(pair);
	return greet(bench, pair);
}

/* The two directions differ, so swapped or missing depths show. */
static const char *read_depths(struct bench *bench)
{
	struct rig *rig = &bench->rig;
	struct rig_op *exposure, *op;
	struct rig_pair *pair;

	rig->connect.responder_resources = 1;
	rig->accept.initiator_depth = 1;
	pair = rig_connect(rig, true);
	EXPECT(pair && !greet(bench, pair));
	EXPECT(pair->active.initiator_depth == 4 && pair->active.responder_resources == 1);
	EXPECT(pair->passive.initiator_depth == 1 && pair->passive.responder_resources == 4);
	exposure = expose(bench, &pair->passive, 0, 100);
	EXPECT(exposure);
	op = make_op(bench, 1, RP_OP_READ, NEAR, 0, 100);
	aim(op, exposure);
	EXPECT(!rig_run(&pair->active, op));
	return NULL;
}

static rp_status disconnect(void *context)
{
	struct rig_end *end = context;

	rp_cm_disconnect(end->id);
	return RP_OK;
}

/* Needs IPv4 on a link that drops packets for the host whose address follows ours. */
static const char *silent_host(struct bench *bench)
{
	struct rp_addr nobody = bench->rig.addr;
	struct rig *rig = &bench->rig;
	struct rig_pair *stuck;

	nobody.ip[3]++;
	stuck = rig_dial(rig, &nobody, true);
	EXPECT(stuck && rig_await(rig, READ_ONCE(stuck->active.connecting)));
	/* The second starts only when the stuck one has long been in rdma_connect(). */
	EXPECT(rig_connect(rig, true) && rig_connect(rig, true));
	EXPECT(!READ_ONCE(stuck->active.over));
	EXPECT(!rp_loop_call(rig->loop, disconnect, &stuck->active));
	EXPECT(rig_await(rig, smp_load_acquire(&stuck->active.over)) && !stuck->active.status);
	return NULL;
}

static rp_status accept(void *context)
{
	struct rig_end *end = context;

	return rp_cm_accept(end->id, &end->rig->accept);
}

/*
 * For siw. Deep queues get a completion queue of their own, which goes with the abandoned connect.
 * If that held up the next one until siw gave up, the first request could no longer be accepted.
 */
static const char *abandoned(struct bench *bench)
{
	struct rig *rig = &bench->rig;
	struct rig_pair *hasty;

	EXPECT(!rp_loop_call(rig->loop, ask_for_deepest_queues, bench));
	hasty = rig_connect(rig, false);
	EXPECT(hasty && !rp_loop_call(rig->loop, disconnect, &hasty->active));
	EXPECT(rig_await(rig, smp_load_acquire(&hasty->active.over)));
	rig->connect = rig->accept;
	EXPECT(rig_connect(rig, true));
	EXPECT(!rp_loop_call(rig->loop, accept, &hasty->passive));
	EXPECT(rig_await(rig,
			 READ_ONCE(hasty->passive.established) || READ_ONCE(hasty->passive.over)));
	EXPECT(hasty->passive.established);
	return NULL;
}

static unsigned int drop_for_rig(void *context, struct sk_buff *skb,
				 const struct nf_hook_state *state)
{
	const struct rig *rig = context;
	__be16 port = htons(rig->addr.port);

	if (ip_hdr(skb)->protocol != IPPROTO_TCP)
		return NF_ACCEPT;
	if (tcp_hdr(skb)->source != port && tcp_hdr(skb)->dest != port)
		return NF_ACCEPT;
	/* NF_DROP would tell the sender. */
	kfree_skb(skb);
	return NF_STOLEN;
}

/* Runs `steps` while the rig's TCP packets vanish. For iWARP over IPv4. */
static const char *while_cut(struct bench *bench, const char *(*steps)(struct bench *bench))
{
	const struct nf_hook_ops hook = {
		.hook = drop_for_rig,
		.priv = &bench->rig,
		.pf = NFPROTO_IPV4,
		.hooknum = NF_INET_LOCAL_OUT,
	};
	const char *failure;

	EXPECT(!nf_register_net_hook(&init_net, &hook));
	failure = steps(bench);
	nf_unregister_net_hook(&init_net, &hook);
	synchronize_net();
	return failure;
}

static const char *send_and_close(struct bench *bench)
{
	struct rig_end *end = &bench->pair->active;

	EXPECT(!rig_run(end, make_op(bench, 1, RP_OP_SEND, NEAR, 0, 8)));
	EXPECT(!rp_loop_call(bench->rig.loop, disconnect, end));
	EXPECT(ends_in_error(end) && end->status == RP_E_UNDELIVERED);
	return NULL;
}

static const char *undelivered(struct bench *bench)
{
	return greet(bench, bench->pair) ?: while_cut(bench, send_and_close);
}

static const char *stay_idle(struct bench *bench)
{
	struct rig_pair *pair = bench->pair;

	EXPECT(ends_in_error(&pair->active) && pair->active.status == RP_E_TIMEOUT);
	EXPECT(ends_in_error(&pair->passive) && pair->passive.status == RP_E_TIMEOUT);
	return NULL;
}

static const char *dead_host(struct bench *bench)
{
	bench->rig.connect.dead_peer_ns = 2 * RP_SECOND;
	bench->rig.accept.dead_peer_ns = 2 * RP_SECOND;
	bench->pair = rig_connect(&bench->rig, true);
	EXPECT(bench->pair);
	return greet(bench, bench->pair) ?: while_cut(bench, stay_idle);
}

static const char *write_into_silence(struct bench *bench)
{
	struct rig_op *op = make_op(bench, 1, RP_OP_WRITE, NEAR, 0, SZ_64K);

	EXPECT(!rig_post(&bench->pair->active, op));
	/* Long enough for TCP to retransmit. */
	msleep(500);
	EXPECT(!READ_ONCE(op->done));
	return NULL;
}

static const char *write_and_close(struct bench *bench)
{
	struct rig_end *end = &bench->pair->active;

	EXPECT(!write_into_silence(bench) && !rp_loop_call(bench->rig.loop, disconnect, end));
	EXPECT(ends_in_error(end) && end->status == RP_E_UNDELIVERED && bench->rig.ops[1].done);
	return NULL;
}

/* To port 7174 of the host whose address follows ours. while_cut() then cuts that connection. */
static const char *dial_neighbour(struct bench *bench)
{
	struct rig *rig = &bench->rig;
	struct rp_addr neighbour = rig->addr;

	neighbour.ip[3]++;
	neighbour.port = rig->addr.port = 7174;
	bench->pair = rig_dial(rig, &neighbour, true);
	EXPECT(bench->pair && rig_await(rig, smp_load_acquire(&bench->pair->active.established)));
	return NULL;
}

/*
 * For software iWARP, with jumbo frames to a server. A Write that TCP has borrowed completes once
 * the peer has acknowledged it, or once a disconnect has given up on that.
 */
static const char *loan(struct bench *bench)
{
	const char *failure = dial_neighbour(bench) ?: while_cut(bench, write_into_silence);

	if (failure)
		return failure;
	EXPECT(rig_await(&bench->rig, smp_load_acquire(&bench->rig.ops[1].done)));
	EXPECT(bench->rig.ops[1].status == RP_OK);
	return dial_neighbour(bench) ?: while_cut(bench, write_and_close);
}

/* Reads and Writes that repeat, and receives that wait, in every slot but the exposure's. */
static const char *start_load(struct bench *bench)
{
	static const enum rp_op kinds[] = { RP_OP_WRITE, RP_OP_READ, RP_OP_RECEIVE };
	struct rig_op *exposure = expose(bench, &bench->pair->passive, 0, SZ_32K);
	int slot;

	EXPECT(exposure);
	for (slot = 1; slot < ARRAY_SIZE(bench->rig.ops); slot++) {
		enum rp_op kind = kinds[slot % ARRAY_SIZE(kinds)];
		bool is_receive = kind == RP_OP_RECEIVE;
		struct rig_op *op =
			make_op(bench, slot, kind, is_receive ? LINEAR : NEAR, 0, SZ_32K);

		aim(op, exposure);
		op->repeat = true;
		EXPECT(!rig_post(is_receive ? &bench->pair->passive : &bench->pair->active, op));
	}
	return NULL;
}

/* Leaves the loop to be destroyed with connections that are busy, unanswered and still dialing. */
static const char *every_state(struct bench *bench)
{
	struct rp_addr nobody = bench->rig.addr;
	struct rig_pair *stuck;

	EXPECT(!greet(bench, bench->pair) && rig_connect(&bench->rig, false));
	nobody.ip[3]++;
	stuck = rig_dial(&bench->rig, &nobody, true);
	EXPECT(stuck && rig_await(&bench->rig, READ_ONCE(stuck->active.connecting)));
	return start_load(bench);
}

/* Closes nothing until the deletion has returned, which must not need our help. */
static const char *removal(struct bench *bench)
{
	struct rig *rig = &bench->rig;
	unsigned long deadline = jiffies + rig->patience;
	struct rig_pair *unanswered;
	int slot;

	WRITE_ONCE(device_deleted, false);
	EXPECT(!greet(bench, bench->pair));
	unanswered = rig_connect(rig, false);
	EXPECT(unanswered && !start_load(bench));
	while (!READ_ONCE(device_deleted) && time_before(jiffies, deadline))
		msleep(20);
	EXPECT(READ_ONCE(device_deleted));

	EXPECT(ends_in_error(&bench->pair->active) && ends_in_error(&bench->pair->passive));
	EXPECT(ends_in_error(&unanswered->active) && ends_in_error(&unanswered->passive));
	EXPECT(ends_in_error(&rig->listener) && rig->listener.status == RP_E_DEVICE_REMOVED);
	EXPECT(bench->pair->active.status == RP_E_DEVICE_REMOVED);
	for (slot = 1; slot < ARRAY_SIZE(rig->ops); slot++)
		EXPECT(rig->ops[slot].done && rig->ops[slot].status != RP_OK);
	EXPECT(rig->completed == rig->posted);
	return NULL;
}

const struct bench_case connection_cases[] = {
	{ "deepest", deepest },
	{ "read_depths", read_depths },
	{ "silent_host", silent_host },
	{ "abandoned", abandoned },
	{ "undelivered", undelivered },
	{ "dead_host", dead_host },
	{ "loan", loan },
	{ "every_state", every_state },
	{ "removal", removal },
	{},
};
