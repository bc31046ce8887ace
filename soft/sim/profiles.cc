// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/sim/profiles.h"

#include "rdmaport/wr.h"

namespace rp::sim {
namespace {

constexpr uint32_t on_linux = RP_CAN_SEND_INVALIDATE | RP_CAN_BE_INVALIDATED | RP_CAN_ZERO_BASE |
                              RP_CAN_SHARE_RECEIVES | RP_CAN_PAGE_LISTS | RP_CAN_EXPOSE_WITH_SEND;
constexpr uint32_t ib_transport =
    RP_CAN_IMMEDIATE | RP_CAN_RNR_RETRY | RP_CAN_PASSIVE_FIRST | RP_CAN_SERVICE_ID | RP_CAN_ATOMIC;
constexpr uint32_t datagrams = RP_CAN_DATAGRAM | RP_CAN_MULTICAST;
constexpr uint32_t on_illumos = ib_transport | datagrams | RP_CAN_ZERO_BASE | RP_CAN_SHARE_RECEIVES;
constexpr uint32_t as_software = on_linux | RP_CAN_GAPS | RP_CAN_ATOMIC;

// clang-format off
constexpr Profile profile_table[] = {
    // name        transport                capabilities                         queue    CQ       inline RDMA bytes reads MTU
    {"qedr-roce",  RP_TRANSPORT_ROCE,       on_linux | ib_transport,             32767,   8388480, 64, 4 << 20,          32,  1024, false, false, true},
    {"qedr-iwarp", RP_TRANSPORT_IWARP,      on_linux,                            32767,   8388480, 64, 4 << 20,          32,  0,    false, false, true},
    {"hermon",     RP_TRANSPORT_INFINIBAND, on_illumos | RP_CAN_SEND_INVALIDATE, 16352,   262143,  0,  1 << 30,          16,  2048},
    {"tavor",      RP_TRANSPORT_INFINIBAND, on_illumos,                          65536,   131071,  0,  1 << 30,          4,   2048},
    {"rxe",        RP_TRANSPORT_ROCE,       on_linux | ib_transport | datagrams, 1 << 20, 32767,   64, 511 * page_bytes, 128, 1024},
    {"siw",        RP_TRANSPORT_IWARP,      on_linux,                            32768,   3276800, 64, 255 * page_bytes, 128, 0,    true,  true},
    {"soft",       RP_TRANSPORT_IWARP,      as_software,                         65536,   1 << 30, 0,  1 << 30,          128, 0},
};
// clang-format on

} // namespace

rp_device_info Profile::describe() const
{
    return {.transport = transport,
            .capabilities = capabilities,
            .max_queue_depth = queue_depth,
            .max_segments = RP_MAX_SEGMENTS,
            .max_inline_bytes = inline_bytes,
            .max_rdma_bytes = rdma_bytes,
            .max_responder_resources = read_depth,
            .max_initiator_depth = read_depth,
            .max_connect_data = is_iwarp() ? 251U : 56U,
            .max_accept_data = is_iwarp() ? 251U : 196U,
            .max_reject_data = is_iwarp() ? 251U : 148U,
            .max_datagram_bytes = (capabilities & RP_CAN_DATAGRAM) != 0 ? mtu_bytes : 0};
}

std::span<const Profile> profiles()
{
    return profile_table;
}

} // namespace rp::sim
