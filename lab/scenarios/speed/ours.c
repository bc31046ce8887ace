// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our module, on ports beside Linux's. Each trip comes in two forms: for a thread that sleeps, as Linux's callers do,
// and started by the callback that ends the one before.
#include <linux/module.h>

#include <rdmaport/rds.h>
#include <rdmaport/rpc.h>

#include "trips.h"

enum { OUR_RPC_PORT = 20050, OUR_RDS_PORT = 18635 };

static struct rp_loop* loop;
static struct rp_addr local_addr, peer_addr;
static struct rp_rpc_server* server;
static struct rp_rpc_conn* conn;
static struct rp_rds_node* node;
static struct rp_rds_socket *socket, *echo_socket;

static __be32 call_words[10];
static struct rp_rpc_call call = {.message = {.head = call_words, .head_bytes = sizeof(call_words)}};
static u8 payload[DATAGRAM_BYTES];
static struct rp_rds_message ping = {
    .size = sizeof(ping), .port = ECHO_PORT, .data = payload, .bytes = sizeof(payload)};

// While trips run on the loop.
static struct trips* running;
static struct rp_waiter* waiter;

static int errno_of(rp_status status)
{
    if (status != RP_OK)
        pr_err("round_trips: %s\n", rp_status_message(status));
    return status == RP_OK ? 0 : -EIO;
}

static void answer(void* context, struct rp_rpc_request* request)
{
    const __be32 words[6] = {cpu_to_be32(request->xid), cpu_to_be32(1)};

    rp_rpc_reply(request, &(struct rp_rpc_message){.head = words, .head_bytes = sizeof(words)});
}

static void echo(void* context, const struct rp_rds_event* event)
{
    struct rp_rds_datagram got = {.size = sizeof(got)};
    u8 bytes[DATAGRAM_BYTES];

    while (rp_rds_receive(echo_socket, bytes, sizeof(bytes), 0, &got) == RP_OK) {
        const struct rp_rds_message back = {
            .size = sizeof(back), .port = got.port, .node = got.node, .data = bytes, .bytes = got.bytes};

        errno_of(rp_rds_send(echo_socket, &back));
    }
}

static struct rp_rpc_call* next_call(void)
{
    be32_add_cpu(&call_words[0], 1);
    call_words[2] = cpu_to_be32(2); // the RPC version
    return &call;
}

int ours_rpc(struct trips* trips)
{
    __be32 reply[6];
    rp_status status;

    do
        status = rp_rpc_send_wait(conn, next_call(), reply, sizeof(reply));
    while (status == RP_OK && trips_lap(trips));
    return errno_of(status);
}

int ours_rds(struct trips* trips)
{
    struct rp_rds_datagram pong = {.size = sizeof(pong)};
    rp_status status;

    do {
        status = rp_rds_send_wait(socket, &ping, PATIENCE_SECONDS * RP_SECOND);
        if (status == RP_OK)
            status = rp_rds_receive_wait(socket, payload, sizeof(payload), 0, &pong, PATIENCE_SECONDS * RP_SECOND);
    } while (status == RP_OK && trips_lap(trips));
    return errno_of(status);
}

static void finish(rp_status status)
{
    running = NULL;
    rp_waiter_finish(waiter, status);
}

static void unless_failed(rp_status status)
{
    if (status != RP_OK)
        finish(status);
}

static void on_reply(struct rp_rpc_call* done)
{
    if (done->status == RP_OK && trips_lap(running))
        unless_failed(rp_rpc_send(conn, next_call()));
    else
        finish(done->status);
}

static void on_datagram(void* context, const struct rp_rds_event* event)
{
    struct rp_rds_datagram pong = {.size = sizeof(pong)};

    if (!running || rp_rds_receive(socket, payload, sizeof(payload), 0, &pong) != RP_OK)
        return;
    if (trips_lap(running))
        unless_failed(rp_rds_send(socket, &ping));
    else
        finish(RP_OK);
}

static void start_calls(struct rp_waiter* given, void* trips)
{
    waiter = given;
    running = trips;
    call.done = on_reply;
    unless_failed(rp_rpc_send(conn, next_call()));
}

static void start_pings(struct rp_waiter* given, void* trips)
{
    waiter = given;
    running = trips;
    unless_failed(rp_rds_send(socket, &ping));
}

int ours_rpc_on_loop(struct trips* trips)
{
    return errno_of(rp_loop_await(loop, start_calls, trips));
}

int ours_rds_on_loop(struct trips* trips)
{
    return errno_of(rp_loop_await(loop, start_pings, trips));
}

static rp_status open_on_loop(void* context)
{
    const struct rp_rpc_options serving = {.size = sizeof(serving), .on_request = answer};
    const struct rp_rpc_options dialing = {.size = sizeof(dialing), .flags = RP_RPC_KEEP_DIALING};
    const struct rp_rds_socket_options listening = {.size = sizeof(listening), .handler = on_datagram};
    const struct rp_rds_socket_options echoing = {.size = sizeof(echoing), .port = ECHO_PORT, .handler = echo};
    struct rp_rds_node_options at = {.size = sizeof(at), .local = local_addr};

    ping.node = peer_addr;
    ping.node.port = at.local.port = OUR_RDS_PORT;
    return rp_rpc_listen(loop, &local_addr, &serving, &server) ?: rp_rpc_connect(loop, &peer_addr, &dialing, &conn) ?: rp_rds_node_create(loop, &at, &node) ?: rp_rds_open(node, &listening, &socket) ?: rp_rds_open(node, &echoing, &echo_socket);
}

static rp_status close_on_loop(void* context)
{
    rp_rpc_close(conn);
    rp_rpc_server_close(server);
    rp_rds_cancel(socket, NULL, 0);
    rp_rds_cancel(echo_socket, NULL, 0);
    rp_rds_node_destroy(node);
    return RP_OK;
}

int ours_open(const char* local, const char* peer)
{
    if (rp_addr_parse(local, OUR_RPC_PORT, &local_addr) || rp_addr_parse(peer, OUR_RPC_PORT, &peer_addr))
        return -EINVAL;
    return errno_of(rp_loop_create(NULL, &loop) ?: rp_loop_call(loop, open_on_loop, NULL));
}

void ours_close(void)
{
    if (!loop)
        return;
    rp_loop_call(loop, close_on_loop, NULL);
    WARN_ON(rp_loop_destroy(loop) == RP_E_BUSY);
}
