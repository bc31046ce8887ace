// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What can be claimed and called on a fabric: a port, a service id, a block of queue pair numbers.
#pragma once

#include "core/util/objects.h"

namespace rp::shm {

// FNV-1a.
constexpr uint64_t hash_bytes(ConstBytes bytes, uint64_t hash = 0xcbf29ce484222325)
{
    for (const uint8_t byte : bytes)
        hash = (hash ^ byte) * 0x100000001b3;
    return hash;
}

// A hash, so that it serves both as a socket's name and as the offset of a lock.
enum class Name : uint64_t {};

enum class Space : uint8_t { numbers, multicast, port, port_user, source_port, service, door, knock };

inline Name make_name(Space space, uint64_t number, ConstBytes more = {})
{
    const uint64_t head[] = {static_cast<uint64_t>(space), number};
    return Name{hash_bytes(more, hash_bytes({reinterpret_cast<const uint8_t*>(head), sizeof head})) >> 2};
}

} // namespace rp::shm
