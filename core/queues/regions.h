// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One connection's pool of regions. A region is free, or holds one exposure until that has been revoked.
// Regions are never shared between connections, so ending a connection ends every key that it gave out.
#pragma once

#include "core/loop/slow_calls.h"
#include "core/queues/request.h"

namespace rp {

struct Region : os_region, ListHook<>, TreeHook<> {
    Region* older;     // every region of the connection, for its end
    uint32_t open_key; // from the completion of its exposure until the end of that; otherwise 0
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

    // RP_E_AGAIN while the device makes another.
    [[nodiscard]] rp_status take(const rp_segment& segment, uint32_t flags, Region*& region);
    void on_opened(Region& region);
    // The exposure has ended, or never began.
    void give_back(Region& region);

    // The owner now knows the key, and may revoke it.
    void publish(Region& region) { published_.insert(region); }
    void unpublish(Region& region) { erase(published_, region); }
    Region* published(uint32_t key) { return find(published_, key); }

    // Slow, after ep_close. This revokes the keys that are still open when a connection ends, however it ended.
    void destroy_native();
    // On the loop, after destroy_native.
    void free_all();

private:
    rp_device& device() const;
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
    List<Region> free_;
    Tree<Region, &Region::open_key> published_;

    Job job_{};
    Region* growing_ = nullptr;
    rp_status created_ = RP_OK; // the job's result, until a take reports it
};

} // namespace rp
