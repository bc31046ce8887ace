// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A port of a node, with its two buffers.
//
// The port is congested from when the receive buffer is over its limit until it is under half.
#pragma once

#include "rdsv3/datagram.h"
#include "rdsv3/rdma.h"

struct rp_rds_socket {};

namespace rp::rds {

class Node;
struct Ready;
struct Watching;

// A blocking call, which the socket prods at each of its events.
struct Sleeper : ListHook<> {
    void (*prod)(Sleeper& sleeper, bool is_closed);
};

class Socket : public rp_rds_socket, public TreeHook<>, public ListHook<Ready>, public ListHook<Watching>, Pinned {
    uint16_t port_;

public:
    using Index = Tree<Socket, &Socket::port_>;

    // `options` has no defaults left in it.
    Socket(Node& node, const rp_rds_socket_options& options);
    ~Socket();

    Node& node() const { return node_; }
    uint16_t port() const { return port_; }
    uint32_t send_limit() const { return options_.send_bytes; }
    bool is_drained() const { return sent_.empty(); }
    bool is_monitoring() const { return (options_.flags & RP_RDS_MONITOR_CONGESTION) != 0; }
    List<Region, Socket>& regions() { return regions_; }
    List<Sleeper>& sleepers() { return sleepers_; }
    rp_rds_socket_info describe() const;

    [[nodiscard]] rp_status send(const rp_rds_message& message);
    void cancel(const rp_addr* node, uint32_t port);
    void uncharge(Outgoing& datagram);
    void on_abandoned();

    [[nodiscard]] rp_status receive(Bytes buffer, uint32_t flags, rp_rds_datagram* wanted);
    bool is_overflowing() const { return unread_bytes_ > uint64_t{options_.receive_bytes} + options_.overflow_bytes; }
    void push(Incoming& datagram);
    void on_overflow() { ++overflowed_; }

    // True if it still waits for other ports.
    bool on_ports_recovered(uint64_t ports);
    // Calls the user, who may close the socket.
    void dispatch();

private:
    rp_status admit(const rp_rds_message& message, Peer*& peer);
    void raise(uint32_t events);
    void set_congested(bool is_congested);

    Node& node_;
    rp_rds_socket_options options_;
    List<Outgoing, Socket> sent_;
    List<Incoming> unread_;
    List<Region, Socket> regions_;
    List<Sleeper> sleepers_;
    uint64_t sent_bytes_ = 0;
    uint64_t unread_bytes_ = 0;
    bool is_congested_ = false;
    bool wants_room_ = false;
    uint32_t events_ = 0;
    uint64_t awaited_ports_ = 0;
    uint64_t recovered_ports_ = 0;
    uint64_t overflowed_ = 0;
    uint64_t abandoned_ = 0;
};

} // namespace rp::rds
