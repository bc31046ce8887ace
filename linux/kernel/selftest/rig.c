// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <linux/jiffies.h>
#include <linux/sched.h>

#include "rig.h"

static const struct rp_cm_params params = {
	.size = sizeof(params),
	.responder_resources = 4,
	.initiator_depth = 4,
	.timeout_ns = 600 * RP_SECOND,
};

static void on_event(void *context, const struct rp_cm_event *event)
{
	struct rig_end *end = context;
	struct rig *rig = end->rig;
	struct rig_pair *newest = &rig->pairs[rig->pair_count ? rig->pair_count - 1 : 0];
	rp_status status = RP_OK;

	switch (event->type) {
	case RP_CM_ADDR_RESOLVED:
		status = rp_cm_resolve_route(event->id, params.timeout_ns);
		break;
	case RP_CM_ROUTE_RESOLVED:
		status = rp_cm_connect(event->id, &rig->connect);
		WRITE_ONCE(end->connecting, true);
		break;
	case RP_CM_CONNECT_REQUEST:
		rp_cm_set_handler(event->id, on_event, &newest->passive);
		WRITE_ONCE(newest->passive.id, event->id);
		if (newest->answer)
			status = rp_cm_accept(event->id, &rig->accept);
		break;
	case RP_CM_ESTABLISHED:
		end->responder_resources = event->responder_resources;
		end->initiator_depth = event->initiator_depth;
		smp_store_release(&end->established, true); /* after the depths */
		break;
	default:
		end->status = event->status;
		smp_store_release(&end->over, true); /* after `status`, for the waiting thread */
	}
	if (status)
		rp_cm_disconnect(event->id);
	wake_up(&rig->changed);
}

static rp_status listen_on_loop(void *context)
{
	struct rp_cm_info info = { .size = sizeof(info) };
	struct rig *rig = context;
	struct rig_end *end = &rig->listener;
	rp_status status;

	end->rig = rig;
	status = rp_cm_create(rig->loop, on_event, end, &end->id);
	status = status ?: rp_cm_bind(end->id, &rig->addr);
	status = status ?: rp_cm_listen(end->id, 0);
	status = status ?: rp_cm_query(end->id, &info);
	rig->addr.port = info.local.port;
	return status;
}

rp_status rig_open(struct rig *rig, const struct rp_addr *local, u64 patience_ns)
{
	rig->addr = *local;
	rig->connect = params;
	rig->accept = params;
	rig->patience = nsecs_to_jiffies(patience_ns);
	init_waitqueue_head(&rig->changed);
	return rp_loop_create(NULL, &rig->loop) ?: rp_loop_call(rig->loop, listen_on_loop, rig);
}

static rp_status close_on_loop(void *context)
{
	struct rig *rig = context;
	unsigned int i;

	for (i = 0; i < rig->mem_count; i++)
		rp_mem_unmap(rig->mems[i]);
	for (i = 0; i < ARRAY_SIZE(rig->ops); i++)
		rig->ops[i].repeat = false;
	for (i = 0; i < rig->pair_count; i++) {
		rp_cm_destroy(rig->pairs[i].active.id);
		rp_cm_destroy(rig->pairs[i].passive.id);
	}
	rp_cm_destroy(rig->listener.id);
	rp_srq_destroy(rig->accept.srq);
	return RP_OK;
}

rp_status rig_close(struct rig *rig)
{
	rp_status status;

	if (!rig->loop)
		return RP_OK;
	status = rp_loop_call(rig->loop, close_on_loop, rig) ?: rp_loop_destroy(rig->loop);
	return status == RP_E_UNDELIVERED ? RP_OK : status;
}

static rp_status connect_on_loop(void *context)
{
	struct rig_pair *pair = context;
	struct rig_end *end = &pair->active;
	struct rig *rig = end->rig;

	rig->pair_count++;
	return rp_cm_create(rig->loop, on_event, end, &end->id)
		       ?: rp_cm_resolve_addr(end->id, &pair->peer, params.timeout_ns);
}

static bool is_ready(const struct rig_pair *pair)
{
	if (!pair->answer)
		return READ_ONCE(pair->passive.id);
	return smp_load_acquire(&pair->active.established) &&
	       smp_load_acquire(&pair->passive.established);
}

struct rig_pair *rig_dial(struct rig *rig, const struct rp_addr *peer, bool answer)
{
	struct rig_pair *pair = &rig->pairs[rig->pair_count];

	if (WARN_ON(rig->pair_count == ARRAY_SIZE(rig->pairs)))
		return NULL;
	*pair = (struct rig_pair){ .active.rig = rig, .passive.rig = rig, .answer = answer };
	pair->peer = *peer;
	return rp_loop_call(rig->loop, connect_on_loop, pair) ? NULL : pair;
}

struct rig_pair *rig_connect(struct rig *rig, bool answer)
{
	struct rig_pair *pair = rig_dial(rig, &rig->addr, answer);

	if (!pair || !rig_await(rig, is_ready(pair) || READ_ONCE(pair->active.over)))
		return NULL;
	return is_ready(pair) ? pair : NULL;
}

struct map_call {
	struct rig_end *end;
	void *addr;
	size_t bytes;
	struct rp_mem **mem;
};

static rp_status map_on_loop(void *context)
{
	struct map_call *call = context;
	struct rig *rig = call->end->rig;
	rp_status status;

	if (WARN_ON(rig->mem_count == ARRAY_SIZE(rig->mems)))
		return RP_E_NO_RESOURCES;
	status = rp_mem_map(rp_cm_device(call->end->id), call->addr, call->bytes,
			    RP_MEM_SOURCE | RP_MEM_SINK, call->mem);
	if (!status)
		rig->mems[rig->mem_count++] = *call->mem;
	return status;
}

rp_status rig_map(struct rig_end *end, void *addr, size_t bytes, struct rp_mem **mem)
{
	struct map_call call = { end, addr, bytes, mem };

	return rp_loop_call(end->rig->loop, map_on_loop, &call);
}

static rp_status post_on_loop(void *context)
{
	struct rig_op *op = context;
	struct rp_srq *srq = op->end->rig->accept.srq;
	rp_status status;

	if (srq && op->wr.op == RP_OP_RECEIVE)
		status = rp_srq_post(srq, &op->wr);
	else
		status = rp_post(op->end->id, &op->wr);
	op->end->rig->posted += !status;
	return status;
}

static void on_done(struct rp_wr *wr)
{
	struct rig_op *op = container_of(wr, struct rig_op, wr);
	struct rig *rig = op->end->rig;

	rig->completed++;
	op->status = wr->status;
	if (!op->status && op->repeat) {
		op->status = post_on_loop(op);
		if (!op->status)
			return;
	}
	smp_store_release(&op->done, true); /* after the results, for the waiting thread */
	wake_up(&rig->changed);
}

rp_status rig_post(struct rig_end *end, struct rig_op *op)
{
	op->end = end;
	op->done = false;
	op->wr.done = on_done;
	return rp_loop_call(end->rig->loop, post_on_loop, op);
}

rp_status rig_run(struct rig_end *end, struct rig_op *op)
{
	rp_status status = rig_post(end, op);

	if (status)
		return status;
	return rig_await(end->rig, smp_load_acquire(&op->done)) ? op->status : RP_E_TIMEOUT;
}
