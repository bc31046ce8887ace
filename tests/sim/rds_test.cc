// SPDX-License-Identifier: MIT OR GPL-2.0-only
// RDS with peers that are slow or dead, under default options and on the simulator's clock.
#include "rdmaport/rds.h"

#include <vector>

#include "tests/sim/pair.h"

using namespace rp::test;

namespace {

// The echo server of docs/using/rds.md, and clients that each have a node of their own.
struct RdsEcho : Pair {
    static constexpr uint32_t port = 4000;

    struct Client {
        rp_rds_node* node = nullptr;
        rp_rds_socket* socket = nullptr;
    };

    explicit RdsEcho(const char* profile = "qedr-roce", rp_rds_node_options where = {}) : Pair{profile}
    {
        where.size = sizeof where;
        where.local = server_addr;
        const rp_rds_socket_options options{.size = sizeof options, .port = port, .handler = echo, .context = this};
        CHECK_OK(rp_rds_node_create(server.loop, &where, &node));
        CHECK_OK(rp_rds_open(node, &options, &socket));
    }

    static void echo(void* context, const rp_rds_event* event)
    {
        auto& self = *static_cast<RdsEcho*>(context);
        self.events |= event->flags;
        rp_rds_datagram in{.size = sizeof in};
        while (self.is_serving &&
               rp_rds_receive(event->socket, self.data.data(), self.data.size(), RP_RDS_PEEK, &in) == RP_OK) {
            const rp_rds_message out{.size = sizeof out,
                                     .port = in.port,
                                     .node = in.node,
                                     .local = in.local,
                                     .data = self.data.data(),
                                     .bytes = std::max(in.bytes, self.reply_bytes)};
            if (rp_rds_send(event->socket, &out) != RP_OK || rp_rds_receive(event->socket, nullptr, 0, 0, &in) != RP_OK)
                return;
        }
    }

    void start_serving()
    {
        is_serving = true;
        const rp_rds_event first{.socket = socket};
        echo(this, &first);
    }

    static rp_rds_socket_info query(const rp_rds_socket* which)
    {
        rp_rds_socket_info info{.size = sizeof info};
        CHECK_OK(rp_rds_query(which, &info));
        return info;
    }

    rp_rds_peer_info first_peer() const
    {
        rp_rds_peer_info info{.size = sizeof info};
        CHECK_OK(rp_rds_peer_next(node, nullptr, &info));
        return info;
    }

    // Returns once the server has the datagrams.
    Client call(const Side& side, uint32_t count, uint32_t bytes)
    {
        const Client made = start_call(side, count, bytes);
        run_until([&] { return query(made.socket).send_queued_bytes == 0; });
        return made;
    }

    Client start_call(const Side& side, uint32_t count, uint32_t bytes)
    {
        const auto cm_port = static_cast<uint16_t>(100 + clients.size());
        const rp_rds_node_options where{.size = sizeof where, .local = rp_sim_address(side.host, 0, RP_IPV4, cm_port)};
        const rp_rds_socket_options options{.size = sizeof options, .send_bytes = 32 << 20, .receive_bytes = 32 << 20};
        const rp_rds_message message{
            .size = sizeof message, .port = port, .node = server_addr, .data = data.data(), .bytes = bytes};
        Client& made = clients.emplace_back();
        CHECK_OK(rp_rds_node_create(side.loop, &where, &made.node));
        CHECK_OK(rp_rds_open(made.node, &options, &made.socket));
        while (count-- != 0)
            CHECK_OK(rp_rds_send(made.socket, &message));
        return made;
    }

    void call_and_leave(uint32_t count, uint32_t bytes)
    {
        is_serving = false;
        call(client, count, bytes);
        rp_rds_node_destroy(std::exchange(clients.back().node, nullptr));
        run_for(100 * RP_MILLISECOND);
        start_serving();
    }

