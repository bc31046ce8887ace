// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The way of a request from the device back to its owner.
#include "core/assert.h"
#include "core/device.h"
#include "core/queue_pair.h"
#include "core/srq.h"

namespace rp {

namespace {

bool is_own(const rp_wr& wr)
{
    return wr.done == nullptr;
}

} // namespace

void QueuePair::complete(Request& request, rp_status status)
{
    rp_wr& wr = request.wr();
    if (status == RP_OK && wr.op == RP_OP_RECEIVE) {
        erase(posted_receives_, request);
        on_received(wr);
        make_done(request, RP_OK);
    } else if (status == RP_OK) {
        erase(posted_sends_, request);
        on_sent(request);
    } else if (wr.op == RP_OP_EXPOSE && posting_ && status != RP_E_FLUSHED && !is_own(wr)) {
        erase(posted_sends_, request);
        regions_.give_back(*static_cast<Region*>(request.region));
        make_done(request, status);
    } else {
        wr.status = status;
        fail(status, status == RP_E_FLUSHED);
    }
    if (!waiting_sends_.empty())
        schedule_flush();
}

void QueuePair::complete_shared(Request& request, rp_status status)
{
    posted_receives_.push_back(request);
    complete(request, status);
}

void QueuePair::on_received(rp_wr& wr)
{
    heard_ = true;
    holding_ = false;
    if (ep_.is_datagram)
        on_datagram_received(wr);
    loop_->count(Counter::wr_receives);
    loop_->count(Counter::bytes_received, wr.bytes);
    if ((wr.flags & RP_WR_INVALIDATE) == 0 || halted_) // once halted, a slow call may be destroying the regions
        return;
    loop_->count(Counter::keys_invalidated_by_peer);
    if (Region* region = regions_.published(wr.remote_key))
        region->invalidated = true;
}

void QueuePair::on_sent(Request& request)
{
    rp_wr& wr = request.wr();
    auto* region = static_cast<Region*>(request.region);
    if (is_own(wr)) {
        reads_ -= wr.op == RP_OP_READ ? 1 : 0;
        if (region != nullptr)
            on_carrier_done(*region, wr.op);
        return;
    }
    switch (wr.op) {
    case RP_OP_EXPOSE:
        loop_->count(Counter::wr_exposures);
        wr.remote_key = region->key;
        wr.remote_addr = region->addr;
        regions_.publish(*region);
        return make_done(request, RP_OK);
    case RP_OP_REVOKE:
        // Once halted, the region is left for finish(), since a slow call may be destroying it.
        if (halted_)
            return revoking_.push_back(request);
        regions_.give_back(*region);
        return make_done(request, RP_OK);
    case RP_OP_SEND:
        if (ep_.is_datagram)
            AddressHandles::give_back(*request.address_handle);
        loop_->count(Counter::wr_sends);
        loop_->count(Counter::bytes_sent, wr.bytes);
        break;
    case RP_OP_WRITE:
        loop_->count(Counter::wr_writes);
        loop_->count(Counter::bytes_written, wr.bytes);
        break;
    default:
        loop_->count(Counter::wr_reads);
        loop_->count(Counter::bytes_read, wr.bytes);
        --reads_;
        heard_ = true;
    }
    // The owner gets its memory back only when the core's key for it is dead. Sends complete in order, so none
    // overtakes one that waits for that.
    if (region == nullptr && (wr.op != RP_OP_SEND || revoking_.empty()))
        return make_done(request, RP_OK);
    wr.status = RP_OK;
    revoking_.push_back(request);
    if (region != nullptr) {
        region->carrier.remote_key = region->key;
        region->carrier.segment_count = 0;
        region->carrier.flags = 0;
        if (Request::of(region->carrier).is_linked())
            region->revoke_due = true;
        else
            queue_first(region->carrier, RP_OP_REVOKE, region);
    }
}

void QueuePair::on_carrier_done(Region& region, uint16_t op)
{
    if (op == RP_OP_EXPOSE && std::exchange(region.revoke_due, false))
        queue_first(region.carrier, RP_OP_REVOKE, &region);
    if (op == RP_OP_EXPOSE || halted_)
        return;
    region.served->region = nullptr;
    regions_.give_back(region);
    while (!revoking_.empty() && revoking_.front().region == nullptr)
        make_done(*take_front(revoking_), RP_OK);
}

void QueuePair::make_done(Request& request, rp_status status)
{
    request.wr().status = status;
    done_.push_back(request);
    loop_->defer(deliver_);
}

void QueuePair::deliver()
{
    // InfiniBand can complete a receive before it reports the connection.
    if (!started_)
        return;
    while (Request* request = take_front(done_))
        hand_back(request->wr(), id_);
}

void QueuePair::finish()
{
    finished_ = true;
    Requests left;
    for (Requests* list : {&done_, &revoking_, &posted_receives_, &waiting_receives_, &posted_sends_, &waiting_sends_})
        left.splice(left.end(), *list);
    left.remove_if([](const Request& request) { return is_own(request.wr()); });
    regions_.free_all();
    address_handles_.free_all();
    if (ep_.device != nullptr)
        device().completion_queues.unreserve(std::exchange(cq_, nullptr), cq_entries_);

    while (Request* request = take_front(left)) {
        rp_wr& wr = request->wr();
        if (wr.op == RP_OP_REVOKE)
            wr.status = RP_OK;
        else if (!started_ && wr.status == RP_OK)
            wr.status = RP_E_FLUSHED;
        if (wr.status != RP_OK)
            loop_->count(Counter::wr_failures);
        hand_back(wr, id_);
    }
    if (ep_.srq != nullptr)
        static_cast<rp_srq*>(std::exchange(ep_.srq, nullptr))->remove_user(*this);
}

} // namespace rp

void core_complete(rp_wr* wr, rp_status status, uint32_t qp_number)
{
    rp::Request& request = rp::Request::of(*wr);
    RP_ASSERT(request.at_device);
    request.at_device = false;
    if (request.is_shared)
        request.srq->complete(request, status, qp_number);
    else
        request.queue_pair->complete(request, status);
}
