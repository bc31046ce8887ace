// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Completion queues and receive queues. Visitors move their rings too, so each step closes the gate. A call that
// returns an int gives 0 or an errno.
#pragma once

#include "linux/run/objects.h"
#include "linux/run/ring.h"

namespace rp::run {

// Whether a successful completion would be an event.
inline bool is_noticed(const QueueRecord& queue, bool is_solicited)
{
    return queue.trigger == QueueRecord::always || (queue.trigger == QueueRecord::if_solicited && is_solicited);
}

// Of a receive that has succeeded.
ib_uverbs_wc completion_of(uint64_t wr_id, uint32_t qp_number, const shm::Packet& message);

// A ring, and its record for visitors.
class Queue : Pinned {
public:
    Queue();
    ~Queue();

    const Ring& ring() const { return ring_; }
    uint32_t place() const;

    // The first step of a resize. EINVAL if what is queued would not fit.
    [[nodiscard]] int prepare(uint32_t entries, Ring& successor) const;
    void move_to(Ring& successor);

protected:
    [[nodiscard]] int create(uint32_t entries, size_t entry_bytes);

    Ring ring_;
    QueueRecord* record_ = nullptr;

private:
    void publish();
};

class CompletionQueue final : public Object, public Queue {
public:
    static constexpr Kind own_kind = Kind::completions;
    CompletionQueue(std::shared_ptr<EventQueue> channel, std::shared_ptr<EventQueue> async, uint64_t user_handle)
        : Object{own_kind}, notices{std::move(channel), user_handle}, events{std::move(async), user_handle}
    {
    }

    [[nodiscard]] int create(uint32_t entries) { return Queue::create(entries, sizeof(ib_uverbs_wc)); }
    void arm(bool is_solicited_only);
    // False if it is overrun, now or since earlier. As on a card, it then takes nothing more.
    bool push(const ib_uverbs_wc& completion, bool is_solicited);

    EventSource notices, events;

private:
    bool is_overrun_ = false;
};

class ReceiveQueue : public Queue {
public:
    [[nodiscard]] int create(uint32_t entries, uint32_t segments);
    // False if it is empty.
    bool take(PostedReceive& receive);
    void discard();
    uint32_t segments() const { return segments_; }

private:
    uint32_t segments_ = 0;
};

class SharedReceiveQueue final : public Object, public ReceiveQueue {
public:
    static constexpr Kind own_kind = Kind::shared_receives;
    SharedReceiveQueue(Domain& owner, std::shared_ptr<EventQueue> async, uint64_t user_handle)
        : Object{own_kind}, domain{&owner}, events{std::move(async), user_handle}
    {
    }

    uint32_t limit() const { return record_->trigger; }
    void set_limit(uint32_t limit);
    // After a receive has been taken.
    void check_limit();

    Use<Domain> domain;
    EventSource events;
};

} // namespace rp::run
