// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Once the pools have grown, traffic asks the system for no memory, in shared code or in the provider.
#include "bench/echoes.h"

#include <CppUTest/TestHarness.h>

namespace {

// Where TCP cuts the stream decides when a pool reaches its peak, so the first rounds may still grow one.
// An allocation for each message, or for every few, would show in all of them.
void check_settles(const rp::load::Shape& shape, uint64_t echoes_per_round)
{
    const auto echoes = rp::load::Echoes::make(shape);
    echoes->run(1);
    CHECK_TEXT(echoes->usage().allocations != 0, "the meter sees nothing");
    for (int round = 0; round < 20; ++round) {
        const uint64_t before = echoes->usage().allocations;
        echoes->run(echoes_per_round);
        if (echoes->usage().allocations == before)
            return;
    }
    FAIL("every round allocated");
}

} // namespace

TEST_GROUP(NoAllocation){};

TEST(NoAllocation, RpcNull)
{
    check_settles({"rpc"}, 1000);
}

TEST(NoAllocation, RpcInlineWithManyInFlight)
{
    check_settles({"rpc", 64, 64}, 5000);
}

TEST(NoAllocation, RpcWithChunks)
{
    check_settles({"rpc", 100'000, 4}, 100);
}

TEST(NoAllocation, RdsSmallOverManySockets)
{
    check_settles({"rds", 64, 256, 10}, 5000);
}

TEST(NoAllocation, RdsInFragments)
{
    check_settles({"rds", 100'000, 4}, 100);
}

TEST(NoAllocation, NineP)
{
    check_settles({"9p", 1000, 8}, 1000);
}

TEST(NoAllocation, BlockCommandsOnSixteenPages)
{
    check_settles({"block", 16 * 4096, 32}, 500);
}
