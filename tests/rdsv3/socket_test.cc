// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sockets, between our own nodes.
#include <poll.h>

#include <atomic>
#include <thread>

#include "tests/rdsv3/fixture.h"

using namespace rp::test;

TEST_GROUP_BASE(Sockets, RdsTest){};

TEST(Sockets, CarriesEverySizeAndNamesTheSender)
{
    auto &a = open(node()), &b = open(node());
    for (const uint32_t size : {0, 1, 4095, 4096, 4097, 8192, 65537, (1 << 20) - 1, 1 << 20}) {
        const Payload data = random_bytes(size, size);
        CHECK_OK(a.send(b, data));
        const Received received = receive(b);
        CHECK(received.data == data);
        UNSIGNED_LONGS_EQUAL(a.port, received.port);
        CHECK_EQUAL(name_of(a.node), name_of(received.node));
        CHECK_EQUAL(name_of(b.node), name_of(received.local));
        exchange(b, a, data);
    }
    drain(a);
    loop.run_until([&] { return a.events == (RP_RDS_READABLE | RP_RDS_DRAINED); });
}

TEST(Sockets, ShareOneConnectionAndShowIt)
{
    auto &left = node(), &right = node();
    for (int pair = 0; pair < 50; ++pair)
        exchange(open(left), open(right));
    exchange(open(right), open(left));
    loop.run_until([&] { return left.only_peer().unacknowledged == 0; });

    const rp_rds_peer_info peer = left.only_peer();
    LONGS_EQUAL(RP_RDS_UP, peer.state);
    LONGS_EQUAL(0x0301, peer.version);
    STRCMP_EQUAL("iwarp", peer.provider);
    CHECK_EQUAL(name_of(right.addr), name_of(peer.peer));
    CHECK(peer.uses_credits == 1 && peer.send_credits > 0 && peer.connects == 1);
    CHECK(peer.sent == 50 && peer.next_send_sequence == 51 && peer.received == 1 && peer.next_receive_sequence == 2);
    UNSIGNED_LONGS_EQUAL(1, left.reports.size());
}

TEST(Sockets, PingIsAnsweredFromPortZero)
{
    auto& a = open(node());
    for (const rp_addr& target : {node().addr, a.node}) {
        CHECK_OK(a.send(port_at(target, RP_RDS_PING_PORT), text("anyone?")));
        const Received answer = receive(a);
        CHECK(answer.port == 0 && answer.full_bytes == 0);
        CHECK_EQUAL(name_of(target), name_of(answer.node));
    }
}

TEST(Sockets, DatagramForNoSocketIsAcknowledgedAndCounted)
{
    auto& a = open(node());
    CHECK_OK(a.send(port_at(node().addr, 9), text("lost")));
    drain(a);
    UNSIGNED_LONGS_EQUAL(1, loop.counter("rds_no_socket"));
}

TEST(Sockets, PeekKeepsAndTruncationCuts)
{
    auto &a = open(node()), &b = open(node());
    CHECK_OK(a.send(b, text("0123456789")));
    CHECK_OK(a.send(b, text("next")));
    drain(a);
    const Received length = b.take(0, RP_RDS_PEEK).value_or(Received{});
    CHECK(length.bytes == 0 && length.full_bytes == 10);
    CHECK(b.take(100, RP_RDS_PEEK).value_or(Received{}).data == text("0123456789"));
    const Received cut = b.take(4).value_or(Received{});
    CHECK(cut.data == text("0123") && cut.full_bytes == 10);
    expect(b, text("next"));
    CHECK_FALSE(b.take().has_value());
}

