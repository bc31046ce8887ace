// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Deadlines, slow peers, calls that are given up or never answered, and reconnects.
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

TEST(RpcRecovery, redials_when_abandoned_calls_hold_every_credit)
{
    Log log{loop};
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
    LONGS_EQUAL(1, log.count("credits were all held"));
}

TEST(RpcRecovery, a_client_that_may_not_redial_still_outlives_abandoned_calls_that_hold_every_credit)
{
    Log log{loop};
    for (const bool has_backchannel : {false, true}) {
        Server server{loop};
        server.hold_requests();
        Client client{loop, server.addr, {.dead_peer_ns = 100 * RP_MILLISECOND}, has_backchannel};
        TestCall unanswered{call_header(1)};
        TestCall next{call_header(2)};
        CHECK_OK(rp_rpc_send(client.conn, &unanswered.call));
        loop.run_until([&] { return !server.held.empty(); });
        server.handler = reply_with_echo;
        rp_rpc_cancel(&unanswered.call);
        CHECK_OK(rp_rpc_send(client.conn, &next.call));
        loop.run_until(
            [&] { return log.count(has_backchannel ? "until its first reply" : "credits were all held") == 1; });
        if (has_backchannel)
            CHECK_OK(reply_with_echo(server.next_held()));
        CHECK_OK(next.wait(loop));
        LONGS_EQUAL(2, server.calls.size());
        LONGS_EQUAL(has_backchannel ? 0 : 1, client.info().reconnects);
        LONGS_EQUAL(1, client.events.size());
    }
}

TEST(RpcRecovery, one_calls_timeout_never_makes_another_run_twice)
{
    for (const uint32_t reply_cache_entries : {0U, 8U}) {
        Server server{loop, {.reply_cache_entries = reply_cache_entries}};
        Client client{loop, server.addr, quick_redial};
        TestCall warm{call_header(0)};
        CHECK_OK(client.call(warm));
        server.hold_requests();
        Data result(9000);
        TestCall hasty{call_header(1), 28};
        hasty.call.max_result_bytes = 9000;
        hasty.call.result = result.data();
        TestCall other{call_header(2)};
        CHECK_OK(rp_rpc_send(client.conn, &hasty.call));
        rp_rpc_request* late = server.next_held();
        CHECK_OK(rp_rpc_send(client.conn, &other.call));
        rp_rpc_request* later = server.next_held();
        rp_rpc_cancel(&hasty.call);
        hasty.wait(loop);

        server.handler = reply_with_echo;
        const Data head = xdr(reply_header(1), 9000), item(9000);
        const rp_rpc_message reply{head.data(), item.data(), nullptr, 28, 9000};
        CHECK_OK(rp_rpc_reply(late, &reply));
        client.await(RP_RPC_CONNECTED, 2);
        reply_with_echo(later);
        CHECK_STATUS(reply_cache_entries == 0 ? RP_E_WITHDRAWN : RP_OK, other.wait(loop));
        TestCall last{call_header(3)};
        CHECK_OK(client.call(last));
        LONGS_EQUAL(4, server.calls.size());
    }
}

TEST(RpcRecovery, a_call_keeps_off_a_connection_that_a_late_reply_would_break)
{
    Server server{loop};
    Client client{loop, server.addr};
    TestCall warm{call_header(0)};
    CHECK_OK(client.call(warm));
    server.hold_requests();
    Data result(9000);
    TestCall hasty{1, zeros(9000)};
    hasty.call.result = result.data();
    CHECK_OK(rp_rpc_send(client.conn, &hasty.call));
    rp_rpc_request* late = server.next_held();
    rp_rpc_cancel(&hasty.call);
    hasty.wait(loop);

    TestCall next{call_header(2)};
    CHECK_OK(rp_rpc_send(client.conn, &next.call));
    rp_rpc_request* later = server.next_held();
    reply_with_echo(late);
    CHECK_OK(reply_with_echo(later));
    CHECK_OK(next.wait(loop));
    LONGS_EQUAL(3, server.calls.size());
}

