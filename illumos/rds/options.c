// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Socket options, and the ioctls that read RDS_INFO_* tables. sockfs has copied each option's value in.
#include "illumos/rds/af_rds.h"

#include <sys/time.h>

// For /etc/system: the most that SO_SNDBUF and SO_RCVBUF may ask for.
uint_t rdmaport_rds_max_buffer = 4 << 20;

static int set_buffer(volatile uint32_t* buffer, const void* value, socklen_t bytes)
{
    int wanted;
    if (bytes != sizeof wanted)
        return EINVAL;
    bcopy(value, &wanted, sizeof wanted);
    if (wanted <= 0)
        return EINVAL;
    if ((uint_t)wanted > rdmaport_rds_max_buffer)
        return ENOBUFS;
    *buffer = (uint_t)wanted;
    return 0;
}

// sockfs has made it a native timeval.
static int set_timeout(volatile uint64_t* timeout_ns, const void* value, socklen_t bytes)
{
    struct timeval time;
    if (bytes != sizeof time)
        return EINVAL;
    bcopy(value, &time, sizeof time);
    if (time.tv_sec < 0 || time.tv_usec < 0 || time.tv_usec >= MICROSEC)
        return EDOM;
    const uint64_t ns = (uint64_t)time.tv_sec * RP_SECOND + (uint64_t)time.tv_usec * RP_MICROSECOND;
    *timeout_ns = ns == 0 || time.tv_sec > INT32_MAX ? RP_FOREVER : ns;
    return 0;
}

static int set_socket_option(struct rprds_socket* socket, int name, const void* value, socklen_t bytes)
{
    switch (name) {
    case SO_SNDBUF: {
        const int error = set_buffer(&socket->send_bytes, value, bytes);
        rp_afrds_resized(socket->file);
        rprds_update_flow(socket);
        return error;
    }
    case SO_RCVBUF:
        return set_buffer(&socket->receive_bytes, value, bytes);
    case SO_SNDTIMEO:
        return set_timeout(&socket->send_timeout_ns, value, bytes);
    case SO_RCVTIMEO:
        return set_timeout(&socket->receive_timeout_ns, value, bytes);
    case SO_REUSEADDR: // programs set it, and it has no effect on any RDS
        return 0;
    default:
        return ENOPROTOOPT;
    }
}

int rprds_set_option(sock_lower_handle_t handle, int level, int name, const void* value, socklen_t bytes,
                     cred_t* credentials)
{
    struct rprds_socket* socket = rprds_socket(handle);
    if (level == SOL_SOCKET)
        return set_socket_option(socket, name, value, bytes);
    if (level != SOL_RDS)
        return ENOPROTOOPT;
    if (name == RDS_CANCEL_SENT_TO) {
        struct rp_addr peer;
        return rprds_load_name(value, bytes, &peer) ? rprds_errno(rp_afrds_cancel(socket->file, &peer)) : EINVAL;
    }
    const rp_status status = rp_afrds_set_option(socket->file, name, value, bytes);
    return status == RP_E_UNSUPPORTED ? ENOPROTOOPT : rprds_errno(status);
}

int rprds_get_option(sock_lower_handle_t handle, int level, int name, void* value, socklen_t* bytes,
                     cred_t* credentials)
{
    const struct rprds_socket* socket = rprds_socket(handle);
    struct rp_afrds_info info = {.size = sizeof info};
    (void)rp_afrds_query(socket->file, &info);
    uint32_t answer;
    if (level == SOL_SOCKET && (name == SO_SNDBUF || name == SO_RCVBUF))
        answer = name == SO_SNDBUF ? socket->send_bytes : socket->receive_bytes;
    else if (level == SOL_RDS && (name == RDS_RECVERR || name == RDS_CONG_MONITOR))
        answer = name == RDS_RECVERR ? info.reports_errors : info.monitors_congestion;
    else
        return ENOPROTOOPT;
    if (*bytes < sizeof answer)
        return EINVAL;
    bcopy(&answer, value, sizeof answer);
    *bytes = sizeof answer;
    return 0;
}

int rprds_ioctl(sock_lower_handle_t handle, int command, intptr_t arg, int mode, int32_t* result, cred_t* credentials)
{
    if (command < RDS_INFO_FIRST || command > RDS_INFO_LAST)
        return rprds_interface_ioctl(command, (void*)arg, credentials);
    struct rds_info_arg where;
    uint32_t bytes;
    if (copyin((void*)arg, &where, sizeof where) != 0 || copyin((void*)where.lenp, &bytes, sizeof bytes) != 0)
        return EFAULT;
    struct rp_afrds_range table = {where.datap, bytes};
    uint32_t row_bytes;
    const rp_status status = rp_afrds_list(rprds_socket(handle)->host, command, &table, &row_bytes);
    if (status != RP_OK && status != RP_E_TOO_BIG)
        return status == RP_E_UNSUPPORTED ? ENOPROTOOPT : rprds_errno(status);
    bytes = (uint32_t)MIN(table.bytes, UINT32_MAX);
    if (copyout(&bytes, (void*)where.lenp, sizeof bytes) != 0)
        return EFAULT;
    *result = 0;
    return status == RP_OK ? 0 : ENOSPC;
}
