// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Builds a line in a caller's buffer, since the kernels' printf families disagree. What does not fit is cut.
#pragma once

#include "rdmaport/base.h"

#include <concepts>
#include <span>

namespace rp {

class Text {
public:
    explicit Text(std::span<char> buffer) : buffer_{buffer} { buffer_[0] = '\0'; }

    Text& operator<<(const char* words);
    Text& operator<<(const rp_addr& addr);
    Text& operator<<(std::unsigned_integral auto value) { return number(value, 10); }
    Text& hex(uint64_t value) { return number(value, 16); }

    const char* c_str() const { return buffer_.data(); }

private:
    Text& number(uint64_t value, unsigned base);

    std::span<char> buffer_;
    size_t length_ = 0;
};

bool same_text(const char* left, const char* right);

} // namespace rp
