// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which thread may use a loop, and what the others are told.
#include "rdmaport/datagram.h"
#include "rdmaport/os.h"

#include <atomic>
#include <optional>
#include <semaphore>
#include <string>
#include <thread>

#include "tests/support/loop_log.h"
#include "tests/support/test_loop.h"

using namespace rp::test;

namespace {

void ignore_cm_event(void*, const rp_cm_event*)
{
}

rp_status use(rp_loop* loop)
{
    rp_cm_id* id = nullptr;
    const rp_status status = rp_cm_create(loop, ignore_cm_event, nullptr, &id);
    rp_cm_destroy(id);
    return status;
}

rp_status count_run(void* runs)
{
    ++*static_cast<int*>(runs);
    return RP_OK;
}

rp_status on_another_thread(const std::function<rp_status()>& call)
{
    rp_status status = RP_E_AGAIN;
    std::thread{[&] { status = call(); }}.join();
    return status;
}

} // namespace

TEST_GROUP(Context)
{
    TestLoop loop;
    LoopLog log{loop};

    void teardown() override
    {
        loop.finish();
    }
};

TEST(Context, EveryCallOfTheLoopIsRefusedElsewhereAndChangesNothing)
{
    const rp_addr peer = address("127.0.0.1:7");
    rp_cm_id* id = nullptr;
    CHECK_OK(rp_cm_create(loop, ignore_cm_event, nullptr, &id));
    CHECK_OK(rp_cm_resolve_addr(id, &peer, 0));
    loop.run_until([&] { return rp_cm_device(id) != nullptr; });
    rp_device* device = rp_cm_device(id);
    const rp_buffer* buffer = nullptr;
    CHECK_OK(rp_buffer_get(device, 1, &buffer));
    bool fired = false;
    rp_timer timer;
    rp_timer_init(
        &timer, [](void* flag) { *static_cast<bool*>(flag) = true; }, &fired);

    std::string statuses;
    std::thread{[&] {
        rp_cm_id* made = nullptr;
        rp_wr wr{};
        rp_cm_info info{.size = sizeof info};
        rp_cm_path path{.size = sizeof path};
        rp_device_info listed{.size = sizeof listed};
        rp_mem* mem = nullptr;
        rp_srq* srq = nullptr;
        const rp_buffer* lent = nullptr;
        for (const rp_status status : {rp_post(id, &wr),
                                       use(loop),
                                       rp_cm_create_datagram(loop, ignore_cm_event, nullptr, &made),
                                       rp_cm_set_type_of_service(id, 0),
                                       rp_cm_bind(id, &peer),
                                       rp_cm_listen(id, 0),
                                       rp_cm_resolve_addr(id, &peer, 0),
                                       rp_cm_resolve_route(id, 0),
                                       rp_cm_connect(id, nullptr),
                                       rp_cm_accept(id, nullptr),
                                       rp_cm_reject(id, nullptr, 0),
                                       rp_cm_open(id, nullptr),
                                       rp_cm_join(id, &peer),
                                       rp_cm_leave(id, &peer),
                                       rp_cm_hand_over(id, loop, ignore_cm_event, nullptr),
                                       rp_cm_query(id, &info),
                                       rp_cm_query_path(id, 0, &path),
                                       rp_device_list(loop, 0, &listed),
                                       rp_buffer_get(device, 1, &lent),
                                       rp_mem_map(device, &wr, sizeof wr, RP_MEM_SINK, &mem),
                                       rp_srq_create(device, 1, &srq)})
            statuses += status == RP_E_CONTEXT ? "." : rp_status_name(status);
        statuses += rp_cm_device(id) == nullptr && rp_loop_descriptor(loop) == -1 ? "" : "answered";
        rp_timer_start(loop, &timer, 0);
        rp_buffer_put(buffer);
        rp_cm_disconnect(id);
        rp_cm_destroy(id);
    }}.join();

    CHECK_EQUAL(std::string(21, '.'), statuses);
    for (const std::string call : {"rp_post", "rp_cm_bind", "rp_timer_start", "rp_cm_disconnect", "rp_cm_destroy"})
        CHECK_EQUAL(1, log.count("not made on its loop; use rp_loop_call or rp_loop_post: " + call + "\n"));
    log.take();
    loop.run_for(RP_MILLISECOND);
    CHECK_FALSE(fired);
    CHECK_OK(rp_cm_resolve_route(id, 0));
    rp_buffer_put(buffer);
    rp_cm_destroy(id);
    CHECK_EQUAL("", log.take());
}

TEST(Context, ABackgroundLoopIsUsedOnlyInItsCallbacks)
{
    TestLoop background{RP_LOOP_BACKGROUND};
    CHECK_STATUS(RP_E_CONTEXT, use(background));
    CHECK_OK(rp_loop_call(
        background, [](void* self) { return use(static_cast<rp_loop*>(self)); }, background));
    background.finish();
}

TEST(Context, OneThreadMayMakeALoopForAnotherAndCleanUpAfterIt)
{
    CHECK_OK(use(loop));
    std::binary_semaphore turned{0}, refused{0};
    rp_status before = RP_E_AGAIN;
    std::thread worker{[&] {
        before = use(loop);
        rp_loop_run(loop, 0);
        turned.release();
        refused.acquire();
    }};
    turned.acquire();
    const rp_status meanwhile = use(loop);
    refused.release();
    worker.join();
    CHECK_OK(before);
    CHECK_STATUS(RP_E_CONTEXT, meanwhile);
    CHECK_OK(use(loop));
}

