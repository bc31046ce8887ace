// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The 9P server against scripted clients with the habits of Linux's.
#include "tests/p9/peers.h"

using namespace rp::test;

TEST_GROUP(p9_server)
{
    TestLoop loop;
    LoopLog log{loop};
    rp_p9_options options{.size = sizeof options};
    rp_p9_listener* listener = nullptr;
    std::deque<RawPeer> clients;
    std::deque<User> users;
    std::function<bool(const rp_addr&)> filter;
    std::function<void(const rp_p9_event&)> hook;

    void teardown() override
    {
        rp_p9_listener_close(listener);
        users.clear();
        clients.clear();
        loop.finish();
    }

    rp_p9_info listener_info() const
    {
        rp_p9_info info{.size = sizeof info};
        CHECK_OK(rp_p9_listener_query(listener, &info));
        return info;
    }

    RawPeer& dial()
    {
        using Group = std::remove_pointer_t<decltype(this)>;
        const auto adopt = [](void* context, const rp_p9_event* event) {
            auto& group = *static_cast<Group*>(context);
            User& user = group.users.emplace_back(group.loop);
            user.conn = event->conn;
            user.hook = group.hook;
            rp_p9_set_handler(user.conn, User::on_event, &user);
            User::on_event(&user, event);
        };
        if (filter)
            options.admit = [](void* group, const rp_addr* peer) { return static_cast<Group*>(group)->filter(*peer); };
        const rp_addr local = address("127.0.0.1");
        if (listener == nullptr)
            CHECK_OK(rp_p9_listen(loop, &local, &options, adopt, this, &listener));
        clients.emplace_back(loop).dial(listener_info().local);
        return clients.back();
    }

    std::pair<RawPeer&, User&> connect()
    {
        const size_t known = users.size();
        RawPeer& client = dial();
        client.await_up();
        loop.run_until([&] { return users.size() > known; });
        return {client, users.back()};
    }

    std::pair<RawPeer&, User&> mount(uint32_t msize = 8192)
    {
        auto [client, server] = connect();
        client.msize = msize;
        client.request(version(Tversion, msize));
        server.next();
        CHECK_OK(server.send(version(Rversion, msize)));
        client.next();
        return {client, server};
    }
};

TEST(p9_server, LowersLinuxDefaultOfferToItsReceives)
{
    auto [client, server] = connect();
    client.msize = 131096;
    client.request(version(Tversion, 131096));
    CHECK(server.next() == version(Tversion, 131072));
    CHECK_OK(server.send(version(Rversion, 1 << 20)));
    CHECK(client.next() == version(Rversion, 131072));
    LONGS_EQUAL(131072, server.info().msize);
    LONGS_EQUAL(0, client.private_data_bytes);

    client.request(sized(Twrite, 1, 131072));
    CHECK(server.next() == sized(Twrite, 1, 131072));
}

TEST(p9_server, NeverAgreesToMoreThanTheClientOffered)
{
    auto [client, server] = connect();
    client.request(version(Tversion, 8192));
    server.next();
    CHECK_OK(server.send(version(Rversion, 65536)));
    CHECK(client.next() == version(Rversion, 8192));
}

TEST(p9_server, RefusesAReplyAboveMsizeAndTakesAShortOneInstead)
{
    auto [client, server] = mount();
    client.request(frame(Tread, 1));
    server.next();
    CHECK_STATUS(RP_E_TOO_BIG, server.send(sized(Rread, 1, 65536)));
    CHECK_STATUS(RP_E_TOO_BIG, server.send(sized(Rread, 1, 8193)));
    const Frame reply = sized(Rread, 1, 8192);
    CHECK_OK(rp_p9_send(server.conn, reply.data(), 11, reply.data() + 11, reply.size() - 11));
    CHECK(client.next() == reply);
}

