// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RDS's RDMA between two nodes of one host, for the model and for the lab's kernel. A cookie has only 32 bits for an
// address, so this works only if the provider's exposures can be zero-based.
#include "tests/illumos/rds_rdma.h"

#include "rdmaport/rds.h"

// The region starts inside a page, and a transfer leaves MARGIN of it alone at each end.
enum { PORT = 7, SKEW = 5001, MARGIN = 1000, OFFERED = 1, WRITTEN = 2 };

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        const rp_status try_status = (call);                                                                           \
        if (try_status != RP_OK)                                                                                       \
            return try_status;                                                                                         \
    } while (0)

struct side {
    struct rp_rds_node* node;
    struct rp_rds_socket* socket;
    struct rp_addr addr;
};

struct run {
    struct rp_loop* loop;
    uint64_t timeout_ns;
    struct side owner, user;
    uint8_t *offered, *local;
    struct rp_rds_region* region;
    struct rp_rds_transfer transfer;
    struct rp_waiter* releaser;
};

static uint8_t pattern(uint8_t seed, size_t index)
{
    return (uint8_t)(seed + index % 251 + index / 4096);
}

static void fill(uint8_t* bytes, size_t first, size_t count, uint8_t seed)
{
    for (size_t index = first; index < first + count; ++index)
        bytes[index] = pattern(seed, index);
}

static rp_status verify(const uint8_t* bytes, size_t first, size_t count, uint8_t seed)
{
    for (size_t index = first; index < first + count; ++index) {
        if (bytes[index] != pattern(seed, index))
            return RP_E_PROTOCOL;
    }
    return RP_OK;
}

static rp_status open_side(const struct run* run, struct side* side)
{
    const struct rp_rds_node_options node = {
        .size = sizeof node, .local = side->addr, .timeout_ns = run->timeout_ns, .give_up_ns = run->timeout_ns};
    const struct rp_rds_socket_options socket = {.size = sizeof socket, .port = PORT};
    struct rp_rds_node_info info = {.size = sizeof info};
    TRY(rp_rds_node_create(run->loop, &node, &side->node));
    TRY(rp_rds_node_query(side->node, &info));
    side->addr = info.local;
    return rp_rds_open(side->node, &socket, &side->socket);
}

static void on_released(void* context, rp_status status)
{
    struct run* run = context;
    run->region = NULL;
    if (run->releaser != NULL)
        rp_waiter_finish(run->releaser, status);
}

static rp_status offer(void* context)
{
    struct run* run = context;
    TRY(open_side(run, &run->owner));
    TRY(open_side(run, &run->user));
    const struct rp_rds_region_options options = {.size = sizeof options,
                                                  .flags = RP_RDS_READ | RP_RDS_WRITE,
                                                  .addr = run->offered,
                                                  .bytes = MARGIN + run->transfer.bytes + MARGIN,
                                                  .done = on_released,
                                                  .context = run};
    TRY(rp_rds_region_create(run->owner.socket, &options, &run->region));
    const struct rp_rds_message message = {
        .size = sizeof message, .port = PORT, .node = run->user.addr, .region = run->region};
    return rp_rds_send(run->owner.socket, &message);
}

static void on_moved(void* waiter, rp_status status)
{
    rp_waiter_finish(waiter, status);
}

static void start_transfer(struct rp_waiter* waiter, void* context)
{
    struct run* run = context;
    run->transfer.done = on_moved;
    run->transfer.context = waiter;
    const struct rp_rds_message message = {
        .size = sizeof message, .port = PORT, .node = run->owner.addr, .transfer = &run->transfer};
    const rp_status status = rp_rds_send(run->user.socket, &message);
    if (status != RP_OK)
        rp_waiter_finish(waiter, status);
}

static rp_status transfer(struct run* run, uint32_t flags)
{
    struct rp_rds_datagram datagram = {.size = sizeof datagram};
    run->transfer.flags = flags;
    TRY(rp_loop_await(run->loop, start_transfer, run));
    return rp_rds_receive_wait(run->owner.socket, NULL, 0, 0, &datagram, run->timeout_ns);
}

static rp_status read_and_write(struct run* run)
{
    const size_t bytes = run->transfer.bytes;
    struct rp_rds_datagram datagram = {.size = sizeof datagram};
    fill(run->offered, 0, MARGIN + bytes + MARGIN, OFFERED);
    TRY(rp_loop_call(run->loop, offer, run));
    TRY(rp_rds_receive_wait(run->user.socket, NULL, 0, 0, &datagram, run->timeout_ns));
    run->transfer.cookie = datagram.cookie;
    TRY(transfer(run, RP_RDS_READ | RP_RDS_FENCE));
    TRY(verify(run->local, MARGIN, bytes, OFFERED));
    fill(run->local, MARGIN, bytes, WRITTEN);
    TRY(transfer(run, RP_RDS_WRITE));
    TRY(verify(run->offered, 0, MARGIN, OFFERED));
    TRY(verify(run->offered, MARGIN, bytes, WRITTEN));
    return verify(run->offered, MARGIN + bytes, MARGIN, OFFERED);
}

static void release(struct rp_waiter* waiter, void* context)
{
    struct run* run = context;
    run->releaser = waiter;
    if (run->region != NULL)
        rp_rds_region_release(run->region);
    else
        rp_waiter_finish(waiter, RP_E_CONNECTION_LOST);
}

static rp_status close_sides(void* context)
{
    const struct run* run = context;
    rp_rds_node_destroy(run->owner.node);
    rp_rds_node_destroy(run->user.node);
    return RP_OK;
}

rp_status rds_rdma_run(struct rp_loop* loop, const struct rp_addr* owner, const struct rp_addr* user, uint32_t bytes,
                       uint64_t timeout_ns)
{
    const size_t span = (size_t)MARGIN + bytes + MARGIN;
    uint8_t* block = rp_alloc(loop, SKEW + 2 * span);
    if (block == NULL)
        return RP_E_NO_MEMORY;
    struct run run = {loop, timeout_ns, .owner.addr = *owner, .user.addr = *user, block + SKEW, block + SKEW + span};
    run.transfer = (struct rp_rds_transfer){
        .size = sizeof run.transfer, .offset = MARGIN, .addr = run.local + MARGIN, .bytes = bytes};
    const rp_status moved = read_and_write(&run);
    const rp_status released = rp_loop_await(loop, release, &run);
    TRY(rp_loop_call(loop, close_sides, &run));
    rp_free(loop, block, SKEW + 2 * span);
    return moved != RP_OK ? moved : released;
}
