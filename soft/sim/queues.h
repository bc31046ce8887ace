// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A request while a device has it, and the queues that it passes through.
#pragma once

#include "soft/sim/mapping.h"

namespace rp::sim {

class Endpoint;

// It is also its own packet, which may outlive the request.
struct Work {
    Work(Host& poster, Endpoint* on, rp_wr* request);

    void gather();
    void scatter(ConstBytes data);
    // The device is done with the request and its memory.
    void release();
    // iWARP's close travels in line with the data.
    bool is_close() const { return op == 0; }
    // The peer's device answers it, and serves only so many at once.
    bool is_answered() const { return op == RP_OP_READ || os_is_atomic(op); }
    bool is_silent() const { return is_unsignalled && status == RP_OK; }
    std::string describe() const;

    Host& host;
    Endpoint* endpoint; // null for a shared receive, until a message takes it
    rp_wr* wr;          // null once the device has let go
    uint64_t posted_ns;
    uint64_t arrival_ns = 0;
    uint64_t remote_addr = 0;
    rp_operands operands{};
    uint32_t number = 0; // in its queue, from 1
    uint32_t flags = 0;
    uint32_t remote_key = 0;
    uint32_t immediate = 0;
    uint32_t bytes = 0;
    uint16_t op = 0;
    bool is_unsignalled = false;
    bool is_done = false;
    rp_status status = RP_OK;
    std::array<Piece, RP_MAX_SEGMENTS> pieces;
    std::vector<uint8_t> payload;

private:
    void report_change();
};

using WorkPtr = std::shared_ptr<Work>;
using Works = std::list<WorkPtr>;

const Work* find_user(const Works& works, const Mapping& mapping);

// It interrupts only for a completion that comes after it was armed, as qedr's and IBTF's do.
class CompletionQueue : Pinned {
public:
    CompletionQueue(Host& host, os_cq& cq) : host_{host}, cq_{&cq} {}

    void push(const WorkPtr& work, rp_status status);
    uint32_t poll(uint32_t budget);
    void arm() { is_armed_ = true; }
    bool awaits_poll(const Endpoint& endpoint) const;
    void purge(const Endpoint& endpoint);
    void destroy();
    const Works& entries() const { return entries_; }

private:
    Host& host_;
    os_cq* cq_;
    bool is_armed_ = false;
    Works entries_;
};

struct ReceiveQueue {
    rp_status post(Host& host, Endpoint* endpoint, rp_wr* batch, uint32_t depth);

    Works posted;
    uint32_t total = 0;
    bool has_refused = false; // so a missing receive is not the application's doing
};

// The state of a provider's object is a pointer to ours.
template <class Ours, class Object>
Ours*& state_of(const Object* object)
{
    return *static_cast<Ours**>(object->state);
}

} // namespace rp::sim
