// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "bench/calls.h"
#include "bench/loop.h"

#include <unistd.h>

enum { DIALS_AT_ONCE = 32 };

static uint64_t patience_ns = RP_FOREVER;
static long calls_in_flight;

static void answer(void* context, struct rp_rpc_request* request)
{
    (void)context;
    const uint32_t head[2] = {htonl(request->xid), htonl(1)};
    const struct rp_rpc_message reply = {.head = head,
                                         .head_bytes = sizeof head,
                                         .tail = (const char*)request->call + sizeof head,
                                         .tail_bytes = request->bytes - sizeof head};
    if (request->bytes == ECHO_CALL_BYTES)
        patience_ns = 0;
    check(rp_rpc_reply(request, &reply), "reply");
}

static void serve(long connections, int pipe)
{
    const struct rp_addr local = {.family = RP_IPV4, .ip = {127, 0, 0, 1}};
    const struct rp_rpc_options options = {
        .size = sizeof options, .on_request = answer, .max_connections = (uint32_t)connections};
    struct rp_rpc_server* server = NULL;
    struct rp_rpc_server_info info = {.size = sizeof info};
    check(rp_rpc_listen(loop, &local, &options, &server), "listen");
    check(rp_rpc_server_query(server, &info), "listen");
    rig_check(write(pipe, &info.local, sizeof info.local) > 0, "tell the client");
    for (;;)
        rp_loop_run(loop, patience_ns);
}

pid_t calls_start_server(const struct rig* rig, const char* provider, long connections, struct rp_addr* address)
{
    int ends[2];
    rig_check(pipe(ends) == 0, "pipe");
    const pid_t server = rig_fork(rig);
    create_loop(provider);
    if (server == 0)
        serve(connections, ends[1]);
    rig_check(close(ends[1]) == 0 && read(ends[0], address, sizeof *address) > 0, "start the server");
    return server;
}

static void on_reply(struct rp_rpc_call* call)
{
    check(call->status, "call");
    --calls_in_flight;
}

static void send_call(struct caller* caller, uint32_t bytes)
{
    ++caller->words[0];
    caller->call.done = on_reply;
    caller->call.message = (struct rp_rpc_message){.head = caller->words, .head_bytes = bytes};
    check(rp_rpc_send(caller->conn, &caller->call), "call");
    ++calls_in_flight;
}

static void wait_until_in_flight(long most)
{
    while (calls_in_flight > most)
        rp_loop_run(loop, patience_ns);
}

void calls_dial(struct caller* callers, long count, const struct rp_addr* server)
{
    for (long index = 0; index < count; ++index) {
        check(rp_rpc_connect(loop, server, NULL, &callers[index].conn), "connect");
        send_call(&callers[index], NULL_CALL_BYTES);
        wait_until_in_flight(DIALS_AT_ONCE - 1);
    }
    wait_until_in_flight(0);
}

void calls_null(void* caller)
{
    send_call(caller, NULL_CALL_BYTES);
    wait_until_in_flight(0);
}

void calls_echo(void* caller)
{
    patience_ns = 0;
    send_call(caller, ECHO_CALL_BYTES);
    wait_until_in_flight(0);
}
