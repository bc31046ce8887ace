// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our client against our server: sizes, the life of calls and requests, the backchannel, the connection cache.
#include <algorithm>
#include <list>

#include "tests/rpcib/ends.h"

using namespace rp::test;

TEST_GROUP_BASE(RpcCalls, RpcTest){};

TEST(RpcCalls, echoes_every_size_near_each_threshold)
{
    for (const uint32_t threshold : {1024U, 4096U}) {
        Server server{loop};
        Client client{loop, server.addr, {.inline_bytes = threshold}};
        for (uint32_t bytes = threshold - 256; bytes <= threshold + 256; ++bytes) {
            TestCall placed{bytes, random_bytes(bytes, bytes)};
            CHECK_OK(client.call(placed));
            CHECK(placed.reply == placed.echo());

            TestCall whole{xdr(call_header(bytes), opaque(placed.item)), 28 + bytes + 3};
            CHECK_OK(client.call(whole));
            CHECK(whole.reply == placed.echo());
        }
        LONGS_EQUAL(threshold, client.info().inline_send_bytes);
        LONGS_EQUAL(threshold, server.info().inline_send_bytes);
    }
    for (const char* path : {"rpc_read_chunks", "rpc_write_chunks", "rpc_long_calls", "rpc_long_replies"})
        CHECK_TEXT(loop.counter(path) > 500, path);
}

TEST(RpcCalls, echoes_large_items_without_a_copy_or_a_leaked_mapping)
{
    Server server{loop};
    Client client{loop, server.addr};
    for (const uint32_t bytes : {0U, 1U, 65537U, 1U << 20, (1U << 20) + 3, RP_RPC_MAX_MESSAGE_BYTES - 44U}) {
        TestCall call{bytes, random_bytes(bytes, 1)};
        CHECK_OK(client.call(call));
        CHECK(call.reply == call.echo());
        CHECK_EQUAL(bytes > 1, call.was_placed);
    }
    LONGS_EQUAL(0, loop.counter("rpc_items_copied"));
    CHECK(loop.counter("mem_unmaps") >= 8);
}

TEST(RpcCalls, keeps_what_follows_a_placed_item)
{
    Server server{loop};
    Client client{loop, server.addr};
    TestCall call{1, random_bytes(9001, 1)};
    call.tail = xdr(7, 8, 9);
    call.call.message.tail = call.tail.data();
    call.call.message.tail_bytes = 12;
    call.call.max_reply_bytes = 40;
    call.call.result = nullptr;
    call.call.locate = [](const rp_rpc_call*, const void*, uint32_t) { return 28U; };
    CHECK_OK(client.call(call));
    CHECK(server.calls[0] == xdr(call_header(1), opaque(call.item), call.tail));
    CHECK(call.reply == xdr(call.echo(), call.tail));
    CHECK(call.was_placed);
}

TEST(RpcCalls, sends_an_item_from_reply_space_without_a_copy)
{
    const Data payload = random_bytes(50000, 2);
    Server server{loop};
    server.handler = [&](rp_rpc_request* request) {
        void* space = rp_rpc_reply_space(request, 50000);
        POINTERS_EQUAL(nullptr, rp_rpc_reply_space(request, 1));
        std::copy(payload.begin(), payload.end(), static_cast<uint8_t*>(space));
        const Data head = xdr(reply_header(request->xid), 50000);
        const rp_rpc_message reply{.head = head.data(), .item = space, .head_bytes = 28, .item_bytes = 50000};
        CHECK_OK(rp_rpc_reply(request, &reply));
    };
    Client client{loop, server.addr};
    TestCall call{call_header(1)};
    call.call.max_result_bytes = 65536;
    CHECK_OK(client.call(call));
    CHECK(call.reply == xdr(reply_header(1), opaque(payload)));
    LONGS_EQUAL(0, loop.counter("rpc_items_copied"));
}

TEST(RpcCalls, matches_late_replies_in_any_order)
{
    Server server{loop};
    Client client{loop, server.addr};
    TestCall first{call_header(0)};
    CHECK_OK(client.call(first));
    LONGS_EQUAL(64, client.info().credits);

    server.hold_requests();
    std::list<TestCall> calls;
    for (uint32_t xid = 1; xid <= 64; ++xid)
        CHECK_OK(rp_rpc_send(client.conn, &calls.emplace_back(xid, random_bytes(xid * 131, xid)).call));
    loop.run_until([&] { return server.held.size() == 64; });
    std::shuffle(server.held.begin(), server.held.end(), std::minstd_rand{1});
    while (!server.held.empty())
        CHECK_OK(reply_with_echo(server.next_held()));
    for (TestCall& call : calls) {
        CHECK_OK(call.wait(loop));
        CHECK(call.reply == call.echo());
    }
}

