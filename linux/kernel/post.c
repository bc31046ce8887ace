// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The data path: requests to ib_core's work requests, and completions back. All on the loop.
 * Every request takes one queue entry. Its address is the work request's id.
 */
#include "glue.h"

/* Describes the first `count` segments. Returns the number of entries, which `limit` bounds. */
static int gather(const struct rp_wr *wr, int count, u32 lkey, struct ib_sge *sges, int limit)
{
	const struct rp_segment *segment;
	int used = 0;

	for (segment = wr->segments; segment < wr->segments + count; segment++) {
		struct rpk_walk walk = { os_mem_of(segment), segment->addr, segment->bytes };

		for (; walk.bytes; used++) {
			if (used == limit)
				return -EMSGSIZE;
			sges[used].lkey = lkey;
			sges[used].length = rpk_next_piece(&walk, &sges[used].addr);
		}
	}
	return used;
}

/* Some devices scatter a Read over fewer entries than a receive; all take one. */
static int gather_limit(const struct os_ep *ep, const struct rp_wr *wr)
{
	return wr->op == RP_OP_READ ? 1 : ep->device->info.max_segments;
}

/* The driver copies an inline Send from the CPU's addresses, which a list's segment does not hold.
 */
static bool goes_inline(const struct os_ep *ep, const struct rp_wr *wr)
{
	int i;

	if (!rpl_goes_inline(ep, wr))
		return false;
	for (i = 0; i < wr->segment_count; i++)
		if (os_mem_of(&wr->segments[i])->fragments)
			return false;
	return true;
}

enum os_region_need rpk_wants_region(struct os_ep *ep, const struct rp_wr *wr)
{
	struct ib_sge sges[RP_MAX_SEGMENTS];

	if (wr->op == RP_OP_READ && ep->device->info.transport == RP_TRANSPORT_IWARP)
		return OS_REGION_REMOTE_SINK;
	if (goes_inline(ep, wr) ||
	    gather(wr, wr->segment_count, 0, sges, gather_limit(ep, wr)) >= 0)
		return OS_REGION_NONE;
	return OS_REGION_LOCAL;
}

static int gather_send(const struct os_ep *ep, struct rp_wr *wr, struct ib_send_wr *send)
{
	const struct os_region *region = os_wr_of(wr)->region;
	const struct rpk_region *state;
	u32 lkey = to_conn(ep)->pd->local_dma_lkey;
	struct ib_sge *sges = send->sg_list;
	int used;

	if (goes_inline(ep, wr)) {
		send->send_flags |= IB_SEND_INLINE;
		for (used = 0; used < wr->segment_count; used++)
			sges[used] = (struct ib_sge){ (uintptr_t)wr->segments[used].addr,
						      wr->segments[used].bytes };
		return used;
	}
	/* siw needs one entry in a Read, even if it is empty. */
	if (wr->op == RP_OP_READ && !wr->segment_count) {
		sges[0] = (struct ib_sge){};
		return 1;
	}
	if (!region)
		return gather(wr, wr->segment_count, lkey, sges, gather_limit(ep, wr));

	used = gather(wr, wr->segment_count - 1, lkey, sges, gather_limit(ep, wr) - 1);
	if (used < 0)
		return used;
	state = region->state;
	sges[used] = (struct ib_sge){ region->addr, region->segment.bytes, state->mr->lkey };
	return used + 1;
}

static void set_target(const struct os_ep *ep, struct rp_wr *wr, union rpk_wr *native)
{
	const struct rpk_address_handle *handle;

	if (!ep->is_datagram) {
		native->rdma.remote_addr = wr->remote_addr;
		native->rdma.rkey = wr->remote_key;
		return;
	}
	handle = os_wr_of(wr)->address_handle->state;
	native->ud = (struct ib_ud_wr){
		.wr = native->send,
		.ah = handle->ah,
		.remote_qpn = wr->destination->qp_number,
		.remote_qkey = wr->destination->qkey,
	};
}

