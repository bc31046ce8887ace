// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The same-host fabric: InfiniBand's semantics between processes, over shared memory. The `shm` provider (provider/)
// and `rdmaport run` (linux/run) are its two hosts.
//
// A node stands for a card. It owns blocks of queue pair numbers, each a name on the fabric (fabric.h), so whoever
// knows a number can dial its node. That makes a link (link.h), which carries packets (packet.h) for any number of
// queue pairs. A queue pair (queue_pair.h) cuts requests into packets, and as responder checks and places its peer's.
// The host owns the keys, the receives and the completions, and is asked for them. connection.h is the part of
// InfiniBand's connection manager that maps IP addresses and ports to queue pairs.
//
// Who runs it. One thread at a time, of the host's choosing; nothing here locks, blocks or starts a thread. The host
// calls flush() after it has posted. While it is busy it calls poll(), which makes no system call unless a peer sleeps.
// When descriptor() is readable it calls dispatch(), and then polls. Before it sleeps, arm() must have said yes.
// Callbacks come from all of these, and must not destroy anything of the node's.
//
// Who owns what. The node owns its links. Everything else belongs to the host, and ends before the node does.
//
// Bad input. A peer can break its link, and with it the connections to that one node. It cannot speak for another.
// A call that returns an int gives 0 or an errno.
#pragma once

#include "soft/shm/gid.h"
#include "soft/shm/link.h"

#include <memory>

namespace rp::shm {

class Node;
struct OwesAck;

// What has a number on the fabric.
class Addressee : public AutoHook<OwesAck>, Pinned {
public:
    explicit Addressee(Node& owner) : node{owner} {}

    // Numbers have 24 bits, are unique on the fabric, and are not soon reused.
    [[nodiscard]] int take_number();
    uint32_t number() const { return number_; }

    Node& node;

protected:
    ~Addressee();

private:
    friend Node;

    virtual void on_packet(Link& link, const Packet& packet, Payload& payload) = 0;
    // If it is on the node's list for that.
    virtual void send_ack() {}

    uint32_t number_ = 0;
};

// While it is joined, the member gets the datagrams that are sent to the group.
struct Membership : AutoHook<void> {
    void leave() { unlink(); }

    Addressee* member = nullptr;
    uint64_t group = 0;
};

class Node final : LinkSet, Pinned {
public:
    struct Options {
        const char* directory; // of a named fabric, or null
        CopyMode copy_mode;
        bool admits_other_users; // those who may write in the directory
        uint64_t advert;         // for Link::peer_advert at the other ends
    };

    // From RDMAPORT_FABRIC and RDMAPORT_FABRIC_COPY. False if the second makes no sense.
    static bool read_environment(Options& options);

    Node();
    ~Node();
    [[nodiscard]] int open(const Options& options);

    int descriptor() const { return fabric.poller.descriptor(); }
    void dispatch();
    // False if nothing has happened.
    bool poll();
    void flush();
    // Sends the acks that are owed, and flushes. Call it if the next poll may be long in coming.
    void acknowledge();
    // False if it must be polled again first.
    bool arm();
    // For a host whose other threads poll too, now and then. The first stops the bells of so many links. The second
    // arms, or else makes descriptor() readable, so that whoever sleeps on it goes on.
    void wake(uint32_t max_links);
    void hand_over();

    // A UC or UD message has come for a number that was never given out. One for a number that has ended is no mistake.
    void (*on_stray)(const Packet& packet) = nullptr;

    using LinkSet::fabric;
    using LinkSet::totals;

    // The link that we have dialed to the node with this number. ECONNREFUSED if there is no such node.
    [[nodiscard]] int link_to(uint32_t number, Link*& link);
    // An answer that comes soon can carry the ack, so a packet of its own goes only at the next poll.
    void owe_ack(Addressee& addressee);

    // ENOSPC past max_multicast_nodes on the fabric.
    [[nodiscard]] int join(Membership& membership, Addressee& member, const Gid& group);
    // A group's datagrams go to every node that has ever joined a group. ECONNREFUSED if none has this index.
    [[nodiscard]] int link_to_multicast_node(uint32_t index, Link*& link);
    static constexpr uint32_t max_multicast_nodes = 64;

private:
    friend Addressee;
    struct Outlet;
    struct Block;

    int add_block();
    Block* block_of(uint32_t number);
    int find_link(Name name, Link*& link);
    void on_caller(Descriptor* socket) { Link::accept(*this, std::move(*socket)); }
    void on_packet(Link& link, const Packet& packet, Payload& payload) override;
    void send_acks();
    void on_handed_over() {}

    List<Block> blocks_;
    AutoList<Addressee, OwesAck> owing_;
    AutoList<Membership, void> memberships_;
    std::unique_ptr<Outlet> multicast_;
    Alarm handing_over_{fabric.poller, method<&Node::on_handed_over>, this};
};

} // namespace rp::shm
