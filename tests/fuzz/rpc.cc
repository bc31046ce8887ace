// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Either end of RPC-over-RDMA, with its backchannel. Each call is done once, with a reply of its own and none of its
// memory still exposed. A server stays inside the chunks that it was offered, and meets no call with silence.
#include "rdmaport/rpc.h"

#include "rpcib/wire.h"
#include "tests/fuzz/rig.h"

#include <algorithm>

namespace rp::fuzz {
namespace {

constexpr uint32_t rpc_inline_bytes = 2048;

// The third byte of a script.
enum RpcTrait : uint8_t { holds_requests = 1, shares_receives = 2, caches_replies = 4, reconnects = 8, relays = 16 };

class RpcEnd : public Rig {
public:
    explicit RpcEnd(Input stage) : Rig{stage.u8()}, is_server_{stage.u8() % 2 != 0}, traits_{stage.u8()}
    {
        const rp_rpc_options options{
            .size = sizeof options,
            .flags = ((traits_ & reconnects) != 0 ? uint32_t{RP_RPC_KEEP_DIALING} : 0) |
                     ((traits_ & relays) != 0 ? uint32_t{RP_RPC_REPEAT_XIDS | RP_RPC_IN_ORDER} : 0),
            .context = this,
            .on_event = [](void* self, const rp_rpc_event* event) { static_cast<RpcEnd*>(self)->on_event(*event); },
            .on_request = [](void* self, rp_rpc_request* request) { static_cast<RpcEnd*>(self)->on_request(request); },
            .credits = 3,
            .backchannel_credits = 1,
            .inline_bytes = rpc_inline_bytes,
            .max_calls = 6,
            .max_connections = 2,
            .max_buffered_bytes = 16 << 10,
            .shared_receives = (traits_ & shares_receives) != 0 ? 12U : 0,
            .reply_cache_entries = (traits_ & caches_replies) != 0 ? 2U : 0};
        REQUIRE((is_server_ ? rp_rpc_listen(loop, &our_address, &options, &server_)
                            : rp_rpc_connect(loop, &peer_address, &options, &conn_)) == RP_OK);
    }

    ~RpcEnd() override { REQUIRE(calls_.empty()); }

private:
    struct Call : rp_rpc_call {
        Data head, item, room;
    };

    struct Offer {
        uint32_t connection;
        uint16_t op;
        rpc::Segment segment;
    };

    void on_event(const rp_rpc_event& event)
    {
        if (is_server_ && event.type == RP_RPC_CONNECTED)
            conn_ = event.conn;
        else if (is_server_ && event.type == RP_RPC_CLOSED && event.conn == conn_)
            conn_ = nullptr;
    }

    void on_request(rp_rpc_request* request)
    {
        REQUIRE(request->bytes <= RP_RPC_MAX_MESSAGE_BYTES && !is_exposed(request->call, request->bytes));
        const Data call = data_at(request->call, request->bytes);
        REQUIRE(word_at(call, 0) == request->xid && word_at(call, 4) == rpc::rpc_call);
        if ((traits_ & holds_requests) != 0)
            held_.push_back(request);
        else
            answer(request);
    }

    // The call's third and fourth words give the sizes of the reply's item and tail.
    static void answer(rp_rpc_request* request)
    {
        const Data sizes = xdr(data_at(request->call, std::min(request->bytes, 16U)), 0, 0);
        const Data item(word_at(sizes, 8) % 20000, 'i'), tail(word_at(sizes, 12) % 20000 / 4 * 4, 't');
        const Data head = xdr(request->xid, rpc::rpc_reply, item.size());
        const rp_rpc_message reply{.head = head.data(),
                                   .item = item.size() <= request->bytes ? request->call : item.data(),
                                   .tail = tail.data(),
                                   .head_bytes = 12,
                                   .item_bytes = static_cast<uint32_t>(item.size()),
                                   .tail_bytes = static_cast<uint32_t>(tail.size())};
        REQUIRE(rp_rpc_reply(request, &reply) != RP_E_INVALID);
    }

    void call(Input arguments)
    {
        auto* call = new Call{};
        const uint8_t flags = arguments.u8();
        const uint8_t xid = arguments.u8();
        call->item.resize(arguments.u16());
        call->max_result_bytes = arguments.u16();
        call->max_reply_bytes = arguments.u16();
        call->head = xdr(xid, rpc::rpc_call, zeros((flags & 1) != 0 ? 3000 : 0), call->item.size());
        call->room.resize((flags & 2) != 0 ? round_up(call->max_result_bytes, 4U) : 0);
        call->result = call->room.data();
        if ((flags & 4) != 0)
            call->locate = [](const rp_rpc_call*, const void*, uint32_t) { return 12U; };
        call->message = {.head = call->head.data(),
                         .item = call->item.data(),
                         .head_bytes = static_cast<uint32_t>(call->head.size()),
                         .item_bytes = static_cast<uint32_t>(call->item.size())};
        call->context = this;
        call->done = [](rp_rpc_call* done) { static_cast<RpcEnd*>(done->context)->on_done(static_cast<Call*>(done)); };
        if (rp_rpc_send(conn_, call) == RP_OK)
            calls_.push_back(call);
        else
            delete call;
    }

