// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bridge/framing.h"

#include <algorithm>
#include <boost/endian/conversion.hpp>
#include <string_view>

namespace rp::cli {

Deframer::Outcome Deframer::feed(std::span<const uint8_t>& bytes)
{
    while (!bytes.empty()) {
        if (prefix_filled_ < prefix_bytes) {
            prefix_[prefix_filled_++] = bytes.front();
            bytes = bytes.subspan(1);
            if (prefix_filled_ < prefix_bytes)
                continue;
            if (!begin_fragment())
                return Outcome::too_big;
        }
        const size_t taken = std::min(fragment_left_, bytes.size());
        message_.insert(message_.end(), bytes.data(), bytes.data() + taken);
        bytes = bytes.subspan(taken);
        fragment_left_ -= taken;
        if (fragment_left_ == 0) {
            prefix_filled_ = 0;
            if (is_last_)
                return Outcome::whole;
        }
    }
    return Outcome::needs_more;
}

const char* Deframer::likely_protocol() const
{
    constexpr std::pair<std::string_view, const char*> openings[] = {
        {"GET ", "HTTP"}, {"HEAD", "HTTP"}, {"POST", "HTTP"},  {"PUT ", "HTTP"},
        {"PRI ", "HTTP"}, {"SSH-", "SSH"},  {"MPA ", "iWARP"}, {"\x16\x03", "TLS"},
    };
    const std::string_view prefix{reinterpret_cast<const char*>(prefix_), prefix_bytes};
    for (const auto& [opening, protocol] : openings) {
        if (prefix.starts_with(opening))
            return protocol;
    }
    // Each begins with a short message.
    if (framing_ == Framing::record_marking)
        return boost::endian::load_little_u32(prefix_) < 64 ? "9P" : nullptr;
    return boost::endian::load_big_u32(prefix_) - last_fragment < 1024 ? "ONC RPC" : nullptr;
}

bool Deframer::begin_fragment()
{
    const bool is_marked = framing_ == Framing::record_marking;
    const uint32_t mark = boost::endian::load_big_u32(prefix_);
    const size_t size =
        is_marked ? mark & ~last_fragment : std::max<size_t>(boost::endian::load_little_u32(prefix_), prefix_bytes);
    if (size > max_bytes_ - message_.size())
        return false;
    if (message_.empty())
        message_.reserve(size);
    if (!is_marked)
        message_.insert(message_.end(), std::begin(prefix_), std::end(prefix_));
    fragment_left_ = is_marked ? size : size - prefix_bytes;
    is_last_ = !is_marked || (mark & last_fragment) != 0;
    return true;
}

} // namespace rp::cli
