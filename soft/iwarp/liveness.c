// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Tells a dead host from a slow process. A live host's TCP answers data, keepalives and window probes, whatever its
// application does. So a peer is dead if it has been silent for dead_peer_ns, and has owed an answer for the last
// quarter of that. A connection costs one system call in three quarters of that time, and its messages cost nothing.
#include "soft/iwarp/driver.h"

// Keepalives count in seconds, and Linux answers at most two probes in each.
#define MIN_DEAD_PEER_NS (2 * RP_SECOND)

static uint64_t dead_peer_ns(const struct iwarp_endpoint* endpoint)
{
    return endpoint->ep->dead_peer_ns < MIN_DEAD_PEER_NS ? MIN_DEAD_PEER_NS : endpoint->ep->dead_peer_ns;
}

static void look(void* context)
{
    struct iwarp_endpoint* endpoint = context;
    struct iwarp_silence silence;
    if (!iwarp_tcp_silence(endpoint->socket.watch.fd, &silence))
        return;
    const uint64_t grace_ns = dead_peer_ns(endpoint) / 4, suspect_ns = 3 * grace_ns;
    const bool is_suspect = silence.length_ns >= suspect_ns && silence.owes_answer;
    if (is_suspect && endpoint->is_suspect) {
        iwarp_end(endpoint, RP_E_TIMEOUT, "its host has stopped answering");
        return;
    }
    endpoint->is_suspect = is_suspect;
    // TCP's clock is coarser than ours, so aim a little late.
    const uint64_t delay_ns =
        silence.length_ns < suspect_ns ? suspect_ns - silence.length_ns + grace_ns / 16 : grace_ns;
    rp_timer_start(iwarp_loop_of(endpoint), &endpoint->liveness, delay_ns);
}

void iwarp_watch_peer(struct iwarp_endpoint* endpoint)
{
    rp_timer_init(&endpoint->liveness, look, endpoint);
    if (endpoint->ep->dead_peer_ns == RP_FOREVER)
        return;
    iwarp_tcp_probe(endpoint->socket.watch.fd, dead_peer_ns(endpoint));
    rp_timer_start(iwarp_loop_of(endpoint), &endpoint->liveness, dead_peer_ns(endpoint) / 4 * 3);
}
