// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Completion queues, and the thread that calls their handlers. Arming asks only about completions that come later.
#include "lab/illumos/hca/hca.h"

#include <sys/disp.h>

struct completion {
    ibt_wc_t result;
    ibc_qp_hdl_t qp;
    struct work_queue* queue;
    uint64_t serial; // in that queue, counted from 1
};

static list_t due;
static kcondvar_t changed;
static ibc_cq_hdl_t in_handler;
static ddi_taskq_t* thread;
static bool stopping;

static void call_handlers(void* unused)
{
    LOCKED;
    while (!stopping) {
        ibc_cq_hdl_t cq = in_handler = list_remove_head(&due);
        if (cq == NULL) {
            cv_wait(&changed, &hca_lock);
            continue;
        }
        mutex_exit(&hca_lock);
        ibc_cq_handler(cq->hca->ibtl, cq->ibtl);
        mutex_enter(&hca_lock);
        cv_broadcast(&changed);
    }
}

void cq_start(void)
{
    LIST_OF(&due, struct ibc_cq_s);
    cv_init(&changed, NULL, CV_DRIVER, NULL);
    thread = ddi_taskq_create(NULL, "softhca_interrupt", 1, maxclsyspri, 0);
    VERIFY0(ddi_taskq_dispatch(thread, call_handlers, NULL, DDI_SLEEP));
}

void cq_stop(void)
{
    mutex_enter(&hca_lock);
    stopping = true;
    cv_broadcast(&changed);
    mutex_exit(&hca_lock);
    ddi_taskq_destroy(thread);
    cv_destroy(&changed);
}

static void add(ibc_cq_hdl_t cq, const struct completion* completion, bool is_urgent)
{
    if (cq->added - cq->taken == cq->size && !cq->has_overflowed) {
        cmn_err(CE_WARN, "softhca: a completion queue of %u entries has overflowed", cq->size);
        cq->has_overflowed = true;
        ibc_async_handler(cq->hca->ibtl, IBT_ERROR_CQ, &(ibc_async_event_t){.ev_cq_hdl = cq->ibtl});
    }
    if (cq->has_overflowed)
        return;
    cq->ring[cq->added++ % cq->size] = *completion;
    if (cq->armed == 0 || (cq->armed == IBT_NEXT_SOLICITED && !is_urgent))
        return;
    cq->armed = 0;
    if (!list_link_active(&cq->link))
        list_insert_tail(&due, cq);
    cv_broadcast(&changed);
}

void cq_complete(ibc_qp_hdl_t qp, struct work_queue* queue, ibt_wc_t result, bool is_solicited)
{
    const ibt_send_wr_t* wr = &oldest(queue)->wr;
    const bool is_send = queue == &qp->sends, failed = result.wc_status != IBT_WC_SUCCESS;
    struct completion completion = {result, qp, queue, ++queue->completed};
    if (is_send && !failed && (qp->made.qp_flags & IBT_WR_SIGNALED) && !(wr->wr_flags & IBT_WR_SEND_SIGNAL))
        return;
    if (failed) {
        (void)memset(&completion.result, 0xa5, sizeof result);
        completion.result.wc_status = result.wc_status;
        completion.result.wc_flags = 0;
    } else if (is_send) {
        completion.result.wc_type = wr->wr_opcode;
    }
    completion.result.wc_id = wr->wr_id;
    add(is_send ? qp->made.qp_ibc_scq_hdl : qp->made.qp_ibc_rcq_hdl, &completion, is_solicited || failed);
}

// A send's completion also frees the slots of unsignalled ones before it. Shared receives are polled in any order.
static void free_slots(const struct completion* completion)
{
    if (completion->queue == &completion->qp->sends)
        completion->queue->polled = completion->serial;
    else
        ++completion->queue->polled;
}

static void discard(ibc_cq_hdl_t cq, ibc_qp_hdl_t qp)
{
    uint64_t kept = cq->taken;
    for (uint64_t index = cq->taken; index < cq->added; ++index) {
        const struct completion* completion = &cq->ring[index % cq->size];
        if (completion->qp == qp)
            free_slots(completion);
        else
            cq->ring[kept++ % cq->size] = *completion;
    }
    cq->added = kept;
}

