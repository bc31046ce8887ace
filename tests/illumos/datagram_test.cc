// SPDX-License-Identifier: MIT OR GPL-2.0-only
// SIDR, UD channels and multicast, where IBTF's part shows.
#include <array>

#include "tests/illumos/rig.h"

namespace rp::test {

using End = Rig::End;

TEST_GROUP_BASE(Datagrams, Listening){void setup() override{is_datagram = true;
Listening::setup();
} // namespace rp::test

void join(End& member, const char* text) const
{
    const rp_addr group = address(text);
    CHECK_OK(rig->call([&] { return rp_cm_join(member.id, &group); }));
}
}
;

TEST(Datagrams, QueriesUseTheUdpPortSpace)
{
    rp_addr same{};
    CHECK_OK(rig->listen(rig->end(), ("192.0.2.1:" + std::to_string(addr.port)).c_str(), &same));
    CHECK_STATUS(RP_E_REFUSED, attempt(at("192.0.2.1", 7174)));
    model_wire wire{};
    model_read_wire(&wire);
    UNSIGNED_LONGS_EQUAL(0x01111c06, wire.service_id);
    CHECK_STATUS(RP_E_REFUSED, attempt(at("2001:db8::1", addr.port)));
    UNSIGNED_LONGS_EQUAL(0x01234567, connect().first.destination.qkey);
}

TEST(Datagrams, ARejectionCarriesItsData)
{
    End& client = rig->end(true);
    CHECK_OK(rig->request(client, addr));
    End* server = rig->arrival(*listener, client);
    CHECK_OK(rig->call([&] { return rp_cm_reject(server->id, "no", 2); }));
    const Event event = rig->next(client);
    CHECK_STATUS(RP_E_REJECTED, event.status);
    STRCMP_EQUAL("no", event.private_data.c_str());
}

TEST(Datagrams, AnUnansweredQueryTimesOutAndMayOutliveItsLoop)
{
    model_lose_requests(true);
    CHECK_STATUS(RP_E_TIMEOUT, attempt(addr));
    Rig other;
    CHECK_OK(other.request(other.end(true), addr));
    await_call(CALL_ibt_ud_get_dqpn, 2);
}

TEST(Datagrams, QueuePairsOnOneRouteShareAHandleAndGetTheirOwn)
{
    auto [client, first] = connect();
    auto [other, second] = connect();
    Rig::Request &at_first = rig->post(first, {.op = RP_OP_RECEIVE}),
                 &at_second = rig->post(second, {.op = RP_OP_RECEIVE});
    Rig::Request& reply = rig->post(client, {.op = RP_OP_RECEIVE});
    await_call(CALL_ibt_post_recv, 3);
    rig->post(client, {.op = RP_OP_SEND, .flags = RP_WR_IMMEDIATE, .immediate = 1, .destination = &client.destination});
    rig->post(client, {.op = RP_OP_SEND, .flags = RP_WR_IMMEDIATE, .immediate = 2, .destination = &other.destination});
    CHECK_OK(rig->finish(at_first));
    CHECK_OK(rig->finish(at_second));
    LONGS_EQUAL(1, at_first.wr.immediate);
    LONGS_EQUAL(2, at_second.wr.immediate);
    LONGS_EQUAL(1, model_calls(CALL_ibt_alloc_ud_dest));

    rig->post(second, {.op = RP_OP_SEND, .destination = &at_second.destination});
    CHECK_OK(rig->finish(reply));
    LONGS_EQUAL(2048, reply.wr.bytes);
}

TEST(Datagrams, GroupsMapToTheGidsThatLinuxUses)
{
    End& member = connect().first;
    using Gid = std::array<uint8_t, 16>;
    for (const auto& [text, gid] : {
             std::pair{"239.1.2.3", Gid{0xff, 0x12, 0x40, 0x01, 0x81, 0x23, 0, 0, 0, 0, 0, 0, 0x0f, 1, 2, 3}},
             std::pair{"ff05::1:3", Gid{0xff, 0x12, 0x60, 0x01, 0x81, 0x23, 0, 0, 0, 0, 0, 0, 0, 1, 0, 3}},
             std::pair{"ff12:a01b::9", Gid{0xff, 0x12, 0xa0, 0x1b, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9}},
         }) {
        join(member, text);
        LONGS_EQUAL(RP_CM_MULTICAST_JOIN, rig->next(member).type);
        MEMCMP_EQUAL(gid.data(), member.destination.gid, gid.size());
        LONGS_EQUAL(0xffffff, member.destination.qp_number);
    }
}

TEST(Datagrams, AGroupReachesItsMembersAndNamesTheSender)
{
    auto [sender, member] = connect();
    for (End* end : {&sender, &member}) {
        join(*end, "239.1.2.3");
        LONGS_EQUAL(RP_CM_MULTICAST_JOIN, rig->next(*end).type);
    }
    Rig::Request& receive = rig->post(member, {.op = RP_OP_RECEIVE});
    await_call(CALL_ibt_post_recv, 1);
    rig->post(sender, {.op = RP_OP_SEND, .destination = &sender.destination});
    CHECK_OK(rig->finish(receive));
    CHECK(receive.destination.is_global);
    const std::array<uint8_t, 16> gid{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 1, 1};
    MEMCMP_EQUAL(gid.data(), receive.destination.gid, gid.size());
    CHECK(model_detach(0));
}

TEST(Datagrams, MembershipsThatTheSubnetForgetsAreReported)
{
    End& member = connect().first;
    for (const bool port_goes_down : {false, true}) {
        join(member, "239.1.2.3");
        LONGS_EQUAL(RP_CM_MULTICAST_JOIN, rig->next(member).type);
        model_restart_subnet_manager(0, 2);
        model_restart_subnet_manager(1, 1);
        const rp_addr group = address("239.1.2.3");
        CHECK_STATUS(RP_E_ADDRESS_IN_USE, rig->call([&] { return rp_cm_join(member.id, &group); }));

        if (port_goes_down)
            model_set_port(0, 1, false);
        else
            model_restart_subnet_manager(0, 1);
        const Event event = rig->next(member);
        LONGS_EQUAL(RP_CM_MULTICAST_ERROR, event.type);
        CHECK_STATUS(RP_E_UNREACHABLE, event.status);
    }
}

TEST(Datagrams, AStuckJoinDoesNotHoldUpItsEndpoint)
{
    End& member = connect().first;
    model_hold_lookups(true);
    join(member, "239.1.2.3");
    await_call(CALL_ibt_join_mcg, 1);
    rig->call([&] { return rp_cm_disconnect(member.id), RP_OK; });
    LONGS_EQUAL(RP_CM_DISCONNECTED, rig->next(member).type);
    model_hold_lookups(false);
}

} // namespace rp::test
