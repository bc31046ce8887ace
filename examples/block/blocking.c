// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Opening either end from a thread that may sleep, such as the one that loads a module.
#include "block.h"

struct attaching {
    struct rp_loop* loop;
    const struct block_initiator_options* options;
    struct block_initiator* initiator;
};

static void on_ready(void* waiter, rp_status status)
{
    rp_waiter_finish(waiter, status);
}

static void start_attaching(struct rp_waiter* waiter, void* context)
{
    struct attaching* call = context;
    const rp_status status = block_initiator_open(call->loop, call->options, on_ready, waiter, &call->initiator);

    if (status != RP_OK)
        rp_waiter_finish(waiter, status);
}

rp_status block_attach(struct rp_loop* loop, const struct block_initiator_options* options,
                       struct block_initiator** initiator)
{
    struct attaching call = {loop, options, NULL};
    const rp_status status = rp_loop_await(loop, start_attaching, &call);

    if (status == RP_OK)
        *initiator = call.initiator;
    return status;
}

struct serving {
    struct rp_loop* loop;
    struct rp_addr* local;
    size_t bytes;
    struct block_target** target;
};

static rp_status start_serving(void* context)
{
    const struct serving* call = context;
    struct block_store* store = block_ramdisk_create(call->loop, call->bytes);
    rp_status status;

    if (store == NULL)
        return RP_E_NO_MEMORY;
    status = block_target_open(call->loop, call->local, store, call->target);
    if (status != RP_OK)
        store->release(store);
    return status;
}

rp_status block_serve_ramdisk(struct rp_loop* loop, struct rp_addr* local, size_t bytes, struct block_target** target)
{
    struct serving call = {loop, local, bytes, target};

    return rp_loop_call(loop, start_serving, &call);
}
