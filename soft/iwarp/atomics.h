// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The atomics of RFC 7306: the bodies of their two messages, and what a responder does to the word.
// We ask only for whole words, but serve the masked forms too, as the RFC requires.
#pragma once

#include "soft/iwarp/wire.h"

namespace rp::iwarp {

constexpr uint32_t atomic_request_bytes = 52, atomic_response_bytes = 12;

struct AtomicRequest {
    enum Code : uint32_t { fetch_add = 0, compare_swap = 2 };

    static AtomicRequest of(const rp_wr& wr, uint32_t id);
    static AtomicRequest decode(const uint8_t* body);
    void encode(uint8_t* body) const;

    bool is_known() const { return code == fetch_add || code == compare_swap; }
    // Returns what the word held. It is atomic for the CPU too, so also among the streams of different loops.
    uint64_t execute(uint64_t& word) const;

    uint32_t code;
    uint32_t id;
    uint32_t key;
    uint64_t addr;
    uint64_t value;
    uint64_t value_mask; // to add: the top bit of each field, out of which nothing carries. To swap: the bits to swap
    uint64_t compare;
    uint64_t compare_mask;
};

// Offsets in the body of an Atomic Response.
constexpr uint32_t at_original_id = 0, at_original_value = 4;

} // namespace rp::iwarp
