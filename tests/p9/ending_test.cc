// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our client against our server: closing, half-closing, and calls that are mistakes.
#include <thread>

#include "tests/p9/peers.h"

using namespace rp::test;

TEST_GROUP(p9_ending)
{
    static constexpr uint32_t big = 100000;

    TestLoop loop;
    LoopLog log{loop};
    rp_p9_listener* listener = nullptr;
    User client{loop}, server{loop};

    void teardown() override
    {
        rp_p9_listener_close(listener);
        client.close();
        server.close();
        loop.finish();
    }

    void mount(uint32_t flags = 0)
    {
        const auto adopt = [](void* user, const rp_p9_event* event) {
            static_cast<User*>(user)->conn = event->conn;
            User::on_event(user, event);
        };
        const rp_addr local = address("127.0.0.1");
        const rp_p9_options options{.size = sizeof options, .flags = flags};
        rp_p9_info info{.size = sizeof info};
        CHECK_OK(rp_p9_listen(loop, &local, nullptr, adopt, &server, &listener));
        CHECK_OK(rp_p9_listener_query(listener, &info));
        CHECK_OK(rp_p9_connect(loop, &info.local, &options, User::on_event, &client, &client.conn));
        client.await_up();
        CHECK_OK(client.send(version(Tversion, big)));
        server.next();
        CHECK_OK(server.send(version(Rversion, big)));
        client.next();
    }

    void ask(uint16_t count, uint32_t bytes)
    {
        loop.run_for(RP_MILLISECOND);
        for (uint16_t tag = 0; tag < count; ++tag)
            CHECK_OK(client.send(sized(Twrite, tag, bytes)));
    }

    void explains(rp_status expected, rp_status status, const char* words)
    {
        char text[RP_EXPLANATION_BYTES];
        CHECK_STATUS(expected, status);
        STRCMP_CONTAINS(words, rp_loop_explain(loop, status, text));
    }
};

TEST(p9_ending, RepliesSentBeforeACloseArrive)
{
    mount();
    ask(31, 7);
    loop.run_until([&] { return server.messages.size() == 31; });
    for (uint16_t tag = 0; tag < 31; ++tag)
        CHECK_OK(server.send(sized(Rwrite, tag, big)));
    server.close();
    for (uint16_t tag = 0; tag < 31; ++tag)
        CHECK(client.next() == sized(Rwrite, tag, big));
    CHECK_STATUS(RP_E_PEER_CLOSED, client.await_end());
    LONGS_EQUAL(0, log.count("\n"));
}

TEST(p9_ending, RepliesWaitForAPausedClientButNotWhileTheLoopIsDestroyed)
{
    constexpr uint32_t msize = RP_P9_MAX_MSIZE;
    for (const bool destroys_loop : {false, true}) {
        TestLoop servers_loop;
        User slow{loop}, quick{servers_loop};
        const auto turn_both_until = [&](const std::function<bool()>& done) {
            loop.run_until([&] { return rp_loop_run(servers_loop, 0), done(); });
        };
        const auto adopt = [](void* user, const rp_p9_event* event) {
            static_cast<User*>(user)->conn = event->conn;
            User::on_event(user, event);
        };
        const rp_addr local = address("127.0.0.1");
        const rp_p9_options options{.size = sizeof options, .msize = msize, .connect_timeout_ns = RP_SECOND};
        rp_p9_info info{.size = sizeof info};
        CHECK_OK(rp_p9_listen(servers_loop, &local, &options, adopt, &quick, &listener));
        CHECK_OK(rp_p9_listener_query(listener, &info));
        CHECK_OK(rp_p9_connect(loop, &info.local, &options, User::on_event, &slow, &slow.conn));
        turn_both_until([&] { return slow.send(version(Tversion, msize)) == RP_OK; });
        turn_both_until([&] { return !quick.messages.empty(); });
        CHECK_OK(quick.send(version(Rversion, msize)));
        for (uint16_t tag = 0; tag < 30; ++tag)
            turn_both_until([&] { return slow.send(frame(Tread, tag)) == RP_OK; });
        turn_both_until([&] { return quick.messages.size() == 31 && slow.messages.size() == 1; });
        const Frame reply = sized(Rread, 0, msize);
        for (uint8_t tag = 0; tag < 30; ++tag) {
            const uint8_t head[] = {0, 0, msize >> 16, 0, Rread, tag, 0};
            CHECK_OK(rp_p9_send(quick.conn, head, sizeof head, reply.data(), msize - sizeof head));
        }
        quick.close();
        rp_p9_listener_close(std::exchange(listener, nullptr));
        if (!destroys_loop) {
            servers_loop.run_for(2500 * RP_MILLISECOND);
            turn_both_until([&] { return slow.ended.has_value(); });
            LONGS_EQUAL(31, slow.messages.size());
        }
        CHECK_STATUS(destroys_loop ? RP_E_UNDELIVERED : RP_OK, rp_loop_destroy(servers_loop));
        slow.close();
    }
}

