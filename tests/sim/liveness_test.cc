// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Slow peers and dead ones, and memory that time gives back. Peers are watched by the simulator under some seeds,
// and under others by the core's probes, as on real devices.
#include "soft/sim/world.h"

#include "tests/sim/pair.h"

using namespace rp::test;

namespace {

constexpr uint64_t dead_peer_ns = 60 * RP_SECOND;
constexpr uint64_t longest_retry_ns = 35 * RP_SECOND; // of a simulated device

void on_idle_connections(const std::function<void(Pair&)>& scene)
{
    for (const char* profile : {"qedr-roce", "hermon", "siw"}) {
        for (uint64_t seed = 1; seed <= 6; ++seed) {
            Pair pair{profile, seed};
            if (seed % 2 == 0)
                pair.sim->provider.flags &= ~uint32_t{OS_PROVIDER_WATCHES_PEER};
            pair.connect();
            pair.run_for(seed * 17 * RP_SECOND);
            scene(pair);
            pair.finish();
        }
    }
}

} // namespace

TEST_GROUP(liveness){};

TEST(liveness, APeerWhoseApplicationStandsStillIsKept)
{
    on_idle_connections([](Pair& pair) {
        const Posted& received = pair.post(pair.server, RP_OP_RECEIVE, 10);
        pair.run_for(RP_SECOND);
        CHECK_OK(rp_sim_inject(pair.server.host, RP_SIM_FREEZE, 0, 10 * dead_peer_ns));
        pair.post(pair.client, RP_OP_SEND, 10);
        pair.run_for(11 * dead_peer_ns);
        CHECK_FALSE(pair.client.is_over || pair.server.is_over);
        CHECK(received.is_done && received.status == RP_OK);
    });
}

TEST(liveness, AnIdlePeerThatVanishesIsNoticedAtBothEnds)
{
    on_idle_connections([](Pair& pair) {
        CHECK_OK(rp_sim_inject(pair.server.host, RP_SIM_PARTITION, 0, RP_FOREVER));
        pair.run_for(dead_peer_ns + longest_retry_ns);
        for (const Side* side : {&pair.client, &pair.server})
            CHECK(side->is_over && (side->final_status == RP_E_TIMEOUT || side->final_status == RP_E_CONNECTION_LOST));
    });
}

TEST(liveness, ASendThatSucceededArrivesOrTheCloseSaysOtherwise)
{
    for (uint64_t seed = 1; seed <= 16; ++seed) {
        Pair pair{"siw", seed};
        pair.connect();
        const Posted& received = pair.post(pair.server, RP_OP_RECEIVE, 10);
        pair.run_for(RP_SECOND);
        const bool is_cut_off = seed % 2 == 0;
        if (is_cut_off)
            CHECK_OK(rp_sim_inject(pair.server.host, RP_SIM_PARTITION, 0, RP_FOREVER));
        const Posted& sent = pair.post(pair.client, RP_OP_SEND, 10);
        pair.run_until([&] { return sent.is_done; });
        CHECK_OK(sent.status);
        rp_cm_disconnect(pair.client.id);
        pair.run_for(10 * RP_SECOND);
        CHECK(pair.client.is_over);
        CHECK_STATUS(is_cut_off ? RP_E_UNDELIVERED : RP_OK, pair.client.final_status);
        CHECK_EQUAL(!is_cut_off, received.is_done && received.status == RP_OK);
        pair.finish();
    }
}

TEST(liveness, AnIdleSimulationComesToRest)
{
    Pair pair;
    pair.connect();
    CHECK_OK(rp_sim_run(pair.sim, RP_FOREVER, nullptr, nullptr));
    CHECK(rp_now_ns(pair.client.loop) < dead_peer_ns);
    pair.finish();
}

TEST(liveness, IdleBuffersGoBackToTheSystem)
{
    Pair pair;
    pair.connect();
    const TestLoop loop{pair.client.loop};
    const rp_buffer* buffers[8];
    for (const rp_buffer*& buffer : buffers)
        CHECK_OK(rp_buffer_get(rp_cm_device(pair.client.id), 1 << 20, &buffer));
    for (const rp_buffer* buffer : buffers)
        rp_buffer_put(buffer);
    pair.run_for(RP_SECOND);
    CHECK_EQUAL(0, loop.counter("mem_unmaps"));
    pair.run_for(4 * RP_SECOND);
    CHECK_EQUAL(7, loop.counter("mem_unmaps"));
    pair.finish();
}

TEST(liveness, IdleBuffersMakeRoomForARegistration)
{
    Pair pair;
    pair.connect();
    const TestLoop loop{pair.client.loop};
    const rp_buffer* buffer = nullptr;
    CHECK_OK(rp_buffer_get(rp_cm_device(pair.client.id), 1 << 20, &buffer));
    rp_buffer_put(buffer);
    CHECK_OK(rp_sim_inject(pair.client.host, RP_SIM_FAIL_REGISTRATION, 1, 0));
    pair.buffer(pair.client, 2 << 20);
    CHECK_EQUAL(1, loop.counter("mem_unmaps"));
    pair.finish();
}