TEST(Sockets, BadArgumentsAreRefused)
{
    auto& owner = node();
    auto& a = open(owner, {.port = 7, .send_bytes = 2 << 20});
    rp_rds_socket* other = nullptr;
    for (const auto& [port, status] : {std::pair{7U, RP_E_ADDRESS_IN_USE}, {1, RP_E_INVALID}, {65536, RP_E_INVALID}}) {
        const rp_rds_socket_options options{.size = sizeof options, .port = port};
        CHECK_STATUS(status, rp_rds_open(owner.handle, &options, &other));
    }
    const rp_rds_socket_options zeroed{};
    CHECK_OK(rp_rds_open(owner.handle, &zeroed, &other));
    CHECK_STATUS(RP_E_TOO_BIG, a.send(a, Payload(RP_RDS_MAX_BYTES + 1)));
    CHECK_STATUS(RP_E_TOO_BIG, open(owner, {.send_bytes = 100}).send(a, Payload(101)));
    CHECK_STATUS(RP_E_INVALID, a.send(port_at(a.node, 65536), {}));
    for (const char* target : {"127.0.0.1:0", "0.0.0.0:9", "[::1]:9"})
        CHECK_STATUS(RP_E_BAD_ADDRESS, a.send(port_at(address(target), 7), {}));
    rp_rds_message message = a.message({});
    message.local = address("127.0.0.2");
    CHECK_STATUS(RP_E_ADDRESS_NOT_LOCAL, rp_rds_send(a.handle, &message));
    CHECK(owner.peers().empty());

    rp_rds_node* another = nullptr;
    rp_rds_node_options options{.size = sizeof options, .local = owner.addr};
    CHECK_STATUS(RP_E_ADDRESS_IN_USE, rp_rds_node_create(loop, &options, &another));
    options.window = RP_RDS_MIN_WINDOW - 1;
    CHECK_STATUS(RP_E_INVALID, rp_rds_node_create(loop, &options, &another));
}

TEST(Sockets, EveryPortCanBePicked)
{
    auto& owner = node();
    std::vector<bool> is_taken(65536);
    rp_rds_socket* socket = nullptr;
    for (int count = 2; count < 65536; ++count) {
        CHECK(rp_rds_open(owner.handle, nullptr, &socket) == RP_OK);
        const uint32_t port = TestSocket{socket}.info().port;
        CHECK(port >= 2 && !is_taken[port]);
        is_taken[port] = true;
    }
    CHECK_STATUS(RP_E_ADDRESS_IN_USE, rp_rds_open(owner.handle, nullptr, &socket));
}

TEST(Sockets, FullSendBufferRefusesUntilAcknowledged)
{
    auto &a = open(node(), {.send_bytes = 1000}), &b = open(node());
    Stream stream{a, b, 100, {372}};
    CHECK_STATUS(RP_E_AGAIN, stream.fill());
    UNSIGNED_LONGS_EQUAL(2, stream.sent);
    UNSIGNED_LONGS_EQUAL(1000, a.info().send_queued_bytes);
    a.on_event = [&](uint32_t events) {
        if ((events & RP_RDS_WRITABLE) != 0)
            stream.fill();
    };
    b.on_event = [&](uint32_t) { stream.check(); };
    loop.run_until([&] { return stream.received == stream.total; });
}

TEST(Sockets, CancelTakesOneDestinationOnly)
{
    auto& far = node();
    auto &a = open(node()), &kept = open(far), &cancelled = open(far);
    for (const TestSocket* to : {&cancelled, &kept, &cancelled})
        CHECK_OK(a.send(*to, text("x")));
    rp_rds_cancel(a.handle, &cancelled.node, cancelled.port);
    UNSIGNED_LONGS_EQUAL(1 + RP_RDS_OVERHEAD_BYTES, a.info().send_queued_bytes);
    expect(kept, text("x"));
    exchange(a, cancelled, text("first to arrive"));
}

TEST(Sockets, CancelInMidMessageLeavesTheConnectionUp)
{
    auto &near = node({.window = RP_RDS_MIN_WINDOW}), &far = node({.window = RP_RDS_MIN_WINDOW});
    auto &a = open(near), &other = open(near), &b = open(far);
    const Payload big = random_bytes(1 << 20, 1);
    CHECK_OK(a.send(b, big));
    CHECK_OK(a.send(b, text("never")));
    loop.run_until([&] { return near.only_peer().unacknowledged == 1; });
    a.close();
    CHECK_OK(other.send(b, text("after")));
    expect(b, big);
    expect(b, text("after"));
    UNSIGNED_LONGS_EQUAL(1, near.only_peer().connects);
}

