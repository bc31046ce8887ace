// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The mapping of a page list. The list is walked once, into a table that stays with the handle when that is reused.
// A range is then found by bisection, and followed at a fixed cost for each fragment.
#pragma once

#include "core/memory/mem.h"
#include "core/memory/pages.h"

namespace rp {

struct ListMem : rp_mem {
    // Null for any other mapping.
    static ListMem* of(rp_mem* mem) { return mem->fragments != nullptr ? static_cast<ListMem*>(mem) : nullptr; }

    // Describes `pages` for `device`.
    [[nodiscard]] rp_status fill(const rp_pages& pages);

    // Each takes a range that the mapping contains, and that is not empty.
    void read(const void* first, void* to, size_t count) const;
    void write(const void* first, const void* from, size_t count) const;
    std::span<const os_fragment> fragments_of(const void* first, size_t count) const;
    // Whether fragments meet anywhere but at the edges of their pages, which no fast registration can describe.
    bool has_gap(const void* first, size_t count) const;
    // Whether 8 bytes at an aligned position always lie in one fragment, and are aligned there.
    bool has_whole_words(const void* first, size_t count) const;

    const os_list_kind* kind;
    Array<os_fragment> table;
    bool is_reachable; // the provider has mapped it. Otherwise each use of it bounces
    bool may_bounce_exposures;
    List<rp_mem> exposures; // with that: the Bounce of each, copied or not

private:
    rp_status append(const os_fragment& fragment);
};

// The address of a list that is one range for the CPU, and that names no pages. Otherwise null.
void* only_range_of(const rp_pages& pages);

} // namespace rp