TEST(RpcCalls, refuses_calls_that_it_cannot_take)
{
    Server server{loop};
    Client client{loop, server.addr, {.max_calls = 2}};
    TestCall first{call_header(1)};
    TestCall same_xid{call_header(1)};
    TestCall second{call_header(2)};
    TestCall third{call_header(3)};
    TestCall runt{xdr(4)};
    TestCall reply{reply_header(5)};
    TestCall huge{6, zeros(RP_RPC_MAX_MESSAGE_BYTES)};
    CHECK_STATUS(RP_E_INVALID, rp_rpc_send(client.conn, &runt.call));
    CHECK_STATUS(RP_E_INVALID, rp_rpc_send(client.conn, &reply.call));
    CHECK_STATUS(RP_E_TOO_BIG, rp_rpc_send(client.conn, &huge.call));
    CHECK_OK(rp_rpc_send(client.conn, &first.call));
    CHECK_STATUS(RP_E_STATE, rp_rpc_send(client.conn, &first.call));
    CHECK_STATUS(RP_E_BUSY, rp_rpc_send(client.conn, &same_xid.call));
    CHECK_OK(rp_rpc_send(client.conn, &second.call));
    CHECK_STATUS(RP_E_AGAIN, rp_rpc_send(client.conn, &third.call));
    CHECK_OK(second.wait(loop));
    CHECK_OK(client.call(third));
}

TEST(RpcCalls, refuses_bad_options)
{
    const rp_addr local = address("127.0.0.1:1");
    rp_rpc_conn* conn = nullptr;
    rp_rpc_server* server = nullptr;
    for (const rp_rpc_options& options :
         {rp_rpc_options{.size = sizeof(rp_rpc_options), .inline_bytes = 1000},
          rp_rpc_options{.size = sizeof(rp_rpc_options), .inline_bytes = 66560},
          rp_rpc_options{.size = sizeof(rp_rpc_options), .credits = RP_RPC_MAX_CREDITS + 1}})
        CHECK_STATUS(RP_E_INVALID, rp_rpc_connect(loop, &local, &options, &conn));
    CHECK_STATUS(RP_E_INVALID, rp_rpc_listen(loop, &local, nullptr, &server));
}

TEST(RpcCalls, a_reply_without_room_or_with_another_xid_becomes_an_error)
{
    Server server{loop};
    server.hold_requests();
    Client client{loop, server.addr};
    TestCall no_chunk{call_header(1)};
    TestCall small_chunk{call_header(2), 8000};
    TestCall mixed_up{call_header(3)};
    CHECK_OK(rp_rpc_send(client.conn, &no_chunk.call));
    CHECK_STATUS(RP_E_TOO_BIG, reply_with(server.next_held(), xdr(reply_header(1), zeros(4096))));
    CHECK_OK(rp_rpc_send(client.conn, &small_chunk.call));
    CHECK_STATUS(RP_E_TOO_BIG, reply_with(server.next_held(), xdr(reply_header(2), zeros(8000))));
    CHECK_OK(rp_rpc_send(client.conn, &mixed_up.call));
    CHECK_STATUS(RP_E_INVALID, reply_with(server.next_held(), reply_header(4)));
    for (TestCall* call : {&no_chunk, &small_chunk, &mixed_up})
        CHECK_STATUS(RP_E_CHUNK, call->wait(loop));
    CHECK(client.info().is_connected);
}

TEST(RpcCalls, cancels_a_call_at_any_step)
{
    Server server{loop};
    Client client{loop, server.addr, {.flags = RP_RPC_RECONNECT, .max_backoff_ns = RP_MILLISECOND}};
    for (uint32_t turns = 0; turns < 24; ++turns) {
        TestCall call{turns * 2, random_bytes(20000, turns)};
        CHECK_OK(rp_rpc_send(client.conn, &call.call));
        for (uint32_t turn = 0; turn < turns / 2; ++turn)
            rp_loop_run(loop, 0);
        const int before = call.completions;
        rp_rpc_cancel(&call.call);
        LONGS_EQUAL(before, call.completions);
        const rp_status status = call.wait(loop);
        CHECK(status == RP_E_CANCELED || (status == RP_OK && turns > 1));

        TestCall next{call_header(turns * 2 + 1)};
        CHECK_OK(client.call(next));
    }
}

