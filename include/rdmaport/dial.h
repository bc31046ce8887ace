// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Dialing, accepting and redialing: what every protocol does with rdmaport/cm.h before and after its own work.
//
//   client: rp_dial_connect                    -> READY, rp_dial_proceed -> UP -> DOWN, and perhaps READY again
//   server: rp_listen -> ADMIT -> REQUEST      -> READY, rp_dial_proceed -> UP -> DOWN
//
// Every call runs on the object's loop, and may be made from any callback. docs/using/dial.md has an example.
#ifndef RDMAPORT_DIAL_H
#define RDMAPORT_DIAL_H

#include "rdmaport/cm.h"

// Either end of a connection and, on a client, of those that follow it.
struct rp_dial;
struct rp_listener;

enum rp_dial_event_type {
    // A dial's. If the handler returns a failure, that ends the connection as rp_dial_disconnect does.
    RP_DIAL_READY = 1, // the device is known: post receives to `id`, and call rp_dial_proceed, now or later
    RP_DIAL_UP,
    RP_DIAL_DOWN,     // a connection or an attempt is over. Its requests have completed, and `id` goes on return
    RP_DIAL_EVICTED,  // the client had stayed silent, and has lost its place. DOWN follows
    RP_DIAL_CM_EVENT, // RP_CM_ADDR_RESOLVED, RP_CM_ADDR_CHANGE or another that needs no answer
    // A listener's. A failure from the first two rejects the client.
    RP_DIAL_ADMIT,   // `peer` asks. Nothing has been allocated for it, and nobody evicted
    RP_DIAL_REQUEST, // it has a place. Unless you fail, `dial` is yours, with the listener's handler; READY follows
    RP_DIAL_REFUSED, // `peer` was rejected: by the handler, at max_connections, or for lack of resources
    RP_DIAL_STOPPED, // the listener has failed. Its connections live on
};

struct rp_dial_event {
    uint32_t type;    // enum rp_dial_event_type
    rp_status status; // the cause of DOWN, REFUSED and STOPPED
    bool is_final;    // a DOWN after which no attempt follows: close the dial
    struct rp_dial* dial;
    struct rp_cm_id* id; // to post to and query; the dial ends and destroys it, but see RP_DIAL_KEEP_IDS
    const struct rp_addr* peer;
    // The event behind this one, if any. It has the peer's private data: a server's with ADMIT, REQUEST and READY, a
    // client's with UP and DOWN.
    const struct rp_cm_event* cm;
};

// Return RP_OK for an event that you do not know.
typedef rp_status rp_dial_handler(void* context, const struct rp_dial_event* event);

enum rp_dial_flag {
    // Once it has been up, a client redials without end, also when its address moves to another device.
    // A listener that fails or whose address moves listens again, every max_backoff_ns, and is never STOPPED.
    RP_DIAL_RECONNECT = 1 << 0,
    RP_DIAL_KEEP_DIALING = 1 << 1, // client: the same, even if the first attempt fails
    // Listener: all connections from one host go to one loop. Once that loop's listener has closed, they are rejected.
    RP_DIAL_BY_HOST = 1 << 2,
    // DOWN's `id`, unless null, is yours to rp_cm_destroy. For rp_submit, whose callers cannot know when DOWN comes.
    RP_DIAL_KEEP_IDS = 1 << 3,
    RP_DIAL_IPV6_ONLY = 1 << 4, // as rp_cm_set_ipv6_only
};

struct rp_dial_options {
    uint32_t size;
    uint32_t flags; // enum rp_dial_flag
    rp_dial_handler* handler;
    void* context;
    const char* name;        // of the protocol, for log and trace lines; not copied
    uint64_t timeout_ns;     // for each step of connecting (10 s)
    uint64_t max_backoff_ns; // between attempts; the pause doubles from 50 ms (5 s)

    // Client only.
    struct rp_addr local;     // to bind to; family 0 leaves it to the route
    uint32_t type_of_service; // as in rp_cm_set_type_of_service

    // Listener only.
    uint32_t max_connections; // on all its loops together (1024)
    // At that limit, or when resources run short, the oldest client that has gone this long without rp_dial_confirm
    // gives way. With 0 none does.
    uint64_t silent_ns;

    uint64_t service_id; // not 0: as in rp_cm_set_service_id
};

// Starts to connect. The dial is the caller's until rp_dial_close.
RP_API RP_CHECKED rp_status rp_dial_connect(struct rp_loop* loop, const struct rp_addr* peer,
                                            const struct rp_dial_options* options, struct rp_dial** dial);
RP_API void rp_dial_set_handler(struct rp_dial* dial, rp_dial_handler* handler, void* context);
// After READY: connects or accepts. `params` may be null, and its timeout defaults to the dial's.
RP_API RP_CHECKED rp_status rp_dial_proceed(struct rp_dial* dial, const struct rp_cm_params* params);
// The peer has spoken the protocol. On a server it then keeps its place; on a client the pauses start afresh.
RP_API void rp_dial_confirm(struct rp_dial* dial);
// Ends the connection or the attempt, and frees its place. DOWN follows, with the first `cause`, or for RP_OK that of
// rp_cm_disconnect. RP_E_CLOSED and RP_E_FLUSHED say that it is ending already, and leave the cause to the device.
// In a pause it fails the next attempt at once. It does nothing inside DOWN, or after the final one. Takes null.
RP_API void rp_dial_disconnect(struct rp_dial* dial, rp_status cause);
// For a limit of the protocol's own. If this client is one that would give way, it does, and EVICTED runs at once.
RP_API bool rp_dial_evict(struct rp_dial* dial);
// As rp_cm_query, of the latest connection or attempt.
RP_API rp_status rp_dial_query(const struct rp_dial* dial, struct rp_cm_info* info);
// As rp_cm_destroy: no event follows, but posted requests still complete. Takes null.
RP_API void rp_dial_close(struct rp_dial* dial);

struct rp_listener_info {
    uint32_t size;
    uint32_t connections; // that hold a place, on all loops
    uint32_t loops;
    uint32_t reserved;
    const char* provider;
    struct rp_addr local;
};

// Port 0 picks one.
RP_API RP_CHECKED rp_status rp_listen(struct rp_loop* loop, const struct rp_addr* local,
                                      const struct rp_dial_options* options, struct rp_listener** listener);
// On `loop`, while `first` is open on its own. Makes a listener with the options of `first`, but for `context`, that
// takes a share of its clients: each goes to the loop that has fewest. Close each on its own loop, in any order.
RP_API RP_CHECKED rp_status rp_listener_join(const struct rp_listener* first, struct rp_loop* loop, void* context,
                                             struct rp_listener** listener);
RP_API rp_status rp_listener_query(const struct rp_listener* listener, struct rp_listener_info* info);
// Connections that are up live on, and the others go DOWN. No client comes after the first listener has closed.
// Its port is freed later, as by rp_cm_destroy. Takes null.
RP_API void rp_listener_close(struct rp_listener* listener);

// On the loop. The dial's own pauses, for a protocol that decides for itself when to dial. Doubles `*bound_ns`, within
// `first_ns` and `max_ns`, and returns up to a quarter less at random. Set `*bound_ns` to 0 to start afresh.
RP_API uint64_t rp_dial_backoff(struct rp_loop* loop, uint64_t* bound_ns, uint64_t first_ns, uint64_t max_ns);

#endif
