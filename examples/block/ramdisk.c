// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The simplest store. One on a real disk would start its I/O here, and call block_io_finish from the interrupt.
#include "block.h"

struct ramdisk {
    struct block_store store;
    struct rp_loop* loop;
    uint8_t contents[];
};

static void start(struct block_store* store, struct block_io* io)
{
    uint8_t* place = ((struct ramdisk*)store)->contents + io->offset;

    if (io->op == BLOCK_WRITE)
        __builtin_memcpy(place, io->data, io->bytes);
    else
        __builtin_memcpy(io->data, place, io->bytes);
    block_io_finish(io, true);
}

static void release(struct block_store* store)
{
    struct ramdisk* disk = (struct ramdisk*)store;

    rp_free(disk->loop, disk, sizeof *disk + store->bytes);
}

struct block_store* block_ramdisk_create(struct rp_loop* loop, size_t bytes)
{
    struct ramdisk* disk = sizeof *disk + bytes > bytes ? rp_alloc(loop, sizeof *disk + bytes) : NULL;

    if (disk == NULL)
        return NULL;
    disk->store = (struct block_store){.bytes = bytes, .start = start, .release = release};
    disk->loop = loop;
    rp_random(loop, &disk->store.serial, sizeof disk->store.serial);
    return &disk->store;
}
