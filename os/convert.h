// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The bodies of rdmaport/os.h's conversions. The three systems share these names, though not their values, so one file
// of each includes this after its own errno and socket headers.
#ifndef RDMAPORT_OS_CONVERT_H
#define RDMAPORT_OS_CONVERT_H

#include "rdmaport/os.h"

// A switch with no default, so that the compiler finds a code without a number.
int rp_status_errno(rp_status status)
{
    // clang-format off
    switch (status) {
    case RP_OK:                  return 0;
    case RP_E_INVALID:
    case RP_E_STATE:
    case RP_E_NO_ZONE:
    case RP_E_NO_CPU:
    case RP_E_BAD_ADDRESS:       return EINVAL;
    case RP_E_CONTEXT:
    case RP_E_FORKED:
    case RP_E_PERMISSION:        return EPERM;
    case RP_E_UNSUPPORTED:       return EOPNOTSUPP;
    case RP_E_NO_MEMORY:
    case RP_E_LOCKED_MEMORY:     return ENOMEM;
    case RP_E_NO_RESOURCES:
    case RP_E_CONGESTED:         return ENOBUFS;
    case RP_E_BUSY:              return EBUSY;
    case RP_E_AGAIN:             return EAGAIN;
    case RP_E_TOO_BIG:           return EMSGSIZE;
    case RP_E_TIMEOUT:           return ETIMEDOUT;
    case RP_E_CANCELED:          return ECANCELED;
    case RP_E_INTERRUPTED:       return EINTR;
    case RP_E_ADDRESS_IN_USE:    return EADDRINUSE;
    case RP_E_ADDRESS_NOT_LOCAL: return EADDRNOTAVAIL;
    case RP_E_NO_PROVIDER:
    case RP_E_NO_DEVICE:
    case RP_E_DEVICE_REMOVED:    return ENODEV;
    case RP_E_UNREACHABLE:       return EHOSTUNREACH;
    case RP_E_REFUSED:
    case RP_E_REJECTED:          return ECONNREFUSED;
    case RP_E_PEER_CLOSED:
    case RP_E_CONNECTION_LOST:   return ECONNRESET;
    case RP_E_FLUSHED:
    case RP_E_WITHDRAWN:         return ECONNABORTED;
    case RP_E_CLOSED:            return ENOTCONN;
    case RP_E_NOT_IWARP:
    case RP_E_PROTOCOL:
    case RP_E_CHUNK:             return EPROTO;
    case RP_E_VERSION:           return EPROTONOSUPPORT;
    case RP_E_CRC:               return EBADMSG;
    case RP_E_BAD_KEY:
    case RP_E_REMOTE_ACCESS:     return EACCES;
    case RP_E_DEVICE_FAULT:
    case RP_E_NO_RECEIVE:
    case RP_E_REMOTE_FAULT:
    case RP_E_UNDELIVERED:       return EIO;
    }
    // clang-format on
    return EIO;
}

size_t rp_addr_to_sockaddr(const struct rp_addr* addr, struct sockaddr_storage* native)
{
    __builtin_memset(native, 0, sizeof *native);
    if (addr->family == RP_IPV4) {
        struct sockaddr_in* v4 = (struct sockaddr_in*)native;
        v4->sin_family = AF_INET;
        v4->sin_port = htons(addr->port);
        __builtin_memcpy(&v4->sin_addr, addr->ip, sizeof v4->sin_addr);
        return sizeof *v4;
    }
    if (addr->family == RP_IPV6) {
        struct sockaddr_in6* v6 = (struct sockaddr_in6*)native;
        v6->sin6_family = AF_INET6;
        v6->sin6_port = htons(addr->port);
        v6->sin6_scope_id = addr->zone;
        __builtin_memcpy(&v6->sin6_addr, addr->ip, sizeof v6->sin6_addr);
        return sizeof *v6;
    }
    return 0;
}

rp_status rp_addr_from_sockaddr(const struct sockaddr* native, size_t bytes, struct rp_addr* addr)
{
    static const uint8_t mapped[12] = {[10] = 0xff, 0xff};
    __builtin_memset(addr, 0, sizeof *addr);
    if (bytes >= sizeof(struct sockaddr_in) && native->sa_family == AF_INET) {
        const struct sockaddr_in* v4 = (const struct sockaddr_in*)native;
        addr->family = RP_IPV4;
        addr->port = ntohs(v4->sin_port);
        __builtin_memcpy(addr->ip, &v4->sin_addr, sizeof v4->sin_addr);
        return RP_OK;
    }
    if (bytes >= sizeof(struct sockaddr_in6) && native->sa_family == AF_INET6) {
        const struct sockaddr_in6* v6 = (const struct sockaddr_in6*)native;
        const uint8_t* ip = (const uint8_t*)&v6->sin6_addr;
        const bool is_link_local = ip[0] == 0xfe && (ip[1] & 0xc0) == 0x80;
        const size_t skipped = __builtin_memcmp(ip, mapped, sizeof mapped) == 0 ? sizeof mapped : 0;
        addr->family = skipped != 0 ? RP_IPV4 : RP_IPV6;
        addr->port = ntohs(v6->sin6_port);
        addr->zone = is_link_local ? v6->sin6_scope_id : 0;
        __builtin_memcpy(addr->ip, ip + skipped, sizeof addr->ip - skipped);
        return RP_OK;
    }
    return RP_E_BAD_ADDRESS;
}

#endif
