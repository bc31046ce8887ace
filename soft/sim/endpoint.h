// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A listener or one end of a connection, with its queue pair and keys.
// connection.cc has its handshake and its end, requester.cc and responder.cc its traffic, datagram.cc what UD adds.
#pragma once

#include "soft/sim/queues.h"

namespace rp::sim {

struct Nic;

constexpr uint32_t datagram_qkey = 0x01234567; // that of the UDP port space

// The state of an os_region.
struct Key {
    uint32_t value = 0; // an index, and eight bits that change with each use
    bool is_valid = false;
    const char* fate = "is not in use yet"; // once it is not valid
    uint64_t ended_ns = 0;
    WorkPtr exposure; // its terms; it holds the memory until the revocation
};

struct Membership {
    os_membership* membership = nullptr; // null once left
    bool is_attached = false;
};

class Endpoint : Pinned {
public:
    explicit Endpoint(Host& owner);

    // The provider's calls.
    void attach(os_ep& native);
    rp_status bind();
    rp_status listen();
    void resolve_addr(uint64_t timeout_ns);
    void resolve_route();
    rp_status adopt(os_ep& native);
    void reject(const os_hello& hello);
    rp_status create_queue_pair();
    void connect(const os_hello& hello);
    void accept(const os_hello& hello);
    void stop();
    void close();
    Key& add_key();
    rp_status post_receive(rp_wr* batch) { return receives_.post(host, this, batch, ep->recv_depth); }
    rp_status post_send(rp_wr* batch);
    void join(os_membership& membership);
    void leave(const os_membership& membership);

    // The connection manager's news. The queue pair goes on until stop().
    void on_end(rp_status status, const os_hello* hello = nullptr);
    // The queue pair breaks. `culprit` completes with the status, if it is still there.
    void fail(rp_status status, const Work* culprit = nullptr);
    // Something may have parted it from its peer.
    void watch_peer();
    // Delivers what has arrived, as far as it can.
    void take_in();

    const Work* find_user(const Mapping& mapping) const;
    std::string describe() const;

    Host& host;
    const uint32_t number;
    std::list<Endpoint>::iterator place; // in its host's list
    os_ep* ep = nullptr;                 // null before a request is adopted, and after close()
    Nic* nic = nullptr;                  // null while unbound, or bound to the wildcard
    Nic* remote = nullptr;
    Endpoint* peer = nullptr;
    bool holds_port = false;
    bool is_cut = false; // nothing leaves or arrives any more

private:
    enum class State : uint8_t { idle, listening, requested, connecting, accepted, up, broken, stopped, closed };

    rp_sim& sim() const;
    bool is_iwarp() const;
    bool is_over() const { return state_ >= State::broken; }
    bool is_connected() const { return state_ == State::accepted || state_ == State::up; }
    CompletionQueue& cq() const { return *state_of<CompletionQueue>(ep->cq); }

    bool is_taken() const;
    bool covers(const rp_addr& addr) const; // what it is bound to
    rp_status take_port();
    void on_resolved();
    os_paths paths() const;
    os_hello padded(os_hello hello, uint32_t connected_bytes, uint32_t datagram_bytes) const;
    // Retries until the path to `remote` is up, or for as long as the device would.
    void carry(Action on_arrival, Action on_loss, uint64_t waited_ns = 0);
    void carry_end(rp_status status);
    void on_request(const os_hello& hello);
    void on_reply(const os_hello& hello);
    void establish(const os_hello* hello);
    void send_disconnect();
    void await_delivery();
    void report_delivery(rp_status status);
    void time_out();
    bool flush(const Work* culprit, rp_status status);

    void start(const WorkPtr& work);
    void expose(const WorkPtr& work);
    void end_exposure(Key& key, const char* fate);
    void transmit(const WorkPtr& work);
    void on_arrived(const Work& work);
    void finish_later(const WorkPtr& work);
    void finish(Work& work);

    void retry_later(const Work& work, bool was_lost);
    void take_in_late(const Work& work);
    bool deliver(const WorkPtr& work);
    bool deliver_message(const WorkPtr& work);
    void serve_read(const WorkPtr& work);
    bool write(const WorkPtr& work);
    void place_write(const Work& work, const Key& key);
    Piece reach(const Work& work, const Key& key);
    Key* find_key(uint32_t value);
    std::string check_key(const Work& work, const Key* key) const;
    Key* open_key(const WorkPtr& work);
    void refuse(const WorkPtr& work, rp_status ours, rp_status theirs);
    void acknowledge(const WorkPtr& work);
    ReceiveQueue& receive_queue();

    rp_destination destination() const;
    void send_datagram(const WorkPtr& work);
    bool wants(const rp_destination& to) const;
    void take_datagram(const Work& datagram, const rp_destination& to);

    State state_ = State::idle;
    rp_addr local_{};
    rp_addr wanted_{}; // the active side's peer
    uint8_t type_of_service_ = 0;
    bool is_ipv6_only_ = false;
    uint64_t service_id_ = 0;
    os_retry retry_{};
    bool is_datagram_ = false;
    bool owes_rejection_ = false;
    bool has_queue_pair_ = false;
    bool retries_receiver_ = false;
    rp_status end_status_ = RP_OK; // the first news of its end
    uint64_t retry_limit_ns_;      // until the device gives up on a packet

    Works sends_;
    uint32_t sends_posted_ = 0;
    // On iWARP: the last Send or Write that has completed, and the last that has arrived.
    uint32_t last_completed_ = 0;
    uint32_t last_arrived_ = 0;
    os_ep* awaits_delivery_ = nullptr; // outlives `ep`
    ReceiveQueue receives_;
    std::list<Key> keys_;
    std::list<Membership> memberships_;

    Works inbound_; // on the wire towards us, in order
    uint32_t max_reads_ = 0;
    uint32_t reads_ = 0; // being served
    uint64_t last_read_ns_ = 0;
    bool is_retrying_ = false;
    bool has_gap_ = false;
    uint64_t overlooks_until_ns_ = 0; // a lone message that arrives by then is not seen until more does
};

// The provider's os_request.
struct Request : os_request {
    Endpoint* endpoint;
};

} // namespace rp::sim
