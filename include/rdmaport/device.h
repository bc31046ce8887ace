// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Devices, and the local memory that they may touch.
#ifndef RDMAPORT_DEVICE_H
#define RDMAPORT_DEVICE_H

#include "rdmaport/loop.h"

// One loop's view of one device. Valid while an id, mapping, buffer or shared receive queue on it exists.
struct rp_device;

enum rp_transport { RP_TRANSPORT_IWARP = 1, RP_TRANSPORT_INFINIBAND, RP_TRANSPORT_ROCE };

// Adapt to these and to the limits, never to a provider's name.
enum rp_capability {
    RP_CAN_SEND_INVALIDATE = 1 << 0, // RP_WR_INVALIDATE may be posted
    RP_CAN_BE_INVALIDATED = 1 << 1,  // the peer may invalidate our keys
    RP_CAN_IMMEDIATE = 1 << 2,       // RP_WR_IMMEDIATE
    RP_CAN_RNR_RETRY = 1 << 3,       // RP_CM_RNR_RETRY; without it a Send that finds no receive is fatal
    RP_CAN_SHARE_RECEIVES = 1 << 4,  // rp_srq_create
    RP_CAN_ZERO_BASE = 1 << 5,       // RP_WR_ZERO_BASED
    // The passive side's Sends leave as soon as the connection is up. Otherwise they wait until its first receive
    // completes, or for 250 ms.
    RP_CAN_PASSIVE_FIRST = 1 << 6,
    RP_CAN_DATAGRAM = 1 << 7,  // datagram.h
    RP_CAN_MULTICAST = 1 << 8, // rp_cm_join
    // Page lists (pages.h) work on every device. These say which of them it takes without a copy.
    RP_CAN_PAGE_LISTS = 1 << 9, // those whose pieces meet at page boundaries, but for long receives
    RP_CAN_GAPS = 1 << 10,      // all
    // An exposure and the Send that carries its key reach the device together. Otherwise the Send waits in the library.
    RP_CAN_EXPOSE_WITH_SEND = 1 << 12,
    RP_CAN_ATOMIC = 1 << 13,     // RP_OP_FETCH_ADD, RP_OP_COMPARE_SWAP and RP_WR_REMOTE_ATOMIC
    RP_CAN_SERVICE_ID = 1 << 16, // rp_cm_set_service_id
};

struct rp_device_info {
    uint32_t size;
    uint32_t transport; // enum rp_transport
    char provider[16];
    char name[64];
    uint32_t capabilities;            // enum rp_capability
    uint32_t max_queue_depth;         // sends, or receives, on one connection
    uint32_t max_segments;            // in one Send or receive
    uint32_t max_inline_bytes;        // Sends up to this size travel in the request itself
    uint32_t max_rdma_bytes;          // one Send, Read, Write or exposure, at any alignment
    uint32_t max_responder_resources; // Reads served at once
    uint32_t max_initiator_depth;     // Reads issued at once
    uint32_t max_connect_data;        // bytes of private data
    uint32_t max_accept_data;
    uint32_t max_reject_data;
    uint32_t max_datagram_bytes;
    uint32_t max_datagram_connect_data;
    uint32_t max_datagram_answer_data; // accept or reject
    uint32_t ports;
    uint32_t active_ports; // bit 0 for port 1
    uint32_t serial;       // tells it from an earlier device of the same name
    const char* remark;    // for people: what else decides how it behaves here. Static text, or null
};

// On the loop. Lists the devices of the loop's providers; RP_E_NO_DEVICE past the last.
RP_API RP_CHECKED rp_status rp_device_list(struct rp_loop* loop, uint32_t index, struct rp_device_info* info);
// On the loop. Valid as long as the device.
RP_API const struct rp_device_info* rp_device_query(const struct rp_device* device);

enum rp_device_event_type { RP_DEVICE_ADDED = 1, RP_DEVICE_REMOVED, RP_DEVICE_PORT_UP, RP_DEVICE_PORT_DOWN };

struct rp_device_event {
    uint32_t type; // enum rp_device_event_type
    uint32_t port; // from 1; 0 for the device itself
    const struct rp_device_info* device;
};

typedef void rp_device_handler(void* context, const struct rp_device_event* event);

// Reports the devices of the loop's providers: first those that are there, then each change. A port is down until its
// PORT_UP, and goes down before its device is REMOVED. What comes and goes before the loop looks may not be reported.
struct rp_device_watch;

// On the loop.
RP_API RP_CHECKED rp_status rp_device_watch_create(struct rp_loop* loop, rp_device_handler* handler, void* context,
                                                   struct rp_device_watch** watch);
// On the loop, from any callback. No event follows. Takes null.
RP_API void rp_device_watch_destroy(struct rp_device_watch* watch);

// Local memory made reachable for one device. It gives a peer no access: see RP_OP_EXPOSE.
struct rp_mem;

enum rp_mem_access {
    RP_MEM_SOURCE = 1 << 0, // the device reads it: Send, Write, exposure to the peer's Reads
    RP_MEM_SINK = 1 << 1,   // the device writes it: receive, Read, exposure to the peer's Writes
    // With either or both: it is used for RP_OP_EXPOSE alone. Where exposing registers memory, that saves doing so
    // twice.
    RP_MEM_EXPOSE_ONLY = 1 << 2,
};

// On the loop. In a kernel the memory must come from an allocator, not from the stack or a module's data.
RP_API RP_CHECKED rp_status rp_mem_map(struct rp_device* device, void* addr, size_t bytes, uint32_t access,
                                       struct rp_mem** mem);
// On the loop. Takes effect when the last request and exposure that use it have ended. Takes null.
RP_API void rp_mem_unmap(struct rp_mem* mem);

enum rp_sync { RP_SYNC_FOR_DEVICE, RP_SYNC_FOR_CPU };

// On the loop. Requests sync their own segments. Only memory that the CPU touches while it stays exposed needs this:
// for the device after writing it, for the CPU before reading it.
RP_API void rp_mem_sync(struct rp_mem* mem, void* addr, size_t bytes, enum rp_sync direction);

// Memory from the device's pool: already mapped as source and sink, and contiguous for DMA. Its contents are stale.
struct rp_buffer {
    struct rp_mem* mem;
    void* addr;
    uint32_t bytes; // at least what was asked for
};

enum { RP_MAX_BUFFER_BYTES = 4 << 20 };

// On the loop. Allocates only while the pool grows.
RP_API RP_CHECKED rp_status rp_buffer_get(struct rp_device* device, size_t bytes, const struct rp_buffer** buffer);
// On the loop, when no request or exposure uses it. Takes null.
RP_API void rp_buffer_put(const struct rp_buffer* buffer);

#endif
