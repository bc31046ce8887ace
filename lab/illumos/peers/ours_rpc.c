// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our RPC client, which picks each call's chunks, and the echo server of echo.
#include "lab/illumos/peers/ours.h"

#include <sys/byteorder.h>

#include "echo/echo.h"
#include "rdmaport/rpc.h"

// Up to and with the opaque's length. The reply is an accepted one with no verifier.
enum { CALL_WORDS = 11, REPLY_WORDS = 7, RPC_VERSION = 2 };

static struct echo_server* server;
static struct rp_rpc_conn* client;

int peer_rpc_serve(const char* local)
{
    const struct rp_addr address = ours_address(local, RP_RPC_PORT);
    struct echo_server_info info;
    return ours_errno(echo_server_start(ours_loop, echo_service_find("rpc"), &address, &server, &info));
}

static rp_status open_client(void* address)
{
    return client != NULL ? RP_OK : rp_rpc_connect(ours_loop, address, NULL, &client);
}

static rp_status close_client(void* unused)
{
    rp_rpc_close(client);
    client = NULL;
    return RP_OK;
}

void ours_rpc_stop(void)
{
    (void)ours_call(close_client, NULL);
    echo_server_stop(server);
    server = NULL;
}

// `flat` holds the call, if it is sent as one piece, and then the reply.
static int exchange(uint32_t* flat, size_t room, enum rpc_chunks chunks, char* argument, uint32_t bytes)
{
    static uint32_t xid;
    const uint32_t words[CALL_WORDS] = {++xid, 0, RPC_VERSION, ECHO_PROGRAM, ECHO_VERSION, ECHO_PROCEDURE, 0,
                                        0,     0, 0,           bytes};
    for (int word = 0; word < CALL_WORDS; ++word)
        flat[word] = htonl(words[word]);
    const uint32_t padded_bytes = P2ROUNDUP(bytes, 4);
    struct rp_rpc_call call = {.message = {.head = flat, .head_bytes = sizeof words}};
    if (chunks == LONG_AND_REPLY) {
        bcopy(argument, flat + CALL_WORDS, bytes);
        call.message.head_bytes += padded_bytes;
    } else {
        call.message.item = argument;
        call.message.item_bytes = bytes;
    }
    if (chunks == READ_AND_WRITE)
        call.max_result_bytes = bytes;
    else
        call.max_reply_bytes = REPLY_WORDS * 4 + padded_bytes;
    LAB_TRY(ours_errno(rp_rpc_send_wait(client, &call, flat, room)));
    const bool is_whole = call.reply.head_bytes == REPLY_WORDS * 4 + padded_bytes;
    return is_whole && flat[REPLY_WORDS - 2] == 0 && ntohl(flat[REPLY_WORDS - 1]) == bytes ? 0 : EPROTO;
}

int peer_rpc_echo(const char* to, enum rpc_chunks chunks, char* argument, char* result, uint32_t bytes)
{
    const struct rp_addr address = ours_address(to, RP_RPC_PORT);
    LAB_TRY(ours_call(open_client, &address));
    const size_t room = CALL_WORDS * 4 + P2ROUNDUP(bytes, 4);
    uint32_t* flat = kmem_zalloc(room, KM_SLEEP);
    const int error = exchange(flat, room, chunks, argument, bytes);
    bcopy(flat + REPLY_WORDS, result, bytes);
    kmem_free(flat, room);
    return error;
}

// Prints the loop's counters, which say which chunks were used.
int lab_step_counters(int argc, char** argv)
{
    for (uint32_t index = 0; rp_counter_name(index) != NULL; ++index)
        lab_say("%s = %lu", rp_counter_name(index), rp_counter_value(ours_loop, index));
    return 0;
}
