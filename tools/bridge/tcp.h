// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The bridge's TCP side: streams of whole messages, on the same thread as the RDMA loop. Asio stays behind this header.
// No handler runs inside a call made here, nor after the object that it was given to has been destroyed.
#pragma once

#include "tools/bridge/framing.h"
#include "tools/common/loop.h"

#include <memory>

namespace rp::cli {

// Waits for the sockets and for the loop's descriptor together.
class Reactor {
public:
    explicit Reactor(const Loop& loop);
    ~Reactor();

    void run_until(const std::function<bool()>& done);

    struct State;
    const std::unique_ptr<State> state;
};

class Stream {
public:
    enum class End {
        eof,    // the peer sends no more, but may still be listening, so `reset` or `failed` can follow
        reset,  // the peer has gone
        failed, // it could not be reached, stopped answering, or sent too large a message
    };

    struct Handlers {
        std::function<void(Message&&)> on_message;
        std::function<void()> on_sent; // the system has taken a message
        // The peer has closed or half-closed. It comes at once, even if earlier messages are still unread.
        std::function<void()> on_hangup;
        // Comes after the messages that arrived before it, unless reading is paused. A clean eof has no `problem`.
        std::function<void(End end, const std::string& problem)> on_end;
    };

    struct State;
    explicit Stream(std::shared_ptr<State> state);
    // Tries each address in turn. What is sent meanwhile waits.
    Stream(Reactor& reactor, const std::vector<rp_addr>& peers, bool from_reserved_port);
    Stream(Stream&&) = default;
    // NOLINTNEXTLINE(bugprone-exception-escape): only for lack of memory, which ends the command anyway
    ~Stream() { close(); }

    // A host that answers nothing for `timeout_ns` has failed.
    void start(Framing framing, size_t max_bytes, uint64_t timeout_ns, Handlers handlers);
    void pause(bool paused);
    // Does nothing once the stream has broken, or after shutdown().
    void send(Message message);
    // The memory that waits to be written.
    size_t unsent_bytes() const;
    // Positions in the outgoing stream: the end of the latest message, and of what the peer's host has acknowledged.
    uint64_t sent_position() const;
    uint64_t delivered_position() const;

    // Sends a FIN after what is unsent.
    void shutdown();
    // As shutdown(), but discards whatever arrives. A closed socket answers input with a reset, which loses what has
    // not been delivered, so this one stays open while a live peer has some to take. `on_finished` runs at the end, and
    // no other handler does. `has_lost_output`: the stream broke first.
    void finish(std::function<void(bool has_lost_output)> on_finished);
    // At once. No handler runs.
    void close();

private:
    std::shared_ptr<State> state_;
};

class Acceptor {
public:
    struct Taker {
        Reactor* reactor;
        // On that reactor's thread. Unlike other handlers, it may still run after the Acceptor has gone.
        std::function<void(Stream&&, const rp_addr& peer)> on_accept;
    };

    // Listens on the first of `addresses` that this host has, or throws a Failure. The takers get clients in turn, and
    // the first is this thread's.
    Acceptor(const std::vector<rp_addr>& addresses, std::vector<Taker> takers);
    ~Acceptor();

    rp_addr local() const;

    struct State;

private:
    std::shared_ptr<State> state_;
};

// Whether a TCP connection to `dialed` would reach this host's listener on `listening`.
bool leads_to(Reactor& reactor, const rp_addr& dialed, const rp_addr& listening);
// Throws a Failure unless this process may bind a reserved port.
void check_reserved_ports(Reactor& reactor, const rp_addr& peer);

} // namespace rp::cli
