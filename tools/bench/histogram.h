// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace rp::cli {

// Any number of samples in fixed memory. A bucket keeps a sample's top 9 bits, so its middle is within 0.2%.
class Histogram {
public:
    void add(uint64_t sample)
    {
        const auto dropped = static_cast<unsigned>(std::bit_width(sample / (2 * per_octave)));
        ++buckets_[dropped * per_octave + (sample >> dropped)];
        ++count_;
        total_ += sample;
    }

    uint64_t count() const { return count_; }
    double mean() const { return static_cast<double>(total_) / static_cast<double>(count_); }

    // The least sample that `fraction` of them do not exceed.
    uint64_t quantile(double fraction) const
    {
        const auto rank = static_cast<uint64_t>(std::ceil(fraction * static_cast<double>(count_)));
        size_t index = 0;
        for (uint64_t seen = buckets_[0]; seen < rank; seen += buckets_[index])
            ++index;
        const size_t dropped = std::max<size_t>(index / per_octave, 1) - 1;
        return ((index - dropped * per_octave) << dropped) + (uint64_t{1} << dropped) / 2;
    }

private:
    static constexpr size_t per_octave = 256;

    std::vector<uint64_t> buckets_ = std::vector<uint64_t>(57 * per_octave);
    uint64_t count_ = 0;
    uint64_t total_ = 0;
};

} // namespace rp::cli
