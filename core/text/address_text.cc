// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Addresses to and from text (RFC 4291 section 2.2, RFC 5952). The kernels have no inet_pton in common.
#include "core/text/text.h"
#include "core/util/objects.h"

#include <boost/endian/conversion.hpp>

namespace {

class Scanner {
public:
    explicit Scanner(const char* text) : at_{text} {}

    bool at_end() const { return *at_ == '\0'; }

    bool take(char wanted)
    {
        const bool found = *at_ == wanted;
        at_ += found ? 1 : 0;
        return found;
    }

    bool number(uint32_t base, uint32_t max, uint32_t& value)
    {
        const char* first = at_;
        uint64_t sum = 0;
        for (; digit() < base && sum <= max; ++at_)
            sum = sum * base + digit();
        value = static_cast<uint32_t>(sum);
        return at_ != first && sum <= max;
    }

    // Consumes nothing on failure. A leading zero is refused, since some parsers take it for octal.
    bool ipv4(uint8_t* ip)
    {
        Scanner trial = *this;
        uint8_t parts[4];
        for (size_t index = 0; index < sizeof parts; ++index) {
            if (index != 0 && !trial.take('.'))
                return false;
            const char* first = trial.at_;
            uint32_t part = 0;
            if (!trial.number(10, UINT8_MAX, part) || (*first == '0' && trial.at_ - first > 1))
                return false;
            parts[index] = static_cast<uint8_t>(part);
        }
        rp::copy_bytes(ip, parts, sizeof parts);
        *this = trial;
        return true;
    }

    // `ip` starts as zeros.
    bool ipv6(uint8_t* ip)
    {
        constexpr size_t no_gap = SIZE_MAX;
        size_t filled = 0;
        size_t gap = no_gap;
        if (take(':')) {
            if (!take(':'))
                return false;
            gap = 0;
        }
        while (filled < 16 && (gap != filled || digit() < 16)) {
            if (filled <= 12 && ipv4(ip + filled)) {
                filled += 4;
                break;
            }
            const char* first = at_;
            uint32_t group = 0;
            if (!number(16, UINT16_MAX, group) || at_ - first > 4)
                return false;
            boost::endian::store_big_u16(ip + filled, static_cast<uint16_t>(group));
            filled += 2;
            if (filled == 16 || !take(':'))
                break;
            if (gap == no_gap && take(':'))
                gap = filled;
        }
        if (gap == no_gap)
            return filled == 16;
        uint8_t tail[16];
        const size_t tail_bytes = filled - gap;
        rp::copy_bytes(tail, ip + gap, tail_bytes);
        rp::zero_bytes(ip + gap, tail_bytes);
        rp::copy_bytes(ip + 16 - tail_bytes, tail, tail_bytes);
        return filled < 16;
    }

private:
    uint32_t digit() const
    {
        if (*at_ >= '0' && *at_ <= '9')
            return *at_ - '0';
        const int lower = *at_ | 0x20;
        return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : UINT32_MAX;
    }

    const char* at_;
};

void format_ipv6(const uint8_t* ip, rp::Text& text)
{
    const auto group = [ip](size_t index) { return boost::endian::load_big_u16(ip + 2 * index); };
    size_t gap_first = 8;
    size_t gap_length = 1; // a single zero group is written out
    for (size_t index = 0, run = 0; index < 8; ++index) {
        run = group(index) == 0 ? run + 1 : 0;
        if (run > gap_length) {
            gap_length = run;
            gap_first = index + 1 - run;
        }
    }
    for (size_t index = 0; index < 8; ++index) {
        if (index == gap_first) {
            text << "::";
            index += gap_length - 1;
            continue;
        }
        if (index != 0 && index != gap_first + gap_length)
            text << ":";
        text.hex(group(index));
    }
}

} // namespace

rp_status rp_addr_parse(const char* text, uint16_t default_port, rp_addr* addr)
{
    if (addr == nullptr)
        return RP_E_INVALID;
    if (text == nullptr)
        return RP_E_BAD_ADDRESS;
    rp_addr parsed{.family = RP_IPV4};
    Scanner scanner{text};
    bool may_have_port = true;
    if (!scanner.ipv4(parsed.ip)) {
        parsed.family = RP_IPV6;
        may_have_port = scanner.take('[');
        if (!scanner.ipv6(parsed.ip) || (scanner.take('%') && !scanner.number(10, UINT32_MAX, parsed.zone)) ||
            (may_have_port && !scanner.take(']')))
            return RP_E_BAD_ADDRESS;
    }
    uint32_t port = default_port;
    if ((may_have_port && scanner.take(':') && !scanner.number(10, UINT16_MAX, port)) || !scanner.at_end())
        return RP_E_BAD_ADDRESS;
    parsed.port = static_cast<uint16_t>(port);
    *addr = parsed;
    return RP_OK;
}

const char* rp_addr_format(const rp_addr* addr, char text[RP_ADDR_TEXT_BYTES])
{
    if (addr == nullptr || text == nullptr)
        return "none";
    rp::Text line{{text, RP_ADDR_TEXT_BYTES}};
    if (addr->family == RP_IPV4) {
        line << addr->ip[0] << "." << addr->ip[1] << "." << addr->ip[2] << "." << addr->ip[3] << ":" << addr->port;
    } else if (addr->family == RP_IPV6) {
        format_ipv6(addr->ip, line << "[");
        if (addr->zone != 0)
            line << "%" << addr->zone;
        line << "]:" << addr->port;
    } else {
        line << "none";
    }
    return text;
}
