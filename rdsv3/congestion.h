// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One bit for each port of a node, kept as it travels: port p is bit p % 8 of byte p / 8.
#pragma once

#include "core/util/objects.h"

#include <boost/endian/conversion.hpp>

namespace rp::rds {

// How the socket API names ports that have recovered.
constexpr uint64_t port_bit(uint16_t port)
{
    return uint64_t{1} << (port % 64);
}

class CongestionMap : Pinned {
public:
    static constexpr uint32_t size = 8192;

    [[nodiscard]] rp_status allocate(rp_loop* loop)
    {
        const rp_status status = bits_.allocate(loop, size);
        zero_bytes(bits_.data(), bits_.size());
        return status;
    }

    ConstBytes bytes() const { return {bits_.data(), size}; }
    bool test(uint16_t port) const { return (bits_[port / 8] >> (port % 8) & 1) != 0; }
    void flip(uint16_t port) { bits_[port / 8] ^= static_cast<uint8_t>(1U << (port % 8)); }

    // `part` is whole words. Returns the port_bit of each port that it cleared.
    uint64_t replace(uint32_t offset, ConstBytes part)
    {
        using boost::endian::load_little_u64;
        uint64_t cleared = 0;
        for (size_t at = 0; at < part.size(); at += 8)
            cleared |= load_little_u64(&bits_[offset + at]) & ~load_little_u64(&part[at]);
        copy_bytes(&bits_[offset], part.data(), part.size());
        return cleared;
    }

    // The port_bit of each congested port.
    uint64_t summary() const
    {
        uint64_t ports = 0;
        for (size_t at = 0; at < size; at += 8)
            ports |= boost::endian::load_little_u64(&bits_[at]);
        return ports;
    }

private:
    Array<uint8_t> bits_;
};

} // namespace rp::rds
