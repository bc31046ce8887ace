// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Copies of the ranges of page lists that a device cannot take as they lie.
//
// A Bounce poses as a mapping, and takes the place of one segment while its request is out. To a provider it is the
// pool's memory that holds the copy. To the queues it is memory whose caches are not coherent: the sync that follows
// whatever the device wrote is what copies it back. An exposure holds its Bounce as it would any mapping.
//
// Two keys to the same bytes would each see a copy of their own. So that is refused, unless both only read.
#pragma once

#include "core/memory/mem.h"
#include "rdmaport/wr.h"

namespace rp {

struct ListMem;

struct Bounce : rp_mem {
    rp_segment origin;       // in a ListMem, to which it holds a reference
    rp_mem* backing;         // what the device uses. The list itself for an exposure that is only kept track of
    uint8_t* copy;           // null then
    const rp_buffer* buffer; // null if the copy is too large for the pool, and is a block of its own
    bool is_writable;        // by the peer
};

class Bounces : Pinned {
public:
    explicit Bounces(rp_device& device) : device_{device} {}
    ~Bounces();

    // Puts a Bounce, with no reference yet, in place of each segment that needs one. A failure changes nothing.
    [[nodiscard]] RP_SIDE_PATH rp_status divert(rp_wr& wr, bool is_datagram);
    // Gives the owner its segment back. The reference to a Bounce becomes one to its list.
    static void restore(rp_segment& segment);
    // After the last reference. May free the device.
    void end(Bounce& bounce);
    // What rp_mem_sync adds for a list.
    static void sync_exposures(ListMem& list, void* first, size_t count, rp_sync direction);

private:
    bool needs_copy(const rp_wr& wr, uint32_t index, bool is_datagram, size_t& spare_entries) const;
    rp_status start(const rp_wr& wr, rp_segment& segment, bool copies);
    rp_status find_room(Bounce& bounce);

    rp_device& device_;
    List<rp_mem> spare_;
};

} // namespace rp
