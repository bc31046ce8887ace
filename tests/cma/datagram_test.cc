// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <cstring>

#include "tests/cma/stage.h"

using namespace rp::test;

TEST_GROUP_BASE(Datagram, Stage)
{
    std::list<rp_destination> destinations;
    const rp_addr group = address("239.1.2.3");

    void setup() override
    {
        script.info.transport = RP_TRANSPORT_ROCE;
        script.info.capabilities = RP_CAN_DATAGRAM | RP_CAN_MULTICAST;
    }

    rp_cm_id* resolving()
    {
        CHECK_OK(rp_cm_create_datagram(loop, on_event, this, &ids.emplace_back()));
        CHECK_OK(rp_cm_resolve_addr(ids.back(), &group, 0));
        return ids.back();
    }

    rp_cm_id* opened()
    {
        rp_cm_id* id = resolving();
        expect("addr");
        CHECK_OK(rp_cm_open(id, nullptr));
        expect("established");
        return id;
    }

    rp_wr* datagram(rp_cm_id * id, rp_op op, uint16_t lid = 0)
    {
        rp_wr* wr = request(id, op);
        wr->destination = &destinations.emplace_back(rp_destination{.qp_number = 9, .lid = lid});
        return wr;
    }

    // Plays a device that puts this header before three bytes of data.
    const rp_destination& receive_with(const uint8_t(&header)[OS_DATAGRAM_HEADER_BYTES])
    {
        rp_cm_id* id = opened();
        rp_wr* wr = datagram(id, RP_OP_RECEIVE);
        CHECK_OK(rp_post(id, wr));
        settle();
        std::memcpy(os_wr_of(wr)->header->addr, header, sizeof header);
        wr->bytes = sizeof header + 3;
        wr->destination->is_global = true;
        script.complete(wr);
        expect("receive");
        CHECK_EQUAL(3, wr->bytes);
        return *wr->destination;
    }

    os_membership* join(rp_cm_id * id)
    {
        CHECK_OK(rp_cm_join(id, &group));
        loop.run_until([&] { return script.joining != nullptr; });
        return script.joining.exchange(nullptr);
    }
};

TEST(Datagram, ADeviceWithoutThemSaysSo)
{
    script.info.capabilities = 0;
    resolving();
    expect("addr_error:unsupported");

    TestLoop software;
    rp_cm_id* id = nullptr;
    const rp_addr local = address("127.0.0.1");
    CHECK_OK(rp_cm_create_datagram(software, on_event, this, &id));
    CHECK_STATUS(RP_E_UNSUPPORTED, rp_cm_bind(id, &local));
    CHECK_STATUS(RP_E_UNSUPPORTED, rp_cm_resolve_addr(id, &local, 0));
    rp_cm_destroy(id);
    software.finish();
}

TEST(Datagram, TheSenderIsReadFromARouteHeader)
{
    const uint8_t header[40] = {0x61, 0x23, 0x45, 0x67, 0, 0, 27, 1, 0xfd, 0, 0, 0,
                                0,    0,    0,    0,    0, 0, 0,  0, 0x45, 0, 0, 7};
    const rp_destination& sender = receive_with(header);
    MEMCMP_EQUAL(header + 8, sender.gid, 16);
    CHECK_EQUAL(0x12, sender.traffic_class);
    CHECK_EQUAL(0x34567, sender.flow_label);
}

TEST(Datagram, TheSenderIsReadFromAnIpv4HeaderWhateverPrecedesIt)
{
    const uint8_t ipv4[] = {0x45, 0, 0, 0x73, 0, 0, 0x40, 0, 0x40, 0x11, 0xb8, 0x61, 192, 168, 0, 1, 192, 168, 0, 199};
    for (uint8_t stale : {0x00, 0x66}) {
        uint8_t header[40];
        std::memset(header, stale, 20);
        std::memcpy(header + 20, ipv4, sizeof ipv4);
        MEMCMP_EQUAL(address("::ffff:192.168.0.1").ip, receive_with(header).gid, 16);
    }
}

TEST(Datagram, AddressHandlesAreCachedWithinABound)
{
    rp_cm_id* id = opened();
    const auto send_to = [&](uint16_t lid) {
        CHECK_OK(rp_post(id, datagram(id, RP_OP_SEND, lid)));
        expect_sends(1);
        CHECK_EQUAL(lid, os_wr_of(script.sends[0])->address_handle->destination.lid);
        script.complete(std::exchange(script.sends, {})[0]);
        expect("send");
    };
    for (uint16_t lid = 2; lid < 200; ++lid) {
        send_to(1);
        send_to(lid);
    }
    CHECK_EQUAL(199, script.address_handles_made.load());
    CHECK(script.natives < 80);
}

TEST(Datagram, AnUnreachableDestinationFailsOnlyItsSend)
{
    rp_cm_id* id = opened();
    CHECK_OK(rp_post(id, datagram(id, RP_OP_SEND, 0)));
    CHECK_OK(rp_post(id, datagram(id, RP_OP_SEND, 1)));
    expect("send:unreachable");
    expect_sends(1);
}

TEST(Datagram, RequestsThatCouldStopTheQueuePairAreRefused)
{
    rp_cm_id* id = opened();
    rp_wr* wr = datagram(id, RP_OP_RECEIVE);
    wr->segments[0].bytes = 63;
    CHECK_STATUS(RP_E_INVALID, rp_post(id, wr));
    wr->op = RP_OP_SEND;
    wr->segments[0].bytes = 65;
    CHECK_STATUS(RP_E_TOO_BIG, rp_post(id, wr));
    CHECK_STATUS(RP_E_INVALID, rp_post(id, datagram(id, RP_OP_WRITE)));
    CHECK_STATUS(RP_E_INVALID, rp_post(id, request(id, RP_OP_SEND)));
}

TEST(Datagram, AFailedMembershipEndsAloneAndMayBeTriedAgain)
{
    rp_cm_id* id = opened();
    const rp_addr unicast = address("192.0.2.1");
    CHECK_STATUS(RP_E_BAD_ADDRESS, rp_cm_join(id, &unicast));
    os_membership* membership = join(id);
    CHECK_STATUS(RP_E_ADDRESS_IN_USE, rp_cm_join(id, &group));
    core_membership_changed(membership, RP_OK);
    core_membership_changed(membership, RP_E_UNREACHABLE);
    expect("join group_error:unreachable");
    core_membership_changed(join(id), RP_OK);
    expect("join");
}

TEST(Datagram, NoEventFollowsALeave)
{
    rp_cm_id* id = opened();
    core_membership_changed(join(id), RP_OK);
    CHECK_OK(rp_cm_leave(id, &group));
    CHECK_STATUS(RP_E_BAD_ADDRESS, rp_cm_leave(id, &group));
    expect("");
}
