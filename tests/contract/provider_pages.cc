// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Page lists under each kind of request. Their memory is filled and checked extent by extent, not through the library.
#include "rdmaport/pages.h"
#include "tests/contract/steps.h"

#include <algorithm>

namespace rp::contract {
namespace {

constexpr uint32_t list_page_bytes = 4096;
constexpr uint32_t read_and_write = RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE;

// Equal extents, which lie in memory in reverse order.
struct Spread {
    uint32_t count, bytes, stride;
};

constexpr Spread whole_pages{16, list_page_bytes, 2 * list_page_bytes};
constexpr Spread with_gaps{13, 5001, 8200};
constexpr Spread crumbs{1500, 7, 11}; // more than one system call takes

struct Scatter {
    Scatter(Rig& t, End& end, Spread spread, uint32_t access = RP_MEM_SOURCE | RP_MEM_SINK)
    {
        arena = t.allocate(spread.count * spread.stride + list_page_bytes);
        const Bytes table = t.allocate(spread.count * sizeof(rp_extent));
        if (!t.open())
            return;
        extents = {reinterpret_cast<rp_extent*>(table.data()), spread.count};
        uint8_t* first = arena.data() + (0 - reinterpret_cast<uintptr_t>(arena.data())) % list_page_bytes;
        for (uint32_t index = 0; index < spread.count; ++index)
            extents[index] = {first + size_t{spread.count - 1 - index} * spread.stride, spread.bytes};
        rp_pages pages{};
        EXPECT_OK(rp_pages_from_extents(&pages, extents.data(), extents.size()));
        whole = t.map(end, pages, access);
    }

    // Calls `visit(bytes, offset in the range)`.
    void each_part(uint32_t offset, uint32_t count, auto visit) const
    {
        for (uint32_t done = 0; done < count && !extents.empty();) {
            const uint32_t each = extents[0].bytes, skipped = (offset + done) % each;
            const uint32_t bytes = std::min(count - done, each - skipped);
            visit(Bytes{static_cast<uint8_t*>(extents[(offset + done) / each].addr) + skipped, bytes}, done);
            done += bytes;
        }
    }

    rp_segment filled(uint32_t offset, uint32_t count, uint32_t seed, uint32_t from = 0) const
    {
        each_part(offset, count, [&](Bytes bytes, uint32_t done) { fill(bytes, seed, from + done); });
        return part(whole, offset, count);
    }

    bool has(uint32_t offset, uint32_t count, uint32_t seed, uint32_t from = 0) const
    {
        bool is_intact = true;
        each_part(offset, count, [&](Bytes bytes, uint32_t done) { is_intact &= holds(bytes, seed, from + done); });
        return is_intact;
    }

    // And zeros everywhere else, between the extents too. Leaves it all zero.
    bool had_only(uint32_t offset, uint32_t count, uint32_t seed) const
    {
        const bool is_intact = has(offset, count, seed);
        filled(offset, count, 0);
        return is_intact && holds(arena, 0);
    }

