// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One loop's view of one device: its protection domain, completion queues, mappings and buffer pool.
//
// Two lifetimes. The native device stays open while it has claims; removal ends every claim and then closes it, so it
// never waits for the application. The struct stays until the last reference has gone, so that handles remain safe.
#pragma once

#include "core/loop/loop.h"
#include "core/memory/bounce.h"
#include "core/memory/buffer_pool.h"
#include "core/memory/mem.h"
#include "core/queues/completion_queue.h"
#include "core/util/callbacks.h"

namespace rp {

// Held by whatever has native objects on the device.
struct DeviceClaim : ListHook<> {
    DeviceClaim(rp_callback* evict_owner, void* owner) : evict{evict_owner}, context{owner} {}

    rp_callback* evict; // starts to end the owner; the claim is dropped later, never inside this call
    void* context;
};

// For rp_loop_destroy. A device that is needed again simply reopens.
void close_unused_devices(rp_loop* loop);

} // namespace rp

struct rp_device : os_device, rp::DeviceLink, rp::Pinned {
    // Finds the device or starts to open it, and returns it with a reference. It is open, or has failed, by the time a
    // job submitted after this call is done. Null without memory.
    static rp_device* acquire(rp::Instance& instance, uint64_t id);

    rp_device(rp::Instance& owner, uint64_t device_id);

    void retain() { ++references_; }
    void release();
    void claim(rp::DeviceClaim& claim) { claims_.push_back(claim); }
    void unclaim(rp::DeviceClaim& claim);

    // RP_OK while new work may start on it.
    rp_status status() const { return status_; }
    void submit(rp::Job& job, rp_callback* work, rp_callback* done, void* context)
    {
        loop->slow_calls.submit(provider, job, work, done, context);
    }
    // If the failure is for lack of memory, releases the pool's idle slabs. True if it is worth trying again.
    bool make_room_after(rp_status failure);
    void notify_removed() { removed_.post(); }
    void close_if_unused();

    rp_loop* const loop;
    const os_provider& provider;
    rp::CompletionQueues completion_queues{*this};
    rp::Mappings mappings{*this};
    rp::BufferPool buffers{*this, loop};
    rp::Bounces bounces{*this};

private:
    enum class Phase : uint8_t { opening, open, closing, closed };

    void open_native();
    void on_opened();
    void on_removed();
    void retire(rp_status reason);
    void close_if_unclaimed();
    void close_native();
    void on_closed();

    Phase phase_ = Phase::opening;
    rp_status status_ = RP_OK;
    rp_status opened_ = RP_OK; // the job's result
    uint32_t references_ = 1;  // its own, until it has closed
    rp::List<rp::DeviceClaim> claims_;
    rp::Job job_{};
    rp::Task removed_{loop, rp::method<&rp_device::on_removed>, this};
};
