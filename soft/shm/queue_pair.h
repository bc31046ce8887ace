// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A queue pair: RC, UC or UD. A host derives from it, and supplies the memory, the keys and the receives.
//
// As requester (requester.cc) it sends work in order, and completes it in order as the responder acknowledges it. A NAK
// that is worth another try takes it back to that request. As responder (responder.cc) it takes only the packet that
// it expects, so after a NAK it drops all until the requester has come back. Nothing is ever lost on a link, so there
// is no timeout: a peer that is stopped is waited for. datagram.cc has both ways for UD.
//
// As in InfiniBand, a Read is served at some time after its turn, so it may see what later requests do unless they are
// fenced. Any fault of an RC queue pair puts both ends in the error state.
#pragma once

#include "soft/shm/node.h"

namespace rp::shm {

enum class Op : uint8_t { send, write, read, fetch_add, compare_swap }; // as in Kind

enum class Access : uint8_t { read, write, atomic };

// A request of the send queue.
struct Work {
    // The host's, from QueuePair::claim to post.
    void* tag; // names its memory and its completion
    Op op;
    uint8_t flags; // solicited, with_immediate, with_invalidate
    bool is_fenced;
    uint32_t bytes; // 8 for an atomic
    uint32_t key;   // remote, or to invalidate
    uint32_t immediate;
    uint64_t remote_addr;
    Operands operands;
    // Results.
    Fault fault;
    bool is_remote_fault;  // the responder found it
    uint32_t expected_psn; // with wrong_psn

    // The queue pair's.
    enum class Stage : uint8_t { fresh, sent, done } stage;
    bool must_stage;
    uint32_t psn;
    uint32_t fetched; // bytes of a Read
};

// Where a datagram goes. A GID that is a mapped IPv4 address gives an IPv4 header, as on RoCE v2.
struct Destination {
    uint32_t qp_number; // or multicast_number
    uint32_t qkey;
    Gid source, gid;
    uint32_t flow_label;
    uint8_t traffic_class;
    uint8_t hop_limit;
};

struct Receive {
    void* tag;
    uint32_t bytes; // of room; a datagram's first route_header_bytes take its header
};

class QueuePair : public Addressee {
public:
    enum class Type : uint8_t { rc, uc, ud };
    enum class State : uint8_t { reset, init, rtr, rts, error };
    enum class Route : uint8_t {
        link, // the usual way
        done, // the host has done it, or has set its fault. Its completion keeps its place in the order
        hold, // ask again, at the next completion or transmit()
    };

    // The host sets these, at the latest before the state that needs them.
    struct Attributes {
        // For RTR.
        uint32_t peer_number = 0;
        uint32_t receive_psn = 0;
        uint32_t qkey = 0;
        uint8_t responder_resources = 1;
        uint8_t rnr_pause = 0;     // in InfiniBand's encoding
        bool acks_at_once = false; // before `on_received`, for a host whose program may then end at any moment
        // For RTS.
        uint32_t send_psn = 0;
        uint8_t initiator_depth = 1;
        uint8_t rnr_retries = 0;  // 7: without end
        uint64_t patience_ns = 0; // with a peer that does not take our packets: the timeout, times the attempts
    };

    QueuePair(Node& owner, Type type) : Addressee{owner}, type_{type} {}
    // Takes a number, and room for `send_depth` requests.
    [[nodiscard]] int create(uint32_t send_depth);

    // The host checks that the change is legal. `reset` forgets all work, with no callback. `error` flushes it.
    // The host sets one of the two before it destroys the queue pair.
    void set_state(State state);
    State state() const { return state_; }
    Type type() const { return type_; }
    // From now until a reset it speaks and listens on this link alone. Otherwise it dials its peer's number, and
    // believes any node that says it has that number.
    void pin(Link& link);
    // The requester's, or null.
    Link* link() const { return requester_.link(); }

    // The next entry of the send queue, zeroed; null if that is full. Fill it in, post it, and transmit.
    Work* claim();
    void post() { ++tail_; }
    // In the error state it flushes. Then call Node::flush.
    void transmit();
    // Requests that were posted before the one that `route` is asked about, and have not completed.
    uint32_t earlier_requests() const { return next_ - head_; }
    uint32_t outstanding() const { return tail_ - head_; }

    // Whether the peer may be copying memory that it was lent under this key.
    bool lends(uint32_t key) const;
    // Call it when a key ends. A copy that is under way is discarded, and its Read is checked again.
    void withdraw_loans(uint32_t key);

    Attributes attributes;

protected:
    ~QueuePair() = default;

private:
    // What the host supplies. The two `locate`s add as much of the range to `extents` as that takes; it is not empty.
    // A request's memory or a receive's.
    virtual Fault locate_local(void* tag, Access access, uint32_t offset, uint32_t bytes, Extents& extents) = 0;
    // What the peer's request names: `request.bytes` at `request.addr` under `request.key`. It checks all of that.
    virtual Fault locate_remote(const Packet& request, Access access, uint32_t offset, uint32_t bytes,
                                Extents& extents) = 0;
    virtual Fault invalidate(uint32_t key) = 0;
    virtual Fault flush_memory(const Packet&, const Operands&) { return Fault::malformed; }
    // Takes the next receive off its queue. False if there is none.
    virtual bool take_receive(Receive& receive) = 0;
    // Asked once a request's turn has come and its fence is clear.
    virtual Route route(Work&) { return Route::link; }
    virtual void locate_destination(const Work& work, Destination& destination) = 0;

