// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <algorithm>

#include "tests/rpcib/ends.h"

namespace rp::test {
namespace {

void record(rp_rpc_call* call)
{
    auto& self = *static_cast<TestCall*>(call->context);
    self.reply.resize(rp_rpc_flatten(&call->reply, nullptr, 0));
    rp_rpc_flatten(&call->reply, self.reply.data(), self.reply.size());
    self.was_placed = call->reply.item_bytes != 0;
    ++self.completions;
    if (self.then)
        self.then();
}

} // namespace

TestCall::TestCall(Data flat, uint32_t max_reply_bytes) : head{std::move(flat)}
{
    call = {.done = record,
            .context = this,
            .message = {.head = head.data(), .head_bytes = size_of(head)},
            .max_reply_bytes = max_reply_bytes};
}

TestCall::TestCall(uint32_t xid, Data payload) : TestCall{xdr(call_header(xid), payload.size()), 28}
{
    item = std::move(payload);
    result = xdr(zeros(item.size()), pad_of(item));
    call.message.item = item.data();
    call.message.item_bytes = call.max_result_bytes = size_of(item);
    call.result = result.data();
}

rp_status TestCall::wait(TestLoop& loop)
{
    loop.run_until([&] { return completions != 0; });
    LONGS_EQUAL(1, completions);
    return call.status;
}

rp_status reply_with(rp_rpc_request* request, const Data& flat)
{
    const rp_rpc_message reply{.head = flat.data(), .head_bytes = size_of(flat)};
    return rp_rpc_reply(request, &reply);
}

rp_status reply_with_echo(rp_rpc_request* request)
{
    const auto* arguments = static_cast<const uint8_t*>(request->call) + call_header_bytes;
    const uint32_t bytes = request->bytes - std::min(request->bytes, call_header_bytes);
    const uint32_t length = bytes >= 4 ? word_at(data_at(arguments, 4), 0) : 0;
    const uint64_t end = 4 + (uint64_t{length} + 3) / 4 * 4;
    if (end > bytes)
        return reply_with(request, xdr(reply_header(request->xid), data_at(arguments, bytes)));
    const Data head = xdr(reply_header(request->xid), length);
    const rp_rpc_message reply{head.data(),   arguments + 4, arguments + end,
                               size_of(head), length,        static_cast<uint32_t>(bytes - end)};
    return rp_rpc_reply(request, &reply);
}

rp_rpc_options End::wired(rp_rpc_options options, bool takes_requests)
{
    options.size = sizeof options;
    options.context = this;
    options.on_event = [](void* context, const rp_rpc_event* event) {
        auto& self = *static_cast<End*>(context);
        self.events.push_back(*event);
        if (event->type == RP_RPC_CONNECTED)
            self.conn = event->conn;
        if (self.on_event)
            self.on_event(*event);
    };
    if (takes_requests) {
        options.on_request = [](void* context, rp_rpc_request* request) {
            auto& self = *static_cast<End*>(context);
            self.calls.push_back(data_at(request->call, request->bytes));
            self.handler(request);
        };
    }
    return options;
}

void End::hold_requests()
{
    handler = [this](rp_rpc_request* request) { held.push_back(request); };
}

rp_rpc_request* End::next_held()
{
    loop.run_until([&] { return !held.empty(); });
    rp_rpc_request* request = held.front();
    held.pop_front();
    return request;
}

void End::discard_held()
{
    while (!held.empty())
        rp_rpc_discard(next_held());
}

size_t End::count(rp_rpc_event_type type) const
{
    return std::ranges::count(events, type, &rp_rpc_event::type);
}

rp_status End::await(rp_rpc_event_type type, size_t occurrence)
{
    loop.run_until([&] { return count(type) >= occurrence; });
    const auto is_wanted = [&](const rp_rpc_event& event) { return event.type == type && --occurrence == 0; };
    return std::ranges::find_if(events, is_wanted)->status;
}

rp_rpc_info End::info() const
{
    rp_rpc_info info{.size = sizeof info};
    CHECK_OK(rp_rpc_query(conn, &info));
    return info;
}

rp_status End::call(TestCall& test_call)
{
    CHECK_OK(rp_rpc_send(conn, &test_call.call));
    return test_call.wait(loop);
}

Log::Log(rp_loop* loop) : os_env_ops{*core_loop_env(loop)->ops}, env_{core_loop_env(loop)}
{
    real_ = std::exchange(env_->ops, this);
    log = [](os_env* env, const char* line) { static_cast<const Log*>(env->ops)->lines.emplace_back(line); };
}

size_t Log::count(std::string_view words) const
{
    return std::ranges::count_if(lines, [&](const std::string& line) { return line.find(words) != std::string::npos; });
}

Server::Server(TestLoop& test_loop, rp_rpc_options options, const rp_addr& local) : End{test_loop}
{
    options = wired(options, true);
    CHECK_OK(rp_rpc_listen(loop, &local, &options, &server));
    rp_rpc_server_info info{.size = sizeof info};
    CHECK_OK(rp_rpc_server_query(server, &info));
    addr = info.local;
}

void Server::close()
{
    rp_rpc_server_close(std::exchange(server, nullptr));
    discard_held();
}

Client::Client(TestLoop& test_loop, const rp_addr& server, rp_rpc_options options, bool has_backchannel)
    : End{test_loop}
{
    options = wired(options, has_backchannel);
    CHECK_OK(rp_rpc_connect(loop, &server, &options, &conn));
}

void Client::close()
{
    rp_rpc_close(std::exchange(conn, nullptr));
    discard_held();
}

} // namespace rp::test
