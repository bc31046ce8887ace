// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One loop's node, and the running of it.
//
// Requests complete straight from the node's callbacks, so completion queues hold nothing. The loop's first one is
// still what runs the node, since the core knows when to poll such a queue and when to arm it.
#pragma once

#include "os/posix/posix.h"
#include "os/provider.h"
#include "soft/shm/node.h"
#include "soft/shm/provider/counters.h"

namespace rp::shm {

// Lives in os_instance.state.
class Driver : posix_watch, Pinned {
public:
    static Driver& of(const os_instance* instance) { return *static_cast<Driver*>(instance->state); }

    explicit Driver(rp_loop* loop);
    ~Driver();
    [[nodiscard]] rp_status open();
    // Which way bulk data takes here, and why.
    const char* remark() const;

    // Lives in os_cq.state.
    struct Queue : ListHook<> {
        os_cq* cq;
    };
    void add(os_cq& cq);
    void remove(os_cq& cq);
    uint32_t poll(const os_cq& cq);
    void arm(os_cq& cq);

    Node node;

private:
    bool runs_node(const os_cq& cq) const { return queues_.front().cq == &cq; }
    bool poll_node();
    void wake();
    void run_without_queue();

    rp_loop* loop_;
    Counters counters_;
    CopyMode copy_mode_ = CopyMode::automatic;
    List<Queue> queues_;
    Task unqueued_;
};

} // namespace rp::shm