TEST(p9_ending, RequestsSentBeforeACloseArrive)
{
    mount();
    ask(31, big);
    client.close();
    for (uint16_t tag = 0; tag < 31; ++tag)
        CHECK(server.next() == sized(Twrite, tag, big));
    CHECK_STATUS(RP_E_PEER_CLOSED, server.await_end());
}

TEST(p9_ending, ShutdownFollowsTheRequestsAndRepliesStillCome)
{
    mount(RP_P9_HALF_CLOSE);
    ask(31, 7);
    CHECK_OK(client.send(flush(99, 98))); // the last place
    CHECK_OK(rp_p9_shutdown(client.conn));
    explains(RP_E_STATE, client.send(frame(Tread, 50)), "rp_p9_shutdown");
    loop.run_until([&] { return server.messages_before_shutdown || server.ended; });
    LONGS_EQUAL(32, server.messages_before_shutdown.value_or(0));
    CHECK_OK(server.send(frame(Rwrite, 3)));
    CHECK(client.next() == frame(Rwrite, 3));
}

TEST(p9_ending, ShutdownIsRefusedWithAServerThatDoesNotKnowIt)
{
    RawPeer foreign{loop};
    const rp_addr peer = foreign.listen();
    const rp_p9_options options{.size = sizeof options, .flags = RP_P9_HALF_CLOSE};
    CHECK_OK(rp_p9_connect(loop, &peer, &options, User::on_event, &client, &client.conn));
    CHECK_STATUS(RP_E_AGAIN, rp_p9_shutdown(client.conn));
    client.await_up();
    CHECK_STATUS(RP_E_UNSUPPORTED, rp_p9_shutdown(client.conn));
}

TEST(p9_ending, MistakesAreNamed)
{
    mount();
    const Frame good = frame(Tread, 1);
    explains(RP_E_INVALID, rp_p9_send(client.conn, nullptr, 7, nullptr, 0), "`head`");
    explains(RP_E_INVALID, rp_p9_send(client.conn, good.data(), 7, nullptr, 1), "`data`");
    explains(RP_E_INVALID, client.send(good + Frame{0}), "size field is 7");
    explains(RP_E_INVALID, server.send(good), "only replies");
    explains(RP_E_TOO_BIG, client.send(sized(Twrite, 1, big + 1)), "msize is 100000");
    explains(RP_E_INVALID, rp_p9_query(client.conn, nullptr), "rp_p9_info");
    explains(RP_E_INVALID, rp_p9_shutdown(server.conn), "only a 9P client");
    explains(RP_E_UNSUPPORTED, rp_p9_shutdown(client.conn), "RP_P9_HALF_CLOSE");
    explains(RP_E_INVALID, rp_p9_connect(loop, nullptr, nullptr, nullptr, nullptr, nullptr), "needs a peer");
    for (const rp_status status :
         {rp_p9_send(nullptr, good.data(), 7, nullptr, 0), rp_p9_query(nullptr, nullptr), rp_p9_shutdown(nullptr),
          rp_p9_listener_query(nullptr, nullptr), rp_p9_listen(nullptr, nullptr, nullptr, nullptr, nullptr, nullptr)})
        CHECK_STATUS(RP_E_INVALID, status);
    rp_p9_set_handler(nullptr, User::on_event, nullptr);
    rp_p9_set_handler(server.conn, nullptr, nullptr);
    CHECK_OK(client.send(good));
    CHECK(server.next() == good);
}

TEST(p9_ending, EveryCallIsRefusedOffTheLoop)
{
    mount();
    std::vector<rp_status> results;
    std::thread{[&] {
        const rp_addr local{.family = RP_IPV4, .ip = {127, 0, 0, 1}};
        rp_p9_info info{.size = sizeof info};
        rp_p9_listener* another = nullptr;
        rp_p9_conn* conn = nullptr;
        results = {client.send(frame(Tread, 1)),
                   rp_p9_query(client.conn, &info),
                   rp_p9_shutdown(client.conn),
                   rp_p9_listener_query(listener, &info),
                   rp_p9_listen(loop, &local, nullptr, User::on_event, nullptr, &another),
                   rp_p9_connect(loop, &local, nullptr, User::on_event, nullptr, &conn)};
        rp_p9_set_handler(server.conn, User::on_event, &client);
        rp_p9_close(client.conn);
        rp_p9_listener_close(listener);
    }}.join();
    for (const rp_status status : results)
        CHECK_STATUS(RP_E_CONTEXT, status);
    CHECK_OK(client.send(frame(Tread, 1)));
    CHECK(server.next() == frame(Tread, 1));
}