TEST(Sockets, CancellingTheEndOfABurstStillDrawsAnAck)
{
    auto &near = node(), &far = node({.window = 64});
    auto &a = open(near), &b = open(far), &other = open(far);
    exchange(a, b);
    drain(a);
    const uint32_t room = near.only_peer().send_credits - 1;
    for (uint32_t count = 0; count < room + 10; ++count)
        CHECK_OK(a.send(count <= room ? b : other, {}));
    loop.run_until([&] { return near.only_peer().unacknowledged != 0; });
    rp_rds_cancel(a.handle, &other.node, other.port);
    drain(a);
    UNSIGNED_LONGS_EQUAL(1, near.only_peer().connects);
}

TEST(Sockets, CongestedPortRefusesUntilHalfIsRead)
{
    auto& near = node();
    auto &a = open(near), &monitor = open(near, {.flags = RP_RDS_MONITOR_CONGESTION}), &bystander = open(near);
    for (TestNode* owner : {&node(), &near}) {
        auto& b = open(*owner, {.port = 64 * 100 + 5, .receive_bytes = 4000});
        const Payload quarter(1000 - RP_RDS_OVERHEAD_BYTES);
        for (int count = 0; count < 5; ++count) {
            LONGS_EQUAL(0, b.info().is_congested);
            CHECK_OK(a.send(b, quarter));
            drain(a);
        }
        CHECK_STATUS(RP_E_CONGESTED, a.send(b, quarter));
        a.uncongested_ports = monitor.uncongested_ports = 0;
        for (int count = 0; count < 4; ++count) {
            LONGS_EQUAL(1, b.info().is_congested);
            expect(b, quarter);
        }
        loop.run_until([&] { return a.uncongested_ports == 1 << 5 && monitor.uncongested_ports == 1 << 5; });
        CHECK_OK(a.send(b, quarter));
        drain(a);
    }
    LONGS_EQUAL(0, bystander.events);
}

TEST(Sockets, ReceiverThatNeverReadsHoldsBoundedMemoryAndStallsNobody)
{
    auto& near = node();
    for (TestNode* owner : {&node(), &near}) {
        auto& deaf = open(*owner, {.receive_bytes = 64 << 10, .overflow_bytes = 64 << 10});
        Stream flood{open(near), deaf, 6000, {1000}};
        Stream polite{open(near), open(*owner), 20000};
        loop.run_until([&] {
            flood.fill();
            return polite.step();
        });
        CHECK_STATUS(RP_E_CONGESTED, flood.fill());
        CHECK(deaf.info().receive_queued_bytes <= (128 << 10) + 1000 + RP_RDS_OVERHEAD_BYTES);
        CHECK(owner == &near || deaf.info().overflowed != 0);
        // Between our own nodes, not even that loses anything. The resets make progress, and so need no pause.
        loop.run_until([&] { return flood.step(); }, 25 * RP_SECOND);
    }
    CHECK(loop.counter("rds_overflows") > 0);
}

TEST(Sockets, SocketsOfOneNodeNeedNoConnection)
{
    auto &bound = node(), &wild = node({.local = address("0.0.0.0")});
    exchange(open(bound), open(bound), random_bytes(100000, 2));
    auto &a = open(wild), &b = open(wild);
    b.node = address("127.0.0.1");
    b.node.port = wild.addr.port;
    exchange(a, b);
    UNSIGNED_LONGS_EQUAL(0, loop.counter("cm_requests"));
}

