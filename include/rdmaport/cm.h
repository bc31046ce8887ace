// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The connection manager: ids and events in the manner of illumos's sol_cma and Linux's rdma_cm.
//
//   active:  create, [bind], resolve_addr -> ADDR_RESOLVED, resolve_route -> ROUTE_RESOLVED, connect -> ESTABLISHED
//   passive: create, bind, listen -> CONNECT_REQUEST with a new id, accept -> ESTABLISHED
//
// However an id ends, it gets exactly one final event, after all its requests have completed. Its owner then
// destroys it. Every call runs on the id's loop, and may be made from any callback. A call in the wrong state
// gives RP_E_STATE, or RP_E_CLOSED once the id is on its way to the final event.
#ifndef RDMAPORT_CM_H
#define RDMAPORT_CM_H

#include "rdmaport/wr.h"

enum rp_cm_event_type {
    RP_CM_ADDR_RESOLVED = 1, // rp_cm_device is now known
    RP_CM_ROUTE_RESOLVED,
    RP_CM_CONNECT_REQUEST, // `id` is new and yours, with the listener's handler. Accept or reject it, now or later
    RP_CM_ESTABLISHED,
    // The final events.
    RP_CM_ADDR_ERROR,
    RP_CM_ROUTE_ERROR,
    RP_CM_REJECTED,       // RP_E_REJECTED by the peer's application, with its data; RP_E_REFUSED: no listener
    RP_CM_UNREACHABLE,    // RP_E_TIMEOUT or RP_E_UNREACHABLE
    RP_CM_CONNECT_ERROR,  // any other failure before the connection was up
    RP_CM_DISCONNECTED,   // RP_OK after rp_cm_disconnect or rp_cm_reject; else RP_E_PEER_CLOSED or the fault
    RP_CM_DEVICE_REMOVAL, // RP_E_DEVICE_REMOVED
    // Not final. Ignore any event that you do not know, unless it is final.
    RP_CM_ADDR_CHANGE, // the local address has moved to another port or device; a new id would follow it
    RP_CM_MULTICAST_JOIN,
    RP_CM_MULTICAST_ERROR,
};

struct rp_cm_event {
    uint32_t type; // enum rp_cm_event_type
    rp_status status;
    bool is_final;
    struct rp_cm_id* id;
    struct rp_cm_id* listener; // of a CONNECT_REQUEST, unless it was handed over
    // The peer's, with CONNECT_REQUEST, REJECTED and the active side's ESTABLISHED. InfiniBand pads it with zeros.
    const void* private_data;
    uint32_t private_data_bytes;
    // Read depths from our side: what the peer's request allows, or with ESTABLISHED what was agreed.
    uint32_t responder_resources;
    uint32_t initiator_depth;
    const struct rp_destination* destination; // see datagram.h
    const struct rp_addr* group;              // of a multicast event
};

typedef void rp_cm_handler(void* context, const struct rp_cm_event* event);

enum rp_cm_flag {
    // Where the device can, our Send that finds no receive is retried without end. Otherwise it may end the connection.
    RP_CM_RNR_RETRY = 1 << 0,
    RP_CM_PASSIVE_FIRST = 1 << 1, // has no effect: the accepting side may always send first
    // Turns on iWARP's atomics (RFC 7306), both ways. Nothing negotiates them, so set it only if your protocol knows
    // that
    // the peer has them: one that does not ends the connection at the first. Other transports need no flag.
    RP_CM_ATOMICS = 1 << 4,
};

struct rp_cm_params {
    uint32_t size;
    uint32_t flags;           // enum rp_cm_flag
    const void* private_data; // copied; the device's limits bound it
    uint32_t private_data_bytes;
    uint32_t responder_resources; // the peer's Reads that we serve at once (16); lowered to what both ends can do
    uint32_t initiator_depth;     // our Reads in flight at once (16); likewise
    uint32_t send_depth;          // requests at the device at once (64); lowered to the device's limit
    uint32_t recv_depth;          // receives posted at once (64), or as many as are already posted
    uint32_t reserved;
    uint64_t timeout_ns; // until ESTABLISHED (10 s)
    struct rp_srq* srq;  // take receives from here; rp_post then refuses them
    // The connection ends, idle or not, once the peer's host has not answered for about this long (60 s);
    // docs/using/cm.md has each device's times. A peer whose application is slow is not dropped. May be RP_FOREVER.
    uint64_t dead_peer_ns;
    // Exposures to make room for now, so that posting them allocates nothing (0); 16,384 at most. More are still made
    // on demand. Some devices take one for each Read in flight, and for each request whose memory is too scattered.
    uint32_t regions;
    // These three are for InfiniBand and RoCE. Each time is rounded up to one that the device has. An accepting end
    // that leaves the first two at 0, or is on illumos, takes what the request says.
    uint32_t max_attempts;   // at sending one packet, before the connection ends; 1 to 8 (8)
    uint64_t ack_timeout_ns; // before a packet is sent again (the path's own); up to 8.5 s
    uint64_t rnr_pause_ns;   // that the peer makes when its Send finds no receive (640 us); up to 655 ms
};

