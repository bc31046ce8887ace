// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The calling side. For each call the kernel gets a connection, announces the reply, sends, and waits.
//
// From the send until it is over a call is the loop's, and its caller only waits. It is over once it has its result and
// the device has let go of it: the Send has completed, and each chunk has been revoked.
#include "illumos/rpc/plugin.h"

enum call_state { CALL_UNSENT, CALL_SENT, CALL_ENDING, CALL_OVER };

struct exposure {
    struct rp_wr wr; // exposes, and then revokes
    bool is_open;    // in between
};

struct call {
    list_node_t link;
    struct rpr_connection* connection;
    kthread_t* caller;
    uint32_t xid; // as it lies in a message
    struct clist* message;
    rdma_buf_t reply;
    struct rpr_offer offer;
    struct rp_wr send;
    const struct rp_buffer* sent;
    struct exposure* exposures;
    uint32_t exposure_count;
    uint32_t unfinished; // the Send, and exposures that have not been revoked
    rdma_stat result;
    enum call_state state; // changes under c_lock
    kcondvar_t is_over;
};

static void set_state(struct call* call, enum call_state state)
{
    kmutex_t* lock = &call->connection->base.c_lock;
    mutex_enter(lock);
    call->state = state;
    if (state == CALL_OVER)
        cv_signal(&call->is_over);
    mutex_exit(lock);
}

// The first call in that state, which has `*xid` unless that is null.
static struct call* find_call(struct rpr_connection* connection, enum call_state state, const uint32_t* xid)
{
    mutex_enter(&connection->base.c_lock);
    struct call* call = list_head(&connection->calls);
    while (call != NULL && (call->state != state || (xid != NULL && call->xid != *xid)))
        call = list_next(&connection->calls, call);
    mutex_exit(&connection->base.c_lock);
    return call;
}

// The call may be gone on return.
static void finish_if_done(struct call* call)
{
    if (call->state != CALL_ENDING || call->unfinished != 0)
        return;
    rp_buffer_put(call->sent);
    set_state(call, CALL_OVER);
}

// A revoke is refused only if the connection is over, and with it every exposure.
static void revoke(struct call* call, struct exposure* exposure)
{
    struct rp_wr* wr = &exposure->wr;
    *wr = (struct rp_wr){.done = wr->done, .context = call, .op = RP_OP_REVOKE, .remote_key = wr->remote_key};
    exposure->is_open = false;
    if (call->connection->id == NULL || rp_post(call->connection->id, wr) != RP_OK)
        --call->unfinished;
}

static void end_call(struct call* call, rdma_stat result)
{
    if (call->state == CALL_SENT) {
        call->result = result;
        set_state(call, CALL_ENDING);
    }
    for (uint32_t index = 0; index < call->exposure_count; ++index) {
        if (call->exposures[index].is_open)
            revoke(call, &call->exposures[index]);
    }
    finish_if_done(call);
}

// Of the Send, an exposure or a revoke.
static void on_completion(struct rp_wr* wr)
{
    struct call* call = wr->context;
    if (wr->op == RP_OP_EXPOSE && wr->status == RP_OK)
        ((struct exposure*)wr)->is_open = true;
    else
        --call->unfinished;
    if (wr->status != RP_OK)
        rpr_disconnect(call->connection, wr->status);
    if (wr->status != RP_OK || call->state == CALL_ENDING)
        end_call(call, RDMA_CONNLOST);
}

// The library overwrites the segment's key and address, before the Send leaves.
static rp_status expose(struct call* call, struct exposure* exposure, uint8_t* segment, bool is_source)
{
    struct rp_cm_id* id = call->connection->id;
    const uint32_t bytes = rpr_word(segment + RPR_SEGMENT_BYTES);
    void* memory = rpr_segment_memory(call->connection, segment);
    bzero(segment + RPR_SEGMENT_ADDRESS, sizeof(uint64_t));
    if (bytes == 0)
        return RP_OK;
    struct rp_mem* mem;
    const uint32_t access = RP_MEM_EXPOSE_ONLY | (is_source ? RP_MEM_SOURCE : RP_MEM_SINK);
    rp_status status = rp_mem_map(rp_cm_device(id), memory, bytes, access, &mem);
    if (status != RP_OK)
        return status;
    exposure->wr = (struct rp_wr){
        .done = on_completion,
        .context = call,
        .op = RP_OP_EXPOSE,
        .segment_count = 3,
        .flags = RP_WR_KEY_BIG_ENDIAN | (is_source ? RP_WR_REMOTE_READ : RP_WR_REMOTE_WRITE),
        .segments = {{mem, memory, bytes},
                     {call->sent->mem, segment + RPR_SEGMENT_KEY, sizeof(uint32_t)},
                     {call->sent->mem, segment + RPR_SEGMENT_ADDRESS, sizeof(uint64_t)}},
    };
    status = rp_post(id, &exposure->wr);
    rp_mem_unmap(mem);
    call->unfinished += status == RP_OK;
    return status;
}