TEST(RpcCalls, closes_either_end_at_any_step)
{
    for (uint32_t step = 0; step < 40; ++step) {
        Server server{loop};
        Client client{loop, server.addr};
        TestCall small{call_header(1)};
        TestCall large{2, random_bytes(100000, step)};
        CHECK_OK(rp_rpc_send(client.conn, &small.call));
        CHECK_OK(rp_rpc_send(client.conn, &large.call));
        for (uint32_t turn = 0; turn < step / 2; ++turn)
            rp_loop_run(loop, 0);
        End& closed = step % 2 == 0 ? static_cast<End&>(client) : server;
        const size_t events = closed.events.size();
        step % 2 == 0 ? client.close() : server.close();
        small.wait(loop);
        if (large.wait(loop) == RP_OK)
            CHECK(large.reply == large.echo());
        LONGS_EQUAL(events, closed.events.size());
    }
}

TEST(RpcCalls, closes_from_its_own_callbacks)
{
    Server server{loop};
    Client at_connect{loop, server.addr};
    at_connect.on_event = [&](const rp_rpc_event&) { at_connect.close(); };
    at_connect.await(RP_RPC_CONNECTED);
    server.await(RP_RPC_CLOSED);

    Client at_done{loop, server.addr};
    TestCall first{call_header(1)};
    TestCall second{call_header(2)};
    first.then = [&] { at_done.close(); };
    CHECK_OK(rp_rpc_send(at_done.conn, &first.call));
    CHECK_STATUS(RP_E_CANCELED, at_done.call(second));
    CHECK_OK(first.wait(loop));

    server.handler = [&](rp_rpc_request* request) {
        server.close();
        CHECK_STATUS(RP_E_CLOSED, reply_with_echo(request));
    };
    Client at_closed{loop, server.addr};
    at_closed.on_event = [&](const rp_rpc_event& event) {
        if (event.type == RP_RPC_CLOSED)
            at_closed.close();
    };
    TestCall third{call_header(3)};
    CHECK_STATUS(RP_E_PEER_CLOSED, at_closed.call(third));
    CHECK_STATUS(RP_E_PEER_CLOSED, at_closed.await(RP_RPC_CLOSED));
}

TEST(RpcCalls, a_request_outlives_its_connection_and_server)
{
    Server server{loop, {.shared_receives = 16, .reply_cache_entries = 4}};
    server.hold_requests();
    Client client{loop, server.addr};
    TestCall call{1, random_bytes(30000, 1)};
    CHECK_OK(rp_rpc_send(client.conn, &call.call));
    rp_rpc_request* request = server.next_held();
    server.close();
    client.await(RP_RPC_CLOSED);
    CHECK(data_at(request->call, request->bytes) == xdr(call_header(1), opaque(call.item)));
    CHECK_STATUS(RP_E_CLOSED, reply_with_echo(request));
}

TEST(RpcCalls, the_server_calls_back_under_its_own_credits_and_xids)
{
    Server server{loop, {.credits = 1}};
    server.hold_requests();
    Client client{loop, server.addr, {.backchannel_credits = 3}, true};
    TestCall forward{call_header(7)};
    CHECK_OK(rp_rpc_send(client.conn, &forward.call));
    rp_rpc_request* blocked = server.next_held();

    TestCall same_xid{7, random_bytes(100, 1)};
    CHECK_OK(server.call(same_xid));
    CHECK(same_xid.reply == same_xid.echo());
    LONGS_EQUAL(3, server.info().credits);
    LONGS_EQUAL(0, forward.completions);

    client.hold_requests();
    std::list<TestCall> callbacks;
    for (uint32_t xid = 10; xid < 20; ++xid)
        CHECK_OK(rp_rpc_send(server.conn, &callbacks.emplace_back(call_header(xid)).call));
    loop.run_until([&] { return client.held.size() == 3; });
    for (TestCall& callback : callbacks) {
        CHECK(client.held.size() <= 3);
        CHECK_OK(reply_with_echo(client.next_held()));
        CHECK_OK(callback.wait(loop));
    }

    TestCall too_big{20, zeros(4096)};
    CHECK_STATUS(RP_E_TOO_BIG, rp_rpc_send(server.conn, &too_big.call));
    CHECK_OK(reply_with_echo(blocked));
    CHECK_OK(forward.wait(loop));
}

