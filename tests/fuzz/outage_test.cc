// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Long outages with the default settings, on the rig's clock, where an upper bound on a delay can be checked exactly.
#include "rdmaport/rpc.h"
#include "tests/fuzz/rig.h"

#include <CppUTest/TestHarness.h>

namespace rp::fuzz {
namespace {

// A client with one call that never gives up.
struct Outage : Rig {
    static constexpr uint8_t tick_log2_ms = 4;
    static constexpr uint64_t tick_ns = RP_MILLISECOND << tick_log2_ms;

    Outage() : Rig{0}
    {
        const rp_rpc_options options{.size = sizeof options, .flags = RP_RPC_KEEP_DIALING};
        REQUIRE(rp_rpc_connect(loop, &peer_address, &options, &conn) == RP_OK && rp_rpc_send(conn, &call) == RP_OK);
        settle();
    }

    void act(Step, Input) override {}
    void close() override { rp_rpc_close(conn); }
    void on_trace(const char*) override { ++trace_lines; }
    void step(const Data& record) { take_steps(Input{record}); }
    size_t memory() const { return allocated_bytes(); }

    // Returns how long it took until there was a connection, or none.
    uint64_t wait_until(bool is_connected)
    {
        const uint64_t start_ns = rp_now_ns(loop);
        while (connections.empty() == is_connected) {
            step({time_passes, tick_log2_ms});
            CHECK(rp_now_ns(loop) - start_ns < 100 * RP_SECOND);
        }
        return rp_now_ns(loop) - start_ns;
    }

    using Rig::connections;

    void heal_and_finish()
    {
        wait_until(true);
        LONGS_EQUAL(0, completions);
        step({peer_answers});
        step(sent(xdr(1, 1, 1, 0, 0, 0, 0, reply_header(1))));
        CHECK(completions == 1 && call.status == RP_OK);
        play(Input{{}});
        LONGS_EQUAL(1, completions);
    }

    const Data head = call_header(1);
    rp_rpc_conn* conn = nullptr;
    rp_rpc_call call{.done = [](rp_rpc_call* done) { ++static_cast<Outage*>(done->context)->completions; },
                     .context = this,
                     .message = {.head = head.data(), .head_bytes = call_header_bytes},
                     .timeout_ns = RP_FOREVER};
    int completions = 0;
    int trace_lines = 0;
};

// A server with a reply cache, whose client keeps leaving without a word.
struct Deserted : Rig {
    Deserted() : Rig{0}
    {
        const auto answer = [](void* self, rp_rpc_request* request) {
            ++static_cast<Deserted*>(self)->runs;
            const Data head = reply_header(request->xid);
            const rp_rpc_message reply{.head = head.data(), .head_bytes = static_cast<uint32_t>(head.size())};
            REQUIRE(rp_rpc_reply(request, &reply) == RP_OK);
        };
        const rp_rpc_options options{
            .size = sizeof options, .context = this, .on_request = answer, .reply_cache_entries = 8};
        REQUIRE(rp_rpc_listen(loop, &our_address, &options, &server) == RP_OK);
    }

    void act(Step, Input) override {}
    void close() override { rp_rpc_server_close(server); }

    void call_and_stay_away(int seconds)
    {
        take_steps(Input{
            script({{peer_dials}, {peer_answers}, sent(xdr(1, 1, 1, 0, 0, 0, 0, call_header(1))), {peer_hangs_up}})});
        for (const uint64_t end_ns = rp_now_ns(loop) + seconds * RP_SECOND; rp_now_ns(loop) < end_ns;)
            take_steps(Input{Data{time_passes, 8}});
    }

    rp_rpc_server* server = nullptr;
    int runs = 0;
};

} // namespace

TEST_GROUP(Outages){};

TEST(Outages, AServerThatAcceptsAndDropsIsRedialedAtACappedRateEvenAfterAFailedLookup)
{
    constexpr uint64_t cap_ns = 5 * RP_SECOND;
    Outage outage;
    size_t first_memory = 0;
    int attempts = 0;
    for (uint64_t elapsed_ns = 0; elapsed_ns < 30 * RP_SECOND; ++attempts) {
        outage.step({peer_answers});
        outage.step({peer_hangs_up});
        outage.wait_until(false);
        first_memory = attempts == 0 ? outage.memory() : first_memory;
        LONGS_EQUAL(first_memory, outage.memory());
        if (attempts == 2)
            outage.step({device_fails, of_lookup, 0});
        const uint64_t pause_ns = outage.wait_until(true);
        CHECK(pause_ns <= cap_ns + Outage::tick_ns && (attempts < 7 || pause_ns >= cap_ns * 3 / 4));
        elapsed_ns += pause_ns;
    }
    CHECK(attempts <= 14 && outage.trace_lines <= 7 * attempts);
    outage.heal_and_finish();
}

TEST(Outages, ACachedReplyLastsFiveMinutesFromTheEndOfItsLatestConnection)
{
    Deserted server;
    for (const int seconds : {290, 290, 320})
        server.call_and_stay_away(seconds);
    LONGS_EQUAL(1, server.runs);
    server.call_and_stay_away(0);
    LONGS_EQUAL(2, server.runs);
    server.play(Input{{}});
}

TEST(Outages, ASlowServerIsKeptAndADeadOneIsDroppedWithEveryCreditSpent)
{
    Outage outage;
    outage.step({peer_answers});
    const int trace_lines = outage.trace_lines;
    for (int seconds = 0; seconds < 300; ++seconds)
        outage.step({time_passes, 10});
    LONGS_EQUAL(trace_lines, outage.trace_lines);

    outage.step({device_stalls, 1});
    for (int seconds = 0; outage.connections.back()->requests.empty(); ++seconds) {
        CHECK_TEXT(seconds < 60, "no probe left");
        outage.step({time_passes, 10});
    }
    outage.step({peer_hangs_up, 2}); // the device's retries run out
    outage.wait_until(false);
    outage.step({device_stalls, 0});
    outage.heal_and_finish();
}

} // namespace rp::fuzz
