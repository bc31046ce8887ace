// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Why a request failed. It is finer than a completion's status, and travels to the requester, so that either end can
// name the cause.
#pragma once

#include <cstdint>

namespace rp::shm {

enum class Fault : uint8_t {
    none,
    flushed,
    // Of a key, local or remote.
    unknown_key,
    deregistered_key,
    invalidated_key,
    foreign_key, // of another protection domain or queue pair
    out_of_bounds,
    unmapped, // its memory, by a program that had registered it
    key_access,
    // Of a request.
    queue_pair_access,
    misaligned,
    too_long, // for the receive, or for the device
    too_many_reads,
    malformed,
    bad_receive, // the receive's own memory is at fault
    wrong_qkey,
    // These are tried again, for as long as the queue pair's attributes say.
    no_receive,
    no_queue_pair,
    not_ready,  // the peer's queue pair is not in RTR or RTS
    wrong_peer, // it is connected to another, or is of another type
    wrong_psn,
    // The peer's process has ended, or its queue pair has while it owed an answer.
    peer_gone,
};

constexpr bool is_of_key(Fault fault)
{
    return fault >= Fault::unknown_key && fault <= Fault::key_access;
}

// A card would hear nothing of these, and give up after its retry count.
constexpr bool is_silence(Fault fault)
{
    return fault >= Fault::no_queue_pair;
}

} // namespace rp::shm
