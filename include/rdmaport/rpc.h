// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RPC-over-RDMA version 1 (RFC 8166), with its backchannel (RFC 8167) and private data (RFC 8797).
//
// It carries whole ONC RPC messages of any program, from the XID on, and reads only the XID and the direction.
// Both ends of a connection are an rp_rpc_conn: each can make calls and answer requests. Calls from the accepting
// end are the backchannel. Every function runs on the loop, from any callback, unless it says otherwise.
// Elsewhere it does nothing, logs that, and gives RP_E_CONTEXT if it has a status.
#ifndef RDMAPORT_RPC_H
#define RDMAPORT_RPC_H

#include "rdmaport/loop.h"
#include "rdmaport/pages.h"

enum { RP_RPC_PORT = 20049, RP_RPC_MAX_MESSAGE_BYTES = 4 << 20, RP_RPC_MAX_CREDITS = 4096 };
enum { RP_RPC_MAX_UNCONFIRMED = 1024, RP_RPC_MAX_ITEMS = 4 };

struct rp_rpc_conn;
struct rp_rpc_server;

// A message is `head`, `item`, the item's XDR pad (which nobody stores), then `tail`. The item is the body of the one
// opaque that may be placed directly, so `head` ends with its length word. A flat message is all head.
// `head` holds at least the XID and the direction. It and `tail` are whole XDR words.
struct rp_rpc_message {
    const void* head;
    const void* item;
    const void* tail;
    uint32_t head_bytes;
    uint32_t item_bytes;
    uint32_t tail_bytes;
    uint32_t reserved;
};

// Any context. Returns the flat length of `message`, and writes the flat form if `capacity` holds it.
// An item that lies in a page list leaves a hole.
RP_API size_t rp_rpc_flatten(const struct rp_rpc_message* message, void* flat, size_t capacity);

// Embedded in its owner and zeroed before its first use. From rp_rpc_send until `done`, the call and all its memory
// belong to the library. It may be sent again, or freed, in `done`.
// A large item and `result` are mapped rather than copied, so in a kernel they must come from an allocator.
struct rp_rpc_call {
    void (*done)(struct rp_rpc_call* call);
    void* context;
    struct rp_rpc_message message; // under the caller's own XID, which every resend keeps
    uint64_t timeout_ns;           // covers queueing and reconnects (60 s); may be RP_FOREVER

    uint32_t max_reply_bytes;  // the largest possible reply, without its item; 0: at most 512
    uint32_t max_result_bytes; // the largest possible item in the reply; 0: it has none
    void* result;              // where a placed item goes: max_result_bytes, rounded up to 4. Null borrows memory
    // Given a reply whose item was placed, and so is missing, returns the offset just past the item's length word,
    // or 0 if there is none. Null: the item ends the reply.
    uint32_t (*locate)(const struct rp_rpc_call* call, const void* reply, uint32_t bytes);

    // RP_E_TIMEOUT, RP_E_CANCELED, RP_E_CHUNK or RP_E_VERSION (the peer's RDMA_ERROR), RP_E_PROTOCOL (a malformed
    // reply), a lack of resources, or whatever ended the connection. That is RP_E_WITHDRAWN if the server reached for
    // the large item or the `result` of another call, which had timed out or been canceled. Not even a client that
    // redials then sends this call again, unless the server is rdmaport's and has a reply cache.
    rp_status status;
    uint32_t reserved;
    // Valid until `done` returns. An item that was placed is `reply.item`; any other stays in `reply.head`.
    struct rp_rpc_message reply;

    uint64_t opaque[12];
};

// The body of an opaque that may be placed directly, by its place in the flat message. Its pad follows it there.
struct rp_rpc_item {
    uint32_t offset;
    uint32_t bytes;
};

// A message as kernels keep one: `head`, a page list and `tail`, which are cut anywhere and hold every byte, pads too.
// `head` holds at least the XID and the direction. An item is placed with no copy if it lies within `pages`.
// It is sent as it is, even if it does not end on a word.
struct rp_rpc_paged_message {
    uint32_t size;
    uint32_t item_count; // a call places only its first; a reply pairs them with the Write chunks
    uint32_t head_bytes;
    uint32_t tail_bytes;
    const void* head;
    const void* tail;
    struct rp_pages pages;                      // may be left zeroed
    struct rp_rpc_item items[RP_RPC_MAX_ITEMS]; // in order
};

