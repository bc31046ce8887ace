// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What was sent before a close or a shutdown still arrives.
#include "tests/rpcib/raw_peer.h"

using namespace rp::test;

TEST_GROUP_BASE(RpcClosing, RpcTest){};

TEST(RpcClosing, replies_given_just_before_a_close_arrive)
{
    for (const bool closes_server : {false, true}) {
        Server server{loop};
        Client client{loop, server.addr};
        TestCall warm{call_header(99)};
        CHECK_OK(client.call(warm));
        server.hold_requests();
        std::list<TestCall> calls;
        for (uint32_t xid = 0; xid < 64; ++xid)
            CHECK_OK(rp_rpc_send(client.conn, &calls.emplace_back(xid, random_bytes(xid % 2 * 200000, xid)).call));
        loop.run_until([&] { return server.held.size() == 64; });
        while (!server.held.empty())
            CHECK_OK(reply_with_echo(server.next_held()));
        closes_server ? server.close() : rp_rpc_close(server.conn);
        for (TestCall& call : calls) {
            CHECK_OK(call.wait(loop));
            CHECK(call.reply == call.echo());
        }
        CHECK_STATUS(RP_E_PEER_CLOSED, client.await(RP_RPC_CLOSED));
    }
}

TEST(RpcClosing, replies_to_callbacks_given_just_before_a_close_arrive)
{
    Server server{loop};
    Client client{loop, server.addr, {}, true};
    client.handler = [&](rp_rpc_request* request) {
        CHECK_OK(reply_with_echo(request));
        client.close();
    };
    server.await(RP_RPC_CONNECTED);
    TestCall callback{call_header(1)};
    CHECK_OK(server.call(callback));
}

TEST(RpcClosing, a_close_that_loses_replies_says_so)
{
    Log log{loop};
    Server server{loop};
    server.hold_requests();
    RawPeer peer{loop, {}};
    CHECK_OK(peer.connect(server.addr));
    // The Write's key is bad, so the peer leaves while most of it is still to be sent.
    const Data result(RP_RPC_MAX_MESSAGE_BYTES - 24);
    for (uint32_t xid = 0; xid < 8; ++xid)
        peer.send(Frame{.xid = xid, .reply_chunk = {{{1, RP_RPC_MAX_MESSAGE_BYTES}}}, .body = call_header(xid)});
    loop.run_until([&] { return server.held.size() == 8; });
    while (!server.held.empty()) {
        rp_rpc_request* request = server.next_held();
        CHECK_OK(reply_with(request, xdr(reply_header(request->xid), result)));
    }
    server.close();
    loop.run_until([&] { return log.count("before its peer had taken every reply") == 1; });
    parting_status = RP_E_UNDELIVERED;
}

// The server then holds calls whose replies are more than TCP can buffer.
static void hold_large_calls(Server& server, Client& client, TestLoop& clients_loop, std::list<TestCall>& calls)
{
    const auto turn_both_until = [&](const std::function<bool()>& done) {
        clients_loop.run_until([&] { return rp_loop_run(server.loop, 0), done(); });
    };
    CHECK_OK(rp_rpc_send(client.conn, &calls.emplace_back(call_header(99)).call));
    turn_both_until([&] { return calls.front().completions != 0; });
    server.hold_requests();
    for (uint32_t xid = 0; xid < 24; ++xid)
        CHECK_OK(rp_rpc_send(client.conn, &calls.emplace_back(call_header(xid), 1 << 20).call));
    turn_both_until([&] { return server.held.size() == 24; });
}

static void answer_at_length(Server& server)
{
    while (!server.held.empty()) {
        rp_rpc_request* request = server.next_held();
        CHECK_OK(reply_with(request, xdr(reply_header(request->xid), zeros(1000000))));
    }
}

