// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What one peer has said: joins fragments, drops duplicates, and hands datagrams to sockets.
//
// Only what a socket has taken is acknowledged. When one is past overflow_bytes, a native peer loses its link, and
// parks that port's datagrams. Any other would send them again at once, so its frames stay in their receives until the
// port recovers, and the device holds back the rest. That would also hold back the acks and maps for which the socket's
// reader may be waiting. So if we need those, the peer's datagrams are skipped, and a new link fetches them later.
#pragma once

#include "rdsv3/datagram.h"
#include "rdsv3/reorder.h"
#include "rdsv3/wire.h"

namespace rp::rds {

class Link;
class Node;
class Peer;

class Inbox : Pinned {
public:
    enum class Flow : uint8_t { open, holding, skipping };

    Inbox(Node& node, Peer& peer);

    uint64_t last_sequence() const { return last_sequence_; }
    bool has_history() const { return received_ != 0; }
    void describe(rp_rds_peer_info& info) const;
    Flow flow() const { return flow_; }
    void set_flow(Flow flow) { flow_ = flow; }
    // Unless the flow is open.
    uint16_t full_port() const { return full_port_; }

    // RP_E_AGAIN: keep the frame, and give it again once the flow has changed.
    // Another failure must end the link. The message is then not acknowledged, and so comes again.
    [[nodiscard]] rp_status take_frame(Link& link, const Header& header, ConstBytes payload);
    // From a socket of this node. RP_E_CONGESTED if the destination can hold no more.
    [[nodiscard]] rp_status take_local(Outgoing& datagram);
    void on_probe_sent() { reorder_.on_probe_sent(); }
    // Forgets a message that is partly here, and those that wait for others.
    void on_link_lost();

private:
    bool is_map() const { return first_.flags == flag_congestion_map; }
    bool must_hold(const Header& header);
    void report_overflow(uint16_t port);
    rp_status begin_message(const Header& header);
    rp_status end_datagram(Link& link, Incoming& datagram);
    void drop_duplicate(Incoming& datagram);
    void acknowledge(uint64_t sequence);
    rp_status accept(Link& link, const Arrival& arrival);
    rp_status defer(Link& link, const Arrival& arrival);
    rp_status accept_deferred();
    void on_silence();
    rp_status deliver(Incoming& datagram, uint16_t port);
    Incoming* make(uint32_t bytes, uint16_t source_port);

    Node& node_;
    Peer& peer_;
    Flow flow_ = Flow::open;
    uint16_t full_port_ = 0;
    Header first_;         // of the message being joined
    uint32_t missing_ = 0; // bytes of it; 0 between messages
    Incoming* partial_ = nullptr;
    uint64_t last_sequence_ = 0;
    uint64_t acknowledged_ = 0; // on this link
    Reorder reorder_;
    Link* deferring_link_ = nullptr; // while datagrams wait there
    uint64_t received_ = 0;
    uint64_t duplicates_ = 0;
};

} // namespace rp::rds
