// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A call that is resent after its connection broke runs once. Every other call runs.
#include "rpcib/digest.h"
#include "rpcib/wire.h"

#include <future>
#include <set>

#include "tests/rpcib/raw_peer.h"

using namespace rp::test;

namespace {

struct CachingServer : Server {
    explicit CachingServer(TestLoop& test_loop, const rp_rpc_options& options = {.reply_cache_entries = 1024})
        : Server{test_loop, options}
    {
    }

    // Whether the application saw it.
    bool runs(RawPeer& peer, const Data& call)
    {
        const size_t before = calls.size();
        Frame frame{.xid = word_at(call, 0), .body = call};
        if (call.size() > 900)
            frame = {.xid = frame.xid,
                     .type = rdma_nomsg,
                     .reads = {{0, peer.expose(call)}},
                     .reply_chunk = {{peer.offer_room(call.size())}}};
        peer.send(frame);
        const Frame reply = peer.receive();
        CHECK((reply.reply_chunk ? peer.contents(reply.reply_chunk->at(0)) : reply.body) ==
              xdr(reply_header(frame.xid), slice(call, call_header_bytes, call.size() - call_header_bytes)));
        return calls.size() != before;
    }

    // Each on a connection that then ends with no word of what arrived.
    size_t runs_then_breaks(const std::vector<Data>& in_turn, const char* host = "127.0.0.1")
    {
        const size_t closed = count(RP_RPC_CLOSED);
        RawPeer peer{loop, {}};
        peer.local = address(host);
        CHECK_OK(peer.connect(addr));
        size_t ran = 0;
        for (const Data& call : in_turn)
            ran += runs(peer, call);
        peer.drop();
        await(RP_RPC_CLOSED, closed + 1);
        return ran;
    }
};

std::vector<Data> calls_from(uint32_t xid, uint32_t count, uint32_t bytes = 0)
{
    std::vector<Data> calls;
    while (calls.size() != count)
        calls.push_back(xdr(call_header(xid++), opaque(zeros(bytes))));
    return calls;
}

} // namespace

TEST_GROUP_BASE(RpcReplyCache, RpcTest){};

