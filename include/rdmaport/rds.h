// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RDSv3: reliable, ordered datagrams between ports, on the wire format of illumos's rdsv3 and Linux's rds_rdma.
//
// A node is an IP address and a CM port. Its sockets share one connection to each other node, which is made by the
// first send and made again after a failure. docs/using/rds.md says what is promised across one.
// Calls run on the node's loop, from any callback, unless marked "Sleeps".
// Elsewhere they are logged and refused: RP_E_CONTEXT.
#ifndef RDMAPORT_RDS_H
#define RDMAPORT_RDS_H

#include "rdmaport/loop.h"
#include "rdmaport/pages.h"

enum {
    RP_RDS_CM_PORT = 18634, // where Linux and illumos listen
    RP_RDS_CM_PORT_IPV6 = 16385,
    RP_RDS_PING_PORT = 0, // every node answers a datagram to this port with an empty one
    RP_RDS_MAX_BYTES = 1 << 20,
    RP_RDS_MAX_RDMA_BYTES = 16 << 20, // a device may allow less, and so do Linux and illumos: 1 MiB
    RP_RDS_MIN_WINDOW = 4,
    RP_RDS_MAX_WINDOW = 4096,
};

struct rp_rds_node;
struct rp_rds_socket;

enum rp_rds_state { RP_RDS_DOWN = 1, RP_RDS_CONNECTING, RP_RDS_UP };

// The connection to one other node.
struct rp_rds_peer_info {
    uint32_t size;
    uint32_t state;       // enum rp_rds_state
    rp_status error;      // why it last went down or failed to connect; RP_OK while up
    uint32_t version;     // as last agreed: 0x0301 is 3.1
    const char* provider; // null until an attempt has picked one
    struct rp_addr local;
    struct rp_addr peer;
    uint32_t tos;          // the type of service that a Linux peer asked for
    uint32_t uses_credits; // 0 or 1
    uint32_t send_credits;
    uint32_t reserved;
    uint64_t next_send_sequence;
    uint64_t next_receive_sequence;
    uint64_t unsent;         // datagrams now queued
    uint64_t unacknowledged; // and now on their way
    uint64_t connects;       // the rest are totals
    uint64_t sent;
    uint64_t received;
    uint64_t retransmitted;
    uint64_t duplicates;
};

// Called when a connection comes up or goes down, and for each failed attempt.
typedef void rp_rds_peer_handler(void* context, const struct rp_rds_peer_info* peer);

struct rp_rds_node_options {
    uint32_t size;
    uint32_t window;      // receives posted on each connection, 4 KiB each (256)
    struct rp_addr local; // port 0 picks one. With the wildcard, the route picks the address for each peer
    uint32_t max_peers;   // (1024)
    uint32_t reserved;
    uint64_t timeout_ns;          // for a handshake (5 s). A peer that acknowledges nothing for as long is stalled
    uint64_t max_retry_ns;        // the pause between attempts doubles up to this (1 s)
    uint64_t give_up_ns;          // abandon what is queued for a peer after this long with no connection (60 s),
                                  // or sooner if others need the room. With RP_FOREVER, never
    rp_rds_peer_handler* handler; // may be null
    void* context;
    uint64_t dead_peer_ns; // as in rp_cm_params (60 s)
};

struct rp_rds_node_info {
    uint32_t size;
    uint32_t sockets;
    uint32_t peers;
    uint32_t reserved;
    const char* provider; // the listener's
    struct rp_addr local;
};

// The node listens when this returns.
RP_API RP_CHECKED rp_status rp_rds_node_create(struct rp_loop* loop, const struct rp_rds_node_options* options,
                                               struct rp_rds_node** node);
// Closes its sockets too, so their handles go with it. Waits for no peer. Only rp_rds_done is called afterwards.
// Takes null.
RP_API void rp_rds_node_destroy(struct rp_rds_node* node);
RP_API rp_status rp_rds_node_query(const struct rp_rds_node* node, struct rp_rds_node_info* info);
// Lists the connections in address order: pass null for the first, then the previous answer, which may be `info`
// itself. RP_E_AGAIN past the last.
RP_API RP_CHECKED rp_status rp_rds_peer_next(const struct rp_rds_node* node, const struct rp_rds_peer_info* previous,
                                             struct rp_rds_peer_info* info);
// Drops the connections to `peer` (null: to every node), as a fault would.
RP_API void rp_rds_reset(struct rp_rds_node* node, const struct rp_addr* peer);

