// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The functions of rdmaport/rpc.h, but for the connection cache.
#include "core/util/address.h"
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/sized.h"
#include "rpcib/message.h"
#include "rpcib/server.h"

using namespace rp;
using namespace rp::rpc;

namespace {

// Lives on the stack of the thread that waits.
struct BlockingCall {
    Conn& conn;
    rp_rpc_call* call;
    Bytes reply;
    rp_waiter* waiter = nullptr;
    void (*callers_done)(rp_rpc_call*) = nullptr;
    void* callers_context = nullptr;
    rp_task waking{};

    static void start(rp_waiter* waiter, void* context)
    {
        auto& self = *static_cast<BlockingCall*>(context);
        self.waiter = waiter;
        self.conn.remove_sender();
        if (const rp_status status = self.send(); status != RP_OK)
            rp_waiter_finish(waiter, status);
    }

    // A call that is in use keeps its own callback, and is refused.
    rp_status send()
    {
        if (call == nullptr)
            return fail(conn.loop(), RP_E_INVALID, "rp_rpc_send_wait: `call` is null");
        if (Call::of(*call).conn != nullptr)
            return conn.send(*call);
        callers_done = std::exchange(call->done, finish);
        callers_context = std::exchange(call->context, this);
        const rp_status status = conn.send(*call);
        if (status != RP_OK)
            restore();
        return status;
    }

    void restore() const
    {
        call->done = callers_done;
        call->context = callers_context;
    }

    static void finish(rp_rpc_call* call)
    {
        auto& self = *static_cast<BlockingCall*>(call->context);
        self.restore();
        const size_t bytes = rp_rpc_flatten(&call->reply, self.reply.data(), self.reply.size());
        if (bytes > self.reply.size())
            call->status = fail(self.conn.loop(), RP_E_TOO_BIG, "the reply needs a capacity of ", bytes, " bytes");
        call->reply = {};
        if (call->status == RP_OK)
            call->reply = {.head = self.reply.data(), .head_bytes = static_cast<uint32_t>(bytes)};
        if (self.conn.link() == nullptr || !self.conn.link()->takes_notices())
            return self.wake();
        // The caller may exit at once, so the reply's receipt leaves first.
        rp_task_init(&self.waking, method<&BlockingCall::wake>, &self);
        rp_loop_post(self.conn.loop(), &self.waking);
    }

    void wake() { rp_waiter_finish(waiter, call->status); }
};

rp_status check_conn(const rp_rpc_conn* conn, const char* call = __builtin_FUNCTION())
{
    return conn != nullptr ? check_context(static_cast<const Conn*>(conn)->loop(), call) : RP_E_INVALID;
}

rp_status open_server(rp_loop* loop, const Settings& settings, rp_rpc_server** server, auto open)
{
    auto* fresh = create<Server>(loop, loop, settings);
    if (fresh == nullptr)
        return RP_E_NO_MEMORY;
    const rp_status status = open(*fresh);
    if (status == RP_OK)
        *server = fresh;
    else
        fresh->close();
    return status;
}

rp_status check_and_reply(Request& request, const auto& form)
{
    const rp_status status = check_message(request.loop(), form, rpc_reply);
    if (status == RP_OK)
        return request.reply(Message{form});
    request.refuse();
    return status;
}

} // namespace

rp_status rp::rpc::check_request(rp_rpc_request* request, const char* call)
{
    if (request == nullptr)
        return RP_E_INVALID;
    const Request& self = Request::of(request);
    RP_TRY(check_context(self.loop(), call));
    if (self.is_held())
        return RP_OK;
    const char* const mistake = "rpc: a request was used after it had been ended";
    report_limit(self.loop(), mistake, call);
    return fail(self.loop(), RP_E_STATE, mistake);
}

size_t rp_rpc_flatten(const rp_rpc_message* message, void* flat, size_t capacity)
{
    const uint64_t bytes = message != nullptr ? flat_bytes(*message) : 0;
    if (bytes != 0 && bytes <= capacity && flat != nullptr)
        Message{*message}.flatten(flat);
    return bytes;
}

rp_status rp_rpc_connect(rp_loop* loop, const rp_addr* server, const rp_rpc_options* options, rp_rpc_conn** conn)
{
    RP_TRY(check_context(loop));
    if (server == nullptr || conn == nullptr)
        return fail(loop, RP_E_INVALID, "rp_rpc_connect: `server` or `conn` is null");
    Settings settings;
    RP_TRY(settings.load(loop, options, Role::client));
    RP_TRY(check_address(server));
    Conn* fresh = create<Conn>(loop, loop, settings, *server);
    if (fresh == nullptr)
        return RP_E_NO_MEMORY;
    if (const rp_status status = fresh->start(); status != RP_OK) {
        destroy(loop, fresh);
        return status;
    }
    *conn = fresh;
    return RP_OK;
}

rp_status rp_rpc_shutdown(rp_rpc_conn* conn)
{
    RP_TRY(check_conn(conn));
    return Conn::of(conn).shut_down();
}

rp_status rp_rpc_confirm(rp_rpc_conn* conn, uint64_t replies)
{
    RP_TRY(check_conn(conn));
    return Conn::of(conn).confirm(replies);
}

void rp_rpc_close(rp_rpc_conn* conn)
{
    if (check_conn(conn) == RP_OK)
        Conn::of(conn).close();
}

void rp_rpc_set_context(rp_rpc_conn* conn, void* context)
{
    if (check_conn(conn) == RP_OK)
        Conn::of(conn).set_context(context);
}

