// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The application's connection: its calls, their deadlines, and the links that carry them one after another.
//
//   Server --< Conn -- Link --+-- Requester --< Exchange   our calls on the wire
//                             +-- Responder --< Request    the peer's calls
//
// Context: all of rpcib runs on one loop, and takes no lock.
// Invariants: a call is queued, with an Exchange, or finished, until `done` runs. A Conn outlives its link's final
//   event, so nothing is freed inside a call from the application, which may therefore close it from any callback.
#pragma once

#include "core/util/callbacks.h"
#include "core/util/containers.h"
#include "core/util/hold.h"
#include "rdmaport/cm.h"
#include "rpcib/call_table.h"
#include "rpcib/settings.h"

#include <atomic>

struct rp_rpc_conn {};

namespace rp::rpc {

class Link;
class Server;

class Conn : public rp_rpc_conn, public ListHook<>, Pinned {
public:
    Conn(rp_loop* loop, const Settings& settings, const rp_addr& peer, Server* server);
    ~Conn();

    static Conn& of(rp_rpc_conn* conn) { return *static_cast<Conn*>(conn); }

    // For the application.
    [[nodiscard]] rp_status start();
    [[nodiscard]] rp_status send(rp_rpc_call& user);
    void abort(Call& call, rp_status status);
    [[nodiscard]] rp_status shut_down();
    void close();
    void set_context(void* context) { settings_.context = context; }
    rp_rpc_info info() const;
    rp_loop* loop() const { return loop_; }
    bool is_open() const { return state_ == State::open; }
    bool is_idle() const { return calls_.empty(); }

    // A thread that is on its way to the loop with a call keeps the Conn allocated, should it be closed meanwhile.
    void add_sender() { ++senders_; } // any thread
    void remove_sender();

    // For the server.
    Link* link() const { return link_; }
    [[nodiscard]] rp_status accept(const rp_cm_event& request);

    // For the link.
    const Settings& settings() const { return settings_; }
    bool should_redial() const;
    bool has_queued() const { return !queued_.empty(); }
    bool has_shut_down() const { return has_shut_down_; }
    void announce_shutdown();
    Call* find_call(uint32_t xid) { return calls_.find(xid); }
    void dispatch()
    {
        if (!queued_.empty())
            dispatch_queued();
    }
    void complete(Call& call);
    RP_SIDE_PATH void complete_later(Call& call);
    void requeue(Call& call);
    void on_link_up();
    void on_link_down(rp_status cause, bool was_healthy);
    void raise(rp_rpc_event_type type, rp_status status);

private:
    enum class State : uint8_t { open, ended, reported, closing };

    rp_status dial();
    rp_status check_call(const rp_rpc_call& user);
    RP_HOT_PATH RP_SIDE_PATH void dispatch_queued();
    RP_SIDE_PATH void watch_deadlines(uint64_t now_ns);
    void expire();
    void schedule_redial(rp_status cause);
    void redial();
    void fail_queued(rp_status status);
    void wind_up();

    rp_loop* const loop_;
    Settings settings_;
    Server* const server_; // null on a client
    Link* link_ = nullptr;
    const rp_addr peer_;
    const char* provider_ = nullptr;
    State state_ = State::open;
    rp_status end_cause_ = RP_OK;
    bool has_shut_down_ = false;
    std::atomic<uint32_t> senders_{0};
    uint32_t links_established_ = 0;
    uint64_t backoff_ns_ = 0;

    CallTable calls_{loop_};
    LightList<Call> queued_;
    LightList<Call> finished_;
    // A call joins this tree only if it is still there when some deadline passes, so most never do.
    Tree<Call, &Call::deadline_ns> by_deadline_;
    uint64_t unsorted_deadline_ns_ = RP_FOREVER; // no call outside the tree is due sooner

    Timer deadline_timer_;
    Timer redial_timer_;
    Task wind_up_task_;
    LoopHold hold_;
};

} // namespace rp::rpc
