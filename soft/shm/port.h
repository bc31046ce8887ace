// SPDX-License-Identifier: MIT OR GPL-2.0-only
// IP addresses and ports on a fabric, with rdma_cm's rules. They are the fabric's own: no TCP or UDP port is used.
// A call that returns an int gives 0 or an errno.
#pragma once

#include "soft/shm/fabric.h"

#include <array>

namespace rp::shm {

// The upper bits of a service id whose lower 16 are a port (InfiniBand's Annex A11), and rdma_cm's RDMA_PS_*.
enum class PortSpace : uint16_t { ipoib = 0x0002, tcp = 0x0106, udp = 0x0111, ib = 0x013f };

constexpr uint64_t service_of(PortSpace space, uint16_t port)
{
    return static_cast<uint64_t>(space) << 16 | port;
}

bool is_local(const rp_addr& addr);
// Whether a connection can have the address. In a named fabric any can, since it may be another container's.
bool is_on_fabric(const Fabric& fabric, const rp_addr& addr);

// The names that a caller tries, in this order: the address's own, and its wildcard's.
std::array<Name, 2> names_to_dial(uint64_t service_id, const rp_addr& addr);

// The right to an address and a port, or to a service id.
class Port : Pinned {
public:
    // Fills in a port of 0. EADDRINUSE, EADDRNOTAVAIL.
    [[nodiscard]] int bind(const Fabric& fabric, PortSpace space, rp_addr& local, bool is_ipv6_only);
    [[nodiscard]] int bind_service(const Fabric& fabric, uint64_t service_id);
    // A port for an active side that has not bound one, which no other such side has. It cannot listen.
    [[nodiscard]] int pick_source(const Fabric& fabric, uint16_t& port);
    void close();

    // At which it may listen.
    std::span<const Name> names() const { return {names_, name_count_}; }

private:
    int bind_port(const Fabric& fabric, uint64_t service_id, const rp_addr& local, bool is_ipv6_only);
    int bind_address(const Fabric& fabric, uint64_t service_id, const rp_addr& local);
    int bind_wildcard(const Fabric& fabric, uint64_t service_id, uint16_t family);
    int claim_name(const Fabric& fabric, Name name);

    Name names_[2] = {};
    size_t name_count_ = 0;
    Descriptor claims_[2];
};

} // namespace rp::shm
