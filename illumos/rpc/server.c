// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The serving side. The loop puts each call on the kernel's queue. A service thread takes it from there, and waits for
// each Read, Write and Send that it needs.
#include "illumos/rpc/plugin.h"

#include <sys/stream.h>

// rpcmod has this, and no header. It is what the kernel's replies grant.
extern uint32_t rdma_bufs_granted;

// At the limit of connections, a client that has made no call for this long gives way.
#define SILENT_NS (10 * RP_SECOND)

// Both are the loop's, and null unless the kernel is serving.
static struct rp_listener* listener;
static queue_t* call_queue;

struct transfer {
    struct rp_wr wr;
    struct rpr_connection* connection;
    struct clist* message; // of a Send
    const struct rp_buffer* buffer;
    struct rp_mem* mem; // of a Read or Write
    struct rp_timer timeout;
    struct rp_waiter* waiter;
};

// Credits bound the calls that wait for a thread. An interrupted client uses one again, so there is some slack.
static bool count_call(struct rpr_connection* connection)
{
    mutex_enter(&connection->base.c_lock);
    const bool is_allowed = ++connection->queued_calls <= 2 * rdma_bufs_granted;
    mutex_exit(&connection->base.c_lock);
    return is_allowed;
}

rdma_stat rpr_call_was_taken(CONN* base, struct clist* buffer)
{
    mutex_enter(&base->c_lock);
    --rpr_connection_of(base)->queued_calls;
    mutex_exit(&base->c_lock);
    rpr_message_free(base, buffer);
    return RDMA_SUCCESS;
}

static rp_status deliver_call(struct rpr_connection* connection, void* message, uint32_t bytes)
{
    if (call_queue == NULL)
        return RP_E_CANCELED;
    if (!rpr_admit_call(message, bytes) || !count_call(connection))
        return RP_E_PROTOCOL;
    rdma_recv_data_t call = {.conn = &connection->base, .rpcmsg = {.type = RECV_BUFFER, .len = bytes}};
    mblk_t* block = allocb(sizeof call, BPRI_MED);
    if (block == NULL || !rpr_lend(connection, &call.rpcmsg, KM_NOSLEEP)) {
        freemsg(block);
        return RP_E_NO_MEMORY;
    }
    bcopy(message, call.rpcmsg.addr, bytes);
    bcopy(&call, block->b_wptr, sizeof call);
    block->b_wptr += sizeof call;
    rp_dial_confirm(connection->dial);
    rpr_connection_hold(connection);
    (void)svc_queuereq(call_queue, block, FALSE);
    return RP_OK;
}

static rp_status on_dial_event(void* context, const struct rp_dial_event* event)
{
    struct rpr_connection* connection = context;
    if (event->type == RP_DIAL_READY)
        return rpr_connection_proceed(connection, event->id, rdma_bufs_granted);
    if (event->type == RP_DIAL_UP)
        rpr_connection_is_up(connection);
    if (event->type == RP_DIAL_DOWN)
        rpr_connection_ended(connection, event->status);
    return RP_OK;
}

static rp_status on_listener_event(void* unused, const struct rp_dial_event* event)
{
    if (event->type != RP_DIAL_REQUEST)
        return RP_OK;
    struct rpr_connection* connection = rpr_connection_accept(event->peer);
    if (connection == NULL)
        return RP_E_NO_MEMORY;
    connection->dial = event->dial;
    connection->deliver = deliver_call;
    rp_dial_set_handler(event->dial, on_dial_event, connection);
    return RP_OK;
}

// On every address, as nfsd does for TCP. The IPv6 wildcard serves IPv4 too.
static rp_status start_listening(void* service)
{
    const struct rp_addr any = {.family = RP_IPV6, .port = (uint16_t)rdmaport_rpc_port};
    const struct rp_dial_options options = {.size = sizeof options,
                                            .flags = RP_DIAL_RECONNECT,
                                            .handler = on_listener_event,
                                            .name = "kernel RPC",
                                            .silent_ns = SILENT_NS};
    const rp_status status = listener == NULL ? rp_listen(rpr_loop, &any, &options, &listener) : RP_E_ADDRESS_IN_USE;
    if (status == RP_OK)
        call_queue = &((struct rdma_svc_data*)service)->q;
    return status;
}

void rpr_listen(struct rdma_svc_data* service)
{
    const rp_status status = rp_loop_call(rpr_loop, start_listening, service);
    service->active = status == RP_OK;
    service->err_code = status == RP_OK ? RDMA_SUCCESS : RDMA_FAILED;
    if (status != RP_OK)
        cmn_err(CE_WARN, "rdmaport_rpc: cannot listen on port %d: %s", rdmaport_rpc_port, rp_status_message(status));
}