    void expect_service_within(uint64_t duration_ns)
    {
        // On the server's host, which is never the one that is down.
        const Client next = call(server, 1, 10);
        for (uint64_t waited = 0; query(next.socket).receive_queued_bytes == 0; waited += RP_SECOND) {
            CHECK_TEXT(waited < duration_ns, "the next client is not served");
            run_for(RP_SECOND);
        }
    }

    void end()
    {
        rp_rds_node_destroy(node);
        for (const Client& each : clients)
            rp_rds_node_destroy(each.node);
        finish();
    }

    const rp_addr server_addr = rp_sim_address(server.host, 0, RP_IPV4, RP_RDS_CM_PORT);
    std::vector<uint8_t> data = std::vector<uint8_t>(RP_RDS_MAX_BYTES);
    rp_rds_node* node = nullptr;
    rp_rds_socket* socket = nullptr;
    std::vector<Client> clients;
    uint32_t reply_bytes = 0; // at least
    uint32_t events = 0;
    bool is_serving = false;
};

} // namespace

TEST_GROUP(rds_on_sim){};

TEST(rds_on_sim, DepartedClientsHoldUpNobodyAndTheirEchoesAreReportedLost)
{
    RdsEcho echo;
    for (int count = 0; count < 5; ++count)
        echo.call_and_leave(1, RP_RDS_MAX_BYTES);
    echo.expect_service_within(2 * RP_SECOND);
    echo.run_for(45 * RP_SECOND);
    UNSIGNED_LONGS_EQUAL(0, echo.query(echo.socket).abandoned);
    echo.run_for(20 * RP_SECOND);
    UNSIGNED_LONGS_EQUAL(5, echo.query(echo.socket).abandoned);
    UNSIGNED_LONGS_EQUAL(0, echo.query(echo.socket).send_queued_bytes);
    CHECK((echo.events & RP_RDS_ABANDONED) != 0);
    STRCMP_CONTAINS("raise give_up_ns", echo.trace.c_str());
    echo.end();
}

TEST(rds_on_sim, DepartedClientWithSeveralBufferfulsHoldsUpNobody)
{
    RdsEcho echo;
    echo.call_and_leave(13, RP_RDS_MAX_BYTES);
    echo.expect_service_within(2 * RP_SECOND);
    UNSIGNED_LONGS_EQUAL(0, echo.query(echo.socket).abandoned);
    echo.end();
}

TEST(rds_on_sim, DepartedClientsGiveWayWhenTheyFillTheSendBuffer)
{
    for (const auto& [clients, requests] : {std::pair{45, 1}, {1, 100}}) {
        RdsEcho echo;
        echo.reply_bytes = RP_RDS_MAX_BYTES;
        for (int count = 0; count < clients; ++count)
            echo.call_and_leave(requests, 1);
        echo.run_for(RP_SECOND);
        if (clients == 1) // nobody waits behind it yet
            UNSIGNED_LONGS_EQUAL(0, echo.query(echo.socket).abandoned);
        echo.expect_service_within(2 * RP_SECOND);
        CHECK(echo.query(echo.socket).abandoned >= 9 && (echo.events & RP_RDS_ABANDONED) != 0);
        CHECK(echo.query(echo.socket).send_queued_bytes <= 38 << 20);
        STRCMP_CONTAINS("others need the room", echo.trace.c_str());
        echo.end();
    }
}

TEST(rds_on_sim, DepartedClientsGiveWayWhenTheyFillMaxPeers)
{
    RdsEcho echo{"qedr-roce", {.max_peers = 3}};
    for (int count = 0; count < 3; ++count)
        echo.call_and_leave(1, 10);
    echo.run_for(RP_SECOND);
    const uint64_t began = rp_now_ns(echo.server.loop);
    echo.expect_service_within(2 * RP_SECOND);
    CHECK(rp_now_ns(echo.server.loop) - began < 3 * RP_SECOND);
    UNSIGNED_LONGS_EQUAL(1, echo.query(echo.socket).abandoned);
    STRCMP_CONTAINS("needs its place", echo.trace.c_str());
    echo.end();
}

