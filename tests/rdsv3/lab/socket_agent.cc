// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The agent as a PF_RDS program, so that linux_peer.cc can have either system's sockets at both ends.
// It obeys the orders that the socket API can express, and uses nothing of rdmaport.
#include "tests/rdsv3/lab/linux_socket.h"
#include "tests/rdsv3/lab/orders.h"

#include <poll.h>

#include <cstdio>
#include <cstring>
#include <deque>
#include <stdexcept>

using namespace rds_lab;

namespace {

class SocketAgent {
public:
    SocketAgent(const std::string& local, const std::string& remote)
        : orders_{local, remote, order_port}, sink_{local, remote, sink_port}, pinger_{local, remote}
    {
        sink_.set_option(SOL_SOCKET, SO_RCVBUF, 20000);
        orders_.set_option(SOL_RDS, RDS_CONG_MONITOR, 1);
        for (uint16_t port = first_echo_port; port < first_echo_port + echo_ports; ++port)
            watched_.push_back({echoes_.emplace_back(local, remote, port).descriptor(), POLLIN});
        watched_.push_back({orders_.descriptor(), POLLIN});
    }

    // A stock socket also polls as readable when any congestion map changes.
    void run()
    {
        while (order_.kind != Kind::quit && poll(watched_.data(), watched_.size(), -1) > 0) {
            for (size_t index = 0; index < echoes_.size(); ++index) {
                if (const auto request = watched_[index].revents != 0 ? echoes_[index].try_receive() : std::nullopt)
                    echoes_[index].send(request->port, request->data);
            }
            if (const auto arrival = orders_.try_receive())
                take(*arrival);
        }
        ping(); // the last answer has then arrived
    }

private:
    void take(const Arrival& arrival)
    {
        if (arrival.uncongested_ports != 0)
            return answer(arrival.uncongested_ports);
        if (arrival.rdma_status)
            return answer(hash(memory(), order_.bytes), static_cast<uint32_t>(arrival.rdma_status->status));
        Order order{};
        if (arrival.data.size() != sizeof order)
            throw std::runtime_error{"not an order"};
        std::memcpy(&order, arrival.data.data(), sizeof order);
        if (order.kind == Kind::used)
            return answer(hash(memory(), order_.bytes));
        order_ = order;
        asker_port_ = arrival.port;
        fill(memory(), std::min<uint64_t>(order.bytes, max_bytes), order.value);
        answer(obey(arrival.cookie));
    }

    uint64_t obey(uint64_t cookie)
    {
        range_ = {reinterpret_cast<uintptr_t>(memory()), order_.bytes};
        switch (order_.kind) {
        case Kind::ping:
            ping();
            return 0;
        case Kind::offer_read:
        case Kind::offer_write:
            orders_.attach(RDS_CMSG_RDMA_MAP, rds_get_mr_args{range_, 0, RDS_RDMA_USE_ONCE | RDS_RDMA_READWRITE});
            return 0;
        case Kind::read:
        case Kind::write: {
            const uint64_t flags = order_.kind == Kind::read ? RDS_RDMA_FENCE : RDS_RDMA_READWRITE;
            orders_.attach(RDS_CMSG_RDMA_ARGS, rds_rdma_args{cookie,
                                                             {order_.offset, order_.bytes},
                                                             reinterpret_cast<uintptr_t>(&range_),
                                                             1,
                                                             flags | RDS_RDMA_NOTIFY_ME});
            return 0;
        }
        case Kind::drain:
            return drain();
        case Kind::flood:
            return flood();
        case Kind::count_connects: // a socket cannot see them
        case Kind::quit:
            return 0;
        default:
            throw std::runtime_error{"an order that a socket cannot obey"};
        }
    }

    void ping()
    {
        pinger_.send(0, {});
        if (pinger_.receive().port != 0)
            throw std::runtime_error{"not the answer to a ping"};
    }

    uint64_t drain()
    {
        uint64_t in_order = 0;
        while (const auto arrival = sink_.try_receive())
            in_order += std::memcmp(arrival->data.data(), &in_order, sizeof in_order) == 0 ? 1 : 0;
        return in_order;
    }

    // Each ping gives the congestion map time to arrive.
    uint64_t flood()
    {
        Data data(1000);
        for (uint64_t sent = 0;; ++sent) {
            std::memcpy(data.data(), &sent, sizeof sent);
            if (!orders_.try_send(static_cast<uint16_t>(order_.value), data))
                return sent;
            ping();
        }
    }

    void answer(uint64_t value, uint32_t status = 0)
    {
        const Order reply{.kind = order_.kind, .status = status, .value = value};
        orders_.send(asker_port_, {reinterpret_cast<const uint8_t*>(&reply), sizeof reply});
    }

    uint8_t* memory() { return exposed_.data() + 1234; }

    LinuxSocket orders_;
    LinuxSocket sink_;
    LinuxSocket pinger_;
    std::deque<LinuxSocket> echoes_;
    std::vector<pollfd> watched_;
    Data exposed_ = Data(2 * max_bytes);
    rds_iovec range_{};
    Order order_{};
    uint16_t asker_port_ = 0;
};

} // namespace

int main(int argc, char** argv)
try {
    if (argc != 3)
        throw std::runtime_error{"usage: rds-socket-agent LOCAL REMOTE"};
    SocketAgent agent{argv[1], argv[2]};
    std::puts("listening");
    std::fflush(stdout);
    agent.run();
    return 0;
} catch (const std::exception& error) {
    std::fprintf(stderr, "rds-socket-agent: %s\n", error.what());
    return 1;
}
