// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/iwarp/atomics.h"

#include <atomic>

namespace rp::iwarp {
namespace {

// Offsets in the body of an Atomic Request.
constexpr uint32_t at_code = 0, at_id = 4, at_word_key = 8, at_word_addr = 12, at_value = 20, at_value_mask = 28,
                   at_compare = 36, at_compare_mask = 44;
constexpr uint32_t code_bits = 0xf;
constexpr uint64_t whole_word = UINT64_MAX;

uint64_t outcome_of(const AtomicRequest& request, uint64_t word)
{
    const uint64_t value = request.value, mask = request.value_mask;
    // With the top bits left out no carry leaves a field. They are then added without one.
    if (request.code == AtomicRequest::fetch_add)
        return ((word & ~mask) + (value & ~mask)) ^ ((word ^ value) & mask);
    return ((word ^ request.compare) & request.compare_mask) == 0 ? (word & ~mask) | (value & mask) : word;
}

} // namespace

AtomicRequest AtomicRequest::of(const rp_wr& wr, uint32_t id)
{
    const rp_operands& operands = *os_operands_of(&wr);
    if (wr.op == RP_OP_FETCH_ADD)
        return {fetch_add, id, wr.remote_key, wr.remote_addr, operands.value, 0, 0, whole_word};
    return {compare_swap, id, wr.remote_key, wr.remote_addr, operands.value, whole_word, operands.compare, whole_word};
}

AtomicRequest AtomicRequest::decode(const uint8_t* body)
{
    return {.code = load_big_u32(body + at_code) & code_bits,
            .id = load_big_u32(body + at_id),
            .key = load_big_u32(body + at_word_key),
            .addr = load_big_u64(body + at_word_addr),
            .value = load_big_u64(body + at_value),
            .value_mask = load_big_u64(body + at_value_mask),
            .compare = load_big_u64(body + at_compare),
            .compare_mask = load_big_u64(body + at_compare_mask)};
}

void AtomicRequest::encode(uint8_t* body) const
{
    store_big_u32(body + at_code, code);
    store_big_u32(body + at_id, id);
    store_big_u32(body + at_word_key, key);
    store_big_u64(body + at_word_addr, addr);
    store_big_u64(body + at_value, value);
    store_big_u64(body + at_value_mask, value_mask);
    store_big_u64(body + at_compare, compare);
    store_big_u64(body + at_compare_mask, compare_mask);
}

uint64_t AtomicRequest::execute(uint64_t& word) const
{
    const std::atomic_ref shared{word};
    uint64_t original = shared.load(std::memory_order_relaxed);
    while (!shared.compare_exchange_weak(original, outcome_of(*this, original))) {
    }
    return original;
}

} // namespace rp::iwarp