void cq_discard(ibc_qp_hdl_t qp)
{
    discard(qp->made.qp_ibc_scq_hdl, qp);
    discard(qp->made.qp_ibc_rcq_hdl, qp);
}

static ibt_status_t verb_alloc(ibc_hca_hdl_t hca, ibt_cq_hdl_t ibtl, ibt_cq_attr_t* attr, ibc_cq_hdl_t* handle,
                               uint_t* size)
{
    LOCKED;
    if (attr->cq_size == 0 || attr->cq_size > MAX_CQ_ENTRIES)
        return IBT_HCA_CQ_EXCEEDED;
    ibc_cq_hdl_t cq = *handle = hca_make(hca, sizeof *cq);
    *cq = (struct ibc_cq_s){.hca = hca, .ibtl = ibtl, .size = attr->cq_size};
    cq->ring = kmem_alloc(cq->size * sizeof *cq->ring, KM_SLEEP);
    if (size != NULL)
        *size = cq->size;
    return IBT_SUCCESS;
}

static ibt_status_t verb_free(ibc_hca_hdl_t hca, ibc_cq_hdl_t cq)
{
    LOCKED;
    if (cq->users != 0)
        return IBT_CQ_BUSY;
    if (list_link_active(&cq->link))
        list_remove(&due, cq);
    while (in_handler == cq)
        cv_wait(&changed, &hca_lock);
    kmem_free(cq->ring, cq->size * sizeof *cq->ring);
    hca_unmake(hca, cq, sizeof *cq);
    return IBT_SUCCESS;
}

static ibt_status_t verb_query(ibc_hca_hdl_t hca, ibc_cq_hdl_t cq, uint_t* size, uint_t* count, uint_t* delay_us,
                               ibt_cq_handler_id_t* handler)
{
    *size = cq->size;
    *count = *delay_us = *handler = 0;
    return IBT_SUCCESS;
}

// Moderation is only a wish.
static ibt_status_t verb_modify(ibc_hca_hdl_t hca, ibc_cq_hdl_t cq, uint_t count, uint_t delay_us,
                                ibt_cq_handler_id_t handler)
{
    return IBT_SUCCESS;
}

static ibt_status_t verb_poll(ibc_hca_hdl_t hca, ibc_cq_hdl_t cq, ibt_wc_t* results, uint_t room, uint_t* polled)
{
    LOCKED;
    uint_t count = 0;
    while (count < room && cq->taken < cq->added) {
        const struct completion* completion = &cq->ring[cq->taken++ % cq->size];
        results[count++] = completion->result;
        free_slots(completion);
    }
    if (polled != NULL)
        *polled = count;
    return count != 0 ? IBT_SUCCESS : IBT_CQ_EMPTY;
}

static ibt_status_t verb_notify(ibc_hca_hdl_t hca, ibc_cq_hdl_t cq, ibt_cq_notify_flags_t kind)
{
    LOCKED;
    if (cq->armed != IBT_NEXT_COMPLETION)
        cq->armed = kind;
    return IBT_SUCCESS;
}

// There is one interrupt, so a scheduling group is nothing.
static ibt_status_t verb_alloc_group(ibc_hca_hdl_t hca, ibt_cq_sched_attr_t* attr, ibc_sched_hdl_t* group)
{
    *group = NULL;
    return IBT_SUCCESS;
}

static ibt_status_t verb_free_group(ibc_hca_hdl_t hca, ibc_sched_hdl_t group)
{
    return IBT_SUCCESS;
}

void cq_add_verbs(ibc_operations_t* verbs)
{
    verbs->ibc_alloc_cq = verb_alloc;
    verbs->ibc_free_cq = verb_free;
    verbs->ibc_query_cq = verb_query;
    verbs->ibc_modify_cq = verb_modify;
    verbs->ibc_poll_cq = verb_poll;
    verbs->ibc_notify_cq = verb_notify;
    verbs->ibc_alloc_cq_sched = verb_alloc_group;
    verbs->ibc_free_cq_sched = verb_free_group;
}
