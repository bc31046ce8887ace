// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Messages that are page lists, at both ends, and taking a call's memory back.
#include <algorithm>
#include <list>

#include "tests/rpcib/raw_peer.h"

using namespace rp::test;

namespace {

// Each piece is an allocation of its own, so a sanitizer sees any overrun.
struct Scattered {
    std::list<Data> pieces;
    std::vector<rp_extent> extents;
    rp_pages pages{};

    explicit Scattered(const Data& contents)
    {
        for (size_t at = 0; at < contents.size(); at += pieces.back().size()) {
            pieces.push_back(slice(contents, at, std::min<size_t>(at == 0 ? 1001 : 4096, contents.size() - at)));
            extents.push_back({pieces.back().data(), pieces.back().size()});
        }
        CHECK_OK(rp_pages_from_extents(&pages, extents.data(), extents.size()));
    }

    Data contents() const
    {
        Data flat;
        for (const Data& piece : pieces)
            append(flat, piece);
        return flat;
    }
};

// `flat`, of which the bytes from `from` up to `to` are a page list.
struct PagedMessage {
    Data head;
    Scattered middle;
    Data tail;
    rp_rpc_paged_message message;

    PagedMessage(const Data& flat, uint32_t from, uint32_t to, const std::vector<rp_rpc_item>& items)
        : head{slice(flat, 0, from)}, middle{slice(flat, from, to - from)}, tail{slice(flat, to, flat.size() - to)},
          message{.size = sizeof message,
                  .item_count = static_cast<uint32_t>(items.size()),
                  .head_bytes = from,
                  .tail_bytes = size_of(tail),
                  .head = head.data(),
                  .tail = tail.data(),
                  .pages = middle.pages}
    {
        std::ranges::copy(items, message.items);
    }
};

// An echo whose result has no room for a pad.
struct PagedCall {
    Data item;
    Data flat;
    PagedMessage message;
    Scattered result;
    rp_rpc_paged_call call;
    Data reply;
    bool was_placed = false;
    bool is_done = false;

    PagedCall(uint32_t xid, uint32_t bytes, uint32_t in_head = 0)
        : item{random_bytes(bytes, xid)}, flat{xdr(call_header(xid), opaque(item), 7)},
          message{flat, 44 + in_head, 44 + bytes, {{44, bytes}}}, result{zeros(bytes)},
          call{.call = {.done = record, .context = this, .max_reply_bytes = 28, .max_result_bytes = bytes},
               .result = result.pages,
               .message = message.message}
    {
    }

    static void record(rp_rpc_call* done)
    {
        auto& self = *static_cast<PagedCall*>(done->context);
        const rp_rpc_message& reply = done->reply;
        self.reply.resize(rp_rpc_flatten(&reply, nullptr, 0));
        rp_rpc_flatten(&reply, self.reply.data(), self.reply.size());
        self.was_placed = reply.item_bytes != 0 && reply.item == nullptr;
        if (self.was_placed)
            CHECK_OK(rp_pages_read(&self.result.pages, 0, &self.reply[reply.head_bytes], reply.item_bytes));
        self.is_done = true;
    }

    rp_status wait(TestLoop& loop)
    {
        loop.run_until([&] { return is_done; });
        return call.call.status;
    }

    rp_status run(Client& client)
    {
        CHECK_OK(rp_rpc_send_pages(client.conn, &call));
        return wait(client.loop);
    }

    Data echo() const { return xdr(reply_header(word_at(flat, 0)), opaque(item)); }
};

// Takes each call's item into pages, and echoes it from pages.
struct PagedServer : Server {
    struct Work {
        PagedServer& server;
        std::optional<Scattered> item;
        std::optional<PagedMessage> reply;
    };

    int offers = 0;
    int unreleased = 0;
    bool takes_items = true;
    std::vector<Data> whole_calls;