TEST(RpcClosing, replies_wait_for_a_client_that_is_only_paused)
{
    Log log{loop};
    Server server{loop};
    TestLoop paused_loop;
    Client client{paused_loop, server.addr};
    std::list<TestCall> calls;
    hold_large_calls(server, client, paused_loop, calls);
    answer_at_length(server);
    server.close();
    loop.run_for(11 * RP_SECOND);
    LONGS_EQUAL(0, log.lines.size()); // nobody waits
    paused_loop.run_until([&] { return rp_loop_run(loop, 0), client.count(RP_RPC_CLOSED) != 0; });
    for (const TestCall& call : calls)
        CHECK_OK(call.call.status);
    client.close();
    paused_loop.finish();
}

TEST(RpcClosing, a_close_does_not_wait_for_a_call_that_a_stopped_client_has_half_sent)
{
    Server server{loop};
    TestLoop stopped_loop;
    Client client{stopped_loop, server.addr};
    stopped_loop.run_until([&] { return rp_loop_run(loop, 0), client.count(RP_RPC_CONNECTED) != 0; });
    TestCall call{1, zeros(200000)};
    CHECK_OK(rp_rpc_send(client.conn, &call.call));
    stopped_loop.run_until([&] { return stopped_loop.counter("wr_sends") != 0; });
    loop.run_until([&] { return loop.counter("wr_receives") != 0; });
    server.close();
    loop.run_until([&] { return loop.counter("cm_closed") != 0; });
    LONGS_EQUAL(0, server.calls.size());
    stopped_loop.run_until([&] { return call.completions != 0; });
    client.close();
    stopped_loop.finish();
}

TEST(RpcClosing, a_close_that_is_awaited_says_why_it_takes_long)
{
    Log log{loop};
    Server server{loop};
    TestLoop paused_loop;
    Client client{paused_loop, server.addr, {}, true};
    std::list<TestCall> calls;
    hold_large_calls(server, client, paused_loop, calls);
    TestCall callback{call_header(1000)};
    CHECK_OK(rp_rpc_send(server.conn, &callback.call));
    answer_at_length(server);
    server.close();
    loop.run_until([&] { return log.count("a peer that has stopped taking its replies") == 1; });
    paused_loop.run_until([&] { return rp_loop_run(loop, 0), client.count(RP_RPC_CLOSED) != 0; });
    loop.run_until([&] { return callback.completions != 0; });
    client.close();
    paused_loop.finish();
}

TEST(RpcClosing, a_shutdown_follows_every_call_and_replies_still_arrive)
{
    Server server{loop, {.credits = 4, .max_buffered_bytes = 1, .reply_cache_entries = 8}};
    server.handler = [&](rp_rpc_request* request) {
        request->bytes < 100 ? server.held.push_back(request) : static_cast<void>(reply_with_echo(request));
    };
    Client client{loop, server.addr};
    CHECK_STATUS(RP_E_STATE, rp_rpc_shutdown(client.conn));
    client.await(RP_RPC_CONNECTED);
    LONGS_EQUAL(4, client.info().credits);
    std::list<TestCall> calls;
    for (uint32_t xid = 0; xid < 10; ++xid)
        CHECK_OK(rp_rpc_send(client.conn, &calls.emplace_back(xid, zeros(xid == 0 ? 0 : 50000)).call));
    CHECK_OK(rp_rpc_shutdown(client.conn));
    TestCall too_late{call_header(99)};
    CHECK_STATUS(RP_E_STATE, rp_rpc_send(client.conn, &too_late.call));

    server.on_event = [&](const rp_rpc_event& event) {
        if (event.type == RP_RPC_SHUTDOWN)
            LONGS_EQUAL(10, server.calls.size());
    };
    server.await(RP_RPC_SHUTDOWN);
    CHECK_OK(reply_with_echo(server.next_held()));
    for (TestCall& call : calls)
        CHECK_OK(call.wait(loop));
    LONGS_EQUAL(1, server.count(RP_RPC_SHUTDOWN));
}

TEST(RpcClosing, a_server_that_made_no_offer_gets_no_notice)
{
    RawPeer peer{loop, private_data(false)};
    Client client{loop, peer.listen()};
    client.await(RP_RPC_CONNECTED);
    CHECK_STATUS(RP_E_UNSUPPORTED, rp_rpc_shutdown(client.conn));
    client.close();
    peer.await_end();
    LONGS_EQUAL(0, peer.unread());
}
