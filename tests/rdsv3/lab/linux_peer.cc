// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The Linux side of the lab's RDS scenarios: a PF_RDS program that drives the agent and judges its answers.
// It uses nothing of rdmaport. The scenario bounds its time.
#include "tests/rdsv3/lab/linux_socket.h"
#include "tests/rdsv3/lab/orders.h"

#include <cstdio>
#include <cstring>
#include <list>
#include <map>
#include <stdexcept>

using namespace rds_lab;

#define EXPECT(condition)                                                                                              \
    ((condition) ? (void)0 : throw std::runtime_error{"line " + std::to_string(__LINE__) + ": " #condition})

namespace {

Data pattern(size_t bytes, uint64_t seed)
{
    Data data(bytes);
    fill(data.data(), bytes, seed);
    return data;
}

Data numbered(uint64_t number, size_t bytes)
{
    Data data = pattern(bytes, number);
    std::memcpy(data.data(), &number, sizeof number);
    return data;
}

uint64_t address_of(const void* pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

// Linux maps at most 256 pages, so the largest region leaves room for its misalignment.
constexpr size_t rdma_sizes[] = {1, 5000, max_bytes - 8192};

class Driver {
public:
    Driver(const std::string& local, const std::string& remote) : local_{local}, remote_{remote}, socket_{local, remote}
    {
    }

    void ping()
    {
        socket_.send(0, {});
        const Arrival pong = socket_.receive();
        EXPECT(pong.port == 0 && pong.data.empty());
        ask({Kind::ping});
        ask({Kind::count_connects});
    }

    // What `rdmaport ping rds` expects of a server. It runs until it is stopped.
    void serve_echo()
    {
        LinuxSocket server{local_, remote_, 4000};
        std::puts("echoing");
        std::fflush(stdout);
        for (;;) {
            const Arrival request = server.receive();
            server.send(request.port, request.data);
        }
    }

    void sizes()
    {
        for (const size_t bytes : {0, 1, 4095, 4096, 4097, 8192, 65537, (1 << 20) - 1, 1 << 20})
            echo(bytes);
    }

    void ports()
    {
        std::list<LinuxSocket> sockets;
        for (uint16_t port = first_echo_port; port < first_echo_port + echo_ports; ++port)
            sockets.emplace_back(local_, remote_).send(port, pattern(100, port));
        uint16_t port = first_echo_port;
        for (const LinuxSocket& each : sockets) {
            const Arrival back = each.receive();
            EXPECT(back.port == port && back.data == pattern(100, port));
            ++port;
        }
    }

    // Linux reads and writes the agent's memory.
    void linux_rdma()
    {
        for (const size_t bytes : rdma_sizes) {
            Data local(bytes);
            ask({Kind::offer_read, 0, bytes, 0, bytes});
            move(cookie_, local, RDS_RDMA_FENCE);
            answer(Kind::offer_read);
            EXPECT(local == pattern(bytes, bytes));

            local = pattern(bytes, bytes + 1);
            ask({Kind::offer_write, 0, 0, 0, bytes});
            move(cookie_, local, RDS_RDMA_READWRITE);
            EXPECT(answer(Kind::offer_write) == hash(local.data(), bytes));
        }
    }

    // The agent reads and writes ours.
    void agent_rdma()
    {
        constexpr size_t offset = 100;
        for (const size_t bytes : rdma_sizes) {
            Data memory = pattern(offset + bytes, 7);
            const uint64_t read_cookie = offer(memory, {Kind::read, 0, 0, offset, bytes});
            EXPECT(answer(Kind::read) == hash(&memory[offset], bytes));
            EXPECT(!socket_.free_region(read_cookie));

            const uint64_t write_cookie = offer(memory, {Kind::write, 0, 8, offset, bytes});
            EXPECT(Data(memory.begin() + offset, memory.end()) == pattern(bytes, 8));
            EXPECT(Data(memory.begin(), memory.begin() + offset) == pattern(offset, 7));
            answer(Kind::write);
            EXPECT(!socket_.free_region(write_cookie));
        }
    }

    // Linux never sends two extensions in one header, but it understands them.
    void both_extensions()
    {
        Data written(5000);
        Data read(5000);
        const uint64_t used = offer(written, {Kind::write_and_offer, 0, 9, 0, written.size()});
        const uint64_t offered = cookie_;
        answer(Kind::write_and_offer);
        move(offered, read, RDS_RDMA_FENCE);
        answer(Kind::write_and_offer);
        EXPECT(written == pattern(5000, 9) && read == written && !socket_.free_region(used));
    }

    void agent_congested()
    {
        socket_.set_option(SOL_RDS, RDS_CONG_MONITOR, 1);
        uint64_t sent = 0;
        // The echo shows that other ports still flow, and gives the congestion map time to arrive.
        for (; socket_.try_send(sink_port, numbered(sent, 1000)); ++sent) {
            EXPECT(sent < 100);
            echo(10);
        }
        echo(10);
        EXPECT(sent > 10 && ask({Kind::drain}) == sent);
        EXPECT(uncongested_ports_ == uint64_t{1} << sink_port % 64);
        EXPECT(socket_.try_send(sink_port, numbered(0, 1000)) && ask({Kind::drain}) == 1);
        socket_.set_option(SOL_RDS, RDS_CONG_MONITOR, 0);
    }

    // The datagrams are queued before the agent's congestion map can come.
    void agent_overflowed()
    {
        constexpr uint64_t count = 3;
        std::vector<Data> burst;
        for (uint64_t number = 0; number < count; ++number)
            burst.push_back(numbered(number, max_bytes));
        LinuxSocket sender{local_, remote_};
        for (const Data& datagram : burst)
            sender.send(slow_port, datagram);
        for (const Data& datagram : burst)
            EXPECT(sender.receive().data == datagram);
        EXPECT(ask({Kind::count_overflows}) != 0);
    }

    void linux_congested()
    {
        const LinuxSocket deaf{local_, remote_};
        deaf.set_option(SOL_SOCKET, SO_RCVBUF, 20000);
        const uint64_t sent = ask({Kind::flood, 0, deaf.port()});
        EXPECT(sent > 10 && sent < 100);
        echo(10);
        for (uint64_t number = 0; number < sent; ++number)
            EXPECT(std::memcmp(deaf.receive().data.data(), &number, sizeof number) == 0);
        EXPECT(answer(Kind::flood) == uint64_t{1} << deaf.port() % 64);
    }

    void resets()
    {
        for (int round = 0; round < 3; ++round)
            stream_until_reconnected(true);
    }

    // The scenario takes the link down meanwhile.
    void outage() { stream_until_reconnected(false); }

    void quit() { ask({Kind::quit}); }

private:
    void echo(size_t bytes)
    {
        const Data data = pattern(bytes, bytes);
        socket_.send(first_echo_port, data);
        const Arrival back = next_datagram();
        EXPECT(back.port == first_echo_port && back.data == data);
    }

    void stream_until_reconnected(bool should_reset)
    {
        constexpr uint64_t burst = 20;
        const auto nth = [](uint64_t number) { return numbered(number, number % 4 == 0 ? 9000 : 8); };
        LinuxSocket stream{local_, remote_};
        const uint64_t connects = ask({Kind::count_connects});
        uint64_t sent = 0;
        uint64_t received = 0;
        std::puts("streaming");
        std::fflush(stdout);
        for (int bursts_left = 3; bursts_left != 0;) {
            while (sent < received + 2 * burst)
                stream.send(first_echo_port, nth(sent++));
            if (should_reset && received == burst)
                ask({Kind::reset});
            for (const uint64_t end = received + burst; received < end; ++received)
                EXPECT(stream.receive().data == nth(received));
            bursts_left -= ask({Kind::count_connects}) != connects ? 1 : 0;
        }
        for (; received < sent; ++received)
            EXPECT(stream.receive().data == nth(received));
        std::printf("%ju echoes, each once and in order\n", uintmax_t{received});
    }

    void send(const Order& order)
    {
        socket_.send(order_port, {reinterpret_cast<const uint8_t*>(&order), sizeof order});
    }

    Arrival next_datagram()
    {
        while (true) {
            Arrival arrival = socket_.receive();
            uncongested_ports_ |= arrival.uncongested_ports;
            if (arrival.uncongested_ports == 0)
                return arrival;
        }
    }

    uint64_t answer(Kind kind)
    {
        const Arrival arrival = next_datagram();
        Order reply{};
        EXPECT(arrival.port == order_port && arrival.data.size() == sizeof reply);
        std::memcpy(&reply, arrival.data.data(), sizeof reply);
        if (reply.status != 0)
            throw std::runtime_error{"the agent reports status " + std::to_string(reply.status)};
        EXPECT(reply.kind == kind);
        cookie_ = arrival.cookie;
        return reply.value;
    }

    uint64_t ask(const Order& order)
    {
        send(order);
        return answer(order.kind);
    }

    uint64_t offer(Data& memory, const Order& order)
    {
        uint64_t cookie = 0;
        const rds_get_mr_args region{
            {address_of(memory.data()), memory.size()}, address_of(&cookie), RDS_RDMA_USE_ONCE | RDS_RDMA_READWRITE};
        socket_.attach(RDS_CMSG_RDMA_MAP, region);
        ask(order);
        EXPECT(cookie != 0);
        return cookie;
    }

    // From a socket of its own, so that the notification cannot be mistaken for an answer.
    void move(uint64_t cookie, Data& local, uint64_t flags)
    {
        EXPECT(cookie != 0);
        LinuxSocket mover{local_, remote_};
        const rds_iovec part{address_of(local.data()), local.size()};
        mover.attach(RDS_CMSG_RDMA_ARGS,
                     rds_rdma_args{cookie, {0, local.size()}, address_of(&part), 1, flags | RDS_RDMA_NOTIFY_ME, 42});
        const Order used{Kind::used};
        mover.send(order_port, {reinterpret_cast<const uint8_t*>(&used), sizeof used});
        const rds_rdma_notify notice = mover.receive().rdma_status.value_or(rds_rdma_notify{});
        EXPECT(notice.user_token == 42 && notice.status == RDS_RDMA_SUCCESS);
    }

    std::string local_;
    std::string remote_;
    LinuxSocket socket_;
    uint64_t cookie_ = 0; // of the latest answer
    uint64_t uncongested_ports_ = 0;
};

} // namespace

int main(int argc, char** argv)
try {
    const std::map<std::string, void (Driver::*)()> steps{{"ping", &Driver::ping},
                                                          {"serve-echo", &Driver::serve_echo},
                                                          {"sizes", &Driver::sizes},
                                                          {"ports", &Driver::ports},
                                                          {"linux-rdma", &Driver::linux_rdma},
                                                          {"agent-rdma", &Driver::agent_rdma},
                                                          {"both-extensions", &Driver::both_extensions},
                                                          {"agent-congested", &Driver::agent_congested},
                                                          {"agent-overflowed", &Driver::agent_overflowed},
                                                          {"linux-congested", &Driver::linux_congested},
                                                          {"resets", &Driver::resets},
                                                          {"outage", &Driver::outage},
                                                          {"quit", &Driver::quit}};
    if (argc < 4)
        throw std::runtime_error{"usage: rds-linux-peer LOCAL REMOTE STEP..."};
    Driver driver{argv[1], argv[2]};
    for (int index = 3; index < argc; ++index)
        (driver.*steps.at(argv[index]))();
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "rds-linux-peer: %s\n", error.what());
    return 1;
}