    explicit PagedServer(TestLoop& test_loop) : Server{test_loop, {.place_item = place}}
    {
        handler = [this](rp_rpc_request* request) { CHECK_OK(echo(request)); };
    }
    ~PagedServer()
    {
        close();
        loop.run_until([&] { return unreleased == 0; });
    }

    Work& adopt(rp_rpc_request* request)
    {
        if (request->context == nullptr) {
            ++unreleased;
            request->context = new Work{*this};
            request->released = [](void* context) {
                --std::unique_ptr<Work>
                {
                    static_cast<Work*>(context)
                    } -> server.unreleased;
            };
        }
        return *static_cast<Work*>(request->context);
    }

    static bool place(void* context, rp_rpc_request* request, rp_pages* pages)
    {
        auto& self = static_cast<PagedServer&>(*static_cast<End*>(context));
        ++self.offers;
        if (self.takes_items)
            *pages = self.adopt(request).item.emplace(zeros(request->item.bytes)).pages;
        return self.takes_items;
    }

    rp_status echo(rp_rpc_request* request)
    {
        Work& work = adopt(request);
        Data call = data_at(request->call, request->bytes);
        if (request->item.bytes != 0) {
            const Data item = xdr(work.item->contents(), pad_of(work.item->contents()));
            call.insert(call.begin() + request->item.offset, item.begin(), item.end());
        }
        whole_calls.push_back(call);
        const uint32_t bytes = word_at(call, 40);
        work.reply.emplace(xdr(reply_header(request->xid), opaque(slice(call, 44, bytes))), 28, 28 + bytes,
                           std::vector<rp_rpc_item>{{28, bytes}});
        return rp_rpc_reply_pages(request, &work.reply->message);
    }
};

} // namespace

TEST_GROUP_BASE(RpcPages, RpcTest){};

TEST(RpcPages, echoes_lists_of_every_size_near_the_threshold_and_large_ones_with_no_copy)
{
    PagedServer server{loop};
    Client client{loop, server.addr};
    std::vector<uint32_t> sizes{0, 1, 65537, 1U << 20, (1U << 20) + 3};
    for (uint32_t bytes = 3960; bytes <= 4100; ++bytes)
        sizes.push_back(bytes);
    for (const uint32_t bytes : sizes) {
        PagedCall call{bytes, bytes};
        const int offers = server.offers;
        CHECK_OK(call.run(client));
        CHECK(server.whole_calls.back() == call.flat);
        CHECK(call.reply == call.echo());
        if (bytes >= 4096)
            CHECK(call.was_placed && server.offers == offers + 1);
    }
    for (const char* copy : {"rpc_items_copied", "mem_bounces", "rpc_long_calls", "rpc_long_replies"})
        CHECK_TEXT(loop.counter(copy) == 0, copy);
}

TEST(RpcPages, copies_what_may_not_be_placed_or_does_not_lie_in_the_list)
{
    PagedServer server{loop};
    Client client{loop, server.addr};
    PagedCall straddling{1, 9001, 5};
    CHECK_OK(straddling.run(client));
    CHECK(server.whole_calls.back() == straddling.flat);
    LONGS_EQUAL(1, loop.counter("rpc_items_copied"));

    PagedCall whole{2, 9001};
    whole.call.message.item_count = 0;
    whole.call.call.max_reply_bytes = 28 + 9004;
    whole.call.call.max_result_bytes = 0;
    CHECK_OK(whole.run(client));
    CHECK(server.whole_calls.back() == whole.flat);
    CHECK(whole.reply == whole.echo());
    LONGS_EQUAL(1, loop.counter("rpc_long_calls"));
    LONGS_EQUAL(1, loop.counter("rpc_long_replies"));
    LONGS_EQUAL(1, server.offers);
}

TEST(RpcPages, hands_over_a_flat_call_if_its_item_is_declined_and_borrows_a_missing_result)
{
    PagedServer server{loop};
    server.takes_items = false;
    Client client{loop, server.addr};
    PagedCall call{1, 9001};
    call.call.result = {};
    CHECK_OK(call.run(client));
    LONGS_EQUAL(1, server.offers);
    CHECK(server.calls.back() == call.flat);
    CHECK(call.reply == call.echo());
    CHECK_FALSE(call.was_placed);
}

