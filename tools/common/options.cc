// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/options.h"
#include "tools/common/output.h"

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>

#include <cstring>
#include <sstream>

namespace rp::cli {
namespace {

namespace po = boost::program_options;

po::options_description declare(std::span<const Option> options)
{
    po::options_description declared{110, 80};
    for (const Option& option : options) {
        if (declared.find_nothrow(long_name(option), false) != nullptr)
            continue;
        if (option.value == nullptr)
            declared.add_options()(option.name, option.help);
        else
            declared.add_options()(option.name, po::value<std::string>()->value_name(option.value), option.help);
    }
    return declared;
}

} // namespace

std::string long_name(const Option& option)
{
    return {option.name, std::strcspn(option.name, ",")};
}

Arguments split_arguments(const std::vector<std::string>& line, std::span<const Option> options)
try {
    // No abbreviations: a later option would change what they mean.
    const int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
    const po::options_description declared = declare(options);
    Arguments arguments;
    for (const po::option& given : po::command_line_parser{line}.options(declared).style(style).run().options) {
        auto& values = given.string_key.empty() ? arguments.words : arguments.options[given.string_key];
        values.push_back(given.value.empty() ? "" : given.value.front());
    }
    return arguments;
} catch (const po::error& error) {
    throw usage_error(error.what());
}

std::string describe_options(std::span<const Option> options)
{
    std::ostringstream text;
    declare(options).print(text, 28);
    return text.str();
}

} // namespace rp::cli
