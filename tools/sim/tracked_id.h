// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An id and its requests, held to the promises of cm.h and wr.h. It outlives the id, to notice what comes too late.
#pragma once

#include "rdmaport/datagram.h"
#include "tools/sim/workload.h"

namespace rp::trial {

class TrackedId;

// A request that owns its memory, and gives it back when it goes.
struct Operation : rp_wr, Pinned {
    Operation(TrackedId& on, rp_op kind);
    ~Operation();

    // Adds a segment: from the pool or, where that is allowed, perhaps from mapped memory of its own.
    bool add_segment(uint32_t segment_bytes, bool may_be_scattered);
    void write(ConstBytes data);
    std::vector<uint8_t> read() const;

    TrackedId& owner;
    uint32_t serial = 0;
    uint32_t tag = 0;
    rp_destination peer{};

private:
    const rp_buffer* pooled_[RP_MAX_SEGMENTS]{};
    rp_segment owned_[RP_MAX_SEGMENTS]{};
};

using OperationPtr = std::unique_ptr<Operation>;

class TrackedId : Pinned {
public:
    TrackedId(Trial& owner, Machine& on, size_t& all_outstanding)
        : trial{owner}, machine{on}, all_outstanding_{all_outstanding}
    {
    }
    virtual ~TrackedId() = default;

    bool create(bool is_datagram);
    void adopt(rp_cm_id* offered);
    void destroy();
    // False, and the id is on its way out, unless `status` is RP_OK.
    bool require(rp_status status);
    bool post(OperationPtr operation);
    bool is_up() const { return is_established && id != nullptr && !is_ending; }
    const rp_device_info& device() const { return *rp_device_query(rp_cm_device(id)); }

    Trial& trial;
    Machine& machine;
    rp_cm_id* id = nullptr;
    bool is_established = false;
    bool is_ending = false;
    uint32_t transmitting = 0; // outstanding requests other than receives

protected:
    // The id is destroyed after a final one.
    virtual void on_event(const rp_cm_event& event) = 0;
    virtual void on_success(OperationPtr operation) = 0;

private:
    friend Operation;

    void take_event(const rp_cm_event* event);
    void take_completion(rp_wr& wr);

    size_t& all_outstanding_;
    std::vector<const rp_wr*> outstanding_;
    uint32_t posted_ = 0;
    uint32_t last_send_ = 0;
    uint32_t last_receive_ = 0;
};

} // namespace rp::trial
