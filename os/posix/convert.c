// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The system's addresses and error numbers, to and from ours.
#include "os/posix/posix.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

unsigned posix_to_sockaddr(const struct rp_addr* addr, struct sockaddr_storage* native)
{
    memset(native, 0, sizeof *native);
    if (addr->family == RP_IPV4) {
        struct sockaddr_in* v4 = (struct sockaddr_in*)native;
        v4->sin_family = AF_INET;
        v4->sin_port = htons(addr->port);
        memcpy(&v4->sin_addr, addr->ip, sizeof v4->sin_addr);
        return sizeof *v4;
    }
    struct sockaddr_in6* v6 = (struct sockaddr_in6*)native;
    v6->sin6_family = AF_INET6;
    v6->sin6_port = htons(addr->port);
    v6->sin6_scope_id = addr->zone;
    memcpy(&v6->sin6_addr, addr->ip, sizeof v6->sin6_addr);
    return sizeof *v6;
}

void posix_from_sockaddr(const struct sockaddr* native, struct rp_addr* addr)
{
    memset(addr, 0, sizeof *addr);
    if (native->sa_family == AF_INET) {
        const struct sockaddr_in* v4 = (const struct sockaddr_in*)native;
        addr->family = RP_IPV4;
        addr->port = ntohs(v4->sin_port);
        memcpy(addr->ip, &v4->sin_addr, sizeof v4->sin_addr);
    } else if (native->sa_family == AF_INET6) {
        const struct sockaddr_in6* v6 = (const struct sockaddr_in6*)native;
        const size_t skipped = IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr) ? 12 : 0;
        addr->family = skipped != 0 ? RP_IPV4 : RP_IPV6;
        addr->port = ntohs(v6->sin6_port);
        addr->zone = IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr) ? v6->sin6_scope_id : 0;
        memcpy(addr->ip, v6->sin6_addr.s6_addr + skipped, sizeof addr->ip - skipped);
    }
}

rp_status posix_status(int error)
{
    switch (error) {
    case 0:
        return RP_OK;
    case EINVAL:
        return RP_E_INVALID;
    case ENOMEM:
    case ENOBUFS:
        return RP_E_NO_MEMORY;
    case EMFILE:
    case ENFILE:
    case ENOSPC:
        return RP_E_NO_RESOURCES;
    case EPERM:
    case EACCES:
        return RP_E_PERMISSION;
    case EBUSY:
        return RP_E_BUSY;
    case EAGAIN:
        return RP_E_AGAIN;
    case EMSGSIZE:
        return RP_E_TOO_BIG;
    case ENOSYS:
    case EOPNOTSUPP:
    case EPROTONOSUPPORT:
        return RP_E_UNSUPPORTED;
    case EAFNOSUPPORT:
        return RP_E_BAD_ADDRESS;
    case EADDRINUSE:
        return RP_E_ADDRESS_IN_USE;
    case EADDRNOTAVAIL:
        return RP_E_ADDRESS_NOT_LOCAL;
    case ENODEV:
        return RP_E_NO_DEVICE;
    case ENETDOWN:
    case ENETUNREACH:
    case EHOSTDOWN:
    case EHOSTUNREACH:
        return RP_E_UNREACHABLE;
    case ECONNREFUSED:
        return RP_E_REFUSED;
    case ETIMEDOUT:
        return RP_E_TIMEOUT;
    case ECONNRESET:
    case ECONNABORTED:
    case ENETRESET:
    case ENOTCONN:
    case EPIPE:
        return RP_E_CONNECTION_LOST;
    case EPROTO:
        return RP_E_PROTOCOL;
    default:
        return RP_E_DEVICE_FAULT;
    }
}
