// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Nodes and sockets for tests, on the public API. Include it last, as test_loop.h.
#pragma once

#include "rdmaport/rds.h"

#include <cstring>
#include <list>
#include <optional>
#include <string>
#include <utility>

#include "tests/support/loop_log.h"
#include "tests/support/test_loop.h"

namespace rp::test {

using Payload = std::vector<uint8_t>;

inline Payload text(std::string_view words)
{
    return {words.begin(), words.end()};
}

inline std::string name_of(const rp_addr& addr)
{
    char buffer[RP_ADDR_TEXT_BYTES];
    return rp_addr_format(&addr, buffer);
}

struct Received : rp_rds_datagram {
    Payload data;
};

struct TestNode {
    rp_rds_node* handle = nullptr;
    rp_addr addr{};
    std::vector<rp_rds_peer_info> reports;
    std::function<void(const rp_rds_peer_info&)> on_report;

    std::vector<rp_rds_peer_info> peers() const
    {
        std::vector<rp_rds_peer_info> all;
        rp_rds_peer_info info{.size = sizeof info};
        while (rp_rds_peer_next(handle, all.empty() ? nullptr : &info, &info) == RP_OK)
            all.push_back(info);
        return all;
    }

    rp_rds_peer_info only_peer() const
    {
        const auto all = peers();
        UNSIGNED_LONGS_EQUAL(1, all.size());
        return all[0];
    }

    void destroy() { rp_rds_node_destroy(std::exchange(handle, nullptr)); }
};

struct TestSocket {
    rp_rds_socket* handle = nullptr;
    rp_addr node{};
    uint32_t port = 0;
    uint32_t events = 0; // all so far
    uint64_t uncongested_ports = 0;
    std::function<void(uint32_t)> on_event;

    rp_rds_message message(const Payload& data) const
    {
        return {.size = sizeof(rp_rds_message), .port = port, .node = node, .data = data.data(), .bytes = data.size()};
    }

    rp_status send(const TestSocket& to, const Payload& data) const
    {
        const rp_rds_message addressed = to.message(data);
        return rp_rds_send(handle, &addressed);
    }

    std::optional<Received> take(size_t capacity = RP_RDS_MAX_BYTES, uint32_t flags = 0) const
    {
        static Payload buffer(RP_RDS_MAX_BYTES);
        Received received{{.size = sizeof(rp_rds_datagram)}};
        const rp_status status = rp_rds_receive(handle, buffer.data(), capacity, flags, &received);
        if (status == RP_E_AGAIN)
            return {};
        CHECK_OK(status);
        received.data.assign(buffer.data(), buffer.data() + received.bytes);
        return received;
    }

    rp_rds_socket_info info() const
    {
        rp_rds_socket_info answer{.size = sizeof answer};
        CHECK_OK(rp_rds_query(handle, &answer));
        return answer;
    }

    void close() { rp_rds_close(std::exchange(handle, nullptr)); }
};

// A destination that is not one of the test's sockets.
inline TestSocket port_at(const rp_addr& node, uint32_t port)
{
    return {.node = node, .port = port};
}

// What rp_rds_done said.
struct Outcome {
    int calls = 0;
    rp_status status = RP_OK;

    static void record(void* context, rp_status result)
    {
        auto& outcome = *static_cast<Outcome*>(context);
        ++outcome.calls;
        outcome.status = result;
    }
};

struct RdsTest : Utest {
    TestLoop loop;
    LoopLog log{loop};
    std::list<TestNode> nodes;
    std::list<TestSocket> sockets;
    bool expects_loss = false; // one that no close has logged

    void teardown() override
    {
        for (TestNode& each : nodes)
            each.destroy();
        const bool has_lost = expects_loss || log.count("may not have arrived") != 0;
        CHECK_STATUS(has_lost ? RP_E_UNDELIVERED : RP_OK, rp_loop_destroy(loop));
    }

    // On 127.0.0.1, unless the options say otherwise.
    TestNode& node(rp_rds_node_options options = {})
    {
        TestNode& made = nodes.emplace_back();
        options.size = sizeof options;
        options.local = options.local.family != 0 ? options.local : address("127.0.0.1");
        options.context = &made;
        options.handler = [](void* context, const rp_rds_peer_info* peer) {
            auto& self = *static_cast<TestNode*>(context);
            self.reports.push_back(*peer);
            if (self.on_report)
                self.on_report(*peer);
        };
        CHECK_OK(rp_rds_node_create(loop, &options, &made.handle));
        rp_rds_node_info info{.size = sizeof info};
        CHECK_OK(rp_rds_node_query(made.handle, &info));
        made.addr = info.local;
        return made;
    }

    TestSocket& open(TestNode& owner, rp_rds_socket_options options = {})
    {
        TestSocket& made = sockets.emplace_back();
        options.size = sizeof options;
        options.context = &made;
        options.handler = [](void* context, const rp_rds_event* event) {
            auto& self = *static_cast<TestSocket*>(context);
            self.events |= event->flags;
            self.uncongested_ports |= event->uncongested_ports;
            if (self.on_event)
                self.on_event(event->flags);
        };
        CHECK_OK(rp_rds_open(owner.handle, &options, &made.handle));
        made.node = owner.addr;
        made.port = made.info().port;
        return made;
    }

    // An address at which nothing listens, for now.
    rp_addr vacant_address()
    {
        TestNode& gone = node();
        gone.destroy();
        settle();
        return gone.addr;
    }

    // Lets what has been closed go away.
    void settle() { loop.run_for(10 * RP_MILLISECOND); }

    Received receive(const TestSocket& socket)
    {
        std::optional<Received> received;
        loop.run_until([&] { return (received = socket.take()).has_value(); });
        return received.value_or(Received{});
    }

    void expect(const TestSocket& socket, const Payload& data) { CHECK(receive(socket).data == data); }

    void exchange(const TestSocket& from, const TestSocket& to, const Payload& data = text("hello"))
    {
        CHECK_OK(from.send(to, data));
        expect(to, data);
    }

    void drain(const TestSocket& socket)
    {
        loop.run_until([&] { return socket.info().send_queued_bytes == 0; });
    }

    void expect(const Outcome& outcome, rp_status status)
    {
        loop.run_until([&] { return outcome.calls != 0; });
        LONGS_EQUAL(1, outcome.calls);
        CHECK_STATUS(status, outcome.status);
    }
};

// Numbered datagrams from one socket to another, as fast as they are taken. Their sizes go round `sizes`.
struct Stream {
    const TestSocket& from;
    const TestSocket& to;
    uint32_t total;
    std::vector<uint32_t> sizes{4};
    uint32_t sent = 0;
    uint32_t received = 0;

    Payload numbered(uint32_t number) const
    {
        Payload data(sizes[number % sizes.size()], static_cast<uint8_t>(number));
        std::memcpy(data.data(), &number, sizeof number);
        return data;
    }

    // Returns why it stopped.
    rp_status fill(uint32_t burst = UINT32_MAX)
    {
        for (; sent < total && burst != 0; ++sent, --burst) {
            if (const rp_status status = from.send(to, numbered(sent)); status != RP_OK) {
                CHECK(status == RP_E_AGAIN || status == RP_E_CONGESTED);
                return status;
            }
        }
        return RP_OK;
    }

    void check()
    {
        while (const auto datagram = to.take())
            CHECK_TEXT(datagram->data == numbered(received++), "a datagram was lost, doubled, moved or changed");
    }

    bool step(uint32_t burst = UINT32_MAX)
    {
        check();
        fill(burst);
        return received == total;
    }
};

} // namespace rp::test
