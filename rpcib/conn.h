// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RPC-over-RDMA version 1 (RFC 8166). Start here; Conn is the application's connection.
//
//   Server --< Conn -- Link --+-- Requester --< Exchange   our calls on the wire
//                             +-- Responder --< Request    the peer's calls
//
// How it works. A Conn keeps the calls and their deadlines, and outlives the RDMA connections that carry them, which
// its rp_dial makes one after another. Each of those is a Link: it owns the receives, and sorts what arrives into calls
// and replies. A call waits in the Conn until the Requester has a credit for it. It then borrows an Exchange, which
// exposes its chunks, sends it, takes the reply, revokes the chunks and runs `done`. At the other end the Responder
// makes a Request, which Reads the chunks, goes to on_request, and Writes and Sends the reply. Both ends have both
// halves, since the backchannel is the same thing the other way round. When a Link goes down, its unanswered calls
// return to the Conn, to be sent again or to fail; the server's ReplyCache keeps a call that is sent again from running
// twice.
//
// Who runs it. Everything of one Conn runs on one loop, and takes no lock. A server on several loops is a Server on
// each, and they share only their listener.
//
// Who owns what. The application owns a call's memory, and a client's Conn. A Request keeps its Link allocated, and a
// Link or a Conn its Server, so a request may be answered after everything has closed. A call is queued, with an
// Exchange, or finished, until `done` runs. A Conn is freed from a task once its Link is down, never inside a call from
// the application, which may therefore close it from any callback.
#pragma once

#include "core/util/callbacks.h"
#include "core/util/containers.h"
#include "core/util/countdown.h"
#include "core/util/hold.h"
#include "rdmaport/dial.h"
#include "rpcib/call_table.h"
#include "rpcib/settings.h"

#include <atomic>

struct rp_rpc_conn {};

namespace rp::rpc {

class Link;
class Server;

// A thread in rp_rpc_cancel_wait. Lives on its stack.
struct Canceler : ListHook<> {
    rp_rpc_call* call = nullptr;
    rp_waiter* waiter = nullptr;
};

class Conn : public rp_rpc_conn, public ListHook<>, Pinned {
public:
    Conn(rp_loop* loop, const Settings& settings, const rp_addr& peer, Server* server = nullptr,
         rp_dial* accepted = nullptr);
    ~Conn();

    static Conn& of(rp_rpc_conn* conn) { return *static_cast<Conn*>(conn); }

    // For the application.
    [[nodiscard]] rp_status start();
    [[nodiscard]] rp_status send(rp_rpc_call& user);
    [[nodiscard]] rp_status send(rp_rpc_paged_call& user);
    void abort(Call& call, rp_status status);
    void cancel(Canceler& canceler);
    [[nodiscard]] rp_status shut_down();
    [[nodiscard]] rp_status confirm(uint64_t replies);
    void close();
    void set_context(void* context) { settings_.context = context; }
    rp_rpc_info info() const;
    rp_loop* loop() const { return loop_; }
    bool is_open() const { return state_ == State::open; }
    bool is_idle() const { return calls_.empty(); }

    // A thread that is on its way to the loop with a call keeps the Conn allocated, should it be closed meanwhile.
    void add_sender() { ++senders_; } // any thread
    void remove_sender();

    // For the connection cache. As `send`, but the loop first looks whether the peer has left meanwhile.
    [[nodiscard]] rp_status send_after_looking(rp_rpc_call& user);
    // Calls that have not left when a link ends then get a new one.
    void keep_for_cache() { is_cached_ = true; }

    // For the server.
    Link* link() const { return link_; }
    rp_dial* dial() const { return dial_; }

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
    // The link is about to end, with nothing lost. The next is made even without RP_RPC_RECONNECT.
    void ask_for_new_link() { renewal_ = should_redial() ? Renewal::none : Renewal::wanted; }
    void note_lost_reply() { has_lost_replies_ = true; }
    void raise(rp_rpc_event_type type, rp_status status);

private:
    enum class State : uint8_t {
        open,     // dialing or connected
        ended,    // no link will follow; its calls are failing
        reported, // RP_RPC_CLOSED has been raised
        closing,  // by the application; it is freed once its link is down and its calls are done
    };

    // Of a link, unseen by the application.
    enum class Renewal : uint8_t { none, wanted, dialing };

    rp_status on_dial_event(const rp_dial_event* event);
    void on_up();
    void on_down(const rp_dial_event& down);
    rp_status check_for_notices() const;
    rp_status end_link(rp_status cause, rp_status cm_status);
    rp_status check_call(const rp_rpc_call& user, const Message& message);
    template <class Form>
    rp_status take_call(rp_rpc_call& user, const Form& form);
    void start_or_queue(Call& call);
    RP_SIDE_PATH void wake_cancelers(const rp_rpc_call* call);
    RP_HOT_PATH RP_SIDE_PATH void dispatch_queued();
    RP_SIDE_PATH void watch_deadlines(uint64_t now_ns);
    void look_and_dispatch();
    void expire();
    void fail_queued(rp_status status);
    void fail_sent(rp_status status);
    void wind_up();

    rp_loop* const loop_;
    Settings settings_;
    Server* const server_; // null on a client
    rp_dial* dial_;
    Link* link_ = nullptr; // from the moment that its device is known
    const rp_addr peer_;
    State state_ = State::open;
    rp_status end_cause_ = RP_OK;
    Renewal renewal_ = Renewal::none;
    bool is_cached_ = false;
    bool has_shut_down_ = false;
    bool has_lost_replies_ = false; // and no event has said so
    std::atomic<uint32_t> senders_{0};
    uint32_t links_established_ = 0;

    CallTable calls_{loop_};
    LightList<Call> queued_;
    LightList<Call> finished_;
    List<Canceler> cancelers_;
    // A call joins this tree only if it is still there when some deadline passes, so most never do.
    Tree<Call, &Call::deadline_ns> by_deadline_;
    uint64_t unsorted_deadline_ns_ = RP_FOREVER; // no call outside the tree is due sooner

    Timer deadline_timer_;
    Countdown look_; // queued calls wait for it
    Task wind_up_task_;
    LoopHold hold_;
};

} // namespace rp::rpc
