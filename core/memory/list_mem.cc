// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/memory/list_mem.h"

#include "core/queues/device.h"

#include <algorithm>

namespace rp {

namespace {

// Of a list's first byte. No 64-bit system maps this address, so a position that is taken for a pointer faults.
constexpr uintptr_t first_position = UINTPTR_MAX / 4 + 1;
constexpr size_t min_table_entries = 32;

// Calls `copy(fragment, offset, done, bytes)` for each part of the range, where `done` bytes of it came before.
template <class Copy>
void copy_parts(const os_mem& mem, const void* first, size_t count, Copy copy)
{
    size_t offset = 0;
    const os_fragment* fragment = os_fragment_at(&mem, first, &offset);
    for (size_t done = 0; done != count; ++fragment, offset = 0) {
        const size_t bytes = std::min(count - done, fragment->bytes - offset);
        copy(*fragment, offset, done, bytes);
        done += bytes;
    }
}

} // namespace

bool ListMem::has_whole_words(const void* first, size_t count) const
{
    const std::span range = fragments_of(first, count);
    return std::all_of(range.begin(), range.end(), [&](const os_fragment& fragment) {
        const uintptr_t place =
            fragment.addr != nullptr ? reinterpret_cast<uintptr_t>(fragment.addr) : fragment.page_offset;
        const uintptr_t position = reinterpret_cast<uintptr_t>(addr) + fragment.start;
        return place % 8 == position % 8 && (&fragment == range.data() || place % 8 == 0);
    });
}

void* only_range_of(const rp_pages& pages)
{
    ListCursor cursor = ListCursor::of(pages);
    uint8_t* first = nullptr;
    for (size_t done = 0; done != pages.bytes;) {
        const os_fragment fragment = cursor.take(pages.bytes - done);
        first = done == 0 ? fragment.addr : first;
        if (fragment.page != nullptr || fragment.addr != first + done)
            return nullptr;
        done += fragment.bytes;
    }
    return first;
}

rp_status ListMem::fill(const rp_pages& pages)
{
    if (pages.bytes > UINTPTR_MAX - first_position)
        return RP_E_TOO_BIG;
    const uint32_t page_bytes = device->page_bytes;
    const uint32_t capabilities = device->info.capabilities;
    ListCursor cursor = ListCursor::of(pages);
    kind = cursor.kind;
    addr = reinterpret_cast<void*>(first_position);
    fragment_count = 0;
    is_reachable = (capabilities & RP_CAN_PAGE_LISTS) != 0;
    for (bytes = 0; bytes != pages.bytes;) {
        os_fragment fragment = cursor.take(pages.bytes - bytes);
        if (page_bytes != 0 && fragment.page == nullptr) {
            fragment.page_offset = reinterpret_cast<uintptr_t>(fragment.addr) & (page_bytes - 1);
            const size_t within = std::min<size_t>(fragment.bytes, page_bytes - fragment.page_offset);
            cursor.offset -= std::exchange(fragment.bytes, within) - within;
        }
        if (page_bytes == 0 && fragment.addr == nullptr)
            is_reachable = false;
        fragment.start = bytes;
        RP_TRY(append(fragment));
        bytes += fragment.bytes;
    }
    fragments = table.data();
    may_bounce_exposures = !is_reachable || ((capabilities & RP_CAN_GAPS) == 0 && has_gap(addr, bytes));
    return RP_OK;
}

// Neighbours are joined, so that entries which only divide a page leave no gap.
rp_status ListMem::append(const os_fragment& fragment)
{
    if (fragment_count != 0) {
        os_fragment& last = table[fragment_count - 1];
        const bool follows = fragment.page != nullptr ? fragment.page_offset == last.page_offset + last.bytes
                                                      : fragment.addr == last.addr + last.bytes;
        const bool starts_page = device->page_bytes != 0 && fragment.page_offset == 0;
        if (fragment.page == last.page && follows && !starts_page) {
            last.bytes += fragment.bytes;
            return RP_OK;
        }
    }
    if (fragment_count == table.size()) {
        Array<os_fragment> larger;
        RP_TRY(larger.allocate(device->instance->loop, std::max(2 * table.size(), min_table_entries)));
        copy_bytes(larger.data(), table.data(), fragment_count * sizeof fragment);
        table.swap(larger);
    }
    table[fragment_count++] = fragment;
    return RP_OK;
}

void ListMem::read(const void* first, void* to, size_t count) const
{
    copy_parts(*this, first, count, [&](const os_fragment& from, size_t offset, size_t done, size_t part) {
        read_fragment(*kind, from, offset, static_cast<uint8_t*>(to) + done, part);
    });
}

void ListMem::write(const void* first, const void* from, size_t count) const
{
    copy_parts(*this, first, count, [&](const os_fragment& to, size_t offset, size_t done, size_t part) {
        write_fragment(*kind, to, offset, static_cast<const uint8_t*>(from) + done, part);
    });
}

std::span<const os_fragment> ListMem::fragments_of(const void* first, size_t count) const
{
    size_t offset = 0;
    const void* last = static_cast<const uint8_t*>(first) + (count - 1);
    return {os_fragment_at(this, first, &offset), os_fragment_at(this, last, &offset) + 1};
}

bool ListMem::has_gap(const void* first, size_t count) const
{
    const auto is_gap = [&](const os_fragment& before, const os_fragment& after) {
        return before.page_offset + before.bytes != device->page_bytes || after.page_offset != 0;
    };
    const std::span range = fragments_of(first, count);
    return std::adjacent_find(range.begin(), range.end(), is_gap) != range.end();
}

} // namespace rp
