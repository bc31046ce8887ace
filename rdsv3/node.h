// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RDSv3: a node, which is a listener, its sockets, and one Peer for each other node.
//
//   Socket -> Outbox -> Link -> the wire -> Link -> Inbox -> Socket      (a Peer is an Outbox, an Inbox and a Link)
//
// Context: a node stays on one loop for life. Nothing here sleeps, and steady traffic allocates nothing.
// Invariants: the user is called only from Node::run, when no other code here is under way. So any object may be
//   closed from any callback, and nothing else needs to allow for that.
//   A closed node lingers until its links have drained and every RDMA operation has been reported.
// Bad input: a malformed frame ends that link. What a peer can make us hold is bounded by the window, one message,
//   and the limits of the sockets.
#pragma once

#include "core/util/hold.h"
#include "rdsv3/congestion.h"
#include "rdsv3/peer.h"
#include "rdsv3/pool.h"
#include "rdsv3/socket.h"

struct rp_rds_node {};

namespace rp::rds {

class Node : public rp_rds_node, Pinned {
public:
    [[nodiscard]] static rp_status make(rp_loop* loop, const rp_rds_node_options* given, Node*& node);
    Node(rp_loop* loop, const rp_rds_node_options& options);
    ~Node() { hold_.closed(has_lost_datagrams_); }
    void close();
    bool is_closed() const { return is_closed_; }
    // For rp_loop_destroy to report.
    void note_loss() { has_lost_datagrams_ = true; }

    rp_loop* loop() const { return loop_; }
    const rp_rds_node_options& options() const { return options_; }
    Pool& pool() { return pool_; }
    const CongestionMap& congestion() const { return congestion_; }
    rp_rds_node_info describe() const;

    [[nodiscard]] rp_status open_socket(const rp_rds_socket_options* given, Socket*& socket);
    Socket* find_socket(uint16_t port) { return find(sockets_, port); }
    void forget(Socket& socket);
    RP_SIDE_PATH void flip_congestion(uint16_t port);
    RP_SIDE_PATH void watch_congestion(Socket& socket);
    void on_ports_recovered(uint64_t ports);

    // Finds or makes it. A `local` of family 0 means any.
    [[nodiscard]] rp_status peer_for(const rp_addr& remote, const rp_addr& local, uint8_t tos, Peer*& peer);
    const Peer* peer_after(const rp_rds_peer_info* previous) const;
    void reset(const rp_addr* remote);
    void set_unreachable(Peer& peer, bool is_unreachable);
    bool has_unreachable_peer() const { return !unreachable_peers_.empty(); }
    void add_link() { ++links_; }
    void remove_link();
    RP_SIDE_PATH void trim_if_unlinked();
    // A link has failed for want of memory or of the device's resources.
    RP_SIDE_PATH void on_shortage(rp_status status);

    // These queue work for `run`.
    void wake(Socket& socket);
    void wake(Peer& peer);
    void report(Peer& peer);
    void notify(Notice& notice);

private:
    rp_status listen();
    void listen_again();
    void on_listener_event(const rp_cm_event* event);
    rp_status take_request(const rp_cm_event& request);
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
    LoopHold hold_;
    rp_rds_node_options options_;
    Pool pool_;
    CongestionMap congestion_;
    rp_cm_id* listener_ = nullptr;
    const char* provider_ = nullptr;
    Timer relisten_;

    Socket::Index sockets_;
    uint32_t port_cursor_ = 0;
    List<Socket, Ready> ready_sockets_;
    List<Socket, Watching> watchers_;
    Peer::Index peers_;
    List<Peer, Awake> awake_peers_;
    List<Peer, Changed> changed_peers_;
    List<Peer, Idle> idle_peers_;               // in the order in which they are forgotten, when max_peers demands it
    List<Peer, Silent> silent_peers_;           // likewise
    List<Peer, Unreachable> unreachable_peers_; // likewise
    List<Notice, Notice> notices_;
    uint32_t links_ = 0;

    Task task_;
    bool is_scheduled_ = false;
    bool is_closed_ = false;
    bool has_lost_datagrams_ = false;
};

} // namespace rp::rds
