// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the device and its port say of themselves.
#include "linux/run/context.h"
#include "linux/run/device.h"
#include "linux/run/gids.h"

#include <endian.h>

namespace rp::run {

ib_uverbs_query_device_resp describe_device()
{
    constexpr uint32_t no_vendor = 0xffffff; // as rxe's
    constexpr uint32_t atomic_within_device = 1;
    constexpr uint32_t many = 1 << 20; // of what only memory limits
    const sim::Profile& limits = settings().limits;
    const uint32_t groups = settings().can(RP_CAN_MULTICAST) ? 8192 : 0;
    return {.node_guid = htobe64(node_guid),
            .sys_image_guid = htobe64(node_guid),
            .max_mr_size = UINT64_MAX,
            .page_size_cap = 0xfffff000,
            .vendor_id = no_vendor,
            .max_qp = max_queue_pairs,
            .max_qp_wr = limits.queue_depth,
            .device_cap_flags = IB_UVERBS_DEVICE_CURR_QP_STATE_MOD | IB_UVERBS_DEVICE_SYS_IMAGE_GUID |
                                IB_UVERBS_DEVICE_RC_RNR_NAK_GEN | IB_UVERBS_DEVICE_SRQ_RESIZE |
                                IB_UVERBS_DEVICE_MEM_WINDOW | IB_UVERBS_DEVICE_MEM_MGT_EXTENSIONS |
                                IB_UVERBS_DEVICE_MEM_WINDOW_TYPE_2B,
            .max_sge = max_segments,
            .max_sge_rd = max_segments,
            .max_cq = max_queues - max_queue_pairs,
            .max_cqe = max_cq_entries(),
            .max_mr = max_keys,
            .max_pd = many,
            .max_qp_rd_atom = limits.read_depth,
            .max_res_rd_atom = limits.read_depth * max_queue_pairs,
            .max_qp_init_rd_atom = limits.read_depth,
            .atomic_cap = settings().can(RP_CAN_ATOMIC) ? atomic_within_device : 0,
            .max_mw = max_keys,
            .max_mcast_grp = groups,
            .max_mcast_qp_attach = groups,
            .max_total_mcast_qp_attach = groups * groups,
            .max_ah = many,
            .max_srq = settings().can(RP_CAN_SHARE_RECEIVES) ? max_queue_pairs : 0,
            .max_srq_wr = limits.queue_depth,
            .max_srq_sge = max_segments,
            .max_pkeys = 1,
            .local_ca_ack_delay = 15,
            .phys_port_cnt = 1};
}

uint32_t max_cq_entries()
{
    constexpr uint32_t of_largest_ring = (1 << 25) - 1;
    return std::min(settings().limits.cq_entries, of_largest_ring);
}

int check_limit(const char* name, uint32_t asked, uint32_t limit)
{
    if (asked <= limit)
        return 0;
    const std::string_view card = settings().limits.name;
    remark(name, "a verb was refused (EINVAL): %s is %u, and the limit of %.*s is %u", name, asked,
           static_cast<int>(card.size()), card.data(), limit);
    return EINVAL;
}

int refuse_feature(const char* feature)
{
    const std::string_view card = settings().limits.name;
    remark(feature, "a verb was refused (EOPNOTSUPP): %.*s has no %s", static_cast<int>(card.size()), card.data(),
           feature);
    return EOPNOTSUPP;
}

ib_uverbs_query_port_resp describe_port()
{
    constexpr uint8_t active = 4, link_up = 5, ethernet = 2, four_lanes = 2, gbit_25 = 32;
    const uint8_t mtu = mtu_code(settings().limits.mtu_bytes);
    return {.port_cap_flags = IB_UVERBS_PCF_CM_SUP | IB_UVERBS_PCF_IP_BASED_GIDS,
            .max_msg_sz = settings().limits.rdma_bytes,
            .gid_tbl_len = gid_table_length,
            .pkey_tbl_len = 1,
            .state = active,
            .max_mtu = mtu,
            .active_mtu = mtu,
            .max_vl_num = 1,
            .active_width = four_lanes,
            .active_speed = gbit_25,
            .phys_state = link_up,
            .link_layer = ethernet,
            .flags = IB_UVERBS_QPF_GRH_REQUIRED};
}

} // namespace rp::run
