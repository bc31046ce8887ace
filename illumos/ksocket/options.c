// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A socket's settings, and the little that TCP and the processor tell.
#include "illumos/ksocket/ksocket.h"

#include <sys/filio.h>
#include <sys/x86_archext.h>

#include <netinet/tcp.h>

// TCP does not grow a socket's buffers, and its default of 48 KiB for sending holds a fast link back.
enum { BUFFER_BYTES = 512 << 10 };
// A read is only a function call, so all but small payloads are worth one that puts them in place.
enum { READ_COST_BYTES = 1024 };
enum { LONGEST_PROBE_INTERVAL_MS = 60000, LONGEST_PATIENCE_MS = INT32_MAX / 2 };

int rpi_socket_set(const struct os_socket* socket, int level, int name, int value)
{
    return ksocket_setsockopt(socket->native, level, name, &value, sizeof value, socket->cred);
}

int rpi_socket_prepare(const struct os_socket* socket, enum rp_family family, uint8_t type_of_service)
{
    // These fail if the administrator's max_buf is lower, and the defaults then hold.
    (void)rpi_socket_set(socket, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
    (void)rpi_socket_set(socket, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES);
    int on = 1, unused;
    const int error = ksocket_ioctl(socket->native, FIONBIO, (intptr_t)&on, &unused, socket->cred);
    if (error != 0 || type_of_service == 0)
        return error;
    return family == RP_IPV4 ? rpi_socket_set(socket, IPPROTO_IP, IP_TOS, type_of_service)
                             : rpi_socket_set(socket, IPPROTO_IPV6, IPV6_TCLASS, type_of_service);
}

// Keepalives find a dead peer of an idle connection, and the abort threshold that of a busy one. TCP holds a closed
// window to the same threshold, so its probes must come more often, or a slow reader would pass for dead.
static int limit_silence(const struct os_socket* socket, uint64_t dead_peer_ns)
{
    const int limit_ms = (int)MIN(dead_peer_ns / RP_MILLISECOND, LONGEST_PATIENCE_MS);
    const int settings[][2] = {
        {TCP_RTO_MAX, MIN(limit_ms / 4, LONGEST_PROBE_INTERVAL_MS)},
        {TCP_ABORT_THRESHOLD, limit_ms},
        {TCP_KEEPALIVE_THRESHOLD, limit_ms / 2},
        {TCP_KEEPALIVE_ABORT_THRESHOLD, limit_ms / 2},
    };
    for (size_t index = 0; index < ARRAY_SIZE(settings); ++index) {
        const int error = rpi_socket_set(socket, IPPROTO_TCP, settings[index][0], settings[index][1]);
        if (error != 0 && error != EINVAL)
            return error;
    }
    return rpi_socket_set(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
}

// EINVAL means a connection that has just ended, which the next read reports, or a time outside the system's bounds.
rp_status os_socket_tune(struct os_socket* socket, bool is_loopback, uint64_t dead_peer_ns)
{
    int error = rpi_socket_set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
    if (error == 0 && dead_peer_ns != RP_FOREVER)
        error = limit_silence(socket, dead_peer_ns);
    return error == EINVAL ? RP_OK : rpi_socket_status(socket, error);
}

// Asking can wait for memory, so the first answer is kept. If the path's MSS shrinks, FPDUs merely span segments.
bool os_socket_ask(struct os_socket* socket, enum os_socket_fact fact, uint64_t* answer)
{
    if (fact == OS_SOCKET_READ_COST_BYTES) {
        *answer = READ_COST_BYTES;
        return true;
    }
    if (fact != OS_SOCKET_MSS)
        return false;
    int bytes = sizeof socket->mss;
    if (socket->mss == 0)
        (void)ksocket_getsockopt(socket->native, IPPROTO_TCP, TCP_MAXSEG, &socket->mss, &bytes, socket->cred);
    *answer = socket->mss;
    return socket->mss != 0;
}

bool os_has_crc32_instruction(void)
{
    return is_x86_feature(x86_featureset, X86FSET_SSE4_2);
}
