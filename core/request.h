// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The library's side of an rp_wr, and what every queue does with one: check it, lend it to the device, hand it back.
#pragma once

#include "core/containers.h"
#include "core/mem.h"
#include "core/opaque.h"

#include <span>

namespace rp {

class QueuePair;

// On exactly one list from rp_post until its callback.
struct Request : os_wr, ListHook<> {
    static Request& of(rp_wr& wr) { return opaque_of<Request>(&wr); }
    rp_wr& wr() { return *reinterpret_cast<rp_wr*>(reinterpret_cast<uint8_t*>(this) - offsetof(rp_wr, opaque)); }
    const rp_wr& wr() const { return const_cast<Request*>(this)->wr(); }

    union {
        QueuePair* queue_pair;
        rp_srq* srq;
    };
    bool is_shared; // which of the two completes it
    bool at_device;
};

using Requests = List<Request>;

inline std::span<rp_segment> segments_of(rp_wr& wr)
{
    return {wr.segments, wr.op == RP_OP_REVOKE ? 0U : wr.segment_count};
}

// Checks the request against the device. On RP_OK it holds its mappings, has synced them, and reads as flushed.
[[nodiscard]] rp_status admit(rp_wr& wr, const rp_device& device);
// Syncs what the device wrote, lets go of the mappings and runs the callback. The request is on no list.
void hand_back(rp_wr& wr, rp_cm_id* id);

// Requests on their way to a provider.
class Batch : Pinned {
public:
    void add(Request& request)
    {
        request.at_device = true;
        request.next = nullptr;
        *last_ = &request.wr();
        last_ = &request.next;
    }

    // Moves all of `waiting` to the end of `posted`.
    void add_all(Requests& waiting, Requests& posted)
    {
        for (Request& request : waiting)
            add(request);
        posted.splice(posted.end(), waiting);
    }

    rp_wr* first() const { return first_; }

private:
    rp_wr* first_ = nullptr;
    rp_wr** last_ = &first_;
};

} // namespace rp
