// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Work requests: Send, receive, Read, Write, atomics, and exposing memory to the peer.
//
// A request that rp_post accepted completes exactly once. Until then it and its memory belong to the library.
// Requests start in posting order. Receives complete in order, and so do Sends; the other kinds may overtake.
// A Send or Write may complete together with those that reach the device right behind it, but waits for no later post.
// None succeeds before RP_CM_ESTABLISHED.
// A fault ends the connection. Failed requests complete only after that, when every exposure has been revoked,
// and before the id's final event. The one exception is RP_OP_EXPOSE, which can fail alone for lack of resources,
// and with it the Send that was to carry its key.
//
// A key in a message. An exposure with RP_WR_KEY_BIG_ENDIAN or RP_WR_KEY_LITTLE_ENDIAN has three segments: the memory,
// the 4 bytes of a message that are to hold the key, and the 8 for the address. Fill in the rest of the message, post
// its exposures, and post the Send at once. As with any Send, the peer's answer may come before their callbacks, but by
// then remote_key is set and may be revoked. If an exposure fails alone, the Send completes unsent with RP_E_CANCELED.
//
// Remote invalidation. When a receive completes with RP_WR_INVALIDATE, that exposure has ended as if it were revoked.
// A revoke is then needless. It is harmless too, until 255 further exposures have been posted.
#ifndef RDMAPORT_WR_H
#define RDMAPORT_WR_H

#include "rdmaport/device.h"

struct rp_cm_id;
struct rp_destination;

enum rp_op {
    RP_OP_RECEIVE = 1,
    RP_OP_SEND,
    RP_OP_WRITE,  // one segment (or none) to remote_addr under remote_key
    RP_OP_READ,   // one segment (or none) from remote_addr under remote_key; beyond the agreed depth, Reads wait
    RP_OP_EXPOSE, // opens one segment to this connection's peer; completes with remote_addr and remote_key set
    RP_OP_REVOKE, // ends the exposure under remote_key, even one that the peer invalidated; always succeeds
    // On the 64-bit word at remote_addr, a multiple of 8, under remote_key. The one segment is a struct rp_operands.
    // They need RP_CAN_ATOMIC, and on iWARP RP_CM_ATOMICS. They count as Reads for the agreed depth and for fences.
    RP_OP_FETCH_ADD,
    RP_OP_COMPARE_SWAP,
};

enum rp_wr_flag {
    RP_WR_SOLICITED = 1 << 0,         // Send; also a result of a receive, where the device reports it
    RP_WR_INVALIDATE = 1 << 1,        // Send: invalidates the peer's remote_key. Receive result: remote_key was ours
    RP_WR_IMMEDIATE = 1 << 2,         // Send, Write: carries `immediate`, and uses a receive. Also a receive result
    RP_WR_FENCE = 1 << 3,             // starts only when earlier Reads have completed
    RP_WR_REMOTE_READ = 1 << 4,       // expose
    RP_WR_REMOTE_WRITE = 1 << 5,      // expose
    RP_WR_ZERO_BASED = 1 << 6,        // expose: remote_addr will be below the page size, as RDS cookies need
    RP_WR_KEY_BIG_ENDIAN = 1 << 7,    // expose: writes the key and the address into a message, see above
    RP_WR_KEY_LITTLE_ENDIAN = 1 << 8, // the same, in NVMe's byte order
    RP_WR_REMOTE_ATOMIC = 1 << 9,     // expose: memory that is mapped as source and sink
};

struct rp_segment {
    struct rp_mem* mem;
    void* addr; // within `mem`
    uint32_t bytes;
};

// In memory that is mapped as a sink, aligned to 8, and no page list. All in host order, as the peer's word is in its.
struct rp_operands {
    uint64_t fetched; // result: what the word held before
    uint64_t value;   // to add, or to swap in
    uint64_t compare; // the swap happens only if the word holds this
};

enum { RP_MAX_SEGMENTS = 4 };

// Embedded in its owner and zeroed before its first use. It may be posted again, or freed, in its own callback.
struct rp_wr {
    void (*done)(struct rp_wr* wr);
    void* context;
    uint16_t op;            // enum rp_op
    uint16_t segment_count; // no segment is empty; an empty message has none
    uint32_t flags;         // enum rp_wr_flag; a receive's are results
    uint64_t remote_addr;
    uint32_t remote_key;
    uint32_t immediate;                 // host order
    struct rp_destination* destination; // datagram ids only

    rp_status status;    // result
    uint32_t bytes;      // result: how many were moved, or lie in a receive's segments (none after a Write)
    struct rp_cm_id* id; // result: the connection; null if it was destroyed, or a shared receive never met one

    uint64_t opaque[12];
    // A kernel's scattered (vmalloc) memory may be the last segment of anything but a receive.
    struct rp_segment segments[RP_MAX_SEGMENTS];
};

// On the loop, from RP_CM_ADDR_RESOLVED or RP_CM_CONNECT_REQUEST on. Post receives before connect or accept.
// A turn's requests reach the device together, receives first; those beyond send_depth wait their turn.
// RP_E_AGAIN: recv_depth receives are already posted. RP_E_CLOSED: the connection is over and nothing is exposed.
// For a malformed request, rp_loop_explain says what is wrong.
RP_API RP_CHECKED rp_status rp_post(struct rp_cm_id* id, struct rp_wr* wr);

// Any context; it neither allocates nor sleeps. Has the loop post the request, in order with the caller's other
// submissions and tasks. It must return before rp_cm_destroy is called, unless the request's completion leads to that.
// The segments' mappings and buffers must last until `done`. On RP_OK that runs exactly once, before the final event.
// What rp_post would refuse completes at once and alone, with that status, or with RP_E_FLUSHED for RP_E_CLOSED.
// RP_E_CLOSED: the final event has come, or is about to.
RP_API RP_CHECKED rp_status rp_submit(struct rp_cm_id* id, struct rp_wr* wr);

// Receives that many connections of one device draw on.
struct rp_srq;

// On the loop. On rxe and on illumos, connections that share receives must also share a protection domain, so their
// peers can use each other's keys.
RP_API RP_CHECKED rp_status rp_srq_create(struct rp_device* device, uint32_t depth, struct rp_srq** srq);
RP_API RP_CHECKED rp_status rp_srq_post(struct rp_srq* srq, struct rp_wr* wr);
// On the loop. Once its last connection is over, the remaining receives complete with RP_E_FLUSHED.
// They also do when the device is removed, after which rp_srq_post gives RP_E_CLOSED.
RP_API void rp_srq_destroy(struct rp_srq* srq);

#endif
