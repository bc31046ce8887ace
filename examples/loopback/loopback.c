// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A Send, a Read and a Write between two ends in one process, with no RDMA device and no privilege.
// The client exposes a word and sends its whereabouts. The server Reads it, and Writes it back in capitals.
// main turns the loop whenever it waits, so the steps read from top to bottom.
#include <rdmaport/cm.h>

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORD_BYTES = 16 };

// Between two hosts, a message would need a fixed byte order.
struct offer {
    uint64_t addr;
    uint32_t key;
};

struct end {
    struct rp_cm_id* id;
    uint32_t latest_event;
    const struct rp_buffer* message;
    const struct rp_buffer* word;
};

static struct rp_loop* loop;
static struct end listener, client, server;

static void must(rp_status status, const char* doing)
{
    char text[RP_EXPLANATION_BYTES];
    if (status == RP_OK)
        return;
    fprintf(stderr, "cannot %s: %s\n", doing, loop ? rp_loop_explain(loop, status, text) : rp_status_message(status));
    exit(1);
}

static void on_event(void* context, const struct rp_cm_event* event)
{
    struct end* end = context;
    must(event->status, "keep the connection");
    end->latest_event = event->type;
    if (event->type == RP_CM_CONNECT_REQUEST) {
        server.id = event->id;
        rp_cm_set_handler(server.id, on_event, &server);
    }
}

static void await_event(const struct end* end, enum rp_cm_event_type type)
{
    while (end->latest_event != type)
        rp_loop_run(loop, RP_FOREVER);
}

static void on_done(struct rp_wr* wr)
{
    wr->context = wr;
}

// The request and its buffer belong to the library until await_request returns.
static void post(const struct end* end, struct rp_wr* wr, const struct rp_buffer* buffer, uint32_t bytes)
{
    wr->done = on_done;
    wr->context = NULL;
    wr->segment_count = bytes != 0;
    wr->segments[0] = (struct rp_segment){buffer->mem, buffer->addr, bytes};
    must(rp_post(end->id, wr), "post");
}

static void await_request(const struct rp_wr* wr, const char* doing)
{
    while (wr->context == NULL)
        rp_loop_run(loop, RP_FOREVER);
    must(wr->status, doing);
}

static void get_buffers(struct end* end)
{
    must(rp_buffer_get(rp_cm_device(end->id), sizeof(struct offer), &end->message), "get a buffer");
    must(rp_buffer_get(rp_cm_device(end->id), WORD_BYTES, &end->word), "get a buffer");
}

static void release(const struct end* end)
{
    rp_buffer_put(end->message);
    rp_buffer_put(end->word);
    rp_cm_destroy(end->id);
}

int main(void)
{
    const struct rp_loop_options options = {.size = sizeof options, .provider = "iwarp"};
    must(rp_loop_create(&options, &loop), "create the loop");

    // Port 0 picks a free port, so any number of these can run side by side.
    struct rp_addr local;
    struct rp_cm_info info = {.size = sizeof info};
    must(rp_addr_parse("127.0.0.1", 0, &local), "parse the address");
    must(rp_cm_create(loop, on_event, &listener, &listener.id), "create an id");
    must(rp_cm_bind(listener.id, &local), "bind");
    must(rp_cm_listen(listener.id, 0), "listen");
    must(rp_cm_query(listener.id, &info), "find the port");

    must(rp_cm_create(loop, on_event, &client, &client.id), "create an id");
    must(rp_cm_resolve_addr(client.id, &info.local, 0), "resolve the address");
    await_event(&client, RP_CM_ADDR_RESOLVED);
    must(rp_cm_resolve_route(client.id, 0), "resolve the route");
    await_event(&client, RP_CM_ROUTE_RESOLVED);

    // A Send that finds no receive ends the connection, so each end posts its receive first.
    const struct rp_cm_params params = {.size = sizeof params, .responder_resources = 1, .initiator_depth = 1};
    struct rp_wr client_receive = {.op = RP_OP_RECEIVE}, server_receive = {.op = RP_OP_RECEIVE};
    get_buffers(&client);
    post(&client, &client_receive, client.message, 0);
    must(rp_cm_connect(client.id, &params), "connect");
    await_event(&listener, RP_CM_CONNECT_REQUEST);
    get_buffers(&server);
    post(&server, &server_receive, server.message, sizeof(struct offer));
    must(rp_cm_accept(server.id, &params), "accept");
    await_event(&client, RP_CM_ESTABLISHED);

    // The client.
    struct rp_wr expose = {.op = RP_OP_EXPOSE, .flags = RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE};
    struct rp_wr send = {.op = RP_OP_SEND};
    strncpy(client.word->addr, "hello", WORD_BYTES);
    post(&client, &expose, client.word, WORD_BYTES);
    await_request(&expose, "expose");
    *(struct offer*)client.message->addr = (struct offer){expose.remote_addr, expose.remote_key};
    post(&client, &send, client.message, sizeof(struct offer));
    await_request(&send, "send");

    // The server. The client cannot see a Write arrive, so an empty Send follows it.
    await_request(&server_receive, "receive");
    const struct offer* offer = server.message->addr;
    struct rp_wr rdma = {.op = RP_OP_READ, .remote_addr = offer->addr, .remote_key = offer->key};
    post(&server, &rdma, server.word, WORD_BYTES);
    await_request(&rdma, "read");
    unsigned char* letters = server.word->addr;
    for (int at = 0; at < WORD_BYTES; ++at)
        letters[at] = (unsigned char)toupper(letters[at]);
    rdma = (struct rp_wr){.op = RP_OP_WRITE, .remote_addr = offer->addr, .remote_key = offer->key};
    post(&server, &rdma, server.word, WORD_BYTES);
    post(&server, &send, server.message, 0);
    await_request(&rdma, "write");
    await_request(&send, "send");

    // The client again. It takes its memory back before it looks.
    await_request(&client_receive, "receive");
    struct rp_wr revoke = {.op = RP_OP_REVOKE, .remote_key = expose.remote_key};
    post(&client, &revoke, client.word, 0);
    await_request(&revoke, "revoke");
    const bool is_right = memcmp(client.word->addr, "HELLO", sizeof "HELLO") == 0;
    printf("hello came back as %.*s via %s\n", WORD_BYTES, (const char*)client.word->addr, info.provider);

    release(&client);
    release(&server);
    release(&listener);
    must(rp_loop_destroy(loop), "destroy the loop");
    return is_right ? 0 : 1;
}
