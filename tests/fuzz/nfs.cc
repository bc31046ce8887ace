// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The NFS binding. A script is: whether to go through a server, a call, and its reply.
// Whatever the two say, cutting out an item and putting it back must give the same message.
#include "rdmaport/nfs.h"

#include "rpcib/wire.h"
#include "tests/fuzz/rig.h"

namespace rp::fuzz {
namespace {

Data flat_of(const rp_rpc_message& message)
{
    Data flat(rp_rpc_flatten(&message, nullptr, 0));
    if (!flat.empty())
        rp_rpc_flatten(&message, flat.data(), flat.size());
    return flat;
}

// An item's pad is not carried.
Data with_zero_pad(Data message, size_t item_end)
{
    std::fill_n(message.begin() + static_cast<ptrdiff_t>(item_end), xdr_pad(item_end), 0);
    return message;
}

// Answers one call that offers a Write chunk, and keeps what the client would get.
struct NfsServer : Rig {
    explicit NfsServer(const Data& answer) : Rig{0}, reply{answer}
    {
        const auto on_request = [](void* self, rp_rpc_request* request) {
            const Data& flat = static_cast<NfsServer*>(self)->reply;
            static_cast<NfsServer*>(self)->status = rp_nfs_reply(request, flat.data(), flat.size());
        };
        const rp_rpc_options options{.size = sizeof options, .context = this, .on_request = on_request, .credits = 1};
        REQUIRE(rp_rpc_listen(loop, &our_address, &options, &server) == RP_OK);
    }

    void act(Step, Input) override {}
    void close() override { rp_rpc_server_close(server); }
    void on_transfer(Connection&, const rp_wr& wr) override
    {
        append(item, data_at(wr.segments[0].addr, wr.segments[0].bytes));
    }

    void on_send(Connection&, const Data& message) override
    {
        rpc::Header header;
        rpc::parse_header(message, header);
        stream.assign(header.body.begin(), header.body.end());
    }

