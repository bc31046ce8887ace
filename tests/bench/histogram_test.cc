// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/bench/histogram.h"

#include <CppUTest/TestHarness.h>

TEST_GROUP(Histogram){};

TEST(Histogram, SmallSamplesAreExact)
{
    rp::cli::Histogram histogram;
    for (uint64_t sample = 100; sample != 0; --sample)
        histogram.add(sample);
    CHECK_EQUAL(50, histogram.quantile(0.5));
    CHECK_EQUAL(99, histogram.quantile(0.99));
    DOUBLES_EQUAL(50.5, histogram.mean(), 0);
}

TEST(Histogram, AnySampleComesBackWithinAFifthOfAPercent)
{
    for (unsigned shift = 0; shift < 64; ++shift) {
        for (const uint64_t sample : {UINT64_MAX >> shift, uint64_t{1} << shift, 0xb5ad4eceda1ce2a9 >> shift}) {
            rp::cli::Histogram histogram;
            histogram.add(sample);
            const auto exact = static_cast<double>(sample);
            DOUBLES_EQUAL(exact, static_cast<double>(histogram.quantile(0.5)), exact * 0.002);
        }
    }
}