TEST(p9_server, HoldsAFullWindowAndRepliesLateInAnyOrder)
{
    auto [client, server] = mount();
    for (int round = 0; round < 3; ++round) {
        for (uint16_t tag = 0; tag < 32; ++tag)
            client.request(sized(Twrite, tag, 8192 - tag));
        for (uint16_t tag = 0; tag < 32; ++tag)
            CHECK(server.next() == sized(Twrite, tag, 8192 - tag));
        LONGS_EQUAL(32, server.info().awaited);
        for (uint16_t tag = 32; tag-- != 0;)
            CHECK_OK(server.send(frame(Rwrite, tag)));
        for (uint16_t tag = 32; tag-- != 0;)
            CHECK(client.next() == frame(Rwrite, tag));
    }
}

TEST(p9_server, DeliversNoMoreThanItsDepthToTheUser)
{
    options.depth = 4;
    auto [client, server] = mount();
    for (uint16_t tag = 0; tag < 6; ++tag) {
        client.request(frame(Tread, tag));
        if (tag < 4)
            server.next();
    }
    loop.run_for(20 * RP_MILLISECOND);
    CHECK(server.messages.empty());
    CHECK_OK(server.send(frame(Rread, 2)));
    LONGS_EQUAL(4, tag_of(server.next()));
    CHECK(server.messages.empty());
}

TEST(p9_server, DropsAClientThatOverrunsItsReceives)
{
    options.depth = 4;
    auto [client, server] = mount();
    for (uint16_t tag = 0; tag < 9; ++tag)
        client.request(frame(Tread, tag));
    CHECK_STATUS(RP_E_NO_RECEIVE, server.await_end());
    CHECK(server.messages.size() <= 4);
}

TEST(p9_server, SaysSoIfRequestsBeyondItsDepthGoWithTheClient)
{
    options.depth = 2;
    auto [client, server] = mount();
    for (uint16_t tag = 0; tag < 2; ++tag) {
        client.request(frame(Tread, tag));
        server.next();
    }
    const uint64_t receives = loop.counter("wr_receives");
    client.request(frame(Tread, 2));
    loop.run_until([&] { return loop.counter("wr_receives") != receives; });
    client.close();
    server.expect_protocol_error("more requests than");
}

TEST(p9_server, SendsNothingForATagAfterItsRflush)
{
    auto [client, server] = mount();
    client.request(frame(Tread, 1));
    client.request(flush(2, 1));
    server.next();
    CHECK(server.next() == flush(2, 1));
    CHECK_OK(server.send(frame(Rflush, 2)));
    CHECK_STATUS(RP_E_CANCELED, server.send(frame(Rread, 1)));
    CHECK(client.next() == frame(Rflush, 2));
    LONGS_EQUAL(1, loop.counter("p9_requests_aborted"));

    // Linux uses the spare receive for its next request.
    client.send(frame(Twrite, 1));
    server.next();
    CHECK_OK(server.send(frame(Rwrite, 1)));
    CHECK(client.next() == frame(Rwrite, 1));
}

TEST(p9_server, LateRflushSparesTheNextUseOfTheTag)
{
    auto [client, server] = mount();
    client.request(frame(Tread, 1));
    server.next();
    CHECK_OK(server.send(frame(Rread, 1)));
    client.request(flush(2, 1));
    CHECK(client.next() == frame(Rread, 1));
    client.request(frame(Twrite, 1));
    server.next();
    server.next();
    CHECK_OK(server.send(frame(Rflush, 2)));
    CHECK_OK(server.send(frame(Rwrite, 1)));
    CHECK(client.next() == frame(Rflush, 2));
    CHECK(client.next() == frame(Rwrite, 1));
}

