// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The bytes that a packet brings, whether they are staged in the ring or lent. It is valid while the packet is handled.
#pragma once

#include "soft/shm/pull.h"

namespace rp::shm {

constexpr uint32_t min_lent_bytes = 16 << 10; // below this the system call costs more than a second copy
constexpr uint32_t max_lent_bytes = 1 << 20;  // in one packet

// Bytes of messages that a node has received, by the way that they came.
struct Totals {
    uint64_t staged_bytes;
    uint64_t pulled_bytes;
};

class Payload {
public:
    // What a lent payload needs. A link has one, so that the usual payload stays small.
    struct Loan {
        Puller puller;
        const RingReader* ring;
        iovec extents[Extents::capacity];
    };

    Payload(const uint8_t* bytes, uint32_t count) : next_{bytes}, left_{count} {}
    // Takes the bytes for a list of the sender's memory. False if they are none.
    bool borrow(Loan& loan);

    bool is_lent() const { return loan_ != nullptr; }
    uint32_t left() const { return left_; }

    // Fills `to`, which has left() bytes at most. False only if it is lent, and must be sent again.
    bool read(const Extents& to)
    {
        if (is_lent())
            return pull(to);
        left_ -= to.bytes();
        for (const iovec& extent : to.items()) {
            copy_staged(extent.iov_base, next_, extent.iov_len);
            next_ += extent.iov_len;
        }
        return true;
    }
    // The same for the end of a Write. Programs poll its last byte or word, so that is stored last, whole and once.
    bool read_last(Extents& to);

    // For a payload that is no message. False unless it has this size.
    template <class T>
    bool read_exactly(T& value) const
    {
        if (is_lent() || left_ != sizeof value)
            return false;
        copy_once(&value, next_);
        return true;
    }

private:
    bool pull(const Extents& to);

    const uint8_t* next_;
    uint32_t left_;
    Loan* loan_ = nullptr;
    std::span<iovec> lent_;
};

} // namespace rp::shm
