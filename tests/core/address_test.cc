// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The C library's inet_pton and inet_ntop are the reference.
#include "core/util/address.h"

#include <arpa/inet.h>
#include <set>
#include <string>

#include "tests/support/test_loop.h"

using namespace rp::test;

namespace {

std::string formatted(const rp_addr& addr)
{
    char text[RP_ADDR_TEXT_BYTES];
    return rp_addr_format(&addr, text);
}

} // namespace

TEST_GROUP(Address){};

TEST(Address, TakesWhatPeopleType)
{
    const std::pair<const char*, const char*> cases[] = {
        {"127.0.0.1", "127.0.0.1:9"},
        {"192.0.2.1:65535", "192.0.2.1:65535"},
        {"::", "[::]:9"},
        {"[::1]:0", "[::1]:0"},
        {"[2001:DB8::A]", "[2001:db8::a]:9"},
        {"fe80::1%3", "[fe80::1%3]:9"},
        {"[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff%4294967295]:65535",
         "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff%4294967295]:65535"},
    };
    for (const auto& [typed, expected] : cases) {
        rp_addr addr;
        CHECK_OK(rp_addr_parse(typed, 9, &addr));
        STRCMP_EQUAL(expected, formatted(addr).c_str());
    }
}

TEST(Address, RefusesTheRest)
{
    for (const char* typed : {"", "host", "1.2.3", "1.2.3.4.5", "1.2.3.256", "1.2.3.010", "1.2.3.4:", "1.2.3.4:65536",
                              "1.2.3.4:99999999999999999999", "[::1", "[::1]7", "[1.2.3.4]", "::1%", ":::", "::1 "}) {
        rp_addr addr;
        CHECK_STATUS(RP_E_BAD_ADDRESS, rp_addr_parse(typed, 0, &addr));
    }
}

TEST(Address, ParsesIpv6AsTheCLibraryDoes)
{
    const char* const pieces[] = {"0", "1", "aB", "ffff", "12345", ":", ":", ":", "::", "1:2:3:", ":4:5:6", "1.2.3.4"};
    std::minstd_rand random{1};
    unsigned accepted = 0;
    for (unsigned trial = 0; trial < 50000; ++trial) {
        std::string typed;
        for (unsigned count = 1 + random() % 7; count != 0; --count)
            typed += pieces[random() % std::size(pieces)];
        uint8_t expected[16];
        rp_addr addr;
        const bool valid = inet_pton(AF_INET6, typed.c_str(), expected) == 1;
        CHECK_EQUAL_TEXT(valid, rp_addr_parse(("[" + typed + "]").c_str(), 0, &addr) == RP_OK, typed.c_str());
        if (valid)
            MEMCMP_EQUAL_TEXT(expected, addr.ip, sizeof expected, typed.c_str());
        accepted += valid ? 1 : 0;
    }
    CHECK(accepted > 1000);
}

TEST(Address, FormatsEveryPatternOfZerosAsTheCLibraryDoes)
{
    for (unsigned pattern = 0; pattern < 256; ++pattern) {
        rp_addr addr{.family = RP_IPV6, .port = 1};
        for (unsigned group = 0; group < 8; ++group)
            addr.ip[2 * group] = (pattern >> group & 1) != 0 ? 0xa : 0;
        char expected[INET6_ADDRSTRLEN];
        inet_ntop(AF_INET6, addr.ip, expected, sizeof expected);
        if (std::string_view{expected}.find('.') == std::string_view::npos) // its old form for ::a.b.c.d
            CHECK_EQUAL("[" + std::string{expected} + "]:1", formatted(addr));
    }
}

TEST(Address, LinkLocalNeedsAZone)
{
    const rp_addr bare = address("fe80::1");
    const rp_addr zoned = address("fe80::1%1");
    CHECK_STATUS(RP_E_NO_ZONE, rp::check_address(&bare));
    CHECK_OK(rp::check_address(&zoned));
}

TEST(Address, HostsCompareWithoutPorts)
{
    CHECK_EQUAL(0, rp::compare_hosts(address("10.0.0.1:1"), address("10.0.0.1:2")));
    CHECK(rp::compare_hosts(address("9.0.0.2"), address("10.0.0.1")) < 0);
    CHECK(rp::compare_hosts(address("fe80::1%2"), address("fe80::1%1")) > 0);
    CHECK(rp::compare_hosts(address("0.0.0.0"), address("::")) != 0);
}

TEST(Address, NullIsRefused)
{
    char text[RP_ADDR_TEXT_BYTES];
    CHECK_STATUS(RP_E_INVALID, rp_addr_parse("127.0.0.1", 0, nullptr));
    STRCMP_EQUAL("none", rp_addr_format(nullptr, text));
}

TEST_GROUP(Status){};

TEST(Status, EachHasWordsOfItsOwn)
{
    std::set<std::string> seen{"unknown", "unknown status"};
    for (int code = RP_OK; code <= RP_E_NO_CPU; ++code) {
        CHECK(seen.insert(std::string{"name "} + rp_status_name(static_cast<rp_status>(code))).second);
        CHECK(seen.insert(rp_status_message(static_cast<rp_status>(code))).second);
    }
}
