// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The socket addresses of rdma_cm's commands.
#pragma once

#include "soft/shm/gid.h"

#include <sys/socket.h>

namespace rp::run {

// AF_IB's, which the kernel's headers do not export. Numbers are big-endian.
struct NativeAddress {
    uint16_t family = AF_IB;
    uint16_t pkey = 0;
    uint32_t flow_info = 0;
    shm::Gid gid{};
    uint64_t service_id = 0, service_mask = 0;
    uint64_t scope = 0;
};

// One of any family, as the program wrote it.
class CmAddress {
public:
    CmAddress() = default;
    explicit CmAddress(const rp_addr& ip);
    explicit CmAddress(const NativeAddress& native);
    // It has no family unless that is known, and fits in `room` bytes.
    CmAddress(const void* bytes, size_t room);

    // 0 without a family.
    uint16_t size() const;
    bool is_native() const { return storage_.ss_family == AF_IB; }
    // Of family 0 unless it is IPv4 or IPv6.
    rp_addr ip() const;
    shm::Gid gid() const;
    void copy_to(void* bytes, size_t room) const;

private:
    sockaddr_storage storage_{};
};

rp_addr loopback_of(uint16_t family);
bool is_multicast(const rp_addr& addr);
bool lacks_zone(const rp_addr& addr);

} // namespace rp::run