TEST(Sockets, WildcardNodeRepliesFromTheAddressThatWasCalled)
{
    auto& wild = node({.local = address("0.0.0.0")});
    auto &server = open(wild), &client = open(node());
    for (const char* host : {"127.0.0.2", "127.0.0.3"}) {
        rp_addr called = address(host);
        called.port = wild.addr.port;
        CHECK_OK(client.send(port_at(called, server.port), {}));
        rp_rds_message reply = client.message({});
        reply.local = receive(server).local;
        CHECK_OK(rp_rds_send(server.handle, &reply));
        CHECK_EQUAL(name_of(called), name_of(receive(client).node));
    }
    UNSIGNED_LONGS_EQUAL(2, wild.peers().size());
    UNSIGNED_LONGS_EQUAL(2, loop.counter("cm_requests"));
}

TEST(Sockets, Ipv6AndBothFamiliesOnOneWildcard)
{
    rp_rds_node* trial = nullptr;
    const rp_rds_node_options options{.size = sizeof options, .local = address("::1")};
    if (rp_rds_node_create(loop, &options, &trial) != RP_OK) {
        UT_PRINT("skipped: this host has no IPv6 loopback");
        return;
    }
    rp_rds_node_destroy(trial);
    auto& both = open(node({.local = address("::")}));
    for (const char* host : {"::1", "127.0.0.1"}) {
        auto& single = open(node({.local = address(host)}));
        CHECK_OK(both.send(single, text(host)));
        const Received received = receive(single);
        LONGS_EQUAL(single.node.family, received.node.family);
        CHECK_OK(single.send(port_at(received.node, received.port), text("back")));
        expect(both, text("back"));
    }
    UNSIGNED_LONGS_EQUAL(2, loop.counter("cm_requests"));
}

TEST(Sockets, SteadyTrafficAllocatesNothingAndSharesAcks)
{
    auto &a = open(node()), &b = open(node());
    b.on_event = [&](uint32_t) {
        while (const auto request = b.take())
            CHECK_OK(b.send(a, request->data));
    };
    const auto echo_bursts = [&](int bursts) {
        for (int burst = 0; burst < bursts; ++burst) {
            for (int count = 0; count < 100; ++count)
                CHECK_OK(a.send(b, Payload(64)));
            for (int count = 0; count < 100; ++count)
                receive(a);
        }
    };
    echo_bursts(100);
    CHECK(loop.counter("rds_blocks_allocated") <= 500);
    CHECK(loop.counter("rds_ack_frames") <= 300);
}

TEST(Sockets, AnythingMayBeClosedFromAnyCallback)
{
    auto &near = node(), &far = node();
    auto &a = open(near), &first = open(far), &second = open(far), &third = open(far);
    first.on_event = [&](uint32_t) {
        first.close();
        second.close();
    };
    third.on_event = [&](uint32_t) { far.destroy(); };
    near.on_report = [&](const rp_rds_peer_info& peer) {
        if (peer.state == RP_RDS_DOWN)
            near.destroy();
    };
    for (const TestSocket* to : {&first, &second, &third, &third})
        CHECK_OK(a.send(*to, {}));
    loop.run_until([&] { return near.handle == nullptr; });
    LONGS_EQUAL(0, second.events);
}

TEST(Sockets, NodeMayBeDestroyedAtEveryStepOfAConnect)
{
    auto& b = open(node());
    for (int turns = 0; turns < 40; ++turns) {
        auto& near = node({.window = 16});
        CHECK_OK(open(near).send(b, Payload(100000)));
        for (int turn = 0; turn < turns; ++turn)
            rp_loop_run(loop, 0);
        near.destroy();
    }
    exchange(open(node()), open(nodes.front()));
}

