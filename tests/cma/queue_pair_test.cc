// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/cma/stage.h"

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
    expect("established");
    expect_sends(0);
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

TEST(QueuePair, MalformedRequestsAreRefusedAtOnce)
{
    rp_cm_id* id = connected();
    const auto status_of = [&](rp_op op, const std::function<void(rp_wr&)>& spoil) {
        rp_wr* wr = request(id, op);
        spoil(*wr);
        return rp_post(id, wr);
    };
    CHECK_STATUS(RP_E_INVALID, status_of(RP_OP_SEND, [](rp_wr& wr) { wr.op = 0; }));
    CHECK_STATUS(RP_E_INVALID, status_of(RP_OP_SEND, [](rp_wr& wr) { wr.done = nullptr; }));
    CHECK_STATUS(RP_E_INVALID, status_of(RP_OP_SEND, [](rp_wr& wr) { wr.segment_count = 5; }));
    CHECK_STATUS(RP_E_INVALID, status_of(RP_OP_SEND, [](rp_wr& wr) { wr.segments[0].bytes = 1 << 20; }));
    CHECK_STATUS(RP_E_INVALID, status_of(RP_OP_SEND, [](rp_wr& wr) { wr.segments[0].addr = &wr; }));
    CHECK_STATUS(RP_E_INVALID, status_of(RP_OP_WRITE, [](rp_wr& wr) { wr.flags = RP_WR_INVALIDATE; }));
    CHECK_STATUS(RP_E_INVALID, status_of(RP_OP_EXPOSE, [](rp_wr&) {}));
    CHECK_STATUS(RP_E_UNSUPPORTED, status_of(RP_OP_SEND, [](rp_wr& wr) { wr.flags = RP_WR_IMMEDIATE; }));
    CHECK_STATUS(RP_E_UNSUPPORTED, status_of(RP_OP_READ, [](rp_wr&) {}));
    CHECK_STATUS(RP_E_TOO_BIG, status_of(RP_OP_SEND, [](rp_wr& wr) {
                     wr.segments[2] = wr.segments[1] = wr.segments[0];
                     wr.segment_count = 3;
                 }));
    CHECK_STATUS(RP_E_BUSY, rp_post(id, post(id, RP_OP_SEND)));
    expect_sends(1);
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

TEST(QueuePair, ASpinningLoopArmsItsQueueOnlyToSleepOrWhenIdle)
{
    rp_cm_id* id = connected();
    const auto carry_one = [&] {
        rp_wr* wr = post(id, RP_OP_SEND);
        settle();
        script.complete(wr);
        settle();
        CHECK_EQUAL("send", std::exchange(log, {}));
    };
    const uint64_t arms = loop.counter("cq_arms");
    for (int left = 100; left != 0; --left)
        carry_one();
    CHECK_EQUAL(arms, loop.counter("cq_arms"));
    rp_loop_run(loop, RP_FOREVER);
    CHECK(script.armed != nullptr);

    carry_one();
    CHECK(script.armed == nullptr);
    for (int left = 10'000; left != 0 && script.armed == nullptr; --left)
        rp_loop_run(loop, 0);
    CHECK(script.armed != nullptr);
    carry_one();
}
