// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Each misuse is reported once, with the request that caused it.
#include "tests/sim/pair.h"

using namespace rp::test;

namespace {

void touch(const rp_segment& segment)
{
    ++static_cast<uint8_t*>(segment.addr)[segment.bytes - 1];
}

} // namespace

TEST_GROUP(misuse)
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

    rp_segment map_block(uint32_t bytes)
    {
        rp_segment block{nullptr, rp_alloc(client.loop, bytes), bytes};
        CHECK_OK(rp_mem_map(rp_cm_device(client.id), block.addr, bytes, RP_MEM_SOURCE | RP_MEM_SINK, &block.mem));
        return block;
    }
};

TEST(misuse, NoReceive)
{
    const Posted& sent = pair.post(client, RP_OP_SEND, 100);
    const Report report = pair.take_report(RP_SIM_NO_RECEIVE, "no receive posted for Send 1 of 100 bytes on host2");
    POINTERS_EQUAL(&sent, report.wr);
    POINTERS_EQUAL(server.host, report.host);
    pair.run_until([&] { return client.is_over && server.is_over; });
    CHECK(sent.status != RP_OK);
}

TEST(misuse, ShortReceive)
{
    const Posted& received = pair.post(server, RP_OP_RECEIVE, 99);
    pair.run_for(RP_MILLISECOND);
    const Posted& sent = pair.post(client, RP_OP_SEND, 100);
    POINTERS_EQUAL(&sent, pair.take_report(RP_SIM_SHORT_RECEIVE, "receive 1 of 99 bytes").wr);
    pair.run_until([&] { return server.is_over; });
    CHECK_STATUS(RP_E_TOO_BIG, received.status);
}

TEST(misuse, StaleKey)
{
    const Posted& exposure = pair.expose(server, pair.buffer(server, 100), RP_WR_REMOTE_READ);
    Posted& revocation = pair.prepare(RP_OP_REVOKE, {});
    revocation.remote_key = exposure.remote_key;
    pair.post(server, revocation);
    pair.run_until([&] { return revocation.is_done; });
    const Posted& read = pair.aim(client, RP_OP_READ, 100, exposure);
    POINTERS_EQUAL(&read, pair.take_report(RP_SIM_BAD_KEY, "is stale: it was revoked at").wr);
}

TEST(misuse, KeyOutOfBounds)
{
    const Posted& exposure = pair.expose(server, pair.buffer(server, 100), RP_WR_REMOTE_WRITE);
    const Posted& written = pair.aim(client, RP_OP_WRITE, 101, exposure);
    POINTERS_EQUAL(&written, pair.take_report(RP_SIM_BAD_KEY, "covers only 100 bytes").wr);
}

TEST(misuse, VirtualAddressIsNotTheDevices)
{
    Posted exposure = pair.expose(server, pair.buffer(server, 100), RP_WR_REMOTE_READ);
    exposure.remote_addr = reinterpret_cast<uintptr_t>(exposure.segments[0].addr);
    pair.aim(client, RP_OP_READ, 100, exposure);
    pair.take_report(RP_SIM_BAD_KEY, "covers only");
}

TEST(misuse, FreedWhileMapped)
{
    const rp_segment block = map_block(100);
    const Posted& received = pair.post(client, pair.prepare(RP_OP_RECEIVE, block));
    pair.run_for(RP_MILLISECOND);
    rp_mem_unmap(block.mem);
    rp_free(client.loop, block.addr, block.bytes);
    POINTERS_EQUAL(&received, pair.take_report(RP_SIM_UNMAPPED, "frees 100 bytes that are still mapped").wr);
}

TEST(misuse, UnmappedTwiceWhileInUse)
{
    const rp_segment block = map_block(100);
    const Posted& received = pair.post(client, pair.prepare(RP_OP_RECEIVE, block));
    pair.run_for(RP_MILLISECOND);
    rp_mem_unmap(block.mem);
    rp_mem_unmap(block.mem);
    STRCMP_CONTAINS("logs: refused rp_mem_unmap of an ended mapping", pair.trace.c_str());
    rp_cm_disconnect(client.id);
    pair.run_until([&] { return received.is_done; });
    rp_free(client.loop, block.addr, block.bytes);
}

TEST(misuse, MappingThatHasEndedIsRefused)
{
    const rp_segment block = map_block(100);
    rp_mem_unmap(block.mem);
    rp_wr stale{.done = [](rp_wr*) {}, .op = RP_OP_SEND, .segment_count = 1, .segments = {block}};
    CHECK_STATUS(RP_E_INVALID, rp_post(client.id, &stale));
    rp_free(client.loop, block.addr, block.bytes);
}

TEST(misuse, FreedWhileExposed)
{
    const rp_segment block = map_block(100);
    pair.expose(client, block, RP_WR_REMOTE_WRITE);
    rp_mem_unmap(block.mem);
    rp_free(client.loop, block.addr, block.bytes);
    pair.take_report(RP_SIM_UNMAPPED, "exposure 1 of 100 bytes");
}

