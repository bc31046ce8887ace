// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The policy on spinning, under traffic that is played on a clock of the test's own.
#include "core/loop/spin_policy.h"

#include <CppUTest/TestHarness.h>

namespace {

constexpr uint64_t us = 1000, ms = 1000 * us;

// How one kind of traffic looks from a loop.
struct Traffic {
    uint64_t spinning_ns;      // until work comes, if the loop spins
    uint64_t sleeping_ns;      // until it has woken for that work, if it sleeps
    uint64_t busy_ns = 2 * us; // between two waits
    uint64_t slice_ns = 0;     // not 0: after spinning for this long without a sleep, it loses its CPU for as long
};

constexpr Traffic back_to_back{10 * us, 40 * us};
constexpr Traffic on_one_cpu{UINT64_MAX, 10 * us};

struct Tally {
    uint64_t waits = 0;
    uint64_t sleeps = 0;
    uint64_t spun_ns = 0;
};

class PlayedLoop {
public:
    Tally play(const Traffic& traffic, uint64_t length_ns)
    {
        Tally tally;
        for (const uint64_t end_ns = now_ns_ + length_ns; now_ns_ < end_ns; ++tally.waits) {
            while (!wait(traffic, tally)) {
            }
            now_ns_ += traffic.busy_ns;
        }
        return tally;
    }

private:
    // False after a spin in vain.
    bool wait(const Traffic& traffic, Tally& tally)
    {
        const uint64_t limit_ns = policy_.begin_wait(now_ns_);
        if (limit_ns == 0) {
            ++tally.sleeps;
            running_ns_ = 0;
            policy_.end_sleep(now_ns_ += traffic.sleeping_ns);
            return true;
        }
        bool finds_work = traffic.spinning_ns <= limit_ns;
        const uint64_t spin_ns = finds_work ? traffic.spinning_ns : limit_ns;
        tally.spun_ns += spin_ns;
        now_ns_ += spin_ns;
        if (traffic.slice_ns != 0 && (running_ns_ += spin_ns) >= traffic.slice_ns) {
            now_ns_ += traffic.slice_ns;
            finds_work = false;
        }
        policy_.end_spin(now_ns_, finds_work);
        return finds_work;
    }

    rp::SpinPolicy policy_;
    uint64_t now_ns_ = 5000 * ms;
    uint64_t running_ns_ = 0;
};

} // namespace

TEST_GROUP(SpinPolicy)
{
    PlayedLoop loop;
};

TEST(SpinPolicy, CallsBackToBackSleepOnlyAtFirst)
{
    CHECK_EQUAL(4, loop.play(back_to_back, 100 * ms).sleeps);
}

TEST(SpinPolicy, ItOutwaitsAPeerThatIsSlowToWake)
{
    CHECK_EQUAL(4, loop.play({80 * us, 140 * us}, 100 * ms).sleeps);
}

TEST(SpinPolicy, AThousandCallsASecondNeverMakeEitherEndSpin)
{
    CHECK_EQUAL(0, loop.play({1 * ms, 1 * ms}, 1000 * ms).spun_ns);
    CHECK_EQUAL(0, loop.play({10 * us, 40 * us, 1 * ms}, 1000 * ms).spun_ns); // the client pauses outside its loop
}

TEST(SpinPolicy, MessagesOnABeatAreNotWorthSpinningFor)
{
    CHECK(loop.play({100 * us, 100 * us}, 1000 * ms).spun_ns < 5 * ms);
}

TEST(SpinPolicy, ASilenceCostsOneSpinAndTheNextBurstSpinsAgain)
{
    for (int burst = 0; burst < 20; ++burst) {
        CHECK(loop.play(back_to_back, 1 * ms).sleeps <= 4);
        CHECK_EQUAL(rp::SpinPolicy::max_spin_ns, loop.play({20 * ms, 20 * ms}, 100 * ms).spun_ns);
    }
}

TEST(SpinPolicy, APeerOnTheSameCpuLosesAThousandthOfItsTime)
{
    loop.play(back_to_back, 100 * ms);
    CHECK(loop.play(on_one_cpu, 1000 * ms).spun_ns < 3 * ms);
    CHECK(loop.play(on_one_cpu, 10'000 * ms).spun_ns < 10 * ms);
}

TEST(SpinPolicy, WorkThatWasAlreadyThereEarnsNothing)
{
    uint64_t spun_ns = 0;
    for (int round = 0; round < 1000; ++round) {
        spun_ns += loop.play({0, 1 * us, 10 * us}, 500 * us).spun_ns; // the peer preempts us to answer
        spun_ns += loop.play(on_one_cpu, 500 * us).spun_ns;
    }
    CHECK(spun_ns < 5 * ms);
}

TEST(SpinPolicy, ItGivesWayToOtherRunnableThreads)
{
    Traffic crowded = back_to_back;
    crowded.slice_ns = 3 * ms;
    CHECK(loop.play(crowded, 5000 * ms).spun_ns < 100 * ms);
}

TEST(SpinPolicy, ItResumesOnceTheCpuIsFreeAndForgivesAHiccup)
{
    loop.play(on_one_cpu, 5000 * ms);
    loop.play(back_to_back, 260 * ms);
    CHECK_EQUAL(0, loop.play(back_to_back, 100 * ms).sleeps);

    Traffic preempted = back_to_back;
    preempted.slice_ns = 3 * ms;
    CHECK(loop.play(preempted, 7 * ms).sleeps != 0);
    loop.play(back_to_back, 2 * ms);
    CHECK_EQUAL(0, loop.play(back_to_back, 100 * ms).sleeps);
}
