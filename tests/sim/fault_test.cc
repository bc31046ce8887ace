// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Each scripted fault strikes where it was told to, and does what sim.h says.
#include "tests/sim/pair.h"

using namespace rp::test;

TEST_GROUP(fault)
{
    Pair pair;
    Side& server = pair.server;
    Side& client = pair.client;

    void setup() override
    {
        pair.connect();
    }
    void teardown() override
    {
        pair.finish();
    }

    // Returns the receive.
    const Posted& start_message()
    {
        const Posted& received = pair.post(server, RP_OP_RECEIVE, 100);
        pair.run_for(RP_MILLISECOND);
        pair.post(client, RP_OP_SEND, 100);
        return received;
    }

    rp_status carry_message()
    {
        const Posted& received = start_message();
        pair.run_until([&] { return received.is_done || client.is_over; });
        return received.status;
    }
};

TEST(fault, LinkBreaksAtTheNthSend)
{
    CHECK_OK(rp_sim_inject(client.host, RP_SIM_BREAK_LINK, 3, 0));
    CHECK_OK(carry_message());
    CHECK_OK(carry_message());
    CHECK(carry_message() != RP_OK);
    pair.run_until([&] { return client.is_over; });
    CHECK_STATUS(RP_E_CONNECTION_LOST, client.final_status);
}

TEST(fault, ClosesCross)
{
    CHECK_OK(rp_sim_inject(client.host, RP_SIM_CROSSED_CLOSE, 0, 0));
    pair.run_until([&] { return client.is_over && server.is_over; });
    CHECK_STATUS(RP_E_PEER_CLOSED, client.final_status);
    CHECK_STATUS(RP_E_PEER_CLOSED, server.final_status);
}

TEST(fault, ShortPartitionOnlyDelays)
{
    CHECK_OK(rp_sim_inject(client.host, RP_SIM_PARTITION, 1, 20 * RP_MILLISECOND));
    const Posted& received = start_message();
    pair.run_for(19 * RP_MILLISECOND);
    CHECK_FALSE(received.is_done);
    pair.run_until([&] { return received.is_done; });
    CHECK_OK(received.status);
}

TEST(fault, LongPartitionEndsOnlyTheSideThatSends)
{
    CHECK_OK(rp_sim_inject(server.host, RP_SIM_PARTITION, 0, RP_FOREVER));
    start_message();
    pair.run_for(60 * RP_SECOND);
    CHECK_STATUS(RP_E_CONNECTION_LOST, client.final_status);
    CHECK_FALSE(server.is_over);
}

TEST(fault, FrozenHostsDeviceStillAcknowledges)
{
    const Posted& received = pair.post(server, RP_OP_RECEIVE, 100);
    pair.run_for(RP_MILLISECOND);
    CHECK_OK(rp_sim_inject(server.host, RP_SIM_FREEZE, 0, 5 * RP_SECOND));
    const Posted& sent = pair.post(client, RP_OP_SEND, 100);
    pair.run_for(4 * RP_SECOND);
    CHECK(sent.is_done && sent.status == RP_OK && !received.is_done);
    pair.run_for(2 * RP_SECOND);
    CHECK(received.is_done && received.status == RP_OK);
}

TEST(fault, RestartTellsTheHostButNotItsPeer)
{
    CHECK_OK(rp_sim_inject(server.host, RP_SIM_RESTART, 0, RP_SECOND));
    pair.run_for(40 * RP_SECOND);
    CHECK((server.power == std::vector<bool>{false, true}));
    CHECK(server.is_over && !client.is_over);
    pair.post(client, RP_OP_SEND, 100);
    pair.run_until([&] { return client.is_over; });
    CHECK_STATUS(RP_E_CONNECTION_LOST, client.final_status);
}

