// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A shared receive queue. A completed receive passes to the queue pair that it met, and ends as that one's own do.
// The native queue goes when the owner (or the device's removal) has asked for that and the last connection is over.
#pragma once

#include "core/queues/device.h"
#include "core/queues/queue_pair.h"

struct rp_srq : os_srq, rp::Pinned {
    rp_srq(rp_device& owner, uint32_t size);

    // RP_OK while connections may join it.
    rp_status status() const { return status_; }
    // In a slow call: whether the native queue exists.
    rp_status created() const { return created_; }

    [[nodiscard]] rp_status post(rp_wr& wr);
    RP_SIDE_PATH void flush();
    RP_SIDE_PATH void complete(rp::Request& request, rp_status status, uint32_t qp_number);

    void add_user() { ++users_; }
    void attach(rp::QueuePair& queue_pair);
    void remove_user(rp::QueuePair& queue_pair);
    void abandon();

private:
    enum class Phase : uint8_t { creating, open, closing, closed };

    void create_native();
    void on_created();
    void evict() { retire(RP_E_DEVICE_REMOVED); }
    void retire(rp_status reason);
    void close_if_unused();
    void destroy_native();
    void on_destroyed();
    void deliver();
    void free();

    rp_device& device_;
    Phase phase_ = Phase::creating;
    rp_status status_ = RP_OK;
    rp_status created_ = RP_OK;
    rp_status refusal_ = RP_OK; // of receives, by the device
    bool abandoned_ = false;
    uint32_t users_ = 0;
    rp::Tree<rp::QueuePair, &rp::QueuePair::number> queue_pairs_;
    rp::Requests posted_; // or still in `fresh_`
    rp::Batch fresh_;
    uint32_t posted_count_ = 0;
    rp::Requests failed_;
    rp::Job job_{};
    rp::DeviceClaim claim_{rp::method<&rp_srq::evict>, this};
    rp::Step flush_{rp::method<&rp_srq::flush>, this};
    rp::Step deliver_{rp::method<&rp_srq::deliver>, this};
    rp::Step free_{rp::method<&rp_srq::free>, this};
};
