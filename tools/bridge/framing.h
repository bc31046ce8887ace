// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds the messages in a TCP stream.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace rp::cli {

using Message = std::vector<uint8_t>;

enum class Framing {
    record_marking, // RFC 5531 section 11; the marks are not part of the message
    size_first,     // 9P: a little-endian length that counts itself
};

constexpr size_t prefix_bytes = 4;
constexpr uint32_t last_fragment = 0x80000000;

class Deframer {
public:
    enum class Outcome { needs_more, whole, too_big };

    Deframer(Framing framing, size_t max_bytes) : framing_{framing}, max_bytes_{max_bytes} {}

    // Takes from the front of `bytes`, up to the end of one message. Nothing may be fed after too_big.
    Outcome feed(std::span<const uint8_t>& bytes);
    // After `whole`.
    Message take() { return std::exchange(message_, {}); }
    // After too_big: the protocol that begins like this, or null.
    const char* likely_protocol() const;
    bool is_between_messages() const { return prefix_filled_ == 0 && message_.empty(); }

private:
    bool begin_fragment();

    Framing framing_;
    size_t max_bytes_;
    uint8_t prefix_[prefix_bytes]{};
    size_t prefix_filled_ = 0;
    size_t fragment_left_ = 0;
    bool is_last_ = false;
    Message message_;
};

} // namespace rp::cli
