// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Bare connections with both ends in view. Pairs are numbered as they open, until `pairs_free`.
#include "lab/illumos/ibtf/steps.h"

enum { MAX_PAIRS = 64, PORT = 4000 };
enum side { ACTIVE, PASSIVE, SIDES };

struct end {
    struct rp_cm_id* id;
    volatile enum { CONNECTING, CONNECTED, OVER } state;
    rp_status final_status;
    struct rp_wr wr;
    volatile bool is_pending;
};

static struct end ends[MAX_PAIRS][SIDES];
static uint32_t pair_count;
static struct rp_cm_id* listener;
static struct rp_addr from, to;
static uint64_t dead_peer_ns;

static void on_event(void* context, const struct rp_cm_event* event);

static rp_status shake_hands(struct end* end, const struct rp_cm_event* event)
{
    const struct rp_cm_params params = {.size = sizeof params, .timeout_ns = PATIENCE_NS, .dead_peer_ns = dead_peer_ns};
    if (event->type == RP_CM_ADDR_RESOLVED)
        return rp_cm_resolve_route(event->id, PATIENCE_NS);
    if (event->type == RP_CM_ROUTE_RESOLVED)
        return rp_cm_connect(event->id, &params);
    end->id = event->id;
    rp_cm_set_handler(event->id, on_event, end);
    return rp_cm_accept(event->id, &params);
}

// One pair opens at a time, so a request belongs to the newest.
static void on_event(void* context, const struct rp_cm_event* event)
{
    struct end* end = event->type == RP_CM_CONNECT_REQUEST ? &ends[pair_count - 1][PASSIVE] : context;
    if (end == NULL)
        return;
    if (event->is_final) {
        end->final_status = event->status;
        end->state = OVER;
    } else if (event->type == RP_CM_ESTABLISHED) {
        end->state = CONNECTED;
    } else if (shake_hands(end, event) != RP_OK) {
        rp_cm_disconnect(event->id);
    }
}

static rp_status listen_everywhere(void* unused)
{
    const struct rp_addr wildcard = {.family = RP_IPV6, .port = PORT};
    rp_status status = rp_cm_create(server_loop, on_event, NULL, &listener);
    if (status == RP_OK)
        status = rp_cm_bind(listener, &wildcard);
    return status == RP_OK ? rp_cm_listen(listener, 0) : status;
}

static rp_status dial(void* context)
{
    struct end* end = context;
    rp_status status = rp_cm_create(client_loop, on_event, end, &end->id);
    if (status == RP_OK)
        status = rp_cm_bind(end->id, &from);
    return status == RP_OK ? rp_cm_resolve_addr(end->id, &to, PATIENCE_NS) : status;
}

// pairs_open COUNT FROM TO [DEAD_PEER_SECONDS]
int lab_step_pairs_open(int argc, char** argv)
{
    if (argc < 4 || pair_count + lab_number(argv[1]) > MAX_PAIRS)
        return EINVAL;
    MUST(rp_addr_parse(argv[2], 0, &from));
    MUST(rp_addr_parse(argv[3], PORT, &to));
    dead_peer_ns = argc > 4 ? lab_number(argv[4]) * RP_SECOND : RP_FOREVER;
    if (listener == NULL)
        MUST(rp_loop_call(server_loop, listen_everywhere, NULL));
    for (long left = lab_number(argv[1]); left != 0; --left) {
        struct end* pair = ends[pair_count++];
        MUST(rp_loop_call(client_loop, dial, &pair[ACTIVE]));
        AWAIT(pair[ACTIVE].state != CONNECTING)
        MUST(pair[ACTIVE].final_status);
        AWAIT(pair[PASSIVE].state != CONNECTING)
        MUST(pair[PASSIVE].final_status);
    }
    return 0;
}

static void on_done(struct rp_wr* wr)
{
    ((struct end*)wr->context)->is_pending = false;
}

static rp_status post(void* context)
{
    struct end* end = context;
    end->wr.done = on_done;
    end->wr.context = end;
    end->is_pending = true;
    return rp_post(end->id, &end->wr);
}

// An empty message over the newest pair.
int lab_step_pair_send(int argc, char** argv)
{
    struct end* pair = ends[pair_count - 1];
    pair[PASSIVE].wr = (struct rp_wr){.op = RP_OP_RECEIVE};
    pair[ACTIVE].wr = (struct rp_wr){.op = RP_OP_SEND};
    MUST(rp_loop_call(server_loop, post, &pair[PASSIVE]));
    MUST(rp_loop_call(client_loop, post, &pair[ACTIVE]));
    AWAIT(!pair[ACTIVE].is_pending)
    MUST(pair[ACTIVE].wr.status);
    AWAIT(!pair[PASSIVE].is_pending)
    MUST(pair[PASSIVE].wr.status);
    return 0;
}

static rp_status disconnect(void* end)
{
    rp_cm_disconnect(((struct end*)end)->id);
    return RP_OK;
}

// pairs_disconnect active|both. It does not wait.
int lab_step_pairs_disconnect(int argc, char** argv)
{
    for (uint32_t index = 0; index < pair_count; ++index) {
        MUST(rp_loop_call(client_loop, disconnect, &ends[index][ACTIVE]));
        if (argc == 2 && strcmp(argv[1], "both") == 0)
            MUST(rp_loop_call(server_loop, disconnect, &ends[index][PASSIVE]));
    }
    return 0;
}

static const char* outcome(const struct end* end)
{
    return end->state == OVER ? rp_status_name(end->final_status) : "not_over";
}

// Gives the status of each final event so far, the active end's first.
int lab_step_pairs_show(int argc, char** argv)
{
    for (uint32_t index = 0; index < pair_count; ++index)
        lab_say("pair %u: %s %s", index, outcome(&ends[index][ACTIVE]), outcome(&ends[index][PASSIVE]));
    return 0;
}

// Waits for the final event of every end.
int lab_step_pairs_await(int argc, char** argv)
{
    for (uint32_t index = 0; index < pair_count; ++index)
        AWAIT(ends[index][ACTIVE].state == OVER && ends[index][PASSIVE].state == OVER)
    return lab_step_pairs_show(argc, argv);
}

static rp_status destroy(void* id)
{
    rp_cm_destroy(id);
    return RP_OK;
}

// It does not wait for what is still open.
int lab_step_pairs_free(int argc, char** argv)
{
    for (; pair_count != 0; --pair_count) {
        MUST(rp_loop_call(client_loop, destroy, ends[pair_count - 1][ACTIVE].id));
        MUST(rp_loop_call(server_loop, destroy, ends[pair_count - 1][PASSIVE].id));
    }
    bzero(ends, sizeof ends);
    return 0;
}

int lab_step_pairs_unlisten(int argc, char** argv)
{
    MUST(rp_loop_call(server_loop, destroy, listener));
    listener = NULL;
    return 0;
}
