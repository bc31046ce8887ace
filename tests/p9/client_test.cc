// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The 9P client against a scripted server.
#include <algorithm>

#include "tests/p9/peers.h"

using namespace rp::test;

TEST_GROUP(p9_client)
{
    TestLoop loop;
    rp_p9_options options{.size = sizeof options, .msize = 65536, .depth = 4};
    std::optional<RawPeer> server_slot{loop};
    RawPeer& server = *server_slot;
    User client{loop};

    void teardown() override
    {
        client.close();
        server_slot.reset();
        loop.finish();
    }

    void dial(const rp_addr& peer)
    {
        CHECK_OK(rp_p9_connect(loop, &peer, &options, User::on_event, &client, &client.conn));
    }

    void connect()
    {
        dial(server.listen());
        client.await_up();
        server.await_up();
        server.allow(options.depth, options.msize);
    }

    Frame take()
    {
        Frame request = server.next();
        server.allow(1, options.msize);
        return request;
    }

    // Waits for room, as a relay does.
    void send(const Frame& request)
    {
        rp_status status = RP_OK;
        while ((status = client.send(request)) == RP_E_AGAIN) {
            const uint32_t before = client.writable;
            loop.run_until([&] { return client.writable != before; });
        }
        CHECK_OK(status);
    }

    void mount(uint32_t msize = 8192)
    {
        connect();
        send(version(Tversion, msize));
        take();
        server.send(version(Rversion, msize));
        client.next();
    }
};

TEST(p9_client, OffersAndAcceptsNoMoreThanItsReceivesHold)
{
    connect();
    LONGS_EQUAL(0, server.private_data_bytes);
    CHECK_STATUS(RP_E_TOO_BIG, client.send(sized(Twrite, 1, RP_P9_MIN_MSIZE + 1)));
    // The field to lower may straddle the two pieces.
    const Frame offer = version(Tversion, 1 << 20);
    CHECK_OK(rp_p9_send(client.conn, offer.data(), 9, offer.data() + 9, offer.size() - 9));
    CHECK(take() == version(Tversion, 65536));
    server.send(version(Rversion, 1 << 20));
    CHECK(client.next() == version(Rversion, 65536));

    send(frame(Tread, 1));
    take();
    server.send(sized(Rread, 1, 65536));
    CHECK(client.next() == sized(Rread, 1, 65536));
}

TEST(p9_client, KeepsToTheMsizeThatTheServerChose)
{
    connect();
    send(version(Tversion, 65536));
    take();
    server.send(version(Rversion, 8192));
    client.next();
    LONGS_EQUAL(8192, client.info().msize);
    CHECK_STATUS(RP_E_TOO_BIG, client.send(sized(Twrite, 1, 8193)));
    send(sized(Twrite, 1, 8192));
    CHECK(take() == sized(Twrite, 1, 8192));
}

TEST(p9_client, MayNegotiateAgainAfterAUselessMsize)
{
    mount(0);
    CHECK_STATUS(RP_E_TOO_BIG, client.send(frame(Tread, 1)));
    send(version(Tversion, 8192));
    take();
    server.send(version(Rversion, 8192));
    client.next();
    LONGS_EQUAL(8192, client.info().msize);
}

TEST(p9_client, CarriesEverySizeNearTheEnds)
{
    mount();
    for (uint32_t step = 0; step < 300; ++step) {
        send(sized(Twrite, 1, 7 + step));
        CHECK(take() == sized(Twrite, 1, 7 + step));
        server.send(sized(Rwrite, 1, 8192 - step));
        CHECK(client.next() == sized(Rwrite, 1, 8192 - step));
    }
}

TEST(p9_client, RefusesWhatItCannotSend)
{
    mount();
    send(frame(Tread, 1));
    CHECK_STATUS(RP_E_BUSY, client.send(frame(Twrite, 1)));
    for (const Frame& bad : {Frame{}, Frame{4, 0, 0, 0}, frame(Tread, 2) + Frame{0}, frame(Rread, 2), frame(Tflush, 2)})
        CHECK_STATUS(RP_E_INVALID, client.send(bad));
    LONGS_EQUAL(1, client.info().awaited);
}

TEST(p9_client, FlushPassesAFullWindow)
{
    mount();
    for (uint16_t tag = 1; tag <= 3; ++tag) {
        send(frame(Tread, tag));
        take();
    }
    CHECK_STATUS(RP_E_AGAIN, client.send(frame(Tread, 4)));
    const uint32_t before = client.writable;
    CHECK_OK(client.send(flush(9, 2)));
    CHECK(take() == flush(9, 2));
    LONGS_EQUAL(before, client.writable);
    server.send(frame(Rflush, 9));
    CHECK(client.next() == frame(Rflush, 9));
    loop.run_until([&] { return client.writable != before; });
    CHECK_OK(client.send(frame(Tread, 2)));
}

