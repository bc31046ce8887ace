// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Socket addresses.
#include "illumos/ksocket/ksocket.h"

int rpi_domain_of(uint16_t family)
{
    return family == RP_IPV4 ? AF_INET : AF_INET6;
}

socklen_t rpi_name_of(const struct rp_addr* addr, union rpi_name* name)
{
    bzero(name, sizeof *name);
    name->any.sa_family = (sa_family_t)rpi_domain_of(addr->family);
    if (addr->family == RP_IPV4) {
        name->v4.sin_port = htons(addr->port);
        bcopy(addr->ip, &name->v4.sin_addr, sizeof name->v4.sin_addr);
        return sizeof name->v4;
    }
    name->v6.sin6_port = htons(addr->port);
    name->v6.sin6_scope_id = addr->zone;
    bcopy(addr->ip, &name->v6.sin6_addr, sizeof name->v6.sin6_addr);
    return sizeof name->v6;
}

void rpi_addr_of(const union rpi_name* name, struct rp_addr* addr)
{
    *addr = (struct rp_addr){.family = RP_IPV4, .port = ntohs(name->v4.sin_port)};
    if (name->any.sa_family == AF_INET) {
        bcopy(&name->v4.sin_addr, addr->ip, sizeof name->v4.sin_addr);
    } else if (IN6_IS_ADDR_V4MAPPED(&name->v6.sin6_addr)) {
        bcopy(&name->v6.sin6_addr.s6_addr[12], addr->ip, sizeof name->v4.sin_addr);
    } else {
        addr->family = RP_IPV6;
        addr->zone = name->v6.sin6_scope_id;
        bcopy(&name->v6.sin6_addr, addr->ip, sizeof addr->ip);
    }
}

int rpi_local_address(ksocket_t native, cred_t* cred, struct rp_addr* local)
{
    union rpi_name name;
    socklen_t bytes = sizeof name;
    const int error = ksocket_getsockname(native, &name.any, &bytes, cred);
    if (error == 0)
        rpi_addr_of(&name, local);
    return error;
}
