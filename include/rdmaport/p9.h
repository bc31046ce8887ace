// SPDX-License-Identifier: MIT OR GPL-2.0-only
// 9P over RDMA, as Linux's trans=rdma speaks it: one whole message in each Send.
//
// This is a transport for any dialect. You encode the messages and choose the tags. It keeps track of the tags that
// await a reply, follows Tflush and Tversion, and lowers msize in Tversion and Rversion to what its receives hold.
// Every call runs on the loop, and may be made from any callback. Elsewhere it is logged and refused: RP_E_CONTEXT.
#ifndef RDMAPORT_P9_H
#define RDMAPORT_P9_H

#include "rdmaport/loop.h"

enum {
    RP_P9_PORT = 5640,
    RP_P9_HEADER_BYTES = 7, // size[4] type[1] tag[2], little-endian; size counts itself
    RP_P9_MIN_MSIZE = 4096, // also the limit on a message until Rversion
    RP_P9_MAX_MSIZE = 1 << 20,
    RP_P9_MAX_DEPTH = 256,
};

// Either end of a connection. The end that connected sends requests, and the other replies.
struct rp_p9_conn;
struct rp_p9_listener;
struct rp_pages;

enum rp_p9_event_type {
    RP_P9_CONNECTED = 1, // on a server `conn` is new and yours, with the listener's handler and context
    RP_P9_MESSAGE,       // a request on a server, the reply to an awaited tag on a client
    RP_P9_WRITABLE,      // on a client, after RP_E_AGAIN: try again
    RP_P9_CLOSED,   // the last event, even if CONNECTED never came; now close `conn`, or the listener if it is null
    RP_P9_SHUTDOWN, // on a server, after the client's last request: see rp_p9_shutdown
};

struct rp_p9_event {
    uint32_t type; // enum rp_p9_event_type
    struct rp_p9_conn* conn;
    // MESSAGE. The bytes are yours only until the callback returns. Header and size are checked, the rest is not.
    const void* message;
    uint32_t bytes;
    uint16_t tag;
    uint8_t message_type;
    // CLOSED, which follows every message that arrived.
    rp_status status;
    const char* problem; // null, or static words on what the peer did wrong
};

typedef void rp_p9_handler(void* context, const struct rp_p9_event* event);

enum rp_p9_flag {
    RP_P9_HALF_CLOSE = 1 << 0, // a client offers rp_p9_shutdown, in the handshake's private data
};

// A connection holds depth x msize bytes of receives, and as much again while its largest messages are being sent.
struct rp_p9_options {
    uint32_t size;
    uint32_t msize; // the most that we agree to (128 KiB)
    // Requests that await a reply at once (32, as Linux's rq); at least 2. The wire does not carry it, so a server's
    // must be no lower than its clients'. A client keeps the last place for a Tflush or Tversion.
    uint32_t depth;
    // Of a listener (64). A further client takes the place of one that has yet to make a request, or is rejected.
    uint32_t max_connections;
    // For each step of connecting or closing (10 s). Requests have no deadline, since they may block.
    uint64_t connect_timeout_ns;
    // A listener's, given its context. False rejects the peer before anything is allocated for it.
    bool (*admit)(void* context, const struct rp_addr* peer);
    uint64_t dead_peer_ns; // as in rp_cm_params (60 s)
    uint32_t flags;        // enum rp_p9_flag
    uint32_t reserved;
};

struct rp_p9_info {
    uint32_t size;
    uint32_t msize;       // the limit in force
    uint32_t awaited;     // tags that await a reply
    uint32_t connections; // a listener's, on all its loops
    const char* provider; // null until one was picked
    struct rp_addr local;
    struct rp_addr peer;
};

// `options` may be null. Port 0 picks one.
RP_API RP_CHECKED rp_status rp_p9_listen(struct rp_loop* loop, const struct rp_addr* local,
                                         const struct rp_p9_options* options, rp_p9_handler* handler, void* context,
                                         struct rp_p9_listener** listener);
// On `loop`, while `first` is open on its own. Makes a listener with the options and handler of `first` that takes a
// share of its clients. max_connections is for all of them together. Close each listener on its own loop, in any order.
RP_API RP_CHECKED rp_status rp_p9_listener_join(const struct rp_p9_listener* first, struct rp_loop* loop, void* context,
                                                struct rp_p9_listener** listener);
RP_API rp_status rp_p9_listener_query(const struct rp_p9_listener* listener, struct rp_p9_info* info);
// Connections that have been announced live on. Takes null.
RP_API void rp_p9_listener_close(struct rp_p9_listener* listener);

// `options` may be null. There is no reconnect, since a 9P session ends with its connection.
RP_API RP_CHECKED rp_status rp_p9_connect(struct rp_loop* loop, const struct rp_addr* peer,
                                          const struct rp_p9_options* options, rp_p9_handler* handler, void* context,
                                          struct rp_p9_conn** conn);
RP_API void rp_p9_set_handler(struct rp_p9_conn* conn, rp_p9_handler* handler, void* context);
RP_API rp_status rp_p9_query(const struct rp_p9_conn* conn, struct rp_p9_info* info);

// Copies and sends one message: `head`, which holds at least the header, then `data`, which may be empty.
// A server replies in any order, now or later. Rflush ends the wait for the flushed tag and for earlier flushes of it,
// and Rversion for every earlier request. A failure sends nothing and changes nothing:
//   RP_E_AGAIN     client: wait for WRITABLE, or for CONNECTED. A server never has to wait
//   RP_E_BUSY      client: the tag awaits a reply
//   RP_E_CANCELED  server: the tag awaits none, perhaps because it was flushed; drop the reply
//   RP_E_TOO_BIG   above msize
//   RP_E_INVALID   a wrong size field, a short Tflush or version message, or a type that the other end should send
//   RP_E_STATE     client: after rp_p9_shutdown
//   RP_E_CLOSED    CLOSED has come, or follows the messages that have yet to be delivered
RP_API RP_CHECKED rp_status rp_p9_send(struct rp_p9_conn* conn, const void* head, uint32_t head_bytes, const void* data,
                                       uint32_t data_bytes);
// The same, but the device takes `data` (pages.h) from where it lies, if it is longer than 4 KiB. On RP_OK leave that
// memory alone until `released` runs, which it does once: before RP_P9_CLOSED, but perhaps after the reply, or after
// rp_p9_close. The list itself may go at once.
RP_API RP_CHECKED rp_status rp_p9_send_pages(struct rp_p9_conn* conn, const void* head, uint32_t head_bytes,
                                             const struct rp_pages* data, rp_callback* released, void* context);

// Tells the server that no request follows, as TCP's half-close does. Replies still come. RP_E_AGAIN before CONNECTED.
// RP_E_UNSUPPORTED without RP_P9_HALF_CLOSE, or if the server is not rdmaport.
RP_API RP_CHECKED rp_status rp_p9_shutdown(struct rp_p9_conn* conn);

// Sends what rp_p9_send has taken, then disconnects and frees the connection. If the peer goes first, or takes nothing
// for 10 min, or for connect_timeout_ns while rp_loop_destroy waits, the loss is logged and rp_loop_destroy gives
// RP_E_UNDELIVERED. No event follows. Takes null.
RP_API void rp_p9_close(struct rp_p9_conn* conn);

#endif
