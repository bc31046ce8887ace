// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The NFS binding, on messages built by hand from RFC 1813, 7531 and 5662.
#include "rdmaport/nfs.h"

#include "tests/rpcib/raw_peer.h"

using namespace rp::test;

namespace {

enum : uint32_t {
    v3_getattr = 1,
    v3_readlink = 5,
    v3_read,
    v3_write,
    v3_symlink = 10,
    v3_remove = 12,
    v3_readdirplus = 17
};

const Data handle = opaque(Data(36, 0xF4));
const Data state_id = Data(16, 0x51);
const Data v3_attributes = xdr(1, Data(84, 0xA7));
const Data auth_sys = xdr(1, opaque(xdr(0, text("client"), 0, 0, 0)), 0, 0);

const Data sequence = xdr(53, state_id, 1, 0, 0, 0);
const Data sequence_result = xdr(53, 0, state_id, 1, 0, 29, 29, 0);
const Data putfh = xdr(22, handle);
const Data putfh_result = xdr(22, 0);
const Data getattr = xdr(9, 2, 0x0010011A, 0x00B0A23A); // as Linux asks
const Data getattr_result = xdr(9, 0, 2, 0x18, 0, opaque(zeros(16)));

Data gss(uint32_t gss_procedure, uint32_t service)
{
    return xdr(6, opaque(xdr(1, gss_procedure, 9, service, text("context"))), 6, opaque(Data(28, 0x6D)));
}

Data v3(uint32_t procedure, const Data& arguments, const Data& auth = auth_sys)
{
    return xdr(1, 0, 2, 100003, 3, procedure, auth, arguments);
}

template <class... Operations>
Data v4(uint32_t minor_version, const Operations&... operations)
{
    return xdr(1, 0, 2, 100003, 4, 1, auth_sys, text("tag"), minor_version, sizeof...(operations), operations...);
}

template <class... Results>
Data v4_reply(uint32_t status, const Results&... results)
{
    return xdr(reply_header(1), status, text("tag"), sizeof...(results), results...);
}

Data v4_read(uint32_t count)
{
    return xdr(25, state_id, 0, 0, count);
}

rp_rpc_call prepared(const Data& flat)
{
    rp_rpc_call call{};
    rp_nfs_prepare(&call, flat.data(), static_cast<uint32_t>(flat.size()));
    Data again(flat.size());
    LONGS_EQUAL(flat.size(), rp_rpc_flatten(&call.message, again.data(), again.size()));
    return call;
}

Data item_of(const Data& flat)
{
    const rp_rpc_message message = prepared(flat).message;
    return data_at(message.item, message.item_bytes);
}

bool is_cacheable(const Data& flat)
{
    return rp_nfs_is_cacheable(flat.data(), static_cast<uint32_t>(flat.size()));
}

} // namespace

TEST_GROUP_BASE(NfsBinding, RpcTest){
    // Carries a call and its reply as a bridge would, checks both, and returns whether the result was placed.
    bool relay(const Data& flat, const Data& reply){Server server{loop};
server.handler = [&](rp_rpc_request* request) {
    CHECK_OK(rp_nfs_reply(request, reply.data(), static_cast<uint32_t>(reply.size())));
};
Client client{loop, server.addr, {.inline_bytes = 1024}};
TestCall call{flat};
rp_nfs_prepare(&call.call, call.head.data(), static_cast<uint32_t>(flat.size()));
CHECK_OK(client.call(call));
CHECK(server.calls.at(0) == flat);
CHECK(call.reply == reply);
return call.was_placed;
}
}
;

TEST(NfsBinding, finds_the_data_of_write_and_the_text_of_a_link)
{
    for (const uint32_t bytes : {1021U, 1022U, 1023U, 4096U, 4097U}) {
        const Data data = random_bytes(bytes, bytes);
        const Data some_attributes = xdr(1, 0777, 0, 1, 100, 1, 0, 5, 2, 11, 22, 1);
        for (const Data& call : {
                 v3(v3_write, xdr(handle, 0, 0, bytes, 2, opaque(data))),
                 v3(v3_write, xdr(handle, 0, 0, bytes, 2, opaque(data)), gss(0, 1)),
                 v3(v3_symlink, xdr(handle, text("name"), zeros(24), opaque(data))),
                 v3(v3_symlink, xdr(handle, text("name"), some_attributes, opaque(data))),
                 v4(0, putfh, xdr(38, state_id, 0, 0, 2, opaque(data)), getattr),
                 v4(2, sequence, putfh, xdr(38, state_id, 0, 0, 2, opaque(data)), xdr(9999, 1, 2)),
                 v4(1, sequence, putfh, xdr(6, 5, opaque(data), text("name"), 1, 0, 0), xdr(10), getattr),
             }) {
            CHECK(item_of(call) == data);
            CHECK_FALSE(relay(call, xdr(reply_header(1), 70)));
        }
    }
}

