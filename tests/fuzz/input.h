// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A fuzzer's input is a script: records with a separator between them, so that a mutation of one leaves the others
// aligned. The first record sets the stage. Each later one is a step and its arguments.
#pragma once

#include "core/util/objects.h"
#include "os/os.h"
#include "tests/rpcib/data.h"

#include <cstring>

#define REQUIRE(property) ((property) ? void() : os_panic("broken property: " #property, __FILE__, __LINE__))

namespace rp::fuzz {

using namespace rp::test;

constexpr uint8_t separator[] = {'\n', 0xF5, '@'};

// Reads zeros past its end.
class Input {
public:
    explicit Input(ConstBytes bytes) : bytes_{bytes} {}

    bool empty() const { return bytes_.empty(); }

    uint8_t u8()
    {
        const ConstBytes byte = take(1);
        return byte.empty() ? 0 : byte[0];
    }

    uint16_t u16()
    {
        const uint8_t high = u8();
        return high << 8 | u8();
    }

    // A copy of the exact size, so that ASan sees a read past its end.
    Data rest()
    {
        const ConstBytes all = take(bytes_.size());
        return {all.begin(), all.end()};
    }

    Input record()
    {
        const void* end = empty() ? nullptr : memmem(bytes_.data(), bytes_.size(), separator, sizeof separator);
        const Input first{take(end != nullptr ? static_cast<const uint8_t*>(end) - bytes_.data() : bytes_.size())};
        take(sizeof separator);
        return first;
    }

private:
    ConstBytes take(size_t count)
    {
        const ConstBytes taken = bytes_.first(count < bytes_.size() ? count : bytes_.size());
        bytes_ = bytes_.subspan(taken.size());
        return taken;
    }

    ConstBytes bytes_;
};

inline Data record(const Data& head, const Data& body)
{
    return xdr(head, body);
}

inline Data script(const std::vector<Data>& records)
{
    Data joined;
    for (const Data& next : records) {
        if (&next != records.data())
            append(joined, data_at(separator, sizeof separator));
        append(joined, next);
    }
    return joined;
}

struct Target {
    const char* name;
    void (*run)(Input input);
    std::vector<Data> (*seeds)(); // valid exchanges
    int quick_mutations = 1000;   // fewer for one that makes system calls
};

extern const Target block_ends_target, bridge_target, illumos_rpc_target, iwarp_target, nfs_target, p9_target,
    private_data_target, rds_target, rpc_target, run_target, run_cm_target, shm_target;

inline const Target* const targets[] = {&nfs_target,        &private_data_target, &p9_target,     &rpc_target,
                                        &rds_target,        &iwarp_target,        &bridge_target, &illumos_rpc_target,
                                        &block_ends_target, &shm_target,
#ifdef RP_HAVE_RUN
                                        &run_target,        &run_cm_target
#endif
};

} // namespace rp::fuzz
