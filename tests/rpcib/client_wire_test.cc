// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our client against scripted servers: the habits of Linux and illumos, and replies that lie.
#include "tests/rpcib/raw_peer.h"

using namespace rp::test;

namespace {

const Data linux_server = private_data(false);
const Data illumos = {};

struct Scene {
    RawPeer peer;
    Client client;

    Scene(TestLoop& loop, const Data& server_private_data, rp_rpc_options options = {}, bool has_backchannel = false)
        : peer{loop, server_private_data}, client{loop, peer.listen(), options, has_backchannel}
    {
    }

    Frame send(TestCall& call)
    {
        CHECK_OK(rp_rpc_send(client.conn, &call.call));
        return peer.receive();
    }

    void expect_service()
    {
        TestCall call{call_header(999)};
        send(call);
        peer.send(Frame{.xid = 999, .body = reply_header(999)});
        CHECK_OK(call.wait(client.loop));
    }
};

} // namespace

TEST_GROUP_BASE(RpcClientWire, RpcTest){};

TEST(RpcClientWire, sends_a_null_call_byte_for_byte)
{
    Scene scene{loop, linux_server};
    TestCall call{call_header(7, 0)};
    CHECK(scene.send(call).encode() == xdr(7, 1, 128, 0, 0, 0, 0, 7, 0, 2, 0x20049000, 1, 0, 0, 0, 0, 0));
    CHECK(scene.peer.peer_private_data == Data({0xF6, 0xAB, 0x0E, 0x18, 1, 1, 3, 3}));
    CHECK(scene.peer.peer_read_depth >= 4);
    scene.peer.send(xdr(7, 1, 32, 0, 0, 0, 0, reply_header(7)));
    CHECK_OK(call.wait(loop));

    const rp_rpc_info info = scene.client.info();
    STRCMP_EQUAL("iwarp", info.provider);
    LONGS_EQUAL(32, info.credits);
    LONGS_EQUAL(4096, info.inline_send_bytes);
    CHECK(info.has_private_data);
}

TEST(RpcClientWire, pads_a_read_chunk_only_for_a_peer_without_private_data)
{
    for (const Data& server : {linux_server, illumos}) {
        Scene scene{loop, server};
        for (const uint32_t bytes : {4096U, 4097U, 4098U, 4099U}) {
            TestCall call{bytes, random_bytes(bytes, bytes)};
            const Frame frame = scene.send(call);
            Data chunk;
            for (const ReadEntry& entry : frame.reads) {
                LONGS_EQUAL(44, entry.position);
                append(chunk, scene.peer.read(entry.segment));
            }
            CHECK(chunk == (server.empty() ? xdr(call.item, pad_of(call.item)) : call.item));
            CHECK(frame.body == call.head);
            scene.peer.send(Frame{.xid = bytes, .body = xdr(reply_header(bytes), 0)});
            CHECK_OK(call.wait(loop));
        }
    }
}

TEST(RpcClientWire, leaves_room_for_the_pad_and_takes_a_length_with_or_without_it)
{
    Scene scene{loop, illumos};
    for (const uint32_t counted : {4097U, 4100U}) {
        TestCall call{counted, random_bytes(4097, 1)};
        const Frame frame = scene.send(call);
        LONGS_EQUAL(1, frame.writes.size());
        CHECK_FALSE(frame.reply_chunk.has_value());
        const Segment room = frame.writes[0].at(0);
        LONGS_EQUAL(4100, room.bytes);
        CHECK(room.key != 0);
        scene.peer.write(room, xdr(call.item, zeros(counted - 4097)));
        scene.peer.send(
            Frame{.xid = counted, .writes = {{room.part(0, counted)}}, .body = xdr(reply_header(counted), 4097)});
        CHECK_OK(call.wait(loop));
        CHECK(call.reply == call.echo());
    }
}

TEST(RpcClientWire, sends_illumos_at_most_1024_bytes_and_a_long_call_in_one_segment)
{
    Scene scene{loop, illumos};
    scene.peer.receive_bytes = 1024;
    for (const uint32_t bytes : {996U, 1000U, 300000U}) {
        TestCall call{xdr(call_header(bytes), random_bytes(bytes - call_header_bytes, 1))};
        const Frame frame = scene.send(call);
        LONGS_EQUAL(bytes == 996 ? rdma_msg : rdma_nomsg, frame.type);
        if (frame.type == rdma_nomsg) {
            LONGS_EQUAL(1, frame.reads.size());
            LONGS_EQUAL(0, frame.reads[0].position);
            CHECK(frame.body.empty());
            CHECK(scene.peer.read(frame.reads[0].segment) == call.head);
        }
        // Its own header and body may be 1024 bytes each.
        scene.peer.send(Frame{.xid = bytes, .body = xdr(reply_header(bytes), zeros(2000))});
        CHECK_OK(call.wait(loop));
    }
}

