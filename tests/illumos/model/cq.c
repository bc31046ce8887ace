// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Completion queues. Arming asks about the next completion only: those already there call no handler.
#include "tests/illumos/model/fabric.h"

struct entry {
    list_node_t link;
    ibt_wc_t completion;
    ibt_channel_hdl_t channel;
    struct work_queue* queue;
    uint_t slots;
};

static void notify(void* owner)
{
    ibt_cq_hdl_t cq = owner;
    const ibt_cq_handler_t handler = cq->handler;
    void* argument = cq->argument;
    handler_begin();
    if (handler != NULL)
        handler(cq, argument);
    handler_end();
}

ibt_status_t ibt_alloc_cq(ibt_hca_hdl_t hca, ibt_cq_attr_t* attr, ibt_cq_hdl_t* handle, uint_t* real_size)
{
    SLEEPS_AND_FALLIBLE(ibt_alloc_cq);
    if (attr->cq_size == 0 || attr->cq_size > hca->attr.hca_max_cq_sz)
        return refuse(RULE_bad_argument, __func__, IBT_HCA_CQ_EXCEEDED);
    if (!(attr->cq_flags & IBT_CQ_HANDLER_IN_THREAD))
        return refuse(RULE_bad_argument, "handlers at interrupt level are not modelled", IBT_NOT_SUPPORTED);
    if ((attr->cq_flags & IBT_CQ_HID) && attr->cq_hid - 1 >= hca->attr.hca_max_cq_handlers)
        return refuse(RULE_bad_argument, "no such CQ handler", IBT_INVALID_PARAM);
    ibt_cq_hdl_t cq = *handle = object_create(hca, sizeof *cq);
    cq->hca = hca;
    cq->size = *real_size = attr->cq_size;
    cq->notify = (struct job){.run = notify, .owner = cq};
    LIST_OF(&cq->entries, struct entry);
    list_insert_tail(&fabric.cqs, cq);
    return IBT_SUCCESS;
}

ibt_status_t ibt_free_cq(ibt_cq_hdl_t cq)
{
    SLEEPS_AND_FALLIBLE(ibt_free_cq);
    if (cq->users != 0)
        return refuse(RULE_freed_in_use, __func__, IBT_CQ_BUSY);
    job_cancel(&cq->notify);
    while (job_is_running(&cq->notify))
        fabric_wait();
    list_remove(&fabric.cqs, cq);
    object_retire(cq->hca);
    host_free(cq);
    return IBT_SUCCESS;
}

void ibt_set_cq_handler(ibt_cq_hdl_t cq, ibt_cq_handler_t handler, void* argument)
{
    FABRIC_LOCKED;
    cq->handler = handler;
    cq->argument = argument;
}

// Like IBTF, the accessors of private pointers take no lock.
void ibt_set_cq_private(ibt_cq_hdl_t cq, void* private)
{
    cq->private = private;
}

void* ibt_get_cq_private(ibt_cq_hdl_t cq)
{
    return cq->private;
}

ibt_status_t ibt_enable_cq_notify(ibt_cq_hdl_t cq, ibt_cq_notify_flags_t kind)
{
    FALLIBLE(ibt_enable_cq_notify);
    cq->armed = true;
    return IBT_SUCCESS;
}

static void drop(ibt_cq_hdl_t cq, struct entry* entry)
{
    list_remove(&cq->entries, entry);
    --cq->count;
    entry->queue->used -= entry->slots;
    host_free(entry);
}

ibt_status_t ibt_poll_cq(ibt_cq_hdl_t cq, ibt_wc_t* completions, uint_t wanted, uint_t* taken)
{
    FALLIBLE(ibt_poll_cq);
    if (wanted == 0)
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    for (*taken = 0; *taken < wanted && cq->count != 0; ++*taken) {
        struct entry* entry = list_head(&cq->entries);
        completions[*taken] = entry->completion;
        drop(cq, entry);
    }
    cq->waiting_since_ns = host_now_ns();
    return *taken != 0 ? IBT_SUCCESS : IBT_CQ_EMPTY;
}

void cq_add(ibt_cq_hdl_t cq, ibt_channel_hdl_t channel, struct work_queue* queue, const ibt_wc_t* completion)
{
    if (cq->count >= cq->size)
        host_breach(RULE_queue_overflow, "a completion queue");
    struct entry* entry = host_alloc(sizeof *entry);
    *entry =
        (struct entry){.completion = *completion, .channel = channel, .queue = queue, .slots = 1 + queue->unsignalled};
    queue->unsignalled = 0;
    list_insert_tail(&cq->entries, entry);
    if (cq->count++ == 0)
        cq->waiting_since_ns = host_now_ns();
    if (cq->armed)
        job_schedule(&cq->notify, 0);
    cq->armed = false;
}

// What the drivers do as they free a channel.
void cq_purge(ibt_cq_hdl_t cq, ibt_channel_hdl_t channel)
{
    struct entry* next;
    for (struct entry* entry = list_head(&cq->entries); entry != NULL; entry = next) {
        next = list_next(&cq->entries, entry);
        if (entry->channel == channel)
            drop(cq, entry);
    }
}

void cq_check_rearms(void)
{
    const uint64_t now_ns = host_now_ns();
    FOR_EACH(struct ibtl_cq_s, cq, &fabric.cqs)
    {
        if (cq->count != 0 && now_ns - cq->waiting_since_ns > fabric.rearm_limit_ns) {
            host_breach(RULE_missed_rearm, "a completion was never polled");
            cq->waiting_since_ns = now_ns;
        }
    }
}

void model_break_cq(void)
{
    FABRIC_LOCKED;
    ibt_async_event_t event = {.ev_cq_hdl = list_head(&fabric.cqs)};
    client_tell(event.ev_cq_hdl->hca, IBT_ERROR_CQ, &event);
}
