// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The way of a request from the device back to its owner.
#include "core/queues/device.h"
#include "core/queues/queue_pair.h"
#include "core/queues/srq.h"
#include "core/util/assert.h"

namespace rp {

namespace {

// The answers to a long burst leave in parts, so that the peer works on the first while we make the next. Below this,
// software iWARP's further system calls cost more than that gains.
constexpr uint32_t max_receives_per_round = 128;

bool is_own(const rp_wr& wr)
{
    return wr.done == nullptr;
}

} // namespace

void QueuePair::complete(Request& request, rp_status status)
{
    if (status != RP_OK)
        on_failed(request, status);
    else if (request.wr().op == RP_OP_RECEIVE)
        on_received(request);
    else if (request.follows_unsignalled)
        on_run_sent(request);
    else
        on_sent(request);
}

void QueuePair::complete_shared(Request& request, rp_status status)
{
    receives_.push_back(request);
    ++receive_count_;
    complete(request, status);
}

void QueuePair::on_failed(Request& request, rp_status status)
{
    rp_wr& wr = request.wr();
    const bool lacks_resources = !is_halted() && (status == RP_E_NO_RESOURCES || status == RP_E_NO_MEMORY);
    if (wr.op == RP_OP_EXPOSE && (posting_ || lacks_resources) && status != RP_E_FLUSHED && !is_own(wr) &&
        static_cast<Region*>(request.region)->open_key == 0) {
        leave_device(request);
        return on_exposure_failed(request, status);
    }
    // The first fault is where the queue stopped, so the requests before it went through. A flush proves nothing.
    if (request.follows_unsignalled && status != RP_E_FLUSHED && !is_halted())
        complete_unsignalled_before(request);
    wr.status = status;
    fail(status, status == RP_E_FLUSHED);
}

void QueuePair::on_received(Request& request)
{
    rp_wr& wr = request.wr();
    if (ep_.is_datagram)
        on_datagram_received(wr);
    // Every protocol parses `bytes` of the buffer, and some drivers take that number from the peer's packet.
    if (!request.has_room_for(wr.bytes))
        return on_failed(request, refuse(device(), RP_E_DEVICE_FAULT, "it reported more bytes than a receive holds"));
    erase(receives_, request);
    --receive_count_;
    on_arrival();
    loop_->count(Counter::wr_receives);
    loop_->count(Counter::bytes_received, wr.bytes);
    if ((wr.flags & RP_WR_INVALIDATE) != 0)
        on_invalidated(wr.remote_key);
    make_done(request, RP_OK);
}

void QueuePair::on_arrival()
{
    ++arrivals_;
    if (holds_transfers_)
        release_transfers();
}

void QueuePair::on_run_sent(Request& last)
{
    complete_unsignalled_before(last);
    on_sent(last);
}

// A send queue completes in order and reports every failure, so those that it has passed in silence have succeeded.
void QueuePair::complete_unsignalled_before(Request& request)
{
    const auto is_silent = [](const Request& earlier) {
        return earlier.is_unsignalled && earlier.holder == Request::Holder::device;
    };
    const auto end = posted_sends_.iterator_to(request);
    auto next = end;
    while (next != posted_sends_.begin() && is_silent(*std::prev(next)))
        --next;
    while (next != end) {
        Request& silent = *next++;
        silent.holder = Request::Holder::core;
        on_sent(silent);
    }
}

void QueuePair::leave_device(Request& request)
{
    erase(posted_sends_, request);
    ++send_room_;
    if (!waiting_sends_.empty())
        schedule_flush();
}

void QueuePair::on_sent(Request& request)
{
    leave_device(request);
    const rp_wr& wr = request.wr();
    if (wr.op != RP_OP_SEND)
        return on_rdma_done(request);
    if (ep_.is_datagram)
        AddressHandles::give_back(*request.address_handle);
    loop_->count(Counter::wr_sends);
    loop_->count(Counter::bytes_sent, wr.bytes);
    // Sends complete in order, so none overtakes one that waits for its region.
    if (request.region != nullptr || !revoking_.empty())
        return await_revocation(request);
    make_done(request, RP_OK);
}

void QueuePair::on_rdma_done(Request& request)
{
    rp_wr& wr = request.wr();
    auto* region = static_cast<Region*>(request.region);
    if (is_own(wr)) {
        request.holder = Request::Holder::owner;
        reads_ -= wr.op == RP_OP_READ ? 1 : 0;
        if (region != nullptr)
            on_own_region_done(*region, wr.op);
        return;
    }
    switch (wr.op) {
    case RP_OP_EXPOSE:
        return on_exposed(request);
    case RP_OP_REVOKE:
        // Once halted, the region is left for finish(), since a slow call may be destroying it.
        if (is_halted())
            return revoking_.push_back(request);
        regions_.give_back(*region);
        return make_done(request, RP_OK);
    case RP_OP_WRITE:
        loop_->count(Counter::wr_writes);
        loop_->count(Counter::bytes_written, wr.bytes);
        break;
    default:
        loop_->count(wr.op == RP_OP_READ ? Counter::wr_reads : Counter::wr_atomics);
        loop_->count(Counter::bytes_read, wr.op == RP_OP_READ ? wr.bytes : 0);
        --reads_;
        on_arrival();
    }
    if (region != nullptr)
        return await_revocation(request);
    make_done(request, RP_OK);
}

// The owner gets its memory back only when the core's key for it is dead.
void QueuePair::await_revocation(Request& request)
{
    request.wr().status = RP_OK;
    revoking_.push_back(request);
    auto* region = static_cast<Region*>(request.region);
    if (region == nullptr)
        return;
    region->own_wr.remote_key = region->key;
    region->own_wr.segment_count = 0;
    region->own_wr.flags = 0;
    if (Request::of(region->own_wr).holder != Request::Holder::owner)
        region->revoke_due = true;
    else
        queue_first(region->own_wr, RP_OP_REVOKE, region);
}

void QueuePair::on_own_region_done(Region& region, uint16_t op)
{
    if (op == RP_OP_EXPOSE)
        regions_.on_opened(region);
    if (op == RP_OP_EXPOSE && std::exchange(region.revoke_due, false))
        queue_first(region.own_wr, RP_OP_REVOKE, &region);
    if (op == RP_OP_EXPOSE || is_halted())
        return;
    region.served->region = nullptr;
    regions_.give_back(region);
    while (!revoking_.empty() && revoking_.front().region == nullptr)
        make_done(*take_front(revoking_), RP_OK);
}

void QueuePair::make_done(Request& request, rp_status status)
{
    request.wr().status = status;
    if (status != RP_OK)
        request.wr().bytes = 0;
    done_.push_back(request);
    if (!posting_) // else the flush ends by delivering
        loop_->defer(deliver_);
}

RP_HOT_PATH void QueuePair::deliver()
{
    // InfiniBand can complete a receive before it reports the connection.
    if (state_ != State::up && state_ != State::halted)
        return;
    for (uint32_t receives_left = max_receives_per_round; !done_.empty();) {
        Request& request = done_.front();
        if (const rp_wr& wr = request.wr(); wr.op == RP_OP_RECEIVE) {
            if (receives_left-- == 0)
                return loop_->defer(deliver_);
            if ((wr.flags & RP_WR_INVALIDATE) != 0 && !end_invalidated(wr.remote_key))
                return;
        }
        done_.pop_front();
        hand_back(request, provider_, id_, traced_id_);
    }
}

// After destroy_native, so no key is open any more. That is why a revoke always succeeds.
void QueuePair::finish()
{
    const bool was_up = std::exchange(state_, State::finished) == State::halted;
    receive_limit_ = 0;
    Requests left;
    for (Requests* list : {&done_, &revoking_, &receives_, &posted_sends_, &waiting_sends_})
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
        else if (!was_up && wr.status == RP_OK)
            wr.status = RP_E_FLUSHED;
        if (wr.status != RP_OK) {
            wr.bytes = 0;
            loop_->count(Counter::wr_failures);
        }
        hand_back(*request, provider_, id_, traced_id_);
    }
    if (ep_.srq != nullptr)
        static_cast<rp_srq*>(std::exchange(ep_.srq, nullptr))->remove_user(*this);
}

} // namespace rp

RP_HOT_PATH void core_complete(rp_wr* wr, rp_status status, uint32_t qp_number)
{
    rp::Request& request = rp::Request::of(*wr);
    RP_ASSERT(request.holder == rp::Request::Holder::device);
    request.holder = rp::Request::Holder::core;
    if (request.is_shared)
        request.srq->complete(request, status, qp_number);
    else
        request.queue_pair->complete(request, status);
}
