// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files of the socket driver share; provider.c describes the whole. A file calls only those named before it.
#ifndef RDMAPORT_IWARP_DRIVER_H
#define RDMAPORT_IWARP_DRIVER_H

#include "soft/iwarp/shared.h"
#include "soft/iwarp/socket.h"

#include <sys/queue.h>

#define IWARP_DEVICE_ID 1

struct iwarp_instance {
    struct iwarp_io* io;
    TAILQ_HEAD(, iwarp_closing) closing; // oldest first
    uint32_t closing_count;
    uint32_t last_qp_number;
    uint64_t* counters;
};

static inline void iwarp_count(const struct os_ep* ep, enum iwarp_counter counter, uint64_t amount)
{
    const struct iwarp_instance* instance = ep->instance->state;
    rp_counter_add(&instance->counters[counter], amount);
}

// An MPA request or reply, as far as it has arrived.
struct iwarp_frame {
    size_t count;
    uint8_t bytes[IWARP_MAX_STARTUP_BYTES];
};

// An initiator's handshake.
struct iwarp_dial {
    struct os_hello ours;
    struct iwarp_frame reply;
};

// An accepted socket, until ep_adopt or request_reject. It is on the heap, since it can outlive its loop.
struct iwarp_incoming {
    struct iwarp_socket socket;
    struct os_request request;
    struct iwarp_mpa mpa;
    // Until its request is whole.
    struct iwarp_listener* listener;
    TAILQ_ENTRY(iwarp_incoming) link;
    uint64_t since_ns;
    uint32_t ticks; // of the listener's timer
    struct iwarp_frame frame;
};

// Input that waits for a receive.
struct iwarp_held {
    struct rp_timer timer;
    bool turn_has_begun;
    size_t count;
    uint8_t bytes[];
};

// From any state an endpoint can go to IWARP_ENDED. All but that and the first have a socket.
enum iwarp_state {
    IWARP_IDLE,
    IWARP_BOUND,       // from idle
    IWARP_LISTENING,   // from bound; has `listener`
    IWARP_CONNECTING,  // from idle or bound, until the MPA reply; has `dial`
    IWARP_REQUESTED,   // adopted; it owes the peer a reply
    IWARP_ACCEPTING,   // from requested, while the reply is sent
    IWARP_ESTABLISHED, // from connecting or accepting; has `stream`
    IWARP_ENDED,
};

// The start of os_ep.state.
struct iwarp_endpoint {
    struct iwarp_socket socket;
    struct os_ep* ep;
    enum iwarp_state state;
    bool keeps_port; // its owner bound it, so a second dial binds again
    struct iwarp_mpa request;
    struct iwarp_receives receives;
    struct iwarp_listener* listener;
    struct iwarp_dial* dial;
    // While established.
    struct iwarp_stream* stream;
    size_t stream_bytes;
    struct iwarp_held* held;
    int write_error; // once set, we only read what the peer had sent
    struct rp_timer liveness;
    bool is_suspect; // at the last look the peer was silent, and owed an answer
    struct rp_timer first_fpdu;
    uint8_t first_fpdu_ticks;
    bool limits_hold; // the initiator has promised no first FPDU, and `first_fpdu` has yet to be started
};

static inline struct iwarp_incoming* iwarp_incoming_of(struct os_request* request)
{
    return (struct iwarp_incoming*)((char*)request - offsetof(struct iwarp_incoming, request));
}

static inline struct iwarp_instance* iwarp_instance_of(const struct iwarp_endpoint* endpoint)
{
    return endpoint->ep->instance->state;
}

static inline struct rp_loop* iwarp_loop_of(const struct iwarp_endpoint* endpoint)
{
    return endpoint->ep->instance->loop;
}

// linger.c
// Takes over the socket of a stream that ended with `cause`, RP_OK for a disconnect. Sends its last bytes, closes it,
// and tells the core what became of the completed Sends.
void iwarp_linger(struct os_ep* ep, struct iwarp_socket* socket, const struct iwarp_unsent* unsent, rp_status cause);
// Frees the descriptor of a closing socket that nobody waits for; false if there is none.
bool iwarp_drop_closing(struct iwarp_instance* instance);

// startup.c
rp_status iwarp_send_frame(struct iwarp_socket* socket, const struct iwarp_mpa* mpa, const struct os_hello* param);
// `param` may be null.
void iwarp_send_rejection(struct iwarp_socket* socket, const struct iwarp_mpa* request, const struct os_hello* param);
// Reads no further than the frame's end. RP_E_AGAIN until it is whole.
struct iwarp_fault iwarp_read_frame(struct iwarp_socket* socket, struct iwarp_frame* frame, bool is_reply,
                                    struct iwarp_mpa* mpa, struct os_hello* param);

// listener.c
rp_status iwarp_listen(struct os_ep* ep, uint32_t backlog);
void iwarp_stop_listening(struct iwarp_listener* listener);

// endpoint.c
rp_status iwarp_open_socket(struct iwarp_endpoint* endpoint, uint16_t family);
rp_status iwarp_bind(struct os_ep* ep);
rp_status iwarp_resolve(struct os_ep* ep, uint64_t timeout_ns);
void iwarp_free_dial(struct iwarp_endpoint* endpoint);
void iwarp_free_held(struct iwarp_endpoint* endpoint);
// Stops the endpoint and tells the core. `detail`, if any, follows the peer's address in rp_loop_explain.
void iwarp_end(struct iwarp_endpoint* endpoint, rp_status status, const char* detail);
// The same, for a stream that has failed.
void iwarp_end_with_fault(struct iwarp_endpoint* endpoint);
void iwarp_stop(struct os_ep* ep);

// liveness.c
void iwarp_watch_peer(struct iwarp_endpoint* endpoint);

// transfer.c
rp_status iwarp_start_stream(struct iwarp_endpoint* endpoint, const struct iwarp_terms* terms);
rp_status iwarp_post_send(struct os_ep* ep, struct rp_wr* batch);

// handshake.c
rp_status iwarp_connect(struct os_ep* ep, const struct os_hello* param);
rp_status iwarp_adopt(struct os_ep* ep, struct os_request* request);
rp_status iwarp_accept(struct os_ep* ep, const struct os_hello* param);
bool iwarp_is_abandoned(struct os_request* request);
void iwarp_reject(struct os_instance* instance, struct os_request* request, const struct os_hello* param);

#endif
