// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Names cannot be listed, so a wildcard could not tell that some address has its port. Each such address therefore
// also claims one of the port's markers, which can be tried in turn. Both sides claim first and look for the other
// afterwards, so they cannot both succeed.
#include "soft/shm/port.h"

#include "core/util/address.h"
#include "soft/shm/gid.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>

namespace rp::shm {
namespace {

constexpr uint32_t markers = 256;

struct PortRange {
    uint32_t first, count;
};
// Apart, so that no two active sides have the same address and port.
constexpr PortRange bound_ports{32768, 28232}, source_ports{16384, 16384};

bool has_port(uint64_t service_id)
{
    const uint64_t space = service_id >> 16;
    return std::ranges::any_of(std::array{PortSpace::ipoib, PortSpace::tcp, PortSpace::udp, PortSpace::ib},
                               [&](PortSpace known) { return space == static_cast<uint64_t>(known); });
}

Name port_name(uint64_t service_id, const rp_addr& addr)
{
    return make_name(Space::port, service_id, gid_of(addr));
}

Name marker_name(uint64_t service_id, uint8_t family, uint8_t index)
{
    return make_name(Space::port_user, service_id, std::array{family, index});
}

template <class Try>
int try_ports(PortRange range, uint16_t& port, Try attempt)
{
    const uint64_t start = random_number() % range.count;
    for (uint32_t tried = 0; tried < range.count; ++tried) {
        const auto candidate = static_cast<uint16_t>(range.first + (start + tried) % range.count);
        const int error = attempt(candidate);
        if (error == 0)
            port = candidate;
        if (error != EADDRINUSE)
            return error;
    }
    return EADDRNOTAVAIL;
}

} // namespace

// Binding a socket says so, and sends nothing.
bool is_local(const rp_addr& addr)
{
    if (is_loopback(addr))
        return true;
    sockaddr_in four{.sin_family = AF_INET};
    sockaddr_in6 six{.sin6_family = AF_INET6, .sin6_scope_id = addr.zone};
    copy_bytes(&four.sin_addr, addr.ip, sizeof four.sin_addr);
    copy_bytes(&six.sin6_addr, addr.ip, sizeof six.sin6_addr);
    const bool is_four = addr.family == RP_IPV4;
    const auto* native = is_four ? reinterpret_cast<sockaddr*>(&four) : reinterpret_cast<sockaddr*>(&six);
    Descriptor probe;
    return probe.open([&] { return socket(native->sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0); }) == 0 &&
           bind(probe.get(), native, is_four ? sizeof four : sizeof six) == 0;
}

bool is_on_fabric(const Fabric& fabric, const rp_addr& addr)
{
    return fabric.is_named() || is_local(addr);
}

std::array<Name, 2> names_to_dial(uint64_t service_id, const rp_addr& addr)
{
    if (has_port(service_id))
        return {port_name(service_id, addr), port_name(service_id, {.family = addr.family})};
    const Name name = make_name(Space::service, service_id);
    return {name, name};
}

int Port::bind(const Fabric& fabric, PortSpace space, rp_addr& local, bool is_ipv6_only)
{
    if (!is_wildcard(local) && !is_local(local))
        return EADDRNOTAVAIL;
    const auto attempt = [&](uint16_t port) { return bind_port(fabric, service_of(space, port), local, is_ipv6_only); };
    return local.port != 0 ? attempt(local.port) : try_ports(bound_ports, local.port, attempt);
}

int Port::bind_service(const Fabric& fabric, uint64_t service_id)
{
    if (has_port(service_id))
        return bind_port(fabric, service_id, {.family = RP_IPV6}, false);
    return claim_name(fabric, make_name(Space::service, service_id));
}

int Port::pick_source(const Fabric& fabric, uint16_t& port)
{
    return try_ports(source_ports, port, [&](uint16_t candidate) {
        return fabric.claim(make_name(Space::source_port, candidate), claims_[0]);
    });
}

void Port::close()
{
    name_count_ = 0;
    for (Descriptor& claim : claims_)
        claim.close();
}

int Port::bind_port(const Fabric& fabric, uint64_t service_id, const rp_addr& local, bool is_ipv6_only)
{
    const bool is_any = is_wildcard(local);
    int error = is_any ? bind_wildcard(fabric, service_id, local.family) : bind_address(fabric, service_id, local);
    if (error == 0 && is_any && local.family == RP_IPV6 && !is_ipv6_only)
        error = bind_wildcard(fabric, service_id, RP_IPV4);
    if (error != 0)
        close();
    return error;
}

int Port::bind_address(const Fabric& fabric, uint64_t service_id, const rp_addr& local)
{
    SHM_TRY(claim_name(fabric, port_name(service_id, local)));
    int error = EADDRINUSE;
    for (uint32_t index = 0; error == EADDRINUSE && index < markers; ++index)
        error = fabric.claim(marker_name(service_id, local.family, index), claims_[1]);
    return error == 0 && fabric.is_claimed(port_name(service_id, {.family = local.family})) ? EADDRINUSE : error;
}

int Port::bind_wildcard(const Fabric& fabric, uint64_t service_id, uint16_t family)
{
    SHM_TRY(claim_name(fabric, port_name(service_id, {.family = family})));
    for (uint32_t index = 0; index < markers; ++index) {
        if (fabric.is_claimed(marker_name(service_id, family, index)))
            return EADDRINUSE;
    }
    return 0;
}

int Port::claim_name(const Fabric& fabric, Name name)
{
    SHM_TRY(fabric.claim(name, claims_[name_count_]));
    names_[name_count_++] = name;
    return 0;
}

} // namespace rp::shm
