// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One device's receives for all of a server's links, and their division into credits.
//
// Invariant: the links' grants and backchannel calls never add up to more than the queue holds, so that no client
//   within its grant finds it empty. A grant falls by at most one with each reply: the one credit that the reply would
//   have returned, and so the only one that cannot be in use.
#pragma once

#include "rpcib/link.h"

namespace rp::rpc {

class SharedReceives : public ListHook<>, Pinned {
public:
    SharedReceives(rp_loop* loop, rp_device* device) : loop_{loop}, device_{device}, hold_{loop} {}

    [[nodiscard]] rp_status open(uint32_t depth, uint32_t receive_bytes);
    // When no link is left. Frees it once its receives have come back.
    void close();

    bool serves(const rp_device* device) const { return device == device_ && queue_ != nullptr; }
    rp_srq* queue() const { return queue_; }

    // False if there is no room.
    [[nodiscard]] bool join(Link& link, uint32_t first_grant);
    // At the link's final event, when its requests still hold `held` receives. Returns how many of these have been
    // replaced with new ones, and so are to be dropped rather than recycled.
    uint32_t leave(Link& link, uint32_t held);
    void release(uint32_t reserved) { reserved_ -= reserved; }

    [[nodiscard]] bool reserve_one();
    RP_SIDE_PATH uint32_t adjust_grant(uint32_t grant, uint32_t useful_grant);
    RP_SIDE_PATH void recycle(Receive& receive);
    void drop(Receive& receive);

private:
    rp_status add_receive();
    void on_received(rp_wr& wr);
    void destroy_queue();
    void free_if_unused();

    rp_loop* const loop_;
    rp_device* const device_;
    rp_srq* queue_ = nullptr;
    uint32_t depth_ = 0;
    uint32_t receive_bytes_ = 0;
    uint32_t reserved_ = 0;
    uint32_t receives_ = 0; // that exist, posted or not
    bool is_closed_ = false;
    Tree<Link, &Link::id> links_;
    LoopHold hold_;
};

} // namespace rp::rpc
