// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Who may connect, how much a connection may hold, and the shared receive queue.
#include "tests/rpcib/raw_peer.h"

using namespace rp::test;

namespace {

void speak(RawPeer& peer)
{
    peer.send(Frame{.xid = 999, .body = call_header(999)});
    CHECK(peer.receive().body == reply_header(999));
}

} // namespace

TEST_GROUP_BASE(RpcServerLimits, RpcTest){};

TEST(RpcServerLimits, rejects_whom_the_filter_or_the_limit_excludes)
{
    const auto admit = [](void*, const rp_addr* peer) { return peer->ip[3] == 1; };
    Log log{loop};
    Server server{loop, {.admit = admit, .max_connections = 1}};
    RawPeer stranger{loop, {}};
    stranger.local = address("127.0.0.2");
    CHECK_STATUS(RP_E_REJECTED, stranger.connect(server.addr));
    CHECK(server.events.empty());

    RawPeer first{loop, {}};
    RawPeer second{loop, {}};
    CHECK_OK(first.connect(server.addr));
    speak(first);
    CHECK_STATUS(RP_E_REJECTED, second.connect(server.addr));
    LONGS_EQUAL(1, log.count("raise max_connections"));
    first.drop();
    server.await(RP_RPC_CLOSED);
    CHECK_OK(second.connect(server.addr));
    LONGS_EQUAL(2, loop.counter("rpc_connections_refused"));
}

TEST(RpcServerLimits, each_connection_can_have_its_own_context)
{
    Server server{loop};
    End adopted{loop};
    server.on_event = [&](const rp_rpc_event& event) { rp_rpc_set_context(event.conn, &adopted); };
    Client client{loop, server.addr};
    TestCall call{call_header(1)};
    CHECK_OK(client.call(call));
    LONGS_EQUAL(client.info().local.port, server.info().peer.port);
    client.close();
    CHECK_STATUS(RP_E_PEER_CLOSED, adopted.await(RP_RPC_CLOSED));
    LONGS_EQUAL(1, adopted.calls.size());
    LONGS_EQUAL(0, server.calls.size());
}

TEST(RpcServerLimits, leaves_chunks_unread_beyond_its_memory_but_lets_small_calls_by)
{
    Log log{loop};
    Server server{loop, {.max_buffered_bytes = 450000}};
    Client client{loop, server.addr};
    TestCall larger_than_the_limit{100, zeros(500000)};
    CHECK_OK(client.call(larger_than_the_limit));

    server.hold_requests();
    const uint64_t bytes_read = loop.counter("bytes_read");
    std::list<TestCall> calls;
    for (uint32_t xid = 0; xid < 8; ++xid)
        CHECK_OK(rp_rpc_send(client.conn, &calls.emplace_back(xid, random_bytes(100000, xid)).call));
    loop.run_until([&] { return server.held.size() == 2; });
    CHECK_OK(rp_rpc_send(client.conn, &calls.emplace_back(8, Data{}).call));
    loop.run_until([&] { return server.held.size() == 3; });
    loop.run_until([&] { return log.count("raise max_buffered_bytes") == 1; });
    LONGS_EQUAL(8, server.held.back()->xid);
    LONGS_EQUAL(200000, loop.counter("bytes_read") - bytes_read);

    for (size_t left = calls.size(); left != 0; --left)
        CHECK_OK(reply_with_echo(server.next_held()));
    for (TestCall& call : calls) {
        CHECK_OK(call.wait(loop));
        CHECK(call.reply == call.echo());
    }
}

TEST(RpcServerLimits, a_client_that_overruns_its_grant_loses_only_its_own_connection)
{
    for (const uint32_t shared_receives : {0U, 64U}) {
        Server server{loop, {.credits = 4, .shared_receives = shared_receives}};
        server.hold_requests();
        Client bystander{loop, server.addr};
        RawPeer greedy{loop, private_data(false)};
        CHECK_OK(greedy.connect(server.addr));
        for (uint32_t xid = 0; xid < 10; ++xid)
            greedy.send(Frame{.xid = xid, .body = call_header(xid)});
        server.await(RP_RPC_CLOSED);
        CHECK(server.held.size() <= 6);

        server.handler = reply_with_echo;
        TestCall call{call_header(1)};
        CHECK_OK(bystander.call(call));
    }
}

TEST(RpcServerLimits, grants_never_outrun_the_shared_queue)
{
    constexpr uint32_t depth = 32;
    Server server{loop, {.shared_receives = depth}};
    server.hold_requests();
    std::list<Client> clients;
    std::list<TestCall> calls;
    size_t most_held = 0;
    const auto serve = [&](size_t count) {
        for (; count != 0; --count) {
            rp_loop_run(loop, 0);
            most_held = std::max(most_held, server.held.size());
            CHECK_OK(reply_with_echo(server.next_held()));
        }
    };
    // Each newcomer arrives while the others are busy, and their grants must fall to make room.
    for (uint32_t index = 0; index < 8; ++index) {
        Client& client = clients.emplace_back(loop, server.addr);
        for (uint32_t xid = 0; xid < 100; ++xid)
            CHECK_OK(rp_rpc_send(client.conn, &calls.emplace_back(xid, random_bytes(xid * 50, xid)).call));
        serve(40);
    }
    serve(calls.size() - 8 * 40);
    for (TestCall& call : calls) {
        CHECK_OK(call.wait(loop));
        CHECK(call.reply == call.echo());
    }
    CHECK(most_held > depth / 2 && most_held <= depth);
    LONGS_EQUAL(0, server.count(RP_RPC_CLOSED));
}

