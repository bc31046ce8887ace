// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Loading and unloading, and the modules that run the shared suites and the example.
#include "tests/illumos/native_client.h"

#include <atomic>
#include <boost/endian/conversion.hpp>
#include <cerrno>
#include <future>

#include "rdmaport/os.h"

#include "tests/illumos/rig.h"

namespace rp::test {

TEST_GROUP(Suites){};

static void run_selftest(model_driver driver)
{
    boot(driver);
    rdmaport_selftest_address = "192.0.2.1";
    rdmaport_selftest_second_address = "192.0.2.2";
    LONGS_EQUAL(0, selftest_init());
    std::fputs(model_log(), stdout);
    LONGS_EQUAL(0, selftest_fini());
    for (const char* line : {"PASS os/", "PASS provider/", "PASS threads/", "PASS traffic/cm", "PASS traffic/rpc",
                             "PASS traffic/rds", " 0 failed"})
        CHECK_TEXT(log_has(line), line);
    CHECK_EQUAL(driver == MODEL_NONCOHERENT, log_has("cannot share a word"));
    CHECK_EQUAL(driver == MODEL_NONCOHERENT, model_calls(CALL_ibt_sync_mr) != 0);
    shut_down();
}

TEST(Suites, PassOnHermon)
{
    run_selftest(MODEL_HERMON);
}

TEST(Suites, PassOnTavor)
{
    run_selftest(MODEL_TAVOR);
}

TEST(Suites, PassOnNoncoherentMemory)
{
    run_selftest(MODEL_NONCOHERENT);
}

TEST_GROUP(Module){};

TEST(Module, TheExampleRuns)
{
    boot();
    rdmaport_adder_address = "nonsense";
    LONGS_EQUAL(EINVAL, adder_init());
    rdmaport_adder_address = "203.0.113.1";
    LONGS_EQUAL(EIO, adder_init());
    rdmaport_adder_address = "2001:db8::1";
    LONGS_EQUAL(0, adder_init());
    LONGS_EQUAL(0, adder_fini());
    shut_down();
}

TEST(Module, TheWalkthroughsIbtfClientSpeaksToOurServer)
{
    using boost::endian::big_to_native, boost::endian::native_to_big;
    boot();
    {
        Rig rig;
        Rig::End& listener = rig.end();
        rp_addr addr{};
        CHECK_OK(rig.listen(listener, "192.0.2.1", &addr));
        const std::vector<uint64_t> numbers{native_to_big(uint64_t{40}), native_to_big(uint64_t{2})};
        uint64_t sum = 0;
        auto client = std::async(std::launch::async, native_client_ask, &addr, numbers.data(), 16, &sum);

        Rig::End& server = *rig.arrival(listener, rig.end());
        Rig::Request& question = rig.post(server, {.op = RP_OP_RECEIVE});
        const rp_cm_params params{.size = sizeof params, .initiator_depth = 1};
        CHECK_OK(rig.call([&] { return rp_cm_accept(server.id, &params); }));
        CHECK_OK(rig.finish(question));
        const auto word = [](const Rig::Request& request, int index) {
            return big_to_native(static_cast<const uint64_t*>(request.buffer->addr)[index]);
        };
        Rig::Request& read = rig.post(server, {.op = RP_OP_READ,
                                               .remote_addr = word(question, 0),
                                               .remote_key = static_cast<uint32_t>(word(question, 1)),
                                               .bytes = static_cast<uint32_t>(word(question, 2))});
        CHECK_OK(rig.finish(read));
        const uint64_t answer = native_to_big(word(read, 0) + word(read, 1));
        rig.post(server, {.op = RP_OP_SEND, .bytes = sizeof answer}, &answer);
        LONGS_EQUAL(0, client.get());
        LONGS_EQUAL(42, sum);
    }
    shut_down();
}

TEST(Module, WithNoHcaTheSelfTestSaysWhatItSkips)
{
    start_model();
    LONGS_EQUAL(0, rdmaport_init());
    rdmaport_selftest_second_address = "";
    rdmaport_selftest_address = "ibp0";
    LONGS_EQUAL(EINVAL, selftest_init());
    rdmaport_selftest_address = "";
    LONGS_EQUAL(0, selftest_init());
    LONGS_EQUAL(0, selftest_fini());
    CHECK(log_has("suites are skipped") && log_has("PASS os/") && !log_has("provider/"));
    shut_down();
}

TEST(Module, RefusesToUnloadWhileALoopExists)
{
    boot();
    CHECK(rdmaport_info(nullptr) != 0);
    {
        const Rig rig;
        LONGS_EQUAL(EBUSY, rdmaport_fini());
    }
    shut_down();
}

TEST(Module, KeepsWorkingAfterAnUnloadThatIbtfRefused)
{
    boot();
    model_fail(CALL_ibt_detach, 1, 100);
    LONGS_EQUAL(EBUSY, rdmaport_fini());
    model_fail(CALL_ibt_detach, 1, 0);
    CHECK(log_has("ibt_detach"));
    rdmaport_adder_address = "192.0.2.2";
    LONGS_EQUAL(0, adder_init());
    LONGS_EQUAL(0, adder_fini());
    shut_down();
}

// Keeps a thread busy until it has paused three times. Nothing else here waits with a timeout.
struct Spinner {
    Spinner() { model_saturate_cpu(true); }
    bool goes_on()
    {
        finished = model_pauses() >= enough;
        return !finished;
    }
    void wait() const
    {
        await([&] { return finished.load(); }, "the thread never slept");
    }

