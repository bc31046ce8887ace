// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The connection manager: how two queue pairs come to know each other, and learn of each other's end.
//
//   active                         passive
//   dials the port      REQ  ->    a Request, which belongs to no node, so any may answer it
//                    <-  REJ       over the same socket. So does the answer to a datagram's request (SIDR)
//                    <-  REP       over a link to the active node. Both ends then keep to that link
//                       RTU  ->
//                       DREQ       either way, behind all that was sent
//
// The REQ brings a secret, and packets without it are ignored. Queue pairs are the hosts' business: these classes carry
// their numbers, and a host pins its own to link(). A call that returns an int gives 0 or an errno.
#pragma once

#include "soft/shm/node.h"
#include "soft/shm/port.h"

namespace rp::shm {

// The private data of InfiniBand's messages, which are always full. A port's request begins with an IP header.
constexpr uint32_t request_data_bytes = 92, reply_data_bytes = 196, reject_data_bytes = 148;
constexpr uint32_t sidr_request_data_bytes = 216, sidr_reply_data_bytes = 136;
constexpr uint32_t ip_header_bytes = 36;

// What one side says of itself, as it is said: no field has been checked.
struct Hello {
    uint32_t qp_number;
    uint32_t psn;
    uint32_t qkey;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t retry_count;
    uint8_t rnr_retry_count; // for the other side's Sends
    uint8_t flow_control;
    uint8_t has_srq;
    uint8_t type_of_service;
    uint8_t is_datagram;
    uint32_t ece[2];            // a vendor and its options, which only programs read
    uint32_t is_option_refused; // of a REJ: those are its reason
    uint8_t data[sidr_request_data_bytes];
};

// Annex A11's, which a request to a port has at the head of its data.
void write_ip_header(const rp_addr& source, const rp_addr& destination, Hello& hello);

struct RequestMessage {
    uint32_t version;
    uint32_t number; // of the active Connection
    uint64_t token;
    uint64_t service_id;
    rp_addr source, destination; // of one known family
    Hello hello;
};

// If it ends unanswered, its caller is refused.
class Request {
public:
    // Both end it. The second accepts a datagram's request.
    void reject(const Hello& hello) { answer(false, hello); }
    void resolve(const Hello& hello) { answer(true, hello); }
    bool is_abandoned() const;
    explicit operator bool() const { return static_cast<bool>(socket); }

    Descriptor socket;
    RequestMessage message;

private:
    void answer(bool is_accepted, const Hello& hello);
};

class Listener : Pinned {
public:
    // It may move the request away.
    using Handler = void(void* context, Request* request);

    Listener(Node& node, Handler* on_request, void* context);
    [[nodiscard]] int listen(const Port& port);
    void close();

private:
    void on_caller(Descriptor* socket);

    Handler* on_request_;
    void* context_;
    const Port* port_ = nullptr;
    Door doors_[2];
};

class Connection : Addressee, LinkUser, Line::Owner {
public:
    enum class End : uint8_t {
        refused,  // nothing listens, or it ended without an answer
        rejected, // by the peer's program, with its data
        closed,   // by the peer's program, which may not have seen it established
        lost,     // the peer's process has ended, or has broken the rules
    };

    explicit Connection(Node& owner) : Addressee{owner}, line_{owner.fabric, *this} {}

    // ECONNREFUSED if nothing listens. Otherwise on_reply or on_ended follows.
    [[nodiscard]] int connect(uint64_t service_id, const rp_addr& source, const rp_addr& destination,
                              const Hello& hello);
    // After on_reply, unless that was a datagram's.
    void confirm();
    // ECONNREFUSED if the caller has gone. Otherwise on_established or on_ended follows. It takes the request.
    [[nodiscard]] int accept(Request& request, const Hello& hello);
    // In any state; no callback follows. Stop the queue pair first, so that its last ack is ahead. Then Node::flush.
    void close();

    // From accept or on_reply on, until the end.
    using LinkUser::link;

protected:
    ~Connection() { close(); }

private:
    enum class State : uint8_t { idle, calling, accepted, connected };

    // A datagram's connection is over with this, and has no link.
    virtual void on_reply(const Hello& hello) = 0;
    virtual void on_established() = 0;
    // `hello` is null unless it was rejected.
    virtual void on_ended(End end, const Hello* hello) = 0;

    void on_connected() override;
    void on_readable() override;
    void on_refused() override { finish(End::refused); }
    void on_link_ended() override { finish(End::lost); }
    void on_packet(Link& link, const Packet& packet, Payload& payload) override;
    void take_reply(Link& link, const Packet& packet, const Payload& payload);
    Packet packet_of(Kind kind) const;
    void finish(End end, const Hello* hello = nullptr);

    State state_ = State::idle;
    uint32_t peer_number_ = 0;
    RequestMessage request_{};
    Line line_;
    Descriptor caller_; // open until the RTU, or the caller would take its end for a refusal
};

} // namespace rp::shm
