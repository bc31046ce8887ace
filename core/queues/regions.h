// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One connection's pool of regions. A region is free, or holds one exposure until that has been revoked.
// An exposure that the peer invalidates is retired: its memory is let go of, but its key stays on the books in case the
// owner revokes it all the same. Retired regions are reused, oldest first, before the pool grows.
// Regions are never shared between connections, so ending a connection ends every key that it gave out.
#pragma once

#include "core/loop/slow_calls.h"
#include "core/queues/request.h"

namespace rp {

struct Region : os_region, ListHook<>, TreeHook<> {
    Region* older;     // every region of the connection, for its end
    uint32_t open_key; // from when its key is known until it is free again; otherwise 0
    bool is_native;    // region_create has succeeded
    bool is_opening;   // the owner's RP_OP_EXPOSE is at the device
    bool is_invalidated;
    // When the core exposes a request's own segment for it: the core's expose and revoke, and that request.
    rp_wr own_wr;
    Request* served;
    bool revoke_due; // that request completed before the expose did
};

class Regions : Pinned {
public:
    // `grown` runs on the loop when a take that said RP_E_AGAIN is worth repeating.
    Regions(os_ep& ep, const void* traced_id, rp_callback* grown, void* context)
        : ep_{ep}, traced_id_{traced_id}, grown_{grown}, context_{context}
    {
    }

    // Before the connection is made. The second is slow.
    [[nodiscard]] rp_status reserve(uint32_t count);
    [[nodiscard]] rp_status create_reserved();

    // RP_E_AGAIN while the device makes another.
    [[nodiscard]] rp_status take(const rp_segment& segment, uint32_t flags, Region*& region);
    void on_opened(Region& region);
    // The exposure has ended, or never began.
    void give_back(Region& region);
    // For one that the peer has invalidated. From here on the device does not touch its memory, and the CPU may.
    void forget(Region& region);
    // The same, while it stays published.
    void retire(Region& region);

    // The owner now knows the key, and may revoke it.
    void publish(Region& region) { published_.insert(region); }
    void unpublish(Region& region);
    Region* published(uint32_t key) { return find(published_, key); }
    // Whether a key that is not published may be that of a retired region, since reused.
    bool has_reused_retired() const { return has_reused_retired_; }

    // Slow, after ep_close. This revokes the keys that are still open when a connection ends, however it ended.
    void destroy_native();
    // On the loop, after destroy_native.
    void free_all();

private:
    rp_device& device() const;
    Region* allocate();
    rp_status replenish();
    rp_status grow();
    void create_native();
    void on_created();
    void keep(Region& region);
    void end_exposure(Region& region);

    os_ep& ep_;
    const void* traced_id_;
    rp_callback* grown_;
    void* context_;
    Region* newest_ = nullptr;
    uint32_t count_ = 0;
    bool is_reserved_ = false;
    bool has_reused_retired_ = false;
    List<Region> free_;
    List<Region> retired_;
    Tree<Region, &Region::open_key> published_;

    Job job_{};
    Region* growing_ = nullptr;
    rp_status created_ = RP_OK; // the job's result, until a take reports it
};

} // namespace rp
