// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Tells messages of one length apart without keeping them. Under a secret key, two that differ anywhere get the same
// digest with a chance of about 2^-63, whoever chose them.
//
// The construction is UMAC's: the universal hash NH folds each block into 128 bits at the speed of memory, and
// SipHash-2-4 digests those.
#pragma once

#include "core/util/objects.h"

namespace rp::rpc {

// Random bytes.
struct DigestKey {
    uint64_t outer[2];
    uint64_t block[64];
};

uint64_t digest_of(const DigestKey& key, ConstBytes message);

// Of whole 64-bit words.
class SipHash {
public:
    explicit SipHash(const uint64_t (&key)[2]);

    void add(uint64_t word);
    uint64_t finish();

private:
    void mix(int rounds);

    uint64_t v0_, v1_, v2_, v3_;
    uint64_t bytes_ = 0;
};

} // namespace rp::rpc
