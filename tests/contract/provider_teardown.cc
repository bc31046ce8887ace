// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Ending connections: from either side, at any stage, from callbacks, and with work in flight.
// The rig checks that each request completes once, before the one final event.
#include "tests/contract/steps.h"

namespace rp::contract {
namespace {

template <bool by_client>
Script disconnect_flushes_both_ends(Rig& t)
{
    Link link;
    co_await open(t, link);
    End& closer = by_client ? *link.client : *link.server;
    End& peer = by_client ? *link.server : *link.client;
    Request* idle[8];
    for (uint32_t index = 0; index < 8; ++index) {
        End& end = index % 2 == 0 ? closer : peer;
        idle[index] = &receive(t, end, t.buffer(end, 64));
    }
    co_await t.pause();
    rp_cm_disconnect(closer.id);
    co_await both_end(t, link);
    EXPECT_OK(closer.final_status);
    EXPECT_STATUS(RP_E_PEER_CLOSED, peer.final_status);
    for (const Request* request : idle)
        EXPECT_STATUS(RP_E_FLUSHED, request->status);
    EXPECT_STATUS(RP_E_CLOSED, t.try_post(closer, t.prepare(RP_OP_SEND)));
    EXPECT_STATUS(RP_E_CLOSED, t.try_post(peer, *idle[1]));
}

Script destroy_still_completes_requests(Rig& t)
{
    Link link;
    co_await open(t, link);
    Request& idle = receive(t, *link.client, t.buffer(*link.client, 64));
    Request& exposure = expose(t, *link.client, t.block(*link.client, 5000), RP_WR_REMOTE_WRITE);
    co_await succeed(t, exposure);
    t.destroy(*link.client);
    AWAIT(!idle.pending && link.server->over());
    EXPECT_STATUS(RP_E_FLUSHED, idle.status);
    EXPECT(!link.client->over());
}

Script connection_outlives_its_listener(Rig& t)
{
    Link link;
    co_await open(t, link);
    t.destroy(*link.listener);
    co_await t.pause(10 * RP_MILLISECOND);
    co_await exchange(t, *link.server, *link.client);
    co_await exchange(t, *link.client, *link.server);
}

Script stopped_listener_gets_its_final_event(Rig& t)
{
    Link link;
    co_await route(t, link);
    rp_cm_disconnect(link.listener->id);
    AWAIT(link.listener->over());
    EXPECT_OK(link.listener->final_status);
}

Script id_is_destroyed_in_its_own_events(Rig& t)
{
    Link refused;
    co_await route(t, refused);
    refused.listener->destroy_at = RP_CM_CONNECT_REQUEST;
    refused.client->destroy_at = RP_CM_REJECTED;
    co_await request(t, refused);
    AWAIT(refused.client->over());
    EXPECT_STATUS(RP_E_REJECTED, refused.client->final_status);

    Link link;
    co_await request(t, link);
    link.client->destroy_at = RP_CM_ESTABLISHED;
    link.server->destroy_at = RP_CM_DISCONNECTED;
    EXPECT_OK(rp_cm_accept(link.server->id, nullptr));
    AWAIT(link.server->over());
    EXPECT(link.client->saw(RP_CM_ESTABLISHED) && link.server->final_status != RP_OK);
}

Script id_is_destroyed_in_a_completion(Rig& t)
{
    Link link;
    co_await open(t, link);
    Request& first = receive(t, *link.server, t.buffer(*link.server, 64));
    first.then = [](Request& request) { request.rig->destroy(*request.end); };
    for (int more = 0; more < 3; ++more)
        receive(t, *link.server, t.buffer(*link.server, 64));
    co_await t.pause();
    for (int count = 0; count < 2; ++count)
        send(t, *link.client, t.buffer(*link.client, 64));
    co_await succeed(t, first);
    AWAIT(link.client->over() && t.outstanding() == 0);
}

Script unanswered_connect_times_out(Rig& t)
{
    Link link;
    co_await route(t, link);
    link.connect.timeout_ns = 100 * RP_MILLISECOND;
    const uint64_t start_ns = rp_now_ns(t.loop);
    EXPECT_OK(rp_cm_connect(link.client->id, &link.connect));
    AWAIT(link.client->over());
    EXPECT_STATUS(RP_E_TIMEOUT, link.client->final_status);
    EXPECT_EQUAL(RP_CM_UNREACHABLE, link.client->final_type);
    EXPECT(rp_now_ns(t.loop) - start_ns >= link.connect.timeout_ns);
}

// The accept and the close are `turns` turns apart, so that the close meets the handshake at different steps.
Script close_during_accept(Rig& t, End& listener, bool by_client, int turns)
{
    Link link{.listener = &listener};
    co_await route(t, link);
    receive(t, *link.client, t.buffer(*link.client, 64));
    co_await request(t, link);
    receive(t, *link.server, t.buffer(*link.server, 64));
    link.accept.timeout_ns = RP_SECOND;
    EXPECT_OK(rp_cm_accept(link.server->id, &link.accept));
    while (turns-- != 0)
        co_await t.pause();
    End& closer = by_client ? *link.client : *link.server;
    End& peer = by_client ? *link.server : *link.client;
    rp_cm_disconnect(closer.id);
    AWAIT(closer.over());
    // A peer that thinks the connection is up may hear nothing more until it sends.
    rp_cm_disconnect(peer.id);
    AWAIT(peer.over());
    t.recycle();
    t.destroy(closer);
    t.destroy(peer);
}

Script close_may_meet_any_handshake_step(Rig& t)
{
    End& listener = listen(t, t.config.local);
    for (int round = 0; round < 12; ++round)
        co_await close_during_accept(t, listener, round % 2 == 0, (1 << round / 2) - 1);
    Link link{.listener = &listener};
    co_await open(t, link);
}

Script resolve_may_be_abandoned(Rig& t)
{
    const rp_addr peer = query(t, listen(t, t.config.local)).local;
    for (int turns = 0; turns < 4; ++turns) {
        End& client = t.create_end();
        if (t.open())
            EXPECT_OK(rp_cm_resolve_addr(client.id, &peer, 0));
        for (int turn = 0; turn < turns; ++turn)
            co_await t.pause();
        if (t.open())
            rp_cm_disconnect(client.id);
        AWAIT(client.over());
        EXPECT_OK(client.final_status);
    }
}

// Writes and Reads repost themselves until they are refused, so some reach a queue pair that is already in error.
template <bool by_initiator>
Script busy_connection_drains(Rig& t)
{
    Link link;
    link.connect.send_depth = 8;
    co_await open(t, link);
    const rp_segment target = t.block(*link.server, 20000);
    Request& exposure = expose(t, *link.server, target, RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE);
    co_await succeed(t, exposure);
    Request* last = nullptr;
    for (int count = 0; count < 12; ++count) {
        last = &aim(t, count % 3 == 0 ? RP_OP_READ : RP_OP_WRITE, t.block(*link.client, 20000), exposure);
        last->then = [](Request& request) {
            const rp_status status = request.rig->try_post(*request.end, request);
            request.rig->check(status == RP_OK || status == RP_E_CLOSED, "a repost is accepted, or refused as closed");
        };
        t.post(*link.client, *last);
    }
    const uint32_t first_round = last->serial;
    AWAIT(last->serial != first_round);
    rp_cm_disconnect(by_initiator ? link.client->id : link.server->id);
    co_await both_end(t, link);
    EXPECT_EQUAL(0, t.outstanding());
}

constexpr Case provider_teardown_table[] = {
    {"provider/client_disconnect_flushes_both_ends", on_rig<disconnect_flushes_both_ends<true>>},
    {"provider/server_disconnect_flushes_both_ends", on_rig<disconnect_flushes_both_ends<false>>},
    {"provider/destroy_still_completes_requests", on_rig<destroy_still_completes_requests>},
    {"provider/connection_outlives_its_listener", on_rig<connection_outlives_its_listener>},
    {"provider/stopped_listener_gets_its_final_event", on_rig<stopped_listener_gets_its_final_event>},
    {"provider/id_is_destroyed_in_its_own_events", on_rig<id_is_destroyed_in_its_own_events>},
    {"provider/id_is_destroyed_in_a_completion", on_rig<id_is_destroyed_in_a_completion>},
    {"provider/unanswered_connect_times_out", on_rig<unanswered_connect_times_out>},
    {"provider/close_may_meet_any_handshake_step", on_rig<close_may_meet_any_handshake_step>},
    {"provider/resolve_may_be_abandoned", on_rig<resolve_may_be_abandoned>},
    {"provider/busy_initiator_drains", on_rig<busy_connection_drains<true>>},
    {"provider/busy_target_drains", on_rig<busy_connection_drains<false>>},
};

} // namespace

constinit const Table teardown_cases{provider_teardown_table};

} // namespace rp::contract
