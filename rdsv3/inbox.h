// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What one peer has said: joins fragments, drops duplicates, and hands datagrams to sockets.
#pragma once

#include "rdsv3/datagram.h"
#include "rdsv3/wire.h"

namespace rp::rds {

class Link;
class Node;
class Peer;

class Inbox : Pinned {
public:
    Inbox(Node& node, Peer& peer) : node_{node}, peer_{peer} {}

    uint64_t last_sequence() const { return last_sequence_; }
    bool has_history() const { return received_ != 0; }
    void describe(rp_rds_peer_info& info) const;

    // A failure must end the link. The message is then not acknowledged, and so comes again.
    [[nodiscard]] rp_status take_frame(Link& link, const Header& header, ConstBytes payload);
    // From a socket of this node. RP_E_CONGESTED if the destination can hold no more.
    [[nodiscard]] rp_status take_local(Outgoing& datagram);
    // Forgets a message that is partly here.
    void on_link_lost();

private:
    bool is_map() const { return first_.flags == flag_congestion_map; }
    rp_status begin_message(const Header& header);
    rp_status end_datagram(Link& link, Incoming& datagram);
    rp_status deliver(Incoming& datagram, uint16_t port);
    Incoming* make(uint32_t bytes, uint16_t source_port);

    Node& node_;
    Peer& peer_;
    Header first_;         // of the message being joined
    uint32_t missing_ = 0; // bytes of it; 0 between messages
    Incoming* partial_ = nullptr;
    uint64_t last_sequence_ = 0;
    uint64_t received_ = 0;
    uint64_t duplicates_ = 0;
};

} // namespace rp::rds
