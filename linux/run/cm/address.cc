// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/cm/address.h"

#include <netinet/in.h>

#include <cstring>

namespace rp::run {
namespace {

template <class Address>
Address view_as(const sockaddr_storage& storage)
{
    Address address;
    std::memcpy(static_cast<void*>(&address), &storage, sizeof address);
    return address;
}

bool is_link_local(const rp_addr& addr)
{
    return addr.family == RP_IPV6 && addr.ip[0] == 0xfe && (addr.ip[1] & 0xc0) == 0x80;
}

} // namespace

CmAddress::CmAddress(const rp_addr& ip)
{
    if (ip.family == RP_IPV4) {
        sockaddr_in four{.sin_family = AF_INET, .sin_port = htons(ip.port)};
        std::memcpy(&four.sin_addr, ip.ip, sizeof four.sin_addr);
        std::memcpy(&storage_, &four, sizeof four);
    } else if (ip.family == RP_IPV6) {
        sockaddr_in6 six{.sin6_family = AF_INET6, .sin6_port = htons(ip.port), .sin6_scope_id = ip.zone};
        std::memcpy(&six.sin6_addr, ip.ip, sizeof six.sin6_addr);
        std::memcpy(&storage_, &six, sizeof six);
    }
}

CmAddress::CmAddress(const NativeAddress& native)
{
    std::memcpy(&storage_, &native, sizeof native);
}

CmAddress::CmAddress(const void* bytes, size_t room)
{
    std::memcpy(&storage_, bytes, std::min(room, sizeof storage_));
    if (size() == 0 || size() > room)
        storage_ = {};
}

uint16_t CmAddress::size() const
{
    switch (storage_.ss_family) {
    case AF_INET:
        return sizeof(sockaddr_in);
    case AF_INET6:
        return sizeof(sockaddr_in6);
    case AF_IB:
        return sizeof(NativeAddress);
    default:
        return 0;
    }
}

rp_addr CmAddress::ip() const
{
    rp_addr addr{};
    if (storage_.ss_family == AF_INET) {
        const auto four = view_as<sockaddr_in>(storage_);
        addr = {.family = RP_IPV4, .port = ntohs(four.sin_port)};
        std::memcpy(addr.ip, &four.sin_addr, sizeof four.sin_addr);
    } else if (storage_.ss_family == AF_INET6) {
        const auto six = view_as<sockaddr_in6>(storage_);
        addr = {.family = RP_IPV6, .port = ntohs(six.sin6_port)};
        std::memcpy(addr.ip, &six.sin6_addr, sizeof six.sin6_addr);
        addr.zone = is_link_local(addr) ? six.sin6_scope_id : 0;
    }
    return addr;
}

shm::Gid CmAddress::gid() const
{
    return is_native() ? view_as<NativeAddress>(storage_).gid : shm::gid_of(ip());
}

void CmAddress::copy_to(void* bytes, size_t room) const
{
    std::memcpy(bytes, &storage_, std::min<size_t>(room, size()));
}

rp_addr loopback_of(uint16_t family)
{
    rp_addr addr{.family = family};
    if (family == RP_IPV4) {
        addr.ip[0] = IN_LOOPBACKNET;
        addr.ip[3] = 1;
    } else {
        addr.ip[15] = 1;
    }
    return addr;
}

bool is_multicast(const rp_addr& addr)
{
    return addr.family == RP_IPV4 ? (addr.ip[0] & 0xf0) == 0xe0 : addr.ip[0] == 0xff;
}

bool lacks_zone(const rp_addr& addr)
{
    return is_link_local(addr) && addr.zone == 0;
}

} // namespace rp::run