static rp_status expose_chunks(struct call* call)
{
    struct rpr_header header;
    struct rp_segment* message = &call->send.segments[0];
    message->bytes = rpr_trim_call(message->addr, message->bytes);
    if (!rpr_header_parse(message->addr, message->bytes, &header))
        return RP_E_TOO_BIG; // the kernel has cut short a header that outgrew its buffer
    const struct rpr_segments* lists = header.lists;
    call->offer =
        (struct rpr_offer){rpr_total_bytes(&lists[RPR_WRITE_CHUNK]), rpr_total_bytes(&lists[RPR_REPLY_CHUNK])};
    const uint32_t count = lists[RPR_READ_LIST].count + lists[RPR_WRITE_CHUNK].count + lists[RPR_REPLY_CHUNK].count;
    if (count != 0 && (call->exposures = kmem_zalloc(count * sizeof *call->exposures, KM_NOSLEEP)) == NULL)
        return RP_E_NO_MEMORY;
    call->exposure_count = count;

    rp_status status = RP_OK;
    struct exposure* next = call->exposures;
    for (int list = 0; list < RPR_LISTS; ++list) {
        for (uint32_t index = 0; index < lists[list].count && status == RP_OK; ++index)
            status = expose(call, next++, rpr_segment(&lists[list], index), list == RPR_READ_LIST);
    }
    return status;
}

// A failure shows when the kernel waits for the reply.
static rp_status start_call(void* context)
{
    struct call* call = context;
    set_state(call, CALL_SENT);
    call->send = (struct rp_wr){.done = on_completion, .context = call};
    rp_status status = rpr_prepare_send(call->connection, call->message, &call->send, &call->sent);
    if (status == RP_OK)
        status = expose_chunks(call);
    if (status == RP_OK)
        status = rp_post(call->connection->id, &call->send);
    if (status == RP_OK) {
        ++call->unfinished;
    } else {
        // A process can make a call too long, with a readv, and that must not cost the others their connection.
        if (status != RP_E_TOO_BIG || call->unfinished != 0)
            rpr_disconnect(call->connection, status);
        end_call(call, RDMA_CONNLOST);
    }
    return RP_OK;
}

// The server may yet use the chunks, which would end the connection anyway. Ending it here frees them at once, even if
// the server is dead.
static rp_status interrupt_call(void* context)
{
    struct call* call = context;
    if (call->state == CALL_OVER)
        return RP_OK;
    if (call->unfinished != 0)
        rpr_disconnect(call->connection, RP_E_CANCELED);
    end_call(call, RDMA_INTR);
    return RP_OK;
}

// A call that is never answered has used up a credit, so it is sent again only on a new connection.
static rp_status time_call_out(void* context)
{
    struct call* call = context;
    if (call->state == CALL_OVER)
        return RP_OK;
    rpr_disconnect(call->connection, RP_E_TIMEOUT);
    end_call(call, RDMA_TIMEDOUT);
    return RP_OK;
}

static rp_status deliver_reply(struct rpr_connection* connection, void* message, uint32_t bytes)
{
    uint32_t xid;
    if (bytes < sizeof xid)
        return RP_E_PROTOCOL;
    bcopy(message, &xid, sizeof xid);
    struct call* call = find_call(connection, CALL_SENT, &xid);
    if (call == NULL)
        return RP_OK; // it was interrupted
    uint8_t* reply = (uint8_t*)call->reply.addr;
    bcopy(message, reply, bytes);
    const bool is_sound = rpr_admit_reply(reply, bytes, &call->offer, RPR_CLIENT_CREDITS);
    call->reply.len = is_sound ? bytes : rpr_empty_reply(reply);
    end_call(call, RDMA_SUCCESS);
    return RP_OK;
}

static rp_status on_dial_event(void* context, const struct rp_dial_event* event)
{
    struct rpr_connection* connection = context;
    if (event->type == RP_DIAL_READY)
        return rpr_connection_proceed(connection, event->id, RPR_CLIENT_CREDITS);
    if (event->type == RP_DIAL_UP)
        rpr_connection_is_up(connection);
    if (event->type == RP_DIAL_DOWN) {
        connection->id = NULL;
        for (struct call* call; (call = find_call(connection, CALL_SENT, NULL)) != NULL;)
            end_call(call, RDMA_CONNLOST);
        rpr_connection_ended(connection, event->status);
    }
    return RP_OK;
}

