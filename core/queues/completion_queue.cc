// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/queues/completion_queue.h"

#include "core/queues/device.h"
#include "core/util/report.h"

#include <algorithm>

namespace rp {

namespace {

constexpr uint32_t usual_entries = 4096;
constexpr uint32_t poll_budget = 256;

} // namespace

CompletionQueue::CompletionQueue(rp_device& owner, uint32_t size, const os_srq* srq)
    : os_cq{.device = &owner, .entries = size, .state = tail_of(this)}, device_{owner}, srq_{srq},
      room_{size - (srq != nullptr ? srq->depth : 0)}, poll_{owner.loop, method<&CompletionQueue::poll>, this}
{
}

void CompletionQueue::create_native()
{
    created_ = device_.provider.cq_create(this);
}

void CompletionQueue::on_created()
{
    failed_ = created_ != RP_OK;
    pollable_ = !failed_ && ListHook<>::is_linked();
    poll();
}

void CompletionQueue::destroy_native()
{
    if (created_ == RP_OK)
        device_.provider.cq_destroy(this);
}

void CompletionQueue::on_destroyed()
{
    destroy_with_tail(device_.loop, this, device_.provider.cq_bytes);
}

uint32_t CompletionQueue::poll_batch()
{
    return pollable_ ? device_.provider.cq_poll(this, poll_budget) : 0;
}

// Arming costs a doorbell and then an interrupt, so a queue that has yielded something is first polled again, after
// the callbacks have posted their answers.
void CompletionQueue::poll()
{
    if (!pollable_)
        return;
    if (device_.loop->polls_queues()) {
        device_.loop->start_polling(*this);
        poll_batch();
    } else if (poll_batch() != 0) {
        poll_.post();
    } else {
        arm();
    }
}

void CompletionQueue::arm()
{
    PolledLink::unlink();
    device_.provider.cq_arm(this);
    device_.loop->count(Counter::cq_arms);
    // Not every device reports a completion that slipped in before it was armed, so look again.
    if (poll_batch() != 0)
        poll_.post();
}

void CompletionQueue::drain()
{
    while (poll_batch() == poll_budget) {
    }
}

rp_status CompletionQueues::reserve(uint32_t entries, const os_srq* srq, CompletionQueue*& queue)
{
    queue = nullptr;
    if (device_.provider.cq_create == nullptr)
        return RP_OK;
    const auto fits = [&](const CompletionQueue& q) { return !q.failed_ && q.srq_ == srq && q.room_ >= entries; };
    if (const auto found = std::find_if(queues_.begin(), queues_.end(), fits); found != queues_.end()) {
        queue = &*found;
    } else {
        const uint32_t shared = srq != nullptr ? srq->depth : 0;
        if (entries + shared > device_.max_cq_entries)
            return fail(device_.loop, RP_E_TOO_BIG, "the queue depths add up to ", entries + shared,
                        ", and the device's completion queues hold ", device_.max_cq_entries);
        const uint32_t size = std::min(std::max(entries, usual_entries) + shared, device_.max_cq_entries);
        queue = create_with_tail<CompletionQueue>(device_.loop, device_.provider.cq_bytes, device_, size, srq);
        if (queue == nullptr)
            return RP_E_NO_MEMORY;
        queues_.push_front(*queue);
        device_.loop->count(Counter::cq_created);
        device_.submit(queue->create_, method<&CompletionQueue::create_native>, method<&CompletionQueue::on_created>,
                       queue);
    }
    queue->room_ -= entries;
    ++queue->users_;
    return RP_OK;
}

void CompletionQueues::unreserve(CompletionQueue* queue, uint32_t entries)
{
    if (queue == nullptr)
        return;
    queue->room_ += entries;
    // The last plain queue is kept, so that reconnecting does not make one each time.
    if (--queue->users_ == 0 && (queue->failed_ || queue->srq_ != nullptr || queues_.size() > 1))
        destroy(*queue);
}

void CompletionQueues::destroy_all()
{
    while (!queues_.empty())
        destroy(queues_.front());
}

void CompletionQueues::destroy(CompletionQueue& queue)
{
    erase(queues_, queue);
    queue.pollable_ = false;
    queue.PolledLink::unlink();
    device_.submit(queue.destroy_, method<&CompletionQueue::destroy_native>, method<&CompletionQueue::on_destroyed>,
                   &queue);
}

} // namespace rp

void core_cq_ready(os_cq* cq)
{
    static_cast<rp::CompletionQueue*>(cq)->notify();
}