TEST(fault, DeviceGoesAndAnotherComes)
{
    rp_device_info info{.size = sizeof info};
    const Posted& received = pair.post(client, RP_OP_RECEIVE, 100);
    CHECK_OK(rp_sim_inject(client.host, RP_SIM_REMOVE_DEVICE, 0, RP_SECOND));
    pair.run_until([&] { return client.is_over; });
    CHECK(client.saw(RP_CM_DEVICE_REMOVAL) && received.is_done);
    CHECK_STATUS(RP_E_NO_DEVICE, rp_device_list(client.loop, 0, &info));
    pair.run_for(RP_SECOND);
    CHECK_OK(rp_device_list(client.loop, 0, &info));
}

TEST(fault, AddressChanges)
{
    CHECK_OK(rp_sim_inject(client.host, RP_SIM_CHANGE_ADDRESS, 1, 0));
    CHECK_OK(carry_message());
    pair.run_for(RP_MILLISECOND);
    CHECK(client.saw(RP_CM_ADDR_CHANGE) && !server.saw(RP_CM_ADDR_CHANGE));
}

TEST(fault, OnlyTheNthAllocationFails)
{
    CHECK_OK(rp_sim_inject(client.host, RP_SIM_FAIL_ALLOCATION, 2, 0));
    for (const bool succeeds : {true, false, true}) {
        void* block = rp_alloc(client.loop, 8);
        CHECK_EQUAL(succeeds, block != nullptr);
        rp_free(client.loop, block, 8);
    }
}

TEST(fault, RegistrationFailsAlone)
{
    const rp_segment window = pair.buffer(client, 100);
    for (const uint64_t nth : {1, 2}) { // making the region, then using it
        CHECK_OK(rp_sim_inject(client.host, RP_SIM_FAIL_REGISTRATION, nth, 0));
        CHECK_STATUS(RP_E_NO_RESOURCES, pair.expose(client, window, RP_WR_REMOTE_READ).status);
    }
    CHECK_OK(pair.expose(client, window, RP_WR_REMOTE_READ).status);

    const rp_buffer* unmapped = nullptr;
    CHECK_OK(rp_sim_inject(client.host, RP_SIM_FAIL_REGISTRATION, 1, 0));
    CHECK(rp_buffer_get(rp_cm_device(client.id), 1 << 20, &unmapped) != RP_OK);
}

TEST(fault, FullQueueEndsTheConnection)
{
    CHECK_OK(rp_sim_inject(client.host, RP_SIM_FAIL_QUEUE, 1, 0));
    CHECK(carry_message() != RP_OK);
    pair.run_until([&] { return client.is_over; });
    CHECK_STATUS(RP_E_NO_RESOURCES, client.final_status);
}

TEST(fault, RefusedReceiveEndsTheConnectionAtOnce)
{
    CHECK_OK(rp_sim_inject(pair.server.host, RP_SIM_FAIL_QUEUE, 1, 0));
    pair.post(pair.server, RP_OP_RECEIVE, 10);
    pair.run_for(900 * RP_MILLISECOND);
    CHECK(pair.server.is_over);
    CHECK_STATUS(RP_E_NO_RESOURCES, pair.server.final_status);
}

TEST(fault, FailedRegistrationCancelsTheSendWithItsKeyAndNoMore)
{
    const rp_segment window = pair.buffer(client, 100), message = pair.buffer(client, 12);
    pair.post(pair.server, RP_OP_RECEIVE, 12);
    for (const uint64_t nth : {1, 2}) { // making the region; using it cannot fail
        Posted& exposure = pair.prepare(RP_OP_EXPOSE, window, RP_WR_REMOTE_READ | RP_WR_KEY_BIG_ENDIAN);
        exposure.segments[1] = {message.mem, message.addr, 4};
        exposure.segments[2] = {message.mem, static_cast<char*>(message.addr) + 4, 8};
        exposure.segment_count = 3;
        CHECK_OK(rp_sim_inject(client.host, RP_SIM_FAIL_REGISTRATION, nth, 0));
        pair.post(client, exposure);
        const Posted& sent = pair.post(client, pair.prepare(RP_OP_SEND, message));
        pair.run_until([&] { return sent.is_done; });
        CHECK_STATUS(nth == 1 ? RP_E_CANCELED : RP_OK, sent.status);
        CHECK_FALSE(client.is_over);
    }
}