TEST(RpcClientWire, mends_the_xid_that_illumos_reverses_inside_a_reply)
{
    Scene scene{loop, illumos};
    for (const bool is_long : {false, true}) {
        TestCall call{call_header(0x01020304), 9000};
        const Segment room = scene.send(call).reply_chunk.value_or(Chunk{}).at(0);
        const Data reply = xdr(reply_header(0x04030201), 42);
        Frame frame{.xid = 0x01020304, .body = reply};
        if (is_long) {
            scene.peer.write(room, reply);
            frame = {.xid = 0x01020304, .type = rdma_nomsg, .reply_chunk = {{room.part(0, 28)}}};
        }
        scene.peer.send(frame);
        CHECK_OK(call.wait(loop));
        CHECK(call.reply == xdr(reply_header(0x01020304), 42));
    }
}

TEST(RpcClientWire, takes_a_small_reply_inline_or_in_the_reply_chunk)
{
    Scene scene{loop, linux_server};
    enum Habit : uint32_t { chunk_omitted, chunk_zeroed, chunk_used };
    for (const uint32_t habit : {chunk_omitted, chunk_zeroed, chunk_used}) {
        TestCall call{call_header(habit), 9000};
        const Segment room = scene.send(call).reply_chunk.value_or(Chunk{}).at(0);
        const Data reply = xdr(reply_header(habit), text("small"));
        Frame frame{.xid = habit, .body = reply};
        if (habit == chunk_zeroed)
            frame.reply_chunk = {room.part(0, 0)};
        if (habit == chunk_used) {
            scene.peer.write(room, reply);
            frame = {.xid = habit, .type = rdma_nomsg, .reply_chunk = {{room.part(0, 36)}}};
        }
        scene.peer.send(frame);
        CHECK_OK(call.wait(loop));
        CHECK(call.reply == reply);
    }
}

TEST(RpcClientWire, never_offers_a_write_chunk_with_a_reply_chunk)
{
    Scene scene{loop, linux_server};
    TestCall call{call_header(1), 5000};
    call.call.max_result_bytes = 10001;
    const Frame frame = scene.send(call);
    CHECK(frame.writes.empty());
    LONGS_EQUAL(15004, frame.reply_chunk.value_or(Chunk{}).at(0).bytes);
    scene.client.close();
    CHECK_STATUS(RP_E_CANCELED, call.wait(loop));
}

TEST(RpcClientWire, a_lying_reply_fails_its_call_alone)
{
    using Lie = std::function<Data(const Segment& room)>;
    const Data head = xdr(reply_header(1), 5000);
    const auto placed = [&](const Chunk& chunk, const Data& body) {
        return Frame{.xid = 1, .writes = {chunk}, .body = body}.encode();
    };
    const auto long_reply = [](const Chunk& chunk) {
        return Frame{.xid = 1, .type = rdma_nomsg, .reply_chunk = chunk}.encode();
    };
    const Lie about_either[] = {
        [](auto) { return xdr(1, 1, 1, rdma_msg, 0); },
        [](auto) { return xdr(1, 1, 1, rdma_error); },
        [](auto) { return xdr(1, 1, 1, rdma_msgp, 0, 0, 0, reply_header(1)); },
        [](auto) { return xdr(1, 2, 1, rdma_msg, 0, 0, 0, reply_header(1)); },
        [](auto) { return Frame{.xid = 1}.encode(); },
        [](auto) { return Frame{.xid = 1, .type = rdma_nomsg}.encode(); },
        [](auto) { return Frame{.xid = 1, .body = reply_header(2)}.encode(); },
        [&](auto room) {
            return Frame{.xid = 1, .reads = {{0, room}}, .body = head}.encode();
        },
        [&](auto room) {
            return Frame{.xid = 1, .writes = {{room}, {room}}, .body = head}.encode();
        },
        [&](auto room) { return placed({room.part(0, 5004)}, head); },
        [&](auto room) { return placed({room.part(0, 4996)}, head); },
        [&](auto room) {
            return placed({room, room}, head);
        },
        [&](auto room) { return placed({room}, xdr(reply_header(1), 0xFFFFFFFF)); },
        [&](auto room) { return placed({room}, xdr(1, 1)); },
        [&](auto room) { return long_reply({room.part(0, 5004)}); },
        [&](auto room) { return long_reply({room.part(0, 4)}); },
        [&](auto room) { return long_reply({room}); },
    };
    Scene scene{loop, linux_server};
    for (const bool offers_write_chunk : {true, false}) {
        for (const Lie& lie : about_either) {
            TestCall call{call_header(1), offers_write_chunk ? 28U : 5000U};
            call.call.max_result_bytes = offers_write_chunk ? 5000 : 0;
            const Frame frame = scene.send(call);
            scene.peer.send(lie(frame.reply_chunk.value_or(offers_write_chunk ? frame.writes[0] : Chunk{}).at(0)));
            CHECK_STATUS(RP_E_PROTOCOL, call.wait(loop));
            CHECK(call.reply.empty());
        }
    }
    LONGS_EQUAL(2 * std::size(about_either), loop.counter("rpc_bad_replies"));
    scene.expect_service();
}