TEST(rds_on_sim, NothingGivesWayIfTheNodeNeverGivesUp)
{
    RdsEcho echo{"qedr-roce", {.give_up_ns = RP_FOREVER}};
    echo.reply_bytes = RP_RDS_MAX_BYTES;
    echo.call_and_leave(40, 1);
    echo.call(echo.server, 1, 10);
    echo.run_for(100 * RP_SECOND);
    UNSIGNED_LONGS_EQUAL(0, echo.query(echo.socket).abandoned);
    echo.end();
}

TEST(rds_on_sim, PauseOfOurOwnDoesNotCountAgainstThePeer)
{
    RdsEcho echo;
    const RdsEcho::Client paused = echo.start_call(echo.client, 1, 10);
    rp_rds_peer_info peer{.size = sizeof peer};
    echo.run_until([&] { return rp_rds_peer_next(paused.node, nullptr, &peer) == RP_OK && peer.state != RP_RDS_DOWN; });
    LONGS_EQUAL(RP_RDS_CONNECTING, peer.state);
    CHECK_OK(rp_sim_inject(echo.client.host, RP_SIM_FREEZE, 0, 200 * RP_SECOND));
    echo.run_for(220 * RP_SECOND);
    UNSIGNED_LONGS_EQUAL(0, echo.query(paused.socket).abandoned);
    UNSIGNED_LONGS_EQUAL(10 + RP_RDS_OVERHEAD_BYTES, echo.query(echo.socket).receive_queued_bytes);
    echo.end();
}

TEST(rds_on_sim, PeerThatIsFrozenBeforeTheFirstHandshakeHasGiveUpTime)
{
    for (const uint64_t seconds : {50, 100}) {
        RdsEcho echo{"siw"};
        CHECK_OK(rp_sim_inject(echo.server.host, RP_SIM_FREEZE, 0, seconds * RP_SECOND));
        const RdsEcho::Client caller = echo.start_call(echo.client, 1, 10);
        echo.run_for(120 * RP_SECOND);
        const bool has_arrived = echo.query(echo.socket).receive_queued_bytes != 0;
        CHECK_EQUAL(seconds < 60, has_arrived);
        UNSIGNED_LONGS_EQUAL(has_arrived ? 0 : 1, echo.query(caller.socket).abandoned);
        echo.end();
    }
}

TEST(rds_on_sim, FrozenClientHoldsUpNobodyAndIsNotDropped)
{
    for (const char* profile : {"qedr-roce", "siw"}) {
        RdsEcho echo{profile};
        const RdsEcho::Client frozen = echo.call(echo.client, 6, RP_RDS_MAX_BYTES);
        CHECK_OK(rp_sim_inject(echo.client.host, RP_SIM_FREEZE, 0, 200 * RP_SECOND));
        echo.start_serving();
        echo.expect_service_within(12 * RP_SECOND);
        echo.run_for(220 * RP_SECOND);
        UNSIGNED_LONGS_EQUAL(6 * (echo.data.size() + RP_RDS_OVERHEAD_BYTES),
                             echo.query(frozen.socket).receive_queued_bytes);
        rp_rds_peer_info peer{.size = sizeof peer};
        CHECK_OK(rp_rds_peer_next(frozen.node, nullptr, &peer));
        CHECK(peer.connects == 1 && peer.duplicates == 0);
        echo.end();
    }
}

TEST(rds_on_sim, IdlePeerWhoseHostDiesIsNoticed)
{
    RdsEcho echo;
    echo.call(echo.client, 1, 10);
    echo.run_for(300 * RP_SECOND);
    LONGS_EQUAL(RP_RDS_UP, echo.first_peer().state);
    CHECK_OK(rp_sim_inject(echo.client.host, RP_SIM_PARTITION, 0, RP_FOREVER));
    echo.run_for(90 * RP_SECOND);
    LONGS_EQUAL(RP_RDS_DOWN, echo.first_peer().state);
    echo.end();
}
