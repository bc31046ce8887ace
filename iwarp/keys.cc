// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "iwarp/keys.h"

namespace rp::iwarp {

static_assert(sizeof(Exposure) <= IWARP_EXPOSURE_BYTES);

uint32_t KeyTable::fresh_key() const
{
    uint32_t key = 0;
    while (key == 0 || find(exposures_, key) != nullptr)
        key = host_.random(host_.context);
    return key;
}

void KeyTable::expose(os_region& region)
{
    const uint32_t last_key = static_cast<const Exposure*>(region.state)->key;
    auto& exposure = *new (region.state) Exposure{};
    do {
        exposure.key = fresh_key();
    } while (exposure.key == last_key);
    exposure.access = region.flags;
    exposure.bytes = region.segment.bytes;
    exposure.valid = true;
    exposure.memory = static_cast<uint8_t*>(region.segment.addr);

    // The peer learns the offset in the page, as from a card, but not where the process keeps its memory.
    constexpr uint64_t page_bytes = 4096;
    exposure.base = reinterpret_cast<uintptr_t>(exposure.memory) % page_bytes;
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
    if (addr < exposure->base || addr + bytes > exposure->base + exposure->bytes)
        return {Denial::bounds};
    return {Denial::none, exposure, exposure->memory + (addr - exposure->base)};
}

} // namespace rp::iwarp