TEST(Context, AWaiterTurnsALoopThatNobodyTurns)
{
    int runs = 0;
    CHECK_OK(rp_loop_call(loop, count_run, &runs));
    CHECK_OK(on_another_thread([&] { return rp_loop_call(loop, count_run, &runs); }));
    CHECK_EQUAL(2, runs);
    CHECK_EQUAL("", log.take());
}

TEST(Context, AWaiterGivesUpOnALoopWhoseThreadHasStoppedTurningIt)
{
    int runs = 0;
    CHECK_OK(rp_loop_run(loop, 0));
    CHECK_STATUS(RP_E_CONTEXT, on_another_thread([&] { return rp_loop_call(loop, count_run, &runs); }));
    STRCMP_CONTAINS("has stopped calling rp_loop_run", log.take().c_str());
    CHECK_OK(rp_loop_run(loop, 0));
    CHECK_EQUAL(0, runs);
}

TEST(Context, AWaiterMayBeFinishedByAnotherThread)
{
    std::jthread finisher;
    const auto start = [](rp_waiter* waiter, void* thread) {
        *static_cast<std::jthread*>(thread) = std::jthread{[waiter] {
            std::this_thread::sleep_for(std::chrono::milliseconds{20}); // until the loop sleeps
            rp_waiter_finish(waiter, RP_E_AGAIN);
        }};
    };
    CHECK_STATUS(RP_E_AGAIN, rp_loop_await(loop, start, &finisher));
}

TEST(Context, NullHandlesAreRefused)
{
    rp_wr wr{};
    rp_mem* mem = nullptr;
    const rp_buffer* buffer = nullptr;
    for (const rp_status status :
         {use(nullptr), rp_cm_create(loop, ignore_cm_event, nullptr, nullptr), rp_cm_connect(nullptr, nullptr),
          rp_post(nullptr, &wr), rp_srq_post(nullptr, &wr), rp_buffer_get(nullptr, 1, &buffer),
          rp_mem_map(nullptr, &wr, 1, RP_MEM_SINK, &mem), rp_loop_run(nullptr, 0), rp_loop_create(nullptr, nullptr),
          rp_loop_call(loop, nullptr, nullptr), rp_loop_await(loop, nullptr, nullptr)})
        CHECK_STATUS(RP_E_INVALID, status);
}

TEST(Context, ATaskOrTimerThatWasNeverInitializedIsRefused)
{
    rp_task task{};
    rp_timer timer{};
    rp_loop_post(loop, &task);
    STRCMP_CONTAINS("rp_task_init", log.take().c_str());
    rp_timer_start(loop, &timer, 0);
    STRCMP_CONTAINS("rp_timer_init", log.take().c_str());
    CHECK_OK(rp_loop_run(loop, 0));
}

TEST(Context, NullTasksTimersAndLocksAreRefused)
{
    rp_loop_post(loop, nullptr);
    rp_loop_enter(loop, nullptr);
    rp_loop_post(nullptr, nullptr);
    rp_task_cancel(loop, nullptr);
    rp_timer_start(loop, nullptr, 0);
    rp_timer_stop(loop, nullptr);
    rp_waiter_finish(nullptr, RP_OK);
    rp_mutex_destroy(nullptr);
    rp_cond_destroy(nullptr);
    CHECK_EQUAL(2, log.count("that is null"));
    CHECK_EQUAL(0, rp_now_ns(nullptr));
    CHECK_STATUS(RP_E_INVALID, rp_cond_wait(nullptr, nullptr, 0));
    STRCMP_EQUAL("canceled", rp_loop_explain(loop, RP_E_CANCELED, nullptr));
}

TEST(Context, ARunningTimerStaysWithItsLoop)
{
    TestLoop other;
    int fired = 0;
    rp_timer timer;
    rp_timer_init(
        &timer, [](void* count) { ++*static_cast<int*>(count); }, &fired);
    rp_timer_start(other, &timer, 0);
    rp_timer_start(loop, &timer, 0);
    rp_timer_stop(loop, &timer);
    CHECK_EQUAL(1, log.count("running on another loop"));
    other.run_until([&] { return fired == 1; });
    other.finish();
}

TEST(Context, ASecondFinishChangesNothing)
{
    const auto start = [](rp_waiter* waiter, void*) {
        rp_waiter_finish(waiter, RP_E_AGAIN);
        rp_waiter_finish(waiter, RP_OK);
    };
    CHECK_STATUS(RP_E_AGAIN, rp_loop_await(loop, start, nullptr));
    CHECK_EQUAL(1, log.count("second rp_waiter_finish"));
}

TEST(Context, ACallThatAStuckCallbackHoldsUpIsLogged)
{
    TestLoop stuck{RP_LOOP_BACKGROUND};
    std::optional<LoopLog> kept;
    std::function<rp_status()> keep = [&] { return kept.emplace(stuck), RP_OK; };
    CHECK_OK(rp_loop_call(
        stuck, [](void* call) { return (*static_cast<decltype(keep)*>(call))(); }, &keep));
    LoopLog& its_log = *kept;
    rp_callback* const wait_for_the_line = [](void* context) {
        for (int left = 3000; left != 0 && static_cast<LoopLog*>(context)->count("is stuck") == 0; --left)
            std::this_thread::sleep_for(std::chrono::milliseconds{10});
    };
    rp_task task;
    rp_task_init(&task, wait_for_the_line, &its_log);
    rp_loop_post(stuck, &task);
    int runs = 0;
    CHECK_OK(rp_loop_call(stuck, count_run, &runs));
    CHECK_EQUAL(1, its_log.count("is stuck"));
    stuck.finish();
}
