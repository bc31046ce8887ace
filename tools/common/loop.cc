// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/loop.h"
#include "rdmaport/os.h"
#include "tools/common/capture.h"
#include "tools/common/parse.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>

namespace rp::cli {
namespace {

// How long an orderly end may take, which a full stdout or a paused peer could put off for ever.
constexpr unsigned seconds_to_stop = 20, seconds_to_stop_when_asked_again = 1;

std::atomic<int> signalled;
std::atomic<rp_loop*> foreground;
const uint64_t program_start_ns = rp_clock_ns();

void stop_by_force(int)
{
    std::signal(signalled, SIG_DFL);
    std::raise(signalled);
}

void on_signal(int number)
{
    const bool is_first = signalled.exchange(number) == 0;
    std::signal(SIGALRM, stop_by_force);
    alarm(is_first ? seconds_to_stop : seconds_to_stop_when_asked_again);
    if (rp_loop* loop = foreground)
        rp_loop_wake(loop);
}

void catch_signals()
{
    struct sigaction action = {};
    action.sa_handler = on_signal;
    action.sa_flags = SA_RESTART;
    sigaction(SIGINT, &action, nullptr);
    sigaction(SIGTERM, &action, nullptr);
}

void trace(void* label, const char* line)
{
    const double seconds = static_cast<double>(rp_clock_ns() - program_start_ns) / 1e9;
    log_line(format("[%11.6f] %s%s", seconds, static_cast<const char*>(label), line));
}

std::string chosen_provider(const Arguments& arguments)
{
    std::string name = lower_case(arguments.value("provider", "auto"));
    if (name == "auto" || std::ranges::count(built_providers(), name) != 0)
        return name;
    if (name == "verbs")
        throw Failure{rp_status_name(RP_E_NO_PROVIDER),
                      std::string{"this build has no verbs provider: "} + how_to_build_verbs};
    throw usage_error("--provider takes auto, iwarp, shm or verbs, not '" + name + "'");
}

rp_crc chosen_crc(const Arguments& arguments)
{
    const std::string choice = lower_case(arguments.value("crc", "auto"));
    if (choice != "auto" && choice != "on" && choice != "off")
        throw usage_error("--crc takes on, off or auto, not '" + choice + "'");
    return choice == "auto" ? RP_CRC_AUTO : choice == "on" ? RP_CRC_ON : RP_CRC_OFF;
}

} // namespace

const char* const how_to_build_verbs = "install libibverbs-dev and librdmacm-dev, then run cmake and build again";

uint32_t chosen_threads(const Arguments& arguments)
{
    constexpr uint64_t most_threads = 256;
    const uint64_t threads = parse_count("--threads", arguments.value("threads", "1"));
    if (threads > most_threads)
        throw usage_error("--threads can be at most " + std::to_string(most_threads));
    return static_cast<uint32_t>(threads);
}

bool interrupted()
{
    return signalled != 0;
}

std::vector<std::string> built_providers()
{
    std::vector<std::string> names;
    while (const char* name = rp_provider_name(names.size()))
        names.emplace_back(name);
    return names;
}

Loop::Loop(const Arguments& arguments, TurnedBy turned_by)
    : is_main_{turned_by == TurnedBy::main_thread}, patience_ns_{arguments.has("poll") ? 0 : RP_FOREVER}
{
    const std::string provider = chosen_provider(arguments);
    rp_loop_options options{.size = sizeof options,
                            .flags = turned_by == TurnedBy::library ? uint32_t{RP_LOOP_BACKGROUND} : 0,
                            .provider = provider.c_str(),
                            .crc = chosen_crc(arguments),
                            .trace = arguments.has("verbose") ? trace : nullptr,
                            .trace_context = const_cast<char*>(is_main_ ? "" : "server: ")};
    if (arguments.has("sleep"))
        options.flags |= RP_LOOP_NEVER_SPIN;
    if (arguments.has("pcap")) {
        if (provider == "shm")
            throw usage_error(
                "--pcap cannot see the shm provider's traffic, which is on no wire: use --provider iwarp");
        if (provider == "verbs")
            throw usage_error("--pcap cannot see the verbs provider's traffic, which bypasses the process: use "
                              "--provider iwarp, or run tcpdump on the device or its interface");
        capture_to(arguments.value("pcap", ""), options, [] { on_signal(SIGINT); });
    }
    if (const rp_status status = rp_loop_create(&options, &loop_); status != RP_OK)
        throw Failure{rp_status_name(status), "cannot start provider '" + provider + "': " + rp_status_message(status) +
                                                  "; see 'rdmaport info'"};
    if (is_main_) {
        foreground = loop_;
        catch_signals();
    }
}

Loop::~Loop()
{
    if (is_main_)
        foreground = nullptr;
    if (rp_loop_destroy(loop_) == RP_E_BUSY) // it logs RP_E_UNDELIVERED itself
        print_diagnostic("rdmaport: internal error: something was left open on a loop");
}

void Loop::run_until(const std::function<bool()>& done) const
{
    while (!done())
        rp_loop_run(loop_, patience_ns_);
}

Failure Loop::failure(rp_status status, const std::string& doing) const
{
    char text[RP_EXPLANATION_BYTES];
    return {rp_status_name(status), doing + ": " + rp_loop_explain(loop_, status, text)};
}

} // namespace rp::cli
