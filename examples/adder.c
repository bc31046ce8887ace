// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A whole RDMA protocol in one file, which builds unchanged in a process, for Linux and for illumos.
//
//   client                                       server
//   exposes its numbers
//   sends their address, key and length  ---->
//                                        <----   Reads the numbers
//   checks the sum                       <----   sends their sum
//
// Everything but adder_run is a callback on one loop, so nothing needs a lock and nothing may sleep.
#include "adder.h"

#include <rdmaport/cm.h>
#include <rdmaport/os.h>

// A message is an array of big-endian 64-bit words. The question is {address, key, length}, the answer {sum}.
enum { QUESTION_BYTES = 24, ANSWER_BYTES = 8, NUMBER_COUNT = 1000, NUMBERS_BYTES = 8 * NUMBER_COUNT };

// A work request with a buffer that the device can reach.
struct slot {
    struct rp_wr wr;
    const struct rp_buffer* buffer;
};

// One end of the connection.
struct side {
    struct rp_cm_id* id;
    struct slot incoming, outgoing, numbers;
};

struct adder {
    struct rp_loop* loop;
    struct rp_addr local;
    struct rp_waiter* waiter;
    struct rp_cm_id* listener;
    struct side client, server;
    rp_status result; // RP_E_AGAIN until it is known
};

static const struct rp_cm_params params = {.size = sizeof params, .responder_resources = 1, .initiator_depth = 1};

static void put_word(struct slot* slot, uint32_t index, uint64_t value)
{
    uint8_t* word = (uint8_t*)slot->buffer->addr + 8 * index;
    int at;

    for (at = 7; at >= 0; --at, value >>= 8)
        word[at] = (uint8_t)value;
}

static uint64_t get_word(const struct slot* slot, uint32_t index)
{
    const uint8_t* word = (const uint8_t*)slot->buffer->addr + 8 * index;
    uint64_t value = 0;
    int at;

    for (at = 0; at < 8; ++at)
        value = value << 8 | word[at];
    return value;
}

static rp_status get_buffers(struct side* side)
{
    struct rp_device* device = rp_cm_device(side->id);
    rp_status status = rp_buffer_get(device, QUESTION_BYTES, &side->incoming.buffer);

    if (status == RP_OK)
        status = rp_buffer_get(device, QUESTION_BYTES, &side->outgoing.buffer);
    if (status == RP_OK)
        status = rp_buffer_get(device, NUMBERS_BYTES, &side->numbers.buffer);
    return status;
}

static void put_buffers(struct side* side)
{
    rp_buffer_put(side->incoming.buffer);
    rp_buffer_put(side->outgoing.buffer);
    rp_buffer_put(side->numbers.buffer);
}

// Keeps the first result and disconnects. Each id then completes its requests, and gets one final event.
static void finish(struct adder* adder, rp_status result)
{
    if (adder->result == RP_E_AGAIN)
        adder->result = result;
    if (adder->client.id != NULL)
        rp_cm_disconnect(adder->client.id);
    if (adder->server.id != NULL)
        rp_cm_disconnect(adder->server.id);
    if (adder->listener != NULL)
        rp_cm_disconnect(adder->listener);
}

static void check(struct adder* adder, rp_status status)
{
    if (status != RP_OK)
        finish(adder, status);
}

// A final event has come for `id`. After the last one, no request uses the buffers any more.
static void on_ended(struct adder* adder, struct rp_cm_id** id, rp_status status)
{
    rp_cm_destroy(*id);
    *id = NULL;
    finish(adder, status); // RP_OK only if we disconnected, and so have a result
    if (adder->client.id != NULL || adder->server.id != NULL || adder->listener != NULL)
        return;
    put_buffers(&adder->client);
    put_buffers(&adder->server);
    rp_waiter_finish(adder->waiter, adder->result);
}

// `done` runs when the request completes. If it failed, the final event is on its way and will say why.
static rp_status post(struct adder* adder, struct side* side, struct slot* slot, enum rp_op op, uint32_t bytes,
                      void (*done)(struct rp_wr* wr))
{
    slot->wr.done = done;
    slot->wr.context = adder;
    slot->wr.op = op;
    slot->wr.segment_count = 1;
    slot->wr.segments[0] = (struct rp_segment){slot->buffer->mem, slot->buffer->addr, bytes};
    return rp_post(side->id, &slot->wr);
}

static void on_sent(struct rp_wr* wr)
{
    (void)wr;
}

// ---- The server

static void on_numbers_read(struct rp_wr* wr)
{
    struct adder* adder = wr->context;
    struct side* server = &adder->server;
    uint64_t sum = 0;
    uint32_t index;

    if (wr->status != RP_OK)
        return;
    for (index = 0; index < wr->bytes / 8; ++index)
        sum += get_word(&server->numbers, index);
    put_word(&server->outgoing, 0, sum);
    check(adder, post(adder, server, &server->outgoing, RP_OP_SEND, ANSWER_BYTES, on_sent));
}

static void on_question(struct rp_wr* wr)
{
    struct adder* adder = wr->context;
    struct side* server = &adder->server;
    uint64_t bytes;

    if (wr->status != RP_OK)
        return;
    bytes = get_word(&server->incoming, 2); // from the peer, so not to be trusted
    if (wr->bytes != QUESTION_BYTES || bytes == 0 || bytes > NUMBERS_BYTES) {
        finish(adder, RP_E_PROTOCOL);
        return;
    }
    server->numbers.wr.remote_addr = get_word(&server->incoming, 0);
    server->numbers.wr.remote_key = (uint32_t)get_word(&server->incoming, 1);
    check(adder, post(adder, server, &server->numbers, RP_OP_READ, (uint32_t)bytes, on_numbers_read));
}

