// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the files of the socket driver share; provider.cc describes the whole. A file calls only those named before it.
#pragma once

#include "core/util/assert.h"
#include "core/util/containers.h"
#include "core/util/objects.h"
#include "os/socket.h"
#include "soft/iwarp/counters.h"
#include "soft/iwarp/engine.h"

namespace rp::iwarp {

constexpr uint64_t device_id = 1;

// Through core_alloc, so that it may outlive its loop, and does not keep that from closing. Null without memory.
template <class T>
[[nodiscard]] T* allocate(rp_loop* loop, size_t tail_bytes = 0)
{
    static_assert(sizeof(T) % 8 == 0, "tail_of rounds up");
    void* block = core_alloc(loop, sizeof(T) + tail_bytes);
    return block != nullptr ? new (block) T : nullptr;
}

// Leaves the pointer null.
template <class T>
void deallocate(rp_loop* loop, T*& object, size_t tail_bytes = 0)
{
    if (object == nullptr)
        return;
    object->~T();
    core_free(loop, std::exchange(object, nullptr), sizeof(T) + tail_bytes);
}

struct Loan;

// os_instance.state.
struct Driver {
    void count(iwarp_counter counter, uint64_t amount = 1) const { rp_counter_add(&counters[counter], amount); }

    rp_loop* loop;
    os_sockets* sockets;
    iwarp_io* io;
    uint64_t* counters;
    List<ListHook<>> closing; // of linger.cc; oldest first
    Loan* next_loan;
    uint32_t last_qp_number;
};

inline Driver& driver_of(const os_instance* instance)
{
    return *static_cast<Driver*>(instance->state);
}

// An MPA request or reply, as far as it has arrived.
struct StartupFrame {
    size_t count;
    uint8_t bytes[IWARP_MAX_STARTUP_BYTES];
};

// An initiator's handshake.
struct Dial {
    os_hello ours;
    StartupFrame reply;
};

struct Listener;

// An accepted socket, until ep_adopt or request_reject. It can outlive its loop.
struct Incoming : os_request, ListHook<> {
    os_socket* socket;
    iwarp_mpa mpa;
    // Until its request is whole.
    Listener* listener;
    uint64_t since_ns;
    uint32_t ticks; // of the listener's timer
    StartupFrame frame;
};

// Input that waits for a receive. Its bytes follow.
struct HeldInput {
    rp_timer timer;
    bool turn_has_begun;
    size_t count;
};

// From any state a connection can go to `ended`. All but that and the first have a socket.
enum class State : uint8_t {
    idle,
    bound,       // from idle
    listening,   // from bound; has `listener`
    connecting,  // from idle or bound, until the MPA reply; has `dial`
    requested,   // adopted; it owes the peer a reply
    accepting,   // from requested, while the reply is sent
    established, // from connecting or accepting; has `stream`
    ended,
};

// os_ep.state, which starts out zeroed.
struct Connection {
    Driver& driver() const { return driver_of(ep->instance); }
    rp_loop* loop() const { return ep->instance->loop; }

    os_socket* socket;
    os_ep* ep;
    State state;
    bool keeps_port; // its owner bound it, so a second dial binds again
    iwarp_mpa request;
    iwarp_requests receives;
    Listener* listener;
    Dial* dial;
    // While established.
    iwarp_stream* stream;
    size_t stream_bytes;
    HeldInput* held;
    rp_status write_error; // once set, we only read what the peer had sent
    bool awaits_room;      // output is left, and the socket is watched for that
    rp_timer liveness;
    bool is_suspect; // at the last look the peer was silent, and owed an answer
    rp_timer first_fpdu;
    uint8_t first_fpdu_ticks;
    bool limits_hold; // the initiator has promised no first FPDU, and `first_fpdu` has yet to be started
    // These may outlast the stream.
    Loan* oldest_loan;
    Loan* newest_loan;
    bool owes_stop; // core_ep_stopped, once the last loan is back
};

inline Connection& connection_of(const os_ep* ep)
{
    return *static_cast<Connection*>(ep->state);
}

// loans.cc
// For the next write; null without memory. If the system takes it, record_loan comes before iwarp_stream_sent.
os_loan* offer_loan(Driver& driver);
[[gnu::noinline]] void record_loan(Connection& connection);
void withdraw_offer(Driver& driver);

// linger.cc
// Takes over the socket of a stream that ended with `cause`, RP_OK for a disconnect. Sends its last bytes, closes it,
// and tells the core what became of the completed Sends.
void linger(Connection& connection, const iwarp_unsent& unsent, rp_status cause);
// Closes a lingering socket that nobody waits for; false if there is none.
bool drop_closing(Driver& driver);

// startup.cc
[[gnu::noinline]] rp_status send_frame(os_socket* socket, const iwarp_mpa& mpa, const os_hello& hello);
// `hello` may be null.
void send_rejection(os_socket* socket, const iwarp_mpa& request, const os_hello* hello);
// Reads no further than the frame's end. RP_E_AGAIN until it is whole.
iwarp_fault read_frame(os_socket* socket, StartupFrame& frame, bool is_reply, iwarp_mpa& mpa, os_hello& hello);

// listener.cc
rp_status ep_listen(os_ep* ep, uint32_t backlog);
void stop_listening(Listener* listener);

// endpoint.cc
rp_status open_socket(Connection& connection, uint16_t family);
rp_status ep_bind(os_ep* ep);
rp_status ep_resolve(os_ep* ep, uint64_t timeout_ns);
void free_held(Connection& connection);
// Gives up all that the connection has. `cause` is RP_OK for a disconnect.
void stop(Connection& connection, rp_status cause);
// Stops it and tells the core. `detail`, if any, follows the peer's address in rp_loop_explain.
[[gnu::noinline]] void end(Connection& connection, rp_status status, const char* detail = nullptr);
// The same, for a stream that has failed.
[[gnu::noinline]] void end_with_fault(Connection& connection);

// liveness.cc
rp_status watch_peer(Connection& connection);

// transfer.cc
rp_status start_stream(Connection& connection, const iwarp_terms& terms);
rp_status post_send(os_ep* ep, rp_wr* batch);
void region_forget(os_region* region);

// handshake.cc
rp_status ep_connect(os_ep* ep, const os_hello* hello);
rp_status ep_adopt(os_ep* ep, os_request* request);
rp_status ep_accept(os_ep* ep, const os_hello* hello);
bool request_is_abandoned(os_request* request);
void request_reject(os_instance* instance, os_request* request, const os_hello* hello);

} // namespace rp::iwarp
