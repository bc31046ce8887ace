// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A completed Send arrives, or the close says that it may not have.
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "tests/iwarp/peer.h"

using namespace script;

namespace {

const Data chatter = write_of(1, 0, {}).fpdu();

// A Send has completed, and most of it waits in our TCP behind the peer's window.
struct Backlog : Link {
    Backlog(TestLoop& loop, End& listener, const rp_addr& addr) : Link{loop, listener, addr, target_bytes, 4096}
    {
        socket.write(chatter);
        CHECK_OK(end->finish(end->post(RP_OP_SEND, data)));
    }

    const Data data = rp::test::random_bytes(12000, 2);
};

// Leaves a loop with nothing but a destroyed id's backlog, and returns the peer's end.
Socket abandon_backlog(TestLoop& loop)
{
    End listener{loop};
    Backlog link{loop, listener, listener.listen("127.0.0.1")};
    rp_cm_destroy(std::exchange(link.end->id, nullptr));
    link.end->finish(*link.receive);
    link.end.reset();
    return std::move(link.socket);
}

} // namespace

TEST_GROUP_BASE(Disconnect, Served){};

TEST(Disconnect, WaitsForASlowPeerThatKeepsTalking)
{
    Backlog link{loop, *listener, addr};
    link.socket.write(chatter);
    rp_cm_disconnect(link.end->id);
    CHECK_STATUS(RP_E_FLUSHED, link.end->finish(*link.receive));
    loop.run_for(20 * RP_MILLISECOND);
    CHECK(!link.end->last.is_final);
    link.socket.write(chatter);
    CHECK(payload_of(parse(link.socket.read_to_end())) == link.data);
    CHECK_OK(link.end->await_end());
}

TEST(Disconnect, ReportsAPeerThatDoesNotReadAndStillDelivers)
{
    Backlog link{loop, *listener, addr};
    rp_cm_disconnect(link.end->id);
    link.end->finish(*link.receive);
    pass_time(loop, 5 * RP_SECOND);
    CHECK_STATUS(RP_E_UNDELIVERED, link.end->await_end());
    CHECK_EQUAL(RP_CM_DISCONNECTED, link.end->last.type);
    link.socket.write(chatter);
    CHECK(payload_of(parse(link.socket.read_to_end())) == link.data);
}

TEST(Disconnect, DoesNotCountAPauseOfOursAgainstThePeer)
{
    Backlog link{loop, *listener, addr};
    rp_cm_disconnect(link.end->id);
    link.end->finish(*link.receive);
    skip_time(loop, 100 * RP_SECOND);
    loop.run_for(5 * RP_MILLISECOND);
    CHECK(!link.end->last.is_final);
    CHECK(payload_of(parse(link.socket.read_to_end())) == link.data);
    CHECK_OK(link.end->await_end());
}

TEST(Disconnect, ReportsAPeerThatLeavesWithoutReading)
{
    Backlog link{loop, *listener, addr};
    rp_cm_disconnect(link.end->id);
    link.end->finish(*link.receive);
    link.socket.close();
    CHECK_STATUS(RP_E_UNDELIVERED, link.end->await_end());
}

TEST(Disconnect, ReportsAPeerThatClosesMeanwhile)
{
    Backlog link{loop, *listener, addr};
    rp_cm_disconnect(link.end->id);
    link.end->finish(*link.receive);
    CHECK_EQUAL(0, shutdown(link.socket.descriptor(), SHUT_WR));
    CHECK_STATUS(RP_E_PEER_CLOSED, link.end->await_end());
}

TEST(Disconnect, ReportsAPeerThatHadAlreadyClosed)
{
    End client{loop};
    client.connect(addr);
    const auto server = listener->take_request();
    server->accept();
    client.await(RP_CM_ESTABLISHED);
    rp_cm_disconnect(server->id);
    Work& send = client.prepare(RP_OP_SEND, {});
    send.wr.done = [](rp_wr* wr) { rp_cm_disconnect(wr->id); };
    CHECK_OK(rp_post(client.id, &send.wr));
    CHECK(client.await_end() != RP_OK);
}

