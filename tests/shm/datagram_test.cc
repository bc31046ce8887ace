// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Datagrams on the shm provider.
#include "rdmaport/datagram.h"

#include "tests/support/test_loop.h"

namespace rp::test {

TEST_GROUP(datagram)
{
    rp_cm_id* id = nullptr;
    rp_destination group{};
    size_t arrived = 0;

    static void on_event(void* context, const rp_cm_event* event)
    {
        const rp_cm_params params{.size = sizeof params, .send_depth = 1000, .recv_depth = 1000};
        const rp_addr group_address = address("239.255.77.1");
        if (event->type == RP_CM_ADDR_RESOLVED)
            CHECK_OK(rp_cm_open(event->id, &params));
        else if (event->type == RP_CM_ESTABLISHED)
            CHECK_OK(rp_cm_join(event->id, &group_address));
        else if (event->type == RP_CM_MULTICAST_JOIN)
            *static_cast<rp_destination*>(context) = *event->destination;
    }
};

TEST(datagram, BurstToAGroupWaitsForRoom)
{
    constexpr size_t count = 400; // several times what a ring holds
    const rp_loop_options options{.size = sizeof options, .provider = "shm"};
    rp_loop* created = nullptr;
    CHECK_OK(rp_loop_create(&options, &created));
    TestLoop loop{created};
    const rp_addr local = address("127.0.0.1:1");
    CHECK_OK(rp_cm_create_datagram(loop, on_event, &group, &id));
    CHECK_OK(rp_cm_resolve_addr(id, &local, 0));
    loop.run_until([&] { return group.qp_number != 0; });

    const rp_buffer* buffer = nullptr;
    const uint32_t bytes = rp_device_query(rp_cm_device(id))->max_datagram_bytes;
    CHECK_OK(rp_buffer_get(rp_cm_device(id), bytes, &buffer));
    rp_destination sender{};
    std::vector<rp_wr> requests(2 * count);
    for (size_t index = 0; index < requests.size(); ++index) {
        requests[index] = {.done = [](rp_wr* wr) { *static_cast<size_t*>(wr->context) += wr->status == RP_OK ? 1 : 0; },
                           .context = &arrived,
                           .op = static_cast<uint16_t>(index < count ? RP_OP_RECEIVE : RP_OP_SEND),
                           .segment_count = 1,
                           .destination = index < count ? &sender : &group,
                           .segments = {{buffer->mem, buffer->addr, bytes}}};
        CHECK_OK(rp_post(id, &requests[index]));
    }
    loop.run_until([&] { return arrived == requests.size(); });
    rp_buffer_put(buffer);
    rp_cm_destroy(id);
    loop.finish();
}

} // namespace rp::test