static int build_transfer(const struct os_ep *ep, struct rp_wr *wr, union rpk_wr *native)
{
	struct ib_send_wr *send = &native->send;

	send->opcode = rpl_opcode(wr);
	if (wr->flags & RP_WR_SOLICITED)
		send->send_flags |= IB_SEND_SOLICITED;
	if (send->opcode == IB_WR_SEND_WITH_INV)
		send->ex.invalidate_rkey = wr->remote_key;
	else if (wr->flags & RP_WR_IMMEDIATE)
		send->ex.imm_data = cpu_to_be32(wr->immediate);
	set_target(ep, wr, native);
	send->num_sge = gather_send(ep, wr, send);
	return min(send->num_sge, 0);
}

/* The result is aligned, so it lies in one piece. */
static void build_atomic(const struct os_ep *ep, struct rp_wr *wr, struct ib_atomic_wr *atomic)
{
	struct rpk_walk walk = { os_mem_of(wr->segments), wr->segments[0].addr, wr->bytes };
	struct ib_sge *sge = atomic->wr.sg_list;

	sge->lkey = to_conn(ep)->pd->local_dma_lkey;
	sge->length = rpk_next_piece(&walk, &sge->addr);
	atomic->wr.opcode = rpl_opcode(wr);
	atomic->wr.num_sge = 1;
	*atomic = (struct ib_atomic_wr){
		.wr = atomic->wr,
		.remote_addr = wr->remote_addr,
		.compare_add = rpl_compare_add(wr),
		.swap = os_operands_of(wr)->value,
		.rkey = wr->remote_key,
	};
}

static int build_send(const struct os_ep *ep, struct rp_wr *wr, union rpk_wr *native,
		      struct ib_sge *sges)
{
	native->send = (struct ib_send_wr){
		.wr_id = (uintptr_t)wr,
		.sg_list = sges,
		.send_flags = os_wr_of(wr)->is_unsignalled ? 0 : IB_SEND_SIGNALED,
	};
	switch (wr->op) {
	case RP_OP_EXPOSE:
		return rpk_region_prepare(os_wr_of(wr)->region, &native->reg);
	case RP_OP_REVOKE:
		native->send.opcode = IB_WR_LOCAL_INV;
		native->send.ex.invalidate_rkey = os_wr_of(wr)->region->key;
		return 0;
	case RP_OP_FETCH_ADD:
	case RP_OP_COMPARE_SWAP:
		build_atomic(ep, wr, &native->atomic);
		return 0;
	default:
		return build_transfer(ep, wr, native);
	}
}

rp_status rpk_post_send(struct os_ep *ep, struct rp_wr *batch)
{
	struct rpk_device *device = to_device(ep->device);
	int count, err;

	while (batch) {
		for (count = 0; batch && count < RPK_BATCH;) {
			struct rp_wr *wr = batch;

			batch = os_wr_of(wr)->next;
			err = build_send(ep, wr, &device->wrs[count], device->sges[count]);
			if (err)
				return rpk_status(err);
			if (wr->op == RP_OP_EXPOSE)
				core_exposure_keyed(wr);
			if (count)
				device->wrs[count - 1].send.next = &device->wrs[count].send;
			count++;
		}
		err = ib_post_send(to_conn(ep)->qp, &device->wrs[0].send, NULL);
		if (err)
			return rpk_status(err);
	}
	return RP_OK;
}

static int scatter(struct rp_wr *wr, u32 lkey, struct ib_sge *sges, int limit)
{
	const struct rp_buffer *header = os_wr_of(wr)->header;
	struct rpk_walk walk;
	int used;

	if (!header)
		return gather(wr, wr->segment_count, lkey, sges, limit);
	walk = (struct rpk_walk){ (const struct os_mem *)header->mem, header->addr,
				  OS_DATAGRAM_HEADER_BYTES };
	sges->lkey = lkey;
	sges->length = rpk_next_piece(&walk, &sges->addr);
	used = gather(wr, wr->segment_count, lkey, sges + 1, limit - 1);
	return used < 0 ? used : used + 1;
}

/* To `qp` if there is one, and otherwise to `srq`. */
static int post_receives(struct os_device *base, struct ib_qp *qp, struct ib_srq *srq, u32 lkey,
			 struct rp_wr *wr)
{
	struct rpk_device *device = to_device(base);
	struct ib_recv_wr *first = &device->wrs[0].recv;
	int count, err = 0;

