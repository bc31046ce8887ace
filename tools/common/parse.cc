// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/parse.h"
#include "tools/common/output.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstring>
#include <map>
#include <memory>
#include <sstream>

namespace rp::cli {
namespace {

template <class Number>
std::optional<Number> whole_number(const std::string& text)
{
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc{} && end == text.data() + text.size() ? std::optional{number} : std::nullopt;
}

// A decimal number times its unit. Negative if `text` is anything else.
double quantity(const std::string& text, const std::map<std::string, double>& units)
{
    double number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
    const auto unit = units.find(lower_case(end + std::strspn(end, " ")));
    return error == std::errc{} && std::isfinite(number) && unit != units.end() ? number * unit->second : -1;
}

Failure bad_value(const std::string& option, const std::string& text, const std::string& wanted)
{
    return usage_error(option + " takes " + wanted + ", not '" + text + "'");
}

struct HostAndPort {
    std::string host;
    std::optional<std::string> port;
};

std::string trimmed(const std::string& text)
{
    const char* const blanks = " \t\r\n";
    const size_t first = text.find_first_not_of(blanks);
    return first == std::string::npos ? "" : text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

// Leaves what follows the scheme in `text`.
Scheme take_scheme(std::string& text)
{
    const size_t separator = text.find("://");
    if (separator == std::string::npos)
        return Scheme::none;
    const std::string name = lower_case(text.substr(0, separator));
    if (name != "rdma" && name != "tcp")
        throw usage_error("a URL is rdma://HOST:PORT or tcp://HOST:PORT, not '" + text + "'");
    text.erase(0, separator + 3);
    if (text.ends_with('/'))
        text.pop_back();
    return name == "rdma" ? Scheme::rdma : Scheme::tcp;
}

HostAndPort split_address(const std::string& text)
{
    if (text.starts_with('[')) {
        const size_t close = text.find(']');
        const bool has_port = close != std::string::npos && close + 1 < text.size();
        if (close == std::string::npos || close == 1 || (has_port && text[close + 1] != ':'))
            throw usage_error("'" + text + "' is not an address: write IPv6 as [::1] or [::1]:PORT");
        return {text.substr(1, close - 1), has_port ? std::optional{text.substr(close + 2)} : std::nullopt};
    }
    if (std::ranges::count(text, ':') != 1)
        return {text, std::nullopt};
    const size_t colon = text.find(':');
    return {colon == 0 ? "127.0.0.1" : text.substr(0, colon), text.substr(colon + 1)};
}

// Catches what the resolver would misread ("7174" is 0.0.28.6 to it) or explain badly.
void check_host(const std::string& host)
{
    if (host.empty())
        throw usage_error("the address is empty");
    if (whole_number<uint64_t>(host))
        throw usage_error("'" + host + "' is not a host: write a port as HOST:" + host + " or :" + host);
    in_addr number{};
    if (inet_aton(host.c_str(), &number) != 0 && inet_pton(AF_INET, host.c_str(), &number) != 1)
        throw usage_error("'" + host + "' is not a host: write IPv4 as four decimal numbers, with no leading zeros");
}

// A URL writes the percent sign as %25.
std::string with_known_zone(const std::string& host)
{
    const size_t percent = host.find('%');
    if (percent == std::string::npos)
        return host;
    const std::string zone = host.substr(percent + 1);
    if (whole_number<uint32_t>(zone) || if_nametoindex(zone.c_str()) != 0)
        return host;
    if (zone.starts_with("25") && if_nametoindex(zone.c_str() + 2) != 0)
        return host.substr(0, percent + 1) + zone.substr(2);
    throw Failure{"unknown_zone", "no network interface is called '" + zone + "'"};
}

// Of "HOST/BITS". An IPv4-mapped network is the IPv4 one, as its addresses are.
std::optional<Network> prefixed_network(const std::string& host, const std::string& bits_text)
{
    const bool is_ipv6 = host.find(':') != std::string::npos;
    in_addr number{};
    const std::optional<unsigned> bits = whole_number<unsigned>(bits_text);
    if (!bits || *bits > (is_ipv6 ? 128 : 32) || (!is_ipv6 && inet_pton(AF_INET, host.c_str(), &number) != 1))
        return std::nullopt;
    const rp_addr base = resolve(Url{.host = host}, 0).front();
    const unsigned mapping_bits = is_ipv6 && base.family == RP_IPV4 ? 96 : 0;
    return *bits >= mapping_bits ? std::optional{Network{base, *bits - mapping_bits}} : std::nullopt;
}

rp_addr from_native(const sockaddr& native, uint16_t port)
{
    rp_addr addr{.family = RP_IPV4, .port = port};
    const auto& ipv6 = reinterpret_cast<const sockaddr_in6&>(native);
    if (native.sa_family == AF_INET) {
        std::memcpy(addr.ip, &reinterpret_cast<const sockaddr_in&>(native).sin_addr, 4);
    } else if (IN6_IS_ADDR_V4MAPPED(&ipv6.sin6_addr)) {
        std::memcpy(addr.ip, &ipv6.sin6_addr.s6_addr[12], 4);
    } else {
        addr.family = RP_IPV6;
        addr.zone = ipv6.sin6_scope_id;
        std::memcpy(addr.ip, &ipv6.sin6_addr, sizeof addr.ip);
    }
    return addr;
}

} // namespace

std::string lower_case(std::string text)
{
    for (char& letter : text)
        letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return text;
}

uint64_t parse_count(const std::string& option, const std::string& text)
{
    const uint64_t count = whole_number<uint64_t>(text).value_or(0);
    if (count == 0)
        throw bad_value(option, text, "a whole number from 1 up");
    return count;
}

uint64_t parse_size(const std::string& option, const std::string& text, uint64_t max_bytes)
{
    std::map<std::string, double> units{{"", 1}, {"b", 1}};
    double scale = 1;
    for (const std::string prefix : {"k", "m", "g"}) {
        scale *= 1024;
        units[prefix] = units[prefix + "b"] = units[prefix + "i"] = units[prefix + "ib"] = scale;
    }
    const double bytes = quantity(text, units);
    if (bytes < 0 || bytes != std::floor(bytes))
        throw bad_value(option, text, "a whole number of bytes, such as 512, 64k or 1MiB");
    if (bytes > static_cast<double>(max_bytes))
        throw bad_value(option, text, "at most " + format_size(max_bytes));
    return static_cast<uint64_t>(bytes);
}

uint64_t parse_seconds(const std::string& option, const std::string& text)
{
    const double time_ns = quantity(text, {{"", 1e9}, {"s", 1e9}, {"ms", 1e6}});
    if (time_ns < 1 || time_ns > 1e18)
        throw bad_value(option, text, "seconds above 0 and up to a billion, such as 5, 0.25 or 300ms");
    return std::llround(time_ns);
}

Url parse_url(const std::string& text)
{
    std::string rest = trimmed(text);
    const Scheme scheme = take_scheme(rest);
    if (rest.find_first_of("/@ ") != std::string::npos)
        throw usage_error("'" + text + "' is not an address: write HOST or HOST:PORT");
    const auto [host, port_text] = split_address(rest);
    const std::optional<uint16_t> port = port_text ? whole_number<uint16_t>(*port_text) : std::nullopt;
    if (port_text && !port)
        throw usage_error("the port in '" + text + "' is not a number from 0 to 65535");
    check_host(host);
    return {scheme, with_known_zone(host), port};
}

std::vector<rp_addr> resolve(const std::string& text, uint16_t default_port)
{
    const Url url = parse_url(text);
    if (url.scheme == Scheme::tcp)
        throw usage_error("'" + text +
                          "' is not on RDMA: write rdma://HOST:PORT or HOST:PORT; only bridge takes tcp://");
    return resolve(url, default_port);
}

std::vector<rp_addr> resolve(const Url& url, uint16_t default_port)
{
    const std::string& host = url.host;
    const addrinfo hints{.ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0)
        throw Failure{"unknown_host", "cannot resolve '" + host + "': " + gai_strerror(error)};
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner{first, freeaddrinfo};

    std::vector<rp_addr> addresses;
    for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
        const rp_addr addr = from_native(*entry->ai_addr, url.port.value_or(default_port));
        const auto same = [&](const rp_addr& seen) { return std::memcmp(&seen, &addr, sizeof addr) == 0; };
        if (std::ranges::none_of(addresses, same))
            addresses.push_back(addr);
    }
    std::ranges::stable_sort(addresses, {}, &rp_addr::family);
    return addresses;
}

std::string format_address(const rp_addr& addr)
{
    char text[RP_ADDR_TEXT_BYTES];
    return rp_addr_format(&addr, text);
}

bool Network::contains(const rp_addr& addr) const
{
    const unsigned whole = prefix_bits / 8;
    const unsigned rest = prefix_bits % 8;
    return base.family == addr.family && (base.zone == 0 || base.zone == addr.zone) &&
           std::equal(addr.ip, addr.ip + whole, base.ip) &&
           (rest == 0 || (addr.ip[whole] ^ base.ip[whole]) >> (8 - rest) == 0);
}

std::vector<Network> parse_networks(const std::string& option, const std::string& text)
{
    const auto bad = [&](const std::string& word) {
        return bad_value(option, word, "a network such as 192.0.2.0/24 or fd00::/8, or a host");
    };
    std::string list = text;
    std::ranges::replace(list, ',', ' ');
    std::istringstream words{list};
    std::vector<Network> networks;
    for (std::string word; words >> word;) {
        const size_t slash = word.find('/');
        if (slash == 0)
            throw bad(word);
        const Url url = parse_url(word.substr(0, slash));
        if (url.port)
            throw bad(word);
        if (slash == std::string::npos) {
            for (const rp_addr& addr : resolve(url, 0))
                networks.push_back({addr, addr.family == RP_IPV4 ? 32U : 128U});
        } else if (const std::optional<Network> network = prefixed_network(url.host, word.substr(slash + 1))) {
            networks.push_back(*network);
        } else {
            throw bad(word);
        }
    }
    if (networks.empty())
        throw bad("");
    return networks;
}

} // namespace rp::cli
