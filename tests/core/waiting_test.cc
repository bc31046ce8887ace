// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a loop does between turns, on a clock of the test's own.
#include "os/posix/poller.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "tests/support/test_loop.h"

namespace {

// Stands in for a loop's clock and its ways to wait. A look takes 1 us, and a sleep 40.
class PlayedSystem : os_env_ops {
public:
    explicit PlayedSystem(rp_loop* loop) : os_env_ops{*core_loop_env(loop)->ops}, env_{core_loop_env(loop)}
    {
        now_ns = [](os_env* env) { return of(env).clock_ns; };
        wake = [](os_env* env) { ++of(env).wakes; };
        wait = [](os_env* env, uint64_t) {
            ++of(env).sleeps;
            of(env).clock_ns += 40'000;
        };
        look = [](os_env* env, uint64_t, bool) {
            PlayedSystem& self = of(env);
            self.clock_ns += 1000;
            return self.on_look();
        };
        real_ = std::exchange(env_->ops, static_cast<os_env_ops*>(this));
    }
    ~PlayedSystem() { env_->ops = real_; }

    uint64_t clock_ns = rp_clock_ns();
    uint32_t sleeps = 0;
    uint32_t wakes = 0;
    std::function<bool()> on_look = [looks = 0]() mutable { return ++looks % 10 == 0; };

private:
    static PlayedSystem& of(os_env* env) { return *static_cast<PlayedSystem*>(const_cast<os_env_ops*>(env->ops)); }

    os_env* env_;
    const os_env_ops* real_;
};

void wait_often(rp_loop* loop, int count)
{
    for (; count != 0; --count)
        CHECK_OK(rp_loop_run(loop, RP_FOREVER));
}

} // namespace

TEST_GROUP(Waiting){};

TEST(Waiting, ALoopSpinsUnlessItIsToldNotToOrHasGivenOutItsDescriptor)
{
    for (const auto& [flags, shares, sleeps] :
         {std::tuple{0, false, 4U}, {RP_LOOP_NEVER_SPIN, false, 100U}, {0, true, 100U}}) {
        rp::test::TestLoop loop(flags);
        if (shares)
            CHECK(rp_loop_descriptor(loop) >= 0);
        {
            PlayedSystem system{loop};
            wait_often(loop, 100);
            CHECK_EQUAL(sleeps, system.sleeps);
            CHECK_EQUAL(100 - sleeps, loop.counter("loop_spins"));
        }
        loop.finish();
    }
}

TEST(Waiting, ASpinEndsWithATaskATimerOrItsLimit)
{
    rp::test::TestLoop loop;
    {
        PlayedSystem system{loop};
        wait_often(loop, 100);
        int runs = 0;
        const auto run = [](void* count) { ++*static_cast<int*>(count); };
        const auto time_a_wait = [&] {
            const uint64_t began_ns = system.clock_ns;
            wait_often(loop, 1);
            return system.clock_ns - began_ns;
        };

        rp_task task;
        rp_task_init(&task, run, &runs);
        system.on_look = [&] { return rp_loop_post(loop, &task), false; };
        CHECK_EQUAL(1000, time_a_wait());
        CHECK_EQUAL(1, runs);
        CHECK_EQUAL(0, system.wakes);

        system.on_look = [] { return false; };
        rp_timer timer;
        rp_timer_init(&timer, run, &runs);
        rp_timer_start(loop, &timer, 30'000);
        CHECK_EQUAL(30'000, time_a_wait());
        CHECK_EQUAL(2, runs);

        wait_often(loop, 3);
        const uint32_t sleeps = system.sleeps;
        CHECK_EQUAL(200'000, time_a_wait());
        CHECK_EQUAL(sleeps, system.sleeps); // the caller gets a turn first
        wait_often(loop, 1);
        CHECK_EQUAL(sleeps + 1, system.sleeps);
    }
    loop.finish();
}

TEST(Waiting, QuietDescriptorsAreAskedEvery50UsWhileThereAreQueuesToPoll)
{
    posix_poller poller{.epoll = epoll_create1(EPOLL_CLOEXEC)};
    posix_watch watch{.fd = eventfd(0, EFD_CLOEXEC), .ready = [](posix_watch* ready, unsigned) {
                          eventfd_t count = 0;
                          eventfd_read(ready->fd, &count);
                      }};
    CHECK_OK(posix_poller_set(&poller, &watch, POSIX_READABLE));
    uint64_t now_ns = RP_SECOND;
    const auto time_to_notice = [&](uint64_t quiet_ns, bool polls_queues) {
        CHECK_FALSE(posix_poller_look(&poller, now_ns += quiet_ns, polls_queues));
        eventfd_write(watch.fd, 1);
        const uint64_t began_ns = now_ns;
        while (!posix_poller_look(&poller, now_ns, polls_queues))
            now_ns += 1000;
        return now_ns - began_ns;
    };
    CHECK_EQUAL(50'000, time_to_notice(RP_SECOND, true));
    CHECK_EQUAL(2000, time_to_notice(16'000, true)); // it has been busy lately
    CHECK_EQUAL(0, time_to_notice(RP_SECOND, false));
    close(watch.fd);
    close(poller.epoll);
}