TEST(RpcClientWire, bytes_that_a_server_only_claims_to_have_written_are_zeros)
{
    {
        Server server{loop};
        Client client{loop, server.addr};
        TestCall secret{1, Data(20000, 0x5A)};
        secret.call.result = nullptr;
        CHECK_OK(client.call(secret));
        client.close();
        server.await(RP_RPC_CLOSED);
    }
    Scene scene{loop, linux_server};
    TestCall call{call_header(2)};
    call.call.max_result_bytes = 20000;
    scene.peer.send(Frame{.xid = 2, .writes = scene.send(call).writes, .body = xdr(reply_header(2), 20000)});
    CHECK_OK(call.wait(loop));
    CHECK(call.reply == xdr(reply_header(2), opaque(zeros(20000))));
}

TEST(RpcClientWire, an_error_is_final_for_its_call)
{
    Scene scene{loop, linux_server, {.flags = RP_RPC_RECONNECT}};
    TestCall chunk{1, zeros(9000)};
    scene.send(chunk);
    scene.peer.send(xdr(1, 1, 5, rdma_error, err_chunk));
    CHECK_STATUS(RP_E_CHUNK, chunk.wait(loop));
    TestCall version{call_header(2)};
    scene.send(version);
    scene.peer.send(xdr(2, 1, 5, rdma_error, err_version, 2, 2));
    CHECK_STATUS(RP_E_VERSION, version.wait(loop));
    scene.expect_service();
}

TEST(RpcClientWire, chunks_have_the_least_access_and_end_with_their_call)
{
    enum Trespass { read_the_sink, write_the_source, read_past_the_source, read_afterwards, write_afterwards };
    for (const auto trespass :
         {read_the_sink, write_the_source, read_past_the_source, read_afterwards, write_afterwards}) {
        Scene scene{loop, linux_server};
        TestCall call{1, random_bytes(8000, 1)};
        const Frame frame = scene.send(call);
        const Segment source = frame.reads.at(0).segment;
        const Segment sink = frame.writes.at(0).at(0);
        if (trespass >= read_afterwards) {
            scene.peer.send(Frame{.xid = 1, .body = xdr(reply_header(1), 0)});
            CHECK_OK(call.wait(loop));
        }
        if (trespass == write_the_source || trespass == write_afterwards)
            scene.peer.write(trespass == write_the_source ? source : sink, Data(100, 1));
        else if (trespass == read_the_sink)
            CHECK(scene.peer.read(sink).empty());
        else
            CHECK(scene.peer.read(source.part(trespass == read_past_the_source, 8000)).empty());
        scene.client.await(RP_RPC_CLOSED);
        CHECK(call.item == random_bytes(8000, 1));
        CHECK(call.result == zeros(8000));
    }
}

TEST(RpcClientWire, revokes_the_keys_that_the_server_did_not_invalidate)
{
    Scene scene{loop, linux_server};
    TestCall call{1, random_bytes(8000, 1)};
    const Frame frame = scene.send(call);
    const Segment sink = frame.writes.at(0).at(0);
    scene.peer.write(sink, call.item);
    scene.peer.send(Frame{.xid = 1, .writes = {{sink}}, .body = xdr(reply_header(1), 8000)}, sink.key);
    CHECK_OK(call.wait(loop));
    CHECK(call.reply == call.echo());
    LONGS_EQUAL(1, loop.counter("keys_invalidated_by_peer"));
    CHECK(scene.peer.read(frame.reads.at(0).segment).empty());
}

