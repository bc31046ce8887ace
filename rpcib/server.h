// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A listener, and what its connections share. It stays allocated while any of them, or of their requests, remains.
#pragma once

#include "rpcib/conn.h"
#include "rpcib/reply_cache.h"
#include "rpcib/shared_receives.h"

struct rp_rpc_server {};

namespace rp::rpc {

class Server : public rp_rpc_server, Pinned {
public:
    Server(rp_loop* loop, const Settings& settings) : loop_{loop}, settings_{settings}, reply_cache_{loop, settings_} {}
    ~Server();

    [[nodiscard]] rp_status listen(const rp_addr& local);
    void close();
    rp_rpc_server_info info() const;

    void retain() { ++references_; }
    void release();
    void add(Conn& conn);
    void remove(Conn& conn);

    // Ends the oldest connection whose client has never spoken, among those of `shared` if given. False if none.
    bool evict_silent(const SharedReceives* shared = nullptr);
    // A connection failed for lack of memory or the like.
    void note_shortage(const rp_addr& peer, rp_status cause);

    rp_loop* loop() const { return loop_; }
    ReplyCache& reply_cache() { return reply_cache_; }
    // Leaves `shared` null where each link is to have receives of its own.
    [[nodiscard]] rp_status shared_receives(rp_device* device, SharedReceives*& shared);

private:
    void on_event(const rp_cm_event* event);
    bool is_full() const;
    rp_status admit(const rp_cm_event& request);

    rp_loop* const loop_;
    const Settings settings_;
    rp_cm_id* listener_ = nullptr; // null once closed
    uint32_t references_ = 1;
    List<Conn> conns_;
    ReplyCache reply_cache_;
    List<SharedReceives> shared_receives_; // one for each device
};

} // namespace rp::rpc
