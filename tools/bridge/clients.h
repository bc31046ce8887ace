// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Who has a place in a bridge, and the log of what befalls them. It is all that a bridge's threads share.
#pragma once

#include "tools/bridge/networks.h"

#include <atomic>
#include <functional>
#include <initializer_list>
#include <list>
#include <map>
#include <mutex>

namespace rp::cli {

// A session, as other threads see it.
struct Place {
    // What claim it has.
    enum class Standing {
        silent,   // the client has yet to send a whole message
        active,   // for as long as it stays connected
        stuck,    // it has departed, but the RDMA server cannot be told until its last messages have crossed
        departed, // it sends no more, or is being disconnected
        closed,
    };

    const rp_addr client;
    const uint64_t since_ns;
    const std::function<void()> post_eviction; // any thread
    std::atomic<Standing> standing = Standing::active;
    std::string evicted_for = {}; // set once, under the lock, before post_eviction
};

// Any thread.
class Clients {
public:
    // There are fewer places than `max_clients` if `descriptors` would not last for that many.
    Clients(Networks allowed, uint32_t max_clients, uint64_t descriptors);

    // Makes room if it can, and otherwise logs why not. With `place`, the client also takes that room.
    bool admit(const rp_addr& client, Place* place = nullptr);
    void remove(Place& place);
    // For a client that the RDMA server has rejected. False if no departed client holds a place there.
    bool make_room_at_server();
    // For a listener: so many that it is admit() which turns clients away.
    uint32_t max_connections() const { return 2 * max_sessions(); }
    // To stderr, at a bounded rate, since a client chooses how often it happens. `problem` holds nothing that it chose.
    void log(const rp_addr& client, const std::string& problem);

private:
    using Standings = std::initializer_list<Place::Standing>;

    // Departed clients have some places of their own, so that one who comes back does not displace its former self.
    uint32_t max_sessions() const { return max_clients_ + max_clients_ / 4 + 8; }
    bool make_room();
    size_t count(Standings standings) const;
    bool evict(Standings standings, uint64_t min_age_ns, const std::string& problem);

    const Networks allowed_;
    uint32_t max_clients_;
    std::string limit_ = "--max-clients has been reached";

    std::mutex places_mutex_;
    std::list<Place*> places_; // oldest first

    std::mutex log_mutex_; // may be taken under the other
    uint64_t log_period_ = 0;
    std::map<std::string, unsigned> log_lines_; // by problem, in this period
};

} // namespace rp::cli
