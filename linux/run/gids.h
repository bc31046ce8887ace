// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The port's GID table: 127.0.0.1, then ::1, then the other local addresses. Under the lock.
#pragma once

#include "soft/shm/gid.h"

#include <net/if.h>

#include <span>

namespace rp::run {

constexpr uint32_t gid_table_length = 64;

struct GidEntry {
    shm::Gid gid;
    char interface[IF_NAMESIZE];
};

// Those that are in use. An entry keeps its index for the life of the process.
std::span<const GidEntry> gid_table();
// -1 if it is not there, even after a new look at the interfaces.
int gid_index(const shm::Gid& gid);

} // namespace rp::run