TEST(RpcReplyCache, a_resend_gets_the_first_result_in_fresh_framing)
{
    CachingServer server{loop};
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
        CachingServer server{loop};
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

TEST(RpcReplyCache, replays_a_reply_of_any_size_but_only_to_the_very_same_call)
{
    CachingServer server{loop};
    Data call = xdr(call_header(1), opaque(random_bytes(1 << 20, 1)));
    LONGS_EQUAL(1, server.runs_then_breaks({call}));
    LONGS_EQUAL(0, server.runs_then_breaks({call}));
    LONGS_EQUAL(0, server.runs_then_breaks({call}));
    LONGS_EQUAL(1, server.runs_then_breaks({call}, "127.0.0.2"));
    call.back() ^= 0x80;
    LONGS_EQUAL(1, server.runs_then_breaks({call}));
}

TEST(RpcReplyCache, leaves_alone_what_is_not_cacheable)
{
    const auto is_cacheable = [](const void* call, uint32_t bytes) { return word_at(data_at(call, bytes), 20) != 0; };
    CachingServer server{loop, {.reply_cache_entries = 8, .is_cacheable = is_cacheable}};
    LONGS_EQUAL(2, server.runs_then_breaks({call_header(1, 0), call_header(2, 1)}));
    LONGS_EQUAL(1, server.runs_then_breaks({call_header(1, 0), call_header(2, 1)}));
}

TEST(RpcReplyCache, a_repeat_on_the_same_connection_runs_again)
{
    CachingServer server{loop};
    LONGS_EQUAL(2, server.runs_then_breaks({call_header(1), call_header(1)}));
    LONGS_EQUAL(1, server.runs_then_breaks({call_header(1), call_header(1)}));

    server.hold_requests();
    RawPeer peer{loop, {}};
    CHECK_OK(peer.connect(server.addr));
    peer.send(Frame{.xid = 2, .body = call_header(2)});
    peer.send(Frame{.xid = 2, .body = call_header(2)});
    loop.run_until([&] { return server.held.size() == 2; });
}

TEST(RpcReplyCache, two_live_clients_of_one_host_are_not_confused)
{
    for (const uint32_t read_depth : {4U, 0U}) {
        CachingServer server{loop};
        std::list<RawPeer> peers;
        for (int left = 3; left != 0; --left) {
            RawPeer& peer = peers.emplace_back(loop, Data{});
            peer.read_depth = read_depth;
            CHECK_OK(peer.connect(server.addr));
            CHECK(server.runs(peer, call_header(1)));
        }
    }
}

TEST(RpcReplyCache, a_call_that_waits_for_a_probe_keeps_its_turn)
{
    CachingServer server{loop, {.flags = RP_RPC_IN_ORDER, .reply_cache_entries = 8}};
    RawPeer first{loop, {}};
    RawPeer second{loop, {}};
    CHECK_OK(first.connect(server.addr));
    CHECK(server.runs(first, call_header(1)));
    CHECK_OK(second.connect(server.addr));
    for (const uint32_t xid : {1U, 2U})
        second.send(Frame{.xid = xid, .body = call_header(xid)});
    for (const uint32_t xid : {1U, 2U})
        LONGS_EQUAL(xid, second.receive().xid);
}

TEST(RpcReplyCache, a_resend_that_overtakes_the_end_of_its_first_connection_waits_for_it)
{
    CachingServer server{loop};
    TestLoop frozen_loop;
    Client first{frozen_loop, server.addr};
    TestCall call{call_header(1)};
    server.hold_requests();
    CHECK_OK(rp_rpc_send(first.conn, &call.call));
    frozen_loop.run_until([&] { return rp_loop_run(loop, 0), !server.held.empty(); });
    rp_rpc_conn* const broken = server.conn;

    RawPeer second{loop, {}};
    CHECK_OK(second.connect(server.addr));
    const uint64_t receives = loop.counter("wr_receives");
    second.send(Frame{.xid = 1, .body = call_header(1)});
    loop.run_until([&] { return loop.counter("wr_receives") != receives; });
    rp_rpc_close(broken);
    CHECK_STATUS(RP_E_CLOSED, reply_with_echo(server.next_held()));
    CHECK(second.receive().body == reply_header(1));
    LONGS_EQUAL(1, server.calls.size());
    first.close();
    frozen_loop.finish();
}

TEST(RpcReplyCache, forgets_a_reply_once_credits_prove_that_it_arrived)
{
    CachingServer server{loop, {.credits = 4, .reply_cache_entries = 64}};
    server.runs_then_breaks(calls_from(0, 10));
    LONGS_EQUAL(0, server.runs_then_breaks(calls_from(6, 4)));
    LONGS_EQUAL(6, server.runs_then_breaks(calls_from(0, 6)));
    LONGS_EQUAL(0, loop.counter("rpc_reply_cache_evictions"));
}

TEST(RpcReplyCache, an_empty_read_confirms_large_replies_except_on_iwarp)
{
    for (const rp_transport transport : {RP_TRANSPORT_IWARP, RP_TRANSPORT_ROCE}) {
        CachingServer server{loop};
        RawPeer peer{loop, {}};
        CHECK_OK(peer.connect(server.addr));
        peer.device().transport = transport;
        for (const Data& call : calls_from(0, 4, 1500000))
            CHECK(server.runs(peer, call));
        peer.device().transport = RP_TRANSPORT_IWARP;
        peer.drop();
        server.await(RP_RPC_CLOSED);
        LONGS_EQUAL(transport != RP_TRANSPORT_IWARP, server.runs_then_breaks(calls_from(0, 1, 1500000)));
        LONGS_EQUAL(0, server.runs_then_breaks(calls_from(3, 1, 1500000)));
    }
}

TEST(RpcReplyCache, our_own_clients_next_call_says_which_replies_have_arrived)
{
    CachingServer server{loop, {.reply_cache_entries = 64, .reply_cache_bytes = 30000}};
    Client client{loop, server.addr};
    for (uint32_t xid = 0; xid < 50; ++xid) {
        TestCall call{xid, zeros(20000)};
        CHECK_OK(client.call(call));
    }
    LONGS_EQUAL(0, loop.counter("rpc_reply_cache_evictions"));

    using rp::rpc::receipt_in, rp::rpc::with_receipt;
    for (const uint64_t received : {0ULL, 8191ULL, 8192ULL, 1ULL << 33})
        CHECK(receipt_in(with_receipt(RP_RPC_MAX_CREDITS, received), received + RP_RPC_MAX_CREDITS) == received);
    for (const uint32_t foreign : {128U, UINT32_MAX})
        LONGS_EQUAL(0, receipt_in(foreign, 100000));
}

TEST(RpcReplyCache, a_relays_replies_are_kept_beyond_the_credits_until_it_confirms_them)
{
    CachingServer server{loop, {.credits = 8, .reply_cache_entries = 1024}};
    for (const size_t runs : {100, 100 + 40}) {
        Client relay{loop, server.addr, {.flags = RP_RPC_REPEAT_XIDS | RP_RPC_IN_ORDER}};
        relay.await(RP_RPC_CONNECTED);
        CHECK_OK(rp_rpc_confirm(relay.conn, 0));
        for (uint32_t xid = 0; xid < 100; ++xid) {
            TestCall call{call_header(xid)};
            CHECK_OK(relay.call(call));
        }
        LONGS_EQUAL(runs, server.calls.size());
        CHECK_OK(rp_rpc_confirm(relay.conn, 40));
    }
}

TEST(RpcReplyCache, an_orderly_close_by_either_end_leaves_nothing_to_replay)
{
    CachingServer server{loop};
    for (size_t round = 1; round <= 4; ++round) {
        Client client{loop, server.addr};
        TestCall call{call_header(1)};
        CHECK_OK(client.call(call));
        LONGS_EQUAL(round, server.calls.size());
        if (round % 2 == 0) {
            rp_rpc_close(server.conn);
            client.await(RP_RPC_CLOSED);
        }
    }
}

TEST(RpcReplyCache, a_client_that_closes_may_resend_what_is_unanswered_unless_it_shut_down)
{
    for (const bool shuts_down : {false, true}) {
        CachingServer server{loop};
        server.hold_requests();
        Client client{loop, server.addr};
        TestCall call{call_header(1)};
        CHECK_OK(rp_rpc_send(client.conn, &call.call));
        rp_rpc_request* request = server.next_held();
        if (shuts_down)
            CHECK_OK(rp_rpc_shutdown(client.conn));
        client.close();
        call.wait(loop);
        server.await(RP_RPC_CLOSED);
        reply_with_echo(request);
        server.handler = reply_with_echo;
        LONGS_EQUAL(shuts_down, server.runs_then_breaks({call_header(1)}));
    }
}

TEST(RpcReplyCache, keeps_neither_of_two_calls_that_run_under_one_xid)
{
    CachingServer server{loop};
    server.hold_requests();
    RawPeer peer{loop, {}};
    CHECK_OK(peer.connect(server.addr));
    for (const uint32_t procedure : {1U, 2U})
        peer.send(Frame{.xid = 1, .body = call_header(1, procedure)});
    loop.run_until([&] { return server.held.size() == 2; });
    peer.drop();
    server.await(RP_RPC_CLOSED);
    while (!server.held.empty())
        reply_with_echo(server.next_held());
    server.handler = reply_with_echo;
    LONGS_EQUAL(2, server.runs_then_breaks({call_header(1, 1), call_header(1, 2)}));
}

TEST(RpcReplyCache, a_neighbour_pushes_out_only_its_own_replies_and_that_is_logged)
{
    Log log{loop};
    CachingServer server{loop, {.reply_cache_entries = 16, .reply_cache_bytes = 100000}};
    server.runs_then_breaks(calls_from(1, 2));
    for (uint32_t round = 1; round <= 3; ++round)
        server.runs_then_breaks(calls_from(round * 1000, 100));
    server.runs_then_breaks(calls_from(9000, 8, 30000));
    LONGS_EQUAL(0, server.runs_then_breaks(calls_from(1, 2)));
    LONGS_EQUAL(1, server.runs_then_breaks(calls_from(9000, 1, 30000)));
    CHECK(log.count("raise reply_cache_entries") != 0 && log.count("raise reply_cache_bytes") != 0);
    CHECK(log.lines.size() < loop.counter("rpc_reply_cache_evictions") / 4);
}

TEST(RpcReplyCache, a_client_that_exits_after_its_reply_leaves_nothing_to_replay)
{
    CachingServer server{loop};
    TestLoop clients_loop{RP_LOOP_BACKGROUND};
    struct Dialing {
        rp_loop* loop;
        rp_addr addr;
        rp_rpc_conn* conn;
    } client{clients_loop, server.addr};
    const auto connect = [](void* context) {
        auto& self = *static_cast<Dialing*>(context);
        return rp_rpc_connect(self.loop, &self.addr, nullptr, &self.conn);
    };
    CHECK_OK(rp_loop_call(clients_loop, connect, &client));
    TestCall call{call_header(1)};
    uint8_t reply[64];
    auto outcome =
        std::async(std::launch::async, [&] { return rp_rpc_send_wait(client.conn, &call.call, reply, sizeof reply); });
    loop.run_until([&] { return loop.counter("wr_receives") == 2; });
    CHECK_OK(outcome.get());
    // The connection is still up, and a probe would show it: so the entry itself must have gone.
    LONGS_EQUAL(1, server.runs_then_breaks({call_header(1)}));
    LONGS_EQUAL(0, loop.counter("wr_reads"));
    CHECK_OK(rp_loop_call(
        clients_loop, [](void* conn) { return rp_rpc_close(static_cast<rp_rpc_conn*>(conn)), RP_OK; }, client.conn));
    server.await(RP_RPC_CLOSED, 2);
    clients_loop.finish();
}

TEST(RpcReplyCache, replies_that_were_sent_give_way_before_those_that_were_not)
{
    CachingServer server{loop, {.reply_cache_entries = 8}};
    server.hold_requests();
    RawPeer peer{loop, {}};
    CHECK_OK(peer.connect(server.addr));
    for (const Data& call : calls_from(1, 3))
        peer.send(Frame{.xid = word_at(call, 0), .body = call});
    loop.run_until([&] { return server.held.size() == 3; });
    peer.drop();
    server.await(RP_RPC_CLOSED);
    while (!server.held.empty())
        reply_with_echo(server.next_held());
    server.handler = reply_with_echo;
    for (uint32_t xid = 100; xid < 112; ++xid)
        server.runs_then_breaks({call_header(xid)});
    LONGS_EQUAL(0, server.runs_then_breaks(calls_from(1, 3)));
}

TEST(RpcReplyCache, a_resend_runs_once_on_a_server_with_several_loops)
{
    CachingServer server{loop};
    LONGS_EQUAL(1, server.runs_then_breaks({call_header(1)}));
    // On the same loop, so that the test can wait on one, but with a cache of its own.
    End sibling{loop};
    rp_rpc_server* joined = nullptr;
    CHECK_OK(rp_rpc_server_join(server.server, loop, &sibling, &joined));
    RawPeer idle{loop, {}};
    CHECK_OK(idle.connect(server.addr));
    LONGS_EQUAL(0, server.runs_then_breaks({call_header(1)}));

    RawPeer stranger{loop, {}};
    stranger.local = address("127.0.0.2");
    CHECK_OK(stranger.connect(server.addr));
    stranger.send(Frame{.xid = 1, .body = call_header(1)});
    stranger.receive();
    LONGS_EQUAL(1, sibling.calls.size());
    rp_rpc_server_close(joined);

    // Its cache has gone with it, and the first server would run the call again.
    RawPeer returning{loop, {}};
    returning.local = stranger.local;
    CHECK_STATUS(RP_E_REJECTED, returning.connect(server.addr));
}

TEST(RpcReplyCache, the_digest_depends_on_every_bit_and_on_its_key)
{
    // The vector for 16 bytes that comes with SipHash-2-4.
    const uint64_t counting[] = {0x0706050403020100, 0x0F0E0D0C0B0A0908};
    rp::rpc::SipHash siphash{counting};
    for (const uint64_t word : counting)
        siphash.add(word);
    CHECK(siphash.finish() == 0x3F2ACC7F57C29BDB);

    rp::rpc::DigestKey key;
    rp_random(loop, &key, sizeof key);
    Data message(1100);
    std::set<uint64_t> digests{rp::rpc::digest_of(key, message)};
    for (size_t bit = 0; bit < 8 * message.size(); ++bit) {
        message[bit / 8] = 1 << bit % 8;
        digests.insert(rp::rpc::digest_of(key, message));
        message[bit / 8] = 0;
    }
    ++key.block[63];
    digests.insert(rp::rpc::digest_of(key, message));
    LONGS_EQUAL(8 * message.size() + 2, digests.size());
}
