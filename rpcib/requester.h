// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The calling side of a link: credits, and the matching of replies.
//
// Invariants: calls on the wire never exceed the latest grant, which starts at one. A call that we gave up on keeps
//   its credit until its reply arrives. Each Exchange brought a receive with it, and is reused only once that is
//   posted again.
#pragma once

#include "rpcib/exchange.h"

#include <algorithm>

namespace rp::rpc {

class Requester : Pinned {
public:
    explicit Requester(Link& link);

    void set_limit(uint32_t credits) { limit_ = credits; }
    uint32_t credit_request() const { return gives_receipts_ ? with_receipt(limit_, receipt(), is_relay()) : limit_; }
    uint32_t grant() const { return grant_; }
    void accept(const Offer& offer);
    // How many replies the server may forget.
    uint64_t receipt() const { return std::min(replies_received_, confirmed_); }
    void confirm(uint64_t replies) { confirmed_ = std::min(replies, replies_received_); }
    bool has_had_reply() const { return has_had_reply_; }
    bool is_idle() const { return credits_spent_ == 0; }
    bool is_relay() const { return confirmed_ != UINT64_MAX; }
    // Whether the peer may yet reach for memory that went back to the owner of an abandoned call.
    bool has_withdrawn_memory() const;
    bool has_abandoned(uint32_t xid) { return abandoned_.size() != 0 && find(abandoned_, xid) != nullptr; }

    // Spends a credit. Null if the next call must wait.
    Exchange* claim();
    void on_reply(Receive& receive, const Header& header);
    // At the final event: completes the calls that are settled, and returns the others to the Conn.
    void shut_down();

    // For an Exchange.
    void refund(Exchange& unsent);
    void keep_abandoned(Exchange& exchange);
    void retire(Exchange& exchange);

    // An Exchange with chunks lines up while they are revoked. With RP_RPC_IN_ORDER those behind it wait, chunks or
    // not.
    bool must_wait_to_finish() const { return keeps_order_ && !replied_.empty(); }
    void line_up_to_finish(Exchange& exchange) { replied_.push_back(exchange); }
    void finish_in_turn(Exchange& exchange);

private:
    RP_SIDE_PATH Exchange* grow();
    Exchange* match(const Receive& receive, const Header& header);
    RP_SIDE_PATH Exchange* match_among_several(const Receive& receive, const Header& header);
    RP_SIDE_PATH void watch_for_stall();
    bool is_worth_replacing() const;
    void look_for_stall();

    Link& link_;
    const bool keeps_order_;
    uint32_t limit_ = 0;
    uint32_t grant_ = 1;
    uint32_t credits_spent_ = 0;
    uint64_t replies_received_ = 0;   // matched or not, as the peer counts them
    uint64_t confirmed_ = UINT64_MAX; // by a relay
    bool has_had_reply_ = false;
    bool gives_receipts_ = false;
    uint32_t exchanges_ = 0;
    LightList<Exchange> idle_;
    LightList<Exchange> active_; // oldest first
    List<Exchange, TurnTag> replied_;
    Tree<Exchange, &Exchange::xid> abandoned_;

    // While calls wait for a credit.
    uint64_t stalled_since_ns_ = RP_FOREVER;
    uint64_t replies_at_stall_ = 0;
    Timer stall_timer_;
};

} // namespace rp::rpc