TEST(Sockets, BlockingCallsTimeOut)
{
    auto& a = open(node(), {.send_bytes = 1});
    rp_rds_datagram datagram{.size = sizeof datagram};
    CHECK_STATUS(RP_E_TIMEOUT, rp_rds_receive_wait(a.handle, nullptr, 0, 0, &datagram, RP_MILLISECOND));
    const rp_rds_message message = port_at(vacant_address(), 9).message({});
    CHECK_OK(rp_rds_send_wait(a.handle, &message, 0));
    CHECK_STATUS(RP_E_TIMEOUT, rp_rds_send_wait(a.handle, &message, RP_MILLISECOND));
    CHECK_STATUS(RP_E_TIMEOUT, rp_rds_drain_wait(a.handle, RP_MILLISECOND));
}

TEST(Sockets, ClosingEndsABlockedCall)
{
    auto &a = open(node()), &b = open(node());
    CHECK_OK(a.send(b, {}));
    rp_rds_datagram datagram{.size = sizeof datagram};
    rp_status nested = RP_OK;
    b.on_event = [&](uint32_t) {
        nested = rp_rds_drain_wait(b.handle, RP_FOREVER);
        a.close();
    };
    CHECK_STATUS(RP_E_CLOSED, rp_rds_receive_wait(a.handle, nullptr, 0, 0, &datagram, RP_FOREVER));
    CHECK_STATUS(RP_E_CONTEXT, nested);
}

TEST(Sockets, ClosingEndsACallThatTheLoopHasYetToHearOf)
{
    for (const bool closes_node : {false, true}) {
        auto& owner = node();
        auto& a = open(owner);
        settle();
        pollfd work{.fd = rp_loop_descriptor(loop), .events = POLLIN};
        while (poll(&work, 1, 0) != 0)
            rp_loop_run(loop, 0);
        std::atomic<rp_status> result{RP_E_AGAIN};
        std::thread waiter{[&, socket = a.handle] {
            rp_rds_datagram datagram{.size = sizeof datagram};
            result = rp_rds_receive_wait(socket, nullptr, 0, 0, &datagram, 60 * RP_SECOND);
        }};
        poll(&work, 1, -1); // its task is waiting
        closes_node ? owner.destroy() : a.close();
        open(node()); // which would get the same memory
        loop.run_until([&] { return result != RP_E_AGAIN; }, 90 * RP_SECOND);
        waiter.join();
        CHECK_STATUS(RP_E_CLOSED, result);
    }
}

TEST(Sockets, ClosingEndsACallThatHasTakenTheLoopOver)
{
    auto& a = open(node());
    std::atomic<rp_status> result{RP_E_AGAIN};
    std::thread waiter{[&, socket = a.handle] {
        rp_rds_datagram datagram{.size = sizeof datagram};
        result = rp_rds_receive_wait(socket, nullptr, 0, 0, &datagram, 60 * RP_SECOND);
    }};
    while (loop.counter("loop_turns") == 0)
        std::this_thread::sleep_for(std::chrono::milliseconds{10});
    a.close();
    waiter.join();
    CHECK_STATUS(RP_E_CLOSED, result);
}

TEST(Sockets, ClosingLogsWhatWasNeitherAcknowledgedNorCancelled)
{
    auto& near = node();
    auto &drained = open(near), &cancelled = open(near), &hasty = open(near), &b = open(node());
    CHECK_OK(drained.send(b, {}));
    drain(drained);
    drained.close();
    CHECK_OK(cancelled.send(b, {}));
    rp_rds_cancel(cancelled.handle, nullptr, 0);
    cancelled.close();
    LONGS_EQUAL(0, log.count("\n"));
    CHECK_OK(hasty.send(b, {}));
    near.destroy();
    LONGS_EQUAL(1, log.count("may not have arrived"));
    UNSIGNED_LONGS_EQUAL(1, loop.counter("rds_abandoned"));
}

TEST(Sockets, LossThatNobodyWasToldOfIsReportedWithTheLoopsEnd)
{
    rp_rds_socket* without_handler = nullptr;
    CHECK_OK(rp_rds_open(node({.give_up_ns = RP_MILLISECOND}).handle, nullptr, &without_handler));
    CHECK_OK(TestSocket{without_handler}.send(port_at(vacant_address(), 9), {}));
    drain({without_handler});
    expects_loss = true;
}

