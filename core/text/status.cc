// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdmaport/base.h"

namespace {

struct Words {
    const char* name;
    const char* message;
};

// A switch with no default, so that the compiler finds a code without words.
Words words_for(rp_status status)
{
    // clang-format off
    switch (status) {
    case RP_OK:                  return {"ok", "success"};
    case RP_E_INVALID:           return {"invalid", "invalid argument"};
    case RP_E_STATE:             return {"state", "not allowed in the object's present state"};
    case RP_E_CONTEXT:           return {"context", "not allowed from this thread or callback"};
    case RP_E_UNSUPPORTED:       return {"unsupported", "not supported by this device"};
    case RP_E_NO_MEMORY:         return {"no_memory", "out of memory"};
    case RP_E_NO_RESOURCES:      return {"no_resources", "out of descriptors or device resources"};
    case RP_E_LOCKED_MEMORY:     return {"locked_memory", "the locked-memory limit is too low"};
    case RP_E_PERMISSION:        return {"permission", "permission denied"};
    case RP_E_BUSY:              return {"busy", "still in use"};
    case RP_E_AGAIN:             return {"again", "the queue is full or empty for now"};
    case RP_E_TOO_BIG:           return {"too_big", "larger than the limit or the buffer"};
    case RP_E_TIMEOUT:           return {"timeout", "timed out waiting for an answer"};
    case RP_E_CANCELED:          return {"canceled", "canceled"};
    case RP_E_BAD_ADDRESS:       return {"bad_address", "not a usable IPv4 or IPv6 address"};
    case RP_E_NO_ZONE:           return {"no_zone", "a link-local address needs a zone, as in [fe80::1%2]; the command also takes [fe80::1%eth0]"};
    case RP_E_ADDRESS_IN_USE:    return {"address_in_use", "address already in use"};
    case RP_E_ADDRESS_NOT_LOCAL: return {"address_not_local", "not an address of this host"};
    case RP_E_NO_PROVIDER:       return {"no_provider", "no such provider in this build"};
    case RP_E_NO_DEVICE:         return {"no_device", "no RDMA device serves the address"};
    case RP_E_DEVICE_REMOVED:    return {"device_removed", "the device was removed"};
    case RP_E_DEVICE_FAULT:      return {"device_fault", "the device or its driver reported a fault"};
    case RP_E_UNREACHABLE:       return {"unreachable", "no route to the peer"};
    case RP_E_REFUSED:           return {"refused", "connection refused, nothing listens on that port"};
    case RP_E_REJECTED:          return {"rejected", "the peer rejected the connection"};
    case RP_E_NOT_IWARP:         return {"not_iwarp", "the peer does not speak iWARP"};
    case RP_E_PEER_CLOSED:       return {"peer_closed", "the peer closed the connection"};
    case RP_E_CONNECTION_LOST:   return {"connection_lost", "the connection was lost"};
    case RP_E_CLOSED:            return {"closed", "already closed"};
    case RP_E_FLUSHED:           return {"flushed", "the connection ended before the request finished"};
    case RP_E_PROTOCOL:          return {"protocol", "the peer broke the protocol"};
    case RP_E_VERSION:           return {"version", "no protocol version in common with the peer"};
    case RP_E_CRC:               return {"crc", "a frame failed its checksum"};
    case RP_E_NO_RECEIVE:        return {"no_receive", "a message found no receive posted"};
    case RP_E_BAD_KEY:           return {"bad_key", "unknown or stale memory key"};
    case RP_E_REMOTE_ACCESS:     return {"remote_access", "remote access outside a key's bounds or rights"};
    case RP_E_REMOTE_FAULT:      return {"remote_fault", "the peer reported a fault"};
    case RP_E_CHUNK:             return {"chunk", "an RPC-over-RDMA header or chunk could not be used"};
    case RP_E_CONGESTED:         return {"congested", "the destination port is congested"};
    case RP_E_FORKED:            return {"forked", "the loop belongs to the parent process; create loops after fork"};
    case RP_E_UNDELIVERED:       return {"undelivered", "messages that were sent may not have arrived"};
    case RP_E_WITHDRAWN:         return {"withdrawn", "the connection ended when the peer used the memory of a call that had timed out or been canceled"};
    case RP_E_NO_CPU:            return {"no_cpu", "the CPU that the loop was to be tied to does not exist, is offline, or is not ours to use"};
    case RP_E_INTERRUPTED:       return {"interrupted", "interrupted by a signal"};
    }
    // clang-format on
    return {"unknown", "unknown status"};
}

} // namespace

const char* rp_status_name(rp_status status)
{
    return words_for(status).name;
}

const char* rp_status_message(rp_status status)
{
    return words_for(status).message;
}
