// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Sends and receives: sizes, segments, flags, queue depths and shared receive queues.
#include "tests/contract/steps.h"

#include <algorithm>

namespace rp::contract {
namespace {

Script messages_of_every_size_arrive(Rig& t)
{
    Link link;
    co_await open(t, link);
    const uint32_t inlined = link.client->device().max_inline_bytes;
    const uint32_t largest = std::min(link.client->device().max_rdma_bytes, 1U << 20) - 1;
    const uint32_t sizes[] = {0, 1, 3, inlined, inlined + 1, 1023, 1024, 1025, 4095, 4097, 65535, largest};
    for (const uint32_t bytes : sizes) {
        co_await exchange(t, *link.client, *link.server, bytes);
        if (bytes != largest)
            co_await exchange(t, *link.server, *link.client, bytes);
        t.recycle();
    }
}

Script empty_receive_takes_an_empty_message(Rig& t)
{
    Link link;
    co_await open(t, link);
    Request& received = receive(t, *link.server, {});
    co_await t.pause();
    send(t, *link.client, {});
    co_await succeed(t, received);
    EXPECT_EQUAL(0, received.bytes);
}

// The two sides cut the message at different places, and the receive has room to spare.
Script carry_in_segments(Rig& t, Link& link, uint32_t unit)
{
    Request& received = t.prepare(RP_OP_RECEIVE);
    Request& sent = t.prepare(RP_OP_SEND);
    const uint32_t count = std::min(link.client->device().max_segments, link.server->device().max_segments);
    received.segment_count = sent.segment_count = count;
    uint32_t total = 0;
    for (uint32_t index = 0; index < count; ++index) {
        const uint32_t bytes = (index + 1) * unit;
        sent.segments[index] = filled(part(t.buffer(*link.client, bytes + 1), 1, bytes), unit, total);
        total += bytes;
        const uint32_t room = (count - index) * unit + 1;
        received.segments[index] = part(t.buffer(*link.server, room + 3), 3, room);
    }
    t.post(*link.server, received);
    co_await t.pause();
    t.post(*link.client, sent);
    co_await succeed(t, received);
    co_await succeed(t, sent);
    EXPECT_EQUAL(total, received.bytes);
    for (uint32_t index = 0, offset = 0; index < count; ++index) {
        const uint32_t bytes = std::min(received.segments[index].bytes, total - offset);
        EXPECT(holds(part(received.segments[index], 0, bytes), unit, offset));
        offset += bytes;
    }
    t.recycle();
}

Script segments_gather_and_scatter(Rig& t)
{
    Link link;
    co_await open(t, link);
    SKIP_UNLESS(link.client->device().max_segments > 1, "the device takes one segment only");
    co_await carry_in_segments(t, link, 3);
    co_await carry_in_segments(t, link, 2999);
}

Script scattered_memory_may_end_a_send(Rig& t)
{
    Link link;
    co_await open(t, link);
    SKIP_UNLESS(link.client->device().max_segments > 1, "the device takes one segment only");
    const uint32_t largest = std::min(link.client->device().max_rdma_bytes - 11, 300001U);
    const uint32_t sizes[] = {2, 5000, largest};
    for (const uint32_t bytes : sizes) {
        Request& received = receive(t, *link.server, t.buffer(*link.server, 11 + bytes));
        co_await t.pause();
        Request& sent = t.prepare(RP_OP_SEND, filled(t.buffer(*link.client, 11), bytes));
        const rp_segment block = t.block(*link.client, 400000, RP_MEM_SOURCE);
        sent.segments[sent.segment_count++] = filled(part(block, 4095, bytes), bytes, 11);
        co_await succeed(t, t.post(*link.client, sent));
        co_await succeed(t, received);
        EXPECT_EQUAL(11 + bytes, received.bytes);
        EXPECT(holds(received.segments[0], bytes));
    }
}

Script sends_beyond_the_depth_wait_their_turn(Rig& t)
{
    constexpr uint32_t count = 64, slot = 600;
    Link link;
    link.connect.send_depth = 4;
    co_await open(t, link);
    const rp_segment sink = t.buffer(*link.server, count * slot);
    const rp_segment source = t.buffer(*link.client, count * slot);
    Request* received[count];
    for (uint32_t index = 0; index < count; ++index)
        received[index] = &receive(t, *link.server, part(sink, index * slot, slot));
    EXPECT_STATUS(RP_E_AGAIN, t.try_post(*link.server, t.prepare(RP_OP_RECEIVE)));
    co_await t.pause();
    for (uint32_t index = 0; index < count; ++index)
        send(t, *link.client, filled(part(source, index * slot, index * 9 + 1), index + 1));
    for (uint32_t index = 0; index < count; ++index) {
        co_await succeed(t, *received[index]);
        EXPECT_EQUAL(index * 9 + 1, received[index]->bytes);
        EXPECT(holds(part(sink, index * slot, index * 9 + 1), index + 1));
    }
}

// Every message finds the completion queue empty, so one missed re-arm stops the rally.
Script completions_keep_waking_the_loop(Rig& t)
{
    Link link;
    co_await open(t, link);
    for (uint32_t round = 0; round < 50; ++round) {
        co_await exchange(t, *link.server, *link.client, round);
        co_await exchange(t, *link.client, *link.server, round);
        t.recycle();
    }
}

// A device need not report the flag, but must deliver the message, and must not invent the flag for the next one.
Script solicited_send_arrives(Rig& t)
{
    Link link;
    co_await open(t, link);
    Request& received = receive(t, *link.server, t.buffer(*link.server, 40));
    co_await t.pause();
    t.post(*link.client, t.prepare(RP_OP_SEND, filled(t.buffer(*link.client, 40), 1), RP_WR_SOLICITED));
    co_await succeed(t, received);
    EXPECT_EQUAL(0, received.flags & ~uint32_t{RP_WR_SOLICITED});
    EXPECT(holds(received.segments[0], 1));
    co_await exchange(t, *link.client, *link.server);
}

Script send_carries_immediate_data(Rig& t)
{
    Link link;
    co_await open(t, link);
    Request& sent = t.prepare(RP_OP_SEND, filled(t.buffer(*link.client, 40), 1), RP_WR_IMMEDIATE);
    sent.immediate = 0x01020304;
    if (!link.client->can(RP_CAN_IMMEDIATE)) {
        EXPECT_STATUS(RP_E_UNSUPPORTED, t.try_post(*link.client, sent));
        co_return t.skip("the device has no immediate data");
    }
    Request& received = receive(t, *link.server, t.buffer(*link.server, 40));
    co_await t.pause();
    t.post(*link.client, sent);
    co_await succeed(t, received);
    EXPECT_EQUAL(RP_WR_IMMEDIATE, received.flags);
    EXPECT_EQUAL(0x01020304, received.immediate);
    EXPECT(holds(received.segments[0], 1));
}

// Only the sender asks for it, since InfiniBand's handshake would apply the flag to the other end.
template <bool is_active>
Script send_retries_until_a_receive_is_posted(Rig& t)
{
    Link link;
    (is_active ? link.connect : link.accept).flags = RP_CM_RNR_RETRY;
    co_await open(t, link);
    End& sender = is_active ? *link.client : *link.server;
    End& receiver = is_active ? *link.server : *link.client;
    SKIP_UNLESS(sender.can(RP_CAN_RNR_RETRY), "the device does not retry when the receiver is not ready");
    Request& sent = send(t, sender, filled(t.buffer(sender, 40), 1));
    co_await t.pause(30 * RP_MILLISECOND);
    EXPECT(sent.pending);
    Request& received = receive(t, receiver, t.buffer(receiver, 40));
    co_await succeed(t, received);
    co_await succeed(t, sent);
    EXPECT(holds(received.segments[0], 1));
}

Script send_to_shared_queue(Rig& t, Link& link, std::span<Request* const> shared)
{
    const uint32_t seed = t.outstanding();
    Request& sent = send(t, *link.client, filled(t.buffer(*link.client, 200), seed));
    co_await succeed(t, sent);
    AWAIT(t.outstanding() == seed - 1);
    uint32_t matches = 0;
    for (const Request* received : shared) {
        if (!received->pending && received->status == RP_OK && holds(received->segments[0], seed))
            matches += received->id == link.server->id && received->bytes == 200 ? 1 : 0;
    }
    EXPECT_EQUAL(1, matches);
}

Script connections_share_a_receive_queue(Rig& t)
{
    Link links[2];
    co_await request(t, links[0]);
    End& first = *links[0].server;
    SKIP_UNLESS(first.can(RP_CAN_SHARE_RECEIVES), "the device has no shared receive queues");
    Request* shared[8];
    EXPECT_OK(rp_srq_create(rp_cm_device(first.id), 8, &t.srq));
    for (Request*& request : shared) {
        request = &t.prepare(RP_OP_RECEIVE, filled(t.buffer(first, 200), 0));
        t.post_shared(*request);
    }
    for (Link& link : links) {
        link.accept.srq = t.srq;
        co_await establish(t, link);
    }
    EXPECT(t.try_post(first, t.prepare(RP_OP_RECEIVE)) != RP_OK);
    for (int round = 0; round < 3; ++round)
        co_await send_to_shared_queue(t, links[round % 2], shared);

    // The end of one connection costs the others nothing.
    rp_cm_disconnect(first.id);
    co_await both_end(t, links[0]);
    co_await send_to_shared_queue(t, links[1], shared);

    rp_srq_destroy(std::exchange(t.srq, nullptr));
    rp_cm_disconnect(links[1].server->id);
    AWAIT(t.outstanding() == 0);
    EXPECT_EQUAL(4, std::ranges::count_if(shared, [](Request* request) { return request->status == RP_E_FLUSHED; }));
}

constexpr Case provider_messages_table[] = {
    {"provider/messages_of_every_size_arrive", on_rig<messages_of_every_size_arrive>},
    {"provider/empty_receive_takes_an_empty_message", on_rig<empty_receive_takes_an_empty_message>},
    {"provider/segments_gather_and_scatter", on_rig<segments_gather_and_scatter>},
    {"provider/scattered_memory_may_end_a_send", on_rig<scattered_memory_may_end_a_send>},
    {"provider/sends_beyond_the_depth_wait_their_turn", on_rig<sends_beyond_the_depth_wait_their_turn>},
    {"provider/completions_keep_waking_the_loop", on_rig<completions_keep_waking_the_loop>},
    {"provider/solicited_send_arrives", on_rig<solicited_send_arrives>},
    {"provider/send_carries_immediate_data", on_rig<send_carries_immediate_data>},
    {"provider/active_send_retries_until_a_receive", on_rig<send_retries_until_a_receive_is_posted<true>>},
    {"provider/passive_send_retries_until_a_receive", on_rig<send_retries_until_a_receive_is_posted<false>>},
    {"provider/connections_share_a_receive_queue", on_rig<connections_share_a_receive_queue>},
};

} // namespace

constinit const Table message_cases{provider_messages_table};

} // namespace rp::contract
