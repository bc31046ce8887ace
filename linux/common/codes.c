// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/common/codes.h"

enum { KERNEL_ENOTSUPP = 524 }; // meant to stay inside the kernel, but drivers let it out

// A code that is in no row is a fault of the device.
struct meaning {
    rp_status status;
    uint16_t codes[6];
};

static const struct meaning errors[] = {
    {RP_E_INVALID, {EINVAL}},
    {RP_E_UNSUPPORTED, {EOPNOTSUPP, KERNEL_ENOTSUPP, EAFNOSUPPORT, EPROTONOSUPPORT, ENOSYS}},
    {RP_E_NO_MEMORY, {ENOMEM, ENOBUFS}},
    {RP_E_NO_RESOURCES, {ENOSPC, EBUSY, EAGAIN, EMFILE, ENFILE}},
    {RP_E_PERMISSION, {EPERM, EACCES}},
    {RP_E_TOO_BIG, {EMSGSIZE}},
    {RP_E_TIMEOUT, {ETIMEDOUT}},
    {RP_E_ADDRESS_IN_USE, {EADDRINUSE}},
    {RP_E_ADDRESS_NOT_LOCAL, {EADDRNOTAVAIL}},
    {RP_E_NO_DEVICE, {ENODEV}},
    {RP_E_UNREACHABLE, {ENETDOWN, ENETUNREACH, EHOSTDOWN, EHOSTUNREACH, ENODATA, ENXIO}},
    {RP_E_REFUSED, {ECONNREFUSED}},
    {RP_E_CONNECTION_LOST, {ECONNRESET, ECONNABORTED, ENETRESET, ENOTCONN, EPIPE}},
    {RP_E_PROTOCOL, {EPROTO}},
};

static const struct meaning completions[] = {
    {RP_E_FLUSHED, {5}},              // WR_FLUSH_ERR
    {RP_E_TOO_BIG, {1}},              // LOC_LEN_ERR
    {RP_E_BAD_KEY, {4, 6, 8}},        // LOC_PROT_ERR, MW_BIND_ERR, LOC_ACCESS_ERR
    {RP_E_PROTOCOL, {7}},             // BAD_RESP_ERR
    {RP_E_REMOTE_ACCESS, {10}},       // REM_ACCESS_ERR
    {RP_E_REMOTE_FAULT, {9, 11, 16}}, // REM_INV_REQ_ERR, REM_OP_ERR, REM_ABORT_ERR
    {RP_E_NO_RECEIVE, {13}},          // RNR_RETRY_EXC_ERR
    {RP_E_CONNECTION_LOST, {12, 20}}, // RETRY_EXC_ERR, RESP_TIMEOUT_ERR
};

static rp_status look_up(const struct meaning* table, size_t rows, uint32_t code)
{
    if (code == 0)
        return RP_OK;
    for (const struct meaning* row = table; row < table + rows; ++row) {
        for (size_t index = 0; index < sizeof row->codes / sizeof *row->codes; ++index) {
            if (row->codes[index] == code)
                return row->status;
        }
    }
    return RP_E_DEVICE_FAULT;
}

rp_status rpl_status(int error)
{
    return look_up(errors, sizeof errors / sizeof *errors, error);
}

rp_status rpl_completion_failure(uint32_t code)
{
    return look_up(completions, sizeof completions / sizeof *completions, code);
}

// A failed completion queue or shared receive queue is followed by QP_FATAL for each of its users.
rp_status rpl_qp_fault(uint32_t code)
{
    enum { QP_FATAL = 1, QP_REQ_ERR, QP_ACCESS_ERR };

    if (code == QP_FATAL)
        return RP_E_CONNECTION_LOST;
    if (code == QP_REQ_ERR)
        return RP_E_PROTOCOL;
    return code == QP_ACCESS_ERR ? RP_E_BAD_KEY : RP_OK;
}

void rpl_describe_transport(enum rp_transport transport, bool has_atomics, struct rp_device_info* info)
{
    info->transport = transport;
    if (transport == RP_TRANSPORT_IWARP) {
        // MPA carries 512 bytes, but siw counts them in eight bits, together with four of Read depths.
        info->max_connect_data = info->max_accept_data = info->max_reject_data = 251;
        return;
    }
    info->capabilities |= RP_CAN_IMMEDIATE | RP_CAN_RNR_RETRY | RP_CAN_ZERO_BASE | RP_CAN_PASSIVE_FIRST;
    // Never on iWARP: qedr reports them in that mode too, from its PCI bridge alone, and nothing says that they are RFC
    // 7306's.
    info->capabilities |= has_atomics ? RP_CAN_ATOMIC : 0;
    // What InfiniBand's REQ, REP and REJ hold, less rdma_cm's own header in the first.
    info->max_connect_data = 92 - 36;
    info->max_accept_data = 196;
    info->max_reject_data = 148;
}