rp_status rp_rpc_query(const rp_rpc_conn* conn, rp_rpc_info* info)
{
    RP_TRY(check_conn(conn));
    return store_sized(static_cast<const Conn*>(conn)->info(), info);
}

RP_HOT_PATH rp_status rp_rpc_send(rp_rpc_conn* conn, rp_rpc_call* call)
{
    RP_TRY(check_conn(conn));
    if (call == nullptr)
        return fail(Conn::of(conn).loop(), RP_E_INVALID, "rp_rpc_send: `call` is null");
    return Conn::of(conn).send(*call);
}

rp_status rp_rpc_send_pages(rp_rpc_conn* conn, rp_rpc_paged_call* call)
{
    RP_TRY(check_conn(conn));
    if (call == nullptr)
        return fail(Conn::of(conn).loop(), RP_E_INVALID, "rp_rpc_send_pages: `call` is null");
    return Conn::of(conn).send(*call);
}

// Off the loop the Conn could be freed at any moment, so the call has its own note of the loop.
void rp_rpc_cancel(rp_rpc_call* call)
{
    Call* ours = call != nullptr ? &Call::of(*call) : nullptr;
    if (ours != nullptr && ours->conn != nullptr && check_context(ours->loop) == RP_OK)
        ours->conn->abort(*ours, RP_E_CANCELED);
}

rp_status rp_rpc_cancel_wait(rp_loop* loop, rp_rpc_call* call)
{
    if (loop == nullptr || call == nullptr)
        return RP_E_INVALID;
    const auto start = [](rp_waiter* waiter, void* context) {
        auto& canceler = *static_cast<Canceler*>(context);
        const Call& ours = Call::of(*canceler.call);
        const rp_status status = ours.conn != nullptr ? check_context(ours.loop, "rp_rpc_cancel_wait") : RP_OK;
        if (status != RP_OK || ours.conn == nullptr)
            return rp_waiter_finish(waiter, status);
        canceler.waiter = waiter;
        ours.conn->cancel(canceler);
    };
    Canceler canceler;
    canceler.call = call;
    return rp_loop_await(loop, start, &canceler);
}

rp_status rp_rpc_send_wait(rp_rpc_conn* conn, rp_rpc_call* call, void* reply, size_t capacity)
{
    if (conn == nullptr)
        return RP_E_INVALID;
    BlockingCall blocking{Conn::of(conn), call, {static_cast<uint8_t*>(reply), reply != nullptr ? capacity : 0}};
    blocking.conn.add_sender();
    const rp_status status = rp_loop_await(blocking.conn.loop(), BlockingCall::start, &blocking);
    if (blocking.waiter == nullptr && status == RP_E_CONTEXT)
        blocking.conn.remove_sender();
    return status;
}

rp_status rp_rpc_listen(rp_loop* loop, const rp_addr* local, const rp_rpc_options* options, rp_rpc_server** server)
{
    RP_TRY(check_context(loop));
    if (local == nullptr || server == nullptr)
        return fail(loop, RP_E_INVALID, "rp_rpc_listen: `local` or `server` is null");
    Settings settings;
    RP_TRY(settings.load(loop, options, Role::server));
    RP_TRY(check_address(local));
    return open_server(loop, settings, server, [&](Server& fresh) { return fresh.listen(*local); });
}

rp_status rp_rpc_server_join(const rp_rpc_server* first, rp_loop* loop, void* context, rp_rpc_server** server)
{
    RP_TRY(check_context(loop));
    if (first == nullptr || server == nullptr)
        return fail(loop, RP_E_INVALID, "rp_rpc_server_join: `first` or `server` is null");
    const auto& other = *static_cast<const Server*>(first);
    Settings settings = other.settings();
    settings.context = context;
    return open_server(loop, settings, server, [&](Server& fresh) { return fresh.join(other); });
}

void rp_rpc_server_close(rp_rpc_server* server)
{
    if (auto* self = static_cast<Server*>(server); self != nullptr && check_context(self->loop()) == RP_OK)
        self->close();
}

rp_status rp_rpc_server_query(const rp_rpc_server* server, rp_rpc_server_info* info)
{
    const auto* self = static_cast<const Server*>(server);
    RP_TRY(self != nullptr ? check_context(self->loop()) : RP_E_INVALID);
    return store_sized(self->info(), info);
}

RP_HOT_PATH rp_status rp_rpc_reply(rp_rpc_request* request, const rp_rpc_message* reply)
{
    static constexpr rp_rpc_message missing{};
    RP_TRY(check_request(request));
    return check_and_reply(Request::of(request), reply != nullptr ? *reply : missing);
}

rp_status rp_rpc_reply_pages(rp_rpc_request* request, const rp_rpc_paged_message* reply)
{
    static constexpr rp_rpc_paged_message missing{.size = sizeof missing};
    RP_TRY(check_request(request));
    return check_and_reply(Request::of(request), reply != nullptr ? *reply : missing);
}

void* rp_rpc_reply_space(rp_rpc_request* request, uint32_t bytes)
{
    return check_request(request) == RP_OK ? Request::of(request).reply_space(bytes) : nullptr;
}

void rp_rpc_refuse(rp_rpc_request* request)
{
    if (check_request(request) == RP_OK)
        Request::of(request).refuse();
}

void rp_rpc_discard(rp_rpc_request* request)
{
    if (check_request(request) == RP_OK)
        Request::of(request).discard();
}
