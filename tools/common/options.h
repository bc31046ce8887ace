// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The command line, split into words and options. Bad input throws a usage Failure.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

namespace rp::cli {

struct Option {
    const char* name;  // "count,c"; commands that share a name must agree on whether it takes a value
    const char* value; // its name in the help; null for a switch
    const char* help;
};

struct Arguments {
    bool has(const std::string& name) const { return options.contains(name); }
    // The last one given.
    std::string value(const std::string& name, const std::string& fallback) const
    {
        return has(name) ? options.at(name).back() : fallback;
    }

    std::vector<std::string> words;                          // after the command's name
    std::map<std::string, std::vector<std::string>> options; // by long name
};

std::string long_name(const Option& option);
// If the first word is `wrapper`, all from the second word on is words, as it is after "--".
Arguments split_arguments(const std::vector<std::string>& line, std::span<const Option> options, const char* wrapper);
std::string describe_options(std::span<const Option> options);

} // namespace rp::cli
