// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "iwarp/crc32c.h"

#include <boost/endian/conversion.hpp>

namespace rp::iwarp {
namespace {

using boost::endian::load_little_u64;

// Polynomials are bit-reflected: the top bit is x^0.
constexpr uint32_t polynomial = 0x82f63b78;
constexpr uint32_t one = 0x80000000;

constexpr uint32_t multiply(uint32_t left, uint32_t right)
{
    uint32_t product = 0;
    for (; left != 0; left <<= 1) {
        product ^= (left & one) != 0 ? right : 0;
        right = (right >> 1) ^ ((right & 1) != 0 ? polynomial : 0);
    }
    return product;
}

// Advances a CRC register over `zeros` zero bytes, with one look-up for each of its bytes.
class Skip {
public:
    explicit constexpr Skip(size_t zeros)
    {
        uint32_t factor = one;
        for (uint32_t square = one >> 8; zeros != 0; zeros >>= 1, square = multiply(square, square))
            factor = (zeros & 1) != 0 ? multiply(factor, square) : factor;
        for (uint32_t lane = 0; lane < 4; ++lane) {
            for (uint32_t byte = 0; byte < 256; ++byte)
                table_[lane][byte] = multiply(byte << (8 * lane), factor);
        }
    }

    uint32_t operator()(uint32_t state) const
    {
        return table_[0][state & 0xff] ^ table_[1][(state >> 8) & 0xff] ^ table_[2][(state >> 16) & 0xff] ^
               table_[3][state >> 24];
    }

    uint32_t low_byte(uint32_t state) const { return table_[0][state & 0xff]; }

private:
    uint32_t table_[4][256]{};
};

template <size_t zeros>
constexpr Skip skip{zeros};

#ifdef __x86_64__
// The instruction takes three cycles but can start every cycle, so three blocks are summed side by side and joined.
template <size_t block>
[[gnu::target("sse4.2")]] uint32_t sum_in_threes(uint32_t state, const uint8_t*& bytes, size_t& count)
{
    for (; count >= 3 * block; bytes += 3 * block, count -= 3 * block) {
        uint64_t first = state, second = 0, third = 0;
#pragma GCC unroll 4
        for (size_t at = 0; at < block; at += 8) {
            first = __builtin_ia32_crc32di(first, load_little_u64(bytes + at));
            second = __builtin_ia32_crc32di(second, load_little_u64(bytes + block + at));
            third = __builtin_ia32_crc32di(third, load_little_u64(bytes + 2 * block + at));
        }
        state = skip<block>(skip<block>(static_cast<uint32_t>(first)) ^ static_cast<uint32_t>(second)) ^
                static_cast<uint32_t>(third);
    }
    return state;
}

[[gnu::target("sse4.2")]] uint32_t crc32c_sse42(uint32_t crc, const uint8_t* bytes, size_t count)
{
    uint32_t state = sum_in_threes<4096>(~crc, bytes, count);
    state = sum_in_threes<224>(state, bytes, count); // twice fills most of an Ethernet segment
    for (; count >= 8; bytes += 8, count -= 8)
        state = static_cast<uint32_t>(__builtin_ia32_crc32di(state, load_little_u64(bytes)));
    for (; count != 0; ++bytes, --count)
        state = __builtin_ia32_crc32qi(state, *bytes);
    return ~state;
}
#endif

} // namespace

uint32_t crc32c_portable(uint32_t crc, const uint8_t* bytes, size_t count)
{
    uint32_t state = ~crc;
    for (; count >= 8; bytes += 8, count -= 8) {
        const uint64_t word = load_little_u64(bytes);
        state = skip<8>(state ^ static_cast<uint32_t>(word)) ^ skip<4>(static_cast<uint32_t>(word >> 32));
    }
    for (; count != 0; ++bytes, --count)
        state = (state >> 8) ^ skip<1>.low_byte(state ^ *bytes);
    return ~state;
}

uint32_t crc32c(uint32_t crc, const uint8_t* bytes, size_t count)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2"))
        return crc32c_sse42(crc, bytes, count);
#endif
    return crc32c_portable(crc, bytes, count);
}

} // namespace rp::iwarp