static rp_status stop_listening(void* unused)
{
    rp_listener_close(listener);
    listener = NULL;
    call_queue = NULL;
    rpr_disconnect_all(RDMA_CC_SRV);
    return RP_OK;
}

// No call is queued afterwards.
void rpr_stop_listening(struct rdma_svc_data* service)
{
    (void)rp_loop_call(rpr_loop, stop_listening, NULL);
    service->active = 0;
}

static rp_status check_listener(void* unused)
{
    return listener != NULL ? RP_E_BUSY : RP_OK;
}

bool rpr_is_listening(void)
{
    return rp_loop_call(rpr_loop, check_listener, NULL) != RP_OK;
}

static void finish_transfer(struct transfer* transfer, rp_status status)
{
    rp_timer_stop(rpr_loop, &transfer->timeout);
    rp_buffer_put(transfer->buffer);
    rp_mem_unmap(transfer->mem);
    // Only a lost connection makes the client call again.
    if (status != RP_OK)
        rpr_disconnect(transfer->connection, status);
    rp_waiter_finish(transfer->waiter, status);
}

static void on_transferred(struct rp_wr* wr)
{
    finish_transfer(wr->context, wr->status);
}

// A live client that does not play its part must not keep a service thread.
static void on_timeout(void* connection)
{
    rpr_disconnect(connection, RP_E_TIMEOUT);
}

static rp_status prepare(struct transfer* transfer)
{
    struct rpr_connection* connection = transfer->connection;
    struct rp_segment* segment = &transfer->wr.segments[0];
    if (transfer->message != NULL)
        return rpr_prepare_send(connection, transfer->message, &transfer->wr, &transfer->buffer);
    if (connection->id == NULL)
        return RP_E_CLOSED;
    const uint32_t access = transfer->wr.op == RP_OP_READ ? RP_MEM_SINK : RP_MEM_SOURCE;
    const rp_status status =
        rp_mem_map(rp_cm_device(connection->id), segment->addr, segment->bytes, access, &transfer->mem);
    segment->mem = transfer->mem;
    return status;
}

static void start_transfer(struct rp_waiter* waiter, void* context)
{
    struct transfer* transfer = context;
    transfer->waiter = waiter;
    transfer->wr.done = on_transferred;
    transfer->wr.context = transfer;
    rp_timer_init(&transfer->timeout, on_timeout, transfer->connection);
    rp_status status = prepare(transfer);
    if (status == RP_OK)
        status = rp_post(transfer->connection->id, &transfer->wr);
    if (status == RP_OK)
        rp_timer_start(rpr_loop, &transfer->timeout, (uint64_t)rdmaport_rpc_timeout_s * RP_SECOND);
    else
        finish_transfer(transfer, status);
}

static rdma_stat run(struct transfer* transfer)
{
    return rp_loop_await(rpr_loop, start_transfer, transfer) == RP_OK ? RDMA_SUCCESS : RDMA_CONNLOST;
}

rdma_stat rpr_send_reply(CONN* base, struct clist* message)
{
    return run(&(struct transfer){.connection = rpr_connection_of(base), .message = message});
}

// Waits even if the kernel would not, since that frees the memory after a later failure without waiting.
static rdma_stat move(CONN* base, const struct clist* segments, enum rp_op op)
{
    const bool is_read = op == RP_OP_READ;
    rdma_stat status = RDMA_SUCCESS;
    for (const struct clist* each = segments; each != NULL && status == RDMA_SUCCESS; each = each->c_next) {
        struct transfer transfer = {
            .connection = rpr_connection_of(base),
            .wr = {.op = op,
                   .segment_count = 1,
                   .remote_addr = is_read ? each->w.c_saddr : each->u.c_daddr,
                   .remote_key = is_read ? each->c_smemhandle.mrc_rmr : each->c_dmemhandle.mrc_rmr,
                   .segments = {{NULL, is_read ? each->u.c_daddr3 : each->w.c_saddr3, each->c_len}}},
        };
        if (each->c_len != 0)
            status = run(&transfer);
    }
    return status;
}

rdma_stat rpr_read(CONN* base, struct clist* segments, int wait)
{
    return move(base, segments, RP_OP_READ);
}

rdma_stat rpr_write(CONN* base, struct clist* segments, int wait)
{
    return move(base, segments, RP_OP_WRITE);
}