    const Data& reply;
    rp_rpc_server* server = nullptr;
    rp_status status = RP_E_CANCELED;
    Data stream, item;
};

void check_through_server(const Data& call, const Data& reply, const rp_rpc_call& plan)
{
    if (call.size() < 4)
        return;
    NfsServer server{reply};
    const Data frame = xdr(word_at(call, 0), 1, 1, 0, 0, 1, 1, Segment{7, 1 << 16}, 0, 0, call);
    if (memmem(frame.data(), frame.size(), separator, sizeof separator) != nullptr)
        return server.play(Input{{}});
    server.play(Input{script({{peer_dials}, {peer_answers}, sent(frame)})});
    if (server.status != RP_OK)
        return;
    if (server.item.empty())
        return REQUIRE(server.stream == reply);
    const Data& stream = server.stream;
    const uint32_t at = plan.locate(&plan, stream.data(), stream.size());
    REQUIRE(at != 0 && word_at(stream, at - 4) == server.item.size());
    const Data rebuilt =
        xdr(slice(stream, 0, at), server.item, pad_of(server.item), slice(stream, at, stream.size() - at));
    REQUIRE(rebuilt == with_zero_pad(reply, at + server.item.size()));
}

void fuzz_nfs(Input input)
{
    const bool uses_server = input.record().u8() == 1;
    const Data call = input.record().rest();
    const Data reply = input.rest();

    rp_rpc_call plan{};
    rp_nfs_prepare(&plan, call.data(), call.size());
    const rp_rpc_message& message = plan.message;
    REQUIRE(message.head == call.data() && message.head_bytes <= call.size());
    REQUIRE(message.item == nullptr || word_at(call, message.head_bytes - 4) == message.item_bytes);
    REQUIRE(flat_of(message) ==
            (message.item != nullptr ? with_zero_pad(call, message.head_bytes + message.item_bytes) : call));
    REQUIRE(plan.max_reply_bytes >= 24 && plan.max_reply_bytes <= RP_RPC_MAX_MESSAGE_BYTES);
    REQUIRE(plan.max_result_bytes <= RP_RPC_MAX_MESSAGE_BYTES);

    // Cutting a call short never makes it harmless to repeat.
    if (const Data half = slice(call, 0, call.size() / 2); rp_nfs_is_cacheable(call.data(), call.size()))
        REQUIRE(rp_nfs_is_cacheable(half.data(), half.size()));

    const uint32_t at = plan.locate(&plan, reply.data(), reply.size());
    REQUIRE(at <= reply.size() && at % 4 == 0);
    if (at != 0) {
        const Data head = slice(reply, 0, at), short_head = slice(reply, 0, at - 1);
        REQUIRE(plan.locate(&plan, head.data(), head.size()) == at);
        REQUIRE(plan.locate(&plan, short_head.data(), short_head.size()) == 0);
    }
    if (uses_server)
        check_through_server(call, reply, plan);
}

std::vector<Data> nfs_seeds()
{
    const Data handle = opaque(Data(8, 0xF4)), state = Data(16, 0x51), data = text("thirteen long");
    const Data gss = xdr(6, opaque(xdr(1, 0, 9, 1, text("context"))), 6, text("mic"));
    const Data v4 = xdr(call_header(1, 1, 100003, 4), text("tag"), 1), v4_reply = xdr(reply_header(1), 0, text("tag"));
    const Data front = xdr(53, state, 1, 0, 0, 0, 22, handle), front_result = xdr(53, 0, state, 1, 0, 29, 29, 0, 22, 0);
    const Data read = xdr(25, state, 0, 0, 99), read_result = xdr(25, 0, 1, data);
    const Data open = xdr(18, 0, 1, 0, 0, 7, text("owner"), 1, 3, 0, 9, 1, 0x10, opaque(zeros(8)), 0, text("file"));
    const Data opened = xdr(18, 0, state, zeros(20), 4, 1, 2, 2, state, 0, 1, 0, 0, 0, 0, 0, text("OWNER@"));
    const auto v3 = [&](uint32_t procedure) { return xdr(call_header(1, procedure, 100003, 3), handle); };
    const Data exchanges[][2] = {
        {xdr(v3(6), 0, 0, 99), xdr(reply_header(1), 0, 1, zeros(84), 13, 1, data)},
        {v3(5), xdr(reply_header(1), 0, 0, data)},
        {xdr(1, 0, 2, 100003, 3, 7, gss, handle, 0, 0, 13, 2, data), xdr(reply_header(1), 70)},
        {xdr(v3(10), text("name"), 1, 0777, 0, 1, 100, 1, 0, 5, 2, 11, 22, 1, data), xdr(reply_header(1), 70)},
        {xdr(v3(17), zeros(16), 512, 32768), xdr(reply_header(1), 0)},
        {xdr(v4, 4, front, read, 9, 2, 0x0010011A, 0x00B0A23A), xdr(v4_reply, 4, front_result, read_result, 9, 13)},
        {xdr(v4, 4, front, open, read), xdr(v4_reply, 4, front_result, opened, read_result)},
        {xdr(v4, 4, front, 38, state, 0, 0, 2, data, 27),
         xdr(v4_reply, 4, front_result, 38, 0, zeros(16), 27, 0, data)},
        {xdr(v4, 2, 6, 5, data, text("name"), 1, 0, 0, 26, zeros(16), 512, 4096, 1, 2), xdr(v4_reply, 1, 6, 17)},
        {xdr(v4, 1, 12, zeros(24), 1, 0, state, 0, 0, 0, text("owner")), xdr(v4_reply, 1, 12, 0, state)},
        {xdr(v4, 3, 26, zeros(16), 512, 4096, 0, read, read),
         xdr(v4_reply, 3, 26, 0, zeros(8), 1, zeros(8), text("name"), 0, 0, 0, 1, read_result, read_result)},
        {xdr(v4, 3, 33, text("name"), 68, state, 0, 0, 99, read),
         xdr(v4_reply, 3, 33, 0, 2, 1, 6, text("oid"), 0, 1, 68, 0, 1, 1, 0, zeros(8), data, read_result)},
        {xdr(call_header(1, 6, 100003, 2), zeros(32), 0, 99, 0), xdr(reply_header(1), 0, zeros(68), data)},
    };
    std::vector<Data> seeds;
    for (const auto& [call, reply] : exchanges) {
        seeds.push_back(script({{0}, call, reply}));
        seeds.push_back(script({{1}, call, reply}));
    }
    return seeds;
}

} // namespace

const Target nfs_target{"nfs", fuzz_nfs, nfs_seeds};

} // namespace rp::fuzz
