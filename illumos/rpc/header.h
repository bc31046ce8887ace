// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The little that the plugin must know of RPC-over-RDMA's header (RFC 8166), which the kernel writes and decodes
// itself. Valid C and C++; includes no OS header. Any context.
#ifndef RDMAPORT_ILLUMOS_RPC_HEADER_H
#define RDMAPORT_ILLUMOS_RPC_HEADER_H

#include "rdmaport/base.h"

// Where a segment's fields lie.
enum { RPR_SEGMENT_KEY = 0, RPR_SEGMENT_BYTES = 4, RPR_SEGMENT_ADDRESS = 8 };

enum rpr_list { RPR_READ_LIST, RPR_WRITE_CHUNK, RPR_REPLY_CHUNK, RPR_LISTS };

struct rpr_segments {
    uint8_t* first; // null if the header has no such list
    uint32_t count;
    uint32_t stride;
};

struct rpr_header {
    bool is_long; // RDMA_NOMSG
    size_t bytes;
    struct rpr_segments lists[RPR_LISTS];
};

// How many bytes a call has let the server Write.
struct rpr_offer {
    uint64_t write_bytes, reply_bytes;
};

RP_LINKAGE uint32_t rpr_word(const uint8_t* at);
RP_LINKAGE uint8_t* rpr_segment(const struct rpr_segments* list, uint32_t index);
RP_LINKAGE uint64_t rpr_total_bytes(const struct rpr_segments* list);

// False unless it is a whole header of version 1, RDMA_MSG or RDMA_NOMSG, with at most one Write chunk.
RP_LINKAGE bool rpr_header_parse(uint8_t* message, size_t bytes, struct rpr_header* header);

// Takes the Reply chunk out of a call that also has a Write chunk, and returns the call's new length. That is an NFSv4
// READ, whose reply is short. Linux's server would count the data against both chunks, and end the connection.
RP_LINKAGE uint32_t rpr_trim_call(uint8_t* message, uint32_t bytes);

// The kernel's decoders trust the peer, and can overrun a buffer or the stack, or free a list twice. These two say
// whether a message is safe to give them.
RP_LINKAGE bool rpr_admit_call(uint8_t* message, size_t bytes);
// It also keeps the credits between 1 and `max_credits`, and counts the Write chunk's XDR padding, as the kernel's NFS
// expects and RFC 8166 forbids.
RP_LINKAGE bool rpr_admit_reply(uint8_t* message, size_t bytes, const struct rpr_offer* offer, uint32_t max_credits);
// Makes a reply that was not admitted, such as an RDMA_ERROR, into a header with nothing behind it, and returns its
// length. The kernel then gives up on the call, whereas it would repeat one that failed in transport for ever.
RP_LINKAGE uint32_t rpr_empty_reply(uint8_t* message);

#endif
