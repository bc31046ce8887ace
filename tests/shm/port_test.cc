// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Who may have which port, on the default fabric and on a named one.
#include "soft/shm/port.h"

#include <filesystem>

#include "tests/support/test_loop.h"

namespace rp::test {
namespace {

using shm::PortSpace;

void check_ports(const shm::Fabric& fabric)
{
    struct Pairing {
        const char *first, *second;
        bool is_ipv6_only;
        int expected;
    };
    constexpr Pairing pairings[] = {
        {"127.0.0.1", "127.0.0.1", false, EADDRINUSE},
        {"127.0.0.1", "127.0.0.2", false, 0},
        {"127.0.0.1", "0.0.0.0", false, EADDRINUSE},
        {"127.0.0.1", "::", false, EADDRINUSE},
        {"127.0.0.1", "::", true, 0},
        {"0.0.0.0", "::", false, EADDRINUSE},
        {"0.0.0.0", "::", true, 0},
        {"0.0.0.0", "::1", false, 0},
        {"::1", "::", true, EADDRINUSE},
    };
    const auto check = [&](const char* first, const char* second, bool is_ipv6_only, int expected) {
        shm::Port one, other, datagram;
        rp_addr taken = address(first), wanted = address(second);
        LONGS_EQUAL(0, one.bind(fabric, PortSpace::ib, taken, is_ipv6_only));
        wanted.port = taken.port;
        LONGS_EQUAL_TEXT(expected, other.bind(fabric, PortSpace::ib, wanted, is_ipv6_only), second);
        LONGS_EQUAL(0, datagram.bind(fabric, PortSpace::ipoib, wanted, is_ipv6_only));
        one.close();
        other.close();
        LONGS_EQUAL(0, other.bind(fabric, PortSpace::ib, wanted, is_ipv6_only));
    };
    for (const Pairing& pairing : pairings) {
        check(pairing.first, pairing.second, pairing.is_ipv6_only, pairing.expected);
        check(pairing.second, pairing.first, pairing.is_ipv6_only, pairing.expected);
    }
    rp_addr foreign = address("192.0.2.77");
    LONGS_EQUAL(EADDRNOTAVAIL, shm::Port{}.bind(fabric, PortSpace::ib, foreign, false));
}

} // namespace

TEST_GROUP(port){};

TEST(port, OnTheDefaultFabric)
{
    shm::Fabric fabric;
    LONGS_EQUAL(0, fabric.open(nullptr, false));
    check_ports(fabric);
}

TEST(port, OnANamedFabric)
{
    std::string directory = std::filesystem::temp_directory_path() / "rdmaport-XXXXXX";
    shm::Fabric fabric;
    LONGS_EQUAL(0, fabric.open(mkdtemp(directory.data()), false));
    check_ports(fabric);
    CHECK(std::filesystem::remove(directory));
}

} // namespace rp::test
