// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A bridge gives each client its own connection to the server, and relays whole messages between the two. One of them
// is RDMA and the other TCP.
//
//   Listener or Acceptor -> Clients::admit -> Session = Stream (TCP) + the protocol's connection (RDMA)
//
// session.h has the life of a client: how the end of one connection reaches the other. rpc_session.cc and p9_session.cc
// add their messages to that, and the back-pressure: what RDMA has no room for waits, and then TCP is no longer read.
// tcp.h turns sockets into streams of messages, and knows how far a peer has acknowledged them.
//
// The rule is that both ends see what they would over plain TCP, or a close with a logged cause. So the only time limit
// on a live peer is for calls that seem never to be answered, and a full bridge drops only the silent and the departed.
//
// Each thread has a Bridge, with one loop and one Reactor, which waits for the loop and the sockets together. A session
// stays on its thread for life, so it takes no lock. The main thread listens and deals out the clients: RDMA ones by
// the protocol's own join, TCP ones in turn. The threads share only Clients, which decides who has a place.
//
// A Bridge owns its sessions. One that has closed is destroyed from a task, once the library has given back its calls.
#pragma once

#include "tools/bridge/session.h"

namespace rp::cli {

class Bridge;

// An RDMA listener that makes sessions.
struct Listener {
    virtual ~Listener() = default;
    // On the thread of `other`, which then takes a share of the clients.
    virtual rp_status join(Bridge& other, std::unique_ptr<Listener>& joined) const = 0;

    rp_addr local{};
    const char* provider = nullptr;
};

struct Protocol {
    const char* name;
    uint16_t rdma_port;
    uint16_t tcp_port; // 0: it must be given
    rp_status (*listen)(Bridge& bridge, const rp_addr& local, std::unique_ptr<Listener>& listener);
    void (*adopt)(Bridge& bridge, Stream&& client, const rp_addr& peer);
};

extern const Protocol nfs_protocol;
extern const Protocol rpc_protocol;
extern const Protocol p9_protocol;

class Bridge : public SessionOwner {
public:
    Bridge(const Loop& rdma, const Settings& chosen, Clients& everyone);
    // Closes every session, and waits for them. No listener may be left.
    // NOLINTNEXTLINE(bugprone-exception-escape): only for lack of memory, which ends the command anyway
    ~Bridge() override;

    Stream dial_server() { return {reactor, settings.server, settings.reserved_port}; }

    // Null if the client gets no place.
    template <class Kind, class... Args>
    Kind* add(Args&&... args)
    {
        auto session = std::make_unique<Kind>(*this, std::forward<Args>(args)...);
        if (is_closing_ || !clients.admit(session->place.client, &session->place))
            return nullptr;
        return static_cast<Kind*>(sessions_.emplace_back(std::move(session)).get());
    }

    void remove(Session& session) override;
    void abort_sessions();

    Reactor reactor;
    rp_status listener_status = RP_OK;

private:
    void trim_heap();

    std::list<std::unique_ptr<Session>> sessions_;
    bool is_closing_ = false;
    unsigned trims_left_ = 0;
    Timer trim_timer_;
};

} // namespace rp::cli
