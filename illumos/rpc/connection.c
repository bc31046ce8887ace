// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a client's and a server's connections have in common: their list, who holds them, and their receives.
//
// c_state goes from C_CONN_PEND to C_CONNECTED, and from either to C_ERROR_CONN, after which no call finds it.
#include "illumos/rpc/plugin.h"

// A receive is posted again at once, so these only cover calls that were given up.
enum { SPARE_RECEIVES = 4 };
#define IDLE_NS (300 * RP_SECOND)

struct receive {
    struct rp_wr wr;
    const struct rp_buffer* buffer;
};

static kmutex_t lock;
static kcondvar_t emptied;
static list_t connections;
static rdma_mod_t* the_plugin;

void rpr_connections_init(rdma_mod_t* plugin)
{
    the_plugin = plugin;
    mutex_init(&lock, NULL, MUTEX_DRIVER, NULL);
    cv_init(&emptied, NULL, CV_DRIVER, NULL);
    list_create(&connections, sizeof(struct rpr_connection), offsetof(struct rpr_connection, link));
}

static rp_status disconnect_clients(void* unused)
{
    rpr_disconnect_all(RDMA_CC_CLNT);
    return RP_OK;
}

void rpr_connections_fini(void)
{
    (void)rp_loop_call(rpr_loop, disconnect_clients, NULL);
    mutex_enter(&lock);
    while (!list_is_empty(&connections))
        cv_wait(&emptied, &lock);
    mutex_exit(&lock);
    list_destroy(&connections);
    cv_destroy(&emptied);
    mutex_destroy(&lock);
}

bool rpr_connections_are_held(void)
{
    mutex_enter(&lock);
    struct rpr_connection* each = list_head(&connections);
    while (each != NULL && each->base.c_ref == 0)
        each = list_next(&connections, each);
    mutex_exit(&lock);
    return each != NULL;
}

static struct netbuf describe(struct rp_addr addr, uint16_t port, struct sockaddr_storage* name)
{
    addr.port = port;
    const uint_t bytes = (uint_t)rp_addr_to_sockaddr(&addr, name);
    return (struct netbuf){bytes, bytes, (char*)name};
}

static void end_if_idle(void* context)
{
    struct rpr_connection* connection = context;
    mutex_enter(&lock);
    const bool is_idle = !connection->was_used && connection->base.c_ref == 0;
    connection->was_used = false;
    if (is_idle)
        connection->base.c_state = C_ERROR_CONN;
    mutex_exit(&lock);
    if (is_idle)
        rp_dial_disconnect(connection->dial, RP_OK);
    else
        rp_timer_start(rpr_loop, &connection->idle, IDLE_NS);
}

// With the lock held.
static void start(struct rpr_connection* connection, rdma_cc_type_t side, const struct rp_addr* peer)
{
    CONN* base = &connection->base;
    struct rp_addr all_bits = {.family = peer->family};
    (void)memset(all_bits.ip, 0xff, sizeof all_bits.ip);
    base->c_rdmamod = the_plugin;
    base->c_netid = peer->family == RP_IPV4 ? "tcp" : "tcp6";
    // Every peer seems to use our port. The kernel's cache of duplicate requests must know a client that has
    // reconnected, and NFS's port monitor must take nobody for privileged.
    base->c_raddr = describe(*peer, (uint16_t)rdmaport_rpc_port, &connection->peer_name);
    base->c_addrmask = describe(all_bits, 0, &connection->mask);
    base->c_state = C_CONN_PEND;
    base->c_cc_type = side;
    mutex_init(&base->c_lock, NULL, MUTEX_DRIVER, NULL);
    cv_init(&base->c_cv, NULL, CV_DRIVER, NULL);
    // The kernel counts a client's credits, and takes 0 for no limit.
    base->rdma_conn_cred_ctrl_u.c_clnt_cc.clnt_cc_granted_ops = 1;
    cv_init(&base->rdma_conn_cred_ctrl_u.c_clnt_cc.clnt_cc_cv, NULL, CV_DRIVER, NULL);
    connection->peer = *peer;
    connection->is_held_by_loop = true;
    rp_timer_init(&connection->idle, end_if_idle, connection);
    rpr_memory_init(connection);
    list_insert_tail(&connections, connection);
}

