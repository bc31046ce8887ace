// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One connection's exposed memory, on a device made of software. A key means nothing on any other connection.
// Keys are a counter under a secret permutation, so one comes round again only after all 2^32 have been used.
#pragma once

#include "core/util/assert.h"
#include "core/util/containers.h"
#include "core/util/objects.h"
#include "os/provider.h"

namespace rp {

// Lives in os_region.state.
struct Exposure : TreeHook<> {
    uint32_t key;
    uint32_t access;           // RP_WR_REMOTE_*
    bool valid;                // until the peer invalidates it. It keeps its key until revoked
    uint64_t base;             // the peer's address for the first byte
    const rp_segment* segment; // its region's
};

enum class Denial : uint8_t { none, key, access, wrap, bounds };

struct Grant {
    Denial denial;
    const Exposure* exposure;
    rp_segment memory;
};

class KeyTable : Pinned {
public:
    explicit KeyTable(uint64_t secret) : secret_{secret} {}

    // Not 0, and not in the table.
    uint32_t fresh_key();
    void expose(os_region& region);
    const Exposure& revoke(os_region& region);
    [[nodiscard]] bool invalidate(uint32_t key);
    Grant check(uint32_t key, uint64_t addr, uint32_t bytes, rp_wr_flag access) const;

private:
    static uint32_t permute(uint32_t number, uint64_t secret);

    uint64_t secret_;
    uint32_t issued_ = 0;
    Tree<Exposure, &Exposure::key> exposures_;
};

// A Feistel network, which is one-to-one whatever its rounds compute.
inline uint32_t KeyTable::permute(uint32_t number, uint64_t secret)
{
    constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    uint32_t left = number >> 16, right = number & 0xffff;
    for (uint64_t round = 0; round < 4; ++round) {
        uint64_t mixed = (secret ^ (round << 16 | right)) * golden_ratio;
        mixed = (mixed ^ mixed >> 32) * golden_ratio;
        left = std::exchange(right, left ^ static_cast<uint32_t>(mixed >> 48));
    }
    return left << 16 | right;
}

inline uint32_t KeyTable::fresh_key()
{
    uint32_t key = 0;
    while (key == 0 || find(exposures_, key) != nullptr)
        key = permute(issued_++, secret_);
    return key;
}

inline void KeyTable::expose(os_region& region)
{
    auto& exposure = *new (region.state) Exposure{};
    exposure.key = fresh_key();
    exposure.access = region.flags;
    exposure.valid = true;
    exposure.segment = &region.segment;

    // The peer learns the offset in the page, as from a card, but not where the process keeps its memory.
    constexpr uint64_t page_bytes = 4096;
    exposure.base = reinterpret_cast<uintptr_t>(region.segment.addr) % page_bytes;
    if ((region.flags & RP_WR_ZERO_BASED) == 0)
        exposure.base += (exposure.key + (uint64_t{1} << 32)) * page_bytes;

    exposures_.insert(exposure);
    region.key = exposure.key;
    region.addr = exposure.base;
}

inline const Exposure& KeyTable::revoke(os_region& region)
{
    auto& exposure = *static_cast<Exposure*>(region.state);
    erase(exposures_, exposure);
    return exposure;
}

inline bool KeyTable::invalidate(uint32_t key)
{
    Exposure* exposure = find(exposures_, key);
    return exposure != nullptr && std::exchange(exposure->valid, false);
}

inline Grant KeyTable::check(uint32_t key, uint64_t addr, uint32_t bytes, rp_wr_flag access) const
{
    const Exposure* exposure = find(exposures_, key);
    if (exposure == nullptr || !exposure->valid)
        return {Denial::key};
    if ((exposure->access & access) == 0)
        return {Denial::access};
    if (addr + bytes < addr)
        return {Denial::wrap};
    const rp_segment& whole = *exposure->segment;
    if (addr < exposure->base || addr + bytes > exposure->base + whole.bytes)
        return {Denial::bounds};
    return {Denial::none, exposure, {whole.mem, static_cast<uint8_t*>(whole.addr) + (addr - exposure->base), bytes}};
}

} // namespace rp
