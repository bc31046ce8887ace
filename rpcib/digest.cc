// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rpcib/digest.h"

#include <boost/endian/conversion.hpp>

#include <algorithm>
#include <bit>

namespace rp::rpc {

SipHash::SipHash(const uint64_t (&key)[2])
    : v0_{key[0] ^ 0x736F6D6570736575}, v1_{key[1] ^ 0x646F72616E646F6D}, v2_{key[0] ^ 0x6C7967656E657261},
      v3_{key[1] ^ 0x7465646279746573}
{
}

void SipHash::mix(int rounds)
{
    for (; rounds != 0; --rounds) {
        v0_ += v1_;
        v2_ += v3_;
        v1_ = std::rotl(v1_, 13) ^ v0_;
        v3_ = std::rotl(v3_, 16) ^ v2_;
        v0_ = std::rotl(v0_, 32) + v3_;
        v2_ += v1_;
        v1_ = std::rotl(v1_, 17) ^ v2_;
        v3_ = std::rotl(v3_, 21) ^ v0_;
        v2_ = std::rotl(v2_, 32);
    }
}

void SipHash::add(uint64_t word)
{
    v3_ ^= word;
    mix(2);
    v0_ ^= word;
    bytes_ += sizeof word;
}

uint64_t SipHash::finish()
{
    add(bytes_ << 56);
    v2_ ^= 0xFF;
    mix(4);
    return v0_ ^ v1_ ^ v2_ ^ v3_;
}

uint64_t digest_of(const DigestKey& key, ConstBytes message)
{
    using boost::endian::load_little_u64;
    constexpr size_t pair_bytes = 16;

    SipHash outer{key.outer};
    while (!message.empty()) {
        const size_t block_bytes = std::min(message.size(), sizeof key.block);
        const uint64_t* secret = key.block;
        __uint128_t sum = 0;
        const auto add_pair = [&](const uint8_t* pair) {
            sum += __uint128_t{load_little_u64(pair) + secret[0]} * (load_little_u64(pair + 8) + secret[1]);
            secret += 2;
        };
        size_t at = 0;
        for (; block_bytes - at >= pair_bytes; at += pair_bytes)
            add_pair(&message[at]);
        if (at != block_bytes) {
            uint8_t padded[pair_bytes]{};
            copy_bytes(padded, &message[at], block_bytes - at);
            add_pair(padded);
        }
        outer.add(static_cast<uint64_t>(sum));
        outer.add(static_cast<uint64_t>(sum >> 64));
        message = message.subspan(block_bytes);
    }
    return outer.finish();
}

} // namespace rp::rpc
