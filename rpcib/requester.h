// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The calling side of a link: credits, and the matching of replies.
//
// Invariants: calls on the wire never exceed the latest grant, which starts at one. A call that we gave up on keeps
//   its credit until its reply arrives. Each Exchange brought a receive with it, and is reused only once that is
//   posted again.
#pragma once

#include "rpcib/exchange.h"

namespace rp::rpc {

class Requester : Pinned {
public:
    explicit Requester(Link& link) : link_{link} {}

    void set_limit(uint32_t credits) { limit_ = credits; }
    uint32_t limit() const { return limit_; }
    uint32_t grant() const { return grant_; }
    bool is_owed() const { return credits_spent_ != 0; }
    bool has_had_reply() const { return has_had_reply_; }
    bool has_abandoned(uint32_t xid) { return abandoned_.size() != 0 && find(abandoned_, xid) != nullptr; }

    // Spends a credit. Null if the next call must wait.
    Exchange* claim();
    void on_reply(Receive& receive, const Header& header);
    // At the final event: completes the calls that are settled, and returns the others to the Conn.
    void shut_down();

    // For an Exchange.
    void refund() { --credits_spent_; }
    void keep_abandoned(Exchange& exchange) { abandoned_.insert(exchange); }
    void retire(Exchange& exchange);

private:
    RP_SIDE_PATH Exchange* grow();
    Exchange* match(uint32_t xid);

    Link& link_;
    uint32_t limit_ = 0;
    uint32_t grant_ = 1;
    uint32_t credits_spent_ = 0;
    bool has_had_reply_ = false;
    uint32_t exchanges_ = 0;
    LightList<Exchange> idle_;
    LightList<Exchange> active_; // oldest first
    Tree<Exchange, &Exchange::xid> abandoned_;
};

} // namespace rp::rpc
