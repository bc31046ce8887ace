// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/cma/stage.h"

#include <algorithm>

using namespace rp::test;

TEST_GROUP_BASE(QueuePair, Stage){};

TEST(QueuePair, RequestsBeyondTheDepthWaitTheirTurn)
{
    rp_cm_id* id = connected({.send_depth = 2, .recv_depth = 1});
    post(id, RP_OP_RECEIVE);
    CHECK_STATUS(RP_E_AGAIN, rp_post(id, request(id, RP_OP_RECEIVE)));
    rp_wr* first = post(id, RP_OP_SEND);
    post(id, RP_OP_WRITE);
    rp_wr* third = post(id, RP_OP_SEND);
    expect_sends(2);
    script.complete(first);
    expect_sends(3);
    POINTERS_EQUAL(third, script.sends[2]);
}

TEST(QueuePair, ReadsKeepToTheAgreedDepthAndAFenceWaitsForThem)
{
    rp_cm_id* id = connected({.initiator_depth = 8}); // the peer serves two
    rp_wr* reads[] = {post(id, RP_OP_READ), post(id, RP_OP_READ), post(id, RP_OP_READ)};
    post(id, RP_OP_SEND, RP_WR_FENCE);
    expect_sends(2);
    script.complete(reads[0]);
    script.complete(reads[1]);
    expect_sends(3);
    script.complete(reads[2]);
    expect_sends(4);
}

TEST(QueuePair, AtomicsCountAsReads)
{
    script.info.capabilities |= RP_CAN_ATOMIC;
    rp_cm_id* id = connected(); // the peer serves two
    post(id, RP_OP_READ);
    rp_wr* atomics[] = {request(id, RP_OP_FETCH_ADD), request(id, RP_OP_COMPARE_SWAP)};
    for (rp_wr* atomic : atomics) {
        atomic->segments[0].bytes = sizeof(rp_operands);
        CHECK_OK(rp_post(id, atomic));
    }
    post(id, RP_OP_SEND, RP_WR_FENCE);
    expect_sends(2);
    script.complete(script.sends[0]);
    script.complete(atomics[0]);
    expect_sends(3);
    script.complete(atomics[1]);
    expect_sends(4);
    expect("read add swap");
}

TEST(QueuePair, AnEarlyAtomicNeverReachesAnIwarpConnectionThatLeavesThemOff)
{
    script.info.transport = RP_TRANSPORT_IWARP;
    script.info.capabilities |= RP_CAN_ATOMIC;
    rp_cm_id* id = routed();
    rp_wr* add = request(id, RP_OP_FETCH_ADD);
    add->segments[0].bytes = sizeof(rp_operands);
    CHECK_OK(rp_post(id, add));
    CHECK_OK(rp_cm_connect(id, nullptr));
    const os_hello reply{.responder_resources = 2};
    core_ep_established(handshake(), &reply);
    expect("established add:flushed disconnected:unsupported");
    CHECK(std::ranges::find(script.sends, add) == script.sends.end());
}

TEST(QueuePair, ThePassiveSideWaitsToBeSpokenToWhereItMust)
{
    script.info.capabilities = 0;
    listening();
    script.send_request();
    expect("request");
    rp_wr* receive = post(last.id, RP_OP_RECEIVE);
    post(last.id, RP_OP_SEND);
    CHECK_OK(rp_cm_accept(last.id, nullptr));
    core_ep_established(handshake(), nullptr);
    CHECK_EQUAL(1, script.receives.size());
    const uint64_t before_ns = rp_now_ns(loop);
    expect("established");
    CHECK(script.sends.empty() || rp_now_ns(loop) - before_ns >= 250 * RP_MILLISECOND);
    script.complete(receive);
    expect_sends(1);
}

