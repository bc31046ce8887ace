// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Keeps a fixed number of echoes in flight for a while, and reports their rate and their round trips.
#include "tools/bench/bench_server.h"
#include "tools/bench/histogram.h"
#include "tools/common/command.h"
#include "tools/common/counters.h"
#include "tools/common/job.h"
#include "tools/common/parse.h"

#include <sched.h>

#include <charconv>
#include <optional>

namespace rp::cli {
namespace {

constexpr uint64_t max_warm_up_ns = 100 * RP_MILLISECOND;

// The measurement starts and ends with an echo's return, so it holds at least one however slow they are.
class Stopwatch {
public:
    explicit Stopwatch(uint64_t length_ns) : length_ns_{length_ns} {}

    static bool on_echo(void* context, uint64_t now_ns, uint64_t trip_ns)
    {
        return static_cast<Stopwatch*>(context)->note(now_ns, trip_ns);
    }

    const Histogram& trips() const { return trips_; }
    uint64_t elapsed_ns() const { return last_ns_ - start_ns_; }

private:
    bool note(uint64_t now_ns, uint64_t trip_ns)
    {
        if (warm_ns_ == 0)
            warm_ns_ = now_ns + std::min(length_ns_ / 10, max_warm_up_ns);
        if (start_ns_ < warm_ns_) {
            start_ns_ = now_ns;
            return true;
        }
        last_ns_ = now_ns;
        trips_.add(trip_ns);
        return elapsed_ns() < length_ns_;
    }