TEST(Sockets, CallsThatFollowACloseAreRefused)
{
    auto& owner = node();
    auto &closed = open(owner), &orphan = open(owner);
    rp_rds_close(closed.handle);
    rp_rds_close(closed.handle);
    LONGS_EQUAL(1, log.count("has been closed: rp_rds_close"));
    CHECK_STATUS(RP_E_CLOSED, closed.send(orphan, {}));
    rp_rds_node_destroy(owner.handle);
    CHECK_STATUS(RP_E_CLOSED, rp_rds_open(owner.handle, nullptr, &closed.handle));
    CHECK_STATUS(RP_E_CLOSED, orphan.send(orphan, {}));
    orphan.close();
    owner.destroy();
}

TEST(Sockets, MistakesAreNamed)
{
    auto& owner = node();
    auto& a = open(owner, {.port = 7});
    const auto explains = [&](rp_status expected, rp_status status, const char* words) {
        char line[RP_EXPLANATION_BYTES];
        CHECK_STATUS(expected, status);
        STRCMP_CONTAINS(words, rp_loop_explain(loop, status, line));
    };
    rp_rds_node* no_node = nullptr;
    rp_rds_socket* no_socket = nullptr;
    rp_rds_region* no_region = nullptr;
    const rp_rds_node_options no_address{.size = sizeof no_address};
    const rp_rds_socket_options taken{.size = sizeof taken, .port = 7};
    const rp_rds_message no_size{.port = 7};
    explains(RP_E_INVALID, rp_rds_node_create(loop, nullptr, &no_node), "needs options");
    explains(RP_E_BAD_ADDRESS, rp_rds_node_create(loop, &no_address, &no_node), "options.local");
    explains(RP_E_ADDRESS_IN_USE, rp_rds_open(owner.handle, &taken, &no_socket), "RDS port 7");
    explains(RP_E_INVALID, rp_rds_send(a.handle, &no_size), "sizeof");
    explains(RP_E_INVALID, a.send(port_at(a.node, 65536), {}), "65535");
    explains(RP_E_BAD_ADDRESS, a.send(port_at(address("127.0.0.1"), 7), {}), "CM port");
    explains(RP_E_INVALID, rp_rds_receive(a.handle, nullptr, 0, 0, nullptr), "`datagram`");
    explains(RP_E_INVALID, rp_rds_query(a.handle, nullptr), "`info`");
    explains(RP_E_INVALID, rp_rds_region_create(a.handle, nullptr, &no_region), "`done`");
    for (const rp_status status :
         {rp_rds_node_create(nullptr, &no_address, &no_node), rp_rds_node_query(nullptr, nullptr),
          rp_rds_peer_next(nullptr, nullptr, nullptr), rp_rds_open(nullptr, nullptr, &no_socket),
          rp_rds_send(nullptr, nullptr), rp_rds_send_wait(a.handle, nullptr, 0), rp_rds_drain_wait(nullptr, 0)})
        CHECK_STATUS(RP_E_INVALID, status);
    rp_rds_reset(nullptr, nullptr);
    rp_rds_cancel(nullptr, nullptr, 0);
}

