// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Gives rxe or siw the habits of one card, as its driver's source in Linux 6.12 shows them. The
 * module parameter `mimic` names it:
 *
 *   mlx5 (on rxe)                        counts a send queue in 64-byte blocks
 *   cxgb4, irdma, qedr, erdma (on siw)   have their own words for the handshake's events, and
 *                                        listen on one address family
 *   irdma                                also flushes late
 *   swiotlb                              maps no more than 256 KiB at once
 *
 * Whichever it is, polling a completion of a destroyed QP is a violation: qedr would read the QP.
 * Context: any thread.
 */
#include <linux/module.h>
#include <linux/timer.h>

#include "ledger.h"

#define SWIOTLB_MAX_BYTES SZ_256K
#define IRDMA_FLUSH_DELAY_MS 20
#define IRDMA_MAX_IRD 64
#define MLX5_BLOCK_BYTES 64
#define MLX5_QUEUE_BLOCKS 16384
#define MLX5_HEADER_BYTES 132 /* of an RC request, with room for a registration */

enum card {
	NONE,
	SWIOTLB,
	MLX5,
	CXGB4,
	IRDMA,
	QEDR,
	ERDMA,
};

static const char *const card_names[] = {
	"none", "swiotlb", "mlx5", "cxgb4", "irdma", "qedr", "erdma",
};

static const enum rdma_driver_id card_drivers[] = {
	[MLX5] = RDMA_DRIVER_MLX5, [CXGB4] = RDMA_DRIVER_CXGB4, [IRDMA] = RDMA_DRIVER_IRDMA,
	[QEDR] = RDMA_DRIVER_QEDR, [ERDMA] = RDMA_DRIVER_ERDMA,
};

struct late_flush {
	struct list_head node;
	struct timer_list timer;
	struct ib_cq *cq;
	struct ib_wc wc;
};

static enum card card;
static rdma_cm_event_handler glue_handler;
static DEFINE_XARRAY(live_qps);
static DEFINE_MUTEX(flush_lock); /* for `late_flushes`, and across each poll and end of a QP */
static LIST_HEAD(late_flushes);

static bool mimics_iwarp(const struct ib_device *ib)
{
	return card >= CXGB4 && ib->ops.driver_id == RDMA_DRIVER_SIW;
}

/* The card's, for what is mimicked. The rest must still suit the real driver. */
struct rpl_quirks ledger_quirks_of(const struct ib_device *ib)
{
	struct rpl_quirks quirks = rpk_quirks_of(ib), its = rpl_quirks_of(card_drivers[card], 0);

	if (card == MLX5 && ib->ops.driver_id == RDMA_DRIVER_RXE) {
		quirks.kernel_inline_bytes = its.kernel_inline_bytes;
		quirks.kernel_max_queue_depth = its.kernel_max_queue_depth;
	} else if (mimics_iwarp(ib)) {
		quirks.request_depths = its.request_depths;
		quirks.reply_depths = its.reply_depths;
		quirks.reset = its.reset;
	}
	return quirks;
}

size_t ledger_max_mapping_size(struct ib_device *ib)
{
	return card == SWIOTLB ? SWIOTLB_MAX_BYTES : SIZE_MAX;
}

/* From siw's words to the card's. */
static int translate_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rdma_conn_param *param = &event->param.conn;

	if (!id->device || !mimics_iwarp(id->device))
		return glue_handler(id, event);
	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST && card == IRDMA) {
		param->initiator_depth = IRDMA_MAX_IRD;
		param->responder_resources = 0;
	} else if (event->event == RDMA_CM_EVENT_ESTABLISHED && card == CXGB4) {
		swap(param->initiator_depth, param->responder_resources);
	} else if (event->event == RDMA_CM_EVENT_ESTABLISHED && card == ERDMA) {
		param->initiator_depth = 0;
		param->responder_resources = 0;
	} else if (event->event == RDMA_CM_EVENT_REJECTED && card != ERDMA) {
		event->status = -ECONNREFUSED;
	}
	return glue_handler(id, event);
}

struct rdma_cm_id *ledger_create_id(struct net *net, rdma_cm_event_handler handler, void *context,
				    enum rdma_ucm_port_space space, enum ib_qp_type type)
{
	/* The glue has one handler for all of these. */
	if (space == RDMA_PS_TCP) {
		WRITE_ONCE(glue_handler, handler);
		handler = translate_event;
	}
	return rdma_create_id(net, handler, context, space, type);
}

/* A card learns of a closed port later, and reports a reset. */
int ledger_connect_locked(struct rdma_cm_id *id, struct rdma_conn_param *param)
{
	struct rdma_cm_event reset = { .event = RDMA_CM_EVENT_REJECTED, .status = -ECONNRESET };
	int err = rdma_connect_locked(id, param);

	return err == -ECONNREFUSED && mimics_iwarp(id->device) ? glue_handler(id, &reset) : err;
}

