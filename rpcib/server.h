// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A listener, and what the connections of one loop share. It stays allocated while any of them, or of their requests,
// remains.
#pragma once

#include "rpcib/conn.h"
#include "rpcib/reply_cache.h"
#include "rpcib/shared_receives.h"

struct rp_rpc_server {};

namespace rp::rpc {

class Server : public rp_rpc_server, Pinned {
public:
    Server(rp_loop* loop, const Settings& settings)
        : loop_{loop}, settings_{settings}, reply_cache_{loop, settings_, listener_}
    {
    }
    ~Server();

    [[nodiscard]] rp_status listen(const rp_addr& local);
    [[nodiscard]] rp_status join(const Server& first);
    void close();
    rp_rpc_server_info info() const;

    void retain() { ++references_; }
    void release();
    void add(Conn& conn);
    void remove(Conn& conn);

    // Ends the oldest connection of that queue whose client has never spoken. False if there is none.
    bool evict_silent(const SharedReceives& shared);

    const Settings& settings() const { return settings_; }
    rp_loop* loop() const { return loop_; }
    ReplyCache& reply_cache() { return reply_cache_; }
    // Leaves `shared` null where each link is to have receives of its own.
    [[nodiscard]] rp_status shared_receives(rp_device* device, SharedReceives*& shared);

private:
    rp_status on_event(const rp_dial_event* event);

    rp_loop* const loop_;
    const Settings settings_;
    rp_listener* listener_ = nullptr; // null once closed
    uint32_t references_ = 1;
    List<Conn> conns_;
    ReplyCache reply_cache_;
    List<SharedReceives> shared_receives_; // one for each device
};

} // namespace rp::rpc
