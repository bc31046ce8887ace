// SPDX-License-Identifier: MIT OR GPL-2.0-only
// rdmaport run: starts a program with the device of linux/run preloaded.
//
// The device needs no file and no helper, so the command sets the environment and becomes the program. Signals, the
// terminal and the exit status are then the program's own, and nothing can be left behind. Only for --report does it
// stay, as the program's parent.
#include "linux/run/settings.h"
#include "tools/common/command.h"
#include "tools/common/parse.h"
#include "tools/run/environment.h"
#include "tools/run/program.h"
#include "tools/run/report_file.h"
#include "tools/run/supervise.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

namespace rp::cli {
namespace {

constexpr Option run_options[] = {
    {"report", "FILE", "write the counters and the program's faults to FILE (- for stdout), as JSON"},
    {"profile", "NAME", "qedr-roce, qedr-iwarp, hermon, tavor, rxe, siw or soft (the card whose limits to impose)"},
    {"faults", "KINDS",
     "all, or some of break-link, remove-device, fail-registration, fail-queue, lose-datagram and delay"},
    {"seed", "N", "fixes the faults, but not the order of the program's own threads (1)"},
};

template <class Range, class Name>
std::string list_of(const Range& items, Name name_of)
{
    std::string list;
    for (const auto& item : items)
        list += (list.empty() ? "" : ", ") + std::string{std::invoke(name_of, item)};
    return list;
}

// What is not given stays as an outer run has set it.
void choose_settings(const Arguments& arguments)
{
    if (arguments.has("profile")) {
        const std::string name = lower_case(arguments.value("profile", ""));
        if (run::find_profile(name) == nullptr)
            throw usage_error("unknown profile '" + name + "': choose from " +
                              list_of(sim::profiles(), &sim::Profile::name));
        set_variable(run::profile_variable, name);
    }
    if (arguments.has("faults")) {
        std::string kinds;
        for (const std::string& given : arguments.options.at("faults"))
            kinds += (kinds.empty() ? "" : ",") + lower_case(given);
        std::ranges::replace(kinds, '_', '-');
        if (uint32_t bits = 0; !run::parse_faults(kinds, bits))
            throw usage_error("--faults takes all, or some of " + list_of(run::fault_names, std::identity{}) +
                              ", with commas between; not '" + kinds + "'");
        set_variable(run::faults_variable, kinds);
        set_variable(run::seed_variable, "1");
    }
    if (arguments.has("seed")) {
        if (variable(run::faults_variable).empty())
            throw usage_error("--seed has no effect without --faults");
        set_variable(run::seed_variable, std::to_string(parse_count("--seed", arguments.value("seed", ""))));
    }
    if (run::Settings settings{}; !settings.read_environment())
        throw Failure{"bad_environment", "a variable RDMAPORT_RUN_* makes no sense; unset it, and use the options"};
}

// Returns only with an errno.
int become(const std::filesystem::path& program, std::vector<std::string> words)
{
    std::vector<char*> vector;
    vector.reserve(words.size() + 1);
    for (std::string& word : words)
        vector.push_back(word.data());
    vector.push_back(nullptr);
    execvp(program.c_str(), vector.data()); // for a script without a first line, which it gives to the shell
    return errno;
}

Record describe_run(const Arguments& arguments, int wait_status)
{
    const auto setting = [](const char* name) { return variable(name).empty() ? nullptr : Value{variable(name)}; };
    const auto number_if = [](bool is_there, int number) { return is_there ? Value{unsigned(number)} : nullptr; };
    run::Settings settings{};
    const bool has_faults = settings.read_environment() && settings.faults != 0;
    return {{"command", Values{arguments.words.begin(), arguments.words.end()}},
            {"exit_status", number_if(WIFEXITED(wait_status), WEXITSTATUS(wait_status))},
            {"signal", number_if(WIFSIGNALED(wait_status), WTERMSIG(wait_status))},
            {"device", run::device_name},
            {"profile", setting(run::profile_variable)},
            {"faults", setting(run::faults_variable)},
            {"seed", has_faults ? Value{settings.seed} : nullptr}};
}

void run_program(const Arguments& arguments)
{
    const std::string& name = arguments.words.front();
    // First, so that no failure leaves an earlier report in place.
    std::optional<ReportFile> report;
    if (arguments.has("report"))
        report.emplace(arguments.value("report", ""));
    choose_settings(arguments);
    const std::filesystem::path program = find_program(name);
    prepare_fabric();
    preload_device();
    warn_without_rxe_provider(program);
    if (!report.has_value())
        throw cannot_start(name, become(program, arguments.words));

    int error = 0;
    const int wait_status = supervise([&] { return become(program, arguments.words); }, error);
    if (error != 0)
        throw cannot_start(name, error);
    report->write(describe_run(arguments, wait_status));
    end_like(wait_status);
}

} // namespace

const Command run_command{.name = "run",
                          .synopsis = "[--report FILE] [--profile NAME] [--faults KINDS --seed N] -- COMMAND...",
                          .summary =
                              "Give any libibverbs or librdmacm program a RoCE device, with no card, module or root",
                          .min_words = 1,
                          .max_words = SIZE_MAX,
                          .options = run_options,
                          .run = run_program,
                          .talks = false};

} // namespace rp::cli