    uint64_t length_ns_;
    uint64_t warm_ns_ = 0;
    uint64_t start_ns_ = 0;
    uint64_t last_ns_ = 0;
    Histogram trips_;
};

// The client's, then the server's. Empty without --cpus.
std::vector<unsigned> chosen_cpus(const Arguments& arguments, bool own_server)
{
    if (!arguments.has("cpus"))
        return {};
    const std::string text = arguments.value("cpus", "");
    const char* const end = text.data() + text.size();
    std::vector<unsigned> cpus(2);
    auto read = std::from_chars(text.data(), end, cpus[0]);
    if (read.ec == std::errc{} && (own_server || read.ptr != end))
        read = *read.ptr == ',' ? std::from_chars(read.ptr + 1, end, cpus[1]) : std::from_chars_result{};
    if (read.ec != std::errc{} || read.ptr != end)
        throw usage_error("--cpus takes the client's and the server's CPU, such as 0,1, not '" + text + "'");
    return cpus;
}

void pin_to(unsigned cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        throw Failure{"cpu", format("--cpus: CPU %u is not one that this process may run on", cpu)};
}

echo_job chosen_job(const Arguments& arguments)
{
    const std::string protocol = lower_case(arguments.words[0]);
    if (protocol != "send" && protocol != "rpc" && protocol != "rds")
        throw usage_error("unknown protocol '" + arguments.words[0] + "': rdmaport bench " + bench_command.synopsis);
    const uint64_t bytes = parse_size("--size", arguments.value("size", "64"), ECHO_MAX_BYTES);
    const uint64_t depth = parse_count("--depth", arguments.value("depth", "1"));
    const uint64_t max_bytes_in_flight = protocol == "send" ? ECHO_SEND_SERVER_BYTES / 2 : 1 << 30;
    const uint64_t max_depth = std::min<uint64_t>(ECHO_MAX_TIMED_DEPTH, max_bytes_in_flight / std::max(bytes, 1UL));
    if (depth > max_depth)
        throw usage_error(format("--depth takes at most %ju for echoes of %s, not '%ju'", uintmax_t{max_depth},
                                 format_size(bytes).c_str(), uintmax_t{depth}));
    return {.service = echo_service_find(protocol.c_str()),
            .bytes = static_cast<uint32_t>(bytes),
            .depth = static_cast<uint32_t>(depth),
            .timeout_ns = 10 * RP_SECOND};
}

const char* way_of_waiting(const Arguments& arguments)
{
    return arguments.has("poll") ? "polling" : arguments.has("sleep") ? "sleeping" : "spinning while it pays";
}

void report_bench(const Arguments& arguments, const Loop& loop, const echo_job& job, const char* provider,
                  const Stopwatch& stopwatch)
{
    const Histogram& trips = stopwatch.trips();
    const double seconds = static_cast<double>(stopwatch.elapsed_ns()) / 1e9;
    const double ops_per_s = static_cast<double>(trips.count()) / seconds;
    const double mb_per_s = ops_per_s * 2 * job.bytes / 1e6;
    const uint64_t p50_ns = trips.quantile(0.5);
    const uint64_t p99_ns = trips.quantile(0.99);
    const std::string peer = format_address(job.peer);
    report(arguments,
           format("%s %s via %s: echoes of %s, %u in flight, %s\n%.0f a second, %.1f MB/s in both directions together\n"
                  "round trip: mean %s, p50 %s, p99 %s",
                  echo_service_name(job.service), peer.c_str(), provider, format_size(job.bytes).c_str(), job.depth,
                  way_of_waiting(arguments), ops_per_s, mb_per_s,
                  format_time(static_cast<uint64_t>(trips.mean())).c_str(), format_time(p50_ns).c_str(),
                  format_time(p99_ns).c_str()),
           {{"protocol", echo_service_name(job.service)},
            {"peer", peer},
            {"provider", provider},
            {"size", job.bytes},
            {"depth", job.depth},
            {"poll", arguments.has("poll")},
            {"ops", trips.count()},
            {"seconds", seconds},
            {"ops_per_s", ops_per_s},
            {"mb_per_s", mb_per_s},
            {"mean_us", trips.mean() / 1e3},
            {"p50_us", static_cast<double>(p50_ns) / 1e3},
            {"p99_us", static_cast<double>(p99_ns) / 1e3},
            {"counters", counters_of({loop})}});
}

void bench(const Arguments& arguments)
{
    if (arguments.has("poll") && arguments.has("sleep"))
        throw usage_error("--poll never sleeps and --sleep never spins: give one of them, or neither");
    echo_job job = chosen_job(arguments);
    Stopwatch stopwatch{parse_seconds("--seconds", arguments.value("seconds", "3"))};
    job.timer = Stopwatch::on_echo;
    job.timer_context = &stopwatch;
    const bool own_server = arguments.words.size() == 1;
    const std::vector<unsigned> cpus = chosen_cpus(arguments, own_server);

    std::optional<ServerProcess> server;
    std::vector<rp_addr> addresses;
    if (own_server) {
        if (!cpus.empty())
            pin_to(cpus[1]);
        addresses = {server.emplace(arguments, job.service).address()};
    } else {
        addresses = resolve(arguments.words[1], echo_service_port(job.service));
        if (addresses.front().port == 0)
            throw usage_error("nothing listens on port 0: give the port that the server printed");
    }
    if (!cpus.empty())
        pin_to(cpus[0]);

    const Loop loop{arguments};
    try_each(addresses, [&](const rp_addr& peer) {
        job.peer = peer;
        const echo_result result = run_job(loop, job);
        if (result.status != RP_OK)
            throw job_failure(loop, job, result);
        report_bench(arguments, loop, job, result.provider, stopwatch);
    });
}

constexpr Option bench_options[] = {
    {"size,s", "SIZE", "bytes in each echo, up to 1MiB (64)"},
    {"depth", "N", "echoes in flight, up to 4096 (1)"},
    {"seconds", "N", "how long to measure (3)"},
    {"poll", nullptr, "never sleep; each end then needs a CPU to itself"},
    {"sleep", nullptr, "never spin before sleeping"},
    {"cpus", "A,B", "pin the client to CPU A, and its own server to CPU B"},
};

} // namespace

const Command bench_command{
    "bench",
    "send|rpc|rds [HOST[:PORT]]",
    "Measure echoes a second and their round trips; without HOST, against a server process of its own",
    1,
    2,
    bench_options,
    bench};

} // namespace rp::cli
