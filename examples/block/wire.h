// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The four messages, and what both ends use to carry them. Numbers are big-endian and may lie anywhere, so each field
// is an array of bytes.
#ifndef BLOCK_WIRE_H
#define BLOCK_WIRE_H

#include "block.h"

#include <rdmaport/dial.h>

enum { WIRE_MAGIC = 0x72706231 }; // "rpb1"

// The private data of a connection request.
struct wire_hello {
    uint8_t magic[4];
    uint8_t takes_invalidation; // whether a reply may invalidate its command's key
    uint8_t initiator[8];       // its name
};

// The private data of the acceptance.
struct wire_welcome {
    uint8_t magic[4];
    uint8_t serial[8];
    uint8_t disk_bytes[8];
};

struct wire_command {
    uint8_t op;  // enum block_op
    uint8_t tag; // below BLOCK_DEPTH
    uint8_t offset[8];
    uint8_t bytes[4];
    uint8_t key[4]; // the initiator's pages
    uint8_t addr[8];
};

struct wire_reply {
    uint8_t tag;
    uint8_t succeeded;
};

#define GET(field) get_number(field, sizeof(field))
#define PUT(field, value) put_number(field, sizeof(field), value)

static inline uint64_t get_number(const uint8_t* field, size_t bytes)
{
    uint64_t value = 0;

    while (bytes-- != 0)
        value = value << 8 | *field++;
    return value;
}

static inline void put_number(uint8_t* field, size_t bytes, uint64_t value)
{
    for (; bytes != 0; value >>= 8)
        field[--bytes] = (uint8_t)value;
}

// The peer's hello or welcome, or null if it sent none. InfiniBand pads private data, so there may be more.
static inline const void* greeting_in(const struct rp_cm_event* event, size_t bytes)
{
    const uint8_t* data = event->private_data;

    return event->private_data_bytes >= bytes && get_number(data, 4) == WIRE_MAGIC ? data : NULL;
}

// Written so that no sum can overflow.
static inline bool is_valid_io(uint32_t op, uint64_t offset, uint64_t bytes, uint64_t disk_bytes)
{
    return (op == BLOCK_READ || op == BLOCK_WRITE) && bytes != 0 && bytes <= BLOCK_MAX_BYTES && offset <= disk_bytes &&
           bytes <= disk_bytes - offset;
}

// A work request with a buffer that the device can reach.
struct transfer {
    struct rp_wr wr;
    const struct rp_buffer* buffer;
};

static inline rp_status transfer_open(struct transfer* transfer, struct rp_cm_id* id, uint32_t bytes,
                                      void (*done)(struct rp_wr* wr), void* context)
{
    transfer->wr = (struct rp_wr){.done = done, .context = context, .segment_count = 1};
    return rp_buffer_get(rp_cm_device(id), bytes, &transfer->buffer);
}

// Posts the buffer's first `bytes`.
static inline rp_status transfer_post(struct transfer* transfer, struct rp_cm_id* id, enum rp_op op, uint32_t flags,
                                      uint32_t bytes)
{
    transfer->wr.op = op;
    transfer->wr.flags = flags;
    transfer->wr.segments[0] = (struct rp_segment){transfer->buffer->mem, transfer->buffer->addr, bytes};
    return rp_post(id, &transfer->wr);
}

// Takes one that was never opened.
static inline void transfer_close(struct transfer* transfer)
{
    rp_buffer_put(transfer->buffer);
    transfer->buffer = NULL;
}

static inline bool device_can(struct rp_cm_id* id, enum rp_capability capability)
{
    return (rp_device_query(rp_cm_device(id))->capabilities & capability) != 0;
}

#endif
