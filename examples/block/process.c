// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Both ends in a process: block [ADDRESS [PROVIDER]]. It fills a RAM disk from scattered pages, and reads it back.
#include "block.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COMMANDS = 2 * BLOCK_DEPTH, PAGES = 16, PAGE_BYTES = 4096, COMMAND_BYTES = PAGES * PAGE_BYTES };

// Command c has memory[p][c] for each p, so no two of its pages are neighbours.
static _Alignas(PAGE_BYTES) uint8_t memory[PAGES][COMMANDS][PAGE_BYTES];
static uint8_t original[sizeof memory];
static struct rp_extent extents[COMMANDS][PAGES];
static struct block_command commands[COMMANDS];

static struct rp_loop* loop;
static int in_flight;

static void must(rp_status status, const char* doing)
{
    char text[RP_EXPLANATION_BYTES];

    if (status == RP_OK)
        return;
    fprintf(stderr, "block: %s: %s\n", doing, loop ? rp_loop_explain(loop, status, text) : rp_status_message(status));
    exit(1);
}

static void on_done(struct block_command* command)
{
    must(command->status, command->op == BLOCK_READ ? "read" : "write");
    --in_flight;
}

static void transfer_all(struct block_initiator* initiator, enum block_op op)
{
    for (size_t index = 0; index < COMMANDS; ++index) {
        struct block_command* command = &commands[index];

        for (size_t page = 0; page < PAGES; ++page)
            extents[index][page] = (struct rp_extent){memory[page][index], PAGE_BYTES};
        *command = (struct block_command){.done = on_done, .op = op, .offset = index * COMMAND_BYTES};
        must(rp_pages_from_extents(&command->data, extents[index], PAGES), "list the pages");
        block_submit(initiator, command);
        ++in_flight;
    }
    while (in_flight != 0)
        rp_loop_run(loop, RP_FOREVER);
}

int main(int argc, char** argv)
{
    const struct rp_loop_options options = {.size = sizeof options, .provider = argc > 2 ? argv[2] : NULL};
    struct block_initiator_options attaching = {.name = 1};
    struct block_initiator* initiator = NULL;
    struct block_target* target = NULL;

    if (argc > 3 || rp_addr_parse(argc > 1 ? argv[1] : "127.0.0.1", 0, &attaching.target) != RP_OK) {
        fputs("usage: block [NUMERIC-ADDRESS [PROVIDER]]\n", stderr);
        return 2;
    }
    const rp_status created = rp_loop_create(&options, &loop);
    if (created == RP_E_NO_PROVIDER) {
        fprintf(stderr, "block: no provider '%s'; there are: auto", options.provider);
        for (uint32_t index = 0; rp_provider_name(index) != NULL; ++index)
            fprintf(stderr, " %s", rp_provider_name(index));
        fputs("\n", stderr);
        return 2;
    }
    must(created, "create a loop");
    must(block_serve_ramdisk(loop, &attaching.target, sizeof memory, &target), "serve");
    must(block_attach(loop, &attaching, &initiator), "attach");

    rp_random(loop, original, sizeof original);
    memcpy(memory, original, sizeof memory);
    transfer_all(initiator, BLOCK_WRITE);
    memset(memory, 0, sizeof memory);
    transfer_all(initiator, BLOCK_READ);

    block_initiator_close(initiator);
    block_target_close(target);
    if (rp_loop_destroy(loop) == RP_E_BUSY || memcmp(memory, original, sizeof memory) != 0) {
        fputs("block: other bytes came back, or something leaked\n", stderr);
        return 1;
    }
    printf("block: %d commands of %d scattered pages each were written, and read back\n", COMMANDS, PAGES);
    return 0;
}