TEST(QueuePair, ASilentIwarpResponderIsNudgedWithAnEmptyWrite)
{
    script.info.transport = RP_TRANSPORT_IWARP;
    post(connected(), RP_OP_SEND);
    expect_sends(2);
    CHECK_EQUAL(RP_OP_WRITE, script.sends[1]->op);
    CHECK_EQUAL(0, script.sends[1]->segment_count);
    script.complete(script.sends[0]);
    script.complete(script.sends[1]);
    expect("send");
}

TEST(QueuePair, AReadSinkIsExposedOnlyWhileTheReadRuns)
{
    script.read_need = OS_REGION_REMOTE_SINK;
    rp_wr* read = post(connected({.initiator_depth = 1}), RP_OP_READ);
    expect_sends(2);
    CHECK_EQUAL(RP_OP_EXPOSE, script.sends[0]->op);
    CHECK_EQUAL(RP_WR_REMOTE_WRITE, os_wr_of(read)->region->flags);
    script.complete(read); // before the exposure's own completion, which no contract forbids
    script.complete(script.sends[0]);
    expect_sends(3);
    CHECK_EQUAL(RP_OP_REVOKE, script.sends[2]->op);
    expect("");
    script.complete(script.sends[2]);
    expect("read");
}

TEST(QueuePair, ARevokeSucceedsEvenIfTheDeviceNeverAnswers)
{
    script.flushes = false;
    rp_cm_id* id = connected();
    rp_wr* wr = post(id, RP_OP_EXPOSE, RP_WR_REMOTE_WRITE);
    expect_sends(1);
    script.complete(wr);
    expect("expose");
    wr->op = RP_OP_REVOKE;
    CHECK_OK(rp_post(id, wr));
    rp_wr* again = request(id, RP_OP_REVOKE);
    again->remote_key = wr->remote_key;
    CHECK_STATUS(RP_E_BAD_KEY, rp_post(id, again));
    expect_sends(2);
    rp_cm_disconnect(id);
    expect("revoke disconnected");
    CHECK_STATUS(RP_E_CLOSED, rp_post(id, again));
}

TEST(QueuePair, AFaultEndsTheConnectionAndNamesItsRequest)
{
    rp_cm_id* id = connected();
    rp_wr* good = post(id, RP_OP_SEND);
    rp_wr* bad = post(id, RP_OP_WRITE);
    post(id, RP_OP_SEND);
    expect_sends(3);
    script.complete(good);
    script.complete(bad, RP_E_REMOTE_ACCESS);
    expect("send write:remote_access send:flushed disconnected:remote_access");
}

TEST(QueuePair, AFlushWaitsToHearItsCause)
{
    rp_wr* receive = post(connected(), RP_OP_RECEIVE);
    settle();
    script.complete(receive, RP_E_FLUSHED);
    settle();
    core_ep_ended(ep, RP_E_PEER_CLOSED, nullptr);
    expect("receive:flushed disconnected:peer_closed");
}