TEST(NfsBinding, places_the_data_of_read)
{
    for (const uint32_t bytes : {1U, 4097U, 4098U, 4099U, 1U << 20}) {
        const Data data = opaque(random_bytes(bytes, bytes));
        const Data read = v3(v3_read, xdr(handle, 0, 0, 1 << 20));
        CHECK(relay(read, xdr(reply_header(1), 0, v3_attributes, bytes, 1, data)));
        CHECK(relay(read, xdr(reply_header(1), 0, 0, bytes, 1, data)));
        CHECK(relay(v4(1, sequence, putfh, v4_read(1 << 20)),
                    v4_reply(0, sequence_result, putfh_result, xdr(25, 0, 1, data))));
        CHECK(relay(v4(0, putfh, v4_read(1 << 20), xdr(3, 1)),
                    v4_reply(13, putfh_result, xdr(25, 0, 1, data), xdr(3, 13))));
    }
}

TEST(NfsBinding, a_read_that_fails_or_finds_nothing_places_nothing)
{
    const Data read = v3(v3_read, xdr(handle, 0, 0, 65536));
    CHECK_FALSE(relay(read, xdr(reply_header(1), 70, v3_attributes)));
    CHECK_FALSE(relay(read, xdr(reply_header(1), 0, 0, 0, 1, 0)));
    CHECK_FALSE(relay(read, xdr(1, 1, 1, 1, 5)));
    CHECK_FALSE(relay(v4(0, putfh, v4_read(65536)), v4_reply(70, xdr(22, 70))));
}

TEST(NfsBinding, finds_a_read_behind_an_open_with_each_kind_of_delegation)
{
    const Data open = xdr(18, 0, 1, 0, 0, 7, text("owner"), 1, 3, 0, 9, 1, 0x10, opaque(zeros(8)), 0, text("file"));
    const Data call = v4(1, sequence, putfh, open, xdr(10), getattr, v4_read(8192));
    const Data ace = xdr(0, 0, 0, text("OWNER@"));
    for (const Data& delegation :
         {xdr(0), xdr(1, state_id, 0, ace), xdr(2, state_id, 0, 1, 0, 0, ace), xdr(3, 0), xdr(3, 1, 0)}) {
        const Data head =
            v4_reply(0, sequence_result, putfh_result, xdr(18, 0, state_id, zeros(20), 4, 1, 2, delegation),
                     xdr(10, 0, handle), getattr_result, xdr(25, 0, 1, 8192));
        const rp_rpc_call plan = prepared(call);
        LONGS_EQUAL(8192, plan.max_result_bytes);
        LONGS_EQUAL(head.size(), plan.locate(&plan, head.data(), static_cast<uint32_t>(head.size())));
    }
}

TEST(NfsBinding, gives_a_reply_chunk_to_whatever_else_is_large)
{
    const Data link = opaque(Data(4095, 'l'));
    const Data data = opaque(random_bytes(5001, 1));
    CHECK_FALSE(relay(v3(v3_readlink, handle), xdr(reply_header(1), 0, v3_attributes, link)));
    CHECK_FALSE(relay(v3(v3_readdirplus, xdr(handle, zeros(16), 512, 32768)), xdr(reply_header(1), 0, zeros(32768))));
    CHECK_FALSE(
        relay(v4(0, putfh, xdr(26, zeros(16), 512, 32768, 1, 2)), v4_reply(0, putfh_result, xdr(26, 0, zeros(32768)))));
    CHECK_FALSE(relay(v4(0, putfh, xdr(9, 1, 1 << 12)),
                      v4_reply(0, putfh_result, xdr(9, 0, 1, 1 << 12, opaque(zeros(70000))))));
    CHECK_FALSE(
        relay(v4(0, putfh, xdr(27), v4_read(5001)), v4_reply(0, putfh_result, xdr(27, 0, link), xdr(25, 0, 1, data))));
    CHECK_FALSE(relay(v4(0, putfh, v4_read(5001), v4_read(5001)),
                      v4_reply(0, putfh_result, xdr(25, 0, 1, data), xdr(25, 0, 1, data))));
    CHECK_FALSE(relay(v4(2, sequence, putfh, xdr(72, text("user.name"))),
                      v4_reply(0, sequence_result, putfh_result, xdr(72, 0, opaque(zeros(65536))))));
    CHECK_FALSE(relay(call_header(1, 1, 100227, 3), xdr(reply_header(1), zeros(25000))));
}

