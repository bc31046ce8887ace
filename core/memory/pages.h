// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Walking a page list, whatever system made it.
#pragma once

#include "core/util/opaque.h"
#include "os/pages.h"

namespace rp {

// A place in a native list. That of its first byte is the library's side of an rp_pages.
struct ListCursor {
    // Has no `kind` unless a constructor made the list, and its `bytes` have not been raised since.
    static ListCursor of(const rp_pages& pages)
    {
        const auto& first = opaque_of<const ListCursor>(&pages);
        return pages.bytes <= first.list_bytes ? first : ListCursor{};
    }

    bool is_read_only() const { return kind != nullptr && kind->read_page != nullptr && kind->write_page == nullptr; }
    // The next fragment, of 1 to `limit` bytes. The list has that many left.
    os_fragment take(size_t limit);
    // Moves to the entry that holds the next byte. There is one.
    void settle();

    const os_list_kind* kind;
    const void* entry;
    size_t offset; // may lie beyond the entry, since nothing is read until it is needed
    size_t list_bytes;
};

// Copy `bytes` at `offset` in a fragment that `kind` has located.
void read_fragment(const os_list_kind& kind, const os_fragment& fragment, size_t offset, void* to, size_t bytes);
void write_fragment(const os_list_kind& kind, const os_fragment& fragment, size_t offset, const void* from,
                    size_t bytes);

} // namespace rp
