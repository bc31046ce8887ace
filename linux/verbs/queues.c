// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Completion queues and shared receive queues. A work request's id is its rp_wr.
#include "linux/verbs/verbs.h"

#include <errno.h>

enum { POLL_BATCH = 16 };

rp_status verbs_cq_create(struct os_cq* cq)
{
    const struct verbs_device* device = verbs_device_of(cq->device);
    const uint32_t tied = cq->device->instance->completion_vector;
    const int vectors = device->context->num_comp_vectors;
    const int vector = tied != 0 && vectors > 0 ? (int)((tied - 1) % (uint32_t)vectors) : 0;
    VERBS_HANDLE(ibv_cq, cq) = ibv_create_cq(device->context, (int)cq->entries, cq, device->completions, vector);
    if (VERBS_HANDLE(ibv_cq, cq) == NULL && verbs_make_room())
        VERBS_HANDLE(ibv_cq, cq) = ibv_create_cq(device->context, (int)cq->entries, cq, device->completions, vector);
    if (VERBS_HANDLE(ibv_cq, cq) == NULL)
        return verbs_fail_to_pin(cq->device->instance->loop, "ibv_create_cq", errno, 0);
    return RP_OK;
}

void verbs_cq_destroy(struct os_cq* cq)
{
    verbs_destroy_unowned(verbs_instance_of(cq->device->instance), VERBS_HANDLE(ibv_cq, cq));
    ibv_destroy_cq(VERBS_HANDLE(ibv_cq, cq));
}

void verbs_cq_arm(struct os_cq* cq)
{
    ibv_req_notify_cq(VERBS_HANDLE(ibv_cq, cq), 0);
}

// Of a failed completion only the id, the status and the queue pair's number are valid.
static void complete(const struct ibv_wc* completion)
{
    struct rp_wr* wr = (struct rp_wr*)(uintptr_t)completion->wr_id;
    if (completion->status == IBV_WC_SUCCESS && wr->op == RP_OP_RECEIVE) {
        // For a Write with immediate data the device gives the Write's length, and none of that is in the receive.
        wr->bytes = completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? 0 : completion->byte_len;
        wr->flags = 0;
        if (completion->wc_flags & IBV_WC_WITH_IMM) {
            wr->flags = RP_WR_IMMEDIATE;
            wr->immediate = be32toh(completion->imm_data);
        }
        if (os_wr_of(wr)->header != NULL) {
            wr->destination->qp_number = completion->src_qp;
            wr->destination->lid = completion->slid;
            wr->destination->service_level = completion->sl;
            wr->destination->is_global = completion->wc_flags & IBV_WC_GRH;
        }
    }
    verbs_count_completion(wr);
    core_complete(wr, completion->status == IBV_WC_SUCCESS ? RP_OK : rpl_completion_failure(completion->status),
                  completion->qp_num);
}

uint32_t verbs_cq_poll(struct os_cq* cq, uint32_t budget)
{
    uint32_t taken = 0;
    while (taken < budget) {
        struct ibv_wc completions[POLL_BATCH];
        const int wanted = (int)verbs_min(budget - taken, POLL_BATCH);
        const int count = ibv_poll_cq(VERBS_HANDLE(ibv_cq, cq), wanted, completions);
        for (int index = 0; index < count; ++index, ++taken)
            complete(&completions[index]);
        if (count < wanted)
            break;
    }
    return taken;
}

rp_status verbs_srq_create(struct os_srq* srq)
{
    const struct verbs_device* device = verbs_device_of(srq->device);
    struct ibv_srq_init_attr wanted = {.attr = {.max_wr = srq->depth, .max_sge = device->max_srq_segments}};
    VERBS_HANDLE(ibv_srq, srq) = ibv_create_srq(device->pd, &wanted);
    if (VERBS_HANDLE(ibv_srq, srq) == NULL && verbs_make_room())
        VERBS_HANDLE(ibv_srq, srq) = ibv_create_srq(device->pd, &wanted);
    if (VERBS_HANDLE(ibv_srq, srq) == NULL)
        return verbs_fail_to_pin(srq->device->instance->loop, "ibv_create_srq", errno, 0);
    return RP_OK;
}

void verbs_srq_destroy(struct os_srq* srq)
{
    verbs_destroy_unowned(verbs_instance_of(srq->device->instance), VERBS_HANDLE(ibv_srq, srq));
    ibv_destroy_srq(VERBS_HANDLE(ibv_srq, srq));
}