TEST(NfsBinding, common_calls_need_no_chunk_at_the_usual_threshold)
{
    const Data open = xdr(18, 0, 1, 0, 0, 7, text("owner"), 0, 4);
    for (const Data& call : {v3(0, {}), v3(v3_getattr, handle), v4(1, sequence, putfh, getattr),
                             v4(1, sequence, putfh, open, xdr(10), xdr(3, 0x2D), getattr)})
        CHECK(prepared(call).max_reply_bytes <= 4096 - 28);
}

TEST(NfsBinding, fills_the_write_chunk_of_a_client_that_offers_one_for_readlink)
{
    const Data link(1021, 'l');
    const Data v3_head = xdr(reply_header(1), 0, v3_attributes, 1021);
    const Data v4_head = v4_reply(0, putfh_result, xdr(27, 0, 1021));
    Server server{loop};
    server.hold_requests();
    RawPeer peer{loop, private_data(false)};
    CHECK_OK(peer.connect(server.addr));
    for (const auto& [call, head] : {std::pair{v3(v3_readlink, handle), v3_head}, {v4(0, putfh, xdr(27)), v4_head}}) {
        peer.send(Frame{.xid = 1, .writes = {{peer.offer_room(4096)}}, .body = call});
        const Data reply = xdr(head, link, pad_of(link));
        CHECK_OK(rp_nfs_reply(server.next_held(), reply.data(), static_cast<uint32_t>(reply.size())));
        const Frame frame = peer.receive();
        CHECK(frame.body == head);
        CHECK(peer.contents(frame.writes.at(0).at(0)) == link);
    }
}

