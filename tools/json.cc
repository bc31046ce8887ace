// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/output.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include <algorithm>

namespace rp::cli {
namespace {

namespace json = boost::json;

struct Convert {
    json::value operator()(auto scalar) const { return json::value(scalar); }

    // A file's name, or a peer's text, need not be the UTF-8 that JSON demands.
    json::value operator()(std::string text) const
    {
        json::error_code not_utf8;
        json::parse(json::serialize(json::string_view{text}), not_utf8);
        if (not_utf8)
            std::ranges::replace_if(
                text, [](unsigned char byte) { return byte > 0x7f; }, '?');
        return json::string{text};
    }

    json::value operator()(const Values& items) const
    {
        json::array array;
        for (const Value& item : items)
            array.push_back(std::visit(*this, item.held));
        return array;
    }

    json::value operator()(const Record& fields) const
    {
        json::object object;
        for (const auto& [key, value] : fields)
            object[key] = std::visit(*this, value.held);
        return object;
    }
};

} // namespace

std::string to_json(const Record& record)
{
    return json::serialize(Convert{}(record));
}

} // namespace rp::cli
