// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files of the socket driver share. Everything runs on the loop.
#ifndef RDMAPORT_IWARP_DRIVER_H
#define RDMAPORT_IWARP_DRIVER_H

#include "os/posix/posix.h"
#include "soft/iwarp/descriptors.h"
#include "soft/iwarp/engine.h"
#include "soft/iwarp/shared.h"
#include "soft/iwarp/tap.h"

#include <sys/queue.h>

#define IWARP_DEVICE_ID 1

struct iwarp_instance {
    struct iwarp_io* io;
    TAILQ_HEAD(, iwarp_lingerer) lingerers; // oldest first
    uint32_t lingerer_count;
    uint32_t last_qp_number;
};

// An MPA request or reply on its way.
struct iwarp_frame {
    size_t count;
    uint8_t bytes[IWARP_MAX_HELLO_BYTES];
};

// An initiator's handshake.
struct iwarp_dial {
    struct os_hello ours;
    struct iwarp_frame reply;
};

// An accepted socket, until ep_adopt or request_reject. It is on the heap, since it can outlive its loop.
struct iwarp_caller {
    struct os_request request;
    struct posix_watch watch;
    struct iwarp_tap* tap;
    struct iwarp_mpa mpa;
    // Until its request is whole.
    struct iwarp_endpoint* listener;
    TAILQ_ENTRY(iwarp_caller) link;
    uint64_t since_ns;
    struct iwarp_frame frame;
};

struct iwarp_listener {
    TAILQ_HEAD(, iwarp_caller) callers; // oldest first
    uint32_t caller_count;
    struct rp_timer resume;
    struct rp_timer expiry;
};

// Input that waits for a receive.
struct iwarp_held {
    struct rp_timer timer;
    bool turn_has_begun;
    size_t count;
    uint8_t bytes[];
};

// The start of os_ep.state.
struct iwarp_endpoint {
    struct posix_watch watch;
    struct os_ep* ep;
    bool has_socket;
    bool is_bound;   // by its owner
    bool owes_reply; // adopted, and neither accepted nor rejected
    struct iwarp_mpa request;
    int write_error; // once set, we only read what the peer had sent
    struct iwarp_receives receives;
    // With a stream.
    struct rp_timer liveness;
    bool is_suspect; // at the last look the peer was silent, and owed an answer
    struct rp_timer first_fpdu;
    bool limits_hold; // the initiator has promised no first FPDU, and `first_fpdu` has yet to be started
    // Each is null outside its phase.
    struct iwarp_listener* listener;
    struct iwarp_dial* dial;
    struct iwarp_stream* stream;
    struct iwarp_held* held;
    struct iwarp_tap* tap;
    size_t stream_bytes;
};

static inline struct iwarp_endpoint* iwarp_endpoint_of(const struct os_ep* ep)
{
    return ep->state;
}

static inline struct iwarp_endpoint* iwarp_watcher(struct posix_watch* watch)
{
    return (struct iwarp_endpoint*)watch;
}

static inline struct iwarp_instance* iwarp_instance_of(const struct iwarp_endpoint* endpoint)
{
    return endpoint->ep->instance->state;
}

static inline struct rp_loop* iwarp_loop_of(const struct iwarp_endpoint* endpoint)
{
    return endpoint->ep->instance->loop;
}

// endpoint.c
rp_status iwarp_bind(struct os_ep* ep);
rp_status iwarp_resolve(struct os_ep* ep, uint64_t timeout_ns);
rp_status iwarp_open_socket(struct iwarp_endpoint* endpoint, uint16_t family);
// Forgets the socket, and returns its tap.
struct iwarp_tap* iwarp_take_socket(struct iwarp_endpoint* endpoint);
void iwarp_local_address(int fd, struct rp_addr* addr);
bool iwarp_is_transient(int error);
// Stops the endpoint and tells the core. `detail`, if any, follows the peer's address in rp_loop_explain.
void iwarp_end(struct iwarp_endpoint* endpoint, rp_status status, const char* detail);
void iwarp_stop(struct os_ep* ep);

// handshake.c
rp_status iwarp_connect(struct os_ep* ep, const struct os_hello* hello);
rp_status iwarp_adopt(struct os_ep* ep, struct os_request* request);
rp_status iwarp_accept(struct os_ep* ep, const struct os_hello* hello);
void iwarp_reject(struct os_instance* instance, struct os_request* request, const struct os_hello* hello);
// `hello` may be null.
void iwarp_send_rejection(int fd, struct iwarp_tap* tap, const struct iwarp_mpa* request, const struct os_hello* hello);
// Reads no further than the frame's end. RP_E_AGAIN until it is whole.
struct iwarp_fault iwarp_read_hello(int fd, struct iwarp_tap* tap, struct iwarp_frame* frame, bool is_reply,
                                    struct iwarp_mpa* mpa, struct os_hello* hello);

// listener.c
rp_status iwarp_listen(struct os_ep* ep, uint32_t backlog);
void iwarp_stop_listening(struct iwarp_endpoint* endpoint);

// transfer.c
rp_status iwarp_start_stream(struct iwarp_endpoint* endpoint, const struct iwarp_terms* terms);
struct iwarp_parting iwarp_stop_stream(struct iwarp_endpoint* endpoint);
// Ends an endpoint whose stream has failed.
void iwarp_end_with_fault(struct iwarp_endpoint* endpoint);
rp_status iwarp_post_send(struct os_ep* ep, struct rp_wr* batch);

// liveness.c
// Until `endpoint->liveness` is stopped.
void iwarp_watch_peer(struct iwarp_endpoint* endpoint);

// linger.c
// Takes over the socket of a stream that ended with `cause`, RP_OK for a disconnect. Sends its last bytes, closes it,
// and tells the core what became of the completed Sends.
void iwarp_linger(struct os_ep* ep, int fd, struct iwarp_tap* tap, const struct iwarp_parting* parting,
                  rp_status cause);
// Frees the descriptor of a socket that nobody waits for; false if there is none.
bool iwarp_drop_lingerer(struct iwarp_instance* instance);

#endif