int ledger_listen(struct rdma_cm_id *id, int backlog)
{
	if (card >= CXGB4)
		rdma_set_afonly(id, 1);
	return rdma_listen(id, backlog);
}

static bool fits_mlx5(const struct ib_qp_cap *cap)
{
	u32 body = max(cap->max_send_sge * 16, 4 + cap->max_inline_data);
	u32 blocks = DIV_ROUND_UP(MLX5_HEADER_BYTES + body, MLX5_BLOCK_BYTES);

	return cap->max_send_wr * blocks <= MLX5_QUEUE_BLOCKS;
}

static void note_qp(struct ib_qp *qp)
{
	if (xa_insert(&live_qps, rpk_qp_index(qp), qp, GFP_KERNEL | __GFP_NOFAIL))
		ledger_violation("a QP was freed without ib_destroy_qp()");
}

struct ib_qp *ledger_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *init)
{
	struct ib_qp *qp;

	if (card == MLX5 && !fits_mlx5(&init->cap))
		return ERR_PTR(-ENOMEM);
	qp = ib_create_qp(pd, init);
	if (!IS_ERR(qp))
		note_qp(qp);
	return qp;
}

int ledger_create_cm_qp(struct rdma_cm_id *id, struct ib_pd *pd, struct ib_qp_init_attr *init)
{
	int err = rdma_create_qp(id, pd, init);

	if (!err)
		note_qp(id->qp);
	return err;
}

static void announce_flush(struct timer_list *timer)
{
	struct late_flush *flush = container_of(timer, struct late_flush, timer);

	flush->cq->comp_handler(flush->cq, flush->cq->cq_context);
}

static bool hold_flush(struct ib_cq *cq, const struct ib_wc *wc)
{
	struct late_flush *flush;

	if (card != IRDMA || wc->status != IB_WC_WR_FLUSH_ERR || wc->wr_id & RPK_WR_ID_SHARED)
		return false;
	flush = rpk_alloc(sizeof(*flush));
	if (!flush)
		return false;
	flush->cq = cq;
	flush->wc = *wc;
	list_add_tail(&flush->node, &late_flushes);
	timer_setup(&flush->timer, announce_flush, 0);
	mod_timer(&flush->timer, jiffies + msecs_to_jiffies(IRDMA_FLUSH_DELAY_MS));
	return true;
}

static void free_flush(struct late_flush *flush)
{
	timer_delete_sync(&flush->timer);
	list_del(&flush->node);
	rpk_free(flush);
}

static int take_due_flushes(struct ib_cq *cq, int wanted, struct ib_wc *wcs)
{
	struct late_flush *flush, *next;
	int count = 0;

	list_for_each_entry_safe(flush, next, &late_flushes, node) {
		if (flush->cq != cq)
			continue;
		if (count == wanted || timer_pending(&flush->timer))
			break;
		wcs[count++] = flush->wc;
		free_flush(flush);
	}
	return count;
}

int ledger_poll_cq(struct ib_cq *cq, int wanted, struct ib_wc *wcs)
{
	int count;

	mutex_lock(&flush_lock);
	count = take_due_flushes(cq, wanted, wcs);
	while (count < wanted && ib_poll_cq(cq, 1, &wcs[count]) == 1) {
		const struct ib_wc *wc = &wcs[count];

		/* Nothing can wait for a shared receive on rxe or siw, and qedr is given none. */
		if (!xa_load(&live_qps, rpk_qp_index(wc->qp))) {
			if (!(wc->wr_id & RPK_WR_ID_SHARED))
				ledger_violation("a completion outlived its QP");
		} else if (hold_flush(cq, wc)) {
			continue;
		}
		count++;
	}
	mutex_unlock(&flush_lock);
	return count;
}

int ledger_destroy_qp(struct ib_qp *qp)
{
	struct late_flush *flush, *next;

	mutex_lock(&flush_lock);
	xa_erase(&live_qps, rpk_qp_index(qp));
	list_for_each_entry_safe(flush, next, &late_flushes, node) {
		if (flush->wc.qp == qp) {
			ledger_violation("a QP was destroyed before it was flushed");
			free_flush(flush);
		}
	}
	mutex_unlock(&flush_lock);
	return ib_destroy_qp(qp);
}

static int mimic_set(const char *text, const struct kernel_param *param)
{
	int index = sysfs_match_string(card_names, text);

	if (index < 0)
		return index;
	card = index;
	return 0;
}

static const struct kernel_param_ops mimic_ops = { .set = mimic_set };

module_param_cb(mimic, &mimic_ops, NULL, 0);
MODULE_PARM_DESC(mimic, "Take on the habits of swiotlb, mlx5, cxgb4, irdma, qedr or erdma");