    // Once for each request, in order.
    virtual void on_completed(const Work& work) = 0;
    // Once for each receive that was taken. `message` has kind, flags, bytes, key, immediate and from.
    virtual void on_received(const Receive& receive, const Packet& message, Fault fault) = 0;
    // It has refused or dropped a message of the peer's. With RC a NAK has gone, and if that is fatal `on_error` comes.
    virtual void on_refused(const Packet&, Fault) {}
    // UC or UD has dropped a request, since no node has that number. Not if the last one to that number found a node.
    virtual void on_unreachable(uint32_t /*number*/) {}
    // It has gone to the error state by itself, and has completed what it held. The host flushes the receive queue.
    virtual void on_error(Fault fault, bool as_responder) = 0;
    // `lends` may have a new answer.
    virtual void on_loan_ended() {}

    template <void (QueuePair::*room)(), void (QueuePair::*ended)()>
    struct Half final : LinkUser {
        explicit Half(QueuePair& pair) : owner{pair} {}
        void on_room() override { (owner.*room)(); }
        void on_link_ended() override { (owner.*ended)(); }
        QueuePair& owner;
    };

    // A Read that is being served.
    struct Answer {
        Packet request;
        uint32_t sent;
        bool is_lent;
        bool must_stage;
    };

    // queue_pair.cc
    void on_packet(Link& link, const Packet& packet, Payload& payload) override;
    void fail(Fault fault, bool as_responder);
    void stop();
    void flush_work();
    template <class Locate>
    Fault place(Payload& payload, uint32_t offset, bool ends_write, bool& must_resend, Locate locate);
    static uint32_t packet_bytes(uint32_t left, bool lends);

    // requester.cc
    Work& at(uint32_t index) const { return queue_[index & queue_mask_]; }
    bool start(Work& work);
    bool send_request(Work& work);
    Packet header_of(const Work& work);
    void give_up(Work& work, Fault fault, bool is_remote);
    void retire();
    void on_response(const Packet& packet, Payload& payload);
    void on_ack(uint32_t next_psn);
    void on_nak(const Packet& nak);
    void retry(Work& work, const Packet& nak);
    void on_answer(const Packet& packet, Payload& payload);
    Work* find_sent(uint32_t psn) const;
    void on_requester_link_ended();
    void miss_peer();
    void give_up_on_peer();

    // responder.cc
    Fault admit(const Link& link, const Packet& packet) const;
    void on_request(Link& link, const Packet& packet, Payload& payload);
    Fault take_message(const Packet& packet, Payload& payload);
    Fault take_read(const Packet& packet, const Payload& payload);
    Fault take_atomic(const Packet& packet, const Payload& payload);
    void accept_message();
    void refuse(const Packet& request, Fault fault);
    void end_receive(Fault fault);
    void serve_reads();
    bool serve(Answer& answer);
    void forget(Answer& answer);
    void on_release(const Packet& packet);
    Packet response(Kind kind, uint32_t psn);
    void send_ack() override;
    void on_responder_link_ended() { answer_count_ = 0; }

    // datagram.cc
    bool send_datagram(Work& work);
    void on_stall();
    void on_datagram(const Packet& packet, Payload& payload);

    const Type type_;
    State state_ = State::reset;
    bool is_pinned_ = false;

    Half<&QueuePair::transmit, &QueuePair::on_requester_link_ended> requester_{*this};
    std::unique_ptr<Work[]> queue_;
    uint32_t queue_mask_ = 0, depth_ = 0;
    // These count on, and wrap: head_ <= acked_ <= next_ <= tail_.
    uint32_t head_ = 0, acked_ = 0, next_ = 0, tail_ = 0;
    uint32_t sent_ = 0; // of the request at `next_`: bytes, or copies of a datagram
    uint32_t next_psn_ = 0;
    uint32_t reached_ = 0; // the last number for which a link was found
    uint32_t reads_ = 0;   // and atomics, in flight
    uint8_t attempt_ = 0;
    uint8_t rnr_retries_ = 0;      // of the request at `acked_`
    uint64_t silent_since_ns_ = 0; // likewise; 0 if it has met no silence
    Fault silence_ = Fault::none;  // the last that it has met
    Alarm pause_{node.fabric.poller, method<&QueuePair::transmit>, this};
    Alarm last_wait_{node.fabric.poller, method<&QueuePair::give_up_on_peer>, this};
    Alarm stall_{node.fabric.poller, method<&QueuePair::on_stall>, this}; // runs while a datagram waits for room

    Half<&QueuePair::serve_reads, &QueuePair::on_responder_link_ended> responder_{*this};
    uint32_t expected_psn_ = 0;
    uint32_t placed_ = 0; // bytes of the message
    Packet message_{};    // its first packet
    bool has_receive_ = false;
    Receive receive_{};
    std::unique_ptr<Answer[]> answers_; // made at the first Read
    uint32_t answer_count_ = 0, answer_room_ = 0;
};

// Copies all of a payload to the memory that `locate(offset, bytes, extents)` finds.
template <class Locate>
Fault QueuePair::place(Payload& payload, uint32_t offset, bool ends_write, bool& must_resend, Locate locate)
{
    while (payload.left() != 0 && !must_resend) {
        Extents extents;
        if (const Fault fault = locate(offset, payload.left(), extents); fault != Fault::none)
            return fault;
        offset += extents.bytes();
        const bool is_last = ends_write && extents.bytes() == payload.left();
        must_resend = !(is_last ? payload.read_last(extents) : payload.read(extents));
    }
    return Fault::none;
}

} // namespace rp::shm
