// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "illumos/rpc/header.h"

enum { VERSION = 1, RDMA_MSG = 0, RDMA_NOMSG = 1, CREDITS_AT = 8, SEGMENT_SIZE = 16, READ_ENTRY_SIZE = 24 };
enum { RPC_CALL = 0, RPC_VERSION = 2, MAX_AUTH_BYTES = 400 };
// The kernel decodes a Read list by recursion.
enum { MAX_READ_SEGMENTS = 32 };

// Past the end it gives zeros, and is no longer sound.
struct reader {
    uint8_t* at;
    size_t left;
    bool is_sound;
};

uint32_t rpr_word(const uint8_t* at)
{
    return (uint32_t)at[0] << 24 | (uint32_t)at[1] << 16 | (uint32_t)at[2] << 8 | at[3];
}

static void set_word(uint8_t* at, uint32_t word)
{
    for (int index = 0; index < 4; ++index)
        at[index] = (uint8_t)(word >> (24 - 8 * index));
}

uint8_t* rpr_segment(const struct rpr_segments* list, uint32_t index)
{
    return list->first + (size_t)index * list->stride;
}

uint64_t rpr_total_bytes(const struct rpr_segments* list)
{
    uint64_t total = 0;
    for (uint32_t index = 0; index < list->count; ++index)
        total += rpr_word(rpr_segment(list, index) + RPR_SEGMENT_BYTES);
    return total;
}

static bool require(struct reader* reader, bool condition)
{
    reader->is_sound = reader->is_sound && condition;
    return reader->is_sound;
}

static bool skip(struct reader* reader, uint64_t bytes)
{
    if (!require(reader, bytes <= reader->left))
        return false;
    reader->at += bytes;
    reader->left -= bytes;
    return true;
}

static uint32_t take_word(struct reader* reader)
{
    return skip(reader, 4) ? rpr_word(reader->at - 4) : 0;
}

static bool take_bool(struct reader* reader)
{
    const uint32_t word = take_word(reader);
    return require(reader, word <= 1) && word == 1;
}

static struct rpr_segments take_read_list(struct reader* reader)
{
    struct rpr_segments list = {.stride = READ_ENTRY_SIZE};
    while (take_bool(reader) && skip(reader, 4 + SEGMENT_SIZE)) {
        if (list.count++ == 0)
            list.first = reader->at - SEGMENT_SIZE;
    }
    return list;
}

static struct rpr_segments take_chunk(struct reader* reader)
{
    struct rpr_segments chunk = {.stride = SEGMENT_SIZE};
    if (take_bool(reader)) {
        chunk.count = take_word(reader);
        chunk.first = reader->at;
        (void)skip(reader, (uint64_t)chunk.count * SEGMENT_SIZE);
    }
    return chunk;
}

bool rpr_header_parse(uint8_t* message, size_t bytes, struct rpr_header* header)
{
    struct reader reader = {message, bytes, true};
    (void)take_word(&reader); // the XID
    (void)require(&reader, take_word(&reader) == VERSION);
    (void)take_word(&reader); // credits
    const uint32_t type = take_word(&reader);
    header->is_long = type == RDMA_NOMSG;
    header->lists[RPR_READ_LIST] = take_read_list(&reader);
    header->lists[RPR_WRITE_CHUNK] = take_chunk(&reader);
    if (header->lists[RPR_WRITE_CHUNK].first != NULL)
        (void)require(&reader, !take_bool(&reader));
    header->lists[RPR_REPLY_CHUNK] = take_chunk(&reader);
    header->bytes = bytes - reader.left;
    return require(&reader, type == RDMA_MSG || type == RDMA_NOMSG);
}

uint32_t rpr_trim_call(uint8_t* message, uint32_t bytes)
{
    struct rpr_header header;
    const struct rpr_segments *write = &header.lists[RPR_WRITE_CHUNK], *reply = &header.lists[RPR_REPLY_CHUNK];
    if (!rpr_header_parse(message, bytes, &header) || write->first == NULL || reply->first == NULL)
        return bytes;
    uint8_t* const count = reply->first - 4;
    set_word(count - 4, false);
    __builtin_memmove(count, message + header.bytes, bytes - header.bytes);
    return bytes - (uint32_t)(message + header.bytes - count);
}

// The length of an RPC call up to its arguments (RFC 5531), or 0 if it is none.
static size_t call_header_bytes(uint8_t* call, size_t bytes)
{
    struct reader reader = {call, bytes, true};
    (void)take_word(&reader); // the XID
    (void)require(&reader, take_word(&reader) == RPC_CALL);
    (void)require(&reader, take_word(&reader) == RPC_VERSION);
    (void)skip(&reader, 12); // program, version and procedure
    for (int auth = 0; auth < 2; ++auth) {
        (void)take_word(&reader); // its flavor
        const uint32_t auth_bytes = take_word(&reader);
        if (require(&reader, auth_bytes <= MAX_AUTH_BYTES))
            (void)skip(&reader, (auth_bytes + 3) & ~3U);
    }
    return reader.is_sound ? bytes - reader.left : 0;
}

// The kernel frees the Read list twice if it then cannot decode the call's own header. So that must be inline and
// sound, or in the list's only segment.
bool rpr_admit_call(uint8_t* message, size_t bytes)
{
    struct rpr_header header;
    if (!rpr_header_parse(message, bytes, &header))
        return false;
    const struct rpr_segments* reads = &header.lists[RPR_READ_LIST];
    if (header.is_long)
        return reads->count == 1;
    const size_t arguments_at = call_header_bytes(message + header.bytes, bytes - header.bytes);
    if (arguments_at == 0 || reads->count > MAX_READ_SEGMENTS)
        return false;
    for (uint32_t index = 0; index < reads->count; ++index) {
        const uint32_t position = rpr_word(rpr_segment(reads, index) - 4);
        if (position < arguments_at)
            return false;
    }
    return true;
}

bool rpr_admit_reply(uint8_t* message, size_t bytes, const struct rpr_offer* offer, uint32_t max_credits)
{
    struct rpr_header header;
    if (!rpr_header_parse(message, bytes, &header) || header.lists[RPR_READ_LIST].count != 0)
        return false;
    const struct rpr_segments *write = &header.lists[RPR_WRITE_CHUNK], *reply = &header.lists[RPR_REPLY_CHUNK];
    const uint64_t written = rpr_total_bytes(write);
    if (write->first != NULL && (offer->write_bytes == 0 || written > offer->write_bytes))
        return false;
    if (header.is_long && (offer->reply_bytes == 0 || reply->count != 1 || rpr_total_bytes(reply) > offer->reply_bytes))
        return false;

    if (written % 4 != 0) {
        uint8_t* length = write->first + RPR_SEGMENT_BYTES; // the kernel only adds them up
        set_word(length, rpr_word(length) + 4 - (uint32_t)(written % 4));
    }
    const uint32_t credits = rpr_word(message + CREDITS_AT);
    set_word(message + CREDITS_AT, credits == 0 ? 1 : credits < max_credits ? credits : max_credits);
    return true;
}

uint32_t rpr_empty_reply(uint8_t* message)
{
    static const uint32_t after_xid[] = {VERSION, 1, RDMA_MSG, 0, 0, 0};
    for (size_t index = 0; index < sizeof after_xid / sizeof *after_xid; ++index)
        set_word(message + 4 * (index + 1), after_xid[index]);
    return 4 + sizeof after_xid;
}
