// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The functions of rdmaport/rpc.h, but for the connection cache.
#include "core/address.h"
#include "core/assert.h"
#include "core/loop.h"
#include "core/sized.h"
#include "rpcib/message.h"
#include "rpcib/server.h"

using namespace rp;
using namespace rp::rpc;

namespace {

// Lives on the stack of the thread that waits.
struct BlockingCall {
    Conn& conn;
    rp_rpc_call& call;
    Bytes reply;
    rp_waiter* waiter = nullptr;

    static void start(rp_waiter* waiter, void* context)
    {
        auto& self = *static_cast<BlockingCall*>(context);
        self.waiter = waiter;
        self.call.done = finish;
        self.call.context = &self;
        if (const rp_status status = self.conn.send(self.call); status != RP_OK)
            rp_waiter_finish(waiter, status);
    }

    static void finish(rp_rpc_call* call)
    {
        auto& self = *static_cast<BlockingCall*>(call->context);
        const size_t bytes = rp_rpc_flatten(&call->reply, self.reply.data(), self.reply.size());
        if (bytes > self.reply.size())
            call->status = RP_E_TOO_BIG;
        call->reply = {};
        if (call->status == RP_OK)
            call->reply = {.head = self.reply.data(), .head_bytes = static_cast<uint32_t>(bytes)};
        rp_waiter_finish(self.waiter, call->status);
    }
};

} // namespace

size_t rp_rpc_flatten(const rp_rpc_message* message, void* flat, size_t capacity)
{
    const uint64_t bytes = flat_bytes(*message);
    if (bytes != 0 && bytes <= capacity)
        flatten(*message, flat);
    return bytes;
}

rp_status rp_rpc_connect(rp_loop* loop, const rp_addr* server, const rp_rpc_options* options, rp_rpc_conn** conn)
{
    Settings settings;
    RP_TRY(settings.load(options, Role::client));
    RP_TRY(check_address(server));
    Conn* fresh = create<Conn>(loop, loop, settings, *server, nullptr);
    if (fresh == nullptr)
        return RP_E_NO_MEMORY;
    if (const rp_status status = fresh->start(); status != RP_OK) {
        destroy(loop, fresh);
        return status;
    }
    *conn = fresh;
    return RP_OK;
}

void rp_rpc_close(rp_rpc_conn* conn)
{
    if (conn != nullptr)
        Conn::of(conn).close();
}

void rp_rpc_set_context(rp_rpc_conn* conn, void* context)
{
    Conn::of(conn).set_context(context);
}

rp_status rp_rpc_query(const rp_rpc_conn* conn, rp_rpc_info* info)
{
    return store_sized(static_cast<const Conn*>(conn)->info(), info);
}

RP_HOT_PATH rp_status rp_rpc_send(rp_rpc_conn* conn, rp_rpc_call* call)
{
    RP_TRY(Conn::of(conn).loop()->check_process());
    return Conn::of(conn).send(*call);
}

void rp_rpc_cancel(rp_rpc_call* call)
{
    if (Conn* conn = Call::of(*call).conn)
        conn->abort(Call::of(*call), RP_E_CANCELED);
}

rp_status rp_rpc_send_wait(rp_rpc_conn* conn, rp_rpc_call* call, void* reply, size_t capacity)
{
    BlockingCall blocking{Conn::of(conn), *call, {static_cast<uint8_t*>(reply), capacity}};
    return rp_loop_await(blocking.conn.loop(), BlockingCall::start, &blocking);
}

rp_status rp_rpc_listen(rp_loop* loop, const rp_addr* local, const rp_rpc_options* options, rp_rpc_server** server)
{
    Settings settings;
    RP_TRY(settings.load(options, Role::server));
    RP_TRY(check_address(local));
    auto* fresh = create<Server>(loop, loop, settings);
    if (fresh == nullptr)
        return RP_E_NO_MEMORY;
    if (const rp_status status = fresh->listen(*local); status != RP_OK) {
        fresh->close();
        return status;
    }
    *server = fresh;
    return RP_OK;
}

void rp_rpc_server_close(rp_rpc_server* server)
{
    if (server != nullptr)
        static_cast<Server*>(server)->close();
}

rp_status rp_rpc_server_query(const rp_rpc_server* server, rp_rpc_server_info* info)
{
    return store_sized(static_cast<const Server*>(server)->info(), info);
}

RP_HOT_PATH rp_status rp_rpc_reply(rp_rpc_request* request, const rp_rpc_message* reply)
{
    return Request::of(request).reply(*reply);
}

void* rp_rpc_reply_space(rp_rpc_request* request, uint32_t bytes)
{
    return Request::of(request).reply_space(bytes);
}

void rp_rpc_refuse(rp_rpc_request* request)
{
    Request::of(request).refuse();
}

void rp_rpc_discard(rp_rpc_request* request)
{
    Request::of(request).discard();
}