TEST(p9_server, RflushAnswersEarlierFlushesOfTheSameTag)
{
    auto [client, server] = mount();
    for (const Frame& request :
         {frame(Tread, 1), frame(Tread, 2), flush(3, 1), flush(4, 2), flush(5, 1), flush(6, 6)}) {
        client.request(request);
        server.next();
    }
    CHECK_OK(server.send(frame(Rflush, 5)));
    CHECK_OK(server.send(frame(Rflush, 6)));
    LONGS_EQUAL(2, server.info().awaited);
    CHECK_STATUS(RP_E_CANCELED, server.send(frame(Rflush, 3)));
    CHECK_OK(server.send(frame(Rread, 2)));
    CHECK_OK(server.send(frame(Rflush, 4)));
}

TEST(p9_server, NewSessionAbortsEarlierRequestsAndMayRaiseMsize)
{
    auto [client, server] = mount();
    client.request(frame(Tread, 1));
    client.request(version(Tversion, 65536));
    server.next();
    server.next();
    CHECK_OK(server.send(version(Rversion, 65536)));
    CHECK_STATUS(RP_E_CANCELED, server.send(frame(Rread, 1)));
    LONGS_EQUAL(65536, server.info().msize);
}

TEST(p9_server, RepliesOnlyOnceAndOnlyWithReplies)
{
    auto [client, server] = mount();
    client.request(frame(Tread, 1));
    server.next();
    CHECK_STATUS(RP_E_INVALID, server.send(frame(Tread, 1)));
    CHECK_STATUS(RP_E_CANCELED, server.send(frame(Rread, 2)));
    CHECK_OK(server.send(frame(Rlerror, 1, little(5, 4))));
    CHECK_STATUS(RP_E_CANCELED, server.send(frame(Rread, 1)));
    CHECK(client.next() == frame(Rlerror, 1, little(5, 4)));
}

TEST(p9_server, BadMessageCostsOnlyItsOwnConnection)
{
    const std::pair<Frame, const char*> cases[] = {
        {{}, "shorter than"},
        {{6, 0, 0, 0, Tread, 0}, "shorter than"},
        {frame(Tread, 1) + Frame{0}, "size field"},
        {little(0xffffffff, 4) + Frame{Tread, 1, 0}, "size field"},
        {sized(Twrite, 1, 8193), "larger than msize"},
        {frame(Rread, 1), "sent a reply"},
        {frame(Tflush, 1, {0}), "cut short"},
        {frame(Tversion, no_tag, {0, 0, 1}), "cut short"},
        {frame(Tread, 9), "awaits a reply"},
    };
    auto [good_client, good_server] = mount();
    for (const auto& [bad, words] : cases) {
        auto [client, server] = mount();
        client.request(frame(Tread, 9));
        server.next();
        client.request(bad);
        server.expect_protocol_error(words);
        CHECK_STATUS(RP_E_CLOSED, server.send(frame(Rread, 9)));
        CHECK(client.await_end() != RP_OK);
    }
    LONGS_EQUAL(std::size(cases), loop.counter("p9_bad_messages"));
    good_client.request(frame(Tread, 1));
    CHECK(good_server.next() == frame(Tread, 1));
}

TEST(p9_server, FilterSeesThePeerAndMayRefuseIt)
{
    std::vector<rp_addr> seen;
    filter = [&](const rp_addr& peer) {
        seen.push_back(peer);
        return seen.size() > 1;
    };
    CHECK_STATUS(RP_E_REJECTED, dial().await_end());
    CHECK(users.empty());
    LONGS_EQUAL(1, loop.counter("p9_peers_refused"));
    const rp_addr peer = mount().second.info().peer;
    MEMCMP_EQUAL(&peer, &seen.at(1), sizeof peer);
    LONGS_EQUAL(127, peer.ip[0]);
}

TEST(p9_server, FilterMayCloseTheListener)
{
    filter = [&](const rp_addr&) {
        rp_p9_listener_close(std::exchange(listener, nullptr));
        return true;
    };
    CHECK(dial().await_end() != RP_OK);
    CHECK(users.empty());
}

