// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Loops that the application turns. The OS contract suite covers background loops.
#include "os/os.h"

#include <atomic>
#include <poll.h>
#include <string>
#include <thread>

#include "tests/support/test_loop.h"

using namespace rp::test;

namespace {

// A task and a timer that run one closure.
struct Action {
    explicit Action(std::function<void()> what) : run{std::move(what)}
    {
        rp_callback* call = [](void* self) { static_cast<Action*>(self)->run(); };
        rp_task_init(&task, call, this);
        rp_timer_init(&timer, call, this);
    }

    std::function<void()> run;
    rp_task task;
    rp_timer timer;
};

bool is_readable(int descriptor, int timeout_ms)
{
    pollfd wanted{descriptor, POLLIN, 0};
    return poll(&wanted, 1, timeout_ms) == 1;
}

rp_status give_again(void*)
{
    return RP_E_AGAIN;
}

} // namespace

TEST_GROUP(Loop)
{
    TestLoop loop;
    std::string log;

    void teardown() override
    {
        loop.finish();
    }
};

TEST(Loop, TasksRunInOrderOnceAndCanBeWithdrawn)
{
    Action a{[&] { log += "a"; }};
    Action b{[&] { log += "b"; }};
    Action c{[&] { log += "c"; }};
    for (Action* action : {&a, &b, &a, &c})
        rp_loop_post(loop, &action->task);
    rp_task_cancel(loop, &b.task);
    rp_loop_post(loop, &b.task);
    STRCMP_EQUAL("", log.c_str());
    CHECK_OK(rp_loop_run(loop, RP_FOREVER));
    STRCMP_EQUAL("acb", log.c_str());
}

TEST(Loop, ATaskThatRepostsItselfStarvesNoTimer)
{
    Action busy{[&] { rp_loop_post(loop, &busy.task); }};
    Action due{[&] { log = "fired"; }};
    rp_loop_post(loop, &busy.task);
    rp_timer_start(loop, &due.timer, RP_MILLISECOND);
    loop.run_until([&] { return log == "fired"; });
    rp_task_cancel(loop, &busy.task);
}

TEST(Loop, TimersFireInOrderOfDeadlineAndNeverEarly)
{
    const uint64_t start = rp_now_ns(loop);
    Action last{[&] { log += rp_now_ns(loop) - start >= 3 * RP_MILLISECOND ? "last" : "early"; }};
    Action first{[&] { log += "first "; }};
    Action stopped{[&] { log += "stopped "; }};
    Action never{[&] { log += "never "; }};
    rp_timer_start(loop, &last.timer, 0);
    rp_timer_start(loop, &first.timer, RP_MILLISECOND);
    rp_timer_start(loop, &stopped.timer, 0);
    rp_timer_start(loop, &never.timer, RP_FOREVER);
    rp_timer_start(loop, &last.timer, 3 * RP_MILLISECOND);
    rp_timer_stop(loop, &stopped.timer);
    while (!log.ends_with("last") && !log.ends_with("early"))
        rp_loop_run(loop, RP_FOREVER);
    STRCMP_EQUAL("first last", log.c_str());
    rp_timer_stop(loop, &never.timer);
}

TEST(Loop, TheDescriptorIsReadableExactlyWhenThereIsWork)
{
    const int descriptor = rp_loop_descriptor(loop);
    Action action{[&] { log += "x"; }};
    CHECK_FALSE(is_readable(descriptor, 0));

    rp_loop_post(loop, &action.task);
    CHECK(is_readable(descriptor, 0));
    rp_loop_run(loop, 0);
    CHECK_FALSE(is_readable(descriptor, 0));

    rp_timer_start(loop, &action.timer, 2 * RP_MILLISECOND);
    while (log != "xx") {
        CHECK(is_readable(descriptor, 60000));
        rp_loop_run(loop, 0);
    }
    CHECK(loop.counter("loop_turns") <= 4);
}

