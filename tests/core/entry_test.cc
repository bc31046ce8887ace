// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What is peculiar to a process when a caller enters a background loop. The contract suites have the rest.
#include "os/posix/posix.h"
#include "rdmaport/cm.h"
#include "rdmaport/os.h"

#include <atomic>
#include <csignal>
#include <sys/eventfd.h>
#include <thread>
#include <unistd.h>

#include "tests/support/test_loop.h"

using namespace rp::test;

namespace {

// Runs `work` on the loop, but only if the caller has entered it.
bool run_if_entered(rp_loop* loop, const std::function<void()>& work)
{
    std::function<rp_status()> attempt = [&, caller = std::this_thread::get_id()] {
        return std::this_thread::get_id() == caller ? (work(), RP_OK) : RP_E_BUSY;
    };
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
    const auto call = [](void* context) { return (*static_cast<decltype(attempt)*>(context))(); };
    return rp_loop_call(loop, call, &attempt) == RP_OK;
}

void run_entered(rp_loop* loop, const std::function<void()>& work)
{
    for (int attempts = 0; !run_if_entered(loop, work); ++attempts)
        CHECK(attempts < 10000);
}

volatile std::sig_atomic_t signals_handled = 0;

void count_signal(int)
{
    signals_handled = signals_handled + 1;
}

} // namespace

TEST_GROUP(Entry)
{
    TestLoop loop{RP_LOOP_BACKGROUND};

    void setup() override
    {
        signals_handled = 0;
    }

    void teardown() override
    {
        loop.finish();
    }
};

TEST(Entry, ASignalWaitsUntilTheCallerHasLeft)
{
    const auto before = std::signal(SIGUSR1, count_signal);
    int handled_inside = -1;
    run_entered(loop, [&] {
        std::raise(SIGUSR1);
        handled_inside = signals_handled;
    });
    std::signal(SIGUSR1, before);
    CHECK_EQUAL(0, handled_inside);
    CHECK_EQUAL(1, signals_handled);
}

TEST(Entry, ABrokenPipeIsOnlyAnErrorAndLeavesErrnoAlone)
{
    const auto before = std::signal(SIGPIPE, count_signal);
    int ends[2], error = 0;
    CHECK_EQUAL(0, pipe(ends));
    close(ends[0]);
    do
        errno = EDOM;
    while (!run_if_entered(loop, [&] { error = write(ends[1], "x", 1) < 0 ? errno : 0; }));
    CHECK_EQUAL(EDOM, errno);
    close(ends[1]);
    std::signal(SIGPIPE, before);
    CHECK_EQUAL(EPIPE, error);
    CHECK_EQUAL(0, signals_handled);
}

TEST(Entry, ACallerCannotBeCanceledOnTheLoop)
{
    int inside = PTHREAD_CANCEL_ENABLE, afterwards = PTHREAD_CANCEL_DISABLE;
    run_entered(loop, [&] { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &inside); });
    pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &afterwards);
    CHECK_EQUAL(PTHREAD_CANCEL_DISABLE, inside);
    CHECK_EQUAL(PTHREAD_CANCEL_ENABLE, afterwards);
}

TEST(Entry, ACanceledThreadEndsOnlyAfterItsCalls)
{
    // With the cancellation pending from the start, the first point that allowed it would end the thread.
    for (const uint32_t flags : {uint32_t{RP_LOOP_BACKGROUND}, uint32_t{0}}) {
        struct Caller {
            rp_loop_options options;
            rp_loop* loop;
            rp_workqueue* queue;
            rp_timer timer;
            int successes;
        } caller{.options = {.size = sizeof(rp_loop_options), .flags = flags, .provider = "iwarp"}};
        const auto run = [](void* context) -> void* {
            auto& self = *static_cast<Caller*>(context);
            const auto start = [](rp_waiter* waiter, void* owner) {
                auto& its = *static_cast<Caller*>(owner);
                rp_timer_init(
                    &its.timer, [](void* same) { rp_waiter_finish(static_cast<rp_waiter*>(same), RP_OK); }, waiter);
                rp_timer_start(its.loop, &its.timer, 20 * RP_MILLISECOND);
            };
            pthread_cancel(pthread_self());
            self.successes += rp_loop_create(&self.options, &self.loop) == RP_OK;
            rp_loop_wake(self.loop);
            self.successes += rp_loop_await(self.loop, start, &self) == RP_OK;
            self.successes += rp_workqueue_create(self.loop, &self.queue) == RP_OK;
            rp_work work;
            rp_work_init(
                &work, [](void*) { usleep(20000); }, nullptr);
            rp_work_queue(self.queue, &work, 0);
            self.successes += rp_workqueue_flush(self.queue) == RP_OK;
            self.successes += rp_workqueue_destroy(self.queue) == RP_OK;
            self.successes += rp_loop_destroy(self.loop) == RP_OK;
            int state = PTHREAD_CANCEL_DISABLE;
            pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
            self.successes += state == PTHREAD_CANCEL_ENABLE;
            return nullptr;
        };
        pthread_t thread;
        CHECK_EQUAL(0, pthread_create(&thread, nullptr, run, &caller));
        CHECK_EQUAL(0, pthread_join(thread, nullptr));
        CHECK_EQUAL(7, caller.successes);
    }
}