TEST(RpcRecovery, the_cache_dials_again_if_the_server_restarted_while_the_loop_stood_still)
{
    TestLoop servers_loop;
    std::optional<Server> server{std::in_place, servers_loop};
    const rp_addr addr = server->addr;
    rp_rpc_cache* cache = nullptr;
    CHECK_OK(rp_rpc_cache_create(loop, nullptr, 0, 0, &cache));
    for (uint32_t life = 0; life < 3; ++life) {
        TestCall call{call_header(life)};
        CHECK_OK(rp_rpc_cache_send(cache, &addr, &call.call));
        loop.run_until([&] { return rp_loop_run(servers_loop, 0), call.completions != 0; });
        CHECK_OK(call.call.status);
        LONGS_EQUAL(1, server->calls.size());
        const uint64_t closed = servers_loop.counter("cm_closed") + servers_loop.counter("cm_failures");
        server.reset();
        servers_loop.run_until(
            [&] { return servers_loop.counter("cm_closed") + servers_loop.counter("cm_failures") == closed + 2; });
        servers_loop.run_for(5 * RP_MILLISECOND);
        server.emplace(servers_loop, rp_rpc_options{}, addr);
    }
    rp_rpc_cache_destroy(cache);
    server.reset();
    servers_loop.finish();
}

TEST(RpcRecovery, a_call_that_was_waited_for_keeps_its_own_callback)
{
    Server server{loop};
    Client client{loop, server.addr};
    TestCall call{call_header(1)};
    uint8_t reply[64];
    CHECK_OK(rp_rpc_send_wait(client.conn, &call.call, reply, sizeof reply));
    call.call.max_reply_bytes = UINT32_MAX;
    CHECK_STATUS(RP_E_TOO_BIG, rp_rpc_send_wait(client.conn, &call.call, reply, sizeof reply));
    call.call.max_reply_bytes = 0;
    CHECK_OK(client.call(call));
    LONGS_EQUAL(1, call.completions);
}

TEST(RpcRecovery, an_abandoned_xid_is_sent_again_without_disturbing_other_calls)
{
    Server server{loop};
    Client client{loop, server.addr, quick_redial};
    TestCall warm{call_header(0)};
    CHECK_OK(client.call(warm));
    server.hold_requests();
    TestCall first{call_header(1)};
    TestCall other{call_header(2)};
    CHECK_OK(rp_rpc_send(client.conn, &first.call));
    CHECK_OK(rp_rpc_send(client.conn, &other.call));
    loop.run_until([&] { return server.held.size() == 2; });
    rp_rpc_cancel(&first.call);
    first.wait(loop);
    rp_rpc_discard(server.next_held());

    server.handler = reply_with_echo;
    TestCall again{call_header(1)};
    CHECK_OK(client.call(again));
    CHECK_OK(reply_with_echo(server.next_held()));
    CHECK_OK(other.wait(loop));
    LONGS_EQUAL(0, client.info().reconnects);
}

TEST(RpcRecovery, a_slow_call_runs_once_and_is_answered)
{
    constexpr uint64_t dead_peer_ns = 200 * RP_MILLISECOND;
    Log log{loop};
    Server server{loop, {.dead_peer_ns = dead_peer_ns}};
    server.hold_requests();
    Client client{loop, server.addr, {.flags = RP_RPC_RECONNECT, .dead_peer_ns = dead_peer_ns}};
    TestCall slow{1, random_bytes(9000, 1)};
    TestCall waiting{call_header(2)};
    CHECK_OK(rp_rpc_send(client.conn, &slow.call));
    CHECK_OK(rp_rpc_send(client.conn, &waiting.call));
    loop.run_until([&] { return log.count("hold every credit") == 1; });
    loop.run_for(2 * dead_peer_ns);
    for (TestCall* call : {&slow, &waiting}) {
        CHECK_OK(reply_with_echo(server.next_held()));
        CHECK_OK(call->wait(loop));
    }
    LONGS_EQUAL(2, server.calls.size());
    LONGS_EQUAL(0, client.info().reconnects);
}

