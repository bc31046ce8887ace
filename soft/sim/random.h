// SPDX-License-Identifier: MIT OR GPL-2.0-only
// SplitMix64. The standard library's distributions differ between implementations, and a seed must not.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace rp::sim {

constexpr uint64_t scramble(uint64_t value)
{
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

class Random {
public:
    explicit Random(uint64_t seed) : state_{scramble(seed)} {}

    uint64_t next() { return scramble(state_ += 0x9e3779b97f4a7c15); }
    uint64_t below(uint64_t bound) { return static_cast<uint64_t>(static_cast<__uint128_t>(next()) * bound >> 64); }
    bool one_in(uint64_t odds) { return below(odds) == 0; }

    // Each order of magnitude is about as likely. `least` is above 0.
    uint64_t spread(uint64_t least, uint64_t most)
    {
        const uint64_t floor = least << below(std::bit_width(most / least));
        return floor + below(std::min(floor, most - floor) + 1);
    }

private:
    uint64_t state_;
};

} // namespace rp::sim
