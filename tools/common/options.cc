// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/options.h"
#include "tools/common/output.h"

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/parsers.hpp>

#include <cctype>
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

// A negative number is left to its parser, which has more to say.
bool looks_like_option(const std::string& word)
{
    return word.size() > 1 && word[0] == '-' &&
           (word[1] == '-' || std::isalpha(static_cast<unsigned char>(word[1])) != 0);
}

std::vector<std::string> mark_wrapped_command(std::vector<std::string> line, const po::options_description& declared,
                                              const char* wrapper)
{
    bool is_wrapped = false;
    for (auto word = line.begin(); word != line.end() && *word != "--"; ++word) {
        if (looks_like_option(*word)) {
            const auto* option = declared.find_nothrow(word->starts_with("--") ? word->substr(2) : *word, false);
            if (option != nullptr && option->semantic()->min_tokens() != 0 && word + 1 != line.end())
                ++word;
        } else if (is_wrapped) {
            line.insert(word, "--");
            break;
        } else if (is_wrapped = strcasecmp(word->c_str(), wrapper) == 0; !is_wrapped) {
            break;
        }
    }
    return line;
}

} // namespace

std::string long_name(const Option& option)
{
    return {option.name, std::strcspn(option.name, ",")};
}

Arguments split_arguments(const std::vector<std::string>& line, std::span<const Option> options, const char* wrapper)
try {
    // No abbreviations: a later option would change what they mean.
    const int style = po::command_line_style::unix_style & ~po::command_line_style::allow_guessing;
    const po::options_description declared = declare(options);
    Arguments arguments;
    const std::vector<std::string> marked = mark_wrapped_command(line, declared, wrapper);
    for (const po::option& given : po::command_line_parser{marked}.options(declared).style(style).run().options) {
        if (!given.string_key.empty() && given.original_tokens.size() > 1 && looks_like_option(given.value.front()))
            throw usage_error("--" + given.string_key + " needs a value, and '" + given.value.front() +
                              "' looks like an option");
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
