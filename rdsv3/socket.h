// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A port of a node, with its two buffers.
//
// The port is congested from when the receive buffer is over its limit until it is under half.
// Datagrams for stalled peers count apart from the rest of the send buffer, so that those peers hold up no other.
// A closed socket stays until the node's next turn, so that a call which follows the close is refused and does no harm.
// A thread in a blocking call holds a reference, which keeps it until the loop has told that thread.
#pragma once

#include "rdsv3/datagram.h"
#include "rdsv3/rdma.h"

#include <atomic>

struct rp_rds_socket {};

namespace rp::rds {

class Node;
struct Ready;
using Watching = AutoHook<struct WatchingTag>;

// A blocking call, which the socket tries again at each of its events.
struct Sleeper : ListHook<> {
    void (*retry)(Sleeper& sleeper, bool is_closed);
};

class Socket : public rp_rds_socket, public TreeHook<>, public ListHook<Ready>, public Watching, Pinned {
    uint16_t port_;

public:
    using Index = Tree<Socket, &Socket::port_>;

    // `options` has no defaults left in it.
    Socket(Node& node, const rp_rds_socket_options& options);
    void close();

    // Any thread.
    rp_loop* loop() const { return loop_; }
    void hold() { references_.fetch_add(1, std::memory_order_relaxed); }
    void release();

    bool is_closed() const { return is_closed_; }
    Node& node() const { return node_; }
    uint16_t port() const { return port_; }
    uint32_t send_limit() const { return options_.send_bytes; }
    bool is_monitoring() const { return (options_.flags & RP_RDS_MONITOR_CONGESTION) != 0; }
    List<Region, Socket>& regions() { return regions_; }
    List<Sleeper>& sleepers() { return sleepers_; }
    rp_rds_socket_info describe() const;

    [[nodiscard]] rp_status send(const rp_rds_message& message, bool is_batched);
    // The steps of a send. RP_E_CONGESTED is followed by RP_RDS_UNCONGESTED.
    [[nodiscard]] rp_status check_congestion(Peer& peer, uint16_t port);
    [[nodiscard]] rp_status attach(Outgoing& datagram, Peer& peer, Region* region, const rp_rds_transfer* transfer);
    void queue(Outgoing& datagram, Peer& peer);
    void cancel(const rp_addr* node, uint32_t port);
    // The datagram whose transfer has this context, if there is one.
    void cancel_transfer(const void* context);
    void uncharge(Outgoing& datagram);
    // A send that was refused might now succeed.
    void offer_room();
    void on_stalled(const Outgoing& datagram, bool is_stalled);
    void on_abandoned(rp_status why);
    // RP_E_AGAIN until the send buffer is empty. Reports a loss once.
    [[nodiscard]] rp_status check_drained();

    // Into `pages`, or without those into `buffer`.
    [[nodiscard]] rp_status receive(Bytes buffer, const rp_pages* pages, uint32_t flags, rp_rds_datagram* wanted);
    bool is_overflowing() const { return unread_bytes_ > uint64_t{options_.receive_bytes} + options_.overflow_bytes; }
    void on_overflow() { ++overflowed_; }
    void push(Incoming& datagram);

    // For a File, which keeps both buffers' books itself, and gets RP_RDS_WRITABLE whenever a datagram is settled.
    void delegate() { is_delegated_ = true; }
    const List<Outgoing, Socket>& sent() const { return sent_; }
    uint64_t sent_bytes() const { return sent_bytes_; }
    // Moves what is unread to the end of `to`, and returns its charge.
    uint64_t hand_over(List<Incoming>& to);
    // Ahead of their event.
    uint64_t take_recovered_ports() { return std::exchange(recovered_ports_, 0); }
    void set_books(uint32_t send_limit, uint32_t receive_limit, uint64_t unread_bytes, bool is_congested);

    // True if it still waits for other ports.
    bool on_ports_recovered(uint64_t ports);
    // Calls the user, who may close the socket.
    void dispatch();

private:
    rp_status admit(const rp_rds_message& message, Peer*& peer);
    RP_SIDE_PATH bool make_room(Peer& peer);
    void raise(uint32_t events);
    void set_congested(bool is_congested);

    rp_loop* const loop_;
    std::atomic<uint32_t> references_{1};
    Node& node_; // until closed
    rp_rds_socket_options options_;
    List<Outgoing, Socket> sent_;
    List<Incoming> unread_;
    List<Region, Socket> regions_;
    List<Sleeper> sleepers_;
    uint64_t sent_bytes_ = 0;
    uint64_t stalled_bytes_ = 0; // of those
    uint64_t unread_bytes_ = 0;
    rp_addr last_sender_{}; // of what was last read or peeked at
    bool is_closed_ = false;
    bool is_delegated_ = false;
    bool is_congested_ = false;
    bool wants_room_ = false;
    uint32_t events_ = 0;
    uint64_t awaited_ports_ = 0;
    uint64_t recovered_ports_ = 0;
    uint64_t overflowed_ = 0;
    uint64_t abandoned_ = 0;
    rp_status unreported_loss_ = RP_OK;
};

} // namespace rp::rds
