// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Resets, floods, races and restarts, between our own nodes.
#include "os/os.h"

#include "tests/rdsv3/fixture.h"

using namespace rp::test;

TEST_GROUP_BASE(Recovery, RdsTest){};

TEST(Recovery, HundredThousandEachWayWithAResetEvery100Milliseconds)
{
    auto &left = node(), &right = node();
    auto &a = open(left), &b = open(right);
    Stream there{a, b, 100000, {4, 64, 300}}, back{b, a, 100000, {4, 5000, 8, 8, 8, 8, 8}};
    uint64_t reset_at = rp_now_ns(loop) + 100 * RP_MILLISECOND;
    uint32_t resets = 0;
    loop.run_until([&] {
        // However fast the machine, traffic is under way at each of ten resets.
        there.total = back.total = std::min(100000U, 10000 * (resets + 1) - 1000);
        if (rp_now_ns(loop) >= reset_at) {
            there.total = back.total = std::min(100000U, there.total + 1000);
            there.fill();
            back.fill();
            rp_loop_run(loop, 0);
            rp_rds_reset(++resets % 2 == 0 ? left.handle : right.handle, nullptr);
            reset_at = rp_now_ns(loop) + 100 * RP_MILLISECOND;
        }
        there.step(500);
        back.step(500);
        return there.received == 100000 && back.received == 100000;
    });
    drain(a);
    drain(b);
    CHECK(!a.take().has_value() && !b.take().has_value());
    CHECK(left.only_peer().connects > 1 && loop.counter("rds_retransmitted") > 0);
}

TEST(Recovery, ResetsAtRandomTurnsLoseNothing)
{
    for (const uint32_t seed : {1, 2, 3}) {
        std::minstd_rand random{seed};
        const rp_rds_node_options options{.window = 2U << seed, .max_retry_ns = 2 * RP_MILLISECOND};
        auto &left = node(options), &right = node(options);
        const rp_rds_socket_options tight{.send_bytes = 100000, .receive_bytes = 10000, .overflow_bytes = 10000};
        auto &a = open(left, tight), &b = open(right, tight);
        Stream streams[] = {{a, b, 1500, {4, 9000, 100}}, {b, a, 1500, {4096, 4}}, {a, open(right), 1500}};
        loop.run_until([&] {
            if (random() % 40 == 0)
                rp_rds_reset(random() % 2 == 0 ? left.handle : right.handle, nullptr);
            bool is_done = true;
            for (Stream& stream : streams) {
                if (random() % 8 == 0)
                    stream.step(random() % 100);
                is_done &= stream.received == stream.total;
            }
            rp_loop_wake(loop);
            return is_done;
        });
        CHECK(left.only_peer().connects > 10);
    }
}

TEST(Recovery, FailingAllocationsLoseAndLeakNothing)
{
    static const os_env_ops* real;
    static os_env_ops failing;
    static std::minstd_rand random;
    static uint32_t failures;
    const rp_rds_node_options options{.window = 8, .max_retry_ns = 2 * RP_MILLISECOND};
    auto &left = node(options), &right = node(options);
    auto &a = open(left), &b = open(right), &neighbour = open(left);
    os_env* env = core_loop_env(loop);
    failing = *(real = env->ops);
    failing.log = [](os_env*, const char*) {};
    failing.alloc = [](os_env* self, size_t bytes, os_memory kind) {
        const bool fails = random() % 12 == 0;
        failures += fails ? 1 : 0;
        return fails ? nullptr : real->alloc(self, bytes, kind);
    };
    env->ops = &failing;

    Stream streams[] = {{a, b, 600, {4, 9000, 100}}, {b, a, 600, {4, 300}}, {a, neighbour, 600}};
    loop.run_until([&] {
        bool is_done = true;
        for (Stream& stream : streams) {
            while (stream.sent < stream.total && stream.from.send(stream.to, stream.numbered(stream.sent)) == RP_OK)
                ++stream.sent;
            if (stream.sent == stream.total) // reading earlier would refill the cache
                stream.check();
            is_done &= stream.received == stream.total;
        }
        return is_done;
    });
    env->ops = real;
    CHECK(failures > 100);
}

TEST(Recovery, SmallestWindowWithBothSidesFloodingNeverDeadlocksAndThenFallsQuiet)
{
    for (const uint32_t other_window : {RP_RDS_MIN_WINDOW + 0, RP_RDS_MIN_WINDOW + 1, RP_RDS_MAX_WINDOW + 0}) {
        // With no timeout to rescue it, a deadlock fails the test.
        auto& left = node({.window = RP_RDS_MIN_WINDOW, .timeout_ns = 1000 * RP_SECOND});
        auto& right = node({.window = other_window, .timeout_ns = 1000 * RP_SECOND});
        auto &a = open(left, {.receive_bytes = 20000}), &b = open(right, {.receive_bytes = 20000});
        Stream there{a, b, 1000, {4, 20000, 4096}}, back{b, a, 1000, {12289, 4, 4}};
        loop.run_until([&] {
            const bool is_there = there.step();
            return back.step() && is_there;
        });
        drain(a);
        drain(b);
        UNSIGNED_LONGS_EQUAL(1, left.only_peer().connects);
        loop.run_until([&] {
            const uint64_t sends = loop.counter("wr_sends");
            settle();
            return loop.counter("wr_sends") == sends;
        });
    }
    CHECK(loop.counter("rds_credit_stalls") > 0);
}