TEST(RpcRecovery, discarded_calls_get_errors_once_they_hold_every_credit)
{
    for (const uint32_t answered_first : {0U, 1U}) {
        Server server{loop, {.credits = 3, .dead_peer_ns = 100 * RP_MILLISECOND}};
        server.handler = [](rp_rpc_request* request) {
            request->xid < 100 ? rp_rpc_discard(request) : static_cast<void>(reply_with_echo(request));
        };
        Client client{loop, server.addr, quick_redial};
        std::list<TestCall> calls;
        if (answered_first != 0)
            calls.emplace_back(call_header(100));
        for (uint32_t xid = answered_first != 0 ? 3 : 1; xid != 0; --xid)
            calls.emplace_back(call_header(xid));
        calls.emplace_back(call_header(101));
        for (TestCall& call : calls)
            CHECK_OK(rp_rpc_send(client.conn, &call.call));
        for (TestCall& call : calls)
            CHECK_STATUS(word_at(call.head, 0) < 100 ? RP_E_CHUNK : RP_OK, call.wait(loop));
        LONGS_EQUAL(calls.size(), server.calls.size());
    }
}

TEST(RpcRecovery, a_late_reply_to_an_abandoned_call_harms_others_only_through_the_callers_own_memory)
{
    enum Kind { write_chunk, reply_chunk, long_call, callers_result };
    for (const Kind kind : {write_chunk, reply_chunk, long_call, callers_result}) {
        Server server{loop};
        Client client{loop, server.addr};
        TestCall warm{call_header(0)};
        CHECK_OK(client.call(warm));
        server.hold_requests();

        Data result(9000);
        TestCall hasty{xdr(call_header(1), zeros(kind == long_call ? 9000 : 0)), kind == reply_chunk ? 9028U : 28U};
        hasty.call.max_result_bytes = kind == write_chunk || kind == callers_result ? 9000 : 0;
        hasty.call.result = kind == callers_result ? result.data() : nullptr;
        TestCall other{call_header(2)};
        CHECK_OK(rp_rpc_send(client.conn, &hasty.call));
        rp_rpc_request* late = server.next_held();
        CHECK_OK(rp_rpc_send(client.conn, &other.call));
        rp_rpc_request* later = server.next_held();
        rp_rpc_cancel(&hasty.call);
        CHECK_STATUS(RP_E_CANCELED, hasty.wait(loop));

        const Data item(kind == long_call ? 0 : 9000, 7);
        const Data head = xdr(reply_header(1), item.size());
        const rp_rpc_message reply{head.data(), item.data(), nullptr, 28, static_cast<uint32_t>(item.size())};
        CHECK_OK(rp_rpc_reply(late, &reply));
        reply_with_echo(later);
        CHECK_STATUS(kind == callers_result ? RP_E_WITHDRAWN : RP_OK, other.wait(loop));
        CHECK(result == zeros(9000));
    }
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

TEST(RpcRecovery, waits_for_a_client_that_is_slow_to_serve_its_chunks)
{
    Server server{loop, {.dead_peer_ns = 200 * RP_MILLISECOND}};
    TestLoop frozen_loop;
    Client client{frozen_loop, server.addr};
    TestCall call{1, zeros(9000)};
    CHECK_OK(rp_rpc_send(client.conn, &call.call));
    const auto turn_both_until = [&](const std::function<bool()>& done) {
        frozen_loop.run_until([&] { return rp_loop_run(loop, 0), done(); });
    };
    turn_both_until([&] { return loop.counter("wr_receives") != 0; });
    loop.run_for(500 * RP_MILLISECOND);
    turn_both_until([&] { return call.completions != 0; });
    CHECK_OK(call.call.status);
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