TEST(QueuePair, MalformedRequestsAreRefusedAtOnceWithTheirCause)
{
    rp_cm_id* id = connected();
    const auto refuses = [&](rp_status status, const char* cause, rp_op op, const std::function<void(rp_wr&)>& spoil) {
        rp_wr* wr = request(id, op);
        spoil(*wr);
        CHECK_STATUS(status, rp_post(id, wr));
        STRCMP_CONTAINS(cause, explain(status).c_str());
    };
    refuses(RP_E_INVALID, "`op`", RP_OP_SEND, [](rp_wr& wr) { wr.op = 0; });
    refuses(RP_E_INVALID, "`done`", RP_OP_SEND, [](rp_wr& wr) { wr.done = nullptr; });
    refuses(RP_E_INVALID, "takes 4 at most, not 5", RP_OP_SEND, [](rp_wr& wr) { wr.segment_count = 5; });
    refuses(RP_E_INVALID, "takes 1 at most, not 2", RP_OP_READ, [](rp_wr& wr) { wr.segment_count = 2; });
    refuses(RP_E_INVALID, "segment 1 has no mapping", RP_OP_SEND, [](rp_wr& wr) { wr.segment_count = 2; });
    refuses(RP_E_INVALID, "segment 0 is empty", RP_OP_SEND, [](rp_wr& wr) { wr.segments[0].bytes = 0; });
    refuses(RP_E_INVALID, "0 lies outside its mapping", RP_OP_SEND, [](rp_wr& wr) { wr.segments[0].bytes = 1 << 20; });
    refuses(RP_E_INVALID, "0 lies outside its mapping", RP_OP_SEND, [](rp_wr& wr) { wr.segments[0].addr = &wr; });
    refuses(RP_E_INVALID, "`flags`", RP_OP_WRITE, [](rp_wr& wr) { wr.flags = RP_WR_INVALIDATE; });
    refuses(RP_E_INVALID, "needs RP_WR_REMOTE_READ", RP_OP_EXPOSE, [](rp_wr&) {});
    refuses(RP_E_UNSUPPORTED, "RP_CAN_IMMEDIATE", RP_OP_SEND, [](rp_wr& wr) { wr.flags = RP_WR_IMMEDIATE; });
    refuses(RP_E_TOO_BIG, "max_segments is 2", RP_OP_SEND, [](rp_wr& wr) {
        wr.segments[2] = wr.segments[1] = wr.segments[0];
        wr.segment_count = 3;
    });
    CHECK_STATUS(RP_E_BUSY, rp_post(id, post(id, RP_OP_SEND)));
    expect_sends(1);
}

TEST(QueuePair, AReadIsRefusedIfThePeerServesNone)
{
    rp_cm_id* id = routed();
    rp_cm_params zeroed{.send_depth = 1};
    CHECK_STATUS(RP_E_INVALID, rp_cm_connect(id, &zeroed));
    zeroed = {};
    CHECK_OK(rp_cm_connect(id, &zeroed));
    const os_hello reply{};
    core_ep_established(handshake(), &reply);
    expect("established");
    CHECK_STATUS(RP_E_UNSUPPORTED, rp_post(id, request(id, RP_OP_READ)));
    STRCMP_CONTAINS("it serves no Reads", explain(RP_E_UNSUPPORTED).c_str());
}

TEST(QueuePair, AReceiveThatClaimsMoreThanItsBufferFails)
{
    rp_wr* receive = post(connected(), RP_OP_RECEIVE);
    settle();
    receive->bytes = receive->segments[0].bytes + 1;
    script.complete(receive);
    expect("receive:device_fault disconnected:device_fault");
    CHECK_EQUAL(0, receive->bytes);
}

TEST(QueuePair, AnAcknowledgedMessageIsDeliveredThoughTheCloseOvertookTheHandshake)
{
    listening();
    script.send_request();
    expect("request");
    rp_wr* receive = post(last.id, RP_OP_RECEIVE);
    CHECK_OK(rp_cm_accept(last.id, nullptr));
    handshake();
    core_ep_ended(ep, RP_E_PEER_CLOSED, nullptr);
    script.complete(receive);
    expect("established receive disconnected:peer_closed");
}

TEST(QueuePair, TheLimitOnExposuresIsNamed)
{
    rp_cm_id* id = connected({.send_depth = 4096});
    rp_wr& exposure = *request(id, RP_OP_EXPOSE, RP_WR_REMOTE_READ);
    for (size_t count = 1; count <= 16384; ++count) {
        CHECK_OK(rp_post(id, &exposure));
        loop.run_until([&] { return script.sends.size() == count; });
        script.complete(&exposure);
        expect("expose");
    }
    CHECK_OK(rp_post(id, &exposure));
    expect("expose:no_resources");
    STRCMP_CONTAINS("rdmaport's limit of 16,384 exposures", explain(RP_E_NO_RESOURCES).c_str());
    STRCMP_CONTAINS("rdmaport's limit of 16,384 exposures", logged.take().c_str());
}