TEST(NfsBinding, the_first_read_gets_the_write_chunk_whatever_comes_before_it)
{
    const Data none = xdr(0), bitmap = xdr(2, 1, 2), u64 = zeros(8), change = zeros(20), time = zeros(12);
    const Data entry = xdr(1, u64, text("name"), bitmap, text("attributes"));
    const Data flavors = xdr(3, 1, 6, text("oid"), 0, 1, 390003);
    const Data channel = xdr(0, 4096, 4096, 0, 2, 16, 1, 0);
    const Data written = xdr(1, state_id, u64, 2, u64);
    const Data place = xdr(3, text("tcp"), text("192.0.2.1.8.1"));
    const Data owner = xdr(u64, text("owner"), text("scope"));
    const struct {
        uint32_t opcode;
        Data arguments;
        Data results;
    } operations[] = {
        {12, xdr(1, 0, u64, u64, 1, 0, state_id, 0, u64, text("owner")), state_id},
        {26, xdr(u64, u64, 64, 256, bitmap), xdr(u64, entry, entry, 0, 1)},
        {33, text("name"), flavors},
        {40, xdr(9, 3, 0, 1, 0, text("host"), 0, 0, 1, 5, 6, 1, text("a"), text("b")), {}},
        {42, xdr(u64, text("me"), 0, 0, 1, text("domain"), text("name"), time), xdr(u64, 1, 0, 0, owner, 0)},
        {42, xdr(u64, text("me"), 0, 2, bitmap, bitmap, 1, text("hash"), 0, 1, 1, 0),
         xdr(u64, 1, 0, 2, bitmap, bitmap, 0, 0, 32, 1, 1, text("handle"), owner, 1, text("domain"), text("name"),
             time)},
        {43, xdr(u64, 1, 0, channel, channel, 9, 1, 0), xdr(state_id, 1, 0, channel, channel)},
        {46, xdr(0, bitmap, time, time, bitmap, bitmap), xdr(0, u64, state_id, bitmap, bitmap, bitmap)},
        {47, xdr(state_id, 1, 4096, bitmap), xdr(1, text("address"), bitmap)},
        {48, xdr(1, 2, u64, u64), xdr(u64, u64, 2, state_id, state_id, 1)},
        {49, xdr(u64, u64, 0, state_id, 1, u64, 1, time, 1, text("body")), xdr(1, u64)},
        {50, xdr(0, 1, 1, u64, u64, u64, state_id, 4096), xdr(0, state_id, 1, u64, u64, 1, 1, text("layout"))},
        {51, xdr(0, 1, 1, 1, u64, u64, state_id, text("body")), xdr(1, state_id)},
        {51, xdr(0, 1, 1, 3), none},
        {52, none, flavors},
        {54, xdr(text("ssv"), text("digest")), text("digest")},
        {55, xdr(2, state_id, state_id), xdr(2, 0, 10025)},
        {56, xdr(0x100, 1, 1), xdr(3, 2, 1)},
        {60, xdr(state_id, state_id, u64, u64, u64, 0, 1, 2, place, 1, text("host")), xdr(written, 1, 1)},
        {61, xdr(state_id, place), xdr(time, state_id, 1, place)},
        {63, xdr(state_id, u64, u64, bitmap), bitmap},
        {64, xdr(u64, u64, state_id, 1, state_id, 5, 25), {}},
        {65, xdr(u64, u64, state_id, zeros(32), state_id, 4, text("body")), {}},
        {66, state_id, {}},
        {67, state_id, xdr(u64, 1, 0)},
        {68, xdr(state_id, u64, 100), xdr(1, 2, 0, u64, text("data"), 1, u64, u64)},
        {70, xdr(state_id, 2, u64, u64, u64, u64, 0, u64, text("pattern")), written},
        {72, text("user.a"), text("value")},
        {73, xdr(0, text("user.a"), text("value")), change},
        {74, xdr(u64, 512), xdr(u64, 2, text("a"), text("b"), 1)},
        {75, text("user.a"), change},
    };
    const Data data = random_bytes(4097, 1);
    Server server{loop};
    server.hold_requests();
    RawPeer peer{loop, private_data(false)};
    CHECK_OK(peer.connect(server.addr));
    for (const auto& [opcode, arguments, results] : operations) {
        const Data call = v4(2, putfh, xdr(opcode, arguments), v4_read(4097));
        LONGS_EQUAL(4097, prepared(call).max_result_bytes);
        const Data head = v4_reply(0, putfh_result, xdr(opcode, 0, results), xdr(25, 0, 1, 4097));
        const Data reply = xdr(head, data, pad_of(data));
        peer.send(Frame{.xid = 1, .writes = {{peer.offer_room(4097)}}, .body = call});
        CHECK_OK(rp_nfs_reply(server.next_held(), reply.data(), static_cast<uint32_t>(reply.size())));
        const Frame frame = peer.receive();
        CHECK(frame.body == head);
        CHECK(peer.contents(frame.writes.at(0).at(0)) == data);
    }
}

TEST(NfsBinding, write_chunks_pair_with_read_and_readlink_in_order)
{
    const Data items[] = {random_bytes(1001, 1), Data(30, 'l'), {}, random_bytes(1503, 2), random_bytes(7, 3)};
    const Data call = v4(0, v4_read(9999), xdr(27), v4_read(9999), v4_read(9999), v4_read(9999), v4_read(9999));
    const auto reply_without = [&](uint32_t placed) {
        const auto item = [&](size_t rank) {
            return (placed >> rank & 1) != 0 ? xdr(items[rank].size()) : opaque(items[rank]);
        };
        return v4_reply(5, xdr(25, 0, 0, item(0)), xdr(27, 0, item(1)), xdr(25, 0, 1, item(2)), xdr(25, 0, 0, item(3)),
                        xdr(25, 0, 0, item(4)), xdr(25, 5));
    };
    const Data reply = reply_without(0);
    Server server{loop};
    server.handler = [&](rp_rpc_request* request) { CHECK_OK(rp_nfs_reply(request, reply.data(), reply.size())); };
    RawPeer peer{loop, private_data(false, 4, 1)};
    CHECK_OK(peer.connect(server.addr));
    // A chunk with no segments asks for its item inline, and what then outgrows 1 KiB goes in the Reply chunk.
    for (uint32_t placed = 0; placed < 16; ++placed) {
        Frame offer{.xid = 1, .reply_chunk = {{peer.offer_room(4000)}}, .body = call};
        for (uint32_t rank = 0; rank < 4; ++rank)
            offer.writes.push_back((placed >> rank & 1) != 0 ? Chunk{peer.offer_room(2000)} : Chunk{});
        peer.send(offer);
        const Frame frame = peer.receive();
        CHECK((frame.reply_chunk ? peer.contents(frame.reply_chunk->at(0)) : frame.body) == reply_without(placed));
        for (uint32_t rank = 0; rank < 4; ++rank) {
            LONGS_EQUAL(placed >> rank & 1, frame.writes.at(rank).size());
            CHECK(frame.writes[rank].empty() || peer.contents(frame.writes[rank][0]) == items[rank]);
        }
    }
}

