// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The table of echo services, and the C entry points that carry a caller's thread over to the loop.
#include "core/text/text.h"
#include "echo/service.h"
#include "rdmaport/os.h"
#include "rdmaport/p9.h"
#include "rdmaport/rds.h"
#include "rdmaport/rpc.h"

#include <iterator>

namespace rp::echo {
namespace {

constexpr echo_service services[] = {
    {"cm", ECHO_RPING_PORT, false, serve_cm, join_cm, connect_cm},
    {"rpc", RP_RPC_PORT, true, serve_rpc, join_rpc, connect_rpc},
    {"rds", RP_RDS_CM_PORT, true, serve_rds, nullptr, connect_rds},
    {"9p", RP_P9_PORT, false, serve_p9, join_p9, connect_p9},
};
constexpr echo_service plain_sends = {"send", ECHO_SEND_PORT, true, serve_send, join_send, connect_send};

bool is_valid(const echo_job& job)
{
    if (job.service == nullptr)
        return false;
    if (job.timer != nullptr)
        return job.service->can_be_timed && job.depth <= ECHO_MAX_TIMED_DEPTH && job.read == nullptr;
    return job.depth <= ECHO_MAX_DEPTH && (job.read == nullptr || job.bytes != 0);
}

struct ServerStart {
    rp_status run() { return service->serve(loop, *local, server, *info); }

    rp_loop* loop;
    const echo_service* service;
    const rp_addr* local;
    echo_server** server;
    echo_server_info* info;
};

struct ServerJoin {
    rp_status run() { return first->service->join(loop, *first, server); }

    rp_loop* loop;
    const echo_server* first;
    echo_server** server;
};

struct BlockingRun {
    static void start(rp_waiter* waiter, void* context)
    {
        auto& run = *static_cast<BlockingRun*>(context);
        run.waiter = waiter;
        echo_client* client = nullptr;
        if (echo_client_start(run.loop, run.job, run.result, method<&BlockingRun::finish>, &run, &client) != RP_OK)
            run.finish();
    }

    void finish() { rp_waiter_finish(waiter, result->status); }

    rp_loop* loop;
    const echo_job* job;
    echo_result* result;
    rp_waiter* waiter;
};

} // namespace

void copy_provider(char (&to)[ECHO_PROVIDER_BYTES], const char* name)
{
    zero_bytes(to, sizeof to);
    for (size_t at = 0; name != nullptr && at + 1 < sizeof to && name[at] != '\0'; ++at)
        to[at] = name[at];
}

rp_status listen_for_echoes(rp_loop* loop, const rp_addr& local, const rp_dial_options& options, rp_listener*& listener,
                            echo_server_info& info)
{
    RP_TRY(rp_listen(loop, &local, &options, &listener));
    rp_listener_info bound{.size = sizeof bound};
    RP_TRY(rp_listener_query(listener, &bound));
    info.local = bound.local;
    copy_provider(info.provider, bound.provider);
    return RP_OK;
}

} // namespace rp::echo

using namespace rp::echo;

const echo_service* echo_service_at(uint32_t index)
{
    return index < std::size(services) ? &services[index] : nullptr;
}

const echo_service* echo_service_find(const char* name)
{
    for (const echo_service& service : services) {
        if (rp::same_text(service.name, name))
            return &service;
    }
    return rp::same_text(plain_sends.name, name) ? &plain_sends : nullptr;
}

const char* echo_service_name(const echo_service* service)
{
    return service->name;
}

uint16_t echo_service_port(const echo_service* service)
{
    return service->port;
}

bool echo_service_can_spread(const echo_service* service)
{
    return service->join != nullptr;
}

rp_status echo_server_start(rp_loop* loop, const echo_service* service, const rp_addr* local, echo_server** server,
                            echo_server_info* info)
{
    *server = nullptr;
    *info = {};
    if (service == nullptr)
        return RP_E_INVALID;
    ServerStart start{loop, service, local, server, info};
    RP_TRY(rp_loop_call(loop, rp::method<&ServerStart::run>, &start));
    (*server)->service = service;
    return RP_OK;
}

rp_status echo_server_join(rp_loop* loop, const echo_server* first, echo_server** server)
{
    *server = nullptr;
    if (first->service == nullptr || !echo_service_can_spread(first->service))
        return RP_E_UNSUPPORTED;
    ServerJoin join{loop, first, server};
    return rp_loop_call(loop, rp::method<&ServerJoin::run>, &join);
}

rp_status echo_server_status(const echo_server* server)
{
    return server->status;
}

void echo_server_stop(echo_server* server)
{
    const auto stop = [](void* context) {
        static_cast<echo_server*>(context)->stop(context);
        return RP_OK;
    };
    if (server != nullptr)
        rp_loop_call(server->loop, stop, server);
}

rp_status echo_client_start(rp_loop* loop, const echo_job* job, echo_result* result, rp_callback* done, void* context,
                            echo_client** client)
{
    *result = {.status = RP_E_AGAIN};
    rp_status status = RP_E_INVALID;
    if (job->bytes > ECHO_MAX_BYTES)
        status = RP_E_TOO_BIG;
    else if (is_valid(*job))
        status = job->service->connect({loop, *job, result, done, context}, client);
    if (status != RP_OK)
        result->status = status;
    return status;
}

void echo_client_cancel(echo_client* client)
{
    client->end(RP_E_CANCELED);
}

rp_status echo_run(rp_loop* loop, const echo_job* job, echo_result* result)
{
    *result = {};
    BlockingRun run{loop, job, result, nullptr};
    result->status = rp_loop_await(loop, BlockingRun::start, &run);
    return result->status;
}
