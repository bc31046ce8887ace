// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The system's addresses and error numbers, to and from ours.
#include "os/posix/posix.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "os/convert.h"

void posix_from_sockaddr(const struct sockaddr* native, struct rp_addr* addr)
{
    const rp_status status = rp_addr_from_sockaddr(native, sizeof(struct sockaddr_storage), addr);
    (void)status; // family 0 says so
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