TEST(QueuePair, BuffersAndMappingsThatAreReleasedWronglyStayIntact)
{
    const rp_buffer* buffer = nullptr;
    CHECK_OK(rp_buffer_get(rp_cm_device(routed()), 64, &buffer));
    rp_mem_unmap(buffer->mem);
    STRCMP_CONTAINS("refused rp_mem_unmap", logged.take().c_str());
    rp_mem_sync(buffer->mem, &buffer, 1, RP_SYNC_FOR_CPU);
    STRCMP_CONTAINS("outside the mapping", logged.take().c_str());
    rp_buffer_put(buffer);
    rp_buffer_put(buffer);
    STRCMP_CONTAINS("already back in its pool", logged.take().c_str());
    CHECK_EQUAL(0, loop.counter("mem_unmaps"));
}

TEST(QueuePair, UnmappingWaitsForTheLastRequest)
{
    rp_cm_id* id = connected();
    uint8_t bytes[8]{};
    rp_wr* wr = request(id, RP_OP_RECEIVE);
    wr->segments[0] = {nullptr, bytes, sizeof bytes};
    CHECK_OK(rp_mem_map(rp_cm_device(id), bytes, sizeof bytes, RP_MEM_SOURCE, &wr->segments[0].mem));
    CHECK_STATUS(RP_E_INVALID, rp_post(id, wr)); // not a sink
    wr->op = RP_OP_SEND;
    CHECK_OK(rp_post(id, wr));
    rp_mem_unmap(wr->segments[0].mem);
    expect_sends(1);
    CHECK_EQUAL(0, loop.counter("mem_unmaps"));
    script.complete(wr);
    expect("send");
    CHECK_EQUAL(1, loop.counter("mem_unmaps"));
}

TEST(QueuePair, PoolBuffersFitTightlyAndAreReused)
{
    rp_device* device = rp_cm_device(routed());
    const rp_buffer* buffer = nullptr;
    for (size_t edge = 256; edge <= RP_MAX_BUFFER_BYTES; edge *= 2) {
        for (size_t bytes : {edge / 2 + 1, edge * 5 / 8, edge * 5 / 8 + 1, edge * 7 / 8 + 1, edge}) {
            CHECK_OK(rp_buffer_get(device, bytes, &buffer));
            CHECK(buffer->bytes >= bytes && buffer->bytes <= std::max<size_t>(256, bytes * 5 / 4));
            CHECK_EQUAL(0, reinterpret_cast<uintptr_t>(buffer->addr) % 64);
            const rp_buffer* first = buffer;
            rp_buffer_put(buffer);
            CHECK_OK(rp_buffer_get(device, bytes, &buffer));
            POINTERS_EQUAL(first, buffer);
            rp_buffer_put(buffer);
        }
    }
    CHECK_STATUS(RP_E_TOO_BIG, rp_buffer_get(device, RP_MAX_BUFFER_BYTES + 1, &buffer));
}

TEST(QueuePair, APollingLoopArmsItsQueueOnlyToSleepOrWhenIdle)
{
    rp_cm_id* id = connected();
    const auto carry_one = [&] {
        rp_wr* wr = post(id, RP_OP_SEND);
        settle();
        script.complete(wr);
        settle();
        CHECK_EQUAL("send", std::exchange(log, {}));
    };
    const auto idle_periods = [began_ns = rp_clock_ns()] { return (rp_clock_ns() - began_ns) / (10 * RP_MILLISECOND); };
    carry_one();
    const uint64_t arms = loop.counter("cq_arms");
    for (int left = 100; left != 0; --left)
        carry_one();
    CHECK(loop.counter("cq_arms") - arms <= idle_periods());
    rp_loop_run(loop, RP_MILLISECOND);
    CHECK(script.armed != nullptr);

    carry_one();
    for (const uint64_t until_ns = rp_clock_ns() + 5 * RP_SECOND; script.armed == nullptr && rp_clock_ns() < until_ns;)
        rp_loop_run(loop, 0);
    CHECK(script.armed != nullptr);
    carry_one();
}
