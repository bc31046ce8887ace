// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A protocol's own mistakes. Devices differ in the status, in which end notices, and in whether a doomed Send or
// Write completes well at its source. On all of them the connection ends, and the memory is safe.
#include "tests/contract/steps.h"

namespace rp::contract {
namespace {

constexpr uint32_t window_bytes = 4000;

Script fault_ends_the_connection(Rig& t, Link& link)
{
    co_await both_end(t, link);
    EXPECT(link.client->final_status != RP_OK && link.server->final_status != RP_OK);
    Link next{.listener = link.listener};
    co_await open(t, next);
}

Script send_without_a_receive(Rig& t)
{
    SKIP_UNLESS(!t.config.always_retries, "the provider cannot turn RNR retries off");
    Link link;
    co_await open(t, link);
    send(t, *link.client, t.buffer(*link.client, 100));
    co_await fault_ends_the_connection(t, link);
}

// The rig checks that each request completes once and in order, on both sides of the one that fails.
Script fault_within_a_burst(Rig& t)
{
    Link link;
    co_await open(t, link);
    const rp_segment source = t.buffer(*link.client, 100);
    for (int left = 3; left != 0; --left)
        receive(t, *link.server, t.buffer(*link.server, 100));
    if (t.config.always_retries)
        receive(t, *link.server, t.buffer(*link.server, 10));
    co_await t.pause();
    for (int left = 8; left != 0; --left)
        send(t, *link.client, source);
    co_await fault_ends_the_connection(t, link);
    EXPECT_EQUAL(0, link.client->outstanding);
}

Script send_larger_than_the_receive(Rig& t)
{
    Link link;
    co_await open(t, link);
    const rp_segment sink = filled(t.buffer(*link.server, 200), 0);
    Request& received = receive(t, *link.server, part(sink, 0, 100));
    co_await t.pause();
    send(t, *link.client, filled(t.buffer(*link.client, 101), 1));
    co_await fault_ends_the_connection(t, link);
    EXPECT(received.status != RP_OK);
    EXPECT(holds(part(sink, 100, 100), 0));
}

enum class Mistake { stale_key, past_the_end, before_the_start, wrong_access };

// Tries 100 bytes at `offset` from the exposure's start, and checks that no forbidden byte moved.
Script trespass(Rig& t, Link& link, rp_op op, const Request& exposure, int32_t offset)
{
    const rp_segment local = filled(t.buffer(*link.client, 100), 2);
    Request& request = aim(t, op, local, exposure);
    request.remote_addr += offset;
    t.post(*link.client, request);
    co_await fault_ends_the_connection(t, link);
    if (op == RP_OP_READ)
        EXPECT(request.status != RP_OK && holds(local, 2));
}

template <rp_op op, Mistake mistake>
Script access_is_refused(Rig& t)
{
    Link link;
    co_await open(t, link);
    const rp_segment block = filled(t.block(*link.server, 3 * window_bytes), 1);
    rp_mem_sync(block.mem, block.addr, block.bytes, RP_SYNC_FOR_DEVICE); // the margins too, which are checked below
    const bool readable = (op == RP_OP_READ) != (mistake == Mistake::wrong_access);
    Request& exposure = expose(t, *link.server, part(block, window_bytes, window_bytes),
                               readable ? RP_WR_REMOTE_READ : RP_WR_REMOTE_WRITE);
    co_await succeed(t, exposure);
    if (mistake == Mistake::stale_key) {
        // The same bytes are exposed again, probably in the same slot.
        co_await succeed(t, revoke(t, *link.server, exposure));
        co_await succeed(t, expose(t, *link.server, exposure.segments[0], exposure.flags));
    }
    const int32_t offset = mistake == Mistake::past_the_end       ? int32_t{window_bytes} - 99
                           : mistake == Mistake::before_the_start ? -1
                                                                  : 0;
    co_await trespass(t, link, op, exposure, offset);
    rp_mem_sync(block.mem, block.addr, block.bytes, RP_SYNC_FOR_CPU);
    EXPECT(holds(block, 1));
}

template <rp_op op>
Script key_of_another_connection_is_refused(Rig& t)
{
    Link owner;
    co_await open(t, owner);
    Link stranger{.listener = owner.listener};
    co_await open(t, stranger);
    const rp_segment window = filled(t.block(*owner.server, window_bytes), 1);
    Request& exposure = expose(t, *owner.server, window, RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE);
    co_await succeed(t, exposure);
    co_await trespass(t, stranger, op, exposure, 0);
    co_await succeed(t, revoke(t, *owner.server, exposure));
    EXPECT(holds(window, 1));
    co_await exchange(t, *owner.client, *owner.server);
}

Script send_invalidates_a_key(Rig& t)
{
    Link link;
    co_await open(t, link);
    SKIP_UNLESS(link.client->can(RP_CAN_SEND_INVALIDATE) && link.server->can(RP_CAN_BE_INVALIDATED),
                "the device has no remote invalidation");
    const rp_segment window = t.block(*link.server, window_bytes);
    // The second round shows that the slot is usable again, and leaves the key to the peer's invalidation alone.
    for (uint32_t seed = 3; seed <= 4; ++seed) {
        Request& received = receive(t, *link.server, t.buffer(*link.server, 16));
        Request& exposure = expose(t, *link.server, window, RP_WR_REMOTE_WRITE);
        co_await succeed(t, exposure);
        co_await t.pause();
        t.post(*link.client, aim(t, RP_OP_WRITE, filled(t.buffer(*link.client, window_bytes), seed), exposure));
        Request& sent = t.prepare(RP_OP_SEND, t.buffer(*link.client, 16), RP_WR_INVALIDATE);
        sent.remote_key = exposure.remote_key;
        t.post(*link.client, sent);
        co_await succeed(t, received);
        EXPECT_EQUAL(RP_WR_INVALIDATE, received.flags);
        EXPECT_EQUAL(exposure.remote_key, received.remote_key);
        if (seed == 3)
            co_await succeed(t, revoke(t, *link.server, exposure));
        else
            co_await trespass(t, link, RP_OP_WRITE, exposure, 0);
        EXPECT(holds(window, seed));
    }
}

constexpr Case provider_faults_table[] = {
    {"provider/fault_send_without_a_receive", on_rig<send_without_a_receive>},
    {"provider/fault_within_a_burst", on_rig<fault_within_a_burst>},
    {"provider/fault_send_larger_than_the_receive", on_rig<send_larger_than_the_receive>},
    {"provider/fault_write_with_a_stale_key", on_rig<access_is_refused<RP_OP_WRITE, Mistake::stale_key>>},
    {"provider/fault_write_past_the_end", on_rig<access_is_refused<RP_OP_WRITE, Mistake::past_the_end>>},
    {"provider/fault_write_before_the_start", on_rig<access_is_refused<RP_OP_WRITE, Mistake::before_the_start>>},
    {"provider/fault_write_to_readable_memory", on_rig<access_is_refused<RP_OP_WRITE, Mistake::wrong_access>>},
    {"provider/fault_read_with_a_stale_key", on_rig<access_is_refused<RP_OP_READ, Mistake::stale_key>>},
    {"provider/fault_read_past_the_end", on_rig<access_is_refused<RP_OP_READ, Mistake::past_the_end>>},
    {"provider/fault_read_of_writable_memory", on_rig<access_is_refused<RP_OP_READ, Mistake::wrong_access>>},
    {"provider/fault_write_with_a_foreign_key", on_rig<key_of_another_connection_is_refused<RP_OP_WRITE>>},
    {"provider/fault_read_with_a_foreign_key", on_rig<key_of_another_connection_is_refused<RP_OP_READ>>},
    {"provider/send_invalidates_a_key", on_rig<send_invalidates_a_key>},
};

} // namespace

constinit const Table fault_cases{provider_faults_table};

} // namespace rp::contract
