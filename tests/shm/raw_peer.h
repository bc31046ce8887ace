// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A peer that speaks the fabric's protocol by hand, so that it can stall or lie at any step. It has no thread: the test
// turns the loop under test, and this does nothing in between.
#pragma once

#include "soft/shm/connection.h"
#include "soft/shm/socket.h"

#include <functional>
#include <optional>

namespace rp::test {

class RawPeer final : shm::Line::Owner {
public:
    static constexpr uint32_t first_psn = 0xfffffe; // so that it wraps

    explicit RawPeer(std::function<void()> turn) : turn_{std::move(turn)}
    {
        is_open_ = fabric_.open(nullptr, false) == 0;
        do
            number_ = (1 + shm::random_number() % 16000) * 1024;
        while (is_open_ && fabric_.claim(shm::make_name(shm::Space::numbers, number_), claim_) == EADDRINUSE);
        is_open_ = is_open_ && door_.open(shm::make_name(shm::Space::numbers, number_)) == 0;
    }

    shm::RequestMessage request_for(const rp_addr& server) const
    {
        return {.version = shm::fabric_version,
                .number = number_,
                .token = token,
                .service_id = shm::service_of(shm::PortSpace::tcp, server.port),
                .source = server,
                .destination = server,
                .hello = {.qp_number = number_ + 1, .psn = first_psn, .responder_resources = 4, .initiator_depth = 4}};
    }

    // True once the connection is up.
    bool connect(const rp_addr& server, const shm::RequestMessage& request)
    {
        const shm::Name name = shm::names_to_dial(shm::service_of(shm::PortSpace::tcp, server.port), server)[0];
        if (!is_open_ || line_.dial(name) != 0 || shm::send_message(line_.fd(), &request, sizeof request) != 0)
            return false;
        for (int turns = 0; turns < 20 && !socket_; ++turns) {
            turn_();
            fabric_.poller.dispatch();
        }
        const std::optional<shm::Packet> reply = take();
        if (!reply)
            return false;
        their_pair = reply->key;
        their_connection = reply->from;
        put({.kind = shm::Kind::ready, .to = their_connection, .addr = token});
        return true;
    }

    // The next request to the peer's queue pair.
    shm::Packet request(shm::Kind kind, uint32_t bytes, uint32_t key = 0, uint64_t addr = 0)
    {
        const uint32_t psn = std::exchange(next_psn, (next_psn + 1) & shm::psn_mask);
        return {
            .kind = kind, .to = their_pair, .from = number_ + 1, .psn = psn, .bytes = bytes, .key = key, .addr = addr};
    }

    shm::Packet response(shm::Kind kind, uint32_t psn) const
    {
        return {.kind = kind, .to = their_pair, .from = number_ + 1, .psn = psn};
    }

    // Writes a packet, rings, and lets the peer answer.
    void put(const shm::Packet& packet, ConstBytes payload = {})
    {
        write(packet, payload);
        ring();
    }

    void write(const shm::Packet& packet, ConstBytes payload)
    {
        const iovec whole{const_cast<uint8_t*>(payload.data()), payload.size()};
        writer_.write(packet, {&whole, 1}, payload.size());
    }

    void ring_only()
    {
        const char bell = 0;
        shm::send_message(socket_.get(), &bell, sizeof bell);
    }

    void ring()
    {
        ring_only();
        turn_();
    }

    std::optional<shm::Packet> take()
    {
        shm::Packet packet{};
        if (!socket_ || !reader.has_packet() || reader.read(packet) == nullptr)
            return {};
        reader.consume();
        return packet;
    }

    // Lets the peer lend to us, and pull from us.
    void offer_to_pull()
    {
        layout().status[1].pulls = 1;
        layout().status[1].mapped_at = reinterpret_cast<uintptr_t>(&layout());
    }
    void withdraw() { writer_.withdraw(number_ + 1, false); }
    void hang_up() { shutdown(socket_.get(), SHUT_RDWR); }
    shm::Layout& layout() { return *segment_.layout(); }

    static constexpr uint64_t token = 0x70ce2;
    uint32_t their_pair = 0, their_connection = 0;
    uint32_t next_psn = first_psn;
    shm::RingReader reader;

private:
    void on_caller(shm::Descriptor* socket)
    {
        uint32_t version = 0;
        shm::Descriptor file;
        if (socket_ || shm::receive_message(socket->get(), &version, sizeof version, &file) != 0 ||
            segment_.map(file) != 0)
            return;
        socket_ = std::move(*socket);
        writer_.attach(layout().rings[1], layout().status[0]);
        reader.attach(layout().rings[0], layout().status[1]);
    }

    void on_connected() override {}
    void on_readable() override { line_.close(); }
    void on_refused() override {}

    std::function<void()> turn_;
    bool is_open_ = false;
    uint32_t number_ = 0;
    shm::Fabric fabric_;
    shm::Descriptor claim_;
    shm::Door door_{fabric_, method<&RawPeer::on_caller>, this};
    shm::Line line_{fabric_, *this};
    shm::Descriptor socket_;
    shm::Segment segment_;
    shm::RingWriter writer_;
};

} // namespace rp::test
