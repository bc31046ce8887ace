// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A listener or one end of a connection: the seam's calls, in the terms of the fabric's connection manager.
#pragma once

#include "soft/shm/connection.h"
#include "soft/shm/provider/driver.h"
#include "soft/shm/provider/pair.h"

#include <optional>

namespace rp::shm {

constexpr uint32_t max_read_depth = 128;
constexpr uint32_t device_count = 2;

// From 1. Addresses in 127.1.0.0/16 have the second, so that code for several devices can be tried.
uint64_t device_id_of(const rp_addr& local);

// What the core is offered.
struct Offer : os_request {
    Request request;
};

void reject_offer(os_request* offer, const os_hello& hello);

// It lives from the first call to ep_close.
class Endpoint final : Connection {
public:
    static Endpoint& of(os_ep* ep);
    static void destroy(os_ep* ep);

    explicit Endpoint(os_ep& ep);

    rp_status bind();
    rp_status listen() { return posix_status(listener_.listen(port_)); }
    rp_status resolve();
    rp_status route();
    rp_status adopt(os_request* offer);
    rp_status create_pair();
    rp_status connect(const os_hello& ours);
    rp_status accept(const os_hello& ours);
    void stop();
    rp_status join(os_membership& membership);

    Pair& pair() { return *pair_; }

private:
    void on_request(Request* request);
    void on_reply(const Hello& hello) override;
    void on_established() override { core_ep_established(&ep_, nullptr); }
    void on_ended(End end, const Hello* hello) override;

    Hello hello_of(const os_hello& ours, uint32_t data_offset);
    void start_pair(const Hello& theirs);
    PortSpace space() const { return ep_.is_datagram ? PortSpace::udp : PortSpace::tcp; }

    os_ep& ep_;
    Node& node_;
    Port port_;
    Listener listener_;
    Request request_{};
    std::optional<Pair> pair_;
};

// In os_ep.state, which the core zeroes.
struct EndpointState {
    Endpoint* endpoint;
    alignas(8) uint8_t room[sizeof(Endpoint)];
};

} // namespace rp::shm
