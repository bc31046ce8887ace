// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The numbers and layouts of Linux's verbs interface that its headers leave out, or that C++ would lay out differently.
#pragma once

#include <netinet/in.h>

#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_rxe.h>

#include <bit>
#include <cstdint>

namespace rp::run {

constexpr uint8_t only_port = 1;
constexpr uint32_t max_segments = 32;

enum class Opcode : uint32_t {
    write,
    write_with_immediate,
    send,
    send_with_immediate,
    read,
    compare_swap,
    fetch_add,
    local_invalidate,
    bind_window,
    send_with_invalidate,
    flush = 14,
    atomic_write,
};

enum SendFlag : uint32_t { send_fence = 1, send_signaled = 2, send_solicited = 4, send_inline = 8 };

enum AccessFlag : uint32_t {
    local_write = IB_UVERBS_ACCESS_LOCAL_WRITE,
    remote_write = IB_UVERBS_ACCESS_REMOTE_WRITE,
    remote_read = IB_UVERBS_ACCESS_REMOTE_READ,
    remote_atomic = IB_UVERBS_ACCESS_REMOTE_ATOMIC,
    window_bind = IB_UVERBS_ACCESS_MW_BIND,
    zero_based = IB_UVERBS_ACCESS_ZERO_BASED,
    on_demand = IB_UVERBS_ACCESS_ON_DEMAND,
    flush_global = 1 << 8,
    flush_persistent = 1 << 9,
    // All that there are: the above, huge pages, and hints that a device may ignore.
    known_access = 0x3ff | IB_UVERBS_ACCESS_OPTIONAL_RANGE,
};

// enum ibv_wc_status
enum class Status : uint32_t {
    success,
    local_length,
    local_operation,
    local_protection = 4,
    flushed,
    window_bind,
    remote_invalid_request = 9,
    remote_access,
    remote_operation,
    retry_exceeded,
    rnr_retry_exceeded,
};

enum CompletionOpcode : uint32_t { wc_flush = 8, wc_atomic_write, wc_receive = 128, wc_receive_write };
enum CompletionFlag : uint32_t { wc_route_header = 1, wc_with_immediate = 2, wc_with_invalidate = 8 };

// enum ibv_event_type
enum class Event : uint32_t {
    cq_error,
    qp_fatal,
    qp_request_error,
    qp_access_error,
    sq_drained = 5,
    device_fatal = 8,
    srq_limit = 15,
    last_receive,
};

enum class QpState : uint8_t { reset, init, rtr, rts, sqd, sqe, error };

// enum ibv_qp_attr_mask
enum Attribute : uint32_t {
    new_state_bit = 1 << 0,
    current_state_bit = 1 << 1,
    drained_event_bit = 1 << 2,
    access_bit = 1 << 3,
    pkey_index_bit = 1 << 4,
    port_bit = 1 << 5,
    qkey_bit = 1 << 6,
    path_bit = 1 << 7,
    path_mtu_bit = 1 << 8,
    timeout_bit = 1 << 9,
    retry_count_bit = 1 << 10,
    rnr_retry_bit = 1 << 11,
    receive_psn_bit = 1 << 12,
    initiator_depth_bit = 1 << 13,
    other_path_bit = 1 << 14,
    rnr_timer_bit = 1 << 15,
    send_psn_bit = 1 << 16,
    responder_resources_bit = 1 << 17,
    migration_state_bit = 1 << 18,
    peer_number_bit = 1 << 20,
};

// enum ibv_mtu
constexpr uint8_t mtu_code(uint32_t bytes)
{
    return std::countr_zero(bytes) - 7;
}

// struct ib_uverbs_query_qp_resp, which cannot be a member since it ends in an open array.
struct QpValues {
    ib_uverbs_qp_dest dest, alt_dest;
    uint32_t max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data;
    uint32_t qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags;
    uint16_t pkey_index, alt_pkey_index;
    uint8_t qp_state, cur_qp_state, path_mtu, path_mig_state, sq_draining, max_rd_atomic, max_dest_rd_atomic;
    uint8_t min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry, alt_port_num, alt_timeout, sq_sig_all;
    uint8_t reserved[5];
};
static_assert(sizeof(QpValues) == sizeof(ib_uverbs_query_qp_resp));

// The end of an entry of rxe's rings. Segments or inline bytes follow it.
struct EntryTail {
    uint32_t bytes;
    uint32_t unused[2];
    uint32_t segments;
    uint32_t unused_too[2];
};

struct SendEntry {
    rxe_send_wr wr;
    uint32_t unused[10];
    EntryTail tail;
};

// In rxe_send_wr::wr, since Linux 6.2.
struct FlushEntry {
    uint64_t remote_addr;
    uint32_t bytes;
    uint32_t rkey;
    uint8_t placement; // enum ibv_placement_type, in the order of the two access flags
    uint8_t is_of_whole_region;
};

struct ReceiveEntry {
    uint64_t wr_id;
    uint32_t unused[2];
    EntryTail tail;
};

} // namespace rp::run