TEST(fault, DelayHoldsUpAMessage)
{
    const uint64_t start_ns = rp_now_ns(client.loop);
    CHECK_OK(rp_sim_inject(client.host, RP_SIM_DELAY, 0, RP_FOREVER));
    for (int count = 0; count < 10; ++count)
        CHECK_OK(carry_message());
    CHECK(rp_now_ns(client.loop) - start_ns > 100 * RP_MILLISECOND);
}

TEST(fault, BadScriptsAndHostsAreRefused)
{
    rp_sim_host* host = nullptr;
    const rp_sim_host_options unknown{.size = sizeof unknown, .profile = "mlx9"};
    const rp_sim_host_options crowded{.size = sizeof crowded, .devices = 9};
    CHECK_STATUS(RP_E_NO_DEVICE, rp_sim_add_host(pair.sim, &unknown, &host));
    CHECK_STATUS(RP_E_TOO_BIG, rp_sim_add_host(pair.sim, &crowded, &host));
    CHECK_OK(rp_sim_add_host(pair.sim, nullptr, &host));
    CHECK_STATUS(RP_E_INVALID, rp_sim_inject(host, RP_SIM_RESTART, 0, 0));
    CHECK_STATUS(RP_E_INVALID, rp_sim_inject(host, RP_SIM_ALL_FAULTS, 0, 0));
}

TEST_GROUP(weather){};

TEST(weather, OnlyTheNthDatagramIsLost)
{
    Pair pair{"hermon"};
    pair.connect(true);
    CHECK_OK(rp_sim_inject(pair.client.host, RP_SIM_LOSE_DATAGRAM, 2, 0));
    const Posted& first = pair.post(pair.server, RP_OP_RECEIVE, 2048);
    const Posted& second = pair.post(pair.server, RP_OP_RECEIVE, 2048);
    for (const uint32_t bytes : {1, 2, 3}) {
        pair.run_for(RP_MILLISECOND);
        pair.post(pair.client, RP_OP_SEND, bytes);
    }
    pair.run_until([&] { return second.is_done; });
    CHECK(first.bytes == 1 && second.bytes == 3);
    pair.finish();
}

// After its queue pair was stopped, so the Write is never acknowledged; but before the final event.
TEST(weather, WriteMayLandAfterDisconnect)
{
    int late = 0;
    for (uint64_t seed = 0; seed < 60; ++seed) {
        Pair pair{"qedr-roce", seed};
        pair.connect();
        const rp_segment window = pair.buffer(pair.server, 1);
        const Posted& exposure = pair.expose(pair.server, window, RP_WR_REMOTE_WRITE);
        Posted& written = pair.prepare(RP_OP_WRITE, pair.buffer(pair.client, 1));
        written.remote_addr = exposure.remote_addr;
        written.remote_key = exposure.remote_key;
        *static_cast<uint8_t*>(written.segments[0].addr) = 1;
        pair.post(pair.client, written);
        rp_cm_disconnect(pair.server.id);
        pair.run_until([&] { return pair.client.is_over && pair.server.is_over; });
        late += written.status != RP_OK && *static_cast<uint8_t*>(window.addr) == 1 ? 1 : 0;
        pair.finish();
    }
    CHECK(late != 0);
}

TEST(weather, OneSeedGivesOneTrace)
{
    const auto trace_of = [](uint64_t seed) {
        Pair pair{"siw", seed};
        pair.connect();
        for (int count = 0; count < 40; ++count) {
            pair.post(pair.server, RP_OP_RECEIVE, 100);
            pair.run_for(RP_MILLISECOND);
        }
        rp_sim_set_faults(pair.sim, RP_SIM_ALL_FAULTS);
        for (int count = 0; count < 40; ++count)
            pair.post(pair.client, pair.prepare(RP_OP_SEND, {}));
        pair.run_for(60 * RP_SECOND);
        pair.finish();
        return pair.trace;
    };
    for (uint64_t seed = 0; seed < 5; ++seed) {
        const std::string first = trace_of(seed);
        const std::string other = trace_of(seed + 1); // and the heap moves on
        CHECK(first == trace_of(seed));
        CHECK(first != other);
    }
}
