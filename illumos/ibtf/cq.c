// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Completion queues, and the receive CQs of channels that share receives.
//
// Handlers run in IBTF's threads rather than at interrupt level: only then does ibt_free_cq wait for a running one.
// A receive CQ is either armed or on its parent's ready list.
#include "illumos/ibtf/ibtf.h"

static rp_status allocate(struct os_device* device, uint32_t entries, ibt_cq_handler_t handler, void* argument,
                          ibt_cq_hdl_t* handle)
{
    ibt_cq_attr_t attr = {.cq_size = entries, .cq_flags = IBT_CQ_HANDLER_IN_THREAD};
    // Handler ids count from 1, as RP_TIED does. tavor has none.
    const uint32_t tied = device->instance->completion_vector;
    const uint_t handlers = ibtf_device_of(device)->hca->attr.hca_max_cq_handlers;
    if (tied != 0 && handlers != 0) {
        attr.cq_flags |= IBT_CQ_HID;
        attr.cq_hid = (tied - 1) % handlers + 1;
    }
    uint_t real_entries;
    const ibt_status_t status = ibt_alloc_cq(ibtf_handle_of(device), &attr, handle, &real_entries);
    if (status != IBT_SUCCESS) {
        *handle = NULL;
        return ibtf_status(device->instance, "ibt_alloc_cq", status);
    }
    ibt_set_cq_private(*handle, device);
    ibt_set_cq_handler(*handle, handler, argument);
    return RP_OK;
}

static void release(ibt_cq_hdl_t handle)
{
    mutex_enter(&ibtf_lock);
    ibt_set_cq_private(handle, NULL);
    mutex_exit(&ibtf_lock);
    ibt_status_t status;
    IBTF_RETRY(status, ibt_free_cq(handle));
}

static void cq_handler(ibt_cq_hdl_t handle, void* cq)
{
    core_cq_ready(cq);
}

rp_status ibtf_cq_create(struct os_cq* cq)
{
    struct ibtf_cq* state = cq->state;
    const rp_status status = allocate(cq->device, cq->entries, cq_handler, cq, &state->handle);
    if (status != RP_OK)
        return status;
    mutex_init(&state->lock, NULL, MUTEX_DRIVER, NULL);
    list_create(&state->ready_recv_cqs, sizeof(struct ibtf_recv_cq), offsetof(struct ibtf_recv_cq, link));
    return RP_OK;
}

void ibtf_cq_destroy(struct os_cq* cq)
{
    struct ibtf_cq* state = cq->state;
    release(state->handle);
    list_destroy(&state->ready_recv_cqs);
    mutex_destroy(&state->lock);
}

// Of a failed completion, only the id and the status are valid.
static void complete(const ibt_wc_t* completion, uint32_t qp_number)
{
    struct rp_wr* wr = (struct rp_wr*)(uintptr_t)completion->wc_id;
    if (completion->wc_status == IBT_WC_SUCCESS && wr->op == RP_OP_RECEIVE) {
        // A Write with immediate data gives its own length here, though none of it is in the receive.
        wr->bytes = completion->wc_type == IBT_WRC_RECV_RDMAWI ? 0 : completion->wc_bytes_xfer;
        wr->flags = 0;
        if (completion->wc_flags & IBT_WC_IMMED_DATA_PRESENT) {
            wr->flags = RP_WR_IMMEDIATE;
            wr->immediate = completion->wc_immed_data;
        }
        if (os_wr_of(wr)->header != NULL) {
            wr->destination->qp_number = completion->wc_qpn & IB_QPN_MASK;
            wr->destination->lid = completion->wc_slid;
            wr->destination->service_level = completion->wc_sl;
            wr->destination->is_global = (completion->wc_flags & IBT_WC_GRH_PRESENT) != 0;
        }
    }
    core_complete(wr, ibtf_completion_status(completion->wc_status), qp_number);
}

static ibt_status_t take(ibt_cq_hdl_t handle, ibt_wc_t* completions, uint_t wanted, uint_t* taken)
{
    const ibt_status_t status = ibt_poll_cq(handle, completions, wanted, taken);
    if (status != IBT_SUCCESS)
        *taken = 0;
    return status == IBT_CQ_EMPTY ? IBT_SUCCESS : status;
}

