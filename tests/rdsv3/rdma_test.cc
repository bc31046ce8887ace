// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Regions and transfers, between our own nodes.
#include "tests/rdsv3/fixture.h"

using namespace rp::test;

namespace {

struct RdmaTest : RdsTest {
    TestSocket* owner = nullptr;
    TestSocket* user = nullptr;
    Payload memory = random_bytes(300000, 1);
    Payload local = random_bytes(200000, 2);
    Outcome released;
    Outcome moved;
    rp_rds_region* region = nullptr;

    void setup() override
    {
        owner = &open(node());
        user = &open(node());
    }

    // Not page-aligned.
    uint8_t* offered() { return memory.data() + 77; }

    rp_status offer(uint32_t flags, const TestSocket& to)
    {
        const rp_rds_region_options options{sizeof options, flags, offered(), 250000, Outcome::record, &released};
        if (region == nullptr)
            CHECK_OK(rp_rds_region_create(owner->handle, &options, &region));
        rp_rds_message message = to.message({});
        message.region = region;
        return rp_rds_send(owner->handle, &message);
    }

    uint64_t cookie_for(uint32_t flags)
    {
        CHECK_OK(offer(flags, *user));
        const uint64_t cookie = receive(*user).cookie;
        CHECK(cookie != 0);
        return cookie;
    }

    rp_status transfer(uint32_t flags, uint64_t cookie, uint64_t offset = 1000, rp_rds_region* also = nullptr)
    {
        moved = {};
        const rp_rds_transfer request{sizeof request, flags,        cookie,          offset,
                                      local.data(),   local.size(), Outcome::record, &moved};
        const Payload note = text("done");
        rp_rds_message message = owner->message(note);
        message.transfer = &request;
        message.region = also;
        return rp_rds_send(user->handle, &message);
    }

    bool is_copied() { return std::equal(local.begin(), local.end(), offered() + 1000); }

    void expect_refusal(uint32_t flags, uint64_t cookie, uint64_t offset = 1000)
    {
        const Payload before = memory;
        CHECK_OK(transfer(flags, cookie, offset));
        expect(moved, RP_E_REMOTE_ACCESS);
        CHECK(memory == before && !is_copied());
        exchange(*user, *owner, text("its datagram was not sent again"));
    }
};

} // namespace

TEST_GROUP_BASE(Rdma, RdmaTest){};

TEST(Rdma, WriteLandsBeforeItsDatagramAndUseOnceRevokes)
{
    const uint64_t cookie = cookie_for(RP_RDS_WRITE | RP_RDS_USE_ONCE);
    CHECK_OK(transfer(RP_RDS_WRITE, cookie));
    expect(*owner, text("done"));
    CHECK(is_copied());
    expect(moved, RP_OK);
    expect(released, RP_OK);
    local = random_bytes(local.size(), 3);
    expect_refusal(RP_RDS_WRITE, cookie);
}

TEST(Rdma, FencedReadEndsBeforeItsDatagram)
{
    CHECK_OK(transfer(RP_RDS_READ | RP_RDS_FENCE, cookie_for(RP_RDS_READ | RP_RDS_USE_ONCE)));
    expect(*owner, text("done"));
    CHECK(is_copied());
    expect(moved, RP_OK);
    expect(released, RP_OK);
}

TEST(Rdma, RegionServesUntilReleasedUnderOneCookie)
{
    const uint64_t cookie = cookie_for(RP_RDS_READ | RP_RDS_WRITE);
    for (const uint32_t direction : {RP_RDS_WRITE, RP_RDS_READ, RP_RDS_WRITE}) {
        local = random_bytes(local.size(), local[0]);
        CHECK_OK(transfer(direction, cookie));
        expect(moved, RP_OK);
        expect(*owner, text("done"));
        CHECK(is_copied());
    }
    CHECK(cookie_for(0) == cookie);
    CHECK_STATUS(RP_E_INVALID, offer(0, open(node())));
    LONGS_EQUAL(0, released.calls);
    rp_rds_region_release(region);
    CHECK_STATUS(RP_E_CLOSED, offer(0, *user));
    expect(released, RP_OK);
    local = random_bytes(local.size(), 999);
    expect_refusal(RP_RDS_READ | RP_RDS_FENCE, cookie);
}

TEST(Rdma, ReadOnlyRegionRefusesAWrite)
{
    expect_refusal(RP_RDS_WRITE, cookie_for(RP_RDS_READ));
    expect(released, RP_E_CONNECTION_LOST);
}