    const uint32_t enough = model_pauses() + 3;
    std::atomic<bool> finished{false};
    rp_loop* loop = nullptr;
    rp_task task{};
    rp_workqueue* queue = nullptr;
    rp_work work{};
};

TEST(Module, ABusyLoopLetsOtherThreadsRun)
{
    boot();
    {
        Spinner spinner;
        const Rig rig;
        spinner.loop = rig.loop();
        const auto again = [](void* context) {
            if (auto& self = *static_cast<Spinner*>(context); self.goes_on())
                rp_loop_post(self.loop, &self.task);
        };
        rp_task_init(&spinner.task, again, &spinner);
        rp_loop_post(rig.loop(), &spinner.task);
        spinner.wait();
    }
    shut_down();
}

TEST(Module, SoDoesWorkThatQueuesItself)
{
    boot();
    {
        Spinner spinner;
        const Rig rig;
        CHECK_OK(rp_workqueue_create(rig.loop(), &spinner.queue));
        const auto again = [](void* context) {
            if (auto& self = *static_cast<Spinner*>(context); self.goes_on())
                rp_work_queue(self.queue, &self.work, 0);
        };
        rp_work_init(&spinner.work, again, &spinner);
        rp_work_queue(spinner.queue, &spinner.work, 0);
        spinner.wait();
        CHECK_OK(rp_workqueue_destroy(spinner.queue));
    }
    shut_down();
}

static void spin(uint64_t duration_ns)
{
    for (const uint64_t end_ns = rp_clock_ns() + duration_ns; rp_clock_ns() < end_ns;) {
    }
}

TEST(Module, SoDoALoopAndAWorkerThatTakeTurns)
{
    boot();
    {
        Spinner spinner;
        const Rig rig;
        spinner.loop = rig.loop();
        CHECK_OK(rp_workqueue_create(rig.loop(), &spinner.queue));
        const auto on_loop = [](void* context) {
            spin(RP_MILLISECOND);
            if (auto& self = *static_cast<Spinner*>(context); self.goes_on())
                rp_work_queue(self.queue, &self.work, 0);
        };
        const auto on_worker = [](void* context) {
            auto& self = *static_cast<Spinner*>(context);
            spin(RP_MILLISECOND);
            rp_loop_post(self.loop, &self.task);
        };
        rp_task_init(&spinner.task, on_loop, &spinner);
        rp_work_init(&spinner.work, on_worker, &spinner);
        rp_loop_post(rig.loop(), &spinner.task);
        spinner.wait();
        CHECK_OK(rp_workqueue_destroy(spinner.queue));
    }
    shut_down();
}

TEST(Module, NoThreadPausesWhileItsCpuHasTimeToSpare)
{
    boot();
    {
        Rig rig;
        const uint32_t before = model_pauses();
        for (int turn = 0; turn < 5; ++turn)
            rig.call([] { return spin(20 * RP_MILLISECOND), RP_OK; });
        LONGS_EQUAL(before, model_pauses());
    }
    shut_down();
}

TEST(Module, CountersAreKstats)
{
    boot();
    uint64_t value = 0;
    {
        Rig rig;
        Rig::End &listener = rig.end(), &client = rig.end();
        rp_addr addr{};
        CHECK_OK(rig.listen(listener, "192.0.2.1", &addr));
        CHECK(rig.connect(listener, client, addr) != nullptr);
        CHECK(model_kstat("cm_established", &value));
        LONGS_EQUAL(2, value);
    }
    CHECK_FALSE(model_kstat("cm_established", &value));
    shut_down();
}

TEST(Module, ListsEachHcaWithItsOwnLimits)
{
    start_model();
    model_attach(0, MODEL_HERMON);
    LONGS_EQUAL(0, rdmaport_init());
    model_attach(1, MODEL_TAVOR);
    {
        Rig rig;
        rp_device_info hermon{.size = sizeof hermon}, tavor = hermon, none = hermon;
        CHECK_OK(rig.call([&] { return rp_device_list(rig.loop(), 0, &hermon); }));
        CHECK_OK(rig.call([&] { return rp_device_list(rig.loop(), 1, &tavor); }));
        CHECK_STATUS(RP_E_NO_DEVICE, rig.call([&] { return rp_device_list(rig.loop(), 2, &none); }));
        STRCMP_EQUAL("ibtf", hermon.provider);
        STRCMP_EQUAL("hca-0200000000000100", hermon.name);
        LONGS_EQUAL(RP_CAN_SEND_INVALIDATE, hermon.capabilities ^ tavor.capabilities);
        LONGS_EQUAL(16, hermon.max_initiator_depth);
        LONGS_EQUAL(4, tavor.max_initiator_depth);
        LONGS_EQUAL(56, hermon.max_connect_data);
    }
    shut_down();
}

} // namespace rp::test