TEST(Entry, AFaultReachesItsHandlerOnEveryThread)
{
    static std::atomic<int> checks;
    rp_callback* const check = [](void*) {
        sigset_t blocked;
        pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
            checks += sigismember(&blocked, fault) == 0 && sigismember(&blocked, SIGTERM) == 1;
    };
    checks = 0;
    rp_task task;
    rp_task_init(&task, check, nullptr);
    rp_loop_post(loop, &task);
    run_entered(loop, [&] { check(nullptr); });
    rp_workqueue* queue = nullptr;
    CHECK_OK(rp_workqueue_create(loop, &queue));
    rp_work work;
    rp_work_init(&work, check, nullptr);
    rp_work_queue(queue, &work, 0);
    CHECK_OK(rp_workqueue_destroy(queue));
    CHECK_EQUAL(3 * 6, checks.load());
}

TEST(Entry, AWatchThatACallerEndsGetsNoEventThatWasAlreadyFetched)
{
    static std::atomic<int> events;
    posix_watch watch{.fd = eventfd(0, EFD_CLOEXEC), .ready = [](posix_watch*, unsigned) { ++events; }};
    run_entered(loop, [&] {
        CHECK_OK(posix_watch_set(loop, &watch, POSIX_READABLE));
        eventfd_write(watch.fd, 1);
        std::this_thread::sleep_for(std::chrono::milliseconds{50}); // the loop's thread wakes, and waits for us
        posix_watch_set(loop, &watch, 0);
    });
    run_entered(loop, [] {});
    close(watch.fd);
    CHECK_EQUAL(0, events.load());
}

TEST(Entry, CallsWithTimeoutsDoNotEachWakeTheLoop)
{
    rp_timer timer;
    rp_timer_init(
        &timer, [](void*) {}, nullptr);
    const auto call = [&] {
        run_entered(loop, [&] { rp_timer_start(loop, &timer, 600 * RP_SECOND); });
        run_entered(loop, [&] { rp_timer_stop(loop, &timer); });
    };
    call();
    std::this_thread::sleep_for(std::chrono::milliseconds{50});
    const uint64_t turns = loop.counter("loop_turns");
    for (int round = 0; round < 20; ++round)
        call();
    CHECK(loop.counter("loop_turns") - turns < 5);
}

TEST(Entry, ALoopThatCapturesOrThatTheApplicationTurnsIsNotEntered)
{
    const rp_loop_options options{.size = sizeof options,
                                  .flags = RP_LOOP_BACKGROUND,
                                  .provider = "iwarp",
                                  .capture = [](void*, const void*, size_t) {}};
    rp_loop* capturing = nullptr;
    CHECK_OK(rp_loop_create(&options, &capturing));
    for (int round = 0; round < 20; ++round)
        CHECK_FALSE(run_if_entered(capturing, [] {}));
    CHECK_OK(rp_loop_destroy(capturing));

    TestLoop turned;
    bool has_run = false;
    rp_task task;
    rp_task_init(
        &task, [](void* flag) { *static_cast<bool*>(flag) = true; }, &has_run);
    rp_loop_enter(turned, &task);
    CHECK_FALSE(has_run);
    CHECK_OK(rp_loop_run(turned, 0));
    CHECK(has_run);
    turned.finish();
}

// The sanitizers watch the sleeper, which has yet to wake when its work is done.
TEST(Entry, ALoopOutlastsACallerWhoseWorkLetsItBeDestroyed)
{
    for (int round = 0; round < 50; ++round) {
        TestLoop brief{RP_LOOP_BACKGROUND};
        std::atomic<rp_waiter*> waiting = nullptr;
        const auto start = [](rp_waiter* waiter, void* slot) { *static_cast<decltype(waiting)*>(slot) = waiter; };
        rp_status result = RP_OK;
        std::thread caller{[&] { result = rp_loop_await(brief, start, &waiting); }};
        while (waiting == nullptr)
            std::this_thread::yield();
        rp_waiter_finish(waiting, RP_E_CLOSED);
        brief.finish();
        caller.join();
        CHECK_STATUS(RP_E_CLOSED, result);
    }
}

TEST(Entry, OnlyABackgroundLoopCanBeTiedToACpu)
{
    const rp_loop_options options{.size = sizeof options, .cpu = RP_TIED(0)};
    rp_loop* other = nullptr;
    CHECK_STATUS(RP_E_INVALID, rp_loop_create(&options, &other));
}

TEST(Entry, ASubmissionNeedsAnIdARequestAndACallback)
{
    rp_cm_id* id = nullptr;
    rp_cm_handler* const ignore = [](void*, const rp_cm_event*) {};
    run_entered(loop, [&] { CHECK_OK(rp_cm_create(loop, ignore, nullptr, &id)); });
    rp_wr bare{}, whole{.done = [](rp_wr*) {}};
    for (const rp_status status : {rp_submit(nullptr, &whole), rp_submit(id, nullptr), rp_submit(id, &bare)})
        CHECK_STATUS(RP_E_INVALID, status);
    run_entered(loop, [&] { rp_cm_destroy(id); });
}
