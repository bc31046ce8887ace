// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rdmaport sim: runs seeds until one fails, and says how to replay that one.
#include "rdmaport/sim.h"
#include "tools/common/command.h"
#include "tools/common/parse.h"
#include "tools/sim/trial.h"

#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <unistd.h>

// A sanitizer exits without a signal. Null in a build that has none.
extern "C" [[gnu::weak]] void __sanitizer_set_death_callback(void (*callback)());

namespace rp::cli {
namespace {

constexpr uint64_t default_seeds = 1000;

constexpr Option sim_options[] = {
    {"seed", "N", "the first seed, from 1 (1)"},
    {"seeds", "COUNT", "how many to run (1000, or 1 with --seed)"},
    {"profile", "NAME", "qedr-roce, qedr-iwarp, hermon, tavor, rxe, siw or soft (each seed picks, and may mix them)"},
    {"workload", "NAME", "cm, datagram, rpc, rds or 9p (each seed picks)"},
};

// The library asserts by aborting, and that seed needs its replay as much as any. Made ready before each seed.
char crash_note[256];

void print_crash_note()
{
    const ssize_t written = write(STDERR_FILENO, crash_note, std::strlen(crash_note));
    (void)written;
}

void on_crash(int signal)
{
    print_crash_note();
    raise(signal);
}

// A sanitizer's own handler says more, and is left alone.
void explain_crashes()
{
    if (__sanitizer_set_death_callback != nullptr)
        __sanitizer_set_death_callback(print_crash_note);
    for (const int signal : {SIGABRT, SIGSEGV, SIGBUS, SIGFPE}) {
        struct sigaction action {};
        if (sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL)
            continue;
        action.sa_handler = on_crash;
        action.sa_flags = static_cast<int>(SA_RESETHAND);
        sigaction(signal, &action, nullptr);
    }
}

// Null if the option is not given.
const char* choose_name(const Arguments& arguments, const std::string& option, const char* (*name_at)(uint32_t))
{
    if (!arguments.has(option))
        return nullptr;
    const std::string given = arguments.value(option, "");
    std::string known;
    for (uint32_t index = 0; const char* name = name_at(index); ++index) {
        if (lower_case(given) == name)
            return name;
        known += (index != 0 ? ", " : "") + std::string{name};
    }
    throw usage_error("unknown " + option + " '" + given + "': choose from " + known);
}

std::string replay_of(const trial::Plan& plan)
{
    std::string command = format("rdmaport sim --seed %" PRIu64, plan.seed);
    if (plan.profile != nullptr)
        command += format(" --profile %s", plan.profile);
    if (plan.workload != nullptr)
        command += format(" --workload %s", plan.workload);
    return command + " -v";
}

struct Totals {
    void add(const trial::Outcome& outcome)
    {
        ++seeds[outcome.profile][outcome.workload];
        events += outcome.events;
        faults += outcome.faults;
        verified += outcome.verified;
        fingerprint = fingerprint * 0x100000001b3 ^ outcome.fingerprint;
    }

    std::map<std::string, std::map<std::string, uint64_t>> seeds; // by the first host's profile, and by workload
    uint64_t events = 0;
    uint64_t faults = 0;
    uint64_t verified = 0;
    uint64_t fingerprint = 0;
};

void report_totals(const Arguments& arguments, uint64_t first, uint64_t count, Totals& totals)
{
    std::string text = format("%-12s", "seeds");
    for (uint32_t index = 0; const char* workload = trial::workload_name(index); ++index)
        text += format("%10s", workload);
    Record profiles;
    for (auto& [profile, seeds] : totals.seeds) {
        Record workloads;
        text += format("\n%-12s", profile.c_str());
        for (uint32_t index = 0; const char* workload = trial::workload_name(index); ++index) {
            text += format("%10" PRIu64, seeds[workload]);
            workloads.emplace_back(workload, seeds[workload]);
        }
        profiles.emplace_back(profile, std::move(workloads));
    }
    const std::string fingerprint = format("%016" PRIx64, totals.fingerprint);
    text += format("\n%" PRIu64 " seed%s from %" PRIu64 " passed on the simulator: %" PRIu64 " faults, %" PRIu64
                   " messages verified, fingerprint %s",
                   count, count != 1 ? "s" : "", first, totals.faults, totals.verified, fingerprint.c_str());
    report(arguments, text,
           {{"provider", "sim"},
            {"seed", first},
            {"seeds", count},
            {"events", totals.events},
            {"faults", totals.faults},
            {"verified", totals.verified},
            {"fingerprint", fingerprint},
            {"profiles", std::move(profiles)}});
}

void simulate(const Arguments& arguments)
{
    for (const char* option : {"provider", "crc"}) {
        if (arguments.has(option))
            throw usage_error(format("sim has no option --%s: --profile picks its devices", option));
    }
    const uint64_t first = parse_count("--seed", arguments.value("seed", "1"));
    const uint64_t count = arguments.has("seeds")  ? parse_count("--seeds", arguments.value("seeds", ""))
                           : arguments.has("seed") ? 1
                                                   : default_seeds;
    trial::Plan plan{.profile = choose_name(arguments, "profile", rp_sim_profile_name),
                     .workload = choose_name(arguments, "workload", trial::workload_name)};
    if (arguments.has("verbose"))
        plan.trace = [](void*, const char* line) { print_diagnostic(line); };

    explain_crashes();
    Totals totals;
    for (plan.seed = first; plan.seed - first != count; ++plan.seed) {
        const std::string replay = replay_of(plan);
        std::snprintf(crash_note, sizeof crash_note, "rdmaport: the simulation crashed. Replay: %s\n", replay.c_str());
        const trial::Outcome outcome = trial::run(plan);
        if (!outcome.problem.empty()) {
            throw Failure{"check_failed",
                          format("seed %" PRIu64 " (%s on %s): %s. Replay: %s", plan.seed, outcome.workload,
                                 outcome.profile, outcome.problem.c_str(), replay.c_str()),
                          {{"seed", plan.seed},
                           {"profile", outcome.profile},
                           {"workload", outcome.workload},
                           {"replay", replay}}};
        }
        totals.add(outcome);
    }
    crash_note[0] = '\0';
    report_totals(arguments, first, count, totals);
}

} // namespace

const Command sim_command{"sim",
                          "[--seed N] [--seeds COUNT] [--profile NAME] [--workload NAME]",
                          "Run every protocol on simulated devices under faults, and check it; -v traces",
                          0,
                          0,
                          sim_options,
                          simulate,
                          false};

} // namespace rp::cli