	while (wr && !err) {
		for (count = 0; wr && count < RPK_BATCH; count++, wr = os_wr_of(wr)->next) {
			struct ib_recv_wr *recv = &device->wrs[count].recv;

			*recv = (struct ib_recv_wr){
				.wr_id = (uintptr_t)wr | (srq ? RPK_WR_ID_SHARED : 0),
				.sg_list = device->sges[count],
				.num_sge = scatter(wr, lkey, device->sges[count],
						   base->info.max_segments),
			};
			if (recv->num_sge < 0)
				return recv->num_sge;
			if (count)
				device->wrs[count - 1].recv.next = recv;
		}
		err = qp ? ib_post_recv(qp, first, NULL) : ib_post_srq_recv(srq, first, NULL);
	}
	return err;
}

rp_status rpk_post_receive(struct os_ep *ep, struct rp_wr *batch)
{
	struct ib_qp *qp = to_conn(ep)->qp;

	return rpk_status(post_receives(ep->device, qp, NULL, qp->pd->local_dma_lkey, batch));
}

rp_status rpk_srq_post(struct os_srq *srq, struct rp_wr *batch)
{
	u32 lkey = to_srq(srq)->ib->pd->local_dma_lkey;

	return rpk_status(post_receives(srq->device, NULL, to_srq(srq)->ib, lkey, batch));
}

static void note_receive(struct rp_wr *wr, const struct ib_wc *wc)
{
	wr->bytes = wc->byte_len;
	wr->flags = 0;
	if (wc->wc_flags & IB_WC_WITH_INVALIDATE) {
		wr->flags = RP_WR_INVALIDATE;
		wr->remote_key = wc->ex.invalidate_rkey;
	} else if (wc->wc_flags & IB_WC_WITH_IMM) {
		wr->flags = RP_WR_IMMEDIATE;
		wr->immediate = be32_to_cpu(wc->ex.imm_data);
	}
	/* The length is that of the Write, which put nothing in this buffer. */
	if (wc->opcode == IB_WC_RECV_RDMA_WITH_IMM)
		wr->bytes = 0;
	if (os_wr_of(wr)->header) {
		wr->destination->qp_number = wc->src_qp;
		wr->destination->lid = wc->slid;
		wr->destination->service_level = wc->sl;
		wr->destination->is_global = wc->wc_flags & IB_WC_GRH;
	}
}

static void deliver(struct rpk_device *device, const struct ib_wc *wc)
{
	struct rp_wr *wr = (struct rp_wr *)(uintptr_t)(wc->wr_id & ~RPK_WR_ID_SHARED);
	rp_status status = wc->status ? rpl_completion_failure(wc->status) : RP_OK;
	u32 qp_number = 0;

	if (wc->wr_id & RPK_WR_ID_SHARED) {
		void *entry = xa_load(&device->sharing_qps, rpk_qp_index(wc->qp));

		if (entry)
			qp_number = xa_to_value(entry);
		else
			status = RP_E_FLUSHED;
	}
	if (!status && wr->op == RP_OP_RECEIVE)
		note_receive(wr, wc);
	core_complete(wr, status, qp_number);
}

uint32_t rpk_cq_poll(struct os_cq *base, uint32_t budget)
{
	struct rpk_device *device = to_device(base->device);
	struct rpk_cq *cq = to_cq(base);
	/* The core has already failed an orphan's requests, which may have been freed since. */
	bool filter = !list_empty_careful(&cq->orphans);
	int wanted, count, i;
	u32 taken = 0;

	if (filter)
		mutex_lock(&cq->orphan_lock);
	do {
		wanted = min_t(u32, budget - taken, RPK_BATCH);
		count = max(ib_poll_cq(cq->ib, wanted, device->wcs), 0);
		for (i = 0; i < count; i++) {
			const struct ib_wc *wc = &device->wcs[i];

			if (!filter || wc->wr_id & RPK_WR_ID_SHARED || !rpk_is_orphan(cq, wc->qp))
				deliver(device, wc);
		}
		taken += count;
	} while (count == wanted && taken < budget);
	if (filter)
		mutex_unlock(&cq->orphan_lock);
	return taken;
}