TEST(Loop, NoPostFromAnotherThreadIsLost)
{
    constexpr unsigned rounds = 2000;
    unsigned served = 0;
    const auto call_often = [&] {
        const auto serve = [](void* count) { return ++*static_cast<unsigned*>(count), RP_OK; };
        for (unsigned round = 0; round < rounds; ++round)
            rp_loop_call(loop, serve, &served);
    };
    const std::jthread one{call_often};
    const std::jthread two{call_often};
    while (served < 2 * rounds)
        rp_loop_run(loop, RP_FOREVER);
    CHECK_EQUAL(2 * rounds, served);
}

TEST(Loop, BlockingCallsTurnTheLoopButAreRefusedInsideIt)
{
    CHECK_STATUS(RP_E_AGAIN, rp_loop_call(loop, give_again, nullptr));
    Action inside{[&] {
        for (rp_status status : {rp_loop_call(loop, give_again, nullptr), rp_loop_run(loop, 0), rp_loop_destroy(loop)})
            log += rp_status_name(status) + std::string{" "};
    }};
    rp_loop_post(loop, &inside.task);
    rp_loop_run(loop, 0);
    STRCMP_EQUAL("context context context ", log.c_str());
}

TEST(Loop, ALeakKeepsTheLoopAliveAndWorking)
{
    void* block = rp_alloc(loop, 10);
    CHECK_STATUS(RP_E_BUSY, rp_loop_destroy(loop));
    CHECK_STATUS(RP_E_AGAIN, rp_loop_call(loop, give_again, nullptr));
    rp_free(loop, block, 10);
}

TEST(Loop, ExplainsOnlyTheFailureThatWasNoted)
{
    char text[RP_EXPLANATION_BYTES];
    rp_loop_note(loop, RP_E_NO_MEMORY, "wanted 5 bytes");
    STRCMP_EQUAL("out of memory: wanted 5 bytes", rp_loop_explain(loop, RP_E_NO_MEMORY, text));
    STRCMP_EQUAL("canceled", rp_loop_explain(loop, RP_E_CANCELED, text));
    rp_loop_note(loop, RP_E_CANCELED, std::string(1000, 'x').c_str());
    CHECK_EQUAL(sizeof text - 1, std::string_view{rp_loop_explain(loop, RP_E_CANCELED, text)}.size());
}

TEST(Loop, AnUnknownProviderIsNamedAsTheCause)
{
    const rp_loop_options options{.size = sizeof options, .provider = "carrier pigeon"};
    rp_loop* other = nullptr;
    CHECK_STATUS(RP_E_NO_PROVIDER, rp_loop_create(&options, &other));
}

TEST(Loop, EachOfManySleepersGetsItsOwnResult)
{
    struct Crowd {
        std::vector<std::pair<rp_waiter*, rp_status>> asleep;
        rp_status results[8]{};
    } crowd;
    struct Sleeper {
        Crowd& crowd;
        rp_status wanted;
    };
    // The second time round, they sleep where the first ones did.
    for (int round = 0; round < 2; ++round) {
        std::vector<std::jthread> threads;
        threads.reserve(8);
        for (int index = 0; index < 8; ++index) {
            threads.emplace_back([&, index] {
                Sleeper sleeper{crowd, static_cast<rp_status>(index + round)};
                const auto start = [](rp_waiter* waiter, void* context) {
                    auto& self = *static_cast<Sleeper*>(context);
                    self.crowd.asleep.emplace_back(waiter, self.wanted);
                };
                crowd.results[index] = rp_loop_await(loop, start, &sleeper);
            });
        }
        loop.run_until([&] { return crowd.asleep.size() == 8; });
        for (; !crowd.asleep.empty(); crowd.asleep.pop_back())
            rp_waiter_finish(crowd.asleep.back().first, crowd.asleep.back().second);
        threads.clear();
        for (int index = 0; index < 8; ++index)
            LONGS_EQUAL(index + round, crowd.results[index]);
    }
}
