// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/output.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace rp::cli {
namespace {

namespace json = boost::json;

struct Write {
    std::string operator()(auto scalar) const { return json::serialize(json::value(scalar)); }

    // Boost.JSON would write 76.814 as 7.6814E1.
    std::string operator()(double number) const
    {
        if (!std::isfinite(number))
            return "null";
        char digits[400]; // the longest has 327
        return {digits, std::to_chars(digits, std::end(digits), number, std::chars_format::fixed).ptr};
    }

    // A file's name, or a peer's text, need not be the UTF-8 that JSON demands.
    std::string operator()(std::string text) const
    {
        json::error_code not_utf8;
        json::parse(json::serialize(json::string_view{text}), not_utf8);
        if (not_utf8)
            std::ranges::replace_if(
                text, [](unsigned char byte) { return byte > 0x7f; }, '?');
        return json::serialize(json::string_view{text});
    }

    std::string operator()(const Values& items) const
    {
        std::string text;
        for (const Value& item : items)
            text += (text.empty() ? "" : ",") + std::visit(*this, item.held);
        return "[" + text + "]";
    }

    std::string operator()(const Record& fields) const
    {
        std::string text;
        for (const auto& [key, value] : fields)
            text += (text.empty() ? "" : ",") + (*this)(key) + ":" + std::visit(*this, value.held);
        return "{" + text + "}";
    }
};

} // namespace

std::string to_json(const Record& record)
{
    return Write{}(record);
}

} // namespace rp::cli
