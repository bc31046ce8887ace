// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The memory that two nodes share: a ring of packets each way.
//
// A packet takes one slot, with its payload if that is short. A longer one lies in the staging area, which is used in
// the same order. The writer stamps a slot last, with its count, and the reader polls the next stamp; so a short
// message costs the two CPUs two cache lines and no index.
//
// The peer can write any of it at any time. So each side keeps its own counts, reads a field once, and checks what it
// read. The file is sealed against shrinking, so no access faults.
#pragma once

#include "core/util/assert.h"
#include "soft/shm/descriptor.h"
#include "soft/shm/extents.h"
#include "soft/shm/packet.h"

#include <atomic>

namespace rp::shm {

constexpr uint32_t ring_slots = 256;
constexpr uint32_t staging_bytes = 512 << 10;
constexpr uint32_t max_staged_bytes = 32 << 10; // in one packet
constexpr uint32_t inline_bytes = 200;

struct Slot {
    std::atomic<uint32_t> stamp;
    std::atomic<uint32_t> is_withdrawn; // the memory that it lends is no longer the message
    Packet packet;
    union {
        uint8_t bytes[inline_bytes];
        uint32_t staged_at;
    };
};
static_assert(sizeof(Slot) == 256);

constexpr uint32_t line_bytes = 64;
// How far each side prefetches in a burst, in slots.
constexpr uint32_t writer_lead = 4, reader_lead = 2;

inline const void* line_of(const Slot& slot, size_t index)
{
    return reinterpret_cast<const uint8_t*>(&slot) + index * line_bytes;
}

struct Ring {
    Slot slots[ring_slots];
    uint8_t staging[staging_bytes];
};

// What one side says of itself. The parts that change at different rates have cache lines of their own.
struct Status {
    alignas(128) std::atomic<uint32_t> consumed;
    alignas(128) std::atomic<uint32_t> is_asleep; // ring its bell for a packet; the ringer clears this
    std::atomic<uint32_t> is_blocked;             // and for room
    std::atomic<uint32_t> pulls;                  // it may be lent memory
    std::atomic<uint64_t> mapped_at;              // where it has the segment
    std::atomic<uint64_t> challenge;              // see pull.h
    std::atomic<uint64_t> advert;                 // its host's
};

// Index 0 is the side that made it. Each side writes the ring and the status of its own index.
struct Layout {
    Status status[2];
    uint8_t unused[(64 << 10) - 2 * sizeof(Status)]; // up to a page boundary, whatever the page size
    Ring rings[2];
};

class Segment : Pinned {
public:
    ~Segment();

    // Both give 0 or an errno.
    [[nodiscard]] int create(Descriptor& file);
    [[nodiscard]] int map(const Descriptor& file);
    Layout* layout() const { return layout_; }

private:
    Layout* layout_ = nullptr;
};

class RingWriter {
public:
    void attach(Ring& ring, const Status& reader);

    // False, and nothing is written, if there is no room. The payload has max_staged_bytes at most.
    bool write(const Packet& packet, std::span<const iovec> payload, uint32_t payload_bytes);
    // In a burst. Otherwise it only delays the packet that was just written.
    void fetch_ahead() const;
    // Marks the unread packets in which the queue pair lends memory: only responses to Reads, or all.
    void withdraw(uint32_t number, bool only_responses);
    // Gives the ring's pages back to the system. False if the reader has not finished with them.
    bool trim();

    uint32_t written() const { return written_; }
    // Whether the reader has gone on since a write last found no room.
    bool has_drained() { return consumed() != refused_at_; }

private:
    // It takes a cache line from the reader, so it is asked only when the last answer does not do.
    uint32_t consumed();
    bool has_room(uint32_t staged_end) const;

    Ring* ring_ = nullptr;
    const Status* reader_ = nullptr;
    // These count on, and wrap.
    uint32_t written_ = 0, consumed_ = 0, refused_at_ = 0;
    uint32_t staged_ = 0, unstaged_ = 0;
    uint32_t staged_after_[ring_slots] = {}; // `staged_` once that slot's packet was in
};

class RingReader {
public:
    void attach(const Ring& ring, Status& own);

    // It asks for the rest of a short message too, which would otherwise start on its way only once the stamp had come.
    bool has_packet() const
    {
        __builtin_prefetch(line_of(slot(), 1));
        __builtin_prefetch(line_of(slot(), 2));
        return slot().stamp.load(std::memory_order_acquire) == stamp_of(consumed_);
    }
    // In a burst. Otherwise it would take lines from the writer just as that needs them.
    void fetch_ahead() const
    {
        const Slot& later = ring_->slots[(consumed_ + reader_lead) % ring_slots];
        __builtin_prefetch(&later);
        __builtin_prefetch(line_of(later, 1));
    }
    // After has_packet. The payload stays in shared memory. Null if the packet is malformed.
    const uint8_t* read(Packet& packet) const;
    // After the lent memory has been copied.
    bool is_withdrawn() const;
    void consume() { own_->consumed.store(++consumed_, std::memory_order_release); }

    // Never 0, which is what a trimmed slot holds.
    static constexpr uint32_t stamp_of(uint32_t count) { return count | 1U << 31; }

private:
    const Slot& slot() const { return ring_->slots[consumed_ % ring_slots]; }

    const Ring* ring_ = nullptr;
    Status* own_ = nullptr;
    uint32_t consumed_ = 0;
};

// From 2 KiB on, glibc copies with a string instruction. On AMD's CPUs that is eight times slower if the target lies
// just past the source within a page: as a large block from malloc does, seen from the staging area.
constexpr size_t max_copied_at_once = 2048;
RP_SIDE_PATH void copy_in_pieces(uint8_t* to, const uint8_t* from, size_t bytes);

// To or from a ring.
inline void copy_staged(void* to, const void* from, size_t bytes)
{
    if (bytes <= max_copied_at_once)
        return copy_bytes(to, from, bytes);
    copy_in_pieces(static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), bytes);
}

// The compiler may not go back to shared memory for a value that has been checked.
template <class T>
void copy_once(T* to, const void* shared, size_t bytes = sizeof(T))
{
    __builtin_memcpy(to, shared, bytes);
    asm volatile("" : : "r"(to) : "memory");
}

// Gives 0 or an errno. Past RLIMIT_FSIZE that is EFBIG, where ftruncate would raise SIGXFSZ.
[[nodiscard]] int set_file_size(int fd, uint64_t bytes);

} // namespace rp::shm
