// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Deadlines, dead peers, reconnects, and the reply cache that makes a resend safe.
#include "tests/rpcib/raw_peer.h"

using namespace rp::test;

namespace {

constexpr rp_rpc_options quick_redial{.flags = RP_RPC_RECONNECT, .max_backoff_ns = RP_MILLISECOND};

rp_addr closed_port(TestLoop& loop)
{
    const rp_addr addr = Server{loop}.addr;
    // The listener's socket goes a moment after its owner.
    loop.run_until([&] {
        RawPeer probe{loop, {}};
        return probe.connect(addr) == RP_E_REFUSED;
    });
    return addr;
}

} // namespace

TEST_GROUP_BASE(RpcRecovery, RpcTest){};

TEST(RpcRecovery, reports_a_first_failure_with_its_cause)
{
    Client client{loop, closed_port(loop), quick_redial};
    TestCall call{call_header(1)};
    CHECK_STATUS(RP_E_REFUSED, client.call(call));
    CHECK_STATUS(RP_E_REFUSED, client.await(RP_RPC_CLOSED));
    CHECK_STATUS(RP_E_REFUSED, rp_rpc_send(client.conn, &call.call));
    STRCMP_EQUAL("iwarp", client.info().provider);
    LONGS_EQUAL(1, client.events.size());
}

TEST(RpcRecovery, keeps_dialing_until_the_server_appears)
{
    const rp_addr addr = closed_port(loop);
    Client client{loop, addr, {.flags = RP_RPC_KEEP_DIALING, .max_backoff_ns = RP_MILLISECOND}};
    TestCall patient{call_header(1)};
    TestCall hasty{call_header(2)};
    hasty.call.timeout_ns = 5 * RP_MILLISECOND;
    CHECK_OK(rp_rpc_send(client.conn, &patient.call));
    CHECK_STATUS(RP_E_TIMEOUT, client.call(hasty));
    CHECK_STATUS(RP_E_REFUSED, client.await(RP_RPC_INTERRUPTED, 3));

    Server server{loop, {}, addr};
    CHECK_OK(patient.wait(loop));
    LONGS_EQUAL(1, server.calls.size());
}

TEST(RpcRecovery, each_deadline_passes_in_its_turn_and_never_early)
{
    Server server{loop};
    server.hold_requests();
    Client client{loop, server.addr};
    const uint64_t start_ns = rp_now_ns(loop);
    std::list<TestCall> calls;
    for (const uint32_t milliseconds : {40U, 10U, 25U}) {
        TestCall& call = calls.emplace_back(call_header(milliseconds));
        call.call.timeout_ns = milliseconds * RP_MILLISECOND;
        call.then = [&] { CHECK(rp_now_ns(loop) - start_ns >= call.call.timeout_ns); };
        CHECK_OK(rp_rpc_send(client.conn, &call.call));
    }
    for (TestCall& call : calls)
        CHECK_STATUS(RP_E_TIMEOUT, call.wait(loop));
    LONGS_EQUAL(3, loop.counter("rpc_calls_timed_out"));
}

TEST(RpcRecovery, an_xid_that_timed_out_is_sent_again_only_on_a_new_connection)
{
    Server server{loop};
    server.hold_requests();
    Client client{loop, server.addr, quick_redial};
    TestCall first{call_header(1)};
    CHECK_OK(rp_rpc_send(client.conn, &first.call));
    loop.run_until([&] { return !server.held.empty(); });
    rp_rpc_cancel(&first.call);
    first.wait(loop);

    server.handler = reply_with_echo;
    TestCall again{call_header(1)};
    CHECK_OK(client.call(again));
    LONGS_EQUAL(1, client.info().reconnects);
}

