// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/iwarp/crc32c.h"
#include "tests/iwarp/script.h"

#include <numeric>

#include "tests/support/test_loop.h"

using namespace script;

namespace {

void check_sum(uint32_t expected, const Data& data)
{
    CHECK_EQUAL(expected, rp::iwarp::crc32c(0, data.data(), data.size()));
    CHECK_EQUAL(expected, rp::iwarp::crc32c_scalar(0, data.data(), data.size()));
    CHECK_EQUAL(expected, rp::iwarp::crc32c_portable(0, data.data(), data.size()));
}

} // namespace

TEST_GROUP(Crc32c){};

// The usual check value, then the patterns of iSCSI (RFC 3720, B.4).
TEST(Crc32c, PublishedVectors)
{
    Data rising(32);
    std::iota(rising.begin(), rising.end(), 0);
    const std::pair<uint32_t, Data> vectors[] = {{0xe3069283, text("123456789")},
                                                 {0x8a9136aa, Data(32, 0)},
                                                 {0x62a8ab43, Data(32, 0xff)},
                                                 {0x46dd794e, rising},
                                                 {0x113fdb5c, Data(rising.rbegin(), rising.rend())}};
    for (const auto& [sum, data] : vectors) {
        check_sum(sum, data);
        CHECK_EQUAL(sum, crc32c(data));
    }
}

TEST(Crc32c, EveryPathAgreesWithTheBitwiseSum)
{
    const Data data = rp::test::random_bytes(66000, 1);
    for (const size_t around : {10, 256, 320, 512, 672, 1344, 12288, 12960, 65536}) {
        for (size_t count = around - 10; count < around + 10; ++count) {
            const Data part = slice(data, count % 8, count);
            check_sum(crc32c(part), part);
        }
    }
}

TEST(Crc32c, ContinuesFromAnyPoint)
{
    const Data data = rp::test::random_bytes(1500, 2);
    const uint32_t expected = crc32c(data);
    for (size_t split = 0; split <= data.size(); ++split) {
        const uint32_t head = rp::iwarp::crc32c_portable(0, data.data(), split);
        CHECK_EQUAL(expected, rp::iwarp::crc32c(head, data.data() + split, data.size() - split));
    }
}
