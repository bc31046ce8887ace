// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Devices and ports that come and go, and retry timers, on the simulator's clock.
#include "tests/sim/pair.h"

using namespace rp::test;

TEST_GROUP(options){};

TEST(options, AWatchHearsOfEachChangeInOrder)
{
    for (uint64_t seed = 1; seed <= 10; ++seed) {
        Pair pair{"hermon", seed};
        std::string heard;
        const auto note = [](void* text, const rp_device_event* event) {
            *static_cast<std::string*>(text) += " +-ud"[event->type];
        };
        rp_device_watch* watch = nullptr;
        CHECK_OK(rp_device_watch_create(pair.server.loop, note, &heard, &watch));
        pair.run_for(RP_SECOND);
        for (const rp_sim_fault fault : {RP_SIM_PARTITION, RP_SIM_REMOVE_DEVICE}) {
            CHECK_OK(rp_sim_inject(pair.server.host, fault, 0, RP_SECOND));
            pair.run_for(2 * RP_SECOND);
        }
        // It is replaced while the loop stands still, so only its serial number tells.
        CHECK_OK(rp_sim_inject(pair.server.host, RP_SIM_FREEZE, 0, 2 * RP_SECOND));
        CHECK_OK(rp_sim_inject(pair.server.host, RP_SIM_REMOVE_DEVICE, 0, RP_SECOND));
        pair.run_for(3 * RP_SECOND);
        STRCMP_EQUAL("+udud-+ud-+u", heard.c_str());
        rp_device_watch_destroy(watch);
        pair.finish();
    }
}

TEST(options, ASenderPausesForAsLongAsTheReceiverAsks)
{
    for (const uint64_t pause_ms : {1, 300}) {
        Pair pair;
        pair.client.params.flags = RP_CM_RNR_RETRY;
        pair.server.params.rnr_pause_ns = pause_ms * RP_MILLISECOND;
        pair.connect();
        const Posted& sent = pair.post(pair.client, RP_OP_SEND, 10);
        pair.run_for(20 * RP_MILLISECOND);
        pair.post(pair.server, RP_OP_RECEIVE, 10);
        pair.run_for(270 * RP_MILLISECOND);
        CHECK_EQUAL(pause_ms == 1, sent.is_done);
        pair.run_for(100 * RP_MILLISECOND);
        CHECK(sent.is_done && sent.status == RP_OK);
        pair.finish();
    }
}

TEST(options, AttemptsAndTheirTimeoutBoundTheOutageThatAConnectionSurvives)
{
    for (const uint32_t attempts : {2, 8}) {
        Pair pair;
        pair.client.params.max_attempts = attempts;
        pair.client.params.ack_timeout_ns = RP_SECOND;
        pair.connect();
        pair.post(pair.client, RP_OP_RECEIVE, 10);
        pair.run_for(RP_SECOND);
        CHECK_OK(rp_sim_inject(pair.client.host, RP_SIM_PARTITION, 0, 5 * RP_SECOND));
        const Posted& sent = pair.post(pair.server, RP_OP_SEND, 10); // under the connecting end's timers
        pair.run_until([&] { return sent.is_done; });
        CHECK_EQUAL(attempts == 8, sent.status == RP_OK);
        pair.finish();
    }
}
