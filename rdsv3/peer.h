// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The connection to one other node, which outlives its links: when to dial, whom to accept, when to give up.
//
//   from               on                                   to
//   idle               something to deliver                 connecting, with a link that we dial
//   idle, pausing      a request                            connecting, with a link that answers it
//   connecting         a request that wins against ours     connecting, likewise
//   connecting         the end of the handshake             up
//   connecting, up     the loss of the link, or a reset     pausing
//   pausing            the end of the pause                 idle
//   any but up         finding that its address is ours     local, for good: datagrams need no link
//
// When requests cross, the native node with the lower address keeps its own; towards Linux and illumos, which have no
// such rule, we always yield. A request never displaces a link that is up. It makes us ping the peer, which has
// timeout_ns to show that it has not left the link.
//
// Otherwise silence never ends a link: the core tells a dead peer from a slow one. A peer is stalled from the loss of a
// link, or from timeout_ns without an acknowledgement, until its next acknowledgement. That only sets its datagrams
// apart in their sockets. They are abandoned when there has been no link for give_up_ns, or sooner if the peer is
// unreachable (nobody answered the last attempt) and others need the room.
#pragma once

#include "core/util/address.h"
#include "core/util/callbacks.h"
#include "rdmaport/dial.h"
#include "rdsv3/inbox.h"
#include "rdsv3/outbox.h"

namespace rp::rds {

// An address and a CM port, in an order that every node agrees on.
struct NodeName {
    rp_addr addr;

    friend bool operator<(const NodeName& left, const NodeName& right)
    {
        const int hosts = compare_hosts(left.addr, right.addr);
        return hosts != 0 ? hosts < 0 : left.addr.port < right.addr.port;
    }
};

// For the lists of the node.
using Awake = AutoHook<struct AwakeTag>;
using Changed = AutoHook<struct ChangedTag>;
using Idle = AutoHook<struct IdleTag>;
using Silent = AutoHook<struct SilentTag>;
using Unreachable = AutoHook<struct UnreachableTag>;

class Peer : public TreeHook<>, public Awake, public Changed, public Idle, public Silent, public Unreachable, Pinned {
    NodeName name_;

public:
    using Index = Tree<Peer, &Peer::name_>;

    // A `local` of family 0 is left to the route.
    Peer(Node& node, const rp_addr& remote, const rp_addr& local, uint8_t tos);
    ~Peer();

    Node& node() const { return node_; }
    const rp_addr& remote() const { return name_.addr; }
    const rp_addr& local() const { return local_; }
    bool has_local() const { return local_.family != 0; }
    uint8_t tos() const { return tos_; }
    Inbox& inbox() { return inbox_; }
    Outbox& outbox() { return outbox_; }
    const Link* link() const { return link_; }
    bool is_local() const { return state_ == State::local; }
    bool is_idle() const { return link_ == nullptr && outbox_.is_empty() && holds_ == 0; }
    // It has a link that has carried no datagram, and none is waiting.
    bool is_silent() const
    {
        return link_ != nullptr && !inbox_.has_history() && !outbox_.has_history() && outbox_.is_empty() && holds_ == 0;
    }
    bool is_unreachable() const { return Unreachable::is_linked(); }
    bool is_congested(uint16_t port) const;
    void describe(rp_rds_peer_info& info) const;

    // In between, a node that gives up no peer does not forget this one.
    void hold();
    void release();
    // For a peer that has no local address yet.
    void pin_local(const rp_addr& local);
    // A failure rejects the request.
    [[nodiscard]] rp_status take_request(rp_dial* request, const Handshake& theirs);
    void reset(rp_status why);
    void on_local_congestion(uint16_t port, bool is_congested);

    // Has the node call `serve` once the sockets have had their turn, so that one batch takes all they send.
    void wake();
    void serve();
    // For a blocking call, which has no batch to wait for.
    void send_now();
    void retry_later();

    // The dial may know its provider now, and once resolved knows its local address.
    void on_link_addressed(const rp_dial* dial, bool is_resolved);
    void on_link_up();
    [[nodiscard]] rp_status on_frame(const Header& header, ConstBytes payload);
    void on_link_lost(rp_status why);
    // Something waits for one of the peer's ports.
    RP_SIDE_PATH void await_recovery();
    RP_SIDE_PATH void on_ports_recovered(uint64_t ports);
    // A datagram got through, one way or the other.
    void on_progress() { pause_ns_ = 0; }
    void on_acknowledged();
    // With no link up. Abandons what is queued. `reason` is for the log.
    void give_up(const char* reason);

private:
    enum class State : uint8_t { idle, pausing, connecting, up, local };
    // What the peer has done since `stall_` was started.
    enum class Heard : uint8_t { nothing, ack, request };

    bool is_up() const { return state_ == State::up; }
    void set_local(const rp_addr& local);
    bool make_link();
    void drop_link(rp_status why);
    void on_retry_due();
    void serve_link();
    void serve_full_inbox();
    void await_link();
    void watch(Heard heard);
    void on_patience_over();
    void on_stall_check();
    void on_probe_due();
    void on_give_up();

    Node& node_;
    rp_addr local_{};
    uint8_t tos_;
    State state_ = State::idle;
    Link* link_ = nullptr; // while connecting or up
    uint32_t holds_ = 0;
    Inbox inbox_;
    Outbox outbox_;

    Timer retry_;
    uint64_t pause_ns_ = 0; // the bound of the next pause; 0 after progress
    Timer patience_;
    bool is_patient_ = false; // that timer runs
    PeerTimeout stall_;
    Heard heard_ = Heard::nothing;
    PeerTimeout probe_;
    PeerTimeout give_up_;
    uint64_t gone_until_ns_ = 0; // having just given up, we soon do so again

    rp_status error_ = RP_OK;
    uint16_t version_ = 0;
    const char* provider_ = nullptr;
    uint64_t connects_ = 0;
};

} // namespace rp::rds