TEST(RpcCalls, keeps_the_order_of_large_and_small_calls_if_asked)
{
    Server server{loop, {.flags = RP_RPC_IN_ORDER}};
    Client client{loop, server.addr, {.flags = RP_RPC_IN_ORDER}};
    std::list<TestCall> calls;
    std::vector<uint32_t> finished;
    for (uint32_t xid = 0; xid < 100; ++xid) {
        TestCall& call = calls.emplace_back(xid, random_bytes(xid % 3 == 1 ? 60000 : 8, xid));
        call.then = [&finished, xid] { finished.push_back(xid); };
        CHECK_OK(rp_rpc_send(client.conn, &call.call));
    }
    for (TestCall& call : calls)
        CHECK_OK(call.wait(loop));
    for (uint32_t xid = 0; xid < 100; ++xid) {
        LONGS_EQUAL(xid, word_at(server.calls.at(xid), 0));
        LONGS_EQUAL(xid, finished.at(xid));
    }
}

TEST(RpcCalls, a_repeated_xid_gets_the_reply_that_names_its_chunk_or_else_the_oldest)
{
    Server server{loop, {.flags = RP_RPC_IN_ORDER, .reply_cache_entries = 8}};
    server.hold_requests();
    Client client{loop, server.addr, {.flags = RP_RPC_REPEAT_XIDS | RP_RPC_IN_ORDER}};
    TestCall calls[] = {
        {7, random_bytes(8, 1)}, {7, random_bytes(9000, 2)}, {7, random_bytes(8, 3)}, {7, random_bytes(9000, 4)}};
    for (TestCall& call : calls)
        CHECK_OK(rp_rpc_send(client.conn, &call.call));
    loop.run_until([&] { return server.held.size() == 4; });
    for (const size_t index : {3, 1, 0, 2})
        CHECK_OK(reply_with_echo(server.held[index]));
    server.held.clear();
    for (TestCall& call : calls) {
        CHECK_OK(call.wait(loop));
        CHECK(call.reply == call.echo());
    }
}

TEST(RpcCalls, a_thread_waits_for_its_reply)
{
    Server server{loop};
    Client client{loop, server.addr};
    TestCall call{1, random_bytes(10001, 1)};
    Data reply(20000);
    CHECK_OK(rp_rpc_send_wait(client.conn, &call.call, reply.data(), reply.size()));
    CHECK(data_at(call.call.reply.head, call.call.reply.head_bytes) == call.echo());
    CHECK_STATUS(RP_E_TOO_BIG, rp_rpc_send_wait(client.conn, &call.call, reply.data(), 10000));
}

TEST(RpcCalls, the_cache_shares_evicts_and_replaces_connections)
{
    Server one{loop};
    Server two{loop};
    rp_rpc_cache* cache = nullptr;
    CHECK_OK(rp_rpc_cache_create(loop, nullptr, 1, RP_FOREVER, &cache));
    TestCall first{call_header(1)};
    TestCall second{call_header(2)};
    TestCall elsewhere{call_header(3)};
    CHECK_OK(rp_rpc_cache_send(cache, &one.addr, &first.call));
    CHECK_OK(rp_rpc_cache_send(cache, &one.addr, &second.call));
    CHECK_STATUS(RP_E_AGAIN, rp_rpc_cache_send(cache, &two.addr, &elsewhere.call));
    CHECK_OK(second.wait(loop));
    LONGS_EQUAL(1, one.count(RP_RPC_CONNECTED));

    two.handler = [](rp_rpc_request* request) {
        rp_rpc_close(request->conn);
        rp_rpc_discard(request);
    };
    CHECK_OK(rp_rpc_cache_send(cache, &two.addr, &elsewhere.call));
    one.await(RP_RPC_CLOSED);
    CHECK_STATUS(RP_E_PEER_CLOSED, elsewhere.wait(loop));

    two.handler = reply_with_echo;
    TestCall again{call_header(4)};
    CHECK_OK(rp_rpc_cache_send(cache, &two.addr, &again.call));
    CHECK_OK(again.wait(loop));
    rp_rpc_cache_destroy(cache);
}

TEST(RpcCalls, the_cache_closes_a_connection_only_when_it_is_idle)
{
    Server server{loop};
    server.hold_requests();
    rp_rpc_cache* cache = nullptr;
    CHECK_OK(rp_rpc_cache_create(loop, nullptr, 0, 2 * RP_MILLISECOND, &cache));
    TestCall call{call_header(1)};
    CHECK_OK(rp_rpc_cache_send(cache, &server.addr, &call.call));
    rp_rpc_request* request = server.next_held();
    loop.run_for(20 * RP_MILLISECOND);
    CHECK_OK(reply_with_echo(request));
    CHECK_OK(call.wait(loop));
    server.await(RP_RPC_CLOSED);
    rp_rpc_cache_destroy(cache);
}