TEST(p9_client, HonoursAReplyThatBeatsTheRflush)
{
    mount();
    send(frame(Tread, 1));
    send(flush(2, 1));
    take();
    take();
    server.send(frame(Rread, 1));
    server.send(frame(Rflush, 2));
    CHECK(client.next() == frame(Rread, 1));
    CHECK(client.next() == frame(Rflush, 2));
    LONGS_EQUAL(0, client.info().awaited);
    LONGS_EQUAL(0, loop.counter("p9_requests_aborted"));
}

TEST(p9_client, ThousandRefusedAndFlushedRequestsLeaveNothingMapped)
{
    mount();
    send(frame(Tread, 1));
    send(frame(Tread, 2));
    take();
    take();
    uint64_t baseline = 0;
    for (int round = 0; round <= 1000; ++round) {
        send(sized(Twrite, 3, 8000));
        CHECK_STATUS(RP_E_AGAIN, client.send(sized(Twrite, 4, 8000)));
        send(flush(5, 3));
        take();
        take();
        server.send(frame(Rflush, 5));
        client.next();
        if (round == 0)
            baseline = loop.counter("mem_maps") - loop.counter("mem_unmaps");
    }
    LONGS_EQUAL(baseline, loop.counter("mem_maps") - loop.counter("mem_unmaps"));
    LONGS_EQUAL(2, client.info().awaited);
    server.send(frame(Rread, 2));
    CHECK(client.next() == frame(Rread, 2));
}

// The server has exactly `depth` receives, so an overrun ends the connection.
TEST(p9_client, AgreesWithAModelUnderRandomRepliesAndFlushes)
{
    options.depth = 6;
    mount();
    std::minstd_rand random{9};
    std::vector<Frame> pending; // at the server, oldest first
    const auto old_tag = [](const Frame& request) { return request[4] == Tflush ? request[7] : -1; };
    for (int step = 0; step < 2000; ++step) {
        const uint16_t tag = random() % 10;
        const Frame request = random() % 3 == 0 ? flush(tag, random() % 10) : sized(Twrite, tag, 7 + random() % 500);
        const bool busy = std::ranges::any_of(pending, [&](const Frame& other) { return tag_of(other) == tag; });
        if (busy) {
            CHECK_STATUS(RP_E_BUSY, client.send(request));
        } else if (pending.size() >= (request[4] == Tflush ? 6 : 5)) {
            CHECK_STATUS(RP_E_AGAIN, client.send(request));
        } else {
            send(request);
            CHECK(pending.emplace_back(take()) == request);
            continue;
        }
        const auto chosen = pending.begin() + static_cast<int>(random() % pending.size());
        const Frame reply = frame((*chosen)[4] + 1, tag_of(*chosen));
        const int flushed = old_tag(*chosen);
        const auto is_aborted = [&](const Frame& other) {
            return flushed >= 0 && (tag_of(other) == flushed || old_tag(other) == flushed);
        };
        pending.erase(std::remove_if(pending.begin(), chosen, is_aborted), chosen + 1);
        server.send(reply);
        CHECK(client.next() == reply);
        LONGS_EQUAL(pending.size(), client.info().awaited);
    }
    CHECK(loop.counter("p9_requests_aborted") > 20);
}

TEST(p9_client, EndsOnAReplyForAFlushedTag)
{
    mount();
    send(frame(Tread, 1));
    send(flush(2, 1));
    take();
    take();
    server.send(frame(Rflush, 2));
    client.next();
    server.send(frame(Rread, 1));
    client.expect_protocol_error("awaits no reply");
}

TEST(p9_client, EndsOnAReplyAboveMsize)
{
    mount();
    send(frame(Tread, 1));
    take();
    server.send(sized(Rread, 1, 8193));
    client.expect_protocol_error("larger than msize");
}

TEST(p9_client, EndsOnARequestFromTheServer)
{
    mount();
    server.send(frame(Tread, 1));
    client.expect_protocol_error("sent a request");
}

TEST(p9_client, HearsOfADisconnectWhileRequestsWait)
{
    mount();
    send(frame(Tread, 1));
    take();
    server.close();
    CHECK_STATUS(RP_E_PEER_CLOSED, client.await_end());
    CHECK_STATUS(RP_E_CLOSED, client.send(frame(Tread, 2)));
    LONGS_EQUAL(0, client.info().awaited);
}

TEST(p9_client, ClosesWithSendsInFlight)
{
    mount(65536);
    for (uint16_t tag = 1; tag <= 3; ++tag)
        send(sized(Twrite, tag, 65536));
    const uint32_t events = client.events;
    client.close();
    CHECK(server.await_end() != RP_OK);
    LONGS_EQUAL(events, client.events);
}

TEST(p9_client, GivesUpOnASilentServer)
{
    options.connect_timeout_ns = 50 * RP_MILLISECOND;
    server.accepts = false;
    dial(server.listen());
    CHECK_STATUS(RP_E_AGAIN, client.send(version(Tversion, 8192)));
    CHECK_STATUS(RP_E_TIMEOUT, client.await_end());
    LONGS_EQUAL(1, client.events);
}