    Bytes arena;
    std::span<rp_extent> extents;
    rp_segment whole{};
};

uint64_t count_bounces(Rig& t)
{
    constexpr char wanted[] = "mem_bounces";
    for (uint32_t index = 0; const char* name = rp_counter_name(index); ++index) {
        if (std::equal(wanted, std::end(wanted), name, [](char left, char right) { return left == right; }))
            return rp_counter_value(t.loop, index);
    }
    t.fail({}, "there is no counter ", wanted);
    return 0;
}

// From the client's list to the server's.
Script carry(Rig& t, Link& link, rp_op op, rp_segment source, rp_segment sink)
{
    Request* moved = nullptr;
    if (op == RP_OP_SEND) {
        Request& received = receive(t, *link.server, sink);
        co_await t.pause();
        moved = &send(t, *link.client, source);
        co_await succeed(t, received);
        EXPECT_EQUAL(source.bytes, received.bytes);
        EXPECT(received.segments[0].mem == sink.mem && received.segments[0].addr == sink.addr);
        co_await succeed(t, *moved);
    } else {
        const bool reading = op == RP_OP_READ;
        End &initiator = reading ? *link.server : *link.client, &target = reading ? *link.client : *link.server;
        Request& exposure =
            expose(t, target, reading ? source : sink, reading ? RP_WR_REMOTE_READ : RP_WR_REMOTE_WRITE);
        co_await succeed(t, exposure);
        moved = &t.post(initiator, aim(t, op, reading ? sink : source, exposure));
        co_await succeed(t, *moved);
        if (!reading)
            co_await exchange(t, initiator, target);
        co_await succeed(t, revoke(t, target, exposure));
    }
    EXPECT_EQUAL(source.bytes, moved->bytes);
}

template <rp_op op>
Script any_range_of_a_list(Rig& t)
{
    Link link;
    co_await open(t, link);
    const Spread pairs[][2] = {{whole_pages, whole_pages},
                               {with_gaps, whole_pages},
                               {whole_pages, with_gaps},
                               {crumbs, with_gaps},
                               {with_gaps, crumbs}};
    uint32_t seed = op;
    const auto below = [&](uint32_t bound) { return ((seed = seed * 1664525 + 1013904223) >> 8) % bound; };
    for (const auto& pair : pairs) {
        const Scatter source{t, *link.client, pair[0], RP_MEM_SOURCE}, sink{t, *link.server, pair[1], RP_MEM_SINK};
        const uint32_t most = std::min(source.whole.bytes, sink.whole.bytes);
        const uint32_t sizes[] = {most, 1, 40, 6000, 1 + below(std::max(most, 1U))};
        for (const uint32_t bytes : sizes) {
            const uint32_t from = below(source.whole.bytes - bytes + 1), to = below(sink.whole.bytes - bytes + 1);
            co_await carry(t, link, op, source.filled(from, bytes, bytes), part(sink.whole, to, bytes));
            EXPECT(sink.had_only(to, bytes, bytes) && source.had_only(from, bytes, bytes));
        }
        t.recycle();
    }
}

Script lists_share_a_message_with_other_segments(Rig& t)
{
    Link link;
    co_await open(t, link);
    SKIP_UNLESS(link.client->device().max_segments >= 3, "the device takes fewer than three segments");
    const Scatter head{t, *link.client, with_gaps}, tail{t, *link.client, whole_pages};
    const Scatter first{t, *link.server, whole_pages}, last{t, *link.server, with_gaps};
    const uint32_t sizes[] = {10, 20000};
    for (const uint32_t bytes : sizes) {
        const rp_segment middle = t.buffer(*link.server, 5);
        Request& received = t.prepare(RP_OP_RECEIVE, part(first.whole, 4090, bytes));
        received.segments[1] = middle;
        received.segments[2] = last.whole;
        received.segment_count = 3;
        t.post(*link.server, received);
        co_await t.pause();
        Request& sent = t.prepare(RP_OP_SEND, head.filled(4995, bytes, 7));
        sent.segments[1] = filled(t.buffer(*link.client, 9), 7, bytes);
        sent.segments[2] = tail.filled(4093, bytes, 7, bytes + 9);
        sent.segment_count = 3;
        co_await succeed(t, t.post(*link.client, sent));
        co_await succeed(t, received);
        EXPECT_EQUAL(2 * bytes + 9, received.bytes);
        EXPECT(first.had_only(4090, bytes, 7) && holds(middle, 7, bytes) && last.has(0, bytes + 4, 7, bytes + 5));
        EXPECT(last.has(bytes + 4, last.whole.bytes - bytes - 4, 0));
    }
}

Script list_is_copied_only_where_the_device_says(Rig& t)
{
    Link link;
    co_await open(t, link);
    const Scatter pages{t, *link.client, whole_pages}, gaps{t, *link.client, with_gaps};
    const Scatter range{t, *link.client, {1, 60000, 60000}};
    const rp_segment sink = t.buffer(*link.server, 60000);
    const bool takes_pages = link.client->can(RP_CAN_PAGE_LISTS), takes_gaps = link.client->can(RP_CAN_GAPS);
    const struct {
        rp_segment source;
        bool is_taken;
    } trials[] = {{part(range.whole, 0, 60000), true},
                  {part(pages.whole, 100, 60000), takes_pages},
                  {part(gaps.whole, 5001, 5001), takes_pages},
                  {part(gaps.whole, 100, 60000), takes_gaps}};
    const rp_op ops[] = {RP_OP_SEND, RP_OP_WRITE, RP_OP_READ};
    for (const auto& trial : trials) {
        for (const rp_op op : ops) {
            const uint64_t before = count_bounces(t);
            co_await carry(t, link, op, trial.source, part(sink, 0, trial.source.bytes));
            EXPECT_EQUAL(trial.is_taken ? 0 : 1, count_bounces(t) - before);
        }
    }
}

// The peer writes a part, so the rest must survive whatever copy is made.
Script exposed_list_is_synced_by_its_owner(Rig& t)
{
    Link link;
    co_await open(t, link);
    const Spread spreads[] = {whole_pages, with_gaps};
    for (const Spread& spread : spreads) {
        const Scatter list{t, *link.server, spread, RP_MEM_SOURCE | RP_MEM_SINK | RP_MEM_EXPOSE_ONLY};
        Request& exposure = expose(t, *link.server, list.filled(10, 30000, 1), read_and_write);
        co_await succeed(t, exposure);

        const rp_segment changed = list.filled(4010, 6000, 2);
        rp_mem_sync(changed.mem, changed.addr, changed.bytes, RP_SYNC_FOR_DEVICE);
        const rp_segment seen = t.buffer(*link.client, 10000);
        co_await succeed(t, t.post(*link.client, aim(t, RP_OP_READ, seen, exposure)));
        EXPECT(holds(part(seen, 0, 4000), 1) && holds(part(seen, 4000, 6000), 2));

        co_await succeed(t, t.post(*link.client, aim(t, RP_OP_WRITE, filled(seen, 3), exposure, 10000)));
        co_await exchange(t, *link.client, *link.server);
        const rp_segment written = part(list.whole, 10010, 10000);
        rp_mem_sync(written.mem, written.addr, written.bytes, RP_SYNC_FOR_CPU);
        EXPECT(list.has(10010, 10000, 3));

        co_await succeed(t, revoke(t, *link.server, exposure));
        EXPECT(list.has(10, 4000, 1) && list.has(4010, 6000, 2) && list.has(10010, 10000, 3));
        EXPECT(list.has(20010, 10000, 1, 20000));
        t.recycle();
    }
}

Script copied_list_has_one_writable_key(Rig& t)
{
    Link link;
    co_await open(t, link);
    const Scatter list{t, *link.server, with_gaps};
    Request& first = expose(t, *link.server, part(list.whole, 0, 12000), RP_WR_REMOTE_READ);
    Request& reader = expose(t, *link.server, part(list.whole, 100, 12000), RP_WR_REMOTE_READ);
    Request& beside = expose(t, *link.server, part(list.whole, 12100, 12000), RP_WR_REMOTE_WRITE);
    Request& writer = t.prepare(RP_OP_EXPOSE, part(list.whole, 10, 10), RP_WR_REMOTE_WRITE);
    EXPECT_STATUS(link.server->can(RP_CAN_GAPS) ? RP_OK : RP_E_BUSY, t.try_post(*link.server, writer));
    AWAIT(t.outstanding() == 0);
    EXPECT(first.status == RP_OK && reader.status == RP_OK && beside.status == RP_OK);
    co_await succeed(t, revoke(t, *link.server, first));
    co_await succeed(t, expose(t, *link.server, part(list.whole, 20, 10), RP_WR_REMOTE_WRITE));
    rp_cm_disconnect(link.server->id);
    co_await both_end(t, link);
}

Script list_outlasts_its_unmapping_and_its_connection(Rig& t)
{
    Link link;
    co_await open(t, link);
    const Scatter list{t, *link.server, with_gaps};
    Request& exposure = expose(t, *link.server, part(list.whole, 0, 20000), RP_WR_REMOTE_WRITE);
    co_await succeed(t, exposure);
    const rp_segment source = filled(t.buffer(*link.client, 20000), 5);
    co_await succeed(t, t.post(*link.client, aim(t, RP_OP_WRITE, source, exposure)));
    co_await exchange(t, *link.client, *link.server);
    Request& unused = receive(t, *link.server, part(list.whole, 20000, 40000));
    t.unmap(list.whole);
    rp_cm_disconnect(link.server->id);
    co_await both_end(t, link);
    EXPECT_STATUS(RP_E_FLUSHED, unused.status);
    EXPECT(list.had_only(0, 20000, 5));
}

Script range_outside_a_list_is_refused(Rig& t)
{
    Link link;
    co_await open(t, link);
    const Scatter list{t, *link.client, whole_pages, RP_MEM_SOURCE};
    const rp_segment buffer = t.buffer(*link.client, 100);
    const rp_segment wrong[] = {rp_mem_segment(list.whole.mem, list.whole.bytes - 1, 2),
                                rp_mem_segment(list.whole.mem, SIZE_MAX, 2),
                                {list.whole.mem, list.arena.data(), 2},
                                rp_mem_segment(buffer.mem, 0, 2)};
    for (const rp_segment& segment : wrong)
        EXPECT_STATUS(RP_E_INVALID, t.try_post(*link.client, t.prepare(RP_OP_SEND, segment)));
    EXPECT_STATUS(RP_E_INVALID, t.try_post(*link.client, t.prepare(RP_OP_RECEIVE, list.whole)));
    const rp_pages empty{};
    rp_mem* mem = nullptr;
    EXPECT_STATUS(RP_E_INVALID, rp_mem_map_pages(rp_cm_device(link.client->id), &empty, RP_MEM_SOURCE, &mem));
}

// A datagram has no region to fall back on, and its receive gives an entry to the route header.
Script datagram_may_be_a_list(Rig& t)
{
    Link probe;
    co_await route(t, probe);
    SKIP_UNLESS(probe.client->can(RP_CAN_DATAGRAM), "the device has no datagrams");
    Link link{.datagram = true};
    co_await establish(t, link);
    const uint32_t bytes = link.client->device().max_datagram_bytes;
    const Scatter source{t, *link.client, crumbs}, sink{t, *link.server, {4, bytes / 4, list_page_bytes}};
    Request& received = t.prepare(RP_OP_RECEIVE, sink.whole);
    received.destination = &received.peer;
    t.post(*link.server, received);
    co_await t.pause();
    Request& sent = t.prepare(RP_OP_SEND, source.filled(3, bytes, 9));
    sent.destination = &link.client->destination;
    co_await succeed(t, t.post(*link.client, sent));
    co_await succeed(t, received);
    EXPECT(sink.had_only(0, bytes, 9));
}

constexpr Case provider_pages_table[] = {
    {"provider/list_is_sent_and_received", on_rig<any_range_of_a_list<RP_OP_SEND>>},
    {"provider/list_is_written", on_rig<any_range_of_a_list<RP_OP_WRITE>>},
    {"provider/list_is_read", on_rig<any_range_of_a_list<RP_OP_READ>>},
    {"provider/list_shares_a_message", on_rig<lists_share_a_message_with_other_segments>},
    {"provider/list_is_copied_only_where_the_device_says", on_rig<list_is_copied_only_where_the_device_says>},
    {"provider/list_is_synced_by_its_owner", on_rig<exposed_list_is_synced_by_its_owner>},
    {"provider/list_that_is_copied_has_one_writable_key", on_rig<copied_list_has_one_writable_key>},
    {"provider/list_outlasts_its_unmapping", on_rig<list_outlasts_its_unmapping_and_its_connection>},
    {"provider/list_refuses_a_range_outside_it", on_rig<range_outside_a_list_is_refused>},
    {"provider/list_is_a_datagram", on_rig<datagram_may_be_a_list>},
};

} // namespace

constinit const Table list_cases{provider_pages_table};

} // namespace rp::contract
