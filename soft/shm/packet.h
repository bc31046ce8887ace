// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What nodes say to each other through a ring. Both are on one host, so all is in its byte order.
#pragma once

#include "soft/shm/fault.h"

namespace rp::shm {

// Changes with anything that two processes share: packets, rings, and the messages of connection.h.
constexpr uint32_t fabric_version = 1;

enum class Kind : uint8_t {
    // Requests. A message takes one PSN, however many packets.
    send,
    write,
    read,
    fetch_add, // with Operands
    compare_swap,
    read_release, // the requester has finished with the memory that was lent for a Read
    datagram,     // behind a route header of IP version `offset`. `key` is the Q_Key, `addr` a group GID's hash
    // Responses.
    ack,
    nak, // with `fault`. For no_receive, `key` is the pause. For wrong_psn, `ack` is the right one.
         // For none: send it again, staged
    read_response,
    atomic_response, // `addr` is what the word held
    // Between the ends of a connection (connection.h). `addr` is its token.
    reply,
    ready,
    disconnect,
};

enum Flag : uint8_t {
    solicited = 1 << 0,
    with_immediate = 1 << 1,
    with_invalidate = 1 << 2, // of `key`
    unreliable = 1 << 3,      // from a UC queue pair
    with_ack = 1 << 4,
    oldest = 1 << 5, // of a request: every earlier one has been acknowledged
    lent = 1 << 6,   // the payload lists the sender's memory, for the receiver to pull (pull.h)
    // Of a Read's last response: a read_release must follow. Of that: send the bytes again, staged.
    again = 1 << 7,
    // Of a Read of no bytes: it is a Flush, and has Operands that only the hosts understand.
    flushes = with_invalidate,
};

struct Packet {
    Kind kind;
    uint8_t flags;
    uint8_t attempt; // of the requester, echoed in a NAK
    Fault fault;
    uint32_t to, from; // numbers, as of queue pairs
    uint32_t psn;
    uint32_t ack;    // with_ack: the PSN that the sender's responder expects next
    uint32_t offset; // of the payload in the message
    uint32_t bytes;  // of the message
    uint32_t key;
    uint32_t immediate;
    uint32_t payload_bytes;
    uint64_t addr;
};

struct Operands {
    uint64_t value; // to add, or to swap in
    uint64_t compare;
};

constexpr uint32_t psn_mask = 0xffffff;
constexpr uint32_t multicast_number = 0xffffff;
constexpr uint32_t mtu_bytes = 4096;
constexpr uint32_t route_header_bytes = 40;

constexpr bool expects_answer(const Packet& packet)
{
    return packet.kind == Kind::reply || (packet.kind <= Kind::compare_swap && (packet.flags & unreliable) == 0);
}

constexpr Packet nak_of(const Packet& request, Fault fault)
{
    return {.kind = Kind::nak,
            .attempt = request.attempt,
            .fault = fault,
            .to = request.from,
            .from = request.to,
            .psn = request.psn,
            .addr = request.addr};
}

} // namespace rp::shm