TEST(Disconnect, ReportsASendThatThePeerThenRefuses)
{
    for (const bool has_receive : {true, false}) {
        End client{loop};
        client.connect(addr);
        const auto server = listener->take_request();
        if (has_receive)
            server->post(RP_OP_RECEIVE, {});
        server->accept();
        Work& send = client.prepare(RP_OP_SEND, {});
        send.wr.done = [](rp_wr* wr) { rp_cm_disconnect(wr->id); };
        CHECK_OK(rp_post(client.id, &send.wr));
        // A loaded machine may let the moment pass, but only while this loop, and so the server, is held up.
        const uint64_t start_ns = rp_now_ns(loop);
        const rp_status status = client.await_end();
        CHECK_OK(send.wr.status);
        if (has_receive || rp_now_ns(loop) - start_ns < 250 * RP_MILLISECOND)
            CHECK_STATUS(has_receive ? RP_OK : RP_E_UNDELIVERED, status);
        CHECK_STATUS(has_receive ? RP_E_PEER_CLOSED : RP_E_NO_RECEIVE, server->await_end());
    }
}

TEST(Disconnect, DoesNotWaitForASendThatWasFlushed)
{
    Link link{loop, *listener, addr, target_bytes, 4096};
    link.socket.write(chatter);
    CHECK_OK(link.end->finish(link.end->post(RP_OP_SEND, text("small"))));
    Work& flood = link.end->post(RP_OP_SEND, Data(12 << 20));
    loop.run_for(5 * RP_MILLISECOND);
    rp_cm_disconnect(link.end->id);
    CHECK_OK(link.end->await_end());
    CHECK_STATUS(RP_E_FLUSHED, flood.wr.status);
}

TEST_GROUP(LoopDestroy){};

TEST(LoopDestroy, WaitsUntilASlowPeerHasEverything)
{
    TestLoop loop;
    const Socket peer = abandon_backlog(loop);
    size_t received = 0;
    std::thread slow_reader{[&, fd = peer.descriptor()] {
        usleep(400000);
        uint8_t part[1000];
        for (ssize_t count; (count = recv(fd, part, sizeof part, 0)) > 0; received += count)
            send(fd, chatter.data(), chatter.size(), MSG_NOSIGNAL);
    }};
    const rp_status status = rp_loop_destroy(loop);
    slow_reader.join();
    CHECK_OK(status);
    CHECK(received > 12000);
}

TEST(LoopDestroy, ReportsWhatADestroyedIdCouldNot)
{
    const size_t before = open_descriptors();
    TestLoop loop;
    instrument(loop);
    const Socket never_reads = abandon_backlog(loop);
    loop.run_for(5 * RP_MILLISECOND);
    pass_time(loop, 5 * RP_SECOND);
    CHECK_STATUS(RP_E_UNDELIVERED, rp_loop_destroy(loop));
    CHECK_EQUAL(1, lines_logged("may not have arrived"));
    CHECK_EQUAL(before + 1, open_descriptors());
}

TEST(LoopDestroy, ReportsAFaultThatADestroyedIdHadYetToSee)
{
    TestLoop loop;
    instrument(loop);
    {
        End listener{loop};
        Link link{loop, listener, listener.listen("127.0.0.1")};
        link.socket.write(chatter);
        CHECK_OK(link.end->finish(link.end->post(RP_OP_SEND, text("unread"))));
        link.socket.reset();
        rp_cm_destroy(std::exchange(link.end->id, nullptr));
        link.end->finish(*link.receive);
        link.end.reset();
    }
    CHECK_STATUS(RP_E_UNDELIVERED, rp_loop_destroy(loop));
    CHECK_EQUAL(1, lines_logged("may not have arrived"));
}
