// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The numbers and layouts that programs take from linux/rds.h and from illumos's sys/rds.h.
#pragma once

#include "core/util/objects.h"
#include "rdmaport/afrds.h"

namespace rp::rds::abi {

enum Option { get_mr = 2, free_mr = 3, recverr = 5, cong_monitor = 6, get_mr_for_dest = 7 };

// Those from `fetch_add` on are Linux's alone.
enum Control {
    rdma_args = 1,
    rdma_dest,
    rdma_map,
    rdma_status,
    cong_update,
    fetch_add,
    compare_swap,
    masked_fetch_add,
    masked_compare_swap
};

// Those from `connections6` on are Linux's alone.
enum Table {
    counters = 10000,
    connections = 10001,
    unsent = 10003,
    unacknowledged = 10004,
    unread = 10005,
    sockets = 10006,
    rdma_connections = 10008,
    connections6 = 10011,
    unsent6 = 10012,
    unacknowledged6 = 10013,
    unread6 = 10014,
    sockets6 = 10015,
    rdma_connections6 = 10017,
};

constexpr uint64_t flag_write = 0x01;
constexpr uint64_t flag_fence = 0x02;
constexpr uint64_t flag_use_once = 0x08;
constexpr uint64_t flag_notify = 0x20;
constexpr uint64_t flag_silent = 0x40;

constexpr uint64_t max_rdma_bytes = 1 << 20;
constexpr uint64_t max_ranges = 1024;

struct RegionArgs {
    rp_afrds_range memory;
    uint64_t cookie_addr;
    uint64_t flags;
};

struct FreeArgs {
    uint64_t cookie;
    uint64_t flags;
};

struct TransferArgs {
    uint64_t cookie;
    rp_afrds_range remote;
    uint64_t ranges_addr;
    uint64_t range_count;
    uint64_t flags;
    uint64_t token;
};

struct AtomicArgs {
    uint64_t cookie;
    uint64_t local_addr;
    uint64_t remote_addr;
    uint64_t operands[4]; // the addend and its mask; or what to compare, what to swap in, and their masks
    uint64_t flags;
    uint64_t token;
};

enum class Outcome : int32_t { success, remote_error, canceled, dropped, other_error };

struct Notice {
    uint64_t token;
    Outcome outcome;
    uint32_t padding = 0;
};

// A control message need not be aligned.
template <class Args>
[[nodiscard]] rp_status load(const void* data, size_t bytes, Args& args)
{
    if (bytes < sizeof args)
        return RP_E_INVALID;
    copy_bytes(&args, data, sizeof args);
    return RP_OK;
}

} // namespace rp::rds::abi
