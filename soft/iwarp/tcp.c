// SPDX-License-Identifier: MIT OR GPL-2.0-only
// All that differs between Linux and illumos. An option that is refused leaves a default that is only slower.
#include "soft/iwarp/socket.h"

#include <limits.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

enum { PROBES_BEFORE_DEATH = 4 };

static int within(uint64_t value, int least, int most)
{
    if (value > (uint64_t)most)
        return most;
    return (int)value < least ? least : (int)value;
}

#ifdef __linux__

#include <linux/sockios.h>
#include <sys/ioctl.h>

enum { RTO_MAX_MS = 44 }; // TCP_RTO_MAX_MS, from Linux 6.15; it spaces window probes too

static bool get_info(int fd, struct tcp_info* info)
{
    socklen_t length = sizeof *info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &length) == 0 && length >= offsetof(struct tcp_info, tcpi_pmtu);
}

bool iwarp_tcp_unacknowledged(int fd, size_t* count)
{
    int queued = 0;
    const bool is_known = ioctl(fd, SIOCOUTQ, &queued) == 0;
    *count = (size_t)queued;
    return is_known;
}

bool iwarp_tcp_silence(int fd, struct iwarp_silence* silence)
{
    struct tcp_info info;
    if (!get_info(fd, &info))
        return false;
    const uint32_t quiet_ms =
        info.tcpi_last_ack_recv < info.tcpi_last_data_recv ? info.tcpi_last_ack_recv : info.tcpi_last_data_recv;
    // A receiver that has shrunk its window answers each retransmission, and still leaves the data unacknowledged.
    silence->owes_answer = info.tcpi_probes != 0 || (info.tcpi_unacked != 0 && info.tcpi_last_data_sent < quiet_ms);
    silence->length_ns = quiet_ms * RP_MILLISECOND;
    return true;
}

// For a listener these two fields hold the queue's length and its limit.
bool iwarp_tcp_backlog_is_full(int listener)
{
    struct tcp_info info;
    return get_info(listener, &info) && info.tcpi_unacked > info.tcpi_sacked;
}

// Not TCP_USER_TIMEOUT, which also ends a connection whose live peer keeps its window shut for that long.
void iwarp_tcp_probe(int fd, uint64_t dead_peer_ns)
{
    const uint64_t interval_ns = dead_peer_ns / PROBES_BEFORE_DEATH;
    iwarp_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, within(interval_ns / RP_SECOND, 1, SHRT_MAX));
    iwarp_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, within(interval_ns / RP_SECOND, 1, SHRT_MAX));
    iwarp_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 2 * PROBES_BEFORE_DEATH);
    iwarp_set_option(fd, IPPROTO_TCP, RTO_MAX_MS, within(interval_ns / RP_MILLISECOND, 1000, 120000));
    iwarp_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

#else

bool iwarp_tcp_unacknowledged(int fd, size_t* count)
{
    (void)fd;
    (void)count;
    return false;
}

bool iwarp_tcp_silence(int fd, struct iwarp_silence* silence)
{
    (void)fd;
    (void)silence;
    return false;
}

bool iwarp_tcp_backlog_is_full(int listener)
{
    (void)listener;
    return false;
}

// The abort threshold spares a peer that answers window probes.
void iwarp_tcp_probe(int fd, uint64_t dead_peer_ns)
{
    const int dead_ms = within(dead_peer_ns / RP_MILLISECOND, 1, INT_MAX);
    const int idle_ms = within((uint64_t)dead_ms / PROBES_BEFORE_DEATH, 1000, INT_MAX);
    iwarp_set_option(fd, IPPROTO_TCP, TCP_KEEPALIVE_THRESHOLD, idle_ms);
    iwarp_set_option(fd, IPPROTO_TCP, TCP_KEEPALIVE_ABORT_THRESHOLD, dead_ms - idle_ms);
    iwarp_set_option(fd, IPPROTO_TCP, TCP_ABORT_THRESHOLD, dead_ms);
    iwarp_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

#endif
