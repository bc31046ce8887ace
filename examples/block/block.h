// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A block protocol in the manner of NVMe over Fabrics, which builds unchanged in a process, for Linux and for illumos.
// Start here; docs/using/block.md says how to run it.
//
//   initiator                                           target
//   exposes the command's pages under one key
//   sends the command, with the key              ---->
//                                                <----  a write: Reads the pages, and gives them to its store
//                                                <----  a read: takes them from its store, and Writes them
//   completes the command                        <----  sends the reply, which invalidates the key
//
// Each end lives on one loop, so it takes no lock. Whatever a connection needs is reserved when it is made, so a
// command allocates nothing.
//
// When a connection breaks, the initiator dials again and sends its unanswered commands once more. That is harmless,
// provided that no write from the old connection lands afterwards. The target sees to that: it accepts the new
// connection only once the old one is down and the store has finished with it.
//
// As on a disk, commands that are in flight together take effect in any order.
#ifndef BLOCK_H
#define BLOCK_H

#include <rdmaport/pages.h>

enum {
    BLOCK_PORT = 4421,
    BLOCK_DEPTH = 32,            // commands in flight on a connection
    BLOCK_MAX_BYTES = 128 << 10, // of one command
};

enum block_op { BLOCK_READ = 1, BLOCK_WRITE };

// ---- The initiator: initiator.c

struct block_initiator;

// Embedded in its owner. It and its pages are the initiator's from block_submit until `done`.
struct block_command {
    void (*done)(struct block_command* command); // on the loop, exactly once
    void* context;
    enum block_op op;
    uint64_t offset;
    struct rp_pages data;
    // The result. RP_E_INVALID: empty, too long, or beyond the disk. RP_E_REMOTE_FAULT: the target's store failed.
    rp_status status;

    // Private.
    struct block_initiator* initiator;
    struct block_command* next;
    uint64_t submitted_ns;
    struct rp_task arrival;
};

struct block_initiator_options {
    struct rp_addr target;
    // Tells the target whose earlier connections to fence off, as an NVMe host's NQN does. It must differ from those
    // of the target's other initiators, and should stay the same when this one restarts.
    uint64_t name;
    uint64_t dead_peer_ns; // as in rp_cm_params
    uint64_t patience_ns;  // a command that has waited this long for a working connection fails (10 min)
};

// Runs once, when the first connection is up or has failed. After a failure the initiator has gone.
typedef void block_ready_handler(void* context, rp_status status);

// On the loop.
RP_LINKAGE rp_status block_initiator_open(struct rp_loop* loop, const struct block_initiator_options* options,
                                          block_ready_handler* on_ready, void* context,
                                          struct block_initiator** initiator);
// These three are for any context, once the initiator is ready. Commands beyond BLOCK_DEPTH wait their turn.
RP_LINKAGE uint64_t block_disk_bytes(const struct block_initiator* initiator);
RP_LINKAGE void block_submit(struct block_initiator* initiator, struct block_command* command);
// After the last block_submit. Unfinished commands fail with RP_E_CANCELED. rp_loop_destroy waits for the end.
RP_LINKAGE void block_initiator_close(struct block_initiator* initiator);

// ---- The target: target.c

struct block_target;

// One read or write of a store. Its range lies within the disk.
struct block_io {
    enum block_op op;
    uint64_t offset;
    void* data;
    uint32_t bytes;
};

// What a target keeps its disk in. Both calls run on the loop.
struct block_store {
    uint64_t bytes;
    uint64_t serial; // names the contents: an initiator will not carry on with a disk of another serial
    // Calls block_io_finish, now or later. By then a write must be as durable as it will ever be.
    void (*start)(struct block_store* store, struct block_io* io);
    // The target has gone, and no I/O is left.
    void (*release)(struct block_store* store);
};

// On the loop. If the port of `local` is 0, it is set to the one that was picked. On RP_OK the target has the store.
RP_LINKAGE rp_status block_target_open(struct rp_loop* loop, struct rp_addr* local, struct block_store* store,
                                       struct block_target** target);
// Any context.
RP_LINKAGE void block_io_finish(struct block_io* io, bool succeeded);
// Any context. rp_loop_destroy waits for the end.
RP_LINKAGE void block_target_close(struct block_target* target);

// ---- A store in memory: ramdisk.c

// On the loop. Full of zeros, with a new serial; null without memory.
RP_LINKAGE struct block_store* block_ramdisk_create(struct rp_loop* loop, size_t bytes);

// ---- For callers that may sleep: blocking.c

// Opens an initiator, and waits until it is ready.
RP_LINKAGE rp_status block_attach(struct rp_loop* loop, const struct block_initiator_options* options,
                                  struct block_initiator** initiator);
// Opens a target on a new RAM disk.
RP_LINKAGE rp_status block_serve_ramdisk(struct rp_loop* loop, struct rp_addr* local, size_t bytes,
                                         struct block_target** target);

#endif
