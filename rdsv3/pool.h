// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A node's cache of blocks for datagrams and RDMA operations, so that steady traffic allocates nothing.
#pragma once

#include "core/util/assert.h"
#include "core/util/objects.h"
#include "rdmaport/lock.h"
#include "rdmaport/rds.h"

#include <array>

namespace rp::rds {

class Pool : Pinned {
public:
    explicit Pool(rp_loop* loop) : loop_{loop} {}
    ~Pool();

    // Lets any thread use it from now on, at the price of a lock.
    [[nodiscard]] rp_status share();
    // Frees the spare blocks.
    void trim();

    // An object followed by `tail` stale bytes, at most RP_RDS_MAX_BYTES. Null without memory.
    template <class T, class... Args>
    [[nodiscard]] T* make(uint32_t tail, Args&&... args)
    {
        void* block = take(class_of(round_up<size_t>(sizeof(T), 8) + tail));
        return block != nullptr ? new (block) T(std::forward<Args>(args)...) : nullptr;
    }

    template <class T>
    void recycle(T& object, uint32_t tail = 0)
    {
        object.~T();
        give(&object, class_of(round_up<size_t>(sizeof(T), 8) + tail));
    }

private:
    struct Spare {
        Spare* next;
    };

    // Class n holds a datagram of 64 << n bytes with its bookkeeping.
    static constexpr size_t class_count = 15;
    static constexpr size_t max_cached_bytes = 32 << 20;
    static_assert(size_t{64} << (class_count - 1) == RP_RDS_MAX_BYTES);

    static constexpr size_t block_bytes(size_t size_class)
    {
        return RP_RDS_OVERHEAD_BYTES + (size_t{64} << size_class);
    }

    static constexpr size_t class_of(size_t bytes)
    {
        size_t size_class = 0;
        while (block_bytes(size_class) < bytes)
            ++size_class;
        return size_class;
    }

    void* take(size_t size_class);
    void* take_spare(size_t size_class);
    void give(void* block, size_t size_class);
    RP_SIDE_PATH void shrink(size_t size_class, size_t goal_bytes);

    class Guard;

    rp_loop* loop_;
    rp_mutex* mutex_ = nullptr; // if shared
    std::array<Spare*, class_count> spares_{};
    size_t cached_bytes_ = 0;
};

} // namespace rp::rds
