// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/ping/ping.h"
#include "rdmaport/p9.h"
#include "rdmaport/rds.h"
#include "rdmaport/rpc.h"
#include "tools/common/command.h"
#include "tools/common/counters.h"
#include "tools/common/job.h"
#include "tools/common/parse.h"

#include <algorithm>

namespace rp::cli {
namespace {

void ping_echo(const Probe& probe)
{
    const echo_job job{.service = echo_service_find(probe.kind),
                       .peer = probe.peer,
                       .bytes = probe.bytes,
                       .count = probe.count,
                       .timeout_ns = probe.timeout_ns};
    const echo_result result = run_job(probe.loop, job);
    if (result.status != RP_OK)
        throw job_failure(probe.loop, job, result);
    const std::string echoes = std::to_string(result.echoes) + (result.echoes == 1 ? " echo" : " echoes");
    report_ping(probe, result.provider, echoes + " of " + format_size(probe.bytes) + ", verified",
                {{"size", probe.bytes}, {"verified", true}},
                {result.echoes, result.min_ns, result.max_ns, result.total_ns});
}

struct Kind {
    const char* name;
    uint16_t port;
    bool has_payload; // takes --size
    void (*run)(const Probe& probe);
};

constexpr Kind kinds[] = {
    {"cm", ECHO_RPING_PORT, true, ping_echo}, {"rpc", RP_RPC_PORT, true, ping_echo},
    {"rds", RP_RDS_CM_PORT, true, ping_echo}, {"9p", RP_P9_PORT, false, ping_9p},
    {"nfs", RP_RPC_PORT, false, ping_nfs},
};

const Kind& find_kind(const std::string& name)
{
    const auto* kind = std::ranges::find(kinds, lower_case(name), &Kind::name);
    if (kind == std::end(kinds))
        throw usage_error("unknown protocol '" + name + "': rdmaport ping " + ping_command.synopsis);
    return *kind;
}

void ping(const Arguments& arguments)
{
    const Kind& kind = find_kind(arguments.words[0]);
    if (arguments.has("size") && !kind.has_payload)
        throw usage_error(format("ping %s sends no payload, so it takes no --size", kind.name));
    const uint64_t count = parse_count("--count", arguments.value("count", "5"));
    const auto bytes = static_cast<uint32_t>(parse_size("--size", arguments.value("size", "64"), ECHO_MAX_BYTES));
    const uint64_t timeout_ns = parse_seconds("--timeout", arguments.value("timeout", "5"));
    const auto addresses = resolve(arguments.words[1], kind.port);
    if (addresses.front().port == 0)
        throw usage_error("port 0 cannot be pinged: give the port that the server printed");
    const Loop loop{arguments};
    try_each(addresses, [&](const rp_addr& peer) {
        kind.run({arguments, loop, kind.name, peer, count, bytes, timeout_ns});
    });
}

constexpr Option ping_options[] = {
    {"count,c", "COUNT", "round trips, one after another (5)"},
    {"size,s", "SIZE", "bytes in each echo, up to 1MiB (64)"},
    {"timeout", "SECONDS", "wait this long for the connection, and for each answer (5)"},
};

} // namespace

void report_ping(const Probe& probe, const std::string& provider, const std::string& findings, const Record& details,
                 const RoundTrips& trips)
{
    const auto microseconds = [](uint64_t time_ns) { return static_cast<double>(time_ns) / 1e3; };
    const uint64_t mean_ns = trips.total_ns / std::max<uint64_t>(trips.count, 1);
    const std::string peer = format_address(probe.peer);
    Record record{{"protocol", probe.kind},
                  {"peer", peer},
                  {"provider", provider},
                  {"count", trips.count},
                  {"min_us", microseconds(trips.min_ns)},
                  {"mean_us", microseconds(mean_ns)},
                  {"max_us", microseconds(trips.max_ns)}};
    record.insert(record.end(), details.begin(), details.end());
    record.emplace_back("counters", counters_of({probe.loop}));
    report(probe.arguments,
           format("%s %s via %s: %s\nround trip: min %s, mean %s, max %s", probe.kind, peer.c_str(), provider.c_str(),
                  findings.c_str(), format_time(trips.min_ns).c_str(), format_time(mean_ns).c_str(),
                  format_time(trips.max_ns).c_str()),
           record);
}

const Command ping_command{
    "ping", "cm|rpc|nfs|rds|9p HOST[:PORT]", "Check a server, and time round trips to it", 2, 2, ping_options, ping};

} // namespace rp::cli
