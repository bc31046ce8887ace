// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The socket that a polling loop polls directly (os/posix/poller.h).
#include <poll.h>

#include "tests/iwarp/peer.h"

using namespace script;

namespace {

struct Polled : Served {
    void poll_until(const std::function<bool()>& done)
    {
        const uint64_t deadline = rp_now_ns(loop) + 60 * RP_SECOND;
        while (!done()) {
            CHECK(rp_now_ns(loop) < deadline);
            rp_loop_run(loop, 0);
        }
    }

    uint64_t reads_in_polls(int polls)
    {
        const uint64_t before = loop.counter("iwarp_socket_reads");
        while (polls-- != 0)
            rp_loop_run(loop, 0);
        return loop.counter("iwarp_socket_reads") - before;
    }

    void chatter(Link& link, int messages)
    {
        while (messages-- != 0) {
            link.socket.write(write_of(1, 0, {}).fpdu());
            poll_until([&] { return reads_in_polls(1) != 0; });
        }
    }

    bool polls_directly() { return reads_in_polls(100) >= 100; }

    void favour(Link& link)
    {
        CHECK(!polls_directly());
        chatter(link, 40);
        CHECK(polls_directly());
    }
};

const Data greeting = send_of(1, text("hello")).fpdu();

} // namespace

TEST_GROUP_BASE(Polling, Polled){};

TEST(Polling, DirectSocketIsReadAtEveryPollUntilItCloses)
{
    Link link{loop, *listener, addr};
    favour(link);
    link.socket.write(greeting);
    link.socket.close();
    poll_until([&] { return link.end->last.is_final; });
    CHECK_OK(link.receive->wr.status);
    CHECK_STATUS(RP_E_PEER_CLOSED, link.end->last.status);
    CHECK_EQUAL(0, reads_in_polls(100));
}

TEST(Polling, AnotherConnectionIsHeardAndEndsTheFavour)
{
    Link busy{loop, *listener, addr}, quiet{loop, *listener, addr};
    favour(busy);
    quiet.socket.write(greeting);
    poll_until([&] { return quiet.receive->done; });
    CHECK(!polls_directly());
    busy.socket.write(greeting);
    poll_until([&] { return busy.receive->done; });
}

TEST(Polling, ConnectionsThatTakeTurnsAreNotFavoured)
{
    Link first{loop, *listener, addr}, second{loop, *listener, addr};
    for (int round = 0; round < 10; ++round) {
        chatter(first, 10);
        chatter(second, 10);
    }
    CHECK(!polls_directly());
}

TEST(Polling, SleepEndsTheFavour)
{
    Link link{loop, *listener, addr};
    favour(link);
    rp_loop_run(loop, RP_MILLISECOND);
    CHECK(!polls_directly());
    link.socket.write(greeting);
    CHECK_OK(link.end->finish(*link.receive));
}

TEST(Polling, DirectSocketStillWaitsForRoomToWrite)
{
    Link link{loop, *listener, addr, target_bytes, 4096};
    favour(link);
    const Work& send = link.end->post(RP_OP_SEND, Data(6 << 20, 7));
    poll_until([&] { return !polls_directly(); });
    CHECK(!send.done);
    link.socket.reset();
    poll_until([&] { return send.done; });
}

TEST(Polling, LoopsDescriptorMissesNothing)
{
    Link link{loop, *listener, addr};
    favour(link);
    pollfd readable{.fd = rp_loop_descriptor(loop), .events = POLLIN};
    CHECK(!polls_directly());
    chatter(link, 40);
    CHECK(!polls_directly());
    link.socket.write(greeting);
    CHECK_EQUAL(1, poll(&readable, 1, 60000));
    CHECK_OK(link.end->finish(*link.receive));
}
