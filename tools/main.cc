// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The rdmaport command: picks a subcommand, and turns its outcome into a message and an exit status.
// But for `run`, it uses the library's public API alone. Exceptions are for the main thread, and never cross a callback
// of the loop.
#include "tools/common/command.h"
#include "tools/common/loop.h"
#include "tools/common/parse.h"

#include <algorithm>

namespace rp::cli {
namespace {

const Command* const commands[] = {
    &info_command, &demo_command,  &run_command,    &serve_command,
    &ping_command, &bench_command, &bridge_command, &sim_command,
};

constexpr Option common_options[] = {
    {"provider", "NAME", "auto, iwarp, shm or verbs (auto: verbs where a device serves the address)"},
    {"crc", "on|off", "software iWARP's checksum (on unless the peer is on loopback)"},
    {"json", nullptr, "print the result, or the failure, as one JSON object"},
    {"pcap", "FILE", "write software iWARP's traffic to FILE, for Wireshark"},
    {"verbose,v", nullptr, "trace connection events on stderr"},
    {"help,h", nullptr, "show this help, or a command's"},
    {"version", nullptr, "show the version"},
};

// Of one command or, given null, of all.
std::vector<Option> options_of(const Command* only)
{
    std::vector<Option> options;
    for (const Command* command : commands) {
        if (only == nullptr || only == command)
            options.insert(options.end(), command->options.begin(), command->options.end());
    }
    options.insert(options.end(), std::begin(common_options), std::end(common_options));
    if (only != nullptr && !only->talks)
        std::erase_if(options, [](const Option& option) { return long_name(option) == "pcap"; });
    if (only == &run_command) // the program has its own
        std::erase_if(options, [](const Option& option) {
            return long_name(option) == "provider" || long_name(option) == "crc" || long_name(option) == "verbose";
        });
    return options;
}

std::string usage_of(const Command& command)
{
    return format("rdmaport %s%s%s", command.name, *command.synopsis != '\0' ? " " : "", command.synopsis);
}

std::string help_for(const Command* only)
{
    std::string text;
    if (only != nullptr) {
        text = "usage: " + usage_of(*only) + "\n" + only->summary + ".\n\n" + describe_options(options_of(only));
    } else {
        text = "usage: rdmaport COMMAND [OPTIONS]\n\n";
        for (const Command* command : commands)
            text += "  " + usage_of(*command) + "\n      " + command->summary + "\n";
        text += "\n" + describe_options(common_options);
    }
    if (only == &run_command)
        return text + "\nExit status: COMMAND's, or 127 if it is not found, 126 if it cannot run, 1 failure, 2 usage.";
    return text + "\nExit status: 0 success, 1 failure, 2 usage.";
}

// Null if there is no word.
const Command* take_command(Arguments& arguments)
{
    if (arguments.words.empty())
        return nullptr;
    const std::string name = arguments.words.front();
    arguments.words.erase(arguments.words.begin());
    for (const Command* command : commands) {
        if (lower_case(name) == command->name)
            return command;
    }
    if (lower_case(name) != "help")
        throw usage_error("unknown command '" + name + "'");
    arguments.options["help"];
    return take_command(arguments);
}

void check_arguments(const Command& command, const Arguments& arguments)
{
    const std::vector<Option> allowed = options_of(&command);
    for (const auto& [name, values] : arguments.options) {
        if (std::ranges::count(allowed, name, long_name) == 0)
            throw usage_error(format("%s has no option --%s", command.name, name.c_str()));
    }
    if (arguments.words.size() < command.min_words)
        throw usage_error("an argument is missing: " + usage_of(command));
    if (arguments.words.size() > command.max_words)
        throw usage_error("unexpected argument '" + arguments.words[command.max_words] + "': " + usage_of(command));
}

void dispatch(const std::vector<std::string>& line)
{
    Arguments arguments = split_arguments(line, options_of(nullptr), run_command.name);
    const Command* command = take_command(arguments);
    if (arguments.has("help"))
        return print_line(help_for(command));
    if (arguments.has("version"))
        return report(arguments, "rdmaport " RDMAPORT_VERSION, {{"version", RDMAPORT_VERSION}});
    if (command == nullptr)
        throw usage_error("a command is missing");
    check_arguments(*command, arguments);
    try {
        command->run(arguments);
    } catch (const Failure&) {
        finish_capture(interrupted); // its failure interrupts the command
        throw;
    }
    finish_capture(interrupted);
}

// The line itself is searched for --json, because it may be what could not be parsed.
int complain(const std::vector<std::string>& line, const Failure& failure)
{
    print_diagnostic("rdmaport: " + failure.message);
    if (failure.error == "usage")
        print_diagnostic("Try 'rdmaport --help'.");
    if (std::count(line.begin(), std::ranges::find(line, "--"), "--json") != 0) {
        Record record{{"error", failure.error}, {"message", failure.message}};
        record.insert(record.end(), failure.details.begin(), failure.details.end());
        std::puts(to_json(record).c_str());
    }
    return failure.exit_status;
}

} // namespace
} // namespace rp::cli

int main(int argc, char** argv)
{
    const std::vector<std::string> line(argv + std::min(argc, 1), argv + argc);
    try {
        rp::cli::dispatch(line);
        return 0;
    } catch (const rp::cli::Failure& failure) {
        return rp::cli::complain(line, failure);
    } catch (const std::bad_alloc&) {
        return rp::cli::complain(line, {rp_status_name(RP_E_NO_MEMORY), rp_status_message(RP_E_NO_MEMORY)});
    }
}
