// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/sim/lists.h"

#include "soft/sim/profiles.h"

#include <algorithm>

namespace rp::sim {
namespace {

struct Layout {
    uint32_t entries = 1; // of a gather list
    bool has_gap = false;
};

bool is_list(const rp_segment& segment)
{
    return os_mem_of(&segment)->fragments != nullptr;
}

Layout layout_of(const rp_segment& segment)
{
    Layout layout;
    if (!is_list(segment) || (os_mem_of(&segment)->device->info.capabilities & RP_CAN_GAPS) != 0)
        return layout;
    size_t skipped = 0;
    const os_fragment* fragment = os_fragment_at(os_mem_of(&segment), segment.addr, &skipped);
    for (size_t covered = fragment->bytes - skipped; covered < segment.bytes; covered += fragment->bytes) {
        const auto end = reinterpret_cast<uintptr_t>(fragment->addr + fragment->bytes);
        ++fragment;
        ++layout.entries;
        layout.has_gap |= end % page_bytes != 0 || reinterpret_cast<uintptr_t>(fragment->addr) % page_bytes != 0;
    }
    return layout;
}

uint32_t count_entries(const rp_wr& wr, uint32_t segments)
{
    uint32_t entries = 0;
    for (uint32_t index = 0; index < segments; ++index)
        entries += layout_of(wr.segments[index]).entries;
    return entries;
}

} // namespace

bool fits_gather_list(const rp_wr& wr)
{
    return count_entries(wr, wr.segment_count) <= (wr.op == RP_OP_READ ? 1 : RP_MAX_SEGMENTS);
}

bool can_take_lists(rp_wr& wr)
{
    if (std::none_of(wr.segments, wr.segments + wr.segment_count, is_list))
        return true;
    if ((os_mem_of(wr.segments)->device->info.capabilities & RP_CAN_PAGE_LISTS) == 0)
        return false;
    if (os_wr_of(&wr)->region == nullptr)
        return fits_gather_list(wr) &&
               count_entries(wr, wr.segment_count) + (os_wr_of(&wr)->header != nullptr ? 1 : 0) <= RP_MAX_SEGMENTS;
    const uint32_t last = wr.op == RP_OP_EXPOSE ? 0 : wr.segment_count - 1;
    return count_entries(wr, last) < RP_MAX_SEGMENTS && !layout_of(wr.segments[last]).has_gap;
}

} // namespace rp::sim
