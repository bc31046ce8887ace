// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/text.h"

namespace rp {

Text& Text::operator<<(const char* words)
{
    for (; *words != '\0' && length_ + 1 < buffer_.size(); ++words)
        buffer_[length_++] = *words;
    buffer_[length_] = '\0';
    return *this;
}

Text& Text::operator<<(const rp_addr& addr)
{
    char text[RP_ADDR_TEXT_BYTES];
    return *this << rp_addr_format(&addr, text);
}

Text& Text::number(uint64_t value, unsigned base)
{
    char digits[21]{};
    char* first = &digits[sizeof digits - 1];
    do {
        *--first = "0123456789abcdef"[value % base];
        value /= base;
    } while (value != 0);
    return *this << first;
}

bool same_text(const char* left, const char* right)
{
    for (; *left == *right; ++left, ++right) {
        if (*left == '\0')
            return true;
    }
    return false;
}

} // namespace rp