// For rp_rpc_send_pages. `result` and `message` take the place of those in `call`.
struct rp_rpc_paged_call {
    struct rp_rpc_call call;
    // Holds max_result_bytes, with no need for a pad; zeroed, it borrows memory. When an item was placed at its start,
    // `call.reply` has `item_bytes` but no `item`.
    struct rp_pages result;
    struct rp_rpc_paged_message message;
};

// A call from the peer. It holds one of the peer's credits, which is all the back-pressure there is, until exactly one
// of rp_rpc_reply, rp_rpc_refuse and rp_rpc_discard ends it, now or later. Until then it stays valid, even after its
// connection and server have closed.
struct rp_rpc_request {
    const void* call; // flat, with its chunks in place, but for `item`
    uint32_t bytes;
    uint32_t xid;
    struct rp_rpc_conn* conn; // not valid after RP_RPC_CLOSED or rp_rpc_close
    void* context;            // the handler's own
    // The handler may set this. It then runs once with `context`, when the request has ended and the device has let go
    // of its pages: those of place_item, and those of rp_rpc_reply_pages.
    rp_callback* released;
    struct rp_rpc_item item; // what place_item took. It and its pad are missing from `call`
};

enum rp_rpc_event_type {
    RP_RPC_CONNECTED = 1,  // also after each reconnect. On a server, `conn` is new
    RP_RPC_INTERRUPTED,    // a connection or an attempt failed, and another attempt will follow
    RP_RPC_CLOSED,         // the last event of `conn`, after all its calls are done
    RP_RPC_SERVER_STOPPED, // the listener failed; `conn` is null. Its connections live on
    RP_RPC_SHUTDOWN,       // server: on_request has seen the client's last call. Replies still reach it
};

struct rp_rpc_event {
    uint32_t type; // enum rp_rpc_event_type
    rp_status status;
    struct rp_rpc_conn* conn;
};

enum rp_rpc_flag {
    RP_RPC_RECONNECT = 1 << 0,    // client: once it has been up, redial without end and resend unanswered calls
    RP_RPC_KEEP_DIALING = 1 << 1, // client: the same, even if the first attempt fails
    RP_RPC_NO_REMOTE_INVALIDATION = 1 << 2,
    // For relays: a call may share the XID of an unanswered one. A reply goes to the call whose chunk it names, or else
    // to the oldest.
    RP_RPC_REPEAT_XIDS = 1 << 3,
    // Calls leave, reach on_request and are done in order, as over TCP. Otherwise one without chunks may overtake.
    // Only calls that wait for max_buffered_bytes are still overtaken.
    RP_RPC_IN_ORDER = 1 << 4,
    RP_RPC_IPV6_ONLY = 1 << 5, // server: the IPv6 wildcard leaves IPv4 to another listener
};

struct rp_rpc_options {
    uint32_t size;
    uint32_t flags; // enum rp_rpc_flag
    void* context;  // of the callbacks, until rp_rpc_set_context gives a connection its own
    void (*on_event)(void* context, const struct rp_rpc_event* event); // may be null
    void (*on_request)(void* context, struct rp_rpc_request* request); // on a client, this opens the backchannel

    uint32_t credits;             // calls in flight: a client asks for 128, a server grants 64
    uint32_t backchannel_credits; // the same for calls from the server (8)
    uint32_t inline_bytes;        // offered each way: a multiple of 1024, up to 65536 (4096)
    uint32_t max_calls;           // in flight and queued on one connection (4096)
    uint64_t connect_timeout_ns;  // for each attempt (10 s)
    uint64_t dead_peer_ns;        // as in rp_cm_params: for a dead host, never a slow application (60 s)
    uint64_t max_backoff_ns;      // between attempts; the delay doubles from 50 ms (5 s)

