// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/sockets.h"

#include "rdmaport/base.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>

namespace rp::cli {

void set_socket_options(int socket, uint64_t timeout_ns)
{
    const auto set = [&](int level, int name, int value) { setsockopt(socket, level, name, &value, sizeof value); };
    const auto seconds = [](uint64_t ns) { return static_cast<int>(std::clamp<uint64_t>(ns / RP_SECOND, 1, 32767)); };
    set(IPPROTO_TCP, TCP_NODELAY, 1);
    set(IPPROTO_TCP, TCP_KEEPIDLE, seconds(timeout_ns / 2));
    set(IPPROTO_TCP, TCP_KEEPINTVL, seconds(timeout_ns / 6));
    set(IPPROTO_TCP, TCP_KEEPCNT, 3);
    set(SOL_SOCKET, SO_KEEPALIVE, 1);
}

int take_socket_error(int socket)
{
    int value = 0;
    socklen_t bytes = sizeof value;
    getsockopt(socket, SOL_SOCKET, SO_ERROR, &value, &bytes);
    return value;
}

size_t unacknowledged_bytes(int socket)
{
    int bytes = 0;
    ioctl(socket, SIOCOUTQ, &bytes);
    return bytes;
}

// TCP_USER_TIMEOUT would also end the connection of a live peer that does not read.
bool is_unanswered(int socket, uint64_t silence_ns)
{
    tcp_info info{};
    socklen_t bytes = sizeof info;
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &bytes);
    const uint32_t silence_ms = std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
    return silence_ms * RP_MILLISECOND >= silence_ns &&
           (info.tcpi_probes != 0 || (info.tcpi_unacked != 0 && info.tcpi_last_data_sent < silence_ms));
}

uint64_t raise_descriptor_limit()
{
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    const rlimit raised{limit.rlim_max, limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

} // namespace rp::cli