TEST(RpcPages, copies_a_replys_list_unless_the_handler_waits_for_its_release)
{
    Server server{loop, {.reply_cache_entries = 4}};
    PagedCall call{1, 9001};
    server.handler = [&](rp_rpc_request* request) {
        PagedMessage reply{call.echo(), 28, 28 + 9001, {{28, 9001}}};
        CHECK_OK(rp_rpc_reply_pages(request, &reply.message));
        std::ranges::fill(reply.middle.pieces.front(), 0);
    };
    Client client{loop, server.addr};
    CHECK_OK(call.run(client));
    CHECK(call.reply == call.echo());
    LONGS_EQUAL(1, loop.counter("rpc_items_copied"));
}

TEST(RpcPages, pairs_several_items_of_one_list_with_their_write_chunks)
{
    const Data first = random_bytes(5001, 1), second = random_bytes(7000, 2);
    const Data flat = xdr(reply_header(1), opaque(first), 9, opaque(second), 8);
    PagedMessage reply{flat, 28, size_of(flat) - 4, {{28, 5001}, {28 + 5004 + 8, 7000}}};
    PagedServer server{loop};
    server.handler = [&](rp_rpc_request* request) {
        server.adopt(request);
        CHECK_OK(rp_rpc_reply_pages(request, &reply.message));
    };
    RawPeer peer{loop, private_data(false)};
    CHECK_OK(peer.connect(server.addr));
    const Segment rooms[] = {peer.offer_room(5001), peer.offer_room(7000)};
    peer.send(Frame{.xid = 1, .writes = {{rooms[0]}, {rooms[1]}}, .body = call_header(1)});
    CHECK(peer.receive().body == xdr(reply_header(1), 5001, 9, 7000, 8));
    CHECK(peer.contents(rooms[0]) == first);
    CHECK(peer.contents(rooms[1]) == second);
    LONGS_EQUAL(0, loop.counter("rpc_items_copied"));
}

TEST(RpcPages, lends_room_for_the_pad_only_to_a_peer_without_private_data)
{
    for (const bool is_illumos : {false, true}) {
        RawPeer peer{loop, is_illumos ? Data{} : private_data(false)};
        Client client{loop, peer.listen()};
        PagedCall call{1, 5001};
        CHECK_OK(rp_rpc_send_pages(client.conn, &call.call));
        const Chunk chunk = peer.receive().writes.at(0);
        LONGS_EQUAL(is_illumos ? 2 : 1, chunk.size());
        LONGS_EQUAL(5001, chunk[0].bytes);
        peer.write(chunk[0], call.item);
        if (is_illumos)
            peer.write(chunk[1], zeros(3));
        peer.send(Frame{.xid = 1, .writes = {chunk}, .body = xdr(reply_header(1), 5001)});
        CHECK_OK(call.wait(loop));
        CHECK(call.reply == call.echo());
    }
}

TEST(RpcPages, releases_pages_whose_read_fails_without_a_request)
{
    PagedServer server{loop};
    RawPeer peer{loop, private_data(false)};
    CHECK_OK(peer.connect(server.addr));
    peer.send(Frame{.xid = 1, .reads = {{44, {.key = 0x1234, .bytes = 9000}}}, .body = xdr(call_header(1), 9000)});
    loop.run_until([&] { return server.offers == 1 && server.unreleased == 0; });
    CHECK(server.calls.empty());
}

TEST(RpcPages, never_releases_inside_the_call_that_ends_a_request)
{
    PagedServer server{loop};
    server.hold_requests();
    Client client{loop, server.addr};
    PagedCall call{1, 9001};
    CHECK_OK(rp_rpc_send_pages(client.conn, &call.call));
    rp_rpc_request* request = server.next_held();
    client.close();
    server.await(RP_RPC_CLOSED);
    CHECK_STATUS(RP_E_CLOSED, server.echo(request));
    LONGS_EQUAL(1, server.unreleased);
    CHECK_STATUS(RP_E_CANCELED, call.wait(loop));
}