    // Server only.
    bool (*admit)(void* context, const struct rp_addr* peer); // false rejects; null admits all
    uint32_t max_connections;                                 // more are rejected, or replace a silent one (4096)
    uint32_t max_buffered_bytes; // of chunks, for each connection; further calls wait unread (32 MiB)
    uint32_t shared_receives;    // size of one receive queue for all connections, where the device has them (none)
    // Not 0: a call that is resent after its connection broke gets the first one's reply, and on_request does not see
    // it. This many replies are kept for connections that have ended; a live one keeps at most one for each credit.
    uint32_t reply_cache_entries;
    bool (*is_cacheable)(const void* call, uint32_t bytes); // null: every call
    uint64_t reply_cache_bytes; // of all connections; the one that holds the most gives way (128 MiB)
    // Offers a call's only Read chunk, `request->item`, before it is read. To take it, set `pages` to a list that holds
    // it, set `request->released`, and return true. on_request follows unless the Read fails. Not with a reply cache.
    bool (*place_item)(void* context, struct rp_rpc_request* request, struct rp_pages* pages);
};

// Starts to connect, and takes calls at once. Without RP_RPC_KEEP_DIALING, a failure ends them with its cause and
// raises RP_RPC_CLOSED. The connection is the caller's until rp_rpc_close. `options` may be null.
RP_API RP_CHECKED rp_status rp_rpc_connect(struct rp_loop* loop, const struct rp_addr* server,
                                           const struct rp_rpc_options* options, struct rp_rpc_conn** conn);
// Client: makes no more calls, like a half-close of TCP. The server gets RP_RPC_SHUTDOWN, and forgets this client's
// calls at rp_rpc_close. RP_E_UNSUPPORTED unless it is rdmaport's, with a reply cache and no shared_receives.
RP_API rp_status rp_rpc_shutdown(struct rp_rpc_conn* conn);
// Client, for a relay with RP_RPC_IN_ORDER: the first `replies` since RP_RPC_CONNECTED have reached its own caller.
// From then on the server's cache keeps the later ones, of up to RP_RPC_MAX_UNCONFIRMED calls. Fails as rp_rpc_shutdown
// does.
RP_API rp_status rp_rpc_confirm(struct rp_rpc_conn* conn, uint64_t replies);
// No event or request follows, but unfinished calls still complete, with RP_E_CANCELED. Replies that rp_rpc_reply took
// are still sent, unless the peer takes nothing for 10 min, or for 10 s while rp_loop_destroy or a call waits. A loss
// is logged, and rp_loop_destroy then gives RP_E_UNDELIVERED. Takes null. A server's connection needs no closing: it is
// freed when its RP_RPC_CLOSED returns.
RP_API void rp_rpc_close(struct rp_rpc_conn* conn);
RP_API void rp_rpc_set_context(struct rp_rpc_conn* conn, void* context);

struct rp_rpc_info {
    uint32_t size;
    uint32_t is_connected;
    const char* provider; // null until one has been picked
    struct rp_addr local;
    struct rp_addr peer;
    uint32_t credits; // the peer's latest grant for our calls; 1 until it has made one
    uint32_t calls;   // in flight and queued
    uint32_t inline_send_bytes;
    uint32_t inline_receive_bytes;
    uint32_t has_private_data;    // the peer sent RFC 8797's
    uint32_t remote_invalidation; // the client accepts it and, on a server, the device can do it
    uint32_t reconnects;
    uint32_t reserved;
};

RP_API rp_status rp_rpc_query(const struct rp_rpc_conn* conn, struct rp_rpc_info* info);

// On RP_OK, `done` runs exactly once. RP_E_AGAIN: max_calls are unfinished; try after the next `done`.
// RP_E_BUSY: that XID is unanswered. RP_E_TOO_BIG: over RP_RPC_MAX_MESSAGE_BYTES or, on the backchannel, over the
// inline threshold. After RP_RPC_CLOSED, it returns what ended the connection.
RP_API RP_CHECKED rp_status rp_rpc_send(struct rp_rpc_conn* conn, struct rp_rpc_call* call);
// As rp_rpc_send. The native lists, too, belong to the library until `done`.
RP_API RP_CHECKED rp_status rp_rpc_send_pages(struct rp_rpc_conn* conn, struct rp_rpc_paged_call* call);
// Hastens `done`, with RP_E_CANCELED unless the outcome is already settled. Harmless after `done`.
RP_API void rp_rpc_cancel(struct rp_rpc_call* call);
// Sleeps. Cancels a call that was sent on `loop`, and returns once its `done` has, so that its memory may be freed.
// `call` itself must last until then. It waits for the device, and never for the peer's reply.
RP_API rp_status rp_rpc_cancel_wait(struct rp_loop* loop, struct rp_rpc_call* call);
// Sleeps. Sends `call`, whose `done` does not run, and waits. `call->reply` is then flat, in `reply`.
// RP_E_TOO_BIG if `capacity` does not hold it. A close meanwhile gives RP_E_CANCELED or RP_E_CLOSED.
RP_API RP_CHECKED rp_status rp_rpc_send_wait(struct rp_rpc_conn* conn, struct rp_rpc_call* call, void* reply,
                                             size_t capacity);

