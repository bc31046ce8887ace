// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/memory/pages.h"

#include "core/util/assert.h"
#include "core/util/objects.h"

#include <algorithm>

namespace rp {

namespace {

// The one entry is the memory itself.
constexpr os_list_kind range_kind = {
    .bytes = [](const void*) -> size_t { return SIZE_MAX; },
    .locate =
        [](const void* entry, size_t offset, os_fragment* fragment) {
            fragment->addr = static_cast<uint8_t*>(const_cast<void*>(entry)) + offset;
            fragment->bytes = SIZE_MAX - offset;
        },
};

constexpr os_list_kind extent_kind = {
    .bytes = [](const void* entry) { return static_cast<const rp_extent*>(entry)->bytes; },
    .next = [](const void* entry) -> const void* { return static_cast<const rp_extent*>(entry) + 1; },
    .locate =
        [](const void* entry, size_t offset, os_fragment* fragment) {
            const auto& extent = *static_cast<const rp_extent*>(entry);
            fragment->addr = static_cast<uint8_t*>(extent.addr) + offset;
            fragment->bytes = extent.bytes - offset;
        },
};

bool is_memory(const void* addr, size_t bytes)
{
    return addr != nullptr && bytes <= UINTPTR_MAX - reinterpret_cast<uintptr_t>(addr);
}

// Calls `copy(kind, fragment, done)` for each fragment of the range, where `done` bytes of the range came before it.
template <class Copy>
rp_status copy_range(const rp_pages* pages, size_t offset, const void* flat, size_t bytes, Copy copy)
{
    rp_pages part;
    RP_TRY(rp_pages_slice(pages, offset, bytes, &part));
    if (flat == nullptr && bytes != 0)
        return RP_E_INVALID;
    ListCursor cursor = ListCursor::of(part);
    for (size_t done = 0; done != bytes;) {
        const os_fragment fragment = cursor.take(bytes - done);
        copy(*cursor.kind, fragment, done);
        done += fragment.bytes;
    }
    return RP_OK;
}

} // namespace

void ListCursor::settle()
{
    for (size_t bytes = kind->bytes(entry); offset >= bytes; bytes = kind->bytes(entry)) {
        offset -= bytes;
        entry = kind->next(entry);
    }
}

os_fragment ListCursor::take(size_t limit)
{
    settle();
    os_fragment fragment{};
    kind->locate(entry, offset, &fragment);
    fragment.bytes = std::min(fragment.bytes, limit);
    offset += fragment.bytes;
    return fragment;
}

void read_fragment(const os_list_kind& kind, const os_fragment& fragment, size_t offset, void* to, size_t bytes)
{
    if (fragment.page != nullptr)
        kind.read_page(fragment.page, fragment.page_offset + offset, to, bytes);
    else
        copy_bytes(to, fragment.addr + offset, bytes);
}

void write_fragment(const os_list_kind& kind, const os_fragment& fragment, size_t offset, const void* from,
                    size_t bytes)
{
    if (fragment.page != nullptr)
        kind.write_page(fragment.page, fragment.page_offset + offset, from, bytes);
    else
        copy_bytes(fragment.addr + offset, from, bytes);
}

} // namespace rp

using namespace rp;

rp_pages core_pages_at(const os_list_kind* kind, const void* first, size_t offset, size_t bytes)
{
    rp_pages pages{.bytes = bytes};
    opaque_of<ListCursor>(&pages) = {kind, first, offset, bytes};
    return pages;
}

rp_status core_pages_from_entries(rp_pages* pages, const os_list_kind* kind, const void* first, size_t count)
{
    if (pages == nullptr)
        return RP_E_INVALID;
    size_t total = 0;
    const void* entry = first;
    for (size_t index = 0; index < count; ++index) {
        entry = index != 0 ? kind->next(entry) : first;
        if (entry == nullptr)
            return RP_E_INVALID;
        const size_t bytes = kind->bytes(entry);
        if (bytes == 0)
            continue;
        os_fragment head{};
        kind->locate(entry, 0, &head);
        if ((head.page == nullptr && !is_memory(head.addr, bytes)) || __builtin_add_overflow(total, bytes, &total))
            return RP_E_INVALID;
    }
    *pages = core_pages_at(kind, first, 0, total);
    return RP_OK;
}

rp_status rp_pages_from_range(rp_pages* pages, void* addr, size_t bytes)
{
    if (pages == nullptr || (bytes != 0 && !is_memory(addr, bytes)))
        return RP_E_INVALID;
    *pages = core_pages_at(&range_kind, addr, 0, bytes);
    return RP_OK;
}

rp_status rp_pages_from_extents(rp_pages* pages, const rp_extent* extents, size_t count)
{
    return core_pages_from_entries(pages, &extent_kind, extents, count);
}

rp_status rp_pages_slice(const rp_pages* pages, size_t offset, size_t bytes, rp_pages* part)
{
    if (pages == nullptr || part == nullptr || offset > pages->bytes || bytes > pages->bytes - offset)
        return RP_E_INVALID;
    ListCursor cursor = ListCursor::of(*pages);
    if (bytes != 0) {
        if (cursor.kind == nullptr)
            return RP_E_INVALID;
        cursor.offset += offset;
        cursor.settle();
    }
    *part = core_pages_at(cursor.kind, cursor.entry, cursor.offset, bytes);
    return RP_OK;
}

rp_status rp_pages_read(const rp_pages* pages, size_t offset, void* to, size_t bytes)
{
    return copy_range(pages, offset, to, bytes, [&](const os_list_kind& kind, const os_fragment& from, size_t done) {
        read_fragment(kind, from, 0, static_cast<uint8_t*>(to) + done, from.bytes);
    });
}

rp_status rp_pages_write(const rp_pages* pages, size_t offset, const void* from, size_t bytes)
{
    if (pages != nullptr && ListCursor::of(*pages).is_read_only())
        return RP_E_PERMISSION;
    return copy_range(pages, offset, from, bytes, [&](const os_list_kind& kind, const os_fragment& to, size_t done) {
        write_fragment(kind, to, 0, static_cast<const uint8_t*>(from) + done, to.bytes);
    });
}
