// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/sized.h"
#include "rdmaport/rpc.h"

template <>
inline constexpr size_t rp::zeroed_bytes<rp_rpc_options> = offsetof(rp_rpc_options, place_item);

namespace rp::rpc {

enum class Role : uint8_t { client, server };

// Options that have been checked, with their defaults filled in.
struct Settings : rp_rpc_options {
    Role role;

    [[nodiscard]] rp_status load(rp_loop* loop, const rp_rpc_options* given, Role for_role);

    bool keeps_order() const { return (flags & RP_RPC_IN_ORDER) != 0; }
    // Linux and illumos may both send more than the threshold that we offer.
    uint32_t receive_bytes() const { return inline_bytes > 4096 ? inline_bytes : 4096; }
};

} // namespace rp::rpc
