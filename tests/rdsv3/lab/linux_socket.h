// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An ordinary PF_RDS socket on Linux. Failures throw.
#pragma once

#include <sys/socket.h>

#include <linux/rds.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace rds_lab {

using Data = std::vector<uint8_t>;

struct Arrival {
    Data data;
    uint16_t port = 0;
    uint64_t cookie = 0;
    std::optional<rds_rdma_notify> rdma_status;
    uint64_t uncongested_ports = 0;
};

class LinuxSocket {
public:
    LinuxSocket(const std::string& local, const std::string& remote, uint16_t port = 0);
    LinuxSocket(const LinuxSocket&) = delete;
    ~LinuxSocket();

    int descriptor() const { return fd_; }
    uint16_t port() const;
    void set_option(int level, int name, int value) const;
    // True while the kernel has a region under this cookie, which it then frees.
    bool free_region(uint64_t cookie) const;

    // For the next send.
    template <class T>
    void attach(int type, const T& control)
    {
        attach_bytes(type, &control, sizeof control);
    }
    void send(uint16_t to_port, std::span<const uint8_t> data);
    // False if the port is congested.
    bool try_send(uint16_t to_port, std::span<const uint8_t> data);
    Arrival receive() const;
    std::optional<Arrival> try_receive() const;

private:
    void attach_bytes(int type, const void* control, size_t bytes);
    int transmit(uint16_t to_port, std::span<const uint8_t> data, int flags);

    int fd_;
    std::string remote_;
    Data controls_;
};

} // namespace rds_lab