TEST(RpcServerLimits, quiet_clients_leave_the_shared_queue_to_a_busy_one)
{
    Server server{loop, {.shared_receives = 256}};
    std::list<Client> quiet;
    for (int left = 3; left != 0; --left) {
        TestCall call{call_header(1)};
        CHECK_OK(quiet.emplace_back(loop, server.addr).call(call));
        LONGS_EQUAL(4, quiet.back().info().credits);
    }
    server.hold_requests();
    Client busy{loop, server.addr};
    std::list<TestCall> calls;
    for (uint32_t xid = 0; xid < 100; ++xid)
        CHECK_OK(rp_rpc_send(busy.conn, &calls.emplace_back(call_header(xid)).call));
    for (const size_t grant : {1, 4, 16, 48}) {
        loop.run_until([&] { return server.held.size() == grant; });
        CHECK_OK(reply_with_echo(server.next_held()));
    }
    busy.close();
    for (TestCall& call : calls)
        call.wait(loop);
}

TEST(RpcServerLimits, a_full_shared_queue_rejects_newcomers_until_someone_leaves)
{
    Log log{loop};
    Server server{loop, {.shared_receives = 2}};
    RawPeer first{loop, private_data(false)};
    RawPeer second{loop, private_data(false)};
    RawPeer third{loop, private_data(false)};
    CHECK_OK(first.connect(server.addr));
    CHECK_OK(second.connect(server.addr));
    speak(first);
    speak(second);
    CHECK_STATUS(RP_E_REJECTED, third.connect(server.addr));
    LONGS_EQUAL(1, log.count("raise shared_receives"));
    first.drop();
    server.await(RP_RPC_CLOSED);
    CHECK_OK(third.connect(server.addr));
}

TEST(RpcServerLimits, a_client_that_never_spoke_gives_way_and_an_idle_one_does_not)
{
    Log log{loop};
    struct Crowd {
        Crowd(TestLoop& loop, const rp_rpc_options& options)
            : server{loop, options}, idle{loop, private_data(false)}, silent{loop, private_data(false)}
        {
            CHECK_OK(idle.connect(server.addr));
            CHECK_OK(silent.connect(server.addr));
            speak(idle);
        }

        Server server;
        RawPeer idle;
        RawPeer silent;
    } crowds[] = {{loop, {.max_connections = 2}}, {loop, {.shared_receives = 2}}};
    for (Crowd& crowd : crowds) {
        RawPeer newcomer{loop, private_data(false)};
        for (int attempts = 0; newcomer.connect(crowd.server.addr) != RP_OK; ++attempts) {
            CHECK(attempts < 30);
            loop.run_for(100 * RP_MILLISECOND);
        }
        speak(newcomer);
        speak(crowd.idle);
        crowd.silent.await_end();
        CHECK_STATUS(RP_E_NO_RESOURCES, crowd.server.await(RP_RPC_CLOSED));
    }
    CHECK(log.count("never made a call") != 0);
}

TEST(RpcServerLimits, clients_that_left_with_calls_unanswered_keep_no_place_or_grant)
{
    Server server{loop, {.credits = 2, .max_connections = 1, .shared_receives = 2}};
    server.hold_requests();
    RawPeer peer{loop, {}};
    for (size_t round = 1; round <= 5; ++round) {
        CHECK_OK(peer.connect(server.addr));
        for (const uint32_t xid : {1U, 2U})
            peer.send(Frame{.xid = xid, .body = call_header(xid)});
        loop.run_until([&] { return server.held.size() == 2 * round; });
        peer.drop();
        server.await(RP_RPC_CLOSED, round);
    }
    while (!server.held.empty())
        CHECK_STATUS(RP_E_CLOSED, reply_with_echo(server.next_held()));
    server.handler = reply_with_echo;
    CHECK_OK(peer.connect(server.addr));
    speak(peer);
}

TEST(RpcServerLimits, callbacks_work_over_a_shared_queue)
{
    Server server{loop, {.shared_receives = 8}};
    Client client{loop, server.addr, {}, true};
    TestCall call{call_header(1)};
    CHECK_OK(client.call(call));
    std::list<TestCall> callbacks;
    for (uint32_t xid = 0; xid < 20; ++xid)
        CHECK_OK(rp_rpc_send(server.conn, &callbacks.emplace_back(call_header(xid)).call));
    for (TestCall& callback : callbacks)
        CHECK_OK(callback.wait(loop));
}
