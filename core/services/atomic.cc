// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Atomics and reference counts. They are not inline, since a kernel's C flags may have the compiler call libgcc for
// them.
#include "rdmaport/os.h"

uint64_t rp_atomic_read(const rp_atomic* atomic)
{
    return __atomic_load_n(&atomic->opaque, __ATOMIC_SEQ_CST);
}

uint64_t rp_atomic_exchange(rp_atomic* atomic, uint64_t value)
{
    return __atomic_exchange_n(&atomic->opaque, value, __ATOMIC_SEQ_CST);
}

uint64_t rp_atomic_compare_swap(rp_atomic* atomic, uint64_t expected, uint64_t value)
{
    __atomic_compare_exchange_n(&atomic->opaque, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    return expected;
}

uint64_t rp_atomic_fetch_add(rp_atomic* atomic, int64_t amount)
{
    return __atomic_fetch_add(&atomic->opaque, static_cast<uint64_t>(amount), __ATOMIC_SEQ_CST);
}

uint64_t rp_atomic_set_bits(rp_atomic* atomic, uint64_t bits)
{
    return __atomic_fetch_or(&atomic->opaque, bits, __ATOMIC_SEQ_CST);
}

uint64_t rp_atomic_clear_bits(rp_atomic* atomic, uint64_t bits)
{
    return __atomic_fetch_and(&atomic->opaque, ~bits, __ATOMIC_SEQ_CST);
}

// Its owner has been freed once already, so a leak is the least harm.
static void saturate(rp_ref* ref)
{
    __atomic_store_n(&ref->opaque, uint64_t{1} << 63, __ATOMIC_RELAXED);
    rp_log(RP_LOG_ERROR, "a reference count was used after it had reached 0");
}

void rp_ref_init(rp_ref* ref)
{
    __atomic_store_n(&ref->opaque, 1, __ATOMIC_RELAXED);
}

void rp_ref_get(rp_ref* ref)
{
    if (__atomic_fetch_add(&ref->opaque, 1, __ATOMIC_RELAXED) == 0)
        saturate(ref);
}

bool rp_ref_try_get(rp_ref* ref)
{
    uint64_t count = __atomic_load_n(&ref->opaque, __ATOMIC_RELAXED);
    while (count != 0 &&
           !__atomic_compare_exchange_n(&ref->opaque, &count, count + 1, true, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
    }
    return count != 0;
}

bool rp_ref_put(rp_ref* ref)
{
    const uint64_t before = __atomic_fetch_sub(&ref->opaque, 1, __ATOMIC_ACQ_REL);
    if (before == 0)
        saturate(ref);
    return before == 1;
}
