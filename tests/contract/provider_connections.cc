// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Making connections: addresses, private data, refusals, loops and devices.
#include "tests/contract/steps.h"

#include <algorithm>

namespace rp::contract {
namespace {

Script device_is_listed_with_its_limits(Rig& t)
{
    Link link;
    co_await route(t, link);
    const rp_device_info& used = link.client->device();
    EXPECT(used.transport >= RP_TRANSPORT_IWARP && used.transport <= RP_TRANSPORT_ROCE);
    EXPECT(used.max_queue_depth >= 64 && used.max_segments >= 1 && used.max_segments <= RP_MAX_SEGMENTS);
    EXPECT(used.max_rdma_bytes >= 64 << 10);
    EXPECT(used.max_responder_resources >= 1 && used.max_initiator_depth >= 1);
    EXPECT(used.max_connect_data >= 56 && used.max_accept_data >= 56 && used.max_reject_data >= 56);

    uint32_t matches = 0;
    rp_device_info listed{.size = sizeof listed};
    rp_status status = RP_OK;
    for (uint32_t index = 0; (status = rp_device_list(t.loop, index, &listed)) == RP_OK; ++index)
        matches += same_text(listed.name, used.name) && same_text(listed.provider, used.provider) ? 1 : 0;
    EXPECT_STATUS(RP_E_NO_DEVICE, status);
    EXPECT_EQUAL(1, matches);
}

Script both_ends_know_the_addresses(Rig& t)
{
    Link link;
    co_await open(t, link);
    const rp_cm_info listener = query(t, *link.listener);
    const rp_cm_info client = query(t, *link.client);
    const rp_cm_info server = query(t, *link.server);
    EXPECT(same_host(client.peer, t.config.local) && same_host(server.local, t.config.local));
    EXPECT(same_host(server.peer, client.local));
    EXPECT_EQUAL(listener.local.port, client.peer.port);
    EXPECT_EQUAL(listener.local.port, server.local.port);
    EXPECT_EQUAL(client.local.port, server.peer.port);
    EXPECT_EQUAL(1, listener.accepted_requests);
}

Script client_connects_from_its_bound_port(Rig& t)
{
    Link link{.listener = &listen(t, t.config.local), .client = &t.create_end()};
    if (!t.open())
        co_return;
    EXPECT_OK(rp_cm_bind(link.client->id, &t.config.local));
    const uint16_t port = query(t, *link.client).local.port;
    const rp_addr peer = query(t, *link.listener).local;
    co_await resolve(t, *link.client, peer);
    co_await open(t, link);
    EXPECT(port != 0);
    EXPECT_EQUAL(port, query(t, *link.server).peer.port);
}

Script wildcard_listener_serves_the_address(Rig& t)
{
    const rp_addr wildcard{.family = t.config.local.family};
    Link link{.listener = &listen(t, wildcard), .client = &t.create_end()};
    rp_addr peer = t.config.local;
    peer.port = query(t, *link.listener).local.port;
    co_await resolve(t, *link.client, peer);
    co_await open(t, link);
    EXPECT(same_host(query(t, *link.server).local, t.config.local));
}

Script both_ends_know_the_path(Rig& t)
{
    Link link;
    co_await request(t, link);
    rp_cm_path there{.size = sizeof there}, back{.size = sizeof back};
    if (link.client->device().transport == RP_TRANSPORT_IWARP) {
        EXPECT_STATUS(RP_E_UNSUPPORTED, rp_cm_query_path(link.client->id, 0, &there));
        EXPECT_STATUS(RP_E_UNSUPPORTED, rp_cm_query_path(link.server->id, 0, &back));
        co_return;
    }
    EXPECT_OK(rp_cm_query_path(link.client->id, 0, &there));
    EXPECT_OK(rp_cm_query_path(link.server->id, 0, &back));
    EXPECT(there.mtu_bytes >= 256 && there.mtu_bytes <= 4096 && (there.mtu_bytes & (there.mtu_bytes - 1)) == 0);
    EXPECT_EQUAL(there.mtu_bytes, back.mtu_bytes);
    EXPECT(!holds(there.local_gid, 0) && !holds(there.peer_gid, 0));
    EXPECT(std::ranges::equal(there.peer_gid, back.local_gid) && std::ranges::equal(there.local_gid, back.peer_gid));
    EXPECT_STATUS(RP_E_UNSUPPORTED, rp_cm_query_path(link.client->id, 2, &there));
}

// Only RoCE shows the value again: InfiniBand's subnet manager translates it, and on iWARP it is in the IP header.
Script type_of_service_is_taken(Rig& t)
{
    constexpr uint8_t type_of_service = 0x28;
    Link link{.listener = &listen(t, t.config.local), .client = &t.create_end()};
    if (!t.open())
        co_return;
    EXPECT_OK(rp_cm_set_type_of_service(link.client->id, type_of_service));
    const rp_addr peer = query(t, *link.listener).local;
    co_await resolve(t, *link.client, peer);
    co_await open(t, link);
    EXPECT_STATUS(RP_E_STATE, rp_cm_set_type_of_service(link.client->id, 0));
    rp_cm_path path{.size = sizeof path};
    if (link.client->device().transport == RP_TRANSPORT_ROCE && EXPECT_OK(rp_cm_query_path(link.client->id, 0, &path)))
        EXPECT_EQUAL(type_of_service, path.traffic_class);
}

Script taken_port_is_refused(Rig& t)
{
    const rp_addr taken = query(t, listen(t, t.config.local)).local;
    End& rival = t.create_end();
    if (!t.open())
        co_return;
    // Where ports may be reused, the clash shows only at listen.
    const rp_status bound = rp_cm_bind(rival.id, &taken);
    EXPECT_STATUS(RP_E_ADDRESS_IN_USE, bound == RP_OK ? rp_cm_listen(rival.id, 0) : bound);
}

Script private_data_goes_both_ways(Rig& t)
{
    uint8_t data[sizeof End::private_data + 1];
    for (int round = 0; round < 2; ++round) {
        Link link;
        co_await route(t, link);
        const rp_device_info& device = link.client->device();
        const uint32_t connect_bytes = round == 0 ? 5 : std::min<uint32_t>(device.max_connect_data, sizeof data - 1);
        const uint32_t accept_bytes = round == 0 ? 1 : std::min<uint32_t>(device.max_accept_data, sizeof data - 1);
        link.connect.private_data = link.accept.private_data = data;
        link.connect.private_data_bytes = connect_bytes;
        link.accept.private_data_bytes = accept_bytes;
        fill(data, 1);
        co_await request(t, link);
        fill(data, 2);
        co_await open(t, link);
        expect_private_data(t, *link.server, connect_bytes, 1);
        expect_private_data(t, *link.client, accept_bytes, 2);
    }
}

Script reject_carries_private_data(Rig& t)
{
    uint8_t data[sizeof End::private_data];
    fill(data, 3);
    for (int round = 0; round < 2; ++round) {
        Link link;
        co_await route(t, link);
        Request& unused = receive(t, *link.client, t.buffer(*link.client, 16));
        co_await request(t, link);
        const uint32_t bytes = round == 0 ? 4 : std::min<uint32_t>(link.server->device().max_reject_data, sizeof data);
        EXPECT_OK(rp_cm_reject(link.server->id, data, bytes));
        AWAIT(link.client->over() && link.server->over());
        EXPECT_STATUS(RP_E_REJECTED, link.client->final_status);
        EXPECT_EQUAL(RP_CM_REJECTED, link.client->final_type);
        EXPECT_EQUAL(RP_CM_DISCONNECTED, link.server->final_type);
        EXPECT_OK(link.server->final_status);
        EXPECT(unused.status != RP_OK);
        expect_private_data(t, *link.client, bytes, 3);
    }
}

// The port stays bound, so that nobody else can be listening on it.
Script port_without_listener_is_refused(Rig& t)
{
    Link link{.listener = &t.create_end()};
    if (t.open())
        EXPECT_OK(rp_cm_bind(link.listener->id, &t.config.local));
    co_await route(t, link);
    EXPECT_OK(rp_cm_connect(link.client->id, nullptr));
    AWAIT(link.client->over());
    EXPECT_STATUS(RP_E_REFUSED, link.client->final_status);
    EXPECT_EQUAL(RP_CM_REJECTED, link.client->final_type);
}

Script accept_may_come_late(Rig& t)
{
    Link slow;
    co_await request(t, slow);
    Link quick{.listener = slow.listener};
    co_await open(t, quick);
    co_await t.pause(200 * RP_MILLISECOND);
    EXPECT(!slow.client->saw(RP_CM_ESTABLISHED));
    EXPECT_EQUAL(1, query(t, *slow.listener).pending_requests);
    co_await open(t, slow);
    EXPECT_EQUAL(0, query(t, *slow.listener).pending_requests);
    EXPECT_EQUAL(2, query(t, *slow.listener).accepted_requests);
}

Script work_posted_before_connect_waits(Rig& t)
{
    Link link;
    co_await route(t, link);
    Request& sent = send(t, *link.client, filled(t.buffer(*link.client, 100), 4));
    co_await request(t, link);
    Request& received = receive(t, *link.server, t.buffer(*link.server, 100));
    co_await establish(t, link);
    co_await succeed(t, sent);
    co_await succeed(t, received);
    EXPECT(holds(received.segments[0], 4));
}

Script passive_side_may_speak_first(Rig& t)
{
    Link link;
    co_await route(t, link);
    Request& received = receive(t, *link.client, t.buffer(*link.client, 100));
    co_await request(t, link);
    send(t, *link.server, filled(t.buffer(*link.server, 100), 5));
    co_await establish(t, link);
    co_await succeed(t, received);
    EXPECT(holds(received.segments[0], 5));
}

Script sends_that_succeeded_outlast_the_close(Rig& t)
{
    constexpr uint32_t count = 8, bytes = 32 << 10;
    Link link;
    co_await open(t, link);
    const rp_segment source = filled(t.buffer(*link.client, bytes), 1);
    Request* received = nullptr;
    Request* sent = nullptr;
    for (uint32_t left = count; left != 0; --left)
        received = &receive(t, *link.server, t.buffer(*link.server, bytes));
    co_await t.pause();
    for (uint32_t left = count; left != 0; --left)
        sent = &send(t, *link.client, source);
    co_await succeed(t, *sent);
    rp_cm_disconnect(link.client->id);
    co_await both_end(t, link);
    EXPECT(link.client->final_status != RP_OK || (received->status == RP_OK && holds(received->segments[0], 1)));
}

// Several probes come and go, and take no receive.
Script idle_peer_is_not_taken_for_dead(Rig& t)
{
    Link link;
    link.connect.dead_peer_ns = link.accept.dead_peer_ns = 100 * RP_MILLISECOND;
    co_await open(t, link);
    co_await t.pause(400 * RP_MILLISECOND);
    co_await exchange(t, *link.server, *link.client);
    co_await exchange(t, *link.client, *link.server);
}

Script connections_keep_their_messages_apart(Rig& t)
{
    Link links[8];
    Request* received[8];
    End& listener = listen(t, t.config.local);
    for (uint32_t index = 0; index < 8; ++index) {
        Link& link = links[index];
        link.listener = &listener;
        co_await request(t, link);
        received[index] = &receive(t, *link.server, t.buffer(*link.server, 3000));
        send(t, *link.client, filled(t.buffer(*link.client, 3000), index + 1));
    }
    for (uint32_t index = 8; index-- != 0;)
        EXPECT_OK(rp_cm_accept(links[index].server->id, &links[index].accept));
    for (uint32_t index = 0; index < 8; ++index) {
        co_await succeed(t, *received[index]);
        EXPECT(holds(received[index]->segments[0], index + 1));
    }
}

Script hand_over_moves_a_request(Rig& t)
{
    uint8_t data[8];
    fill(data, 6);
    Link link;
    link.connect.private_data = data;
    link.connect.private_data_bytes = sizeof data;
    co_await route(t, link);
    Request& echoed = receive(t, *link.client, t.buffer(*link.client, 100));
    send(t, *link.client, filled(t.buffer(*link.client, 100), 7));
    co_await request(t, link);
    t.other_is_engaged = EXPECT_OK(rp_cm_hand_over(link.server->id, t.other->loop, Rig::on_event, &t.other->reception));
    if (t.other_is_engaged)
        link.server->id = nullptr;
    co_await succeed(t, echoed);
    EXPECT(holds(echoed.segments[0], 7));
}

Script echo_on_the_second_loop(Rig& t)
{
    AWAIT(t.reception.requests == 1);
    End& server = *t.reception.latest;
    expect_private_data(t, server, 8, 6);
    Request& received = receive(t, server, t.buffer(server, 100));
    EXPECT_OK(rp_cm_accept(server.id, nullptr));
    co_await succeed(t, received);
    send(t, server, received.segments[0]);
    AWAIT(server.over());
}

Script one_loop_serves_two_devices(Rig& t)
{
    SKIP_UNLESS(t.config.second.family != 0, "no address on a second device was given");
    Link links[2];
    links[1].listener = &listen(t, t.config.second);
    for (Link& link : links)
        co_await open(t, link);
    EXPECT(rp_cm_device(links[0].server->id) != rp_cm_device(links[1].server->id));
    EXPECT(!same_text(links[0].server->device().name, links[1].server->device().name));

    Request* received[2];
    for (uint32_t index = 0; index < 2; ++index)
        received[index] = &receive(t, *links[index].server, t.buffer(*links[index].server, 50000));
    co_await t.pause();
    for (uint32_t index = 0; index < 2; ++index)
        send(t, *links[index].client, filled(t.buffer(*links[index].client, 50000), index + 1));
    for (uint32_t index = 0; index < 2; ++index) {
        co_await succeed(t, *received[index]);
        EXPECT(holds(received[index]->segments[0], index + 1));
    }
    rp_cm_disconnect(links[0].client->id);
    co_await both_end(t, links[0]);
    co_await exchange(t, *links[1].server, *links[1].client);
}

constexpr Case provider_connections_table[] = {
    {"provider/device_is_listed_with_its_limits", on_rig<device_is_listed_with_its_limits>},
    {"provider/both_ends_know_the_addresses", on_rig<both_ends_know_the_addresses>},
    {"provider/client_connects_from_its_bound_port", on_rig<client_connects_from_its_bound_port>},
    {"provider/wildcard_listener_serves_the_address", on_rig<wildcard_listener_serves_the_address>},
    {"provider/both_ends_know_the_path", on_rig<both_ends_know_the_path>},
    {"provider/type_of_service_is_taken", on_rig<type_of_service_is_taken>},
    {"provider/taken_port_is_refused", on_rig<taken_port_is_refused>},
    {"provider/private_data_goes_both_ways", on_rig<private_data_goes_both_ways>},
    {"provider/reject_carries_private_data", on_rig<reject_carries_private_data>},
    {"provider/port_without_listener_is_refused", on_rig<port_without_listener_is_refused>},
    {"provider/accept_may_come_late", on_rig<accept_may_come_late>},
    {"provider/work_posted_before_connect_waits", on_rig<work_posted_before_connect_waits>},
    {"provider/passive_side_may_speak_first", on_rig<passive_side_may_speak_first>},
    {"provider/sends_that_succeeded_outlast_the_close", on_rig<sends_that_succeeded_outlast_the_close>},
    {"provider/idle_peer_is_not_taken_for_dead", on_rig<idle_peer_is_not_taken_for_dead>},
    {"provider/connections_keep_their_messages_apart", on_rig<connections_keep_their_messages_apart>},
    {"provider/hand_over_moves_a_request", on_rig<hand_over_moves_a_request, echo_on_the_second_loop>},
    {"provider/one_loop_serves_two_devices", on_rig<one_loop_serves_two_devices>},
};

} // namespace

constinit const Table connection_cases{provider_connections_table};

} // namespace rp::contract
