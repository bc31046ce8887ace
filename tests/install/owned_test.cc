// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rdmaport.hpp. A loop refuses to go while anything on it is open, so TestLoop::finish shows that the owners did their
// job.
#include "rdmaport/rdmaport.hpp"

#include "tests/support/test_loop.h"

using namespace rdmaport;
using namespace rp::test;

namespace {

void ignore_event(void*, const rp_cm_event*)
{
}

} // namespace

TEST_GROUP(Owned){};

TEST(Owned, ObjectsGoWithTheirOwners)
{
    TestLoop loop;
    {
        const rp_addr local = address("127.0.0.1:7");
        Owned<rp_cm_id> id;
        check(rp_cm_create(loop, ignore_event, nullptr, out(id)));
        check(rp_cm_resolve_addr(id.get(), &local, 0));
        loop.run_until([&] { return rp_cm_device(id.get()) != nullptr; });

        rp_device* device = rp_cm_device(id.get());
        char bytes[8];
        Owned<const rp_buffer> buffer;
        Owned<rp_mem> mem;
        Owned<rp_srq> srq;
        Owned<rp_workqueue> queue;
        check(rp_buffer_get(device, 100, out(buffer)));
        check(rp_mem_map(device, bytes, sizeof bytes, RP_MEM_SINK, out(mem)));
        check(rp_srq_create(device, 1, out(srq)));
        check(rp_workqueue_create(loop, out(queue)));
        CHECK(buffer->bytes >= 100);
        CHECK_STATUS(RP_E_BUSY, rp_loop_destroy(loop));
    }
    loop.finish();
}

TEST(Owned, AResultReplacesTheOldObjectButAFailureDoesNot)
{
    TestLoop loop;
    Owned<rp_cm_id> id;
    check(rp_cm_create(loop, ignore_event, nullptr, out(id)));
    const rp_cm_id* first = id.get();
    check(rp_cm_create(loop, ignore_event, nullptr, out(id)));
    CHECK(id.get() != first);
    id.reset();
    loop.finish();

    Owned<rp_loop> kept;
    check(rp_loop_create(nullptr, out(kept)));
    const rp_loop_options without_size{.provider = "iwarp"};
    CHECK_STATUS(RP_E_INVALID, rp_loop_create(&without_size, out(kept)));
    CHECK(kept != nullptr);
}

TEST(Owned, ASimulationGoesWithItsOwner)
{
    uint32_t misuse = 0;
    const auto note = [](void* noted, const rp_sim_report* report) { *static_cast<uint32_t*>(noted) = report->misuse; };
    const rp_sim_options options{.size = sizeof options, .report = note, .context = &misuse};
    Owned<rp_sim> sim;
    check(rp_sim_create(&options, out(sim)));
    rp_sim_host* host = nullptr;
    rp_loop* loop = nullptr;
    check(rp_sim_add_host(sim.get(), nullptr, &host));
    check(rp_sim_add_loop(host, &loop));
    void* block = rp_alloc(loop, 8);
    Release{}(sim.get());
    LONGS_EQUAL(RP_SIM_LEAK, misuse);
    rp_free(loop, block, 8);
}

TEST(Owned, AStatusIsAnErrorCode)
{
    CHECK_FALSE(static_cast<bool>(error_code(RP_OK)));
    std::error_code caught;
    try {
        check(RP_E_TIMEOUT);
    } catch (const std::system_error& error) {
        caught = error.code();
    }
    CHECK(caught == error_code(RP_E_TIMEOUT));
    CHECK_EQUAL(std::string{rp_status_message(RP_E_TIMEOUT)}, caught.message());
}
