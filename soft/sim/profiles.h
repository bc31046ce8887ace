// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The devices that can be simulated, as this library's kernel providers describe them. docs/using/simulator.md has the
// sources.
#pragma once

#include "rdmaport/device.h"

#include <span>

namespace rp::sim {

constexpr uint32_t page_bytes = 4096;

struct Profile {
    bool is_iwarp() const { return transport == RP_TRANSPORT_IWARP; }
    // As IBTF does it: exposures are calls, done on the spot. Otherwise they are requests in the send queue.
    bool registers_plainly() const { return (capabilities & RP_CAN_BE_INVALIDATED) == 0; }
    rp_device_info describe() const;

    const char* name;
    rp_transport transport;
    uint32_t capabilities;
    uint32_t queue_depth;
    uint32_t cq_entries;
    uint32_t inline_bytes;
    uint32_t rdma_bytes;
    uint32_t read_depth;
    uint32_t mtu_bytes;
    bool overlooks_first_message;
    bool keeps_unsignalled_memory;
    // Its completions point at their queue pair, which must therefore outlive them. It flushes every request, but late.
    bool needs_drain;
};

std::span<const Profile> profiles();

} // namespace rp::sim
