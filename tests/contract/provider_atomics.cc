// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Fetch-and-add and compare-and-swap. Every value has eight different bytes, so that a wrong byte order shows.
#include "tests/contract/steps.h"

namespace rp::contract {
namespace {

constexpr uint64_t first_value = 0x01020304f5f6f7f8;
constexpr const char* no_atomics = "the device has no atomics";

Script open_with_atomics(Rig& t, Link& link)
{
    link.connect.flags = link.accept.flags = RP_CM_ATOMICS;
    co_await open(t, link);
}

uint64_t& word_at(rp_segment block, uint32_t offset)
{
    return static_cast<uint64_t*>(block.addr)[offset / sizeof(uint64_t)];
}

Request& atomic(Rig& t, rp_op op, rp_segment room, const Request& exposure, uint32_t offset, const rp_operands& given)
{
    if (room.addr != nullptr)
        *static_cast<rp_operands*>(room.addr) = given;
    return aim(t, op, part(room, 0, sizeof given), exposure, offset);
}

const rp_operands& operands_of(const Request& request)
{
    return *static_cast<const rp_operands*>(request.segments[0].addr);
}

Script update_a_word(Rig& t, End& initiator, End& target)
{
    constexpr uint32_t start = 3, at = 4104; // the exposure itself is not aligned
    constexpr uint64_t addend = 0xf0e0d0c0b0a09080, sum = first_value + addend, swapped = 0x1122334455667788;
    const rp_segment block = filled(t.block(target, 5000), 1), room = t.buffer(initiator, sizeof(rp_operands));
    co_await t.pause();
    word_at(block, at) = first_value;
    Request& exposure = expose(t, target, part(block, start, at + 8 - start), RP_WR_REMOTE_ATOMIC);
    co_await succeed(t, exposure);

    const struct {
        rp_op op;
        rp_operands given;
        uint64_t fetched;
    } steps[] = {{RP_OP_FETCH_ADD, {.value = addend, .compare = 5}, first_value},
                 {RP_OP_COMPARE_SWAP, {.value = 7, .compare = sum ^ uint64_t{1} << 63}, sum},
                 {RP_OP_COMPARE_SWAP, {.value = swapped, .compare = sum}, sum},
                 {RP_OP_FETCH_ADD, {.value = UINT64_MAX}, swapped}};
    for (const auto& step : steps) {
        Request& request = t.post(initiator, atomic(t, step.op, room, exposure, at - start, step.given));
        co_await succeed(t, request);
        EXPECT_EQUAL(8, request.bytes);
        EXPECT_EQUAL(step.fetched, operands_of(request).fetched);
        EXPECT(operands_of(request).value == step.given.value && operands_of(request).compare == step.given.compare);
    }
    co_await succeed(t, revoke(t, target, exposure));
    EXPECT_EQUAL(swapped - 1, word_at(block, at));
    EXPECT(holds(part(block, 0, at), 1) && holds(part(block, at + 8, 5000 - at - 8), 1, at + 8));
}

Script atomics_work_in_host_order(Rig& t)
{
    Link link;
    co_await open_with_atomics(t, link);
    SKIP_UNLESS(link.client->can(RP_CAN_ATOMIC), no_atomics);
    co_await update_a_word(t, *link.client, *link.server);
    co_await update_a_word(t, *link.server, *link.client);
}

// Two connections count on one word, with Reads in between and far more of both than the depth allows at once.
Script atomics_share_the_read_depth(Rig& t)
{
    constexpr uint32_t each = 24, stride = sizeof(rp_operands) + 8;
    Link links[2];
    for (Link& link : links) {
        link.listener = links[0].listener;
        link.connect.initiator_depth = link.accept.responder_resources = 2;
        co_await open_with_atomics(t, link);
    }
    SKIP_UNLESS(links[0].client->can(RP_CAN_ATOMIC), no_atomics);
    const rp_segment block = filled(t.block(*links[0].server, 16), 0);
    const rp_segment rooms = t.buffer(*links[0].client, 2 * each * stride);
    Request* exposures[2];
    for (uint32_t side = 0; side < 2; ++side)
        exposures[side] = &expose(t, *links[side].server, block, RP_WR_REMOTE_ATOMIC | RP_WR_REMOTE_READ);
    AWAIT(t.outstanding() == 0);
    SKIP_UNLESS(exposures[1]->status != RP_E_NO_RESOURCES, "the device cannot share a word between two keys");

    Request* adds[2 * each];
    for (uint32_t index = 0; index < 2 * each; ++index) {
        const rp_segment room = part(rooms, index * stride, stride);
        const Request& exposure = *exposures[index % 2];
        End& client = *links[index % 2].client;
        adds[index] = &t.post(client, atomic(t, RP_OP_FETCH_ADD, room, exposure, 0, {.value = 1}));
        if (index % 3 == 0)
            t.post(client, aim(t, RP_OP_READ, part(room, sizeof(rp_operands), 8), exposure, 8));
    }
    uint64_t seen = 0;
    for (uint32_t index = 0; index < 2 * each; ++index) {
        co_await succeed(t, *adds[index]);
        const uint64_t fetched = operands_of(*adds[index]).fetched;
        seen |= uint64_t{1} << fetched % 64;
        EXPECT(index < 2 || fetched > operands_of(*adds[index - 2]).fetched);
    }
    EXPECT_EQUAL((uint64_t{1} << 2 * each) - 1, seen);
    for (uint32_t side = 0; side < 2; ++side)
        co_await succeed(t, revoke(t, *links[side].server, *exposures[side]));
    EXPECT_EQUAL(uint64_t{2} * each, word_at(block, 0));
}

// Two pages in reverse order, and then a list that splits a word.
Script atomics_reach_a_list_only_in_place(Rig& t)
{
    constexpr uint32_t page = 64 << 10; // the largest of any port
    Link link;
    co_await open_with_atomics(t, link);
    SKIP_UNLESS(link.client->can(RP_CAN_ATOMIC), no_atomics);
    const rp_segment block = t.block(*link.server, 3 * page), room = t.buffer(*link.client, sizeof(rp_operands));
    co_await t.pause();
    const uint32_t low = -reinterpret_cast<uintptr_t>(block.addr) % page;
    uint8_t* const start = bytes_of(block).data() + low;
    const rp_extent whole[] = {{start + page, page}, {start, page}}, split[] = {{start + page, 12}, {start, 20}};
    word_at(block, low) = first_value;
    rp_pages pages;
    const auto exposure_of = [&](const rp_extent* extents) -> Request& {
        EXPECT_OK(rp_pages_from_extents(&pages, extents, 2));
        return t.prepare(RP_OP_EXPOSE, t.map(*link.server, pages, RP_MEM_SOURCE | RP_MEM_SINK), RP_WR_REMOTE_ATOMIC);
    };
    EXPECT_STATUS(RP_E_UNSUPPORTED, t.try_post(*link.server, exposure_of(split)));
    Request& exposure = exposure_of(whole);
    if (!link.server->can(RP_CAN_PAGE_LISTS)) {
        EXPECT_STATUS(RP_E_UNSUPPORTED, t.try_post(*link.server, exposure));
        co_return;
    }
    co_await succeed(t, t.post(*link.server, exposure));
    Request& add = t.post(*link.client, atomic(t, RP_OP_FETCH_ADD, room, exposure, page, {.value = 2}));
    co_await succeed(t, add);
    co_await succeed(t, revoke(t, *link.server, exposure));
    EXPECT_EQUAL(first_value, operands_of(add).fetched);
    EXPECT_EQUAL(first_value + 2, word_at(block, low));
}

Script malformed_atomics_are_refused(Rig& t)
{
    Link link;
    co_await open(t, link);
    End& end = *link.client;
    const rp_segment buffer = t.buffer(end, 64), room = part(buffer, 0, sizeof(rp_operands));
    if (!end.can(RP_CAN_ATOMIC) || end.device().transport == RP_TRANSPORT_IWARP) {
        EXPECT_STATUS(RP_E_UNSUPPORTED, t.try_post(end, t.prepare(RP_OP_FETCH_ADD, room)));
        EXPECT_STATUS(RP_E_UNSUPPORTED, t.try_post(end, t.prepare(RP_OP_EXPOSE, room, RP_WR_REMOTE_ATOMIC)));
    }
    SKIP_UNLESS(end.can(RP_CAN_ATOMIC), no_atomics);

    Link able{.listener = link.listener};
    co_await open_with_atomics(t, able);
    for (const rp_segment& wrong : {rp_segment{}, part(buffer, 0, 8), part(buffer, 4, sizeof(rp_operands))})
        EXPECT_STATUS(RP_E_INVALID, t.try_post(*able.client, t.prepare(RP_OP_COMPARE_SWAP, wrong)));
    Request& misaligned = t.prepare(RP_OP_FETCH_ADD, room);
    misaligned.remote_addr = 4;
    EXPECT_STATUS(RP_E_INVALID, t.try_post(*able.client, misaligned));
    for (const uint32_t access : {RP_MEM_SOURCE, RP_MEM_SINK}) {
        Request& exposure = t.prepare(RP_OP_EXPOSE, t.block(*able.client, 8, access), RP_WR_REMOTE_ATOMIC);
        EXPECT_STATUS(RP_E_INVALID, t.try_post(*able.client, exposure));
    }
}

// The first 12 bytes are exposed, so the second word is only half inside.
template <uint32_t rights, uint32_t offset>
Script atomic_is_refused(Rig& t)
{
    Link link;
    co_await open_with_atomics(t, link);
    SKIP_UNLESS(link.client->can(RP_CAN_ATOMIC), no_atomics);
    const rp_segment block = filled(t.block(*link.server, 16), 1), room = t.buffer(*link.client, sizeof(rp_operands));
    Request& exposure = expose(t, *link.server, part(block, 0, 12), rights);
    co_await succeed(t, exposure);
    Request& add = t.post(*link.client, atomic(t, RP_OP_FETCH_ADD, room, exposure, offset, {.value = first_value}));
    co_await both_end(t, link);
    EXPECT(add.status != RP_OK && link.client->final_status != RP_OK);
    EXPECT(operands_of(add).fetched == 0 && holds(block, 1));
}

constexpr Case provider_atomics_table[] = {
    {"provider/atomics_work_in_host_order", on_rig<atomics_work_in_host_order>},
    {"provider/atomics_share_the_read_depth", on_rig<atomics_share_the_read_depth>},
    {"provider/atomics_reach_a_list_only_in_place", on_rig<atomics_reach_a_list_only_in_place>},
    {"provider/malformed_atomics_are_refused", on_rig<malformed_atomics_are_refused>},
    {"provider/fault_atomic_without_the_right", on_rig<atomic_is_refused<RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE, 0>>},
    {"provider/fault_atomic_past_the_end", on_rig<atomic_is_refused<RP_WR_REMOTE_ATOMIC, 8>>},
};

} // namespace

constinit const Table atomic_cases{provider_atomics_table};

} // namespace rp::contract
