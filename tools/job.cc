// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/job.h"
#include "tools/parse.h"

namespace rp::cli {

EchoServer::EchoServer(const Loop& loop, const echo_service* service, const std::vector<rp_addr>& addresses)
{
    for (const rp_addr& local : addresses) {
        const rp_status status = echo_server_start(loop, service, &local, &server_, &info_);
        if (status == RP_OK)
            return;
        if (status != RP_E_ADDRESS_NOT_LOCAL || &local == &addresses.back())
            throw loop.failure(status, "cannot listen on " + format_address(local));
    }
}

echo_result run_job(const Loop& loop, const echo_job& job, const std::function<void(const echo_result&)>& progress)
{
    echo_result result{};
    echo_client* client = nullptr;
    const auto forget = [](void* context) { *static_cast<echo_client**>(context) = nullptr; };
    if (echo_client_start(loop, &job, &result, forget, &client, &client) != RP_OK)
        return result;
    loop.run_until([&] {
        if (progress)
            progress(result);
        if (client != nullptr && interrupted())
            echo_client_cancel(client);
        return client == nullptr;
    });
    return result;
}

Failure job_failure(const Loop& loop, const echo_job& job, const echo_result& result)
{
    const std::string protocol = echo_service_name(job.service);
    const std::string provider = result.provider;
    const std::string doing = protocol + (result.connected ? ": " : ": cannot connect to ") + format_address(job.peer) +
                              (provider.empty() ? "" : " via " + provider);
    Failure failure = loop.failure(result.status, doing);
    if (result.status == RP_E_CANCELED && interrupted())
        failure = {"interrupted", doing + ": interrupted"};
    else if (result.status == RP_E_TIMEOUT)
        failure.message = doing + ": timed out: no answer within " + format_time(job.timeout_ns) +
                          (result.problem != nullptr ? std::string{"; "} + result.problem : "");
    else if (result.problem != nullptr)
        failure.message = doing + ": " + result.problem;
    if (result.mismatch)
        failure.error = "mismatch";
    if (result.echoes != 0)
        failure.message += " (after " + std::to_string(result.echoes) + " good echoes)";
    failure.reached_peer = result.connected;
    failure.details = {{"protocol", protocol},
                       {"peer", format_address(job.peer)},
                       {"provider", provider.empty() ? Value{nullptr} : Value{provider}},
                       {"echoes", result.echoes}};
    return failure;
}

} // namespace rp::cli