struct rp_cm_info {
    uint32_t size;
    uint32_t pending_requests;  // a listener's, not yet answered
    uint32_t accepted_requests; // a listener's, not yet over
    uint32_t responder_resources;
    uint32_t initiator_depth;
    uint32_t qp_number;   // once established
    const char* provider; // null until bind or resolve has picked one
    struct rp_addr local;
    struct rp_addr peer;
    uint32_t is_connected; // established, and not known to be ending
    uint32_t reserved;
};

// An InfiniBand path record. RoCE fills in what applies to it.
struct rp_cm_path {
    uint32_t size;
    uint32_t mtu_bytes;
    uint8_t local_gid[16];
    uint8_t peer_gid[16];
    uint32_t flow_label;
    uint16_t local_lid;
    uint16_t peer_lid;
    uint16_t pkey;
    uint8_t service_level;
    uint8_t traffic_class;
    uint8_t hop_limit;
    uint8_t reserved[3];
};

RP_API RP_CHECKED rp_status rp_cm_create(struct rp_loop* loop, rp_cm_handler* handler, void* context,
                                         struct rp_cm_id** id);
// Disconnects if need be, and frees the id when it has drained. No event follows, but posted requests still complete.
// Connections that a listener accepted live on. Takes null.
RP_API void rp_cm_destroy(struct rp_cm_id* id);
RP_API void rp_cm_set_handler(struct rp_cm_id* id, rp_cm_handler* handler, void* context);

// Before bind or resolve. IP's type of service on iWARP and RoCE, the QoS class on InfiniBand.
RP_API RP_CHECKED rp_status rp_cm_set_type_of_service(struct rp_cm_id* id, uint8_t type_of_service);
// Before bind. The IPv6 wildcard then leaves IPv4, and its port of that number, to others.
RP_API RP_CHECKED rp_status rp_cm_set_ipv6_only(struct rp_cm_id* id);
// Before bind or resolve; needs RP_CAN_SERVICE_ID. The id listens on an InfiniBand service id, or connects to one, in
// place of a port. A request then has no IP header, which leaves 36 more bytes for private data. A listener binds the
// wildcard, and serves every device; the addresses of its requests are GIDs.
RP_API RP_CHECKED rp_status rp_cm_set_service_id(struct rp_cm_id* id, uint64_t service_id);

// Port 0 picks one. The IPv6 wildcard serves IPv4 too.
RP_API RP_CHECKED rp_status rp_cm_bind(struct rp_cm_id* id, const struct rp_addr* local);
// Requests beyond `backlog` unanswered ones (0: 128) are rejected, and so is one left unanswered for 30 s.
RP_API RP_CHECKED rp_status rp_cm_listen(struct rp_cm_id* id, uint32_t backlog);

// A timeout of 0 means 10 s.
RP_API RP_CHECKED rp_status rp_cm_resolve_addr(struct rp_cm_id* id, const struct rp_addr* peer, uint64_t timeout_ns);
RP_API RP_CHECKED rp_status rp_cm_resolve_route(struct rp_cm_id* id, uint64_t timeout_ns);
// `params` may be null, or all zeros.
RP_API RP_CHECKED rp_status rp_cm_connect(struct rp_cm_id* id, const struct rp_cm_params* params);

// Gives an unanswered request, with nothing posted, to another loop. On RP_OK this id is gone, and `handler` gets a
// CONNECT_REQUEST with a new id on `loop`, unless the device goes first.
RP_API RP_CHECKED rp_status rp_cm_hand_over(struct rp_cm_id* id, struct rp_loop* loop, rp_cm_handler* handler,
                                            void* context);
RP_API RP_CHECKED rp_status rp_cm_accept(struct rp_cm_id* id, const struct rp_cm_params* params);
RP_API rp_status rp_cm_reject(struct rp_cm_id* id, const void* private_data, uint32_t bytes);

// Ends the id in any state: stops a listener, abandons a connect, rejects a request. Unfinished requests are flushed.
// The final event follows, unless it has been delivered already. On iWARP a Send or Write completes before the peer has
// it, so that event waits for them, 5 s at most; its status is RP_OK only if they have arrived.
RP_API void rp_cm_disconnect(struct rp_cm_id* id);

// Null before ADDR_RESOLVED or CONNECT_REQUEST, and for a listener.
RP_API struct rp_device* rp_cm_device(const struct rp_cm_id* id);
RP_API rp_status rp_cm_query(const struct rp_cm_id* id, struct rp_cm_info* info);
// From ROUTE_RESOLVED or CONNECT_REQUEST on. Path 0 is the primary and 1 the alternate; RP_E_UNSUPPORTED if there is no
// such path, as on iWARP.
RP_API RP_CHECKED rp_status rp_cm_query_path(const struct rp_cm_id* id, uint32_t index, struct rp_cm_path* path);

#endif
