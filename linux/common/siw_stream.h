// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the TCP stream under a siw connection says of its peer.
//
// siw completes a Send or Write once TCP has queued it. So a completion does not show that the peer has it, and the
// core's probes succeed for the quarter of an hour that TCP takes to give up on a dead host. TCP's own state tells
// both. Each provider's siw_stream.c samples that on a timer, and the verdicts are here.
#ifndef RDMAPORT_LINUX_COMMON_SIW_STREAM_H
#define RDMAPORT_LINUX_COMMON_SIW_STREAM_H

#include "os/provider.h"

#define RPL_DELIVERY_POLL_NS (10 * RP_MILLISECOND)

struct rpl_tcp_sample {
    bool is_closed;
    bool is_acknowledged; // everything but the FIN
    uint8_t retransmits, window_probes;
    uint64_t silence_ns; // since the last data or acknowledgement
};

// The core's probes see to it that a silent peer has something to acknowledge. One that lives but does not read still
// answers TCP's window probes.
static inline bool rpl_peer_is_dead(const struct os_ep* ep, struct rpl_tcp_sample tcp)
{
    return tcp.silence_ns >= ep->dead_peer_ns && (tcp.retransmits != 0 || tcp.window_probes > 1);
}

// Ends the connection if its peer is dead. Returns how long to wait before the next sample.
static inline uint64_t rpl_check_peer(struct os_ep* ep, struct rpl_tcp_sample tcp)
{
    if (rpl_peer_is_dead(ep, tcp))
        core_ep_ended(ep, RP_E_TIMEOUT, NULL);
    return tcp.silence_ns < ep->dead_peer_ns ? ep->dead_peer_ns - tcp.silence_ns : ep->dead_peer_ns / 8;
}

// For core_ep_delivered, `waited_ns` after the disconnect. RP_E_AGAIN until it is known.
static inline rp_status rpl_delivery(const struct os_ep* ep, struct rpl_tcp_sample tcp, uint64_t waited_ns)
{
    if (tcp.is_acknowledged)
        return RP_OK;
    return tcp.is_closed || rpl_peer_is_dead(ep, tcp) || waited_ns >= 5 * RP_SECOND ? RP_E_UNDELIVERED : RP_E_AGAIN;
}

#endif
