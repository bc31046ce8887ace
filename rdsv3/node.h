// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RDSv3, on the public API. A Node is a listener, its Sockets, and one Peer for each other node.
//
//   Socket -> Outbox -> Link -> the wire -> Link -> Inbox -> Socket      (a Peer is an Outbox, an Inbox and a Link)
//
// A send copies its datagram into the peer's Outbox, where it stays, charged to its socket, until it is acknowledged.
// The Outbox cuts it into frames of 4 KiB, each one Send on the Link. The other side's Inbox joins them and queues the
// datagram on its socket, and only then acknowledges it. When a Link fails, the Peer makes another (peer.h has its
// states), and the Outbox sends the rest again. wire.h has the bytes, and rdma.h the RDMA Reads and Writes that a
// datagram can bring.
//
// Who runs it: a node stays on one loop for life. Nothing sleeps, and steady traffic allocates nothing. API calls and
//   completions only queue work for Node::run, which calls the user and then lets each peer send, so that a turn's
//   replies and acknowledgements leave together. The user is called from nowhere else, so any object may be closed from
//   any callback. Only a blocking send, which has no turn to share, posts its frames itself.
// Who owns what: the node owns its sockets and peers, and the Pool from which datagrams come. A Link owns itself. A
//   closed node stays until its links have drained and every RDMA operation has been reported.
// Bad input: a malformed frame ends that link. What a peer can make us hold is bounded by the window, one message,
//   the limits of the sockets, and that of reorder.cc.
#pragma once

#include "core/util/hold.h"
#include "rdsv3/congestion.h"
#include "rdsv3/counters.h"
#include "rdsv3/peer.h"
#include "rdsv3/pool.h"
#include "rdsv3/socket.h"

struct rp_rds_node {};

namespace rp::rds {

class Node : public rp_rds_node, Pinned {
public:
    // A node that does not listen is of use only to its own sockets.
    [[nodiscard]] static rp_status make(rp_loop* loop, const rp_rds_node_options* given, rp_rds_node*& node,
                                        bool listens = true);
    Node(rp_loop* loop, const rp_rds_node_options& options);
    ~Node() { hold_.closed(has_lost_datagrams_); }
    void close();
    bool is_closed() const { return is_closed_; }
    // For rp_loop_destroy to report.
    void note_loss() { has_lost_datagrams_ = true; }

    rp_loop* loop() const { return loop_; }
    Counters counters() const { return counters_; }
    const rp_rds_node_options& options() const { return options_; }
    Pool& pool() { return pool_; }
    // What waits in the Reorder of every peer.
    size_t& overtaking_bytes() { return overtaking_bytes_; }
    const CongestionMap& congestion() const { return congestion_; }
    rp_rds_node_info describe() const;
    bool listens() const { return listener_ != nullptr; }
    const Socket::Index& sockets() const { return sockets_; }
    const Peer::Index& peers() const { return peers_; }

    [[nodiscard]] rp_status open_socket(const rp_rds_socket_options* given, rp_rds_socket*& socket);
    Socket* find_socket(uint16_t port) { return find(sockets_, port); }
    void forget(Socket& socket) { erase(sockets_, socket); }
    RP_SIDE_PATH void flip_congestion(uint16_t port);
    void watch_congestion(Socket& socket);
    void on_ports_recovered(uint64_t ports);

    // Finds or makes it. A `local` of family 0 means any.
    [[nodiscard]] rp_status peer_for(const rp_addr& remote, const rp_addr& local, uint8_t tos, Peer*& peer);
    const Peer* peer_after(const rp_rds_peer_info* previous) const;
    void reset(const rp_addr* remote);
    void add_unreachable(Peer& peer);
    bool has_unreachable_peer() const { return !unreachable_peers_.empty(); }
    void add_link() { ++links_; }
    void remove_link();
    void trim_if_unlinked();
    // A link has failed for want of memory or of the device's resources.
    void on_shortage(rp_status status);

    // These queue work for `run`.
    void wake(Socket& socket);
    void wake(Peer& peer);
    void report(Peer& peer);
    void notify(Notifier& notifier);

private:
    rp_status listen();
    rp_status on_listener_event(const rp_dial_event* event);
    rp_status take_request(const rp_dial_event& request);
    rp_status pick_port(uint32_t& port);
    RP_SIDE_PATH rp_status check_route(const rp_addr& remote, const rp_addr& local) const;
    RP_SIDE_PATH rp_status add_peer(const rp_addr& remote, const rp_addr& local, uint8_t tos, Peer*& peer);
    bool make_room_for_peer();
    bool evict_silent_peer();
    void remove_peer(Peer& peer);

    void schedule();
    void run();
    void call_user();
    void serve_peers();

    rp_loop* loop_;
    const Counters counters_{loop_};
    LoopHold hold_;
    rp_rds_node_options options_;
    Pool pool_;
    size_t overtaking_bytes_ = 0;
    CongestionMap congestion_;
    rp_listener* listener_ = nullptr;

    Socket::Index sockets_;
    uint32_t port_cursor_ = 0;
    List<Socket, Ready> ready_sockets_;
    LightList<Socket, Watching> watchers_;
    Peer::Index peers_;
    LightList<Peer, Awake> awake_peers_;
    LightList<Peer, Changed> changed_peers_;
    LightList<Peer, Idle> idle_peers_;     // in the order in which they are forgotten, when max_peers demands it
    LightList<Peer, Silent> silent_peers_; // likewise
    LightList<Peer, Unreachable> unreachable_peers_; // likewise
    List<Notifier, Notifier> notifiers_;
    uint32_t links_ = 0;

    Task task_;
    bool is_scheduled_ = false;
    bool is_closed_ = false;
    bool has_lost_datagrams_ = false;
};

} // namespace rp::rds