    void on_done(Call* call)
    {
        REQUIRE(std::erase(calls_, call) == 1);
        REQUIRE(!is_exposed(call->item.data(), call->item.size()) && !is_exposed(call->room.data(), call->room.size()));
        if (const rp_rpc_message& reply = call->reply; call->status == RP_OK) {
            REQUIRE(reply.item_bytes <= call->max_result_bytes);
            REQUIRE(!is_exposed(reply.head, reply.head_bytes) && !is_exposed(reply.item, reply.item_bytes));
            Data flat(rp_rpc_flatten(&reply, nullptr, 0));
            rp_rpc_flatten(&reply, flat.data(), flat.size());
            REQUIRE(word_at(flat, 0) == word_at(call->head, 0) && word_at(flat, 4) == rpc::rpc_reply);
            REQUIRE(reply.item == nullptr || word_at(flat, reply.head_bytes - 4) == reply.item_bytes);
        }
        delete call;
    }

    void act(Step step, Input arguments) override
    {
        if (step == app_sends && conn_ != nullptr) {
            call(arguments);
        } else if (step == app_takes && !held_.empty()) {
            rp_rpc_request* request = held_[arguments.u8() % held_.size()];
            std::erase(held_, request);
            arguments.u8() % 2 == 0 ? answer(request) : rp_rpc_refuse(request);
        } else if (const size_t which = arguments.u8(); step == app_ends && which < calls_.size()) {
            rp_rpc_cancel(calls_[which]);
        } else if (step == app_ends && which == UINT8_MAX) {
            rp_rpc_shutdown(conn_);
        } else if (step == app_ends) {
            rp_rpc_close(std::exchange(conn_, nullptr));
        }
    }

    void close() override
    {
        // A resend waits until its first connection has drained.
        for (int steps = 0; steps < 32 || !held_.empty(); ++steps) {
            act(app_takes, Input{{}});
            take_steps(Input{Data{time_passes, 8}});
        }
        for (const Connection* connection : connections) {
            const auto is_here = [&](uint64_t call) { return call >> 32 == connection->number; };
            REQUIRE(!connection->is_up || connection->is_over || std::ranges::none_of(unanswered_, is_here));
        }
        rp_rpc_close(conn_);
        rp_rpc_server_close(server_);
    }

    void on_delivery(Connection& connection, const Data& message) override
    {
        rpc::Header header;
        rpc::parse_header(message, header);
        const auto note = [&](uint16_t op, const rpc::Segments& chunk) {
            for (uint32_t index = 0; index < chunk.size(); ++index)
                offers_.push_back({connection.number, op, chunk[index]});
        };
        note(RP_OP_READ, header.reads);
        for (const rpc::Segments& chunk : header.writes)
            note(RP_OP_WRITE, chunk);
        note(RP_OP_WRITE, header.reply_chunk);

        const bool may_be_call =
            message.size() >= 16 && header.type != rpc::rdma_done && header.type != rpc::rdma_error;
        if (is_server_ && may_be_call && !rpc::starts_rpc(header.body, header.xid, rpc::rpc_reply))
            unanswered_.push_back(uint64_t{connection.number} << 32 | header.xid);
    }

    void on_send(Connection& connection, const Data& message) override
    {
        if (rpc::Notice::parse(message).kind != rpc::Notice::none)
            return REQUIRE(!is_server_ && rpc::Offer::parse(connection.hello).first_grant != 0);
        rpc::Header header;
        rpc::parse_header(message, header);
        REQUIRE(header.form == rpc::Header::sound && header.credits != 0);
        REQUIRE(message.size() <= std::min(rpc_inline_bytes, rpc::PrivateData::parse(connection.hello).receive_bytes));
        const auto call = std::ranges::find(unanswered_, uint64_t{connection.number} << 32 | header.xid);
        if (call != unanswered_.end() && !rpc::starts_rpc(header.body, header.xid, rpc::rpc_call))
            unanswered_.erase(call);
    }

