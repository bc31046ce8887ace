// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our server against scripted clients: the habits of Linux and illumos, and calls that make no sense.
#include "tests/rpcib/raw_peer.h"

using namespace rp::test;

namespace {

const Data linux_client = private_data(true);
const Data as_illumos = {};

Data echo_head(uint32_t xid, const Data& payload)
{
    return xdr(call_header(xid), payload.size());
}

void expect_chunk_error(RawPeer& peer, uint32_t xid)
{
    const Frame reply = peer.receive();
    LONGS_EQUAL(xid, reply.xid);
    LONGS_EQUAL(rdma_error, reply.type);
    CHECK(reply.body == xdr(err_chunk));
    CHECK(reply.credits != 0);
}

void expect_service(RawPeer& peer)
{
    peer.send(Frame{.xid = 999, .body = call_header(999)});
    CHECK(peer.receive().body == reply_header(999));
}

} // namespace

TEST_GROUP_BASE(RpcServerWire, RpcTest){};

TEST(RpcServerWire, answers_a_null_call_byte_for_byte)
{
    Server server{loop};
    RawPeer peer{loop, linux_client};
    CHECK_OK(peer.connect(server.addr));
    CHECK(peer.peer_private_data == Data({0xF6, 0xAB, 0x0E, 0x18, 1, 1, 3, 3}));
    peer.send(xdr(0x01020304, 1, 128, 0, 0, 0, 0, call_header(0x01020304, 0)));
    CHECK(peer.receive().encode() == xdr(0x01020304, 1, 64, 0, 0, 0, 0, 0x01020304, 1, 0, 0, 0, 0));
}

TEST(RpcServerWire, takes_each_direction_from_the_smaller_size)
{
    Server server{loop, {.inline_bytes = 8192}};
    const struct {
        Data private_data;
        uint32_t send;
        uint32_t receive;
    } cases[] = {{private_data(false, 2, 64), 8192, 2048},
                 {xdr(0, private_data(false, 64, 3), zeros(40)), 3072, 8192},
                 {xdr(0xF6AB0E18, 0x02000303), 1024, 1024},
                 {zeros(56), 1024, 1024}};
    for (const auto& each : cases) {
        RawPeer peer{loop, each.private_data};
        CHECK_OK(peer.connect(server.addr));
        expect_service(peer);
        LONGS_EQUAL(each.send, server.info().inline_send_bytes);
        LONGS_EQUAL(each.receive, server.info().inline_receive_bytes);
    }
}

TEST(RpcServerWire, takes_a_read_chunk_with_its_pad_omitted_included_or_left_inline)
{
    Server server{loop};
    server.handler = [](rp_rpc_request* request) { reply_with(request, reply_header(request->xid)); };
    RawPeer peer{loop, illumos};
    CHECK_OK(peer.connect(server.addr));
    const Data tail = xdr(0xAABBCCDD, 5);
    for (const uint32_t bytes : {1021U, 1022U, 1023U, 4096U, 4097U, 4098U, 4099U}) {
        const Data payload = random_bytes(bytes, bytes);
        const Data head = echo_head(bytes, payload);
        const Segment bare = peer.expose(payload);
        const Segment padded = peer.expose(xdr(payload, pad_of(payload)));
        for (const Frame& call :
             {Frame{.xid = bytes, .reads = {{44, bare}}, .body = xdr(head, tail)},
              Frame{.xid = bytes, .reads = {{44, padded}}, .body = xdr(head, tail)},
              Frame{.xid = bytes, .reads = {{44, bare}}, .body = xdr(head, pad_of(payload), tail)},
              Frame{.xid = bytes,
              .reads = {{44, bare.part(0, 7)}, {44, bare.part(7, 0)}, {44, bare.part(7, bytes - 7)}},
              .body = xdr(head, tail)}}) {
            peer.send(call);
            LONGS_EQUAL(rdma_msg, peer.receive().type);
            CHECK(server.calls.back() == xdr(call_header(bytes), opaque(payload), tail));
        }
    }
}

TEST(RpcServerWire, takes_a_long_call_in_many_segments_with_items_of_its_own)
{
    Server server{loop};
    server.handler = [](rp_rpc_request* request) { reply_with(request, reply_header(request->xid)); };
    RawPeer peer{loop, linux_client};
    CHECK_OK(peer.connect(server.addr));
    const Data first = random_bytes(1001, 1);
    const Data between = random_bytes(1552, 2);
    const Data second = random_bytes(70002, 3);
    const Segment stream = peer.expose(xdr(echo_head(1, first), between, 70002));

    Frame call{.xid = 1, .type = rdma_nomsg};
    for (uint32_t offset = 0; offset < stream.bytes; offset += 100)
        call.reads.push_back({0, stream.part(offset, 100)});
    LONGS_EQUAL(16, call.reads.size());
    call.reads.push_back({44, peer.expose(first)});
    call.reads.push_back({44 + 1004 + 1552 + 4, peer.expose(second)});
    peer.send(call);
    LONGS_EQUAL(rdma_msg, peer.receive().type);
    CHECK(server.calls[0] == xdr(call_header(1), opaque(first), between, opaque(second)));
}

