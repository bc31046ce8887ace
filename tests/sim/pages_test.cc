// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What only the simulator can ask of page lists: what they allocate, and what happens when that fails.
#include "rdmaport/pages.h"
#include "tests/sim/pair.h"

using namespace rp::test;

namespace {

struct Scattered {
    Scattered(size_t count, size_t each) : memory(2 * count * each + 4096)
    {
        uint8_t* first = memory.data() + (0 - reinterpret_cast<uintptr_t>(memory.data())) % 4096;
        for (size_t index = 0; index < count; ++index)
            extents.push_back({first + 2 * index * each, each});
        CHECK_OK(rp_pages_from_extents(&pages, extents.data(), count));
    }

    rp_segment map(Side& side) const
    {
        rp_mem* mem = nullptr;
        CHECK_OK(rp_mem_map_pages(rp_cm_device(side.id), &pages, RP_MEM_SOURCE | RP_MEM_SINK, &mem));
        return rp_mem_segment(mem, 0, pages.bytes);
    }

    std::vector<uint8_t> memory;
    std::vector<rp_extent> extents;
    rp_pages pages{};
};

// As a storage command does: both ends map a list, and the server Reads the client's.
void run_command(Pair& pair, const Scattered& source, const Scattered& sink, uint8_t first_byte)
{
    std::vector<uint8_t> sent(source.pages.bytes), received(sent.size());
    std::generate(sent.begin(), sent.end(), [next = uint32_t{first_byte}]() mutable { return next++ % 251; });
    CHECK_OK(rp_pages_write(&source.pages, 0, sent.data(), sent.size()));
    const rp_segment theirs = source.map(pair.client), ours = sink.map(pair.server);
    const Posted& exposure = pair.expose(pair.client, theirs, RP_WR_REMOTE_READ);
    Posted &read = pair.prepare(RP_OP_READ, ours), &revoke = pair.prepare(RP_OP_REVOKE, {});
    read.remote_addr = exposure.remote_addr;
    read.remote_key = revoke.remote_key = exposure.remote_key;
    pair.post(pair.server, read);
    rp_mem_unmap(theirs.mem);
    rp_mem_unmap(ours.mem);
    pair.run_until([&] { return read.is_done; });
    pair.post(pair.client, revoke);
    pair.run_until([&] { return revoke.is_done; });
    CHECK_OK(read.status);
    CHECK_OK(rp_pages_read(&sink.pages, 0, received.data(), received.size()));
    CHECK(sent == received);
}

} // namespace

TEST_GROUP(pages){};

TEST(pages, CommandsAllocateNothingAfterTheFirst)
{
    for (const char* profile : {"rxe", "siw", "hermon", "soft"}) {
        for (const size_t each : {4096, 1000}) {
            const Scattered source{40, each}, sink{40, each};
            Pair pair{profile};
            pair.connect();
            run_command(pair, source, sink, 0);
            for (const Side* side : {&pair.client, &pair.server})
                CHECK_OK(rp_sim_inject(side->host, RP_SIM_FAIL_ALLOCATION, 1, RP_FOREVER));
            for (uint8_t round = 1; round < 5; ++round)
                run_command(pair, source, sink, round);
            rp_sim_info info{.size = sizeof info};
            CHECK_OK(rp_sim_query(pair.sim, &info));
            CHECK_EQUAL(0, info.faults);
            pair.finish();
        }
    }
}

TEST(pages, CopyMayBeLargerThanAnyBuffer)
{
    const Scattered source{2, RP_MAX_BUFFER_BYTES / 2 + 1}, sink{2, RP_MAX_BUFFER_BYTES / 2 + 1};
    Pair pair{"hermon"};
    pair.connect();
    run_command(pair, source, sink, 1);
    pair.finish();
}

TEST(pages, RequestWithoutMemoryForItsCopiesIsRefusedAsItWas)
{
    const Scattered small{8, 100}, large{8, 1000};
    bool was_accepted = false;
    uint64_t nth = 0;
    while (!was_accepted) {
        Pair pair;
        pair.connect();
        const rp_segment first = small.map(pair.client), second = large.map(pair.client);
        Posted& receive = pair.prepare(RP_OP_RECEIVE, first);
        receive.segments[receive.segment_count++] = second;
        CHECK_OK(rp_sim_inject(pair.client.host, RP_SIM_FAIL_ALLOCATION, ++nth, 0));
        const rp_status status = rp_post(pair.client.id, &receive);
        was_accepted = status == RP_OK;
        receive.is_done = !was_accepted;
        CHECK(was_accepted || (status == RP_E_NO_MEMORY && receive.segments[0].mem == first.mem &&
                               receive.segments[0].addr == first.addr && receive.segments[1].mem == second.mem));
        rp_mem_unmap(first.mem);
        rp_mem_unmap(second.mem);
        rp_sim_set_faults(pair.sim, 0);
        pair.finish();
    }
    CHECK(nth > 4); // some failures came after the first segment had its copy
}
