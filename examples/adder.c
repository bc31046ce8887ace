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

#include <rdmaport/dial.h>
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
    struct rp_dial* dial;
    struct rp_cm_id* id;
    struct slot incoming, outgoing, numbers;
};

struct adder {
    struct rp_loop* loop;
    struct rp_addr local;
    struct rp_waiter* waiter;
    struct rp_listener* listener;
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

// Keeps the first result and disconnects. Each side then completes its requests, and goes down.
static void finish(struct adder* adder, rp_status result)
{
    if (adder->result == RP_E_AGAIN)
        adder->result = result;
    rp_dial_disconnect(adder->client.dial, RP_OK);
    rp_dial_disconnect(adder->server.dial, RP_OK);
    rp_listener_close(adder->listener);
    adder->listener = NULL;
}

static void check(struct adder* adder, rp_status status)
{
    if (status != RP_OK)
        finish(adder, status);
}

// `done` runs when the request completes. If it failed, RP_DIAL_DOWN is on its way and will say why.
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

// ---- Connecting, which is the same on both sides

static rp_status prepare(struct adder* adder, struct side* side, void (*on_message)(struct rp_wr* wr))
{
    struct rp_device* device = rp_cm_device(side->id);
    rp_status status = rp_buffer_get(device, QUESTION_BYTES, &side->incoming.buffer);

    if (status == RP_OK)
        status = rp_buffer_get(device, QUESTION_BYTES, &side->outgoing.buffer);
    if (status == RP_OK)
        status = rp_buffer_get(device, NUMBERS_BYTES, &side->numbers.buffer);
    // The receive goes first: on iWARP a message that finds none ends the connection.
    if (status == RP_OK)
        status = post(adder, side, &side->incoming, RP_OP_RECEIVE, QUESTION_BYTES, on_message);
    return status == RP_OK ? rp_dial_proceed(side->dial, &params) : status;
}

// Every request of this side has completed, so none uses its buffers any more.
static void on_down(struct adder* adder, struct side* side, rp_status status)
{
    rp_buffer_put(side->incoming.buffer);
    rp_buffer_put(side->outgoing.buffer);
    rp_buffer_put(side->numbers.buffer);
    rp_dial_close(side->dial);
    side->dial = NULL;
    finish(adder, status); // RP_OK only if we disconnected, and so have a result
    if (adder->client.dial == NULL && adder->server.dial == NULL)
        rp_waiter_finish(adder->waiter, adder->result);
}

static rp_status on_event(void* context, const struct rp_dial_event* event)
{
    struct adder* adder = context;
    const bool is_client = event->dial == adder->client.dial;
    struct side* side = is_client ? &adder->client : &adder->server;

    if (event->type == RP_DIAL_READY) {
        side->dial = event->dial;
        side->id = event->id;
        return prepare(adder, side, is_client ? on_answer : on_question);
    }
    if (event->type == RP_DIAL_UP && is_client)
        return expose_numbers(adder);
    if (event->type == RP_DIAL_DOWN)
        on_down(adder, side, event->status);
    return RP_OK;
}

static void start(struct rp_waiter* waiter, void* context)
{
    struct adder* adder = context;
    const struct rp_dial_options options = {
        .size = sizeof options, .handler = on_event, .context = adder, .name = "adder", .max_connections = 1};
    struct rp_listener_info info = {.size = sizeof info};
    rp_status status = rp_listen(adder->loop, &adder->local, &options, &adder->listener);

    adder->waiter = waiter;
    if (status == RP_OK)
        status = rp_listener_query(adder->listener, &info); // for the port that was picked
    if (status == RP_OK)
        status = rp_dial_connect(adder->loop, &info.local, &options, &adder->client.dial);
    if (status != RP_OK) {
        finish(adder, status);
        rp_waiter_finish(waiter, status);
    }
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
