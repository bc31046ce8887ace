// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/settings.h"

#include "core/util/assert.h"
#include "core/util/report.h"
#include "core/util/sized.h"

#include <algorithm>

namespace rp::rpc {

rp_status Settings::load(rp_loop* loop, const rp_rpc_options* given, Role for_role)
{
    constexpr uint32_t known_flags = RP_RPC_RECONNECT | RP_RPC_KEEP_DIALING | RP_RPC_NO_REMOTE_INVALIDATION |
                                     RP_RPC_REPEAT_XIDS | RP_RPC_IN_ORDER | RP_RPC_IPV6_ONLY;

    if (const rp_status status = load_sized<rp_rpc_options>(given, *this); status != RP_OK)
        return fail(loop, status, "rp_rpc_options.size must be that of the struct, whose unknown fields must be zero");
    if ((flags & ~known_flags) != 0)
        return fail(loop, RP_E_UNSUPPORTED, "rp_rpc_options.flags has an unknown flag");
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
    reply_cache_bytes = or_default(reply_cache_bytes, 128 << 20);

    if (credits > RP_RPC_MAX_CREDITS || backchannel_credits > RP_RPC_MAX_CREDITS)
        return fail(loop, RP_E_INVALID, "credits and backchannel_credits go up to RP_RPC_MAX_CREDITS");
    if (inline_bytes % 1024 != 0 || inline_bytes > 65536)
        return fail(loop, RP_E_INVALID, "inline_bytes must be a multiple of 1024, up to 65536");
    if (role == Role::server && on_request == nullptr)
        return fail(loop, RP_E_INVALID, "an RPC server needs on_request");
    if (place_item != nullptr && reply_cache_entries != 0)
        return fail(loop, RP_E_UNSUPPORTED,
                    "the reply cache compares flat calls, so it cannot be used with place_item");
    return RP_OK;
}

} // namespace rp::rpc
