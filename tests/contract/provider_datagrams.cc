// SPDX-License-Identifier: MIT OR GPL-2.0-only
// SIDR, unreliable datagrams and multicast. A unicast datagram that finds a receive on its own host is not lost.
#include "tests/contract/steps.h"

namespace rp::contract {
namespace {

// Learns the device from an ordinary id, and ends the case if it lacks the capability.
Script require(Rig& t, rp_capability capability)
{
    Link link;
    co_await route(t, link);
    SKIP_UNLESS(link.client->can(RP_CAN_DATAGRAM), "the device has no datagrams");
    SKIP_UNLESS(link.client->can(capability), "the device has no multicast");
}

Request& receive_datagram(Rig& t, End& end, Place place = {})
{
    Request& request = t.prepare(RP_OP_RECEIVE, filled(t.buffer(end, end.device().max_datagram_bytes), 0));
    request.destination = &request.peer;
    return t.post(end, request, place);
}

Request& datagram(Rig& t, End& end, const rp_destination& to, uint32_t bytes)
{
    Request& request = t.prepare(RP_OP_SEND, filled(t.buffer(end, bytes), bytes));
    request.peer = to;
    request.destination = &request.peer;
    return request;
}

void expect_datagram(Rig& t, const Request& received, uint32_t bytes, Place place = {})
{
    t.check_status(RP_OK, received.status, "the receive's status", place);
    t.check_equal(bytes, received.bytes, "the datagram's length", place);
    t.check(holds(part(received.segments[0], 0, bytes), bytes), "the datagram is intact, without its header", place);
}

// The server answers whoever the receive names.
Script ask_and_answer(Rig& t, End& client, End& server, const rp_destination& to, uint32_t bytes)
{
    Request& question = receive_datagram(t, server);
    Request& answer = receive_datagram(t, client);
    co_await t.pause();
    co_await succeed(t, t.post(client, datagram(t, client, to, bytes)));
    co_await succeed(t, question);
    expect_datagram(t, question, bytes);
    co_await succeed(t, t.post(server, datagram(t, server, question.peer, bytes / 2)));
    co_await succeed(t, answer);
    expect_datagram(t, answer, bytes / 2);
    EXPECT_EQUAL(to.qp_number, answer.peer.qp_number);
    t.recycle();
}

// Established without asking anyone.
Script open_alone(Rig& t, End& end)
{
    rp_addr peer = t.config.local;
    peer.port = 1;
    if (t.open() && EXPECT_OK(rp_cm_bind(end.id, &t.config.local)))
        EXPECT_OK(rp_cm_resolve_addr(end.id, &peer, t.config.patience_ns));
    AWAIT(end.saw(RP_CM_ADDR_RESOLVED) || end.over());
    if (EXPECT_OK(end.final_status))
        EXPECT_OK(rp_cm_open(end.id, nullptr));
    AWAIT(end.saw(RP_CM_ESTABLISHED) || end.over());
    EXPECT_OK(end.final_status);
    EXPECT_EQUAL(0, end.destination.qp_number);
}

Script datagram_id_resolves_only_where_offered(Rig& t)
{
    Link link;
    co_await route(t, link);
    const rp_status expected = link.client->can(RP_CAN_DATAGRAM) ? RP_OK : RP_E_UNSUPPORTED;
    const rp_addr peer = query(t, *link.listener).local;
    End& end = t.create_end(true);
    if (!t.open())
        co_return;
    const rp_status started = rp_cm_resolve_addr(end.id, &peer, t.config.patience_ns);
    AWAIT(started != RP_OK || end.events != 0);
    EXPECT_STATUS(expected, started != RP_OK ? started : end.final_status);
}

Script sidr_accept_brings_a_destination(Rig& t)
{
    co_await require(t, RP_CAN_DATAGRAM);
    uint8_t data[sizeof End::private_data];
    Link link{.datagram = true};
    co_await route(t, link);
    link.connect.private_data = link.accept.private_data = data;
    link.connect.private_data_bytes = link.client->device().max_datagram_connect_data;
    link.accept.private_data_bytes = link.client->device().max_datagram_answer_data;
    fill(data, 1);
    co_await request(t, link);
    fill(data, 2);
    co_await establish(t, link);
    expect_private_data(t, *link.server, link.connect.private_data_bytes, 1);
    expect_private_data(t, *link.client, link.accept.private_data_bytes, 2);
    EXPECT(link.client->destination.qp_number != 0);
    EXPECT(same_host(query(t, *link.server).peer, query(t, *link.client).local));
}

Script sidr_reject_carries_private_data(Rig& t)
{
    co_await require(t, RP_CAN_DATAGRAM);
    uint8_t data[9];
    fill(data, 3);
    Link link{.datagram = true};
    co_await request(t, link);
    EXPECT_OK(rp_cm_reject(link.server->id, data, sizeof data));
    AWAIT(link.client->over() && link.server->over());
    EXPECT_STATUS(RP_E_REJECTED, link.client->final_status);
    EXPECT_EQUAL(RP_CM_REJECTED, link.client->final_type);
    expect_private_data(t, *link.client, sizeof data, 3);
}

Script sidr_without_listener_is_refused(Rig& t)
{
    co_await require(t, RP_CAN_DATAGRAM);
    Link link{.listener = &t.create_end(true), .datagram = true};
    if (t.open())
        EXPECT_OK(rp_cm_bind(link.listener->id, &t.config.local));
    co_await route(t, link);
    EXPECT_OK(rp_cm_connect(link.client->id, nullptr));
    AWAIT(link.client->over());
    EXPECT_STATUS(RP_E_REFUSED, link.client->final_status);
}

Script datagrams_of_every_size_are_answered(Rig& t)
{
    co_await require(t, RP_CAN_DATAGRAM);
    Link link{.datagram = true};
    co_await establish(t, link);
    End& client = *link.client;
    const uint32_t largest = client.device().max_datagram_bytes;
    const uint32_t sizes[] = {0, 1, 41, 255, largest};
    for (const uint32_t bytes : sizes)
        co_await ask_and_answer(t, client, *link.server, client.destination, bytes);
    EXPECT_STATUS(RP_E_TOO_BIG, t.try_post(client, datagram(t, client, client.destination, largest + 1)));
}

Script datagram_id_serves_anyone_and_outlives_them(Rig& t)
{
    co_await require(t, RP_CAN_DATAGRAM);
    Link link{.datagram = true};
    co_await establish(t, link);
    End& stranger = t.create_end(true);
    co_await open_alone(t, stranger);
    co_await ask_and_answer(t, *link.client, *link.server, link.client->destination, 100);
    Request& idle = receive_datagram(t, *link.client);
    co_await t.pause();
    rp_cm_disconnect(link.client->id);
    AWAIT(link.client->over());
    EXPECT_STATUS(RP_E_FLUSHED, idle.status);
    co_await ask_and_answer(t, stranger, *link.server, link.client->destination, 101);
    EXPECT(!link.server->over());
}

// Of local scope, and different for ids that run side by side.
rp_addr group_for(Rig& t, const End& end)
{
    const uint16_t port = query(t, end).local.port;
    rp_addr group =
        t.config.local.family == RP_IPV4 ? rp_addr{RP_IPV4, 0, 0, {239, 255}} : rp_addr{RP_IPV6, 0, 0, {0xff, 0x15}};
    uint8_t* last_two = group.ip + (group.family == RP_IPV4 ? 2 : 14);
    last_two[0] = port >> 8;
    last_two[1] = port & 0xff;
    return group;
}

Script join(Rig& t, End& end, const rp_addr& group)
{
    const uint32_t before = end.joins;
    EXPECT_OK(rp_cm_join(end.id, &group));
    AWAIT(end.joins != before);
    EXPECT(same_host(end.group, group));
    EXPECT_EQUAL(0xffffff, end.destination.qp_number);                    // the multicast queue pair
    EXPECT_EQUAL(0xff, end.destination.gid[0] | end.destination.gid[10]); // a multicast GID, or a mapped IPv4 group
}

Script group_is_joined_and_left(Rig& t)
{
    co_await require(t, RP_CAN_MULTICAST);
    End& member = t.create_end(true);
    co_await open_alone(t, member);
    const rp_addr group = group_for(t, member);
    EXPECT_OK(rp_cm_join(member.id, &group));
    EXPECT_OK(rp_cm_leave(member.id, &group));
    co_await t.pause(10 * RP_MILLISECOND);
    EXPECT_EQUAL(0, member.joins);

    co_await join(t, member, group);
    EXPECT_STATUS(RP_E_ADDRESS_IN_USE, rp_cm_join(member.id, &group));
    co_await succeed(t, t.post(member, datagram(t, member, member.destination, 50)));
    EXPECT_OK(rp_cm_leave(member.id, &group));
    co_await join(t, member, group);
    rp_cm_disconnect(member.id);
    AWAIT(member.over());
}

// Sends to the group until the receive completes, or it is plain that it will not.
Script offer(Rig& t, End& sender, Request& sent, const Request& received)
{
    for (int tries = 0; tries < 10 && received.pending; ++tries) {
        co_await succeed(t, t.post(sender, sent));
        co_await t.pause(30 * RP_MILLISECOND);
    }
}

Script multicast_reaches_members_only(Rig& t)
{
    co_await require(t, RP_CAN_MULTICAST);
    End* ends[3];
    for (End*& end : ends) {
        end = &t.create_end(true);
        co_await open_alone(t, *end);
    }
    End &sender = *ends[0], &stayer = *ends[1], &leaver = *ends[2];
    const rp_addr group = group_for(t, sender);
    for (End* end : ends)
        co_await join(t, *end, group);
    Request& first = receive_datagram(t, stayer);
    Request& copy = receive_datagram(t, leaver);
    co_await t.pause();
    co_await offer(t, sender, datagram(t, sender, sender.destination, 60), first);
    SKIP_UNLESS(!first.pending || !copy.pending, "multicast does not come back to the sender's own host");
    AWAIT(!first.pending && !copy.pending);
    expect_datagram(t, first, 60);
    expect_datagram(t, copy, 60);

    // Leaving has no event. A join that is asked for after it, and has finished, shows that it is done.
    EXPECT_OK(rp_cm_leave(leaver.id, &group));
    const rp_addr other_group = group_for(t, leaver);
    co_await join(t, leaver, other_group);
    Request& second = receive_datagram(t, stayer);
    Request& missed = receive_datagram(t, leaver);
    co_await t.pause();
    co_await offer(t, sender, datagram(t, sender, sender.destination, 60), second);
    co_await succeed(t, second);
    EXPECT(missed.pending);
}

constexpr Case provider_datagrams_table[] = {
    {"provider/datagram_id_resolves_only_where_offered", on_rig<datagram_id_resolves_only_where_offered>},
    {"provider/sidr_accept_brings_a_destination", on_rig<sidr_accept_brings_a_destination>},
    {"provider/sidr_reject_carries_private_data", on_rig<sidr_reject_carries_private_data>},
    {"provider/sidr_without_listener_is_refused", on_rig<sidr_without_listener_is_refused>},
    {"provider/datagrams_of_every_size_are_answered", on_rig<datagrams_of_every_size_are_answered>},
    {"provider/datagram_id_serves_anyone_and_outlives_them", on_rig<datagram_id_serves_anyone_and_outlives_them>},
    {"provider/group_is_joined_and_left", on_rig<group_is_joined_and_left>},
    {"provider/multicast_reaches_members_only", on_rig<multicast_reaches_members_only>},
};

} // namespace

constinit const Table datagram_cases{provider_datagrams_table};

} // namespace rp::contract