enum rp_rds_event_flag {
    RP_RDS_READABLE = 1 << 0,    // datagrams have arrived. It comes again only when more do
    RP_RDS_WRITABLE = 1 << 1,    // after RP_E_AGAIN: the send buffer has room
    RP_RDS_UNCONGESTED = 1 << 2, // after RP_E_CONGESTED: a port may have recovered
    RP_RDS_DRAINED = 1 << 3,     // the send buffer has become empty
    RP_RDS_ABANDONED = 1 << 4,   // datagrams have left it that may not have arrived
};

struct rp_rds_event {
    struct rp_rds_socket* socket;
    uint32_t flags;             // enum rp_rds_event_flag
    uint64_t uncongested_ports; // bit (port % 64) for each port that recovered
};

typedef void rp_rds_handler(void* context, const struct rp_rds_event* event);

enum rp_rds_socket_flag {
    RP_RDS_MONITOR_CONGESTION = 1 << 0, // RP_RDS_UNCONGESTED for every port that recovers, refused or not
};

// In both buffers a datagram counts as its length plus RP_RDS_OVERHEAD_BYTES.
enum { RP_RDS_OVERHEAD_BYTES = 128 };

struct rp_rds_socket_options {
    uint32_t size;
    uint32_t flags;          // enum rp_rds_socket_flag
    uint32_t port;           // 2 to 65535; 0 picks one
    uint32_t send_bytes;     // unacknowledged, before sends are refused (4 MiB). Stalled peers count apart
    uint32_t receive_bytes;  // unread, before the port is congested (4 MiB)
    uint32_t overflow_bytes; // what is still taken once it is congested (16 MiB); senders keep the rest
    rp_rds_handler* handler; // may be null
    void* context;
};

struct rp_rds_socket_info {
    uint32_t size;
    uint32_t port;
    uint32_t is_congested; // 0 or 1
    uint32_t reserved;
    uint64_t send_queued_bytes;
    uint64_t receive_queued_bytes;
    uint64_t overflowed; // times that a sender was held back at overflow_bytes; nothing is lost by it
    uint64_t abandoned;  // datagrams given up: with their peer, or with their RDMA operation
};

// `options` may be null.
RP_API RP_CHECKED rp_status rp_rds_open(struct rp_rds_node* node, const struct rp_rds_socket_options* options,
                                        struct rp_rds_socket** socket);
// Discards what is unread, and cancels what is unacknowledged, as on Linux and illumos. That loss is logged, and
// rp_loop_destroy gives RP_E_UNDELIVERED, unless rp_rds_cancel came first. After RP_RDS_DRAINED there is none.
// Takes null.
RP_API void rp_rds_close(struct rp_rds_socket* socket);
RP_API rp_status rp_rds_query(const struct rp_rds_socket* socket, struct rp_rds_socket_info* info);

// RDMA. One side offers a region in a datagram, and the other receives a cookie for it. With the cookie it reads or
// writes the region just before a datagram of its own. A datagram with a region or a transfer is never sent twice.
enum rp_rds_rdma_flag {
    RP_RDS_READ = 1 << 0,     // a transfer reads the peer's region; the peer may read this region
    RP_RDS_WRITE = 1 << 1,    // likewise
    RP_RDS_FENCE = 1 << 2,    // transfer: the datagram leaves only when the read has ended
    RP_RDS_USE_ONCE = 1 << 3, // region: released when the datagram after the peer's transfer arrives
    // Transfer: the datagram is not delivered, and is no use of the region. It must be empty, and offer nothing.
    RP_RDS_SILENT = 1 << 4,
    RP_RDS_ATOMIC = 1 << 5, // region, with RP_RDS_READ or RP_RDS_WRITE: also the next two, if the device can
    // Transfer: works on the 8 aligned bytes at `offset`, and puts what they held in its own 8. Neither counts as the
    // one use of a region.
    RP_RDS_FETCH_ADD = 1 << 6,
    RP_RDS_COMPARE_SWAP = 1 << 7,
};

// Called exactly once, even if the socket or node has been closed (RP_E_CANCELED). The memory is then yours again.
typedef void rp_rds_done(void* context, rp_status status);

struct rp_rds_region;

struct rp_rds_region_options {
    uint32_t size;
    uint32_t flags; // enum rp_rds_rdma_flag
    void* addr;     // as for rp_mem_map
    uint64_t bytes;
    rp_rds_done* done; // RP_OK: released. RP_E_CONNECTION_LOST: the connection took the cookie with it
    void* context;
    const struct rp_pages* pages; // in place of `addr` and `bytes`. Copied; the list behind it must last until `done`
};

