// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The echo program of ONC RPC (RFC 5531), and its client:
//   program 0x20049000 version 1 { void NULL(void) = 0; opaque<> ECHO(opaque<>) = 1; }
// The argument and the result may both be placed directly. Any credential is taken, and none is checked.
#include "rdmaport/rpc.h"
#include "core/util/assert.h"
#include "core/util/xdr.h"
#include "echo/service.h"

namespace rp::echo {
namespace {

constexpr uint32_t rpc_version = 2;
constexpr uint32_t program = 0x20049000;
constexpr uint32_t version = 1;
constexpr uint32_t max_auth_bytes = 400;

enum Procedure : uint32_t { null_procedure, echo_procedure };
enum Direction : uint32_t { is_call, is_reply };
enum Verdict : uint32_t { accepted, denied };
enum Outcome : uint32_t { success, no_program, no_version, no_procedure, garbage_arguments };
constexpr uint32_t rpc_mismatch = 0;

void put_no_auth(XdrWriter& out)
{
    out.u32(0);
    out.opaque({});
}

void skip_auth(XdrReader& in)
{
    in.u32();
    in.opaque(max_auth_bytes);
}

void put_range(XdrWriter& out, uint32_t only)
{
    out.u32(only);
    out.u32(only);
}

// Reads a call from its RPC version on, and writes the reply from its verdict on. Returns the item that follows.
ConstBytes execute(XdrReader& in, XdrWriter& out)
{
    if (in.u32() != rpc_version && in.ok()) {
        out.u32(denied);
        out.u32(rpc_mismatch);
        put_range(out, rpc_version);
        return {};
    }
    const uint32_t asked_program = in.u32();
    const uint32_t asked_version = in.u32();
    const uint32_t procedure = in.u32();
    skip_auth(in);
    skip_auth(in);
    const bool is_echo = asked_program == program && asked_version == version && procedure == echo_procedure;
    const ConstBytes item = is_echo ? in.opaque() : ConstBytes{};

    out.u32(accepted);
    put_no_auth(out);
    if (!in.ok()) {
        out.u32(garbage_arguments);
    } else if (asked_program != program) {
        out.u32(no_program);
    } else if (asked_version != version) {
        out.u32(no_version);
        put_range(out, version);
    } else if (is_echo) {
        out.u32(success);
        out.u32(static_cast<uint32_t>(item.size()));
    } else {
        out.u32(procedure == null_procedure ? success : no_procedure);
    }
    return item;
}

class RpcServer : public echo_server {
public:
    explicit RpcServer(rp_loop* its_loop) : echo_server{its_loop, on_derived<echo_server, &RpcServer::close>} {}

    rp_status listen(const rp_addr& local, echo_server_info& info)
    {
        const rp_rpc_options options{.size = sizeof options,
                                     .context = this,
                                     .on_event = method<&RpcServer::on_event>,
                                     .on_request = answer,
                                     .max_connections = max_clients,
                                     .max_buffered_bytes = 8 << 20};
        RP_TRY(rp_rpc_listen(loop, &local, &options, &server_));
        rp_rpc_server_info bound{.size = sizeof bound};
        RP_TRY(rp_rpc_server_query(server_, &bound));
        info.local = bound.local;
        copy_provider(info.provider, bound.provider);
        return RP_OK;
    }

    rp_status join(const RpcServer& first) { return rp_rpc_server_join(first.server_, loop, this, &server_); }

private:
    RP_HOT_PATH static void answer(void*, rp_rpc_request* request)
    {
        XdrReader in{{static_cast<const uint8_t*>(request->call), request->bytes}};
        uint8_t head[32];
        XdrWriter out{head};
        out.u32(in.u32());
        in.u32(); // the transport has checked the direction
        out.u32(is_reply);
        const ConstBytes item = execute(in, out);
        const rp_rpc_message message{.head = head,
                                     .item = item.data(),
                                     .head_bytes = static_cast<uint32_t>(out.position()),
                                     .item_bytes = static_cast<uint32_t>(item.size())};
        rp_rpc_reply(request, &message);
    }

    void on_event(const rp_rpc_event* event)
    {
        if (event->type == RP_RPC_SERVER_STOPPED)
            status = event->status;
    }

    void close()
    {
        rp_rpc_server_close(server_);
        destroy(loop, this);
    }

    rp_rpc_server* server_ = nullptr;
};

class RpcClient : public echo_client {
public:
    explicit RpcClient(const Order& order) : echo_client{order, on_derived<echo_client, &RpcClient::close>} {}

