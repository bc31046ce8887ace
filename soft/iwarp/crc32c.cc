// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/iwarp/crc32c.h"

#include "os/socket.h"

#include <boost/endian/conversion.hpp>

// A kernel is compiled without vector registers. The CRC32 instruction needs none.
#if defined(__x86_64__) && defined(__SSE2__)
#define IWARP_HAS_VECTORS
#include <immintrin.h>
#endif

namespace rp::iwarp {
namespace {

uint64_t word_at(const uint8_t* bytes)
{
    uint64_t word = 0;
    __builtin_memcpy(&word, bytes, sizeof word);
    return boost::endian::little_to_native(word);
}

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

constexpr uint32_t x_to_the(size_t power)
{
    uint32_t product = one;
    for (uint32_t square = one >> 1; power != 0; power >>= 1, square = multiply(square, square))
        product = (power & 1) != 0 ? multiply(product, square) : product;
    return product;
}

// Advances a CRC register over `zeros` zero bytes, with one look-up for each of its bytes.
class Skip {
public:
    explicit constexpr Skip(size_t zeros)
    {
        const uint32_t factor = x_to_the(8 * zeros);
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
[[gnu::target("crc32")]] uint32_t sum_in_threes(uint32_t state, const uint8_t*& bytes, size_t& count)
{
    for (; count >= 3 * block; bytes += 3 * block, count -= 3 * block) {
        uint64_t first = state, second = 0, third = 0;
#pragma GCC unroll 4
        for (size_t at = 0; at < block; at += 8) {
            first = __builtin_ia32_crc32di(first, word_at(bytes + at));
            second = __builtin_ia32_crc32di(second, word_at(bytes + block + at));
            third = __builtin_ia32_crc32di(third, word_at(bytes + 2 * block + at));
        }
        state = skip<block>(skip<block>(static_cast<uint32_t>(first)) ^ static_cast<uint32_t>(second)) ^
                static_cast<uint32_t>(third);
    }
    return state;
}

[[gnu::target("crc32")]] uint32_t crc32c_instruction(uint32_t crc, const uint8_t* bytes, size_t count)
{
    uint32_t state = sum_in_threes<4096>(~crc, bytes, count);
    state = sum_in_threes<224>(state, bytes, count); // twice fills most of an Ethernet segment
    for (; count >= 8; bytes += 8, count -= 8)
        state = static_cast<uint32_t>(__builtin_ia32_crc32di(state, word_at(bytes)));
    for (; count != 0; ++bytes, --count)
        state = __builtin_ia32_crc32qi(state, *bytes);
    return ~state;
}
#endif

#ifdef IWARP_HAS_VECTORS
constexpr size_t vector_bytes = sizeof(__m512i), vectors = 4;

// Returns 64 bytes with the same CRC as `early`, followed `distance` bytes later by `late`. Each 16-byte lane moves
// forward by a carry-less product for each half. A product of reflected operands gains a factor of x^33.
template <size_t distance>
[[gnu::target("avx512f,vpclmulqdq")]] __m512i fold(__m512i early, __m512i late)
{
    constexpr int64_t first = x_to_the(8 * distance + 64 - 33), second = x_to_the(8 * distance - 33);
    const __m512i factors = _mm512_set4_epi64(second, first, second, first);
    return _mm512_clmulepi64_epi128(early, factors, 0x00) ^ _mm512_clmulepi64_epi128(early, factors, 0x11) ^ late;
}

// For at least `vectors` vectors.
[[gnu::target("avx512f,vpclmulqdq")]] uint32_t crc32c_folded(uint32_t crc, const uint8_t* bytes, size_t count)
{
    constexpr size_t stride = vectors * vector_bytes;
    __m512i sums[vectors];
    for (size_t index = 0; index < vectors; ++index)
        sums[index] = _mm512_loadu_si512(bytes + index * vector_bytes);
    sums[0] ^= _mm512_set_epi64(0, 0, 0, 0, 0, 0, 0, ~crc);
    for (bytes += stride, count -= stride; count >= stride; bytes += stride, count -= stride) {
#pragma GCC unroll 4
        for (size_t index = 0; index < vectors; ++index)
            sums[index] = fold<stride>(sums[index], _mm512_loadu_si512(bytes + index * vector_bytes));
    }
    __m512i sum = fold<2 * vector_bytes>(fold<vector_bytes>(sums[0], sums[1]), fold<vector_bytes>(sums[2], sums[3]));
    for (; count >= vector_bytes; bytes += vector_bytes, count -= vector_bytes)
        sum = fold<vector_bytes>(sum, _mm512_loadu_si512(bytes));
    uint8_t folded[vector_bytes];
    _mm512_storeu_si512(folded, sum);
    _mm256_zeroupper(); // or the SSE code that follows would be slow on some processors
    return crc32c_instruction(crc32c_instruction(~0U, folded, sizeof folded), bytes, count);
}
#endif

} // namespace

uint32_t crc32c_portable(uint32_t crc, const uint8_t* bytes, size_t count)
{
    uint32_t state = ~crc;
    for (; count >= 8; bytes += 8, count -= 8) {
        const uint64_t word = word_at(bytes);
        state = skip<8>(state ^ static_cast<uint32_t>(word)) ^ skip<4>(static_cast<uint32_t>(word >> 32));
    }
    for (; count != 0; ++bytes, --count)
        state = (state >> 8) ^ skip<1>.low_byte(state ^ *bytes);
    return ~state;
}

uint32_t crc32c_scalar(uint32_t crc, const uint8_t* bytes, size_t count)
{
#ifdef __x86_64__
    if (os_has_crc32_instruction())
        return crc32c_instruction(crc, bytes, count);
#endif
    return crc32c_portable(crc, bytes, count);
}

uint32_t crc32c(uint32_t crc, const uint8_t* bytes, size_t count)
{
#ifdef IWARP_HAS_VECTORS
    if (count >= vectors * vector_bytes && __builtin_cpu_supports("vpclmulqdq") && __builtin_cpu_supports("avx512f"))
        return crc32c_folded(crc, bytes, count);
#endif
    return crc32c_scalar(crc, bytes, count);
}

} // namespace rp::iwarp
