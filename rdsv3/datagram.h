// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Datagrams as they wait in queues. Each is a block of the node's pool, with the payload as its tail.
#pragma once

#include "core/util/containers.h"
#include "core/util/objects.h"
#include "core/util/sized.h"
#include "rdmaport/rds.h"

template <>
inline constexpr size_t rp::zeroed_bytes<rp_rds_message> = offsetof(rp_rds_message, pages);

namespace rp::rds {

class Outbox;
class Region;
class Socket;
class Transfer;

constexpr uint64_t charge_for(uint32_t bytes)
{
    return uint64_t{bytes} + RP_RDS_OVERHEAD_BYTES;
}

// In one queue of its outbox until acknowledged, and charged to its socket for as long.
struct Outgoing : ListHook<Outbox>, ListHook<Socket> {
    using Queue = List<Outgoing, Outbox>;

    Outgoing(uint32_t length, uint16_t from, uint16_t to) : bytes{length}, source_port{from}, port{to} {}
    Bytes payload() { return {static_cast<uint8_t*>(tail_of(this)), bytes}; }

    Outbox* outbox = nullptr;
    Queue* queue = nullptr;   // null while its fragments are being sent
    Socket* socket = nullptr; // null for the node's own pings and answers, and once cancelled
    Transfer* transfer = nullptr;
    Region* region = nullptr;
    uint64_t sequence = 0; // 0: it gets one as it leaves
    uint32_t bytes;
    uint16_t source_port;
    uint16_t port;
    bool was_sent = false;
    bool was_parked = false;
    bool is_patient = false; // nobody waits for its acknowledgement
};

// It names its nodes by value, since it may outlive the record of the connection.
struct Incoming : ListHook<> {
    Incoming(const rp_addr& from, const rp_addr& to, uint32_t length, uint16_t from_port)
        : node{from}, local{to}, bytes{length}, source_port{from_port}
    {
    }
    Bytes payload() { return {static_cast<uint8_t*>(tail_of(this)), bytes}; }

    rp_addr node;
    rp_addr local;
    uint64_t cookie = 0;
    uint32_t bytes;
    uint16_t source_port;
    // For a File: it has been taken, and how many threads are copying it.
    bool is_read = false;
    uint32_t readers = 0;
};

static_assert(sizeof(Outgoing) <= RP_RDS_OVERHEAD_BYTES && sizeof(Incoming) <= RP_RDS_OVERHEAD_BYTES);

} // namespace rp::rds