TEST(RpcRecovery, notices_a_dead_peer_when_every_credit_is_spent)
{
    RawPeer peer{loop, private_data(false)};
    rp_rpc_options options = quick_redial;
    options.dead_peer_ns = 400 * RP_MILLISECOND;
    Client client{loop, peer.listen(), options};
    TestCall first{1, random_bytes(9000, 1)};
    TestCall second{call_header(2)};
    first.call.timeout_ns = second.call.timeout_ns = RP_FOREVER;
    CHECK_OK(rp_rpc_send(client.conn, &first.call));
    CHECK_OK(rp_rpc_send(client.conn, &second.call));
    const uint64_t start_ns = rp_now_ns(loop);
    peer.receive();

    const uint64_t turns = loop.counter("loop_turns");
    CHECK_STATUS(RP_E_TIMEOUT, client.await(RP_RPC_INTERRUPTED));
    const uint64_t waited_ns = rp_now_ns(loop) - start_ns;
    CHECK(waited_ns >= options.dead_peer_ns);
    CHECK_TEXT(loop.counter("loop_turns") - turns < waited_ns / RP_MILLISECOND, "it must not spin");
    LONGS_EQUAL(1, loop.counter("rpc_dead_peers"));

    const Frame resent = peer.receive();
    LONGS_EQUAL(1, resent.xid);
    CHECK(peer.read(resent.reads.at(0).segment) == first.item);
    peer.send(Frame{.xid = 1, .body = reply_header(1)});
    peer.send(Frame{.xid = peer.receive().xid, .body = reply_header(2)});
    CHECK_OK(first.wait(loop));
    CHECK_OK(second.wait(loop));
}

TEST(RpcRecovery, new_calls_do_not_hide_a_dead_peer)
{
    Server server{loop, {.credits = 1000}};
    Client client{loop, server.addr, {.credits = 1000, .dead_peer_ns = 100 * RP_MILLISECOND}};
    std::list<TestCall> calls;
    CHECK_OK(client.call(calls.emplace_back(call_header(0))));
    server.hold_requests();
    while (client.info().is_connected) {
        CHECK_TEXT(calls.size() < 200, "each call postponed the verdict");
        CHECK_OK(rp_rpc_send(client.conn, &calls.emplace_back(call_header(calls.size())).call));
        loop.run_for(5 * RP_MILLISECOND);
    }
    CHECK_STATUS(RP_E_TIMEOUT, client.await(RP_RPC_CLOSED));
}

TEST(RpcRecovery, an_idle_peer_is_not_dead)
{
    Server server{loop};
    Client client{loop, server.addr, {.dead_peer_ns = 200 * RP_MILLISECOND}};
    TestCall call{call_header(1)};
    CHECK_OK(client.call(call));
    loop.run_for(350 * RP_MILLISECOND);
    CHECK(client.info().is_connected);
}

TEST(RpcRecovery, drops_a_client_that_stops_serving_its_chunks)
{
    Server server{loop, {.dead_peer_ns = 100 * RP_MILLISECOND}};
    TestLoop frozen_loop;
    Client client{frozen_loop, server.addr};
    TestCall call{1, zeros(9000)};
    CHECK_OK(rp_rpc_send(client.conn, &call.call));
    frozen_loop.run_until([&] {
        rp_loop_run(loop, 0);
        return loop.counter("wr_receives") != 0;
    });
    CHECK_STATUS(RP_E_TIMEOUT, server.await(RP_RPC_CLOSED));
    LONGS_EQUAL(0, server.calls.size());
    client.close();
    frozen_loop.finish();
}

TEST(RpcRecovery, backs_off_from_a_server_that_accepts_and_drops)
{
    RawPeer peer{loop, {}};
    peer.drops_at_once = true;
    Client client{loop, peer.listen(), {.flags = RP_RPC_KEEP_DIALING, .max_backoff_ns = 200 * RP_MILLISECOND}};
    TestCall call{call_header(1)};
    CHECK_OK(rp_rpc_send(client.conn, &call.call));
    const uint64_t start_ns = rp_now_ns(loop);
    client.await(RP_RPC_INTERRUPTED, 5);
    CHECK(rp_now_ns(loop) - start_ns >= (50 + 100 + 200 + 200) * RP_MILLISECOND * 3 / 4);

    peer.drop();
    peer.drops_at_once = false;
    peer.await_connection();
    peer.send(Frame{.xid = peer.receive().xid, .body = reply_header(1)});
    CHECK_OK(call.wait(loop));
}

TEST(RpcRecovery, every_call_runs_once_and_completes_once_through_many_cuts)
{
    Server server{loop, {.reply_cache_entries = 512}};
    uint32_t runs = 0;
    server.handler = [&](rp_rpc_request* request) {
        if (++runs % 23 == 0)
            rp_rpc_close(request->conn);
        reply_with_echo(request);
    };
    Client client{loop, server.addr, quick_redial};
    client.await(RP_RPC_CONNECTED);
    std::list<TestCall> calls;
    for (uint32_t xid = 0; xid < 300; ++xid)
        CHECK_OK(rp_rpc_send(client.conn, &calls.emplace_back(xid, random_bytes(xid * 6, xid)).call));
    for (TestCall& call : calls) {
        CHECK_OK(call.wait(loop));
        CHECK(call.reply == call.echo());
    }
    LONGS_EQUAL(300, runs);
    CHECK(client.info().reconnects >= 13);
}