TEST(Sockets, EveryCallIsRefusedOffTheLoop)
{
    auto& owner = node();
    auto &a = open(owner), &b = open(node());
    exchange(b, a);
    uint8_t memory[8];
    Outcome released;
    const rp_rds_region_options lent{sizeof lent, RP_RDS_READ, memory, sizeof memory, Outcome::record, &released};
    rp_rds_region* region = nullptr;
    CHECK_OK(rp_rds_region_create(a.handle, &lent, &region));
    CHECK_OK(a.send(b, text("kept")));

    std::vector<rp_status> results;
    std::thread{[&] {
        const rp_rds_node_options options{.size = sizeof options, .local = owner.addr};
        rp_rds_node_info node_info{.size = sizeof node_info};
        rp_rds_peer_info peer_info{.size = sizeof peer_info};
        rp_rds_socket_info socket_info{.size = sizeof socket_info};
        rp_rds_datagram datagram{.size = sizeof datagram};
        rp_rds_node* no_node = nullptr;
        rp_rds_socket* no_socket = nullptr;
        rp_rds_region* no_region = nullptr;
        results = {rp_rds_node_create(loop, &options, &no_node),
                   rp_rds_node_query(owner.handle, &node_info),
                   rp_rds_peer_next(owner.handle, nullptr, &peer_info),
                   rp_rds_open(owner.handle, nullptr, &no_socket),
                   rp_rds_query(a.handle, &socket_info),
                   a.send(b, {}),
                   rp_rds_receive(a.handle, nullptr, 0, 0, &datagram),
                   rp_rds_region_create(a.handle, &lent, &no_region)};
        rp_rds_region_release(region);
        rp_rds_reset(owner.handle, nullptr);
        rp_rds_cancel(a.handle, nullptr, 0);
        rp_rds_close(a.handle);
        rp_rds_node_destroy(owner.handle);
    }}.join();
    for (const rp_status status : results)
        CHECK_STATUS(RP_E_CONTEXT, status);
    expect(b, text("kept"));
    CHECK(released.calls == 0 && owner.only_peer().connects == 1);
    a.close();
    expect(released, RP_E_CANCELED);
}

TEST(Sockets, ThreadsBlockThroughFullBuffersAndCongestion)
{
    struct Ends {
        TestLoop loop{RP_LOOP_BACKGROUND};
        rp_rds_node* nodes[2]{};
        rp_rds_socket* sockets[2]{};
        rp_rds_node_info receiver{.size = sizeof receiver};
    } ends;
    const auto open_both = [](void* context) {
        auto& self = *static_cast<Ends*>(context);
        rp_rds_node_options node{.size = sizeof node, .local = {.family = RP_IPV4, .ip = {127, 0, 0, 1}}};
        const rp_rds_socket_options socket{.size = sizeof socket, .port = 9, .send_bytes = 4000, .receive_bytes = 2000};
        for (int end = 0; end < 2; ++end) {
            if (rp_rds_node_create(self.loop, &node, &self.nodes[end]) != RP_OK ||
                rp_rds_open(self.nodes[end], &socket, &self.sockets[end]) != RP_OK)
                return RP_E_STATE;
        }
        return rp_rds_node_query(self.nodes[1], &self.receiver);
    };
    CHECK_OK(rp_loop_call(ends.loop, open_both, &ends));

    constexpr uint32_t total = 500;
    constexpr uint64_t limit_ns = 60 * RP_SECOND;
    rp_status sent = RP_OK;
    std::thread sender{[&] {
        for (uint32_t number = 0; number < total && sent == RP_OK; ++number) {
            const rp_rds_message message{
                .size = sizeof message, .port = 9, .node = ends.receiver.local, .data = &number, .bytes = 4};
            sent = rp_rds_send_wait(ends.sockets[0], &message, limit_ns);
        }
        sent = sent == RP_OK ? rp_rds_drain_wait(ends.sockets[0], limit_ns) : sent;
    }};
    uint32_t in_order = 0;
    rp_rds_datagram datagram{.size = sizeof datagram};
    for (uint32_t number = 0; in_order < total; ++in_order) {
        if (rp_rds_receive_wait(ends.sockets[1], &number, 4, 0, &datagram, limit_ns) != RP_OK || number != in_order)
            break;
    }
    sender.join();
    CHECK_OK(sent);
    UNSIGNED_LONGS_EQUAL(total, in_order);

    const auto close_both = [](void* context) {
        for (rp_rds_node* each : static_cast<Ends*>(context)->nodes)
            rp_rds_node_destroy(each);
        return RP_OK;
    };
    CHECK_OK(rp_loop_call(ends.loop, close_both, &ends));
    ends.loop.finish();
}