// With the lock held.
static void free_if_unheld(struct rpr_connection* connection)
{
    if (connection->base.c_ref != 0 || connection->is_held_by_loop)
        return;
    list_remove(&connections, connection);
    rpr_memory_fini(connection);
    cv_destroy(&connection->base.rdma_conn_cred_ctrl_u.c_clnt_cc.clnt_cc_cv);
    cv_destroy(&connection->base.c_cv);
    mutex_destroy(&connection->base.c_lock);
    kmem_free(connection, sizeof *connection);
    cv_broadcast(&emptied);
}

struct rpr_connection* rpr_connection_accept(const struct rp_addr* peer)
{
    struct rpr_connection* connection = kmem_zalloc(sizeof *connection, KM_NOSLEEP);
    if (connection == NULL)
        return NULL;
    mutex_enter(&lock);
    start(connection, RDMA_CC_SRV, peer);
    mutex_exit(&lock);
    return connection;
}

static bool leads_to(const struct rpr_connection* connection, const struct rp_addr* server)
{
    return connection->base.c_cc_type == RDMA_CC_CLNT && connection->base.c_state != C_ERROR_CONN &&
           bcmp(&connection->peer, server, sizeof *server) == 0;
}

struct rpr_connection* rpr_connection_find(const struct rp_addr* server, bool* is_new)
{
    mutex_enter(&lock);
    struct rpr_connection* connection = list_head(&connections);
    while (connection != NULL && !leads_to(connection, server))
        connection = list_next(&connections, connection);
    *is_new = connection == NULL;
    if (*is_new && (connection = kmem_zalloc(sizeof *connection, KM_NOSLEEP)) != NULL)
        start(connection, RDMA_CC_CLNT, server);
    if (connection != NULL) {
        ++connection->base.c_ref;
        connection->was_used = true;
    }
    mutex_exit(&lock);
    return connection;
}

rdma_stat rpr_connection_await(struct rpr_connection* connection)
{
    mutex_enter(&lock);
    while (connection->base.c_state == C_CONN_PEND && cv_wait_sig(&connection->base.c_cv, &lock) != 0)
        continue;
    const conn_c_state state = connection->base.c_state;
    const rp_status failure = connection->failure;
    mutex_exit(&lock);
    if (state == C_ERROR_CONN)
        return failure == RP_E_TIMEOUT ? RDMA_TIMEDOUT : RDMA_FAILED;
    return state == C_CONNECTED ? RDMA_SUCCESS : RDMA_INTR;
}

void rpr_connection_hold(struct rpr_connection* connection)
{
    mutex_enter(&lock);
    ++connection->base.c_ref;
    mutex_exit(&lock);
}

rdma_stat rpr_connection_release(CONN* base)
{
    mutex_enter(&lock);
    --base->c_ref;
    free_if_unheld(rpr_connection_of(base));
    mutex_exit(&lock);
    return RDMA_SUCCESS;
}

// With the lock held.
static void set_state(struct rpr_connection* connection, conn_c_state state)
{
    if (connection->base.c_state != C_ERROR_CONN)
        connection->base.c_state = state;
    cv_broadcast(&connection->base.c_cv);
}

void rpr_disconnect(struct rpr_connection* connection, rp_status cause)
{
    mutex_enter(&lock);
    set_state(connection, C_ERROR_CONN);
    mutex_exit(&lock);
    rp_dial_disconnect(connection->dial, cause);
}

void rpr_disconnect_all(rdma_cc_type_t side)
{
    mutex_enter(&lock);
    for (struct rpr_connection* each = list_head(&connections); each != NULL; each = list_next(&connections, each)) {
        if (each->base.c_cc_type == side) {
            set_state(each, C_ERROR_CONN);
            rp_dial_disconnect(each->dial, RP_OK);
        }
    }
    mutex_exit(&lock);
}

