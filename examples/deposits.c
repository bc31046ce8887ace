// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Testing your own protocol on the simulator. A client makes numbered deposits, one at a time, and a bank acknowledges
// each. After a lost connection the client redials and sends its deposit again. The bank has a bug: it counts repeats.
//
//   deposits            runs seeds until one fails
//   deposits SEED       replays that one, with a trace
//   deposits --fixed    runs them all with the bug mended
#include <rdmaport/cm.h>
#include <rdmaport/sim.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { DEPOSITS = 10, SEEDS = 500, PORT = 7000 };

// The protocol. It knows nothing of the simulator.

struct account {
    struct rp_loop* loop;
    struct rp_addr bank;
    bool is_bank;
    bool skips_repeats;
    uint32_t deposits; // counted by the bank, or acknowledged to the client
    uint32_t latest;   // the bank's: the number of the last one
    struct rp_cm_id* id;
    struct rp_timer deadline;
};

// A Send or receive of one number, with its own memory.
struct message {
    struct rp_wr wr;
    struct account* account;
    const struct rp_buffer* buffer;
};

static void on_message_done(struct rp_wr* wr);

static void post(struct account* account, struct rp_cm_id* id, enum rp_op op, uint32_t number)
{
    struct message* message = calloc(1, sizeof *message);
    if (message != NULL && rp_buffer_get(rp_cm_device(id), sizeof number, &message->buffer) == RP_OK) {
        const struct rp_segment segment = {message->buffer->mem, message->buffer->addr, sizeof number};
        memcpy(segment.addr, &number, sizeof number);
        message->account = account;
        message->wr = (struct rp_wr){.done = on_message_done, .op = op, .segment_count = 1, .segments = {segment}};
        if (rp_post(id, &message->wr) == RP_OK)
            return;
        rp_buffer_put(message->buffer);
    }
    free(message);
    rp_cm_disconnect(id);
}

static void on_number(struct account* account, struct rp_cm_id* id, uint32_t number)
{
    post(account, id, RP_OP_RECEIVE, 0);
    if (account->is_bank) {
        if (!account->skips_repeats || number > account->latest)
            ++account->deposits;
        account->latest = number;
        post(account, id, RP_OP_SEND, number);
    } else if ((account->deposits = number) < DEPOSITS) {
        post(account, id, RP_OP_SEND, number + 1);
    }
}

static void on_message_done(struct rp_wr* wr)
{
    struct message* message = (struct message*)wr;
    uint32_t number;
    memcpy(&number, message->buffer->addr, sizeof number);
    if (wr->op == RP_OP_RECEIVE && wr->status == RP_OK && wr->id != NULL)
        on_number(message->account, wr->id, number);
    rp_buffer_put(message->buffer);
    free(message);
}

// Each end has one connection, and a new one replaces the old.
static void replace_connection(struct account* account, struct rp_cm_id* id)
{
    rp_cm_destroy(account->id);
    account->id = id;
}

static void on_event(void* context, const struct rp_cm_event* event)
{
    struct account* account = context;
    rp_status status = RP_OK;
    if (event->type == RP_CM_ADDR_RESOLVED) {
        status = rp_cm_resolve_route(event->id, 0);
    } else if (event->type == RP_CM_ROUTE_RESOLVED) {
        post(account, event->id, RP_OP_RECEIVE, 0);
        post(account, event->id, RP_OP_SEND, account->deposits + 1);
        status = rp_cm_connect(event->id, NULL);
    } else if (event->type == RP_CM_CONNECT_REQUEST) {
        replace_connection(account, event->id);
        post(account, event->id, RP_OP_RECEIVE, 0);
        status = rp_cm_accept(event->id, NULL);
    }
    if (status != RP_OK)
        rp_cm_disconnect(event->id);
}

// Once a second, until all is acknowledged.
static void dial(void* context)
{
    struct account* client = context;
    replace_connection(client, NULL);
    if (client->deposits == DEPOSITS)
        return;
    if (rp_cm_create(client->loop, on_event, client, &client->id) == RP_OK &&
        rp_cm_resolve_addr(client->id, &client->bank, 0) != RP_OK)
        replace_connection(client, NULL);
    rp_timer_start(client->loop, &client->deadline, RP_SECOND);
}

// The test.

static void must(rp_status status)
{
    if (status == RP_OK)
        return;
    fprintf(stderr, "deposits: %s\n", rp_status_message(status));
    exit(2);
}

static void print_trace(void* context, const char* line)
{
    (void)context;
    puts(line);
}

static bool is_finished(void* client)
{
    return ((struct account*)client)->deposits == DEPOSITS;
}

// Returns what the bank has counted.
static uint32_t run_seed(uint64_t seed, bool is_fixed, bool is_traced)
{
    struct account bank = {.is_bank = true, .skips_repeats = is_fixed}, client = {0};
    const struct rp_sim_options options = {
        .size = sizeof options, .seed = seed, .trace = is_traced ? print_trace : NULL};
    const struct rp_sim_host_options device = {.size = sizeof device, .profile = "qedr-roce"};
    struct rp_sim* sim;
    struct rp_sim_host *bank_host, *client_host;
    must(rp_sim_create(&options, &sim));
    must(rp_sim_add_host(sim, &device, &bank_host));
    must(rp_sim_add_host(sim, &device, &client_host));
    must(rp_sim_add_loop(bank_host, &bank.loop));
    must(rp_sim_add_loop(client_host, &client.loop));

    struct rp_cm_id* listener;
    client.bank = rp_sim_address(bank_host, 0, RP_IPV4, PORT);
    must(rp_cm_create(bank.loop, on_event, &bank, &listener));
    must(rp_cm_bind(listener, &client.bank));
    must(rp_cm_listen(listener, 0));
    rp_timer_init(&client.deadline, dial, &client);
    dial(&client);

    rp_sim_set_faults(sim, RP_SIM_BREAK_LINK | RP_SIM_PARTITION | RP_SIM_FREEZE | RP_SIM_DELAY);
    rp_sim_run(sim, 10 * RP_SECOND, is_finished, &client);
    rp_sim_set_faults(sim, 0);
    must(rp_sim_run(sim, 60 * RP_SECOND, is_finished, &client));

    rp_timer_stop(client.loop, &client.deadline);
    replace_connection(&client, NULL);
    replace_connection(&bank, NULL);
    rp_cm_destroy(listener);
    must(rp_sim_destroy(sim)); // fails after a leak or any other misuse
    return bank.deposits;
}

int main(int argc, char** argv)
{
    const bool is_fixed = argc == 2 && strcmp(argv[1], "--fixed") == 0;
    const unsigned long replayed = argc == 2 ? strtoul(argv[1], NULL, 10) : 0;
    if (argc > 1 && !is_fixed && replayed == 0) {
        fputs("usage: deposits [SEED | --fixed]\n", stderr);
        return 2;
    }
    for (unsigned long seed = replayed ? replayed : 1; seed <= (replayed ? replayed : SEEDS); ++seed) {
        const uint32_t counted = run_seed(seed, is_fixed, replayed != 0);
        if (counted != DEPOSITS) {
            printf("seed %lu: the bank counted %u of %u deposits. Replay: deposits %lu\n", seed, counted, DEPOSITS,
                   seed);
            return 1;
        }
    }
    puts("passed");
    return 0;
}
