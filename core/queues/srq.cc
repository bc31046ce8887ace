// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/queues/srq.h"

#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/report.h"

using namespace rp;

rp_srq::rp_srq(rp_device& owner, uint32_t size)
    : os_srq{.device = &owner, .depth = size, .state = tail_of(this)}, device_{owner}
{
    device_.retain();
    device_.claim(claim_);
    device_.submit(job_, method<&rp_srq::create_native>, method<&rp_srq::on_created>, this);
}

void rp_srq::create_native()
{
    created_ = device_.provider.srq_create(this);
}

void rp_srq::on_created()
{
    phase_ = Phase::open;
    if (created_ != RP_OK)
        retire(created_);
    flush();
    close_if_unused();
}

rp_status rp_srq::post(rp_wr& wr)
{
    if (phase_ > Phase::open || (status_ != RP_OK && !abandoned_))
        return RP_E_CLOSED;
    if (wr.op != RP_OP_RECEIVE)
        return fail(device_.loop, RP_E_INVALID, "a shared receive queue takes only RP_OP_RECEIVE");
    if (posted_count_ == depth)
        return RP_E_AGAIN;
    RP_TRY(admit(wr, RP_OP_RECEIVE, device_, nullptr, false));
    Request& request = Request::of(wr);
    request.srq = this;
    request.is_shared = true;
    posted_.push_back(request);
    ++posted_count_;
    fresh_.add(request);
    sync_for_device(request);
    device_.loop->defer_flush(flush_);
    return RP_OK;
}

void rp_srq::flush()
{
    if (fresh_.empty() || phase_ != Phase::open || created_ != RP_OK)
        return;
    if (const rp_status status = device_.provider.srq_post(this, fresh_.take()); status != RP_OK) {
        // Its connections would starve, each at some later message.
        refusal_ = status;
        for (QueuePair& queue_pair : queue_pairs_)
            queue_pair.fail(status, false);
        retire(status);
    }
}

void rp_srq::complete(Request& request, rp_status status, uint32_t qp_number)
{
    erase(posted_, request);
    --posted_count_;
    if (QueuePair* queue_pair = find(queue_pairs_, qp_number))
        return queue_pair->complete_shared(request, status);
    failed_.push_back(request);
    device_.loop->defer(deliver_);
}

void rp_srq::attach(QueuePair& queue_pair)
{
    queue_pairs_.insert(queue_pair);
    if (refusal_ != RP_OK)
        queue_pair.fail(refusal_, false);
}

void rp_srq::remove_user(QueuePair& queue_pair)
{
    if (queue_pair.is_linked())
        erase(queue_pairs_, queue_pair);
    --users_;
    close_if_unused();
}

void rp_srq::abandon()
{
    abandoned_ = true;
    retire(RP_E_CLOSED);
    if (phase_ == Phase::closed)
        device_.loop->defer(free_);
}

void rp_srq::retire(rp_status reason)
{
    if (status_ == RP_OK)
        status_ = reason;
    close_if_unused();
}

void rp_srq::close_if_unused()
{
    if (status_ == RP_OK || phase_ != Phase::open || users_ != 0)
        return;
    phase_ = Phase::closing;
    device_.submit(job_, method<&rp_srq::destroy_native>, method<&rp_srq::on_destroyed>, this);
}

void rp_srq::destroy_native()
{
    if (created_ == RP_OK)
        device_.provider.srq_destroy(this);
}

void rp_srq::on_destroyed()
{
    phase_ = Phase::closed;
    failed_.splice(failed_.end(), posted_);
    deliver();
    device_.unclaim(claim_);
    if (abandoned_)
        device_.loop->defer(free_);
}

void rp_srq::deliver()
{
    while (Request* request = take_front(failed_)) {
        request->wr().bytes = 0;
        hand_back(*request, device_.provider, nullptr, nullptr);
    }
}

void rp_srq::free()
{
    rp_device& owner = device_;
    destroy_with_tail(owner.loop, this, owner.provider.srq_bytes);
    owner.release();
}

rp_status rp_srq_create(rp_device* device, uint32_t depth, rp_srq** srq)
{
    if (device == nullptr || srq == nullptr)
        return RP_E_INVALID;
    RP_TRY(check_context(device->loop));
    if (depth == 0)
        return fail(device->loop, RP_E_INVALID, "a shared receive queue needs a depth");
    RP_TRY(device->status());
    if ((device->info.capabilities & RP_CAN_SHARE_RECEIVES) == 0)
        return fail(device->loop, RP_E_UNSUPPORTED, "it has no shared receive queues");
    if (depth > device->info.max_queue_depth)
        return fail(device->loop, RP_E_TOO_BIG, "the device's queues hold ", device->info.max_queue_depth, " requests");
    *srq = create_with_tail<rp_srq>(device->loop, device->provider.srq_bytes, *device, depth);
    return *srq != nullptr ? RP_OK : RP_E_NO_MEMORY;
}

rp_status rp_srq_post(rp_srq* srq, rp_wr* wr)
{
    if (srq == nullptr || wr == nullptr)
        return RP_E_INVALID;
    RP_TRY(check_context(srq->device->instance->loop));
    return srq->post(*wr);
}

void rp_srq_destroy(rp_srq* srq)
{
    if (srq != nullptr && check_context(srq->device->instance->loop) == RP_OK)
        srq->abandon();
}
