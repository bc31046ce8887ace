// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/job.h"
#include "tools/common/counters.h"
#include "tools/common/parse.h"

#include <algorithm>

namespace rp::cli {
namespace {

// Of a host's addresses, the one where something answered has the most to tell.
bool nobody_there(const Failure& failure)
{
    const auto is_it = [&](rp_status status) { return failure.error == rp_status_name(status); };
    return is_it(RP_E_REFUSED) || is_it(RP_E_UNREACHABLE) || is_it(RP_E_ADDRESS_NOT_LOCAL) || is_it(RP_E_NO_DEVICE);
}

} // namespace

void try_each(const std::vector<rp_addr>& addresses, const std::function<void(const rp_addr&)>& attempt)
{
    std::vector<Failure> failures;
    for (const rp_addr& peer : addresses) {
        try {
            return attempt(peer);
        } catch (const Failure& failure) {
            if (failure.reached_peer || failure.error == "output" || interrupted())
                throw;
            failures.push_back(failure);
        }
    }
    const auto telling = std::ranges::find_if_not(failures, nobody_there);
    throw Failure{telling != failures.end() ? *telling : failures.front()};
}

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

EchoServer::EchoServer(const Loop& loop, const EchoServer& first) : info_{first.info_}
{
    if (const rp_status status = echo_server_join(loop, first.server_, &server_); status != RP_OK)
        throw loop.failure(status, "cannot listen on another thread");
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

Failure peer_failure(const Loop& loop, const Contact& contact, rp_status status, const char* problem)
{
    const std::string peer = format_address(contact.peer);
    const std::string doing = contact.protocol + (contact.connected ? ": " : ": cannot connect to ") + peer +
                              (contact.provider.empty() ? "" : " via " + contact.provider);
    Failure failure = loop.failure(status, doing);
    // The loop's explanation names the peer once more.
    if (const size_t again = failure.message.find(": " + peer + ": ", doing.size()); again != std::string::npos)
        failure.message.replace(again, peer.size() + 4, " (").push_back(')');
    if (status == RP_E_TIMEOUT && problem == nullptr && !contact.connected && contact.provider == "iwarp")
        problem = "the server is frozen or filtered, or it is a plain TCP service that waits for more input";
    if (status == RP_E_CANCELED && interrupted())
        failure = {"interrupted", doing + ": interrupted"};
    else if (status == RP_E_TIMEOUT)
        failure.message = doing + ": timed out: no answer within " + format_time(contact.timeout_ns) +
                          (problem != nullptr ? std::string{"; "} + problem : "");
    else if (problem != nullptr)
        failure.message = doing + ": " + problem;
    failure.reached_peer = contact.connected;
    failure.details = {{"protocol", contact.protocol},
                       {"peer", peer},
                       {"provider", contact.provider.empty() ? Value{nullptr} : Value{contact.provider}},
                       {"counters", counters_of({loop})}};
    return failure;
}

Failure job_failure(const Loop& loop, const echo_job& job, const echo_result& result)
{
    const Contact contact{echo_service_name(job.service), job.peer, result.provider, job.timeout_ns, result.connected};
    Failure failure = peer_failure(loop, contact, result.status, result.problem);
    if (result.mismatch)
        failure.error = "mismatch";
    if (result.echoes != 0)
        failure.message += " (good echoes until then: " + std::to_string(result.echoes) + ")";
    failure.details.emplace_back("echoes", result.echoes);
    return failure;
}

} // namespace rp::cli
