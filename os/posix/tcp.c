// SPDX-License-Identifier: MIT OR GPL-2.0-only
// All that differs between Linux and illumos. An option that is refused leaves a default that is only slower.
#include "os/posix/socket.h"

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

bool posix_set_option(int fd, int level, int name, int value)
{
    return setsockopt(fd, level, name, &value, sizeof value) == 0;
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

bool posix_tcp_ask(int fd, enum os_socket_fact fact, uint64_t* answer)
{
    if (fact == OS_SOCKET_UNACKNOWLEDGED) {
        int queued = 0;
        const bool is_known = ioctl(fd, SIOCOUTQ, &queued) == 0;
        *answer = (uint64_t)queued;
        return is_known;
    }
    struct tcp_info info;
    if (fact == OS_SOCKET_READ_COST_BYTES || !get_info(fd, &info))
        return false;
    const uint32_t quiet_ms =
        info.tcpi_last_ack_recv < info.tcpi_last_data_recv ? info.tcpi_last_ack_recv : info.tcpi_last_data_recv;
    switch (fact) {
    case OS_SOCKET_SILENCE_NS:
        *answer = quiet_ms * RP_MILLISECOND;
        return true;
    case OS_SOCKET_IS_OWED_ANSWER:
        // A receiver that has shrunk its window answers each retransmission, and still leaves the data unacknowledged.
        *answer = info.tcpi_probes != 0 || (info.tcpi_unacked != 0 && info.tcpi_last_data_sent < quiet_ms);
        return true;
    case OS_SOCKET_BACKLOG_IS_FULL:
        // For a listener these two fields hold the queue's length and its limit.
        *answer = info.tcpi_unacked > info.tcpi_sacked;
        return true;
    default:
        return false;
    }
}

// Not TCP_USER_TIMEOUT, which also ends a connection whose live peer keeps its window shut for that long.
void posix_tcp_probe(int fd, uint64_t dead_peer_ns)
{
    const uint64_t interval_ns = dead_peer_ns / PROBES_BEFORE_DEATH;
    posix_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, within(interval_ns / RP_SECOND, 1, SHRT_MAX));
    posix_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, within(interval_ns / RP_SECOND, 1, SHRT_MAX));
    posix_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, 2 * PROBES_BEFORE_DEATH);
    posix_set_option(fd, IPPROTO_TCP, RTO_MAX_MS, within(interval_ns / RP_MILLISECOND, 1000, 120000));
    posix_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

#else

bool posix_tcp_ask(int fd, enum os_socket_fact fact, uint64_t* answer)
{
    (void)fd;
    (void)fact;
    (void)answer;
    return false;
}

// The abort threshold spares a peer that answers window probes.
void posix_tcp_probe(int fd, uint64_t dead_peer_ns)
{
    const int dead_ms = within(dead_peer_ns / RP_MILLISECOND, 1, INT_MAX);
    const int idle_ms = within((uint64_t)dead_ms / PROBES_BEFORE_DEATH, 1000, INT_MAX);
    posix_set_option(fd, IPPROTO_TCP, TCP_KEEPALIVE_THRESHOLD, idle_ms);
    posix_set_option(fd, IPPROTO_TCP, TCP_KEEPALIVE_ABORT_THRESHOLD, dead_ms - idle_ms);
    posix_set_option(fd, IPPROTO_TCP, TCP_ABORT_THRESHOLD, dead_ms);
    posix_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

#endif