TEST(Recovery, CrossedConnectsSettleOnOneConnection)
{
    for (int head_start = 0; head_start < 24; ++head_start) {
        auto &left = node({.window = 8}), &right = node({.window = 8});
        auto &a = open(left), &b = open(right);
        CHECK_OK(a.send(b, text("there")));
        for (int turn = 0; turn < head_start / 3; ++turn)
            rp_loop_run(loop, 0);
        CHECK_OK(b.send(a, text("back")));
        expect(b, text("there"));
        expect(a, text("back"));
        drain(a);
        drain(b);
        CHECK(left.only_peer().connects == 1 && right.only_peer().connects == 1);
        left.destroy();
        right.destroy();
    }
    CHECK(loop.counter("rds_crossed_connects") > 0);
}

TEST(Recovery, ClosedPortIsReportedAndTriedUntilItOpens)
{
    const rp_addr later = vacant_address();
    auto& near = node({.max_retry_ns = 20 * RP_MILLISECOND});
    CHECK_OK(open(near).send(port_at(later, 9), text("patient")));
    loop.run_until([&] { return near.reports.size() >= 3; });
    LONGS_EQUAL(RP_RDS_DOWN, near.reports[0].state);
    CHECK_STATUS(RP_E_REFUSED, near.reports[0].error);
    STRCMP_EQUAL("iwarp", near.reports[0].provider);
    expect(open(node({.local = later}), {.port = 9}), text("patient"));
    CHECK(near.reports.back().state == RP_RDS_UP && near.reports.back().error == RP_OK);
}

TEST(Recovery, GivingUpFreesTheSendBufferAndStopsDialing)
{
    auto& a = open(node({.max_retry_ns = RP_MILLISECOND, .give_up_ns = 20 * RP_MILLISECOND}));
    CHECK_OK(a.send(port_at(vacant_address(), 9), text("in vain")));
    CHECK_STATUS(RP_E_UNREACHABLE, rp_rds_drain_wait(a.handle, RP_FOREVER));
    CHECK_OK(rp_rds_drain_wait(a.handle, RP_FOREVER));
    CHECK((a.events & RP_RDS_ABANDONED) != 0);
    LONGS_EQUAL(1, log.count("raise give_up_ns"));
    UNSIGNED_LONGS_EQUAL(1, a.info().abandoned);
    const uint64_t attempts = loop.counter("rds_attempts");
    settle();
    UNSIGNED_LONGS_EQUAL(attempts, loop.counter("rds_attempts"));
}

TEST(Recovery, RestartedPeerGetsWhatWasUnacknowledgedAndIsHeardAtOnce)
{
    auto &near = node({.max_retry_ns = 10 * RP_MILLISECOND}), &far = node();
    auto &a = open(near), &old = open(far, {.port = 9});
    for (int count = 0; count < 5; ++count) {
        exchange(a, old);
        exchange(old, a);
    }
    drain(a);
    CHECK_OK(a.send(old, text("unacknowledged")));
    far.destroy();
    loop.run_until([&] { return near.reports.back().state == RP_RDS_DOWN; });

    auto& reborn = node({.local = far.addr});
    auto& b = open(reborn, {.port = 9});
    CHECK_OK(b.send(a, text("new life")));
    // Its first datagram is cut off, and so comes flagged. With a number from 1 it would pass for a duplicate.
    loop.run_until([&] { return reborn.only_peer().unacknowledged == 1; });
    rp_rds_reset(near.handle, &far.addr);
    expect(a, text("new life"));
    expect(b, text("unacknowledged"));
    exchange(a, b);
    exchange(b, a);
}

TEST(Recovery, CongestionDoesNotOutliveTheConnection)
{
    auto& near = node();
    auto &a = open(near), &b = open(node(), {.receive_bytes = 1});
    CHECK_OK(a.send(b, text("one")));
    drain(a);
    CHECK_STATUS(RP_E_CONGESTED, a.send(b, {}));
    rp_rds_reset(near.handle, nullptr);
    loop.run_until([&] { return (a.events & RP_RDS_UNCONGESTED) != 0; });
    CHECK_OK(a.send(b, text("two")));
    expect(b, text("one"));
    expect(b, text("two"));
}

TEST(Recovery, IdlePeersMakeRoomAndBusyOnesAreKept)
{
    auto& server = node({.max_peers = 2});
    auto& b = open(server);
    auto& resident = open(node());
    exchange(resident, b);
    for (int visit = 0; visit < 5; ++visit) {
        auto& visitor = node({.max_retry_ns = 10 * RP_MILLISECOND});
        exchange(open(visitor), b);
        CHECK_STATUS(RP_E_NO_RESOURCES, b.send(port_at(address("127.0.0.1:9"), 9), {}));
        visitor.destroy();
    }
    exchange(b, resident);
    UNSIGNED_LONGS_EQUAL(2, server.peers().size());
    UNSIGNED_LONGS_EQUAL(1, std::next(nodes.begin())->only_peer().connects);
}