TEST(NfsBinding, read_plus_gets_a_reply_chunk_of_its_own_size)
{
    const Data data = opaque(random_bytes(2 << 20, 1));
    CHECK_FALSE(relay(v4(2, sequence, putfh, xdr(68, state_id, 0, 0, 2 << 20)),
                      v4_reply(0, sequence_result, putfh_result, xdr(68, 0, 1, 1, 0, 0, 0, data))));
}

TEST(NfsBinding, places_the_items_of_version_2)
{
    const auto v2 = [](uint32_t procedure, const Data& rest) {
        return xdr(call_header(1, procedure, 100003, 2), zeros(32), rest);
    };
    const Data data = random_bytes(8191, 1);
    CHECK(relay(v2(6, xdr(0, 8192, 0)), xdr(reply_header(1), 0, zeros(68), opaque(data))));
    CHECK(item_of(v2(8, xdr(0, 0, 0, opaque(data)))) == data);
    CHECK(item_of(v2(13, xdr(text("name"), opaque(data), zeros(32)))) == data);
    CHECK(is_cacheable(v2(10, text("name"))));
    CHECK_FALSE(is_cacheable(v2(4, text("name"))));
}

TEST(NfsBinding, protected_calls_travel_whole_and_untouched)
{
    const Data data = opaque(random_bytes(9000, 1));
    for (const Data& auth : {gss(0, 2), gss(0, 3), gss(1, 1)}) {
        const Data write = v3(v3_write, xdr(handle, 0, 0, 9000, 2, data), auth);
        CHECK(item_of(write).empty());
        CHECK_FALSE(relay(write, reply_header(1)));
        CHECK_FALSE(relay(v3(v3_read, xdr(handle, 0, 0, 9000), auth), xdr(reply_header(1), 0, 0, 9000, 1, data)));
        CHECK_FALSE(relay(v3(0, data, auth), xdr(reply_header(1), data)));
    }
}

TEST(NfsBinding, caches_what_must_not_run_twice)
{
    const Data remove = xdr(28, text("name"));
    CHECK(is_cacheable(v3(v3_remove, xdr(handle, text("name")))));
    CHECK(is_cacheable(v4(0, putfh, remove, getattr)));
    CHECK(is_cacheable(v4(0, putfh, xdr(9999))));
    CHECK(is_cacheable(call_header(1)));
    CHECK_FALSE(is_cacheable(v3(0, {})));
    CHECK_FALSE(is_cacheable(v3(v3_read, xdr(handle, 0, 0, 1))));
    CHECK_FALSE(is_cacheable(v4(0, putfh, getattr)));
    CHECK_FALSE(is_cacheable(v4(1, sequence, putfh, remove)));
}

TEST(NfsBinding, a_cut_or_damaged_message_keeps_its_length_and_its_bounds)
{
    const Data data = opaque(random_bytes(33, 1));
    const Data reply = v4_reply(0, sequence_result, putfh_result, getattr_result, xdr(25, 0, 1, data));
    const Data reads = v4(1, sequence, putfh, getattr, v4_read(99), xdr(38, state_id, 0, 0, 2, data));
    std::minstd_rand random{1};
    const auto damaged = [&](Data message) {
        for (uint32_t left = random() % 3; left != 0; --left)
            message[random() % message.size()] = random() % 2 == 0 ? 0xFF : static_cast<uint8_t>(random());
        return random() % 2 == 0 ? message : slice(message, 0, random() % message.size());
    };
    const rp_rpc_call sound = prepared(reads);
    for (int round = 0; round < 5000; ++round) {
        const rp_rpc_call plan =
            prepared(damaged(round % 2 == 0 ? reads : v3(v3_symlink, xdr(handle, data, zeros(24), data))));
        CHECK(plan.max_reply_bytes <= RP_RPC_MAX_MESSAGE_BYTES && plan.max_result_bytes <= RP_RPC_MAX_MESSAGE_BYTES);
        const Data bad_reply = damaged(reply);
        CHECK(sound.locate(&sound, bad_reply.data(), static_cast<uint32_t>(bad_reply.size())) <= bad_reply.size());
    }
}
