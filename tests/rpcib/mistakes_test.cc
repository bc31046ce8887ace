// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A mistake gets a status that names it, and changes nothing.
#include "rdmaport/nfs.h"

#include <future>
#include <thread>

#include "tests/rpcib/ends.h"

using namespace rp::test;

TEST_GROUP_BASE(RpcMistakes, RpcTest){};

TEST(RpcMistakes, every_call_is_refused_off_the_loop)
{
    Log log{loop};
    Server server{loop};
    server.hold_requests();
    Client client{loop, server.addr};
    rp_rpc_cache* cache = nullptr;
    CHECK_OK(rp_rpc_cache_create(loop, nullptr, 0, 0, &cache));
    TestCall call{call_header(1)};
    TestCall other{call_header(2)};
    CHECK_OK(rp_rpc_send(client.conn, &call.call));
    rp_rpc_request* request = server.next_held();

    std::vector<rp_status> statuses;
    void* space = this;
    const auto misuse = [&] {
        rp_rpc_conn* conn = nullptr;
        rp_rpc_server* listener = nullptr;
        rp_rpc_cache* another = nullptr;
        rp_rpc_info info{.size = sizeof info};
        rp_rpc_server_info server_info{.size = sizeof server_info};
        const Data reply = reply_header(1);
        statuses = {rp_rpc_connect(loop, &server.addr, nullptr, &conn),
                    rp_rpc_listen(loop, &server.addr, nullptr, &listener),
                    rp_rpc_cache_create(loop, nullptr, 0, 0, &another),
                    rp_rpc_cache_send(cache, &server.addr, &other.call),
                    rp_rpc_send(client.conn, &other.call),
                    rp_rpc_shutdown(client.conn),
                    rp_rpc_confirm(client.conn, 0),
                    rp_rpc_query(client.conn, &info),
                    rp_rpc_server_query(server.server, &server_info),
                    reply_with(request, reply),
                    rp_nfs_reply(request, reply.data(), 24)};
        space = rp_rpc_reply_space(request, 8);
        rp_rpc_refuse(request);
        rp_rpc_discard(request);
        rp_rpc_cancel(&call.call);
        rp_rpc_set_context(client.conn, nullptr);
        rp_rpc_close(client.conn);
        rp_rpc_server_close(server.server);
        rp_rpc_cache_destroy(cache);
    };
    std::function<void()> in_a_turn = [&] { std::thread{misuse}.join(); };
    CHECK_OK(rp_loop_call(
        loop, [](void* run) { return (*static_cast<std::function<void()>*>(run))(), RP_OK; }, &in_a_turn));
    for (const rp_status status : statuses)
        CHECK_STATUS(RP_E_CONTEXT, status);
    POINTERS_EQUAL(nullptr, space);
    LONGS_EQUAL(1, log.count("rp_rpc_connect"));

    CHECK_OK(reply_with_echo(request));
    CHECK_OK(call.wait(loop));
    rp_rpc_cache_destroy(cache);
}

