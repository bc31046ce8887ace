// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads, Writes and exposures. Both ends share the rig, so keys need not travel in messages.
#include "tests/contract/steps.h"

#include <algorithm>

namespace rp::contract {
namespace {

constexpr uint32_t guard_bytes = 64;

struct Shape {
    uint32_t bytes;
    uint32_t local_offset, remote_offset; // into blocks of their own
};

// Moves the bytes with the least access that will do, and checks that those around the sink are untouched.
Script transfer(Rig& t, End& initiator, End& target, rp_op op, const Shape& shape)
{
    const bool reading = op == RP_OP_READ;
    const rp_segment local_block =
        t.block(initiator, shape.local_offset + shape.bytes + guard_bytes, reading ? RP_MEM_SINK : RP_MEM_SOURCE);
    const uint32_t access = (reading ? RP_MEM_SOURCE : RP_MEM_SINK) | (shape.bytes % 2 != 0 ? RP_MEM_EXPOSE_ONLY : 0);
    const rp_segment remote_block = t.block(target, shape.remote_offset + shape.bytes + guard_bytes, access);
    const rp_segment local = part(local_block, shape.local_offset, shape.bytes);
    const rp_segment remote = part(remote_block, shape.remote_offset, shape.bytes);
    filled(reading ? remote : local, shape.bytes);

    Request& exposure = expose(t, target, remote, reading ? RP_WR_REMOTE_READ : RP_WR_REMOTE_WRITE);
    co_await succeed(t, exposure);
    Request& moved = t.post(initiator, aim(t, op, local, exposure));
    co_await succeed(t, moved);
    EXPECT_EQUAL(shape.bytes, moved.bytes);
    if (!reading)
        co_await exchange(t, initiator, target);
    co_await succeed(t, revoke(t, target, exposure));

    const rp_segment sink = reading ? local_block : remote_block;
    const uint32_t offset = reading ? shape.local_offset : shape.remote_offset;
    EXPECT(holds(part(sink, offset, shape.bytes), shape.bytes));
    EXPECT(holds(part(sink, 0, offset), 0) && holds(part(sink, offset + shape.bytes, guard_bytes), 0));
    t.recycle();
}

template <rp_op op>
Script any_size_and_alignment(Rig& t)
{
    Link link;
    co_await open(t, link);
    const uint32_t largest = std::min(link.client->device().max_rdma_bytes, 1U << 20);
    const Shape shapes[] = {{1, 0, 0},        {2, 4095, 4095},  {4096, 0, 0},         {4097, 1, 3},
                            {12289, 4093, 7}, {65535, 5, 4094}, {largest, 4095, 4093}};
    for (const Shape& shape : shapes)
        co_await transfer(t, *link.client, *link.server, op, shape);
    co_await transfer(t, *link.server, *link.client, op, shapes[5]);
}

Script zeroed_parameters_allow_reads_both_ways(Rig& t)
{
    Link link{.connect = {.size = sizeof link.connect}, .accept = {.size = sizeof link.accept}};
    co_await open(t, link);
    co_await succeed(t, t.post(*link.client, t.prepare(RP_OP_READ)));
    co_await transfer(t, *link.client, *link.server, RP_OP_READ, {5000, 1, 2});
    co_await transfer(t, *link.server, *link.client, RP_OP_READ, {5000, 1, 2});
}

Script expose_only_memory_serves_nothing_else(Rig& t)
{
    Link link;
    co_await open(t, link);
    const rp_segment block = t.block(*link.client, 100, RP_MEM_SOURCE | RP_MEM_SINK | RP_MEM_EXPOSE_ONLY);
    for (const rp_op op : {RP_OP_RECEIVE, RP_OP_SEND, RP_OP_WRITE, RP_OP_READ})
        EXPECT_STATUS(RP_E_INVALID, t.try_post(*link.client, t.prepare(op, block)));
}

// A provider may signal only the last of a run of Sends and Writes. Nothing follows a burst here to push it out, and
// some bursts end in, or are cut by, a request that a provider may complete on the spot.
Script bursts_complete_without_later_traffic(Rig& t)
{
    Link link;
    link.connect.send_depth = 40;
    co_await open(t, link);
    const uint32_t lengths[] = {1, 2, 5, 16, 17, 45};
    for (const uint32_t length : lengths) {
        const rp_segment source = filled(t.buffer(*link.client, 200), length);
        const rp_segment sink = t.buffer(*link.server, length * 200);
        const rp_segment window = t.block(*link.server, 200);
        Request& exposure = expose(t, *link.server, window, RP_WR_REMOTE_WRITE);
        for (uint32_t index = 0; index < length; ++index)
            receive(t, *link.server, part(sink, index * 200, 200));
        co_await succeed(t, exposure);

        Request* last = nullptr;
        Request* lent = nullptr;
        for (uint32_t index = 0; index < length; ++index) {
            if (index % 7 == 1)
                t.post(*link.client, aim(t, RP_OP_WRITE, source, exposure));
            last = &send(t, *link.client, part(source, 0, 200 - index * 4));
            if (index == 4)
                lent = &expose(t, *link.client, source, RP_WR_REMOTE_READ);
        }
        AWAIT(t.outstanding() == 0);
        EXPECT_OK(last->status);
        EXPECT(holds(part(sink, (length - 1) * 200, last->bytes), length));
        if (lent != nullptr)
            co_await succeed(t, revoke(t, *link.client, *lent));
        co_await succeed(t, revoke(t, *link.server, exposure));
        EXPECT(holds(window, length > 1 ? length : 0));
        t.recycle();
    }
}

Script parts_of_an_exposure_are_addressed(Rig& t)
{
    Link link;
    co_await open(t, link);
    const rp_segment window = part(t.block(*link.server, 200000), 77, 150000);
    Request& exposure = expose(t, *link.server, window, RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE);
    co_await succeed(t, exposure);
    const rp_segment copy = t.buffer(*link.client, 9002);
    t.post(*link.client, aim(t, RP_OP_WRITE, {}, exposure));
    t.post(*link.client, aim(t, RP_OP_WRITE, filled(t.buffer(*link.client, 9000), 1), exposure, 140999));
    co_await succeed(t, t.post(*link.client, aim(t, RP_OP_READ, copy, exposure, 140998)));
    EXPECT(holds(part(copy, 0, 1), 0) && holds(part(copy, 1, 9000), 1) && holds(part(copy, 9001, 1), 0));
    co_await succeed(t, revoke(t, *link.server, exposure));
    EXPECT(holds(part(window, 0, 140999), 0) && holds(part(window, 140999, 9000), 1));
}

Script exposed_memory_is_synced_by_its_owner(Rig& t)
{
    Link link;
    co_await open(t, link);
    const rp_segment window = t.block(*link.server, 6000);
    const rp_segment local = t.buffer(*link.client, 6000);
    Request& exposure = expose(t, *link.server, window, RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE);
    co_await succeed(t, exposure);
    for (uint32_t seed = 1; seed < 5; seed += 2) {
        filled(window, seed);
        rp_mem_sync(window.mem, window.addr, window.bytes, RP_SYNC_FOR_DEVICE);
        co_await succeed(t, t.post(*link.client, aim(t, RP_OP_READ, local, exposure)));
        EXPECT(holds(local, seed));
        t.post(*link.client, aim(t, RP_OP_WRITE, filled(local, seed + 1), exposure));
        co_await exchange(t, *link.client, *link.server);
        rp_mem_sync(window.mem, window.addr, window.bytes, RP_SYNC_FOR_CPU);
        EXPECT(holds(window, seed + 1));
    }
    co_await succeed(t, revoke(t, *link.server, exposure));
}

Script unmap_waits_for_users_and_keeps_the_bytes(Rig& t)
{
    Link link;
    co_await open(t, link);
    const rp_segment remote = filled(t.block(*link.server, 30000), 1);
    const rp_segment early = t.block(*link.client, 30000);
    const rp_segment late = t.block(*link.client, 30000);
    Request& exposure = expose(t, *link.server, remote, RP_WR_REMOTE_READ);
    t.unmap(remote);
    co_await succeed(t, exposure);
    Request& first = t.post(*link.client, aim(t, RP_OP_READ, early, exposure));
    Request& second = t.post(*link.client, aim(t, RP_OP_READ, late, exposure));
    t.unmap(early);
    co_await succeed(t, first);
    co_await succeed(t, second);
    t.unmap(filled(late, 2));
    co_await succeed(t, revoke(t, *link.server, exposure));
    EXPECT(holds(early, 1) && holds(late, 2) && holds(remote, 1));
}

Script each_exposure_has_a_fresh_key(Rig& t)
{
    constexpr uint32_t count = 20;
    Link link;
    co_await open(t, link);
    const rp_segment remote = t.block(*link.server, count * 100);
    const rp_segment local = t.buffer(*link.client, count * 100);
    uint32_t keys[2 * count];
    for (uint32_t round = 0; round < 2; ++round) {
        filled(remote, round + 1);
        Request* exposures[count];
        for (uint32_t index = 0; index < count; ++index)
            exposures[index] = &expose(t, *link.server, part(remote, index * 100, 100), RP_WR_REMOTE_READ);
        for (uint32_t index = 0; index < count; ++index) {
            co_await succeed(t, *exposures[index]);
            uint32_t* const known_end = keys + round * count + index;
            *known_end = exposures[index]->remote_key;
            EXPECT(*known_end != 0 && std::find(keys, known_end, *known_end) == known_end);
            t.post(*link.client, aim(t, RP_OP_READ, part(local, index * 100, 100), *exposures[index]));
        }
        AWAIT(t.outstanding() == 0);
        EXPECT(holds(local, round + 1));
        for (const Request* exposure : exposures)
            revoke(t, *link.server, *exposure);
        AWAIT(t.outstanding() == 0);
    }
}

// A slot's key has eight bits to change, and some drivers hand a freed key straight back. A late Write names both the
// key and the address, so that pair must not return.
Script revoked_exposure_never_comes_back(Rig& t)
{
    Link link;
    co_await open(t, link);
    Request& exposure = t.prepare(RP_OP_EXPOSE, t.block(*link.server, 100), RP_WR_REMOTE_WRITE);
    Request& revocation = t.prepare(RP_OP_REVOKE);
    uint32_t first_key = 0;
    uint64_t first_addr = 0;
    for (uint32_t round = 0; round < 520; ++round) {
        co_await succeed(t, t.post(*link.server, exposure));
        if (round == 0) {
            first_key = exposure.remote_key;
            first_addr = exposure.remote_addr;
        } else {
            EXPECT(exposure.remote_key != first_key || exposure.remote_addr != first_addr);
        }
        revocation.remote_key = exposure.remote_key;
        co_await succeed(t, t.post(*link.server, revocation));
    }
}

Script exposure_may_be_zero_based(Rig& t)
{
    Link link;
    co_await open(t, link);
    SKIP_UNLESS(link.server->can(RP_CAN_ZERO_BASE), "the device has no zero-based regions");
    const rp_segment remote = filled(part(t.block(*link.server, 100000), 5001, 20000), 1);
    const rp_segment local = t.buffer(*link.client, 19000);
    Request& exposure = expose(t, *link.server, remote, RP_WR_REMOTE_READ | RP_WR_ZERO_BASED);
    co_await succeed(t, exposure);
    EXPECT(exposure.remote_addr < 64 << 10); // the largest page of any port
    co_await succeed(t, t.post(*link.client, aim(t, RP_OP_READ, local, exposure, 1000)));
    EXPECT(holds(local, 1, 1000));
    co_await succeed(t, revoke(t, *link.server, exposure));
}

Script write_carries_immediate_data(Rig& t)
{
    Link link;
    co_await open(t, link);
    SKIP_UNLESS(link.client->can(RP_CAN_IMMEDIATE), "the device has no immediate data");
    const rp_segment untouched = filled(t.buffer(*link.server, 16), 2);
    Request& received = receive(t, *link.server, untouched);
    Request& exposure = expose(t, *link.server, t.block(*link.server, 5000), RP_WR_REMOTE_WRITE);
    co_await succeed(t, exposure);
    co_await t.pause();
    Request& written = aim(t, RP_OP_WRITE, filled(t.buffer(*link.client, 5000), 1), exposure);
    written.flags = RP_WR_IMMEDIATE;
    written.immediate = 0xa1b2c3d4;
    t.post(*link.client, written);
    co_await succeed(t, received);
    co_await succeed(t, revoke(t, *link.server, exposure));
    EXPECT_EQUAL(RP_WR_IMMEDIATE, received.flags);
    EXPECT_EQUAL(0xa1b2c3d4, received.immediate);
    EXPECT_EQUAL(0, received.bytes); // devices report the Write's length, which the buffer does not hold
    EXPECT(holds(exposure.segments[0], 1) && holds(untouched, 2));
}

// Without the fence, the Write may land while the Read is still being served.
Script fence_waits_for_earlier_reads(Rig& t)
{
    constexpr uint32_t bytes = 64 << 10;
    Link link;
    co_await open(t, link);
    const rp_segment remote = filled(t.block(*link.server, bytes), 1);
    const rp_segment copy = t.block(*link.client, bytes);
    Request& exposure = expose(t, *link.server, remote, RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE);
    co_await succeed(t, exposure);
    Request& read = t.post(*link.client, aim(t, RP_OP_READ, copy, exposure));
    Request& written = aim(t, RP_OP_WRITE, filled(t.buffer(*link.client, 100), 2), exposure, bytes - 100);
    written.flags = RP_WR_FENCE;
    t.post(*link.client, written);
    co_await exchange(t, *link.client, *link.server);
    co_await succeed(t, read);
    co_await succeed(t, revoke(t, *link.server, exposure));
    EXPECT(holds(copy, 1) && holds(part(remote, bytes - 100, 100), 2));
}

Script read_at_depths(Rig& t, End& listener, uint32_t issued, uint32_t served)
{
    constexpr uint32_t count = 64, bytes = 256;
    Link link{.listener = &listener};
    link.connect.initiator_depth = issued;
    link.accept.responder_resources = served;
    link.connect.responder_resources = link.accept.initiator_depth = 1;
    co_await open(t, link);
    const uint32_t agreed = std::min(std::min(issued, link.client->device().max_initiator_depth),
                                     std::min(served, link.server->device().max_responder_resources));
    // Linux's siw serves as many Reads as the initiator asks for, whatever its application said, and says so.
    const bool raised = link.client->device().transport == RP_TRANSPORT_IWARP && link.client->initiator_depth == issued;
    EXPECT_EQUAL(raised ? issued : agreed, link.client->initiator_depth);
    EXPECT_EQUAL(agreed, link.server->responder_resources);
    EXPECT_EQUAL(link.client->initiator_depth, query(t, *link.client).initiator_depth);
    EXPECT_EQUAL(1, link.client->responder_resources);

    const rp_segment local = t.block(*link.client, count * bytes);
    Request& exposure = expose(t, *link.server, filled(t.block(*link.server, count * bytes), 1), RP_WR_REMOTE_READ);
    co_await succeed(t, exposure);
    for (uint32_t index = 0; index < count; ++index)
        t.post(*link.client, aim(t, RP_OP_READ, part(local, index * bytes, bytes), exposure, index * bytes));
    AWAIT(t.outstanding() == 0);
    EXPECT(holds(local, 1));
    co_await succeed(t, revoke(t, *link.server, exposure));
    t.recycle();
}

Script reads_keep_to_the_agreed_depth(Rig& t)
{
    End& listener = listen(t, t.config.local);
    const uint32_t depths[] = {1, 8, 16};
    for (const uint32_t issued : depths) {
        for (const uint32_t served : depths)
            co_await read_at_depths(t, listener, issued, served);
    }
}

constexpr Case provider_memory_table[] = {
    {"provider/write_of_any_size_and_alignment", on_rig<any_size_and_alignment<RP_OP_WRITE>>},
    {"provider/read_of_any_size_and_alignment", on_rig<any_size_and_alignment<RP_OP_READ>>},
    {"provider/zeroed_parameters_allow_reads_both_ways", on_rig<zeroed_parameters_allow_reads_both_ways>},
    {"provider/expose_only_memory_serves_nothing_else", on_rig<expose_only_memory_serves_nothing_else>},
    {"provider/bursts_complete_without_later_traffic", on_rig<bursts_complete_without_later_traffic>},
    {"provider/parts_of_an_exposure_are_addressed", on_rig<parts_of_an_exposure_are_addressed>},
    {"provider/exposed_memory_is_synced_by_its_owner", on_rig<exposed_memory_is_synced_by_its_owner>},
    {"provider/unmap_waits_for_users_and_keeps_the_bytes", on_rig<unmap_waits_for_users_and_keeps_the_bytes>},
    {"provider/each_exposure_has_a_fresh_key", on_rig<each_exposure_has_a_fresh_key>},
    {"provider/revoked_exposure_never_comes_back", on_rig<revoked_exposure_never_comes_back>},
    {"provider/exposure_may_be_zero_based", on_rig<exposure_may_be_zero_based>},
    {"provider/write_carries_immediate_data", on_rig<write_carries_immediate_data>},
    {"provider/fence_waits_for_earlier_reads", on_rig<fence_waits_for_earlier_reads>},
    {"provider/reads_keep_to_the_agreed_depth", on_rig<reads_keep_to_the_agreed_depth>},
};

} // namespace

constinit const Table memory_cases{provider_memory_table};

} // namespace rp::contract