TEST(p9_server, RefusesClientsPastItsLimitUntilOneLeaves)
{
    options.max_connections = 2;
    auto [first, first_server] = mount();
    mount();
    CHECK_STATUS(RP_E_REJECTED, dial().await_end());
    CHECK_STATUS(RP_E_REJECTED, dial().await_end());
    LONGS_EQUAL(1, log.count("raise max_connections"));
    first.close();
    CHECK_STATUS(RP_E_PEER_CLOSED, first_server.await_end());
    LONGS_EQUAL(1, listener_info().connections);
    mount();
}

TEST(p9_server, SilentClientsLoseTheirPlacesAndAnIdleMountKeepsItsOwn)
{
    options.max_connections = 3;
    auto [idle, idle_server] = mount();
    auto [older, older_server] = connect();
    auto [newer, newer_server] = connect();
    mount();
    CHECK_STATUS(RP_E_NO_RESOURCES, older_server.await_end());
    STRCMP_CONTAINS("made no request", older_server.problem.c_str());
    CHECK(older.await_end() != RP_OK && !newer.ended);
    mount();
    CHECK(newer.await_end() != RP_OK);
    LONGS_EQUAL(1, log.count("loses its place"));
    CHECK_STATUS(RP_E_REJECTED, dial().await_end());
    idle.request(frame(Tread, 1));
    CHECK(idle_server.next() == frame(Tread, 1));
}

TEST(p9_server, ConnectionOutlivesTheListener)
{
    auto [client, server] = mount();
    rp_p9_listener_close(std::exchange(listener, nullptr));
    client.request(frame(Tread, 1));
    CHECK(server.next() == frame(Tread, 1));
}

TEST(p9_server, ListenerMayCloseAtAnyStepOfAHandshake)
{
    for (int turns = 0; turns < 16; ++turns) {
        RawPeer& client = dial();
        for (int turn = 0; turn < turns; ++turn)
            rp_loop_run(loop, 0);
        rp_p9_listener_close(std::exchange(listener, nullptr));
        users.clear();
        CHECK(client.await_end() != RP_OK);
        CHECK(users.empty());
    }
}

TEST(p9_server, MayCloseInAnyCallback)
{
    for (const uint32_t type : {RP_P9_CONNECTED, RP_P9_MESSAGE, RP_P9_CLOSED}) {
        hook = [this, type](const rp_p9_event& event) {
            if (event.type == type)
                users.back().close();
        };
        auto [client, server] = connect();
        for (uint16_t tag = 0; type == RP_P9_MESSAGE && tag < 3; ++tag)
            client.request(sized(Twrite, tag, 1000));
        if (type == RP_P9_CLOSED)
            client.send({});
        client.await_end();
        loop.run_until([&conn = server.conn] { return conn == nullptr; });
        LONGS_EQUAL(type == RP_P9_CONNECTED ? 1 : 2, server.events);
        CHECK(type != RP_P9_MESSAGE || server.next() == sized(Twrite, 0, 1000));
    }
}

TEST(p9_server, RefusesOptionsOutOfRange)
{
    const rp_addr local = address("127.0.0.1");
    const auto listen = [&](uint32_t msize, uint32_t depth) {
        const rp_p9_options given{.size = sizeof given, .msize = msize, .depth = depth};
        return rp_p9_listen(loop, &local, &given, User::on_event, nullptr, &listener);
    };
    CHECK_STATUS(RP_E_INVALID, listen(RP_P9_MIN_MSIZE - 1, 0));
    CHECK_STATUS(RP_E_INVALID, listen(0, 1));
    CHECK_STATUS(RP_E_TOO_BIG, listen(RP_P9_MAX_MSIZE + 1, 0));
    CHECK_STATUS(RP_E_TOO_BIG, listen(0, RP_P9_MAX_DEPTH + 1));
    CHECK_OK(listen(RP_P9_MAX_MSIZE, RP_P9_MAX_DEPTH));
}