TEST(RpcPages, maps_the_lists_again_for_a_resend)
{
    auto first = std::make_unique<PagedServer>(loop);
    first->hold_requests();
    Client client{loop, first->addr, {.flags = RP_RPC_RECONNECT}};
    PagedCall call{1, 70001};
    CHECK_OK(rp_rpc_send_pages(client.conn, &call.call));
    rp_rpc_discard(first->next_held());
    first->handler = [&](rp_rpc_request* request) { CHECK_OK(first->echo(request)); };
    rp_rpc_close(first->conn);
    CHECK_OK(call.wait(loop));
    CHECK(call.reply == call.echo());
    LONGS_EQUAL(1, loop.counter("rpc_calls_resent"));
}

TEST(RpcPages, refuses_a_malformed_list_message)
{
    Server server{loop};
    Client client{loop, server.addr};
    const auto outcome = [&](auto spoil) {
        PagedCall call{1, 100};
        spoil(call.call);
        return rp_rpc_send_pages(client.conn, &call.call);
    };
    CHECK_STATUS(RP_E_INVALID, outcome([](auto& call) { call.message.size = 0; }));
    CHECK_STATUS(RP_E_INVALID, outcome([](auto& call) { call.message.head_bytes = 4; }));
    CHECK_STATUS(RP_E_INVALID, outcome([](auto& call) { call.message.item_count = 5; }));
    CHECK_STATUS(RP_E_INVALID, outcome([](auto& call) { call.message.items[0].offset = 42; }));
    CHECK_STATUS(RP_E_INVALID, outcome([](auto& call) { call.message.items[0].bytes = 105; }));
    CHECK_STATUS(RP_E_INVALID, outcome([](auto& call) { call.message.items[0].bytes = UINT32_MAX; }));
    CHECK_STATUS(RP_E_INVALID, outcome([](auto& call) { call.call.max_result_bytes = 101; }));
    CHECK_STATUS(RP_E_INVALID, outcome([](auto& call) {
                     call.message.item_count = 2;
                     call.message.items[1] = {140, 4};
                 }));
    CHECK_STATUS(RP_E_TOO_BIG, outcome([](auto& call) { call.message.tail_bytes = RP_RPC_MAX_MESSAGE_BYTES; }));

    const rp_rpc_options options{.size = sizeof options,
                                 .on_request = [](void*, rp_rpc_request*) {},
                                 .reply_cache_entries = 4,
                                 .place_item = PagedServer::place};
    const rp_addr local = address("127.0.0.1");
    rp_rpc_server* unmade = nullptr;
    CHECK_STATUS(RP_E_UNSUPPORTED, rp_rpc_listen(loop, &local, &options, &unmade));
}

TEST(RpcPages, cancel_wait_returns_once_the_peer_can_no_longer_reach_the_memory)
{
    RawPeer peer{loop, private_data(false)};
    Client client{loop, peer.listen()};
    PagedCall call{1, 9000}, queued{2, 9000};
    CHECK_OK(rp_rpc_cancel_wait(loop, &call.call.call));
    CHECK_OK(rp_rpc_send_pages(client.conn, &call.call));
    const Segment room = peer.receive().writes.at(0).at(0);
    CHECK_OK(rp_rpc_send_pages(client.conn, &queued.call));

    for (PagedCall* each : {&queued, &call}) {
        CHECK_OK(rp_rpc_cancel_wait(loop, &each->call.call));
        CHECK(each->is_done);
        CHECK_STATUS(RP_E_CANCELED, each->call.call.status);
    }
    peer.write(room, call.item);
    CHECK_STATUS(RP_E_WITHDRAWN, client.await(RP_RPC_CLOSED));
    CHECK(call.result.contents() == zeros(9000));
}
