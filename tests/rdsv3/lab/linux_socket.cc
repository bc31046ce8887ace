// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/rdsv3/lab/linux_socket.h"

#include "tests/rdsv3/lab/orders.h"

#include <netdb.h>
#include <poll.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

namespace rds_lab {

namespace {

template <class Result>
Result checked(Result result, const char* call)
{
    if (result < 0)
        throw std::system_error{errno, std::generic_category(), call};
    return result;
}

// The port is at the same place in both families.
struct Address {
    sockaddr_in6 storage{};
    socklen_t bytes = sizeof storage;

    Address() = default;
    Address(const std::string& host, uint16_t port)
    {
        const addrinfo hints{.ai_flags = AI_NUMERICHOST};
        addrinfo* found = nullptr;
        if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0)
            throw std::runtime_error{"not an address: " + host};
        bytes = found->ai_addrlen;
        std::memcpy(&storage, found->ai_addr, bytes);
        freeaddrinfo(found);
        storage.sin6_port = htons(port);
    }

    sockaddr* raw() { return reinterpret_cast<sockaddr*>(&storage); }
    uint16_t port() const { return ntohs(storage.sin6_port); }
};

} // namespace

LinuxSocket::LinuxSocket(const std::string& local, const std::string& remote, uint16_t port)
    : fd_{checked(socket(PF_RDS, SOCK_SEQPACKET, 0), "socket")}, remote_{remote}
{
    set_option(SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_IB);
    set_option(SOL_SOCKET, SO_SNDBUFFORCE, 2 * max_bytes);
    set_option(SOL_SOCKET, SO_RCVBUFFORCE, 2 * max_bytes);
    Address address{local, port};
    checked(bind(fd_, address.raw(), address.bytes), "bind");
}

LinuxSocket::~LinuxSocket()
{
    close(fd_);
}

uint16_t LinuxSocket::port() const
{
    Address address;
    checked(getsockname(fd_, address.raw(), &address.bytes), "getsockname");
    return address.port();
}

void LinuxSocket::set_option(int level, int name, int value) const
{
    checked(setsockopt(fd_, level, name, &value, sizeof value), "setsockopt");
}

bool LinuxSocket::free_region(uint64_t cookie) const
{
    const rds_free_mr_args arguments{.cookie = cookie};
    return setsockopt(fd_, SOL_RDS, RDS_FREE_MR, &arguments, sizeof arguments) == 0;
}

void LinuxSocket::attach_bytes(int type, const void* control, size_t bytes)
{
    const size_t at = controls_.size();
    const cmsghdr header{.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_RDS, .cmsg_type = type};
    controls_.resize(at + CMSG_SPACE(bytes));
    std::memcpy(&controls_[at], &header, sizeof header);
    std::memcpy(&controls_[at + CMSG_LEN(0)], control, bytes);
}

int LinuxSocket::transmit(uint16_t to_port, std::span<const uint8_t> data, int flags)
{
    Address address{remote_, to_port};
    iovec part{const_cast<uint8_t*>(data.data()), data.size()};
    const msghdr message{address.raw(), address.bytes, &part, 1, controls_.data(), controls_.size()};
    const auto result = static_cast<int>(sendmsg(fd_, &message, flags));
    controls_.clear();
    return result;
}

void LinuxSocket::send(uint16_t to_port, std::span<const uint8_t> data)
{
    checked(transmit(to_port, data, 0), "sendmsg");
}

bool LinuxSocket::try_send(uint16_t to_port, std::span<const uint8_t> data)
{
    const int result = transmit(to_port, data, MSG_DONTWAIT);
    return (result >= 0 || errno != ENOBUFS) && checked(result, "sendmsg") >= 0;
}

Arrival LinuxSocket::receive() const
{
    while (true) {
        if (auto arrival = try_receive())
            return std::move(*arrival);
        pollfd readable{fd_, POLLIN};
        checked(poll(&readable, 1, -1), "poll");
    }
}

std::optional<Arrival> LinuxSocket::try_receive() const
{
    static Data buffer(max_bytes + 1);
    alignas(cmsghdr) uint8_t controls[CMSG_SPACE(sizeof(rds_rdma_notify))];
    Address from;
    iovec part{buffer.data(), buffer.size()};
    msghdr message{from.raw(), from.bytes, &part, 1, controls, sizeof controls};
    const ssize_t bytes = recvmsg(fd_, &message, MSG_DONTWAIT);
    if (bytes < 0 && errno == EAGAIN)
        return {};
    checked(bytes, "recvmsg");

    Arrival arrival{.data = {buffer.data(), buffer.data() + bytes}, .port = from.port()};
    if (const cmsghdr* control = CMSG_FIRSTHDR(&message)) {
        if (control->cmsg_type == RDS_CMSG_RDMA_DEST)
            std::memcpy(&arrival.cookie, CMSG_DATA(control), sizeof arrival.cookie);
        else if (control->cmsg_type == RDS_CMSG_RDMA_STATUS)
            std::memcpy(&arrival.rdma_status.emplace(), CMSG_DATA(control), sizeof(rds_rdma_notify));
        else if (control->cmsg_type == RDS_CMSG_CONG_UPDATE)
            std::memcpy(&arrival.uncongested_ports, CMSG_DATA(control), sizeof arrival.uncongested_ports);
    }
    return arrival;
}

} // namespace rds_lab
