// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A bridge gives each client its own connection to the server, and relays whole messages between the two.
// One of them is RDMA and the other TCP. Everything runs on the main thread.
#pragma once

#include "tools/bridge/networks.h"
#include "tools/bridge/tcp.h"

#include <list>

namespace rp::cli {

class Bridge;

// One client.
class Session {
public:
    Session(Bridge& bridge, const rp_addr& client);
    Session(const Session&) = delete;
    virtual ~Session();

    // Ends both connections. The session then leaves the bridge, now or when its last request is back.
    virtual void close() = 0;

protected:
    // Logs the problem, if there is one, and closes.
    void fail(const std::string& problem);
    // Closes in a while at the latest: one side has gone, and the other still owes answers.
    void linger();
    // From close() on. The session is destroyed in a later turn.
    void leave();
    void log(const std::string& problem) const;

    Bridge& bridge_;

private:
    friend class Bridge;

    rp_addr client_;
    std::list<std::unique_ptr<Session>>::iterator place_;
    bool lingering_ = false;
    rp_timer timer_;
    rp_task leaving_;
};

// An RDMA listener that makes sessions.
struct Listener {
    virtual ~Listener() = default;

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

class Bridge {
public:
    struct Settings {
        std::vector<rp_addr> server;
        Networks allowed;
        uint32_t max_clients;
        bool reserved_port;
    };

    Bridge(const Loop& rdma, Settings chosen) : loop{rdma}, reactor{rdma}, settings{std::move(chosen)} {}
    // Closes every session, and waits for them. No listener may be left.
    ~Bridge();

    // Logs why not.
    bool admits(const rp_addr& client);
    Stream dial_server() { return {reactor, settings.server, settings.reserved_port}; }

    template <class Kind, class... Args>
    Kind& add(Args&&... args)
    {
        auto session = std::make_unique<Kind>(*this, std::forward<Args>(args)...);
        Kind& added = *session;
        added.place_ = sessions_.insert(sessions_.end(), std::move(session));
        return added;
    }

    void close_sessions();
    // To stderr, at a bounded rate, since a client chooses how often it happens.
    void log(const rp_addr& client, const std::string& problem);

    const Loop& loop;
    Reactor reactor;
    const Settings settings;
    rp_status listener_status = RP_OK;

private:
    friend class Session;

    std::list<std::unique_ptr<Session>> sessions_;
    uint64_t log_period_ = 0;
    unsigned log_lines_ = 0;
};

} // namespace rp::cli