TEST(misuse, ExposedMemoryChangedWithoutSync)
{
    const rp_segment window = pair.buffer(server, 100);
    const Posted& exposure = pair.expose(server, window, RP_WR_REMOTE_READ);
    touch(window);
    const Posted& read = pair.aim(client, RP_OP_READ, 100, exposure);
    POINTERS_EQUAL(&read, pair.take_report(RP_SIM_UNSYNCED, "without a sync, under Read").wr);
    pair.run_until([&] { return read.is_done; });
    CHECK(std::memcmp(window.addr, read.segments[0].addr, 100) != 0);
}

TEST(misuse, ChangeThatASyncWouldLose)
{
    const rp_segment window = pair.buffer(server, 100);
    pair.expose(server, window, RP_WR_REMOTE_WRITE);
    touch(window);
    rp_mem_sync(window.mem, window.addr, window.bytes, RP_SYNC_FOR_CPU);
    pair.take_report(RP_SIM_UNSYNCED, "exposure 1 of 100 bytes");
}

TEST(misuse, PeersWriteShowsOnlyAfterASync)
{
    const rp_segment window = pair.buffer(server, 1);
    const Posted& exposure = pair.expose(server, window, RP_WR_REMOTE_WRITE);
    Posted& written = pair.prepare(RP_OP_WRITE, pair.buffer(client, 1));
    written.remote_addr = exposure.remote_addr;
    written.remote_key = exposure.remote_key;
    touch(written.segments[0]);
    pair.post(client, written);
    pair.run_until([&] { return written.is_done; });
    LONGS_EQUAL(0, *static_cast<uint8_t*>(window.addr));
    rp_mem_sync(window.mem, window.addr, window.bytes, RP_SYNC_FOR_CPU);
    LONGS_EQUAL(1, *static_cast<uint8_t*>(window.addr));
}

TEST(misuse, SendChangedInFlight)
{
    const Posted& received = pair.post(server, RP_OP_RECEIVE, 100);
    pair.run_for(RP_MILLISECOND);
    const Posted& sent = pair.post(client, RP_OP_SEND, 100);
    touch(sent.segments[0]);
    POINTERS_EQUAL(&sent, pair.take_report(RP_SIM_CHANGED_IN_FLIGHT, "Send 1 of 100 bytes").wr);
    pair.run_until([&] { return received.is_done; });
}

TEST(misuse, ReceiveChangedInFlight)
{
    const Posted& received = pair.post(server, RP_OP_RECEIVE, 100);
    pair.run_for(RP_MILLISECOND);
    touch(received.segments[0]);
    pair.post(client, RP_OP_SEND, 100);
    POINTERS_EQUAL(&received, pair.take_report(RP_SIM_CHANGED_IN_FLIGHT, "receive 1 of 100 bytes").wr);
}

TEST(misuse, FreeWithAnotherSize)
{
    rp_free(client.loop, rp_alloc(client.loop, 100), 96);
    pair.take_report(RP_SIM_BAD_FREE, "a block of 100 bytes as 96");
}

TEST(misuse, LeakNamesWhatIsLeft)
{
    for (rp_cm_id** id : {&pair.listener, &server.id, &client.id})
        rp_cm_destroy(std::exchange(*id, nullptr));
    void* block = rp_alloc(client.loop, 12345);
    CHECK_STATUS(RP_E_BUSY, rp_sim_destroy(pair.sim));
    POINTERS_EQUAL(client.host, pair.take_report(RP_SIM_LEAK, "host2 leaves 1 block, the newest of 12345 bytes").host);
    rp_free(client.loop, block, 12345);
}

TEST(misuse, LeakNamesItsRequest)
{
    const Posted& received = pair.post(client, RP_OP_RECEIVE, 100);
    CHECK_OK(rp_sim_inject(server.host, RP_SIM_PARTITION, 0, RP_FOREVER));
    for (rp_cm_id** id : {&pair.listener, &server.id})
        rp_cm_destroy(std::exchange(*id, nullptr));
    pair.run_for(40 * RP_SECOND);
    CHECK_STATUS(RP_E_BUSY, rp_sim_destroy(pair.sim));
    POINTERS_EQUAL(&received, pair.take_report(RP_SIM_LEAK, " is open").wr);
}

TEST_GROUP(unreported){};

TEST(unreported, MisuseThatWasOnlyLoggedFailsTheEnd)
{
    rp_sim* sim = nullptr;
    rp_sim_host* host = nullptr;
    rp_loop* loop = nullptr;
    CHECK_OK(rp_sim_create(nullptr, &sim));
    CHECK_OK(rp_sim_add_host(sim, nullptr, &host));
    CHECK_OK(rp_sim_add_loop(host, &loop));
    rp_free(loop, rp_alloc(loop, 8), 16);
    CHECK_STATUS(RP_E_PROTOCOL, rp_sim_destroy(sim));
}
