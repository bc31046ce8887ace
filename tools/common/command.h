// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A command is a constant of this type and a row in main.cc. It returns on success, and throws a Failure otherwise.
#pragma once

#include "tools/common/capture.h"
#include "tools/common/options.h"
#include "tools/common/output.h"

namespace rp::cli {

struct Command {
    const char* name;
    const char* synopsis; // what follows the name
    const char* summary;
    size_t min_words;
    size_t max_words;
    std::span<const Option> options; // beyond the common ones
    void (*run)(const Arguments& arguments);
    bool talks = true; // on a network, and so takes --pcap
};

extern const Command info_command;
extern const Command demo_command;
extern const Command run_command;
extern const Command serve_command;
extern const Command ping_command;
extern const Command bench_command;
extern const Command bridge_command;
extern const Command sim_command;

// Prints `record` under --json, and else `text`.
inline void report(const Arguments& arguments, const std::string& text, const Record& record)
{
    check_capture();
    print_line(arguments.has("json") ? to_json(record) : text);
}

} // namespace rp::cli
