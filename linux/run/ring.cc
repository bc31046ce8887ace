// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/ring.h"

#include <algorithm>
#include <bit>
#include <cerrno>

namespace rp::run {

Ring::~Ring()
{
    if (head() != nullptr)
        arena_.release(shape().offset, bytes_of(shape()));
}

int Ring::create(uint32_t entries, size_t entry_bytes)
{
    // One entry always stays free.
    RingShape wanted{.mask = std::bit_ceil(std::max(entries, 1U) + 1) - 1,
                     .shift = static_cast<uint32_t>(std::bit_width(entry_bytes - 1))};
    if (bytes_of(wanted) > UINT32_MAX)
        return ENOMEM;
    SHM_TRY(arena_.allocate(bytes_of(wanted), wanted.offset));
    SHM_TRY(map(arena_.descriptor(), wanted, arena_.tables().base));
    producer_cursor() = consumer_cursor() = {.epoch = 1};
    head()->log2_elem_size = wanted.shift;
    head()->index_mask = wanted.mask;
    return 0;
}

void Ring::move_to(Ring& other)
{
    const uint32_t first = consumer(), count = std::min(size(), other.capacity());
    for (uint32_t index = 0; index < count; ++index)
        copy_bytes(other.entry(index), entry(first + index), size_t{1} << shape().shift);
    other.set_producer(count);
    std::swap<RingView>(*this, other);
}

void PostedReceive::read(const RingView& ring, uint32_t index, uint32_t allowed_segments)
{
    ReceiveEntry entry;
    copy_bytes(&entry, ring.entry(index), sizeof entry);
    std::atomic_signal_fence(std::memory_order_seq_cst); // the compiler must not read the ring again
    wr_id = entry.wr_id;
    is_malformed = entry.tail.segments > std::min(allowed_segments, max_segments) ||
                   sizeof entry + entry.tail.segments * sizeof(rxe_sge) > size_t{1} << ring.shape().shift;
    count = is_malformed ? 0 : entry.tail.segments;
    copy_bytes(segments, ring.entry(index) + sizeof entry, count * sizeof(rxe_sge));
    bytes = 0;
    for (const rxe_sge& segment : std::span{segments, count})
        bytes += segment.length;
}

} // namespace rp::run