// The region is valid until `done` returns. It serves one peer, and is exposed when a datagram first offers it.
RP_API RP_CHECKED rp_status rp_rds_region_create(struct rp_rds_socket* socket,
                                                 const struct rp_rds_region_options* options,
                                                 struct rp_rds_region** region);
// Revokes the cookie, and cancels datagrams that have yet to offer it. Takes null.
RP_API void rp_rds_region_release(struct rp_rds_region* region);

struct rp_rds_transfer {
    uint32_t size;
    uint32_t flags; // enum rp_rds_rdma_flag
    uint64_t cookie;
    uint64_t offset; // in the peer's region
    void* addr;      // as for rp_mem_map
    uint64_t bytes;
    // RP_OK: the data has moved and the datagram has arrived. RP_E_REMOTE_ACCESS: the peer refused the cookie.
    // RP_E_CONNECTION_LOST: either may or may not have happened.
    rp_rds_done* done;
    void* context;
    const struct rp_pages* pages; // as for a region
    uint64_t operand;             // to add, or to swap in
    uint64_t compare;
};

struct rp_rds_message {
    uint32_t size;
    uint32_t port;       // the destination's RDS port
    struct rp_addr node; // its address and CM port
    // Optional, for a wildcard node: which of our addresses to send from. A reply passes the datagram's `local`.
    struct rp_addr local;
    const void* data; // copied
    uint64_t bytes;
    struct rp_rds_region* region;           // optional: one of this socket's, to offer
    const struct rp_rds_transfer* transfer; // optional; copied
    const struct rp_pages* pages;           // optional: the rest of the datagram, behind `data`; copied
};

// Queues one datagram, until it is acknowledged, cancelled or reported as RP_RDS_ABANDONED.
// RP_E_AGAIN: the send buffer is full. RP_E_CONGESTED: the destination port is.
// RP_E_TOO_BIG: over RP_RDS_MAX_BYTES or send_bytes. RP_E_NO_RESOURCES: max_peers are in use.
RP_API RP_CHECKED rp_status rp_rds_send(struct rp_rds_socket* socket, const struct rp_rds_message* message);
// Forgets the socket's unacknowledged datagrams to one port of `node`, or with null all of them.
// Those already on their way may still arrive.
RP_API void rp_rds_cancel(struct rp_rds_socket* socket, const struct rp_addr* node, uint32_t port);

enum rp_rds_receive_flag {
    RP_RDS_PEEK = 1 << 0, // leave the datagram queued
};

struct rp_rds_datagram {
    uint32_t size;
    uint32_t port;        // the sender's RDS port
    struct rp_addr node;  // its address and CM port
    struct rp_addr local; // ours, as the sender knows it
    uint32_t bytes;       // copied
    uint32_t full_bytes;  // sent; more than `bytes` if the datagram was cut to fit
    uint64_t cookie;      // of a region that the sender offers, or 0
};

// Takes the oldest datagram, or gives RP_E_AGAIN.
RP_API RP_CHECKED rp_status rp_rds_receive(struct rp_rds_socket* socket, void* buffer, size_t capacity, uint32_t flags,
                                           struct rp_rds_datagram* datagram);
// The same, into a list.
RP_API RP_CHECKED rp_status rp_rds_receive_pages(struct rp_rds_socket* socket, const struct rp_pages* pages,
                                                 uint32_t flags, struct rp_rds_datagram* datagram);

// Sleeps. These wait where the calls above refuse, and give RP_E_TIMEOUT after `timeout_ns` (or RP_FOREVER).
// Closing the socket or its node ends each call that has been entered with RP_E_CLOSED.
RP_API RP_CHECKED rp_status rp_rds_send_wait(struct rp_rds_socket* socket, const struct rp_rds_message* message,
                                             uint64_t timeout_ns);
RP_API RP_CHECKED rp_status rp_rds_receive_wait(struct rp_rds_socket* socket, void* buffer, size_t capacity,
                                                uint32_t flags, struct rp_rds_datagram* datagram, uint64_t timeout_ns);
RP_API RP_CHECKED rp_status rp_rds_receive_pages_wait(struct rp_rds_socket* socket, const struct rp_pages* pages,
                                                      uint32_t flags, struct rp_rds_datagram* datagram,
                                                      uint64_t timeout_ns);
// Sleeps until the send buffer is empty. If datagrams have been abandoned since the last call, it gives the cause:
// RP_E_UNREACHABLE if their peer was given up, or that of their RDMA operation.
RP_API RP_CHECKED rp_status rp_rds_drain_wait(struct rp_rds_socket* socket, uint64_t timeout_ns);

#endif