    rp_status open()
    {
        RP_TRY(slots_.allocate(loop(), job().depth));
        for (Slot& slot : slots_) {
            RP_TRY(slot.payload.allocate(loop(), payload_room()));
            RP_TRY(slot.result.allocate(loop(), round_up(job().bytes, 4U)));
            prepare(slot);
        }
        rp_random(loop(), &first_xid_, sizeof first_xid_);
        const rp_rpc_options options{.size = sizeof options,
                                     .context = this,
                                     .on_event = method<&RpcClient::on_event>,
                                     .credits = job().depth,
                                     .connect_timeout_ns = job().timeout_ns,
                                     .dead_peer_ns = job().timeout_ns};
        return rp_rpc_connect(loop(), &job().peer, &options, &conn_);
    }

private:
    struct Slot {
        rp_rpc_call call{};
        RpcClient* client = nullptr;
        Echo echo{};
        Array<uint8_t> payload;
        Array<uint8_t> result;
        uint8_t head[44];
    };

    void on_event(const rp_rpc_event* event)
    {
        note_provider();
        if (event->type != RP_RPC_CONNECTED)
            return end(event->status != RP_OK ? event->status : RP_E_CLOSED);
        if (!connected(ECHO_MAX_BYTES))
            return;
        for (Slot& slot : slots_)
            send(slot);
    }

    void note_provider()
    {
        rp_rpc_info info{.size = sizeof info};
        if (rp_rpc_query(conn_, &info) == RP_OK)
            name_provider(info.provider);
    }

    // All that its calls have in common.
    void prepare(Slot& slot)
    {
        XdrWriter out{slot.head};
        for (const uint32_t word : {0U, uint32_t{is_call}, rpc_version, program, version, uint32_t{echo_procedure}})
            out.u32(word);
        put_no_auth(out);
        put_no_auth(out);
        slot.client = this;
        slot.call.done = [](rp_rpc_call* call) {
            auto& finished = *static_cast<Slot*>(call->context);
            finished.client->on_done(finished);
        };
        slot.call.context = &slot;
        slot.call.timeout_ns = RP_FOREVER;
        slot.call.result = slot.result.data();
    }

    void send(Slot& slot)
    {
        if (!load(slot.echo, slot.payload.data()))
            return;
        spoil(slot.echo, slot.result.data());
        XdrWriter{slot.head}.u32(first_xid_ + static_cast<uint32_t>(slot.echo.number));
        XdrWriter{Bytes{slot.head}.last(4)}.u32(slot.echo.bytes);
        slot.call.message = {.head = slot.head,
                             .item = slot.echo.payload,
                             .head_bytes = sizeof slot.head,
                             .item_bytes = slot.echo.bytes};
        slot.call.max_result_bytes = slot.echo.bytes;
        if (const rp_status status = rp_rpc_send(conn_, &slot.call); status != RP_OK)
            return end(status);
        ++pending_;
    }

    RP_HOT_PATH void on_done(Slot& slot)
    {
        if (--pending_ == 0 && conn_ == nullptr)
            return retire(this);
        if (slot.call.status != RP_OK)
            return end(slot.call.status);
        examine(slot.echo, slot.call.reply);
        send(slot);
    }

    void examine(const Echo& echo, const rp_rpc_message& reply)
    {
        XdrReader in{{static_cast<const uint8_t*>(reply.head), reply.head_bytes}};
        in.u64(); // the transport has checked the XID and the direction
        if (in.u32() != accepted)
            return end(RP_E_PERMISSION, "the server denied the call");
        skip_auth(in);
        const uint32_t outcome = in.u32();
        if (outcome == no_program || outcome == no_version || outcome == no_procedure)
            return end(RP_E_UNSUPPORTED, "the server speaks RPC-over-RDMA, but does not offer the echo program");
        if (outcome != success)
            return end(RP_E_REMOTE_FAULT, "the server could not carry out the call");
        const uint32_t bytes = in.u32();
        const ConstBytes item = reply.item_bytes != 0
                                    ? ConstBytes{static_cast<const uint8_t*>(reply.item), reply.item_bytes}
                                    : in.fixed(bytes);
        if (!in.ok() || item.size() < bytes)
            return end(RP_E_PROTOCOL, "the server's reply is cut short");
        verify(echo, item.first(bytes));
    }

    void close()
    {
        note_provider();
        rp_rpc_close(std::exchange(conn_, nullptr));
        if (pending_ == 0)
            retire(this);
    }

    rp_rpc_conn* conn_ = nullptr;
    Array<Slot> slots_;
    uint32_t first_xid_ = 0;
    uint32_t pending_ = 0;
};

} // namespace

rp_status serve_rpc(rp_loop* loop, const rp_addr& local, echo_server** server, echo_server_info& info)
{
    return start_server(loop, server, &RpcServer::listen, local, info);
}

rp_status join_rpc(rp_loop* loop, const echo_server& first, echo_server** server)
{
    return start_server(loop, server, &RpcServer::join, static_cast<const RpcServer&>(first));
}

rp_status connect_rpc(const Order& order, echo_client** client)
{
    return echo_client::start<RpcClient>(order, client);
}

} // namespace rp::echo
