// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Tells a dead host from a slow process. A live host's TCP answers data, keepalives and window probes, whatever its
// application does. So a peer is dead if it has been silent for dead_peer_ns, and has owed an answer for the last
// quarter of that. A connection costs one question to TCP in three quarters of that time, and its messages nothing.
#include "core/util/address.h"
#include "soft/iwarp/driver.h"

#include <algorithm>

namespace rp::iwarp {
namespace {

// Keepalives count in seconds, and Linux answers at most two probes in each.
uint64_t dead_peer_ns(const Connection& connection)
{
    return std::max<uint64_t>(connection.ep->dead_peer_ns, 2 * RP_SECOND);
}

void look_at_peer(void* context)
{
    auto& connection = *static_cast<Connection*>(context);
    uint64_t silence_ns = 0, is_owed = 0;
    if (!os_socket_ask(connection.socket, OS_SOCKET_SILENCE_NS, &silence_ns))
        return;
    const uint64_t grace_ns = dead_peer_ns(connection) / 4, suspect_ns = 3 * grace_ns;
    const bool is_suspect = silence_ns >= suspect_ns &&
                            os_socket_ask(connection.socket, OS_SOCKET_IS_OWED_ANSWER, &is_owed) && is_owed != 0;
    if (is_suspect && connection.is_suspect)
        return end(connection, RP_E_TIMEOUT, "its host has stopped answering");
    connection.is_suspect = is_suspect;
    // TCP's clock is coarser than ours, so aim a little late.
    const uint64_t delay_ns = silence_ns < suspect_ns ? suspect_ns - silence_ns + grace_ns / 16 : grace_ns;
    rp_timer_start(connection.loop(), &connection.liveness, delay_ns);
}

} // namespace

rp_status watch_peer(Connection& connection)
{
    const uint64_t limit_ns = dead_peer_ns(connection);
    rp_timer_init(&connection.liveness, look_at_peer, &connection);
    RP_TRY(os_socket_tune(connection.socket, is_loopback(connection.ep->peer), limit_ns));
    if (limit_ns != RP_FOREVER)
        rp_timer_start(connection.loop(), &connection.liveness, limit_ns / 4 * 3);
    return RP_OK;
}

} // namespace rp::iwarp