static rp_status dial(void* context)
{
    struct rpr_connection* connection = context;
    const struct rp_dial_options options = {
        .size = sizeof options, .handler = on_dial_event, .context = connection, .name = "kernel RPC"};
    list_create(&connection->calls, sizeof(struct call), offsetof(struct call, link));
    connection->deliver = deliver_reply;
    const rp_status status = rp_dial_connect(rpr_loop, &connection->peer, &options, &connection->dial);
    if (status != RP_OK)
        rpr_connection_ended(connection, status);
    return status;
}

rdma_stat rpr_get_connection(struct netbuf* source, struct netbuf* server, int family, void* handle, CONN** result)
{
    struct rp_addr peer;
    bool is_new;
    *result = NULL;
    if (rp_addr_from_sockaddr((const struct sockaddr*)server->buf, server->len, &peer) != RP_OK)
        return RDMA_INVAL;
    peer.port = (uint16_t)rdmaport_rpc_port; // a mount names its server's TCP port
    struct rpr_connection* connection = rpr_connection_find(&peer, &is_new);
    if (connection == NULL)
        return RDMA_NORESOURCE;
    if (is_new)
        (void)rp_loop_call(rpr_loop, dial, connection);
    const rdma_stat status = rpr_connection_await(connection);
    if (status == RDMA_SUCCESS)
        *result = &connection->base;
    else
        (void)rpr_connection_release(&connection->base);
    return status;
}

rdma_stat rpr_reachable(int family, struct netbuf* server, void** handle)
{
    CONN* connection;
    const rdma_stat status = rpr_get_connection(NULL, server, family, NULL, &connection);
    return status == RDMA_SUCCESS ? rpr_connection_release(connection) : status;
}

rdma_stat rpr_expect_reply(CONN* base, struct clist* buffer, uint32_t xid)
{
    struct call* call = kmem_zalloc(sizeof *call, KM_SLEEP);
    call->connection = rpr_connection_of(base);
    call->xid = xid;
    call->caller = curthread;
    call->reply = (rdma_buf_t){.addr = buffer->w.c_saddr3, .handle = buffer->c_smemhandle};
    cv_init(&call->is_over, NULL, CV_DRIVER, NULL);
    mutex_enter(&base->c_lock);
    list_insert_tail(&call->connection->calls, call);
    mutex_exit(&base->c_lock);
    return RDMA_SUCCESS;
}

// A thread makes one call at a time, whereas two may come to have the same XID.
static struct call* own_call(CONN* base)
{
    list_t* calls = &rpr_connection_of(base)->calls;
    mutex_enter(&base->c_lock);
    struct call* call = list_head(calls);
    while (call->caller != curthread)
        call = list_next(calls, call);
    mutex_exit(&base->c_lock);
    return call;
}

// A good reply's buffer stays lent.
static void free_call(struct call* call, bool keeps_reply)
{
    CONN* base = &call->connection->base;
    mutex_enter(&base->c_lock);
    list_remove(&call->connection->calls, call);
    mutex_exit(&base->c_lock);
    if (!keeps_reply)
        rpr_buffer_free(base, &call->reply);
    if (call->exposures != NULL)
        kmem_free(call->exposures, call->exposure_count * sizeof *call->exposures);
    cv_destroy(&call->is_over);
    kmem_free(call, sizeof *call);
}

rdma_stat rpr_forget_reply(CONN* base, uint32_t xid)
{
    free_call(own_call(base), false);
    return RDMA_SUCCESS;
}

rdma_stat rpr_send_call(CONN* base, struct clist* message)
{
    struct call* call = own_call(base);
    call->message = message;
    return rp_loop_call(rpr_loop, start_call, call) == RP_OK ? RDMA_SUCCESS : RDMA_FAILED;
}

rdma_stat rpr_await_reply(CONN* base, struct clist** reply, uint32_t xid)
{
    struct call* call = own_call(base);
    const clock_t deadline = ddi_get_lbolt() + SEC_TO_TICK((clock_t)rdmaport_rpc_timeout_s);
    clock_t woken = 1; // 0 by a signal, negative by the deadline
    mutex_enter(&base->c_lock);
    while (call->state != CALL_OVER && woken > 0)
        woken = cv_timedwait_sig(&call->is_over, &base->c_lock, deadline);
    if (call->state != CALL_OVER) {
        mutex_exit(&base->c_lock);
        (void)rp_loop_call(rpr_loop, woken == 0 ? interrupt_call : time_call_out, call);
        mutex_enter(&base->c_lock);
    }
    while (call->state != CALL_OVER)
        cv_wait(&call->is_over, &base->c_lock);
    mutex_exit(&base->c_lock);

    const rdma_stat result = call->result;
    if (result == RDMA_SUCCESS)
        clist_add(reply, 0, (int)call->reply.len, NULL, call->reply.addr, NULL, NULL);
    free_call(call, result == RDMA_SUCCESS);
    return result;
}
