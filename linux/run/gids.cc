// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/gids.h"

#include "core/util/objects.h"

#include <ifaddrs.h>
#include <netinet/in.h>

#include <cstdio>

namespace rp::run {
namespace {

GidEntry known_gids[gid_table_length];
size_t known_gid_count;

int find_gid(const shm::Gid& gid)
{
    const GidEntry* found = std::ranges::find(known_gids, known_gids + known_gid_count, gid, &GidEntry::gid);
    return found != known_gids + known_gid_count ? static_cast<int>(found - known_gids) : -1;
}

void add_gid(const void* ip, size_t bytes, const char* interface)
{
    shm::Gid gid = shm::mapped_prefix;
    copy_bytes(gid.end() - bytes, ip, bytes);
    if (known_gid_count == gid_table_length || find_gid(gid) >= 0)
        return;
    known_gids[known_gid_count].gid = gid;
    std::snprintf(known_gids[known_gid_count++].interface, IF_NAMESIZE, "%s", interface);
}

void look_at_interfaces()
{
    const in_addr loopback{htonl(INADDR_LOOPBACK)};
    add_gid(&loopback, sizeof loopback, "lo");
    add_gid(&in6addr_loopback, sizeof in6addr_loopback, "lo");
    ifaddrs* all = nullptr;
    if (getifaddrs(&all) != 0)
        return;
    for (const ifaddrs* one = all; one != nullptr; one = one->ifa_next) {
        const int family = one->ifa_addr != nullptr ? one->ifa_addr->sa_family : AF_UNSPEC;
        if (family == AF_INET)
            add_gid(&reinterpret_cast<const sockaddr_in*>(one->ifa_addr)->sin_addr, sizeof(in_addr), one->ifa_name);
        else if (family == AF_INET6)
            add_gid(&reinterpret_cast<const sockaddr_in6*>(one->ifa_addr)->sin6_addr, sizeof(in6_addr), one->ifa_name);
    }
    freeifaddrs(all);
}

} // namespace

std::span<const GidEntry> gid_table()
{
    if (known_gid_count == 0)
        look_at_interfaces();
    return {known_gids, known_gid_count};
}

int gid_index(const shm::Gid& gid)
{
    if (find_gid(gid) < 0)
        look_at_interfaces();
    return find_gid(gid);
}

} // namespace rp::run