TEST(RpcServerWire, counts_the_pad_only_for_a_peer_without_private_data_that_left_room)
{
    Server server{loop};
    const Data payload = random_bytes(1021, 1);
    const struct {
        Data private_data;
        uint32_t pad_room;
        uint32_t pad_counted;
    } cases[] = {{linux_client, 4, 0}, {as_illumos, 8192, 3}, {as_illumos, 2, 0}};
    for (const auto& each : cases) {
        RawPeer peer{loop, each.private_data};
        CHECK_OK(peer.connect(server.addr));
        const Chunk room{peer.offer_room(1000), peer.offer_room(21), peer.offer_room(each.pad_room)};
        peer.send(Frame{.xid = 1, .writes = {room}, .body = xdr(call_header(1), opaque(payload), 77)});

        const Frame reply = peer.receive();
        CHECK(reply.body == xdr(reply_header(1), 1021, 77));
        CHECK(xdr(reply.writes.at(0).at(0), reply.writes[0].at(1), reply.writes[0].at(2)) ==
              xdr(room[0], room[1], room[2].part(0, each.pad_counted)));
        CHECK(xdr(peer.contents(room[0]), peer.contents(room[1])) == payload);
        CHECK(peer.contents(room[2]) == Data(each.pad_room, RawPeer::untouched));
    }
}

TEST(RpcServerWire, returns_unused_chunks_empty)
{
    Server server{loop};
    RawPeer peer{loop, linux_client};
    CHECK_OK(peer.connect(server.addr));
    const Segment room = peer.offer_room(9000);
    peer.send(Frame{.xid = 1, .writes = {{room, room}, {room}}, .reply_chunk = {{room}}, .body = call_header(1)});
    const Frame reply = peer.receive();
    const Segment unused = room.part(0, 0);
    CHECK(reply.encode() == xdr(1, 1, 64, rdma_msg, 0, 1, 2, unused, unused, 1, 1, unused, 0, 0, reply_header(1)));

    peer.send(Frame{.xid = 2, .writes = {Chunk{}}, .body = xdr(call_header(2), text("inline"))});
    CHECK(peer.receive().encode() == xdr(2, 1, 64, rdma_msg, 0, 1, 0, 0, 0, reply_header(2), text("inline")));
}

TEST(RpcServerWire, takes_2048_bytes_from_illumos_but_sends_it_at_most_1024)
{
    Server server{loop};
    RawPeer peer{loop, illumos};
    peer.receive_bytes = 1024;
    CHECK_OK(peer.connect(server.addr));
    const Chunk room{peer.offer_room(600), peer.offer_room(3000)};
    for (const uint32_t bytes : {968U, 969U, 1900U}) {
        const Data payload = random_bytes(bytes, 1);
        const Data expected = xdr(reply_header(1), opaque(payload));
        peer.send(Frame{.xid = 1, .reply_chunk = room, .body = xdr(call_header(1), opaque(payload))});
        const Frame reply = peer.receive();
        LONGS_EQUAL(bytes == 968 ? rdma_msg : rdma_nomsg, reply.type);
        const Chunk used = reply.reply_chunk.value_or(Chunk{});
        CHECK(expected == (bytes == 968 ? reply.body : xdr(peer.contents(used.at(0)), peer.contents(used.at(1)))));
    }
}

TEST(RpcServerWire, fills_a_write_chunk_and_a_reply_chunk_together)
{
    Server server{loop};
    RawPeer peer{loop, illumos};
    CHECK_OK(peer.connect(server.addr));
    const Data payload = random_bytes(800, 1);
    const Data tail = random_bytes(1000, 2);
    const Segment item_room = peer.offer_room(800);
    const Segment rest_room = peer.offer_room(1028);
    peer.send(Frame{.xid = 1,
                    .writes = {{item_room}},
                    .reply_chunk = {{rest_room}},
                    .body = xdr(call_header(1), opaque(payload), tail)});
    CHECK(peer.receive().encode() == xdr(1, 1, 64, rdma_nomsg, 0, 1, 1, item_room, 0, 1, 1, rest_room));
    CHECK(peer.contents(item_room) == payload);
    CHECK(peer.contents(rest_room) == xdr(reply_header(1), 800, tail));
}