TEST(RpcClientWire, sends_one_call_until_the_first_grant_on_every_connection)
{
    Scene scene{loop, illumos, {.flags = RP_RPC_RECONNECT, .max_backoff_ns = RP_MILLISECOND}};
    std::list<TestCall> calls;
    for (uint32_t xid = 0; xid < 200; ++xid)
        CHECK_OK(rp_rpc_send(scene.client.conn, &calls.emplace_back(call_header(xid)).call));
    const auto expect_calls = [&](uint32_t first, uint32_t count) {
        for (uint32_t xid = first; xid < first + count; ++xid)
            LONGS_EQUAL(xid, scene.peer.receive().xid);
        loop.run_for(10 * RP_MILLISECOND);
        LONGS_EQUAL(0, scene.peer.unread());
    };
    const auto answer = [&](uint32_t xid, uint32_t grant) {
        scene.peer.send(Frame{.xid = xid, .credits = grant, .body = reply_header(xid)});
    };

    expect_calls(0, 1);
    answer(0, 0);
    expect_calls(1, 1);
    answer(1, 32);
    expect_calls(2, 32);
    answer(2, 4);
    expect_calls(34, 0);

    scene.peer.drop();
    expect_calls(3, 1);
    answer(3, 64);
    expect_calls(4, 64);
    for (uint32_t xid = 4; xid < 68; ++xid)
        answer(xid, 64);
    for (uint32_t xid = 68; xid < 200; ++xid)
        answer(scene.peer.receive().xid, 64);
    for (TestCall& call : calls)
        CHECK_OK(call.wait(loop));
    LONGS_EQUAL(31, loop.counter("rpc_calls_resent"));
    LONGS_EQUAL(2, scene.peer.connections);
}

TEST(RpcClientWire, keeps_to_its_own_limit_under_any_grant)
{
    Scene scene{loop, linux_server, {.credits = 3}};
    std::list<TestCall> calls;
    for (uint32_t xid = 0; xid < 6; ++xid)
        CHECK_OK(rp_rpc_send(scene.client.conn, &calls.emplace_back(call_header(xid)).call));
    scene.peer.send(Frame{.xid = scene.peer.receive().xid, .credits = 0xFFFFFFFF, .body = reply_header(0)});
    loop.run_until([&] { return scene.peer.unread() >= 3; });
    loop.run_for(10 * RP_MILLISECOND);
    LONGS_EQUAL(3, scene.peer.unread());
    scene.client.close();
    for (TestCall& call : calls)
        call.wait(loop);
}

TEST(RpcClientWire, drops_and_counts_a_reply_that_comes_too_late_or_twice)
{
    Scene scene{loop, linux_server};
    scene.expect_service();
    TestCall call{1, zeros(9000)};
    CHECK_OK(rp_rpc_send(scene.client.conn, &call.call));
    scene.peer.receive();
    rp_rpc_cancel(&call.call);
    CHECK_STATUS(RP_E_CANCELED, call.wait(loop));
    CHECK_STATUS(RP_E_BUSY, rp_rpc_send(scene.client.conn, &call.call));

    for (uint64_t seen = 1; seen <= 10; ++seen) {
        scene.peer.send(Frame{.xid = 1, .body = reply_header(1)});
        loop.run_until([&] { return loop.counter("rpc_unmatched_replies") == seen; });
    }
    LONGS_EQUAL(1, call.completions);
    scene.expect_service();
}

TEST(RpcClientWire, answers_callbacks_only_if_its_owner_opened_the_backchannel)
{
    Scene open{loop, linux_server, {}, true};
    open.expect_service();
    open.peer.send(Frame{.xid = 5, .credits = 2, .body = call_header(5)});
    CHECK(open.peer.receive().encode() == xdr(5, 1, 8, rdma_msg, 0, 0, 0, reply_header(5)));
    open.peer.send(Frame{.xid = 6, .reads = {{44, {1, 8, 0}}}, .body = xdr(call_header(6), 8)});
    CHECK(open.peer.receive().encode() == xdr(6, 1, 8, rdma_error, err_chunk));
    LONGS_EQUAL(32, open.client.info().credits);

    Scene closed{loop, linux_server};
    closed.expect_service();
    closed.peer.send(Frame{.xid = 999, .body = call_header(999)});
    closed.expect_service();
    LONGS_EQUAL(1, loop.counter("rpc_messages_dropped"));
}
