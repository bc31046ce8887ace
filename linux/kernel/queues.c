// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Completion queues and shared receive queues. Either may be in use by an orphan: see conn.c. */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "glue.h"

static void cq_ready(struct ib_cq *ib, void *context)
{
	struct rpk_cq *cq = context;
	struct os_cq *base;

	rcu_read_lock();
	base = rcu_dereference(cq->base);
	if (base)
		core_cq_ready(base);
	rcu_read_unlock();
}

/* The core reserves entries, so a queue cannot overflow. Its QPs report the consequences. */
static void cq_event(struct ib_event *event, void *context)
{
	pr_err_ratelimited("%s: completion queue: %s\n", event->device->name,
			   ib_event_msg(event->event));
}

/* Not ib_alloc_cq(), whose own poller would run completions off the loop. */
rp_status rpk_cq_create(struct os_cq *base)
{
	static atomic_t next_vector;
	struct ib_device *ib = to_device(base->device)->adapter->ib;
	u32 vector = base->device->instance->completion_vector ?: atomic_inc_return(&next_vector);
	struct ib_cq_init_attr attr = {
		.cqe = base->entries,
		.comp_vector = (vector - 1) % max(ib->num_comp_vectors, 1),
	};
	struct rpk_cq *cq = rpk_alloc(sizeof(*cq));
	int err;

	if (!cq)
		return RP_E_NO_MEMORY;
	refcount_set(&cq->ref, 1);
	RCU_INIT_POINTER(cq->base, base);
	mutex_init(&cq->orphan_lock);
	INIT_LIST_HEAD(&cq->orphans);
	cq->ib = ib_create_cq(ib, cq_ready, cq_event, cq, &attr);
	err = PTR_ERR_OR_ZERO(cq->ib);
	if (err) {
		rpk_free(cq);
		return rpk_refused(base->device, err, "a completion queue");
	}
	*(struct rpk_cq **)base->state = cq;
	return RP_OK;
}

void rpk_cq_put(struct rpk_cq *cq)
{
	if (!refcount_dec_and_test(&cq->ref))
		return;
	ib_destroy_cq(cq->ib);
	rpk_free(cq);
}

void rpk_cq_destroy(struct os_cq *base)
{
	struct rpk_cq *cq = to_cq(base);

	/* Only this thread adds references. If an orphan has one, the handler can still run. */
	if (refcount_read(&cq->ref) > 1) {
		RCU_INIT_POINTER(cq->base, NULL);
		synchronize_rcu();
	}
	rpk_cq_put(cq);
}

void rpk_cq_arm(struct os_cq *cq)
{
	ib_req_notify_cq(to_cq(cq)->ib, IB_CQ_NEXT_COMP);
}

rp_status rpk_srq_create(struct os_srq *base)
{
	struct ib_srq_init_attr init = {
		.srq_type = IB_SRQT_BASIC,
		.attr = { .max_wr = base->depth, .max_sge = base->device->info.max_segments },
	};
	struct ib_srq *srq = ib_create_srq(to_device(base->device)->pd, &init);

	if (IS_ERR(srq))
		return rpk_refused(base->device, PTR_ERR(srq), "a shared receive queue");
	to_srq(base)->ib = srq;
	return RP_OK;
}

void rpk_srq_destroy(struct os_srq *srq)
{
	rpk_wait_for_orphans(&to_srq(srq)->orphans);
	ib_destroy_srq(to_srq(srq)->ib);
}
