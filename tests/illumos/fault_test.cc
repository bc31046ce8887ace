// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Fails each call of the DDI and IBTF in turn, from load to unload. Whatever comes of it, the model must find nothing
// left over and no rule broken.
#include <algorithm>
#include <array>

#include "tests/illumos/rig.h"

namespace rp::test {

namespace {

// Each returns whether all of it worked. The timeout ends an echo whose message a fault has swallowed.
using Scenario = std::function<bool(uint64_t timeout_ns)>;

bool echo(const echo_service* service, uint64_t timeout_ns)
{
    const Rig rig;
    const rp_addr local = address("192.0.2.1");
    echo_server* server = nullptr;
    echo_server_info info{};
    if (rig.loop() == nullptr || echo_server_start(rig.loop(), service, &local, &server, &info) != RP_OK)
        return false;
    const echo_job job{.service = service, .peer = info.local, .bytes = 9000, .count = 2, .timeout_ns = timeout_ns};
    echo_result result{};
    const rp_status status = echo_run(rig.loop(), &job, &result);
    echo_server_stop(server);
    CHECK_FALSE(result.mismatch);
    return status == RP_OK;
}

bool share_receives_and_detach(uint64_t /*timeout_ns*/)
{
    model_set_port(0, 2, true); // for an alternate path
    Rig rig;
    Rig::End &listener = rig.end(), &client = rig.end(), &unanswered = rig.end();
    rp_addr addr{};
    if (rig.loop() == nullptr || rig.listen(listener, "192.0.2.1", &addr) != RP_OK ||
        rig.request(client, addr) != RP_OK)
        return false;
    Rig::End* server = rig.arrival(listener, client);
    rp_srq* srq = nullptr;
    const bool worked = server != nullptr && rig.share_receives(*server, 2, &srq) == RP_OK &&
                        rig.accept(*server, client, srq) == RP_OK &&
                        rig.finish(rig.post(client, {.op = RP_OP_SEND})) == RP_OK &&
                        rig.request(unanswered, addr) == RP_OK && rig.arrival(listener, unanswered) != nullptr;
    CHECK(model_detach(0));
    return worked;
}

bool send_to_a_group(uint64_t /*timeout_ns*/)
{
    Rig rig;
    Rig::End &listener = rig.end(true), &client = rig.end(true);
    rp_addr addr{};
    const rp_addr group = address("239.1.2.3");
    return rig.loop() != nullptr && rig.listen(listener, "192.0.2.1", &addr) == RP_OK &&
           rig.connect(listener, client, addr) != nullptr &&
           rig.call([&] { return rp_cm_join(client.id, &group); }) == RP_OK && rig.next(client).status == RP_OK &&
           rig.finish(rig.post(client, {.op = RP_OP_SEND, .destination = &client.destination})) == RP_OK;
}

bool run(const Scenario& scenario, model_driver driver, uint64_t timeout_ns, model_call call, uint32_t nth)
{
    start_model();
    model_fail(call, nth, nth != 0 ? 1 : 0);
    model_attach(0, driver);
    bool worked = rdmaport_init() == 0;
    if (worked) {
        worked = scenario(timeout_ns);
        if (rdmaport_fini() != 0)
            LONGS_EQUAL(0, rdmaport_fini());
    }
    model_stop();
    const std::string where = std::string{model_call_name(call)} + " #" + std::to_string(nth);
    STRCMP_EQUAL_TEXT("", model_report(), where.c_str());
    return worked;
}

using Counts = std::array<uint32_t, MODEL_CALL_COUNT>;

// Polls, arms and syncs come by the dozen from the same few lines, so the first of them stand for the rest.
void sweep(const Scenario& scenario, model_driver driver, Counts* failed)
{
    CHECK(run(scenario, driver, patience_ns, CALL_kmem_zalloc, 0));
    Counts made{};
    for (int call = 0; call < MODEL_CALL_COUNT; ++call)
        made[call] = model_calls(static_cast<model_call>(call));
    for (const model_call call : {CALL_ibt_poll_cq, CALL_ibt_enable_cq_notify, CALL_ibt_sync_mr})
        made[call] = std::min(made[call], 6U);
    for (int call = 0; call < MODEL_CALL_COUNT; ++call) {
        for (uint32_t nth = 1; nth <= made[call]; ++nth) {
            run(scenario, driver, 100 * RP_MILLISECOND, static_cast<model_call>(call), nth);
            (*failed)[call] += model_failures();
        }
    }
}

} // namespace

TEST_GROUP(Faults){};

TEST(Faults, NoFailedCallLeaksAnything)
{
    Counts failed{};
    sweep(share_receives_and_detach, MODEL_NONCOHERENT, &failed);
    sweep(send_to_a_group, MODEL_TAVOR, &failed);
    for (uint32_t index = 0; const echo_service* service = echo_service_at(index); ++index)
        sweep([=](uint64_t timeout_ns) { return echo(service, timeout_ns); }, MODEL_HERMON, &failed);

    uint32_t total = 0;
    for (int call = 0; call < MODEL_CALL_COUNT; ++call) {
        CHECK_TEXT(failed[call] != 0, model_call_name(static_cast<model_call>(call)));
        total += failed[call];
    }
    std::printf("%u failures injected into %d kinds of call\n", total, MODEL_CALL_COUNT);
}

} // namespace rp::test