    void on_transfer(Connection& connection, const rp_wr& wr) override
    {
        const auto covers = [&](const Offer& offer) {
            const uint64_t offset = wr.remote_addr - offer.segment.addr;
            return offer.connection == connection.number && offer.op == wr.op && offer.segment.key == wr.remote_key &&
                   offset < offer.segment.bytes && offset + wr.segments[0].bytes <= offer.segment.bytes;
        };
        REQUIRE(is_server_ && (wr.segment_count == 0 || std::ranges::any_of(offers_, covers)));
    }

    const bool is_server_;
    const uint8_t traits_;
    rp_rpc_server* server_ = nullptr;
    rp_rpc_conn* conn_ = nullptr;
    std::vector<Call*> calls_;
    std::vector<rp_rpc_request*> held_;
    std::vector<Offer> offers_;
    std::vector<uint64_t> unanswered_; // the connection's number, then the XID
};

void fuzz_rpc(Input input)
{
    RpcEnd{input.record()}.play(input);
}

std::vector<Data> rpc_seeds()
{
    const Data rfc8797 = xdr(0xF6AB0E18, 0x01010101);
    const Data dial = record({peer_dials, 4}, rfc8797), answer = record({peer_answers, 4}, rfc8797);
    const auto bare = [](uint32_t xid, uint32_t direction) {
        return sent(xdr(xid, 1, 3, 0, 0, 0, 0, xid, direction, 0, 0));
    };
    const Data with_items = sent(xdr(2, 1, 3, 0, 1, 20, Segment{7, 9001}, 0, 1, 2, Segment{7, 99}, Segment{7, 9000, 99},
                                     0, 0, 2, 0, 5001, 8, 9001));
    const Data stored = record({peer_stores}, xdr(3, 0, 0, 6000));
    const Data long_call =
        sent(xdr(3, 1, 3, 1, 1, 0, Segment{8, 3000}, 1, 16, Segment{9, 5}, 0, 0, 1, 1, Segment{8, 8000}));
    const Data small{app_sends, 0, 1}, large{app_sends, 6, 2, 0x20, 1, 0x30, 0},
        whole{app_sends, 1, 3, 0, 0, 0, 0, 0x20};
    const Data placed = sent(xdr(2, 1, 3, 0, 0, 1, 1, Segment{2, 5001}, 0, 0, 2, 1, 5001, 7), 0, with_invalidation);
    const Data long_reply = sent(xdr(3, 1, 3, 1, 0, 0, 1, 1, Segment{4, 4000}));
    const auto notice = [](uint32_t kind) { return sent(xdr(0, 1, 1, 3, 0x72707831, kind, 0, 1)); };
    return {
        script({{0, 1, caches_replies | relays},
                dial,
                {peer_answers},
                with_items,
                bare(1, 0),
                bare(1, 0),
                notice(1),
                notice(3),
                {peer_hangs_up}}),
        script({{0, 0, relays},
                record({peer_answers, 4}, xdr(rfc8797, 0x72707831, 3)),
                large,
                small,
                small,
                {app_ends, UINT8_MAX},
                placed,
                bare(1, 1),
                {app_ends, 9}}),
        script({{0, 1, 0},
                dial,
                {peer_answers},
                bare(1, 0),
                with_items,
                stored,
                long_call,
                small,
                bare(1, 1),
                sent(xdr(4, 2, 1, 0))}),
        script({{like_iwarp | short_transfers, 1, holds_requests | caches_replies},
                {peer_dials, 1},
                {peer_answers},
                with_items,
                stored,
                long_call,
                bare(1, 0),
                dial,
                {peer_answers},
                bare(1, 0),
                {app_takes, 2},
                {other_connection},
                {peer_hangs_up},
                {app_takes, 0, 1}}),
        script({{0, 1, shares_receives},
                dial,
                {peer_answers},
                bare(1, 0),
                {device_stalls, 1},
                with_items,
                bare(5, 0),
                {time_passes, 14},
                {device_fails, of_allocation, 2},
                {device_stalls, 0},
                {device_fails, of_device}}),
        script({{0, 0, 0},
                small,
                large,
                whole,
                answer,
                bare(1, 1),
                placed,
                record({peer_writes, 1, 0, 0}, xdr(3, 1)),
                long_reply,
                bare(9, 0),
                small,
                sent(xdr(1, 1, 3, 4, 2))}),
        script({{like_iwarp | short_transfers, 0, reconnects},
                large,
                {peer_answers, 4},
                {peer_hangs_up},
                {time_passes, 8},
                answer,
                whole,
                {app_ends, 0},
                placed,
                {time_passes, 16},
                {device_fails, of_device_call, 3},
                large,
                {app_ends, 9}}),
    };
}

} // namespace

const Target rpc_target{"rpc", fuzz_rpc, rpc_seeds};

} // namespace rp::fuzz
