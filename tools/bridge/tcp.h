// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The bridge's TCP side: streams of whole messages, on the same thread as the RDMA loop. Asio stays behind this header.
// No handler runs inside a call made here, nor after the object that it was given to has been destroyed.
#pragma once

#include "tools/loop.h"

#include <memory>

namespace rp::cli {

using Message = std::vector<uint8_t>;

enum class Framing {
    record_marking, // RFC 5531 section 11; the marks are not part of the message
    size_first,     // 9P: a little-endian length that counts itself
};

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
    struct Reader {
        Framing framing;
        size_t max_bytes;
        std::function<void(Message&&)> on_message;
        // The last call. `problem` is empty if the peer just stopped sending, and then it may still be listening.
        std::function<void(const std::string& problem)> on_end;
    };

    struct State;
    explicit Stream(std::shared_ptr<State> state);
    // Tries each address in turn. What is sent meanwhile waits.
    Stream(Reactor& reactor, const std::vector<rp_addr>& peers, bool from_reserved_port);
    Stream(Stream&&) = default;
    ~Stream();

    void start(Reader reader);
    void pause(bool paused);
    // `on_sent` runs once the system has taken the message, unless the stream breaks first.
    void send(Message message, std::function<void()> on_sent = {});

private:
    std::shared_ptr<State> state_;
};

class Acceptor {
public:
    using Handler = std::function<void(Stream&&, const rp_addr& peer)>;

    // Listens on the first of `addresses` that this host has, or throws a Failure.
    Acceptor(Reactor& reactor, const std::vector<rp_addr>& addresses, Handler on_accept);
    ~Acceptor();

    rp_addr local() const;

    struct State;

private:
    std::shared_ptr<State> state_;
};

// Throws a Failure unless this process may bind a reserved port.
void check_reserved_ports(Reactor& reactor, const rp_addr& peer);

} // namespace rp::cli
