// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/command.h"
#include "tools/common/counters.h"
#include "tools/common/job.h"
#include "tools/common/parse.h"

#include <list>

namespace rp::cli {
namespace {

void serve(const Arguments& arguments)
{
    ignore_counters_signal();
    const echo_service* service = echo_service_find(lower_case(arguments.words[0]).c_str());
    if (service == nullptr)
        throw usage_error("unknown protocol '" + arguments.words[0] + "': rdmaport serve " + serve_command.synopsis);
    const auto addresses =
        resolve(arguments.words.size() > 1 ? arguments.words[1] : "127.0.0.1", echo_service_port(service));
    const uint32_t threads = chosen_threads(arguments);
    if (threads > 1 && !echo_service_can_spread(service))
        throw usage_error("serve rds takes no --threads: its clients all talk to one socket of one node, which is on "
                          "one thread; run a server on each of several ports instead");

    const Loop loop{arguments};
    const EchoServer server{loop, service, addresses};
    std::list<Loop> other_loops;
    std::list<EchoServer> other_servers;
    std::vector<rp_loop*> loops{loop};
    while (loops.size() < threads) {
        loops.push_back(other_loops.emplace_back(arguments, Loop::TurnedBy::library));
        other_servers.emplace_back(other_loops.back(), server);
    }
    const CountersOnSignal counters{arguments, loops};
    const std::string address = format_address(server.info().local);
    report(arguments, "listening on " + address + " via " + server.info().provider,
           {{"protocol", echo_service_name(service)},
            {"listening", address},
            {"port", server.info().local.port},
            {"provider", server.info().provider}});
    loop.run_until([&] { return interrupted() || server.status() != RP_OK; });
    if (server.status() != RP_OK)
        throw loop.failure(server.status(), "stopped listening on " + address);
}

constexpr Option serve_options[] = {threads_option};

} // namespace

const Command serve_command{"serve",
                            "cm|send|rpc|rds|9p [ADDR[:PORT]]",
                            "Run an echo service until SIGINT or SIGTERM; port 0 picks one",
                            1,
                            2,
                            serve_options,
                            serve};

} // namespace rp::cli