// Port 0 picks one.
RP_API RP_CHECKED rp_status rp_rpc_listen(struct rp_loop* loop, const struct rp_addr* local,
                                          const struct rp_rpc_options* options, struct rp_rpc_server** server);
// On `loop`, while `first` is open on its own. Makes a server with the options of `first`, but for `context`, that
// takes a share of its clients. max_connections and the reply cache's limits are for all of them together. With a reply
// cache, a host's connections all go to one loop, and are rejected once that loop's server has closed. Close each
// server on its own loop, in any order.
RP_API RP_CHECKED rp_status rp_rpc_server_join(const struct rp_rpc_server* first, struct rp_loop* loop, void* context,
                                               struct rp_rpc_server** server);
// Also closes its connections, as rp_rpc_close does. Takes null.
RP_API void rp_rpc_server_close(struct rp_rpc_server* server);

struct rp_rpc_server_info {
    uint32_t size;
    uint32_t connections; // on all its loops
    const char* provider;
    struct rp_addr local;
};

RP_API rp_status rp_rpc_server_query(const struct rp_rpc_server* server, struct rp_rpc_server_info* info);

// Ends the request, whatever it returns but RP_E_CONTEXT; `reply` and its memory are the caller's again. A placed item
// is sent without a copy if it lies in a large `request->call` or in rp_rpc_reply_space.
// RP_E_TOO_BIG: the caller offered too little room. It gets an RDMA_ERROR, as it does after RP_E_INVALID.
// RP_E_CLOSED: the connection is gone, but the reply cache has taken note. A lack of memory ends the connection.
RP_API rp_status rp_rpc_reply(struct rp_rpc_request* request, const struct rp_rpc_message* reply);
// As rp_rpc_reply. If `request->released` is set, items are sent from `reply->pages`, whose native list and memory
// belong to the library until that runs. Otherwise they are copied.
RP_API rp_status rp_rpc_reply_pages(struct rp_rpc_request* request, const struct rp_rpc_paged_message* reply);
// Memory in which to build a reply's item, once for each request. Its contents are stale. Null if there is none.
RP_API RP_CHECKED void* rp_rpc_reply_space(struct rp_rpc_request* request, uint32_t bytes);
// Ends the request with an RDMA_ERROR.
RP_API void rp_rpc_refuse(struct rp_rpc_request* request);
// Ends the request in silence, as if it had never come: a resend reaches on_request. Only a reply returns a credit, so
// when discarded calls have held all of the peer's for 10 s, they get an RDMA_ERROR after all.
RP_API void rp_rpc_discard(struct rp_rpc_request* request);

// Client connections by server address: made on first use, shared, and closed when idle or broken.
struct rp_rpc_cache;

// `options` serve each connection, and may be null; their callbacks must be. Defaults: 64 connections, idle for 5 min.
RP_API RP_CHECKED rp_status rp_rpc_cache_create(struct rp_loop* loop, const struct rp_rpc_options* options,
                                                uint32_t max_connections, uint64_t idle_ns,
                                                struct rp_rpc_cache** cache);
// Closes its connections, as rp_rpc_close does. Takes null.
RP_API void rp_rpc_cache_destroy(struct rp_rpc_cache* cache);
// As rp_rpc_send. RP_E_AGAIN also when the cache is full and no connection is idle.
RP_API RP_CHECKED rp_status rp_rpc_cache_send(struct rp_rpc_cache* cache, const struct rp_addr* server,
                                              struct rp_rpc_call* call);

#endif