TEST(RpcServerWire, takes_the_burst_that_illumos_sends_before_any_grant)
{
    for (const uint32_t shared_receives : {0U, 128U}) {
        Server server{loop, {.shared_receives = shared_receives}};
        server.hold_requests();
        RawPeer peer{loop, illumos};
        CHECK_OK(peer.connect(server.addr));
        for (uint32_t xid = 0; xid < 34; ++xid)
            peer.send(Frame{.xid = xid, .credits = xid % 2 * 34, .body = call_header(xid)});
        loop.run_until([&] { return server.held.size() == 34; });
        for (uint32_t xid = 0; xid < 34; ++xid) {
            CHECK_OK(reply_with_echo(server.next_held()));
            CHECK(peer.receive().credits >= 34 - xid);
        }
    }
}

TEST(RpcServerWire, invalidates_only_a_sole_key_and_only_if_asked)
{
    Server server{loop};
    for (const bool asks : {true, false}) {
        RawPeer peer{loop, private_data(asks)};
        CHECK_OK(peer.connect(server.addr));
        const Data call = xdr(call_header(1), text("abcde"));
        const Segment room = peer.offer_room(8);
        const Segment shared_pad = peer.offer_room(4);
        peer.send(Frame{.xid = 1, .writes = {{room, shared_pad}}, .body = call});
        CHECK_FALSE(peer.receive().invalidated.has_value());
        peer.send(Frame{.xid = 1, .writes = {{room.part(0, 4), room.part(4, 4)}}, .body = call});
        CHECK(peer.receive().invalidated == (asks ? std::optional{room.key} : std::nullopt));
        peer.send(Frame{.xid = 1, .body = call});
        CHECK_FALSE(peer.receive().invalidated.has_value());
    }
}

TEST(RpcServerWire, answers_every_undecodable_or_oversized_call_with_an_error)
{
    Server server{loop};
    RawPeer peer{loop, linux_client};
    CHECK_OK(peer.connect(server.addr));
    const Data body = xdr(call_header(5), 8);
    const Segment real = peer.expose(body);
    const Segment huge{real.key, 0xFFFFFFFF, real.addr};
    const Segment half{real.key, 0x80000000, real.addr};
    const Segment largest{real.key, RP_RPC_MAX_MESSAGE_BYTES, real.addr};
    const Data calls[] = {
        xdr(5, 1, 1, rdma_msg),
        xdr(5, 1, 1, rdma_msg, 0, 0),
        xdr(5, 1, 1, rdma_msg, 0, 0, 0),
        xdr(5, 1, 1, rdma_msg, 2, 0, 0, body),
        xdr(5, 1, 1, rdma_msg, 1, 44, real.key),
        xdr(5, 1, 1, rdma_msg, 0, 1, 0xFFFFFFFF, body),
        xdr(5, 1, 1, rdma_msg, 0, 0, 1, 0x10000001, real, body),
        xdr(5, 1, 1, rdma_msgp, 0, 0, 0, 0, 0, body),
        xdr(5, 1, 1, 99, 0, 0, 0, body),
        Frame{.xid = 5, .body = call_header(6)}.encode(),
        Frame{.xid = 5, .type = rdma_nomsg, .body = body}.encode(),
        Frame{.xid = 5, .type = rdma_nomsg, .reads = {{44, real}}}.encode(),
        Frame{.xid = 5, .type = rdma_nomsg, .reads = {{0, real.part(0, 0)}}}.encode(),
        Frame{.xid = 5, .type = rdma_nomsg, .reads = {{0, real.part(4, 40)}}}.encode(),
        Frame{.xid = 5, .type = rdma_nomsg, .reads = {{0, huge}}}.encode(),
        Frame{.xid = 5, .reads = {{0, real}}, .body = body}.encode(),
        Frame{.xid = 5, .reads = {{4, real}}, .body = body}.encode(),
        Frame{.xid = 5, .reads = {{42, real}}, .body = body}.encode(),
        Frame{.xid = 5, .reads = {{48, real}}, .body = body}.encode(),
        Frame{.xid = 5, .reads = {{0xFFFFFFFC, real}}, .body = body}.encode(),
        Frame{.xid = 5, .reads = {{44, real}, {40, real}}, .body = body}.encode(),
        Frame{.xid = 5, .reads = {{44, half}, {44, half}}, .body = body}.encode(),
        Frame{.xid = 5, .reads = {{44, largest}}, .body = body}.encode(),
        Frame{.xid = 5, .reads = std::vector<ReadEntry>(129, {44, real}), .body = body}.encode(),
        Frame{.xid = 5, .writes = {Chunk(129, real)}, .body = body}.encode(),
        Frame{.xid = 5, .writes = std::vector<Chunk>(5, {real}), .body = body}.encode(),
    };
    // More of them than there are receives, so that none can be lost.
    for (int round = 0; round < 3; ++round) {
        for (const Data& call : calls) {
            peer.send(call);
            expect_chunk_error(peer, 5);
        }
    }
    LONGS_EQUAL(0, server.calls.size());
    expect_service(peer);
}

