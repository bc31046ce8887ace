// SPDX-License-Identifier: MIT OR GPL-2.0-only
// examples/block with all its commands in flight, each on 16 pages that are scattered or contiguous.
// The target's store does nothing, so that no copy there hides what the list costs.
#include "bench/loop.h"
#include "bench/rig.h"
#include "examples/block/block.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { PAGES = 16, PAGE_BYTES = 4096, COMMAND_BYTES = PAGES * PAGE_BYTES };

// Both layouts use all of it.
static _Alignas(PAGE_BYTES) uint8_t memory[BLOCK_DEPTH * PAGES][PAGE_BYTES];
static struct rp_extent extents[BLOCK_DEPTH][PAGES];
static struct block_command commands[BLOCK_DEPTH];

static struct block_initiator* initiator;
static long completed;

static void store_nothing(struct block_store* store, struct block_io* io)
{
    (void)store;
    block_io_finish(io, true);
}

static void serve(int pipe)
{
    struct block_store store = {.bytes = COMMAND_BYTES, .start = store_nothing};
    struct rp_addr local = {.family = RP_IPV4, .ip = {127, 0, 0, 1}};
    struct block_target* target = NULL;
    create_loop("iwarp");
    check(block_target_open(loop, &local, &store, &target), "listen");
    rig_check(write(pipe, &local, sizeof local) > 0, "tell the client");
    for (;;)
        rp_loop_run(loop, RP_FOREVER);
}

static void on_done(struct block_command* command)
{
    check(command->status, "a command");
    ++completed;
    block_submit(initiator, command);
}

static void start(size_t index, enum block_op op, bool is_scattered)
{
    extents[index][0] = (struct rp_extent){memory[index * PAGES], COMMAND_BYTES};
    for (size_t page = 0; is_scattered && page < PAGES; ++page)
        extents[index][page] = (struct rp_extent){memory[page * BLOCK_DEPTH + index], PAGE_BYTES};
    commands[index] = (struct block_command){.done = on_done, .op = op};
    check(rp_pages_from_extents(&commands[index].data, extents[index], is_scattered ? PAGES : 1), "list the pages");
    block_submit(initiator, &commands[index]);
}

static void await_one(void* context)
{
    (void)context;
    while (completed == 0)
        rp_loop_run(loop, RP_FOREVER);
    --completed;
}

int main(int argc, char** argv)
{
    const struct rig rig = rig_parse(argc, argv, 2, "read|write scattered|contiguous");
    const enum block_op op = rig_is_first(rig.arguments[0], "read", "write") ? BLOCK_READ : BLOCK_WRITE;
    const bool is_scattered = rig_is_first(rig.arguments[1], "scattered", "contiguous");
    int ends[2];
    rig_check(pipe(ends) == 0, "pipe");
    const pid_t server = rig_fork(&rig);
    if (server == 0)
        serve(ends[1]);
    close(ends[1]);

    struct block_initiator_options options = {.name = 1};
    rig_check(read(ends[0], &options.target, sizeof options.target) > 0, "hear from the server");
    create_loop("iwarp");
    check(block_attach(loop, &options, &initiator), "attach");
    memset(memory, 1, sizeof memory); // or every page would be the one page of zeros
    for (size_t index = 0; index < BLOCK_DEPTH; ++index)
        start(index, op, is_scattered);
    const double rate = rig_rate(&rig, await_one, NULL);
    printf("{\"ops_per_s\": %.1f, \"mb_per_s\": %.1f}\n", rate, rate * COMMAND_BYTES / 1e6);
    rig_end_server(server);
    return 0;
}
