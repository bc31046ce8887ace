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

    [[gnu::noinline]] Text& operator<<(const char* words)
    {
        for (; *words != '\0' && length_ + 1 < buffer_.size(); ++words)
            buffer_[length_++] = *words;
        buffer_[length_] = '\0';
        return *this;
    }

    [[gnu::noinline]] Text& operator<<(const rp_addr& addr)
    {
        char text[RP_ADDR_TEXT_BYTES];
        return *this << rp_addr_format(&addr, text);
    }

    Text& operator<<(std::unsigned_integral auto value) { return number(value, 10); }
    Text& hex(uint64_t value) { return number(value, 16); }

    const char* c_str() const { return buffer_.data(); }

private:
    [[gnu::noinline]] Text& number(uint64_t value, unsigned base)
    {
        char digits[21]{};
        char* first = &digits[sizeof digits - 1];
        do {
            *--first = "0123456789abcdef"[value % base];
            value /= base;
        } while (value != 0);
        return *this << first;
    }

    std::span<char> buffer_;
    size_t length_ = 0;
};

inline bool same_text(const char* left, const char* right)
{
    for (; *left == *right; ++left, ++right) {
        if (*left == '\0')
            return true;
    }
    return false;
}

} // namespace rp
