// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Between our codes and those of verbs, whose numbers ib_core and rdma-core share, and the values that both are given.
#ifndef RDMAPORT_LINUX_COMMON_CODES_H
#define RDMAPORT_LINUX_COMMON_CODES_H

#include "os/provider.h"

#include <linux/errno.h>

enum {
    RPL_RNR_RETRY_FOREVER = 7, // always offered for the peer's Sends, since not every stack can choose its own
};

static inline uint8_t rpl_retry_count(const struct os_retry* retry)
{
    return retry->attempts != 0 ? retry->attempts - 1 : 7;
}

// From a positive errno.
rp_status rpl_status(int error);
// From enum ib_wc_status.
rp_status rpl_completion_failure(uint32_t code);
// From enum ib_event_type. RP_OK unless it is a fault of a queue pair.
rp_status rpl_qp_fault(uint32_t code);
// Sets the transport and what follows from it. `has_atomics` is the device's own word.
void rpl_describe_transport(enum rp_transport transport, bool has_atomics, struct rp_device_info* info);

// enum ib_wr_opcode, of a Send, Write, Read or atomic.
static inline uint32_t rpl_opcode(const struct rp_wr* wr)
{
    enum {
        WRITE_PLAIN,
        WRITE_WITH_IMM,
        SEND_PLAIN,
        SEND_WITH_IMM,
        READ_PLAIN,
        COMPARE_SWAP,
        FETCH_ADD,
        SEND_WITH_INV = 9
    };

    if (os_is_atomic(wr->op))
        return wr->op == RP_OP_FETCH_ADD ? FETCH_ADD : COMPARE_SWAP;
    if (wr->op == RP_OP_READ)
        return READ_PLAIN;
    if (wr->op == RP_OP_WRITE)
        return wr->flags & RP_WR_IMMEDIATE ? WRITE_WITH_IMM : WRITE_PLAIN;
    if (wr->flags & RP_WR_INVALIDATE)
        return SEND_WITH_INV;
    return wr->flags & RP_WR_IMMEDIATE ? SEND_WITH_IMM : SEND_PLAIN;
}

// Verbs keep the addend where they keep the value to compare with.
static inline uint64_t rpl_compare_add(const struct rp_wr* atomic)
{
    return atomic->op == RP_OP_FETCH_ADD ? os_operands_of(atomic)->value : os_operands_of(atomic)->compare;
}

// siw refuses an inline Send that invalidates.
static inline bool rpl_goes_inline(const struct os_ep* ep, const struct rp_wr* wr)
{
    return wr->op == RP_OP_SEND && wr->bytes != 0 && wr->bytes <= ep->device->info.max_inline_bytes &&
           !(wr->flags & RP_WR_INVALIDATE);
}

// The upper half of a connection's next exposure's address. A key comes back sooner or later, so a late access may find
// it valid again, but not for this address. Start `serial` at random: where connections must share a protection domain,
// another peer then has to guess an address as well as a key.
static inline uint64_t rpl_next_exposure_base(uint32_t* serial)
{
    *serial = *serial % 0x7fffffff + 1;
    return (uint64_t)*serial << 32;
}

static inline bool rpl_is_wildcard(const struct rp_addr* addr)
{
    return __builtin_memcmp(addr->ip, (uint8_t[sizeof addr->ip]){0}, sizeof addr->ip) == 0;
}

#endif
