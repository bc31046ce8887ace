// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One RDMA connection: its set-up, its receives, and the sorting of what arrives into calls and replies.
//
// Invariants: a receive is posted for every message that the peer may send, before it may send it.
//   Once the link is not up, its calls and requests start nothing more; they are resolved at RP_DIAL_DOWN,
//   when every work request has completed. What the peer sent before it left still counts, as it would over TCP.
//   Requests that the application still holds keep the link allocated, but no place or grant.
// Bad input: a bad call gets an RDMA_ERROR, a bad reply fails its call, and anything else is dropped.
#pragma once

#include "core/util/linger.h"
#include "rpcib/conn.h"
#include "rpcib/counters.h"
#include "rpcib/requester.h"
#include "rpcib/responder.h"

namespace rp::rpc {

class ReplyLog;
class SharedReceives;

class Link : public TreeHook<>, Pinned {
public:
    Link(Conn& conn, rp_cm_id* its_id, const rp_addr& peer, Server* server);
    RP_SIDE_PATH ~Link();

    // The dial's events. `end` comes last.
    [[nodiscard]] rp_status open(const rp_cm_event& event);
    void established(const rp_cm_event& event);
    void on_evicted();
    void end(rp_status cause, rp_status cm_status);

    RP_SIDE_PATH void stop(rp_status cause);
    // Stops once the replies that were given have left.
    void close();
    void end_if_drained()
    {
        if (state_ == State::draining)
            continue_draining();
    }
    // Tells the server that no call follows, if the last one has left.
    void announce_shutdown();
    // With no call to carry the count of replies received, a Notice does. The server then forgets them, and so cannot
    // take the same call from a later client for a resend.
    RP_SIDE_PATH void send_receipt_if_idle();

    void retain() { ++references_; }
    void release();

    bool is_up() const { return state_ == State::up; }
    bool takes_calls() const { return is_up() || (state_ == State::ending && conn_->is_open()); }
    // One call was lost with the link, so none behind it may run.
    void take_no_more_calls() { state_ = std::max(state_, State::stopped); }
    bool takes_notices() const { return peer_offer_.first_grant != 0; }
    bool is_server() const { return server_ != nullptr; }
    Conn& conn() const { return *conn_; } // until `end`
    Server* server() const { return server_; }
    rp_loop* loop() const { return loop_; }
    Counters counters() const { return counters_; }
    rp_device* device() const { return device_; }
    const rp_addr& peer() const { return peer_; }
    Requester& requester() { return requester_; }
    ReplyLog* reply_log() const { return reply_log_; }
    void describe(rp_rpc_info& info) const;

    const SharedReceives* shared_receives() const { return shared_; }
    uint32_t inline_send_bytes() const { return inline_send_bytes_; }
    uint32_t inline_receive_bytes() const { return inline_receive_bytes_; }
    uint32_t max_rdma_bytes() const { return max_rdma_bytes_; }
    bool may_read() const { return may_read_; }
    bool may_invalidate() const { return is_server() && uses_invalidation_; }
    // Peers without private data, illumos among them, want an item's XDR pad counted in its chunk.
    bool pads_chunks() const { return !peer_data_.is_present; }

    // False if the request was not taken, and the link is then no longer up.
    [[nodiscard]] bool post(rp_wr& wr);
    // Whether a request succeeded. A failure means that the link is going down.
    bool check(const rp_wr& wr);

    void on_message(Receive& receive);
    // False if there is none to be had. Only a lack of memory also stops the link.
    [[nodiscard]] bool add_receive();
    void recycle(Receive& receive);
    // The grant for the reply that is about to be sent.
    uint32_t next_grant();
    // The grant as the peer knows it.
    uint32_t announced_grant() const { return replies_sent_ != 0 || makes_offer() ? grant_ : 1; }
    uint32_t max_grant() const { return responder_.max_grant(); }
    void count_reply() { ++replies_sent_; }
    uint64_t replies_sent() const { return replies_sent_; }

    // Null without memory, and the link is then no longer up.
    RP_SIDE_PATH Transfer* take_transfer();
    void give_back(Transfer& transfer) { spare_transfers_.push_front(transfer); }

    rp_cm_id* id; // the key by which a shared receive finds its link

private:
    enum class State : uint8_t {
        connecting, // its receives are posted
        up,
        draining, // closed by the application, with work still at the device
        ending,   // by the peer or a fault; messages that arrived before may still follow
        stopped,  // by us, or no more calls are wanted
        down,     // every work request has completed
    };

    RP_SIDE_PATH void discard(Receive& receive);
    rp_status provide_receives();
    void learn(const rp_cm_event& event);
    void on_received(rp_wr& wr);
    RP_SIDE_PATH void parse_and_take(Receive& receive);
    void take(Receive& receive, const Header& header);
    bool is_reply(const Header& header) const;
    // A notice takes a spare receive, which a shared queue does not have.
    bool makes_offer() const { return reply_log_ != nullptr && shared_ == nullptr; }

    // link_close.cc
    RP_SIDE_PATH void continue_draining();
    void give_up_draining();
    void notify(Notice::Kind kind);
    void on_notified(rp_wr& wr);
    bool take_notice(ConstBytes message);

    rp_loop* const loop_;
    const Counters counters_{loop_};
    Conn* conn_;
    Server* const server_;
    rp_device* device_ = nullptr;
    const rp_addr peer_;
    State state_ = State::connecting;
    bool has_been_up_ = false;
    uint32_t references_ = 1;

    PrivateData peer_data_;
    Offer peer_offer_;
    uint32_t inline_send_bytes_ = default_inline_bytes;
    uint32_t inline_receive_bytes_ = default_inline_bytes;
    uint32_t max_rdma_bytes_ = 0;
    bool may_read_ = false;
    bool uses_invalidation_ = false;

    uint32_t grant_ = 0;
    SharedReceives* shared_ = nullptr;
    uint32_t shared_reserved_ = 0; // the grant, and one for each Exchange
    uint32_t shared_replaced_ = 0; // receives that our requests hold, and that the queue has done without
    List<Transfer> spare_transfers_;

    uint64_t replies_sent_ = 0;
    ReplyLog* reply_log_ = nullptr;
    Buffer notices_;
    uint32_t notices_pending_ = 0;
    uint64_t replies_confirmed_ = 0; // by our last receipt
    bool has_announced_shutdown_ = false;
    Linger linger_;

    Requester requester_;
    Responder responder_;
};

} // namespace rp::rpc