static rp_status accept_client(struct adder* adder, struct rp_cm_id* id)
{
    struct side* server = &adder->server;
    rp_status status;

    server->id = id;
    status = get_buffers(server);
    // The receive goes first: on iWARP a message that finds none ends the connection.
    if (status == RP_OK)
        status = post(adder, server, &server->incoming, RP_OP_RECEIVE, QUESTION_BYTES, on_question);
    return status == RP_OK ? rp_cm_accept(id, &params) : status;
}

// For the listener, and for the id that each request brings.
static void on_server_event(void* context, const struct rp_cm_event* event)
{
    struct adder* adder = context;

    if (event->is_final)
        on_ended(adder, event->id == adder->listener ? &adder->listener : &adder->server.id, event->status);
    else if (event->type == RP_CM_CONNECT_REQUEST && (adder->server.id != NULL || adder->result != RP_E_AGAIN))
        rp_cm_destroy(event->id); // we serve one client, and this rejects any other
    else if (event->type == RP_CM_CONNECT_REQUEST)
        check(adder, accept_client(adder, event->id));
}

// ---- The client

static void on_answer(struct rp_wr* wr)
{
    struct adder* adder = wr->context;
    const uint64_t expected = NUMBER_COUNT * (NUMBER_COUNT + 1) / 2;

    if (wr->status != RP_OK)
        return;
    // Disconnecting ends the exposure. A client that stayed would post RP_OP_REVOKE before reusing the buffer.
    finish(adder,
           wr->bytes == ANSWER_BYTES && get_word(&adder->client.incoming, 0) == expected ? RP_OK : RP_E_PROTOCOL);
}

static void on_exposed(struct rp_wr* wr)
{
    struct adder* adder = wr->context;
    struct side* client = &adder->client;

    if (wr->status != RP_OK) {
        finish(adder, wr->status); // the one kind of request that can fail without ending the connection
        return;
    }
    put_word(&client->outgoing, 0, wr->remote_addr);
    put_word(&client->outgoing, 1, wr->remote_key);
    put_word(&client->outgoing, 2, NUMBERS_BYTES);
    check(adder, post(adder, client, &client->outgoing, RP_OP_SEND, QUESTION_BYTES, on_sent));
}

static rp_status expose_numbers(struct adder* adder)
{
    struct side* client = &adder->client;
    uint32_t index;

    for (index = 0; index < NUMBER_COUNT; ++index)
        put_word(&client->numbers, index, index + 1);
    client->numbers.wr.flags = RP_WR_REMOTE_READ;
    return post(adder, client, &client->numbers, RP_OP_EXPOSE, NUMBERS_BYTES, on_exposed);
}

static rp_status connect_client(struct adder* adder)
{
    struct side* client = &adder->client;
    rp_status status = get_buffers(client);

    if (status == RP_OK)
        status = post(adder, client, &client->incoming, RP_OP_RECEIVE, ANSWER_BYTES, on_answer);
    return status == RP_OK ? rp_cm_connect(client->id, &params) : status;
}

static void on_client_event(void* context, const struct rp_cm_event* event)
{
    struct adder* adder = context;

    if (event->is_final)
        on_ended(adder, &adder->client.id, event->status);
    else if (event->type == RP_CM_ADDR_RESOLVED)
        check(adder, rp_cm_resolve_route(event->id, 0));
    else if (event->type == RP_CM_ROUTE_RESOLVED)
        check(adder, connect_client(adder));
    else if (event->type == RP_CM_ESTABLISHED)
        check(adder, expose_numbers(adder));
}

// ---- Running both

static void start(struct rp_waiter* waiter, void* context)
{
    struct adder* adder = context;
    struct rp_cm_info info = {.size = sizeof info};
    rp_status status = rp_cm_create(adder->loop, on_server_event, adder, &adder->listener);

    if (status != RP_OK) {
        rp_waiter_finish(waiter, status);
        return;
    }
    adder->waiter = waiter;
    status = rp_cm_bind(adder->listener, &adder->local);
    if (status == RP_OK)
        status = rp_cm_listen(adder->listener, 0);
    if (status == RP_OK)
        status = rp_cm_query(adder->listener, &info); // for the port that was picked
    if (status == RP_OK)
        status = rp_cm_create(adder->loop, on_client_event, adder, &adder->client.id);
    if (status == RP_OK)
        status = rp_cm_resolve_addr(adder->client.id, &info.local, 0);
    check(adder, status);
}

static rp_status run_on(struct rp_loop* loop, const struct rp_addr* local)
{
    struct adder* adder = rp_alloc(loop, sizeof *adder); // zeroed, and too large for a kernel's stack
    rp_status status;

    if (adder == NULL)
        return RP_E_NO_MEMORY;
    adder->loop = loop;
    adder->local = *local;
    adder->result = RP_E_AGAIN;
    status = rp_loop_await(loop, start, adder);
    rp_free(loop, adder, sizeof *adder);
    return status;
}

rp_status adder_run(const char* provider, const struct rp_addr* local)
{
    const struct rp_loop_options options = {.size = sizeof options, .flags = RP_LOOP_BACKGROUND, .provider = provider};
    struct rp_loop* loop;
    rp_status status = rp_loop_create(&options, &loop);

    if (status == RP_OK) {
        const rp_status result = run_on(loop, local);

        status = rp_loop_destroy(loop); // RP_E_BUSY if anything leaked
        if (result != RP_OK)
            status = result;
    }
    if (status == RP_OK)
        rp_log(RP_LOG_INFO, "adder: the server read 1000 numbers, and their sum is right");
    else
        rp_log(RP_LOG_ERROR, rp_status_message(status));
    return status;
}