TEST(RpcServerWire, answers_with_an_error_when_the_result_outgrows_its_chunk)
{
    Server server{loop};
    RawPeer peer{loop, linux_client};
    CHECK_OK(peer.connect(server.addr));
    const Segment room = peer.offer_room(4);
    peer.send(Frame{.xid = 1, .writes = {{room}}, .body = xdr(call_header(1), text("abcde"))});
    expect_chunk_error(peer, 1);
    CHECK(peer.contents(room) == Data(4, RawPeer::untouched));
}

TEST(RpcServerWire, answers_with_an_error_when_the_client_serves_no_reads)
{
    Server server{loop};
    RawPeer peer{loop, linux_client};
    peer.read_depth = 0;
    CHECK_OK(peer.connect(server.addr));
    peer.send(Frame{.xid = 1, .reads = {{44, peer.expose(zeros(8))}}, .body = xdr(call_header(1), 8)});
    expect_chunk_error(peer, 1);
    expect_service(peer);
}

TEST(RpcServerWire, names_its_version_to_a_caller_of_another)
{
    Server server{loop};
    RawPeer peer{loop, linux_client};
    CHECK_OK(peer.connect(server.addr));
    peer.send(Frame{.xid = 3, .version = 2, .body = call_header(3)});
    CHECK(peer.receive().encode() == xdr(3, 2, 64, rdma_error, err_version, 1, 1));
}

TEST(RpcServerWire, drops_what_is_not_a_call_and_keeps_its_receives)
{
    Server server{loop, {.credits = 4}};
    RawPeer peer{loop, linux_client};
    CHECK_OK(peer.connect(server.addr));
    for (int round = 0; round < 8; ++round) {
        peer.send(Data{});
        peer.send(xdr(1, 1, 1));
        peer.send(xdr(1, 1, 1, rdma_done));
        peer.send(xdr(1, 1, 1, rdma_error, err_chunk));
        peer.send(Frame{.xid = 1, .body = reply_header(1)});
        expect_service(peer);
    }
    LONGS_EQUAL(24, loop.counter("rpc_messages_dropped"));
    LONGS_EQUAL(16, loop.counter("rpc_unmatched_replies"));
}

TEST(RpcServerWire, a_bad_key_costs_only_that_connection)
{
    Server server{loop};
    RawPeer bystander{loop, linux_client};
    RawPeer peer{loop, linux_client};
    CHECK_OK(bystander.connect(server.addr));
    CHECK_OK(peer.connect(server.addr));
    peer.send(Frame{.xid = 1, .reads = {{44, {0x1234, 8, 0}}}, .body = xdr(call_header(1), 8)});
    peer.await_end();
    server.await(RP_RPC_CLOSED);
    LONGS_EQUAL(0, server.calls.size());
    expect_service(bystander);
}

TEST(RpcServerWire, every_damaged_header_is_answered_or_ends_its_own_connection)
{
    Server server{loop};
    std::minstd_rand random{1};
    for (int round = 0; round < 150; ++round) {
        RawPeer peer{loop, round % 2 == 0 ? linux_client : illumos};
        peer.receives = 2;
        CHECK_OK(peer.connect(server.addr));
        const Segment item = peer.expose(random_bytes(301, 1));
        const Segment room = peer.offer_room(400);
        Data call = Frame{.xid = 1,
                          .reads = {{44, item.part(0, 100)}, {44, item.part(100, 201)}},
                          .writes = {{room}},
                          .reply_chunk = {{room}},
                          .body = xdr(call_header(1), 301)}
                        .encode();
        for (uint32_t left = 1 + random() % 3; left != 0; --left)
            call[16 + random() % 104] ^= 1 << random() % 8;
        peer.send(call);
        loop.run_until([&] { return peer.unread() != 0 || server.count(RP_RPC_CLOSED) > size_t(round); });
        peer.drop();
        server.await(RP_RPC_CLOSED, round + 1);
    }
    CHECK(loop.counter("rpc_errors_sent") > 10);
    CHECK(loop.counter("rpc_requests") > 10);
}

TEST(RpcServerWire, calls_back_as_linux_expects)
{
    Server server{loop};
    RawPeer peer{loop, linux_client};
    CHECK_OK(peer.connect(server.addr));
    expect_service(peer);
    TestCall callback{call_header(9), 1 << 20};
    CHECK_OK(rp_rpc_send(server.conn, &callback.call));
    CHECK(peer.receive().encode() == xdr(9, 1, 8, rdma_msg, 0, 0, 0, call_header(9)));
    peer.send(Frame{.xid = 9, .credits = 2, .body = reply_header(9)});
    CHECK_OK(callback.wait(loop));
    LONGS_EQUAL(2, server.info().credits);
}