TEST(RpcMistakes, null_is_invalid)
{
    Server server{loop};
    server.hold_requests();
    Client client{loop, server.addr};
    TestCall call{call_header(1)};
    rp_rpc_conn* conn = nullptr;
    rp_rpc_server* listener = nullptr;
    for (const rp_status status :
         {rp_rpc_connect(nullptr, &server.addr, nullptr, &conn), rp_rpc_connect(loop, nullptr, nullptr, &conn),
          rp_rpc_connect(loop, &server.addr, nullptr, nullptr), rp_rpc_listen(loop, nullptr, nullptr, &listener),
          rp_rpc_send(nullptr, &call.call), rp_rpc_send(client.conn, nullptr), rp_rpc_shutdown(nullptr),
          rp_rpc_send_wait(nullptr, &call.call, nullptr, 0), rp_rpc_send_wait(client.conn, nullptr, nullptr, 0),
          rp_rpc_query(nullptr, nullptr), rp_rpc_query(client.conn, nullptr), rp_rpc_server_query(nullptr, nullptr),
          rp_rpc_reply(nullptr, nullptr), rp_nfs_reply(nullptr, nullptr, 0),
          rp_rpc_cache_create(loop, nullptr, 0, 0, nullptr), rp_rpc_cache_send(nullptr, &server.addr, &call.call)})
        CHECK_STATUS(RP_E_INVALID, status);
    rp_rpc_cancel(nullptr);
    rp_rpc_refuse(nullptr);
    rp_rpc_discard(nullptr);
    rp_rpc_set_context(nullptr, nullptr);
    rp_nfs_prepare(nullptr, nullptr, 0);
    POINTERS_EQUAL(nullptr, rp_rpc_reply_space(nullptr, 8));
    LONGS_EQUAL(0, rp_rpc_flatten(nullptr, nullptr, 0));

    CHECK_OK(rp_rpc_send(client.conn, &call.call));
    CHECK_STATUS(RP_E_INVALID, rp_rpc_reply(server.next_held(), nullptr));
    CHECK_STATUS(RP_E_CHUNK, call.wait(loop));
}

TEST(RpcMistakes, zeroed_options_are_the_defaults_but_others_need_their_size)
{
    Server server{loop};
    rp_rpc_options options{};
    rp_rpc_conn* conn = nullptr;
    CHECK_OK(rp_rpc_connect(loop, &server.addr, &options, &conn));
    TestCall call{1, random_bytes(9000, 1)};
    CHECK_OK(rp_rpc_send(conn, &call.call));
    CHECK_OK(call.wait(loop));
    rp_rpc_close(conn);

    options.credits = 1;
    CHECK_STATUS(RP_E_INVALID, rp_rpc_connect(loop, &server.addr, &options, &conn));
}

TEST(RpcMistakes, the_loop_explains_which)
{
    Server server{loop};
    server.hold_requests();
    Client client{loop, server.addr};
    const auto explains = [&](rp_status status, const char* words) {
        char text[RP_EXPLANATION_BYTES];
        STRCMP_CONTAINS(words, rp_loop_explain(loop, status, text));
    };
    TestCall call{call_header(1)};
    TestCall same_xid{call_header(1)};
    TestCall not_a_call{reply_header(2)};
    explains(rp_rpc_send(client.conn, &not_a_call.call), "second word");
    CHECK_OK(rp_rpc_send(client.conn, &call.call));
    explains(rp_rpc_send(client.conn, &same_xid.call), "XID 1 is still unanswered");
    explains(rp_rpc_send_wait(client.conn, &call.call, nullptr, 0), "still in use");

    rp_rpc_request* request = server.next_held();
    TestCall callback{3, zeros(4096)};
    explains(rp_rpc_send(server.conn, &callback.call), "4068 bytes");
    CHECK_OK(reply_with_echo(request));
    explains(reply_with(request, reply_header(1)), "after it had been ended");
    CHECK_OK(call.wait(loop));
}

TEST(RpcMistakes, a_connection_may_be_closed_while_a_thread_starts_to_wait_on_it)
{
    Server server{loop};
    Client client{loop, server.addr, {.flags = RP_RPC_RECONNECT}};
    client.await(RP_RPC_CONNECTED);
    server.close();
    client.await(RP_RPC_INTERRUPTED);

    // With no link to wait for, the close frees the connection in a task that is ahead of the thread's.
    rp_rpc_conn* const conn = client.conn;
    client.close();
    TestCall call{call_header(1)};
    std::promise<void> started;
    auto waited = std::async(std::launch::async, [&] {
        started.set_value();
        return rp_rpc_send_wait(conn, &call.call, nullptr, 0);
    });
    started.get_future().wait();
    waited.wait_for(std::chrono::milliseconds{300});
    loop.run_until([&] { return waited.wait_for(std::chrono::seconds{0}) == std::future_status::ready; });
    CHECK_STATUS(RP_E_CLOSED, waited.get());
}
