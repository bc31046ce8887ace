// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/settings.h"

#include "core/assert.h"
#include "core/sized.h"

namespace rp::rpc {

rp_status Settings::load(const rp_rpc_options* given, Role for_role)
{
    constexpr uint32_t known_flags = RP_RPC_RECONNECT | RP_RPC_KEEP_DIALING | RP_RPC_NO_REMOTE_INVALIDATION;

    RP_TRY(load_sized<rp_rpc_options>(given, *this));
    if ((flags & ~known_flags) != 0)
        return RP_E_UNSUPPORTED;
    role = for_role;
    credits = or_default(credits, role == Role::client ? 128 : 64);
    backchannel_credits = or_default(backchannel_credits, 8);
    inline_bytes = or_default(inline_bytes, 4096);
    max_calls = or_default(max_calls, 4096);
    connect_timeout_ns = or_default(connect_timeout_ns, 10 * RP_SECOND);
    dead_peer_ns = or_default(dead_peer_ns, 60 * RP_SECOND);
    max_backoff_ns = or_default(max_backoff_ns, 5 * RP_SECOND);
    max_connections = or_default(max_connections, 4096);
    max_buffered_bytes = or_default(max_buffered_bytes, 32 << 20);

    if (credits > RP_RPC_MAX_CREDITS || backchannel_credits > RP_RPC_MAX_CREDITS)
        return RP_E_INVALID;
    if (inline_bytes % 1024 != 0 || inline_bytes > 65536)
        return RP_E_INVALID;
    return role == Role::server && on_request == nullptr ? RP_E_INVALID : RP_OK;
}

} // namespace rp::rpc
