// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A ring in rxe's format, of which the provider library moves one end. Whatever the program writes there, an index is
// masked before it is used, and the shape is our own copy. An entry is copied out before it is looked at.
#pragma once

#include "linux/run/arena.h"

namespace rp::run {

class RingView {
public:
    static size_t bytes_of(const RingShape& shape)
    {
        return sizeof(rxe_queue_buf) + ((size_t{shape.mask} + 1) << shape.shift);
    }

    [[nodiscard]] int map(int fd, const RingShape& shape, uint64_t base = 0)
    {
        SHM_TRY(mapping_.map(fd, shape.offset, bytes_of(shape), base));
        shape_ = shape;
        return 0;
    }

    const RingShape& shape() const { return shape_; }
    rxe_queue_buf* head() const { return reinterpret_cast<rxe_queue_buf*>(mapping_.data()); }
    uint8_t* entry(uint32_t index) const { return head()->data + (size_t{index & shape_.mask} << shape_.shift); }

    uint32_t capacity() const { return shape_.mask; }
    uint32_t after(uint32_t index) const { return (index + 1) & shape_.mask; }
    uint32_t producer() const { return __atomic_load_n(&head()->producer_index, __ATOMIC_ACQUIRE) & shape_.mask; }
    uint32_t consumer() const { return __atomic_load_n(&head()->consumer_index, __ATOMIC_ACQUIRE) & shape_.mask; }
    uint32_t size() const { return (producer() - consumer()) & shape_.mask; }

    std::atomic<Cursor>& producer_cursor() const
    {
        return reinterpret_cast<std::atomic<Cursor>&>(head()->producer_index);
    }
    std::atomic<Cursor>& consumer_cursor() const
    {
        return reinterpret_cast<std::atomic<Cursor>&>(head()->consumer_index);
    }

private:
    Mapping mapping_;
    RingShape shape_{};
};

// The owner's.
class Ring : public RingView, Pinned {
public:
    explicit Ring(Arena& arena) : arena_{arena} {}
    ~Ring();

    // With room for `entries` at least. Gives 0 or an errno.
    [[nodiscard]] int create(uint32_t entries, size_t entry_bytes);
    // Takes over the memory of an empty ring, into which it moves its entries. They must fit.
    void move_to(Ring& other);
    // For the provider library's mmap.
    mminfo place() const { return {shape().offset, static_cast<uint32_t>(bytes_of(shape()))}; }

    void set_producer(uint32_t index) { __atomic_store_n(&head()->producer_index, index, __ATOMIC_RELEASE); }
    void set_consumer(uint32_t index) { __atomic_store_n(&head()->consumer_index, index, __ATOMIC_RELEASE); }

private:
    Arena& arena_;
};

// A receive, as it was when it was copied from its ring.
struct PostedReceive {
    void read(const RingView& ring, uint32_t index, uint32_t allowed_segments);

    uint64_t wr_id;
    uint64_t bytes;
    bool is_malformed; // then it has no segments
    uint32_t count;
    rxe_sge segments[max_segments];
};

} // namespace rp::run
