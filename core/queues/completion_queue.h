// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Completion queues, shared by the connections of one loop and device.
// A connection reserves an entry for every request that it can have outstanding, so no queue ever overflows.
#pragma once

#include "core/loop/loop.h"
#include "core/util/callbacks.h"

namespace rp {

class CompletionQueue : public os_cq, public ListHook<>, public PolledLink, Pinned {
public:
    CompletionQueue(rp_device& owner, uint32_t size, const os_srq* srq);

    // In a slow call that was submitted after the reservation: whether the native queue exists.
    rp_status created() const { return created_; }
    void notify() { poll_.post(); }
    // Polls until empty. It ends, since no callback runs meanwhile to post more.
    void drain();
    uint32_t poll_batch();
    // Also ends the loop's polling of it.
    RP_SIDE_PATH void arm();

private:
    friend class CompletionQueues;

    void create_native();
    void on_created();
    void destroy_native();
    void on_destroyed();
    void poll();

    rp_device& device_;
    const os_srq* srq_; // its whole depth is set aside, once for all its connections
    uint32_t room_;
    uint32_t users_ = 0;
    rp_status created_ = RP_OK;
    bool pollable_ = false;
    bool failed_ = false;
    Job create_{};
    Job destroy_{};
    Task poll_;
};

class CompletionQueues : Pinned {
public:
    explicit CompletionQueues(rp_device& device) : device_{device} {}

    // Makes another queue when none has room. `queue` is null for a provider without completion queues.
    [[nodiscard]] rp_status reserve(uint32_t entries, const os_srq* srq, CompletionQueue*& queue);
    void unreserve(CompletionQueue* queue, uint32_t entries);
    void destroy_all();

private:
    void destroy(CompletionQueue& queue);

    rp_device& device_;
    List<CompletionQueue> queues_;
};

} // namespace rp