static uint32_t drain(struct os_cq* cq, ibt_cq_hdl_t handle, uint32_t qp_number, uint32_t budget)
{
    ibt_wc_t* completions = ibtf_device_of(cq->device)->completions;
    uint32_t total = 0;
    while (total < budget) {
        const uint_t wanted = budget - total < IBTF_BATCH ? budget - total : IBTF_BATCH;
        uint_t taken;
        ibt_status_t status = take(handle, completions, wanted, &taken);
        if (status != IBT_SUCCESS) // spares each poll the clock
            IBTF_RETRY(status, take(handle, completions, wanted, &taken));
        for (uint_t index = 0; index < taken; ++index)
            complete(&completions[index], qp_number);
        total += taken;
        if (taken < wanted)
            break;
    }
    return total;
}

static bool arm(ibt_cq_hdl_t handle)
{
    ibt_status_t status;
    IBTF_RETRY(status, ibt_enable_cq_notify(handle, IBT_NEXT_COMPLETION));
    return status == IBT_SUCCESS;
}

// The lock keeps each receive CQ alive while it is polled.
static uint32_t drain_recv_cqs(struct os_cq* cq, uint32_t budget)
{
    struct ibtf_cq* state = cq->state;
    uint32_t total = 0;
    bool armed = true;
    mutex_enter(&state->lock);
    while (total < budget && armed && !list_is_empty(&state->ready_recv_cqs)) {
        struct ibtf_recv_cq* recv_cq = list_remove_head(&state->ready_recv_cqs);
        armed = arm(recv_cq->handle);
        total += drain(cq, recv_cq->handle, recv_cq->qp_number, budget - total);
        if (total == budget || !armed)
            list_insert_tail(&state->ready_recv_cqs, recv_cq);
    }
    mutex_exit(&state->lock);
    if (!armed)
        core_device_removed(cq->device);
    return total;
}

void ibtf_cq_add(struct os_cq* cq, struct rp_wr* wr, rp_status status)
{
    struct ibtf_cq* state = cq->state;
    os_wr_of(wr)->scratch[0] = (uint64_t)status;
    mutex_enter(&state->lock);
    ibtf_requests_add(&state->registered, wr);
    mutex_exit(&state->lock);
    core_cq_ready(cq);
}

static uint32_t drain_registered(struct ibtf_cq* state, uint32_t budget)
{
    for (uint32_t total = 0; total < budget; ++total) {
        mutex_enter(&state->lock);
        struct rp_wr* wr = ibtf_requests_take(&state->registered);
        mutex_exit(&state->lock);
        if (wr == NULL)
            return total;
        core_complete(wr, (rp_status)os_wr_of(wr)->scratch[0], 0);
    }
    return budget;
}

// The receive CQs come last: the others are bounded by what the loop itself posts, so they cannot starve them.
uint32_t ibtf_cq_poll(struct os_cq* cq, uint32_t budget)
{
    struct ibtf_cq* state = cq->state;
    uint32_t taken = drain_registered(state, budget);
    taken += drain(cq, state->handle, 0, budget - taken);
    return taken + drain_recv_cqs(cq, budget - taken);
}

// A queue that cannot be armed is as broken as one that overflowed.
void ibtf_cq_arm(struct os_cq* cq)
{
    const struct ibtf_cq* state = cq->state;
    if (!arm(state->handle))
        core_device_removed(cq->device);
}

void ibtf_recv_cq_mark(struct ibtf_recv_cq* recv_cq)
{
    struct ibtf_cq* parent = recv_cq->parent->state;
    mutex_enter(&parent->lock);
    if (!recv_cq->retired && !list_link_active(&recv_cq->link))
        list_insert_tail(&parent->ready_recv_cqs, recv_cq);
    mutex_exit(&parent->lock);
    core_cq_ready(recv_cq->parent);
}

static void recv_cq_handler(ibt_cq_hdl_t handle, void* recv_cq)
{
    ibtf_recv_cq_mark(recv_cq);
}

// It is first armed by the poll that follows ibtf_recv_cq_mark.
rp_status ibtf_recv_cq_create(struct ibtf_recv_cq* recv_cq, struct os_cq* parent, uint32_t entries)
{
    recv_cq->parent = parent;
    return allocate(parent->device, entries, recv_cq_handler, recv_cq, &recv_cq->handle);
}

void ibtf_recv_cq_destroy(struct ibtf_recv_cq* recv_cq)
{
    if (recv_cq->handle == NULL)
        return;
    struct ibtf_cq* parent = recv_cq->parent->state;
    mutex_enter(&parent->lock);
    recv_cq->retired = true;
    if (list_link_active(&recv_cq->link))
        list_remove(&parent->ready_recv_cqs, recv_cq);
    mutex_exit(&parent->lock);
    release(recv_cq->handle);
    recv_cq->handle = NULL;
}
