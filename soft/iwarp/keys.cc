// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/iwarp/keys.h"

namespace rp::iwarp {

static_assert(sizeof(Exposure) <= IWARP_EXPOSURE_BYTES);

namespace {

// A Feistel network, which is one-to-one whatever its rounds compute.
uint32_t permute(uint32_t number, uint64_t secret)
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

} // namespace

uint32_t KeyTable::fresh_key()
{
    uint32_t key = 0;
    while (key == 0 || find(exposures_, key) != nullptr)
        key = permute(issued_++, secret_);
    return key;
}

void KeyTable::expose(os_region& region)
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

const Exposure& KeyTable::revoke(os_region& region)
{
    auto& exposure = *static_cast<Exposure*>(region.state);
    erase(exposures_, exposure);
    return exposure;
}

bool KeyTable::invalidate(uint32_t key)
{
    Exposure* exposure = find(exposures_, key);
    return exposure != nullptr && std::exchange(exposure->valid, false);
}

Grant KeyTable::check(uint32_t key, uint64_t addr, uint32_t bytes, rp_wr_flag access) const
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

} // namespace rp::iwarp
