// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/command.h"
#include "tools/common/counters.h"
#include "tools/common/job.h"
#include "tools/common/parse.h"

namespace rp::cli {
namespace {

void serve(const Arguments& arguments)
{
    const echo_service* service = echo_service_find(lower_case(arguments.words[0]).c_str());
    if (service == nullptr)
        throw usage_error("unknown protocol '" + arguments.words[0] + "': rdmaport serve " + serve_command.synopsis);
    const auto addresses =
        resolve(arguments.words.size() > 1 ? arguments.words[1] : "127.0.0.1", echo_service_port(service));

    const Loop loop{arguments};
    const EchoServer server{loop, service, addresses};
    const CountersOnSignal counters{arguments, loop};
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

} // namespace

const Command serve_command{
    "serve", "cm|rpc|rds|9p [ADDR[:PORT]]", "Run an echo service until SIGINT or SIGTERM; port 0 picks one", 1, 2, {},
    serve};

} // namespace rp::cli
