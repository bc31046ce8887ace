// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Queues, completions and datagram routes, on the model.
#include "rdmaport/datagram.h"

#include <fcntl.h>

#include "tests/verbs/on_card.h"

using namespace rp::test;

TEST_GROUP(queues){};

TEST(queues, a_write_with_immediate_data_puts_nothing_in_the_receive)
{
    Host host{mlx5_ib};
    const Dialled end{host.loop, usual_params};
    const Block block{end, 4096};
    for (const uint32_t written : {100, 1 << 20}) {
        Request receive{RP_OP_RECEIVE, block.all()};
        CHECK_OK(rp_post(end.id, &receive));
        host.loop.run_until([&] { return !end.queue_pair->receives.empty(); });
        host.card.receive(*end.queue_pair, IBV_WC_RECV_RDMA_WITH_IMM, written);
        CHECK_OK(receive.await(host.loop));
        LONGS_EQUAL(RP_WR_IMMEDIATE, receive.flags);
        LONGS_EQUAL(0, receive.bytes);
    }
}

TEST(queues, send_with_invalidate_is_offered_only_where_the_library_has_it)
{
    for (const Driver& driver : {mlx5_roce, bnxt_re}) {
        Host host{driver};
        rp_device_info info{.size = sizeof info};
        CHECK_OK(rp_device_list(host.loop, 0, &info));
        CHECK_EQUAL(driver.vendor != bnxt_re.vendor, (info.capabilities & RP_CAN_SEND_INVALIDATE) != 0);
    }
}

TEST(queues, the_deepest_queue_that_is_offered_can_be_made)
{
    Host host{mlx5_ib};
    const Dialled end{host.loop, {.size = sizeof(rp_cm_params), .send_depth = UINT32_MAX, .recv_depth = UINT32_MAX}};
    LONGS_EQUAL(IBV_QPS_RTS, end.queue_pair->state);
}

TEST(queues, an_unplugged_card_leaves_no_descriptor)
{
    Host host{mlx5_ib};
    Dialled end{host.loop, usual_params};
    host.card.is_unplugged = true;
    host.card.answer = {RDMA_CM_EVENT_DEVICE_REMOVAL};
    host.card.cm_context.cmd_fd = host.card.cm_context.async_fd = -1;
    Dialled messenger{host.loop};
    CHECK_OK(rp_cm_connect(messenger.id, nullptr));
    end.await(host.loop, RP_CM_DEVICE_REMOVAL);
    host.loop.run_until([&] { return fcntl(host.card.completion_descriptor, F_GETFD) < 0; });
}

// One link-local address, on an interface and on its VLAN.
TEST(queues, a_datagram_leaves_by_its_own_interface_and_by_the_version_that_was_routed)
{
    for (const bool is_routed : {false, true}) {
        Host host{mlx5_roce};
        host.card.gids = {{.gid_type = IBV_GID_TYPE_ROCE_V1, .ndev_ifindex = 2},
                          {.gid_type = IBV_GID_TYPE_ROCE_V2, .ndev_ifindex = 2},
                          {.gid_type = IBV_GID_TYPE_ROCE_V1, .ndev_ifindex = 5},
                          {.gid_type = IBV_GID_TYPE_ROCE_V2, .ndev_ifindex = 5}};
        host.card.routed_gid_index = 2;
        host.card.answer = {RDMA_CM_EVENT_ESTABLISHED};
        End end;
        CHECK_OK(rp_cm_create_datagram(host.loop, End::on_event, &end, &end.id));
        end.resolve(host.loop, address("[fe80::1%5]:7"));
        CHECK_OK(is_routed ? rp_cm_connect(end.id, nullptr) : rp_cm_open(end.id, nullptr));
        end.await(host.loop, RP_CM_ESTABLISHED);
        rp_destination destination{.qp_number = 7};
        destination.is_global = true;
        Request send{RP_OP_SEND};
        send.destination = &destination;
        CHECK_OK(send.run(host.loop, end));
        LONGS_EQUAL(is_routed ? 2 : 3, host.card.handle_gid_index);
        end.close();
    }
}