static void free_receive(struct receive* receive)
{
    rp_buffer_put(receive->buffer);
    rp_free(rpr_loop, receive, sizeof *receive);
}

static void on_receive(struct rp_wr* wr)
{
    struct receive* receive = (struct receive*)wr;
    struct rpr_connection* connection = wr->context;
    if (wr->status != RP_OK) {
        rpr_disconnect(connection, RP_E_FLUSHED);
        free_receive(receive);
        return;
    }
    rp_status status = connection->deliver(connection, receive->buffer->addr, wr->bytes);
    wr->flags = 0;
    if (status == RP_OK)
        status = rp_post(connection->id, wr);
    if (status != RP_OK) {
        rpr_disconnect(connection, status);
        free_receive(receive);
    }
}

static rp_status post_receive(struct rpr_connection* connection)
{
    struct receive* receive = rp_alloc(rpr_loop, sizeof *receive);
    if (receive == NULL)
        return RP_E_NO_MEMORY;
    rp_status status = rp_buffer_get(rp_cm_device(connection->id), RPC_BUF_SIZE, &receive->buffer);
    if (status == RP_OK) {
        receive->wr = (struct rp_wr){.done = on_receive,
                                     .context = connection,
                                     .op = RP_OP_RECEIVE,
                                     .segment_count = 1,
                                     .segments = {{receive->buffer->mem, receive->buffer->addr, RPC_BUF_SIZE}}};
        status = rp_post(connection->id, &receive->wr);
    }
    if (status != RP_OK)
        free_receive(receive);
    return status;
}

rp_status rpr_connection_proceed(struct rpr_connection* connection, struct rp_cm_id* id, uint32_t credits)
{
    const struct rp_cm_params params = {
        .size = sizeof params, .flags = RP_CM_RNR_RETRY, .recv_depth = credits + SPARE_RECEIVES};
    rp_status status = RP_OK;
    connection->id = id;
    for (uint32_t count = 0; count < params.recv_depth && status == RP_OK; ++count)
        status = post_receive(connection);
    return status == RP_OK ? rp_dial_proceed(connection->dial, &params) : status;
}

void rpr_connection_is_up(struct rpr_connection* connection)
{
    struct rp_cm_info info = {.size = sizeof info};
    (void)rp_dial_query(connection->dial, &info);
    connection->base.c_laddr = describe(info.local, info.local.port, &connection->local_name);
    if (connection->base.c_cc_type == RDMA_CC_CLNT)
        rp_timer_start(rpr_loop, &connection->idle, IDLE_NS);
    mutex_enter(&lock);
    set_state(connection, C_CONNECTED);
    mutex_exit(&lock);
}

void rpr_connection_ended(struct rpr_connection* connection, rp_status cause)
{
    rp_timer_stop(rpr_loop, &connection->idle);
    rp_dial_close(connection->dial);
    connection->dial = NULL;
    connection->id = NULL;
    mutex_enter(&lock);
    connection->failure = cause;
    connection->is_held_by_loop = false;
    set_state(connection, C_ERROR_CONN);
    free_if_unheld(connection);
    mutex_exit(&lock);
}

rp_status rpr_prepare_send(struct rpr_connection* connection, struct clist* message, struct rp_wr* send,
                           const struct rp_buffer** buffer)
{
    const uint32_t bytes = clist_len(message);
    const rp_status status =
        connection->id != NULL ? rp_buffer_get(rp_cm_device(connection->id), bytes, buffer) : RP_E_CLOSED;
    if (status != RP_OK)
        return status;
    char* end = (*buffer)->addr;
    for (; message != NULL; end += message->c_len, message = message->c_next)
        bcopy(message->w.c_saddr3, end, message->c_len);
    send->op = RP_OP_SEND;
    send->segment_count = 1;
    send->segments[0] = (struct rp_segment){(*buffer)->mem, (*buffer)->addr, bytes};
    return RP_OK;
}
