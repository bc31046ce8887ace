// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Which provider serves which address, and what each kind of wrong address is called.
#include <net/if.h>

#include "tests/verbs/ends.h"

using namespace rp::test;

namespace {

std::string provider_to_listen_on(TestLoop& loop, const rp_addr& local)
{
    End listener{loop};
    listener.listen(local);
    std::string provider = listener.info().provider;
    listener.close();
    return provider;
}

std::string provider_to_reach(TestLoop& loop, rp_addr peer)
{
    peer.port = 7174;
    End client{loop};
    client.resolve(loop, peer);
    std::string provider = client.info().provider;
    client.close();
    return provider;
}

rp_status failure_to_resolve(TestLoop& loop, const char* peer)
{
    const rp_addr addr = address(peer);
    End client{loop};
    CHECK_OK(rp_cm_resolve_addr(client.id, &addr, 0));
    client.await(loop, RP_CM_ADDR_ERROR);
    client.close();
    return client.status;
}

void connect_through(const rp_addr& local, const rp_addr& peer)
{
    TestLoop loop{open_loop()};
    End listener{loop};
    listener.listen(local);
    Connection connection{loop, listener, peer};
    MEMCMP_EQUAL(peer.ip, connection.server.info().local.ip, sizeof peer.ip);
    connection.close();
    listener.close();
    loop.finish();
}

} // namespace

TEST_GROUP(address){};

// The scenario gives 10.0.9.1 to an interface that has no RDMA device.
TEST(address, auto_takes_rdma_core_only_where_a_device_serves)
{
    TestLoop loop{open_loop("auto")};
    for (const rp_addr& served : {lab_address(), lab_address("LAB_ADDR6")}) {
        STRCMP_EQUAL("verbs", provider_to_listen_on(loop, served).c_str());
        STRCMP_EQUAL("verbs", provider_to_reach(loop, served).c_str());
    }
    for (const char* unserved : {"127.0.0.1", "::1", "10.0.9.1"}) {
        STRCMP_EQUAL("iwarp", provider_to_listen_on(loop, address(unserved)).c_str());
        STRCMP_EQUAL("iwarp", provider_to_reach(loop, address(unserved)).c_str());
    }
    STRCMP_EQUAL("verbs", provider_to_listen_on(loop, address("0.0.0.0")).c_str());
    loop.finish();
}

TEST(address, loopback_is_refused_with_advice)
{
    TestLoop loop{open_loop()};
    End listener{loop};
    const rp_addr loopback = address("127.0.0.1");
    CHECK_STATUS(RP_E_NO_DEVICE, rp_cm_bind(listener.id, &loopback));
    STRCMP_CONTAINS("loopback belongs to no RDMA device", explain(loop, RP_E_NO_DEVICE).c_str());
    CHECK_STATUS(RP_E_NO_DEVICE, failure_to_resolve(loop, "[::1]:7174"));
    listener.close();
    loop.finish();
}

TEST(address, each_wrong_address_has_its_own_status)
{
    TestLoop loop{open_loop()};
    End listener{loop};
    const rp_addr foreign = address("10.0.0.77");
    const rp_addr without_device = address("10.0.9.1");
    CHECK_STATUS(RP_E_ADDRESS_NOT_LOCAL, rp_cm_bind(listener.id, &foreign));
    CHECK_STATUS(RP_E_NO_DEVICE, rp_cm_bind(listener.id, &without_device));
    CHECK_STATUS(RP_E_NO_DEVICE, failure_to_resolve(loop, "10.0.9.1:7174"));
    CHECK_STATUS(RP_E_UNREACHABLE, failure_to_resolve(loop, "10.0.200.1:7174"));
    listener.close();
    loop.finish();
}

TEST(address, ipv6_connects)
{
    connect_through(lab_address("LAB_ADDR6"), lab_address("LAB_ADDR6"));
}

TEST(address, the_ipv6_wildcard_serves_ipv4)
{
    connect_through(address("::"), lab_address());
}

// The scenario adds fe80::1 to the device's interface.
TEST(address, link_local_connects_with_its_zone)
{
    rp_addr local = address("fe80::1");
    local.zone = if_nametoindex(lab("LAB_NETDEV").c_str());
    connect_through(local, local);
}