TEST(Rdma, AtomicNeedsItsOwnRight)
{
    const uint64_t cookie = cookie_for(RP_RDS_READ | RP_RDS_WRITE);
    local.resize(sizeof(uint64_t));
    expect_refusal(RP_RDS_COMPARE_SWAP | RP_RDS_FENCE, cookie, 8 - (cookie >> 32) % 8);
}

TEST(Rdma, ReadPastTheEndIsRefused)
{
    expect_refusal(RP_RDS_READ | RP_RDS_FENCE, cookie_for(RP_RDS_READ), 50001);
}

TEST(Rdma, OneDatagramCarriesBothATransferAndACookie)
{
    Outcome ended;
    uint8_t reply[100];
    const rp_rds_region_options options{sizeof options, RP_RDS_WRITE, reply, sizeof reply, Outcome::record, &ended};
    rp_rds_region* second = nullptr;
    CHECK_OK(rp_rds_region_create(user->handle, &options, &second));
    CHECK_OK(transfer(RP_RDS_WRITE, cookie_for(RP_RDS_WRITE | RP_RDS_USE_ONCE), 1000, second));
    CHECK(receive(*owner).cookie != 0);
    expect(released, RP_OK);
    user->close();
    expect(ended, RP_E_CANCELED);
}

TEST(Rdma, ResetDropsTransferAndCookie)
{
    CHECK_OK(transfer(RP_RDS_WRITE, cookie_for(RP_RDS_WRITE)));
    CHECK_OK(user->send(*owner, text("plain")));
    loop.run_until([&] { return nodes.back().only_peer().unacknowledged != 0; });
    rp_rds_reset(nodes.front().handle, nullptr);
    expect(moved, RP_E_CONNECTION_LOST);
    expect(released, RP_E_CONNECTION_LOST);
    expect(*owner, text("plain"));
}

TEST(Rdma, CancelledBeforeLeavingTouchesNothing)
{
    CHECK_OK(transfer(RP_RDS_WRITE, cookie_for(RP_RDS_WRITE)));
    rp_rds_cancel(user->handle, nullptr, 0);
    expect(moved, RP_E_CANCELED);
    CHECK_OK(offer(0, *user));
    rp_rds_region_release(region);
    expect(released, RP_OK);
    exchange(*owner, *user);
    CHECK_FALSE(is_copied());
}

TEST(Rdma, BurstWhoseLastDatagramNeverLeavesIsStillAcknowledged)
{
    TestNode& patient = node({.timeout_ns = 1000 * RP_SECOND});
    owner = &open(patient);
    exchange(*owner, *user);
    drain(*owner);
    settle();
    CHECK_OK(owner->send(*user, text("plain")));
    CHECK_OK(offer(RP_RDS_READ, *user));
    rp_rds_region_release(region);
    drain(*owner);
}

TEST(Rdma, DestroyAtEveryStepReportsEachOnce)
{
    for (int turns = 0; turns < 12; ++turns) {
        region = nullptr;
        released = {};
        exchange(*owner, *user);
        CHECK_OK(offer(RP_RDS_READ, *user));
        const bool does_transfer = turns % 2 == 0;
        if (does_transfer)
            CHECK_OK(transfer(RP_RDS_READ | RP_RDS_FENCE, receive(*user).cookie));
        for (int turn = 0; turn < turns / 2; ++turn)
            rp_loop_run(loop, 0);
        for (TestNode& each : nodes)
            each.destroy();
        expect(released, RP_E_CANCELED);
        loop.run_until([&] { return !does_transfer || moved.calls == 1; });
        setup();
    }
}

TEST(Rdma, IsRefusedWithinOneNodeAndWithBadArguments)
{
    user = &open(nodes.front());
    CHECK_OK(offer(RP_RDS_READ, *user));
    expect(released, RP_E_UNSUPPORTED);
    CHECK_OK(transfer(RP_RDS_READ, 1));
    expect(moved, RP_E_UNSUPPORTED);
    CHECK_STATUS(RP_E_INVALID, transfer(RP_RDS_READ | RP_RDS_WRITE, 1));
    CHECK_STATUS(RP_E_INVALID, transfer(RP_RDS_READ, 0));
    local.resize(RP_RDS_MAX_RDMA_BYTES + 1);
    CHECK_STATUS(RP_E_TOO_BIG, transfer(RP_RDS_READ, 1));
    CHECK_FALSE(user->take().has_value());
}
