// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a node has to say to one peer: datagrams until they are acknowledged, congestion maps and ack frames.
//
// A datagram gets its sequence number as it leaves, and moves from `unsent_` to `unacked_` with its last fragment.
// After a reconnect:
//   To Linux and illumos, what was unacknowledged goes again under its old number, flagged, and they drop duplicates.
//   A native peer's first frame says exactly what it has. The rest goes under new numbers, so datagrams for its
//   congested ports can be parked while others pass. That is what lets such a peer shed load without losing any.
#pragma once

#include "core/util/assert.h"
#include "rdsv3/datagram.h"
#include "rdsv3/wire.h"

namespace rp::rds {

class Link;
class Node;
class Peer;

class Outbox : Pinned {
public:
    Outbox(Node& node, Peer& peer) : node_{node}, peer_{peer} {}

    Peer& peer() const { return peer_; }
    bool is_empty() const { return !expects_answer() && parked_.empty(); }
    bool expects_answer() const { return !unsent_.empty() || !unacked_.empty() || current_ != nullptr; }
    // The datagram that was to ask for an ack has been cancelled, parked or refused, so a ping must.
    bool lacks_ack_request() const
    {
        return needs_ack_request_ && unsent_.empty() && !is_mid_message_ && !unacked_.empty();
    }
    // Patient datagrams have left without asking for one, in the hope that an answer brings it.
    bool has_unrequested() const { return unrequested_bytes_ != 0 && !unacked_.empty(); }
    void request_ack() { needs_ack_request_ = has_unrequested(); }
    bool has_history() const { return sent_ != 0; }
    bool is_stalled() const { return is_stalled_; }
    // What its datagrams count for in their sockets' send buffers.
    uint64_t charged_bytes() const { return charged_bytes_; }
    void describe(rp_rds_peer_info& info) const;

    // The caller wakes the peer.
    void push(Outgoing& datagram);
    // An empty datagram of the node's own. False if too many are waiting.
    RP_SIDE_PATH bool push_empty(uint16_t source_port, uint16_t port);
    void cancel(Outgoing& datagram);
    // With no link. Gives up on everything.
    void discard(rp_status why);
    RP_SIDE_PATH void set_stalled(bool is_stalled);

    void set_ack(uint64_t sequence) { ack_ = sequence; }
    void require_ack() { is_ack_due_ = true; }
    void require_map() { is_map_due_ = true; }
    // True if that settled anything.
    bool on_ack(uint64_t ack);

    void on_link_up(bool is_native, uint64_t last_received);
    // With each congestion map from the peer, whose header had `ack`.
    [[nodiscard]] rp_status on_map(Link& link, uint64_t ack);
    void on_link_lost(rp_status why);
    void unpark();

    void pump(Link& link);
    // For a peer that is this very node.
    void deliver_locally();

private:
    bool start_message(Link& link);
    void start_map();
    bool start_datagram(Link& link);
    void number(Outgoing& datagram);
    void send_fragment(Link& link);
    void park(Outgoing& datagram);
    void move(Outgoing& datagram, Outgoing::Queue* to, bool at_front = false);
    void retire(Outgoing& datagram, rp_status outcome);
    void detach(Outgoing& datagram, rp_status outcome);

    Node& node_;
    Peer& peer_;
    Outgoing::Queue unsent_;
    Outgoing::Queue unacked_;
    Outgoing::Queue parked_;
    uint32_t own_datagrams_ = 0; // those without a socket
    uint64_t charged_bytes_ = 0;
    bool is_stalled_ = false;

    // The message being cut into fragments: `current_`, or a congestion map.
    bool is_mid_message_ = false;
    Outgoing* current_ = nullptr;
    Header header_;
    ConstBytes rest_;
    uint32_t fence_ = 0;

    uint64_t next_sequence_ = 1;
    uint64_t ack_ = 0;
    uint64_t unrequested_bytes_ = 0; // charge sent since an ack was last asked for
    bool needs_ack_request_ = false; // and not all of that was patient
    bool is_ack_due_ = false;
    bool is_map_due_ = false;
    bool awaits_first_map_ = false;

    uint64_t sent_ = 0;
    uint64_t retransmitted_ = 0;
};

} // namespace rp::rds
