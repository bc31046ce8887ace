// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A bridge gives each client its own connection to the server, and relays whole messages between the two.
// One of them is RDMA and the other TCP. Everything runs on the main thread.
//
// This file decides who has a place. session.h has the life of a client, and each protocol adds its messages to that.
#pragma once

#include "tools/bridge/networks.h"
#include "tools/bridge/session.h"

#include <list>

namespace rp::cli {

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
        bool server_is_on_rdma;
        Networks allowed;
        uint32_t max_clients;
        bool reserved_port;
        uint64_t credit_timeout_ns;
    };

    Bridge(const Loop& rdma, Settings chosen);
    // Closes every session, and waits for them. No listener may be left.
    ~Bridge();

    // Makes room if it can, and otherwise logs why not. A session takes its place only in add(), so a listener asks
    // again then.
    bool admits(const rp_addr& client);
    // For a listener: so many that it is admits() which turns clients away.
    uint32_t max_connections() const { return 2 * max_sessions(); }
    Stream dial_server() { return {reactor, settings.server, settings.reserved_port}; }

    template <class Kind, class... Args>
    Kind& add(Args&&... args)
    {
        return static_cast<Kind&>(*sessions_.emplace_back(std::make_unique<Kind>(*this, std::forward<Args>(args)...)));
    }

    // Destroys it.
    void remove(const Session& session);
    void abort_sessions();
    // To stderr, at a bounded rate, since a client chooses how often it happens. `problem` holds nothing that it chose.
    void log(const rp_addr& client, const std::string& problem);

    const Loop& loop;
    Reactor reactor;
    const Settings settings;
    rp_status listener_status = RP_OK;

private:
    // Departed clients have some places of their own, so that one who comes back does not displace its former self.
    uint32_t max_sessions() const { return settings.max_clients + settings.max_clients / 4 + 8; }
    size_t count(Session::Standing standing) const;
    bool evict(Session::Standing standing, uint64_t min_age_ns, const std::string& problem);
    void trim_heap();

    std::list<std::unique_ptr<Session>> sessions_; // oldest first
    uint64_t log_period_ = 0;
    std::map<std::string, unsigned> log_lines_; // by problem, in this period
    unsigned trims_left_ = 0;
    Timer trim_timer_;
};

} // namespace rp::cli
