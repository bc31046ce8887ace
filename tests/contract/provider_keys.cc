// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keys as a storage protocol uses them: reserved at connect, written into the command, invalidated by the reply.
#include "tests/contract/steps.h"

#include <algorithm>
#include <string_view>

namespace rp::contract {
namespace {

uint64_t counted(const Rig& t, std::string_view name)
{
    const auto is_named = [&](const char* other) {
        return std::ranges::all_of(name, [&](char letter) { return letter == *other++; }) && *other == '\0';
    };
    uint32_t index = 0;
    while (!is_named(rp_counter_name(index)))
        ++index;
    return rp_counter_value(t.loop, index);
}

// One descriptor of a protocol's.
struct KeyLayout {
    uint32_t bytes, key_at, addr_at, order;
};

constexpr KeyLayout key_layouts[] = {
    {16, 0, 8, RP_WR_KEY_BIG_ENDIAN},     // RPC-over-RDMA's segment
    {16, 11, 0, RP_WR_KEY_LITTLE_ENDIAN}, // NVMe's keyed SGL
    {12, 0, 4, RP_WR_KEY_BIG_ENDIAN},     // iSER's STag and VA
    {16, 8, 0, RP_WR_KEY_BIG_ENDIAN},     // SRP's direct buffer
};

Request& expose_in(Rig& t, End& end, rp_segment memory, uint32_t access, rp_segment descriptor, const KeyLayout& layout)
{
    Request& exposure = t.prepare(RP_OP_EXPOSE, memory, access | layout.order);
    exposure.segment_count = 3;
    exposure.segments[1] = part(descriptor, layout.key_at, 4);
    exposure.segments[2] = part(descriptor, layout.addr_at, 8);
    return t.post(end, exposure);
}

// Puts the pattern of `seed` back in the number's place, so that the caller can check the rest.
uint64_t take_number(rp_segment message, uint32_t at, uint32_t bytes, uint32_t order, uint32_t seed)
{
    const Bytes field = bytes_of(part(message, at, bytes));
    uint64_t number = 0;
    for (size_t index = 0; index < field.size(); ++index)
        number = number << 8 | field[order == RP_WR_KEY_BIG_ENDIAN ? index : bytes - 1 - index];
    fill(field, seed, at);
    return number;
}

Request& aim_by(Rig& t, rp_op op, rp_segment local, rp_segment message, uint32_t at, const KeyLayout& layout)
{
    Request& request = t.prepare(op, local);
    request.remote_key = take_number(message, at + layout.key_at, 4, layout.order, 1);
    request.remote_addr = take_number(message, at + layout.addr_at, 8, layout.order, 1);
    return request;
}

// A command with data in both directions. Keeps in `batches` the fewest that one has taken.
Script command_with_two_keys(Rig& t, Link& link, const KeyLayout& layout, uint32_t bytes, uint64_t& batches)
{
    End &client = *link.client, &server = *link.server;
    const uint32_t first = 5, second = first + layout.bytes;
    const rp_segment message = filled(t.buffer(client, bytes), 1), arrived = t.buffer(server, bytes);
    const rp_segment source = filled(t.block(client, 5000), 2), sink = t.block(client, 5000);
    Request& received = receive(t, server, arrived);
    co_await t.pause();

    const uint64_t before = counted(t, "wr_batches");
    Request& read = expose_in(t, client, source, RP_WR_REMOTE_READ, part(message, first, layout.bytes), layout);
    Request& written = expose_in(t, client, sink, RP_WR_REMOTE_WRITE, part(message, second, layout.bytes), layout);
    co_await succeed(t, send(t, client, message));
    batches = std::min(batches, counted(t, "wr_batches") - before);
    co_await succeed(t, received);

    const rp_segment copy = t.buffer(server, 5000);
    Request& fetch = aim_by(t, RP_OP_READ, copy, arrived, first, layout);
    Request& store = aim_by(t, RP_OP_WRITE, copy, arrived, second, layout);
    EXPECT(holds(arrived, 1));
    co_await succeed(t, t.post(server, fetch));
    t.post(server, store);
    co_await exchange(t, server, client);
    co_await succeed(t, read);
    co_await succeed(t, written);
    EXPECT(read.remote_key == fetch.remote_key && read.remote_addr == fetch.remote_addr);
    revoke(t, client, read);
    revoke(t, client, written);
    AWAIT(t.outstanding() == 0);
    EXPECT(holds(sink, 2));
    t.recycle();
}

// The shorter message goes inline where any does.
Script keys_are_written_into_their_send(Rig& t)
{
    Link link;
    link.connect.regions = 2;
    co_await open(t, link);
    uint64_t batches = UINT64_MAX; // the fewest, since the core's own probes count too
    for (const KeyLayout& layout : key_layouts) {
        co_await command_with_two_keys(t, link, layout, 40, batches);
        co_await command_with_two_keys(t, link, layout, 300, batches);
    }
    EXPECT_EQUAL(link.client->can(RP_CAN_EXPOSE_WITH_SEND) ? 1 : 2, batches);
}

Script send_waits_while_regions_are_made(Rig& t)
{
    Link link;
    link.connect.send_depth = 1;
    co_await open(t, link);
    uint64_t batches = 0;
    co_await command_with_two_keys(t, link, key_layouts[0], 300, batches);
}

Script reserved_regions_are_made_at_connect(Rig& t)
{
    constexpr uint32_t count = 8;
    Link link;
    link.connect.regions = link.accept.regions = count;
    co_await open(t, link);
    EXPECT_EQUAL(2 * count, counted(t, "regions_created"));
    for (End* end : {link.client, link.server}) {
        const rp_segment window = t.block(*end, 100);
        for (uint32_t index = 0; index < count; ++index)
            co_await succeed(t, expose(t, *end, window, RP_WR_REMOTE_READ));
    }
    EXPECT_EQUAL(2 * count, counted(t, "regions_created"));
    co_await succeed(t, expose(t, *link.client, t.block(*link.client, 100), RP_WR_REMOTE_READ));
    EXPECT_EQUAL(2 * count + 1, counted(t, "regions_created"));
    rp_cm_disconnect(link.client->id);
    co_await both_end(t, link);
}

// The server writes and invalidates. The client never revokes, and has unmapped its memory early.
Script reply_with_invalidation(Rig& t, Link& link, uint32_t seed, uint32_t& key)
{
    const rp_segment window = t.block(*link.client, 3000);
    const rp_segment data = filled(t.buffer(*link.server, 3000), seed);
    Request& received = receive(t, *link.client, t.buffer(*link.client, 16));
    Request& exposure = expose(t, *link.client, window, RP_WR_REMOTE_WRITE);
    t.unmap(window);
    co_await succeed(t, exposure);
    const uint64_t unmaps = counted(t, "mem_unmaps");
    t.post(*link.server, aim(t, RP_OP_WRITE, data, exposure));
    Request& reply = t.prepare(RP_OP_SEND, part(data, 0, 16), RP_WR_INVALIDATE);
    key = reply.remote_key = exposure.remote_key;
    t.post(*link.server, reply);
    co_await succeed(t, received);
    EXPECT(holds(window, seed));
    EXPECT(counted(t, "mem_unmaps") > unmaps);
    AWAIT(t.outstanding() == 0);
    t.recycle();
}

template <uint32_t reserved, uint32_t most_regions>
Script invalidated_key_needs_no_revoke(Rig& t)
{
    Link link;
    link.connect.regions = reserved;
    co_await open(t, link);
    SKIP_UNLESS(link.server->can(RP_CAN_SEND_INVALIDATE) && link.client->can(RP_CAN_BE_INVALIDATED),
                "the device has no remote invalidation");
    uint32_t keys[2];
    for (uint32_t round = 0; round < most_regions + 6; ++round)
        co_await reply_with_invalidation(t, link, round + 1, keys[round != 0 ? 1 : 0]);
    EXPECT_EQUAL(most_regions, counted(t, "regions_created"));

    // The first key's region has been reused, and the last one's has not.
    for (const uint32_t key : keys) {
        Request& late = t.prepare(RP_OP_REVOKE);
        late.remote_key = key;
        co_await succeed(t, t.post(*link.client, late));
    }
    co_await reply_with_invalidation(t, link, 1, keys[0]);
}

constexpr Case provider_keys_table[] = {
    {"provider/keys_are_written_into_their_send", on_rig<keys_are_written_into_their_send>},
    {"provider/send_waits_while_regions_are_made", on_rig<send_waits_while_regions_are_made>},
    {"provider/reserved_regions_are_made_at_connect", on_rig<reserved_regions_are_made_at_connect>},
    {"provider/invalidated_key_needs_no_revoke", on_rig<invalidated_key_needs_no_revoke<0, 64>>},
    {"provider/invalidated_reserved_region_is_reused", on_rig<invalidated_key_needs_no_revoke<2, 2>>},
};

} // namespace

constinit const Table key_cases{provider_keys_table};

} // namespace rp::contract
