// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Some of a message's memory: as much of it as one packet or one system call takes.
#pragma once

#include "core/util/objects.h"

#include <sys/uio.h>

namespace rp::shm {

class Extents {
public:
    static constexpr uint32_t capacity = 64;

    // False, and it takes nothing, when it is full.
    bool add(const void* addr, size_t bytes)
    {
        if (count_ == capacity)
            return false;
        if (bytes != 0)
            items_[count_++] = {const_cast<void*>(addr), bytes};
        bytes_ += bytes;
        return true;
    }

    void zero() const
    {
        for (const iovec& extent : items())
            zero_bytes(extent.iov_base, extent.iov_len);
    }

    // Moves the last `bytes`, which lie in the last extent, to `elsewhere`. Returns where they were. Once at most.
    void* divert_tail(void* elsewhere, size_t bytes)
    {
        iovec& last = items_[count_ - 1];
        last.iov_len -= bytes;
        items_[count_++] = {elsewhere, bytes};
        return static_cast<uint8_t*>(last.iov_base) + last.iov_len;
    }

    std::span<iovec> items() { return {items_, count_}; }
    std::span<const iovec> items() const { return {items_, count_}; }
    uint32_t bytes() const { return bytes_; }

private:
    uint32_t count_ = 0;
    uint32_t bytes_ = 0;
    iovec items_[capacity + 1];
};

} // namespace rp::shm