TEST_GROUP_BASE(RpcReplyCache, RpcTest){};

TEST(RpcReplyCache, a_resend_gets_the_first_result_in_fresh_framing)
{
    Server server{loop, {.reply_cache_entries = 8}};
    server.hold_requests();
    const Data payload = random_bytes(1501, 1);
    const Data call = xdr(call_header(1), opaque(payload));
    RawPeer peer{loop, private_data(false)};
    CHECK_OK(peer.connect(server.addr));
    peer.send(Frame{.xid = 1, .body = call});
    rp_rpc_request* request = server.next_held();
    peer.drop();
    server.await(RP_RPC_CLOSED);
    CHECK_STATUS(RP_E_CLOSED, reply_with_echo(request));

    CHECK_OK(peer.connect(server.addr));
    const Segment room = peer.offer_room(1501);
    peer.send(Frame{.xid = 1, .type = rdma_nomsg, .reads = {{0, peer.expose(call)}}, .writes = {{room}}});
    CHECK(peer.receive().body == xdr(reply_header(1), 1501));
    CHECK(peer.contents(room) == payload);
    LONGS_EQUAL(1, server.calls.size());
}

TEST(RpcReplyCache, a_resend_waits_for_the_call_that_is_still_running)
{
    for (const bool is_answered : {true, false}) {
        Server server{loop, {.reply_cache_entries = 8}};
        server.hold_requests();
        RawPeer peer{loop, {}};
        const uint64_t hits = loop.counter("rpc_reply_cache_hits");
        for (uint64_t attempt = 0; attempt < 3; ++attempt) {
            peer.drop();
            CHECK_OK(peer.connect(server.addr));
            peer.send(Frame{.xid = 1, .body = call_header(1)});
            loop.run_until(
                [&] { return !server.held.empty() && loop.counter("rpc_reply_cache_hits") == hits + attempt; });
        }
        server.await(RP_RPC_CLOSED, 2);
        if (!is_answered)
            rp_rpc_discard(server.next_held());
        reply_with(server.next_held(), xdr(reply_header(1), 42));
        CHECK(peer.receive().body == xdr(reply_header(1), 42));
        LONGS_EQUAL(is_answered ? 1 : 2, server.calls.size());
    }
}

TEST(RpcReplyCache, remembers_only_the_same_recent_small_cacheable_call)
{
    const auto is_cacheable = [](const void* call, uint32_t bytes) { return word_at(data_at(call, bytes), 20) != 0; };
    Server server{loop, {.reply_cache_entries = 2, .is_cacheable = is_cacheable}};
    Client client{loop, server.addr};
    const auto runs = [&](const Data& flat) {
        const size_t before = server.calls.size();
        TestCall call{flat};
        CHECK_OK(client.call(call));
        return server.calls.size() != before;
    };
    const Data remove_a = xdr(call_header(1), text("a"));
    const Data remove_b = xdr(call_header(1), text("b"));
    CHECK(runs(remove_a));
    CHECK_FALSE(runs(remove_a));
    CHECK(runs(remove_b));
    CHECK(runs(call_header(2)));
    CHECK_FALSE(runs(remove_b));
    CHECK(runs(remove_a));
    for (const Data& never_cached : {call_header(3, 0), xdr(call_header(4), opaque(zeros(2048)))}) {
        CHECK(runs(never_cached));
        CHECK(runs(never_cached));
    }
}

TEST(RpcReplyCache, one_host_never_gets_the_reply_of_another)
{
    Server server{loop, {.reply_cache_entries = 8}};
    for (const char* host : {"127.0.0.2", "127.0.0.3", "127.0.0.2"}) {
        RawPeer peer{loop, {}};
        peer.local = address(host);
        CHECK_OK(peer.connect(server.addr));
        peer.send(Frame{.xid = 1, .body = call_header(1)});
        peer.receive();
    }
    LONGS_EQUAL(2, server.calls.size());
}
