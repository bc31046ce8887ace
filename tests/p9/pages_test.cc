// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Messages whose data is a page list.
#include "rdmaport/pages.h"

#include <list>

#include "tests/p9/peers.h"

using namespace rp::test;

TEST_GROUP(p9_pages)
{
    TestLoop loop;
    std::optional<RawPeer> server{loop};
    User client{loop};
    std::list<Frame> pieces;
    uint32_t releases = 0;

    void setup() override
    {
        const rp_p9_options options{.size = sizeof options, .msize = 65536, .depth = 4};
        const rp_addr peer = server->listen();
        CHECK_OK(rp_p9_connect(loop, &peer, &options, User::on_event, &client, &client.conn));
        client.await_up();
        server->await_up();
        server->allow(8, options.msize);
        CHECK_OK(client.send(version(Tversion, options.msize)));
        server->next();
        server->send(version(Rversion, options.msize));
        client.next();
    }

    void teardown() override
    {
        client.close();
        server.reset();
        loop.finish();
    }

    // All but the header goes in separate pieces.
    rp_status send_scattered(const Frame& message, size_t piece_bytes)
    {
        std::vector<rp_extent> extents;
        for (size_t at = RP_P9_HEADER_BYTES; at < message.size(); at += piece_bytes) {
            Frame& piece = pieces.emplace_back(&message[at], &message[at] + std::min(piece_bytes, message.size() - at));
            extents.push_back({piece.data(), piece.size()});
        }
        rp_pages data{};
        CHECK_OK(rp_pages_from_extents(&data, extents.data(), extents.size()));
        const auto count = [](void* counter) { ++*static_cast<uint32_t*>(counter); };
        return rp_p9_send_pages(client.conn, message.data(), RP_P9_HEADER_BYTES, &data, count, &releases);
    }
};

TEST(p9_pages, ListsOfAnyLengthArriveWholeAndAreReleasedOnce)
{
    uint16_t tag = 0;
    for (const uint32_t bytes : {7, 8, 4103, 4104, 65536}) {
        const Frame message = sized(Twrite, ++tag, bytes);
        CHECK_OK(send_scattered(message, 1001));
        LONGS_EQUAL(tag - 1, releases);
        CHECK(server->next() == message);
        server->send(frame(Rwrite, tag));
        client.next();
        LONGS_EQUAL(tag, releases);
    }
}

// The Send leaves at the end of the turn, so only a message that was not copied can show the change.
TEST(p9_pages, ALongListIsSentFromWhereItLies)
{
    Frame message = sized(Twrite, 1, 20000);
    CHECK_OK(send_scattered(message, 4096));
    pieces.back().back() = ++message.back();
    CHECK(server->next() == message);
}

TEST(p9_pages, TheFieldsOfAVersionOrFlushMayLieInTheList)
{
    CHECK_OK(client.send(frame(Tread, 5)));
    CHECK_OK(send_scattered(frame(Tflush, 6, little(5, 2) + Frame(5000)), 1000));
    server->next();
    server->next();
    server->send(frame(Rflush, 6));
    client.next();
    LONGS_EQUAL(0, client.info().awaited);

    CHECK_OK(send_scattered(version(Tversion, 1 << 20), 1));
    CHECK(server->next() == version(Tversion, 65536));
}

TEST(p9_pages, ARefusedListIsNotReleasedAndOneThatACloseOvertookIs)
{
    CHECK_STATUS(RP_E_TOO_BIG, send_scattered(sized(Twrite, 1, 65537), 4096));
    CHECK_STATUS(RP_E_INVALID, rp_p9_send_pages(client.conn, frame(Twrite, 1).data(), 7, nullptr, nullptr, nullptr));
    const Frame message = sized(Twrite, 1, 30000);
    CHECK_OK(send_scattered(message, 4096));
    client.close();
    CHECK(server->next() == message);
    server->await_end();
    LONGS_EQUAL(1, releases);
}
