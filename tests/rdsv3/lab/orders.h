// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the PF_RDS program on stock Linux asks of the agent, which runs on our RDS. Both guests have one byte order.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rds_lab {

constexpr uint16_t order_port = 4000;
constexpr uint16_t sink_port = 4001; // small, and read only on demand
constexpr uint16_t slow_port = 4002; // holds one datagram, and echoes late
constexpr uint16_t first_echo_port = 5000;
constexpr uint16_t echo_ports = 200;
constexpr uint32_t max_bytes = 1 << 20;

// Each order is answered, at the port that it came from, by an Order of the same kind.
enum class Kind : uint32_t {
    ping,        // Linux's port 0, and answer when it has
    offer_read,  // a use-once region of `bytes` made from `value`; answer with it, and again with its hash when freed
    offer_write, // likewise
    write,       // `bytes` made from `value` at `offset` of the order's cookie. Answer after it, and again when done
    read,        // likewise; the second answer has the hash
    write_and_offer, // as `write`, and the first answer also offers the same memory for reading
    drain,           // the sink; answer with how many numbered datagrams it had in order
    flood, // Linux's port `value` with numbered datagrams. Answer with their count when refused, and again when free
    count_connects,
    count_overflows,
    reset,
    quit,
    used, // not an order: the datagram that follows Linux's own RDMA operation
};

struct Order {
    Kind kind;
    uint32_t status; // of an answer: an rp_status
    uint64_t value;
    uint64_t offset;
    uint64_t bytes;
};

inline void fill(uint8_t* data, size_t bytes, uint64_t seed)
{
    for (size_t at = 0; at < bytes; ++at) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        data[at] = static_cast<uint8_t>(seed >> 56);
    }
}

inline uint64_t hash(const uint8_t* data, size_t bytes)
{
    uint64_t sum = bytes;
    for (size_t at = 0; at < bytes; ++at)
        sum = (sum ^ data[at]) * 1099511628211U;
    return sum;
}

} // namespace rds_lab
