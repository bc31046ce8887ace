// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/queues.h"

#include "linux/run/device.h"
#include "linux/run/report.h"

#include <cinttypes>

namespace rp::run {

ib_uverbs_wc completion_of(uint64_t wr_id, uint32_t qp_number, const shm::Packet& message)
{
    ib_uverbs_wc completion{.wr_id = wr_id,
                            .opcode = message.kind == shm::Kind::write ? wc_receive_write : wc_receive,
                            .byte_len = message.bytes,
                            .qp_num = qp_number,
                            .src_qp = message.from,
                            .wc_flags = message.kind == shm::Kind::datagram ? wc_route_header : 0U,
                            .port_num = only_port};
    // Where RoCE has no service level, cards say which header a datagram has. UCX drops it otherwise.
    if (message.kind == shm::Kind::datagram)
        completion.sl = message.offset == 4 ? 2 : 1;
    if ((message.flags & shm::with_immediate) != 0) {
        completion.wc_flags |= wc_with_immediate;
        completion.ex.imm_data = htonl(message.immediate);
    } else if ((message.flags & shm::with_invalidate) != 0 && message.kind == shm::Kind::send) {
        completion.wc_flags |= wc_with_invalidate;
        completion.ex.invalidate_rkey = message.key;
    }
    return completion;
}

Queue::Queue() : ring_{device().arena}
{
}

Queue::~Queue()
{
    if (record_ != nullptr)
        device().arena.queues.give_back(place());
}

uint32_t Queue::place() const
{
    return record_ - device().arena.tables().queues;
}

int Queue::create(uint32_t entries, size_t entry_bytes)
{
    Arena& arena = device().arena;
    uint32_t taken = 0;
    SHM_TRY(ring_.create(entries, entry_bytes));
    SHM_TRY(arena.queues.take(taken));
    record_ = &arena.tables().queues[taken];
    const Arena::Alone alone{arena};
    record_->trigger = 0;
    publish();
    return 0;
}

void Queue::publish()
{
    record_->shape = ring_.shape();
    record_->address = address_of(ring_.head());
}

int Queue::prepare(uint32_t entries, Ring& successor) const
{
    return entries < ring_.size() ? EINVAL : successor.create(entries, size_t{1} << ring_.shape().shift);
}

void Queue::move_to(Ring& successor)
{
    const Arena::Alone alone{device().arena};
    ring_.move_to(successor);
    publish();
}

void CompletionQueue::arm(bool is_solicited_only)
{
    const Arena::Alone alone{device().arena};
    if (record_->trigger != QueueRecord::always)
        record_->trigger = is_solicited_only ? QueueRecord::if_solicited : QueueRecord::always;
}

bool CompletionQueue::push(const ib_uverbs_wc& completion, bool is_solicited)
{
    if (is_overrun_)
        return false;
    bool gives_notice = false;
    {
        const Arena::Alone alone{device().arena};
        is_overrun_ = ring_.size() == ring_.capacity();
        if (is_overrun_) {
            record_->trigger = QueueRecord::always; // keeps visitors away
        } else {
            const uint32_t index = ring_.producer();
            copy_bytes(ring_.entry(index), &completion, sizeof completion);
            ring_.set_producer(ring_.after(index));
            gives_notice = is_noticed(*record_, is_solicited || completion.status != 0);
            if (gives_notice)
                record_->trigger = QueueRecord::none;
        }
    }
    if (gives_notice)
        notices.raise();
    if (is_overrun_) {
        report_finding("cq_overrun", completion.qp_num,
                       "queue pair %#x: the completion of wr_id %#" PRIx64 " was lost (IBV_EVENT_CQ_ERR): "
                       "the completion queue is overrun, with all its %u entries unpolled",
                       completion.qp_num, uint64_t{completion.wr_id}, ring_.capacity());
        events.raise(Event::cq_error);
    }
    return !is_overrun_;
}

int ReceiveQueue::create(uint32_t entries, uint32_t segments)
{
    segments_ = segments;
    return Queue::create(entries, sizeof(ReceiveEntry) + segments * sizeof(rxe_sge));
}

bool ReceiveQueue::take(PostedReceive& receive)
{
    const Arena::Alone alone{device().arena};
    if (ring_.size() == 0)
        return false;
    const uint32_t index = ring_.consumer();
    receive.read(ring_, index, segments_);
    ring_.set_consumer(ring_.after(index));
    return true;
}

void ReceiveQueue::discard()
{
    const Arena::Alone alone{device().arena};
    ring_.set_consumer(ring_.producer());
}

void SharedReceiveQueue::set_limit(uint32_t limit)
{
    const Arena::Alone alone{device().arena};
    record_->trigger = limit;
}

void SharedReceiveQueue::check_limit()
{
    if (ring_.size() >= limit())
        return;
    set_limit(0);
    events.raise(Event::srq_limit);
}

} // namespace rp::run
