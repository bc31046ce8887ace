// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A queue pair's life, and the way of a request to the device. queue_pair_completion.cc has the way back.
#include "core/queues/queue_pair.h"

#include "core/queues/device.h"
#include "core/queues/srq.h"
#include "core/util/assert.h"
#include "core/util/report.h"
#include "core/util/sized.h"

#include <algorithm>

namespace rp {

namespace {

constexpr uint32_t default_depth = 64;
constexpr uint64_t default_dead_peer_ns = 60 * RP_SECOND;
constexpr uint32_t max_signal_interval = 16;

} // namespace

QueuePair::QueuePair(os_ep& ep, rp_cm_id* id, FaultHandler* on_fault, void* context)
    : ep_{ep}, loop_{ep.instance->loop}, provider_{*static_cast<Instance*>(ep.instance)->provider}, id_{id},
      traced_id_{id}, on_fault_{on_fault}, context_{context}
{
}

rp_status QueuePair::configure(const rp_cm_params& params)
{
    const uint32_t max_depth = device().info.max_queue_depth;
    rp_srq* srq = params.srq;
    if (srq != nullptr && (srq->device != ep_.device || receive_count_ != 0 || ep_.is_datagram))
        return rp::fail(loop_, RP_E_INVALID,
                        "a shared receive queue serves only connections of its own device that have posted no receive");
    if (srq != nullptr)
        RP_TRY(srq->status());
    const uint32_t send_depth = std::min(or_default(params.send_depth, default_depth), max_depth);
    const uint32_t recv_depth = std::clamp(or_default(params.recv_depth, default_depth), receive_count_, max_depth);
    const uint32_t entries = send_depth + (srq != nullptr ? 0 : recv_depth);
    if (params.regions != 0 && ep_.is_datagram)
        return rp::fail(loop_, RP_E_INVALID, "a datagram id has no regions");
    RP_TRY(regions_.reserve(params.regions));
    RP_TRY(device().completion_queues.reserve(entries, srq, cq_));

    cq_entries_ = entries;
    ep_.cq = cq_;
    ep_.srq = srq;
    ep_.send_depth = send_room_ = send_depth;
    ep_.recv_depth = receive_limit_ = entries - send_depth;
    ep_.flags = params.flags;
    ep_.dead_peer_ns = or_default(params.dead_peer_ns, default_dead_peer_ns);
    if (srq != nullptr)
        srq->add_user();
    return RP_OK;
}

rp_status QueuePair::create_native()
{
    if (cq_ != nullptr)
        RP_TRY(cq_->created());
    if (ep_.srq != nullptr)
        RP_TRY(static_cast<rp_srq*>(ep_.srq)->created());
    RP_TRY(provider_.qp_create(&ep_));
    return regions_.create_reserved();
}

void QueuePair::attach()
{
    if (state_ == State::idle)
        state_ = State::attached;
    number = ep_.qp_number;
    if (ep_.srq != nullptr)
        static_cast<rp_srq*>(ep_.srq)->attach(*this);
    flush_receives();
}

void QueuePair::start(uint32_t read_depth)
{
    state_ = is_halted() ? State::halted : State::up;
    read_depth_ = read_depth;
    schedule_flush();
    loop_->defer(deliver_);
}

void QueuePair::halt()
{
    if (!is_halted())
        state_ = state_ == State::up ? State::halted : State::halted_early;
}

void QueuePair::release_transfers()
{
    holds_transfers_ = false;
    schedule_flush();
}

bool QueuePair::send_empty(rp_op op)
{
    if (state_ != State::up || Request::of(empty_).holder != Request::Holder::owner)
        return false;
    empty_.remote_key = 1; // some cards refuse key 0 even so
    queue_first(empty_, op, nullptr);
    return true;
}

void QueuePair::fail(rp_status fault, bool symptom)
{
    halt();
    on_fault_(context_, fault, symptom);
}

// An unsignalled request that succeeded never completes, but a signalled one follows it.
bool QueuePair::is_flushed()
{
    if (cq_ == nullptr)
        return true;
    const auto is_out = [](const Request& request) {
        return request.holder == Request::Holder::device && !request.is_unsignalled;
    };
    const rp_wr* unposted = fresh_receives_.first();
    const auto posted_end = std::find_if(receives_.begin(), receives_.end(),
                                         [&](const Request& request) { return &request.wr() == unposted; });
    return std::none_of(receives_.begin(), posted_end, is_out) &&
           std::none_of(posted_sends_.begin(), posted_sends_.end(), is_out);
}

void QueuePair::drain()
{
    if (cq_ != nullptr)
        cq_->drain();
}

void QueuePair::destroy_native()
{
    regions_.destroy_native();
    address_handles_.destroy_native();
}

RP_HOT_PATH rp_status QueuePair::post(rp_wr& wr)
{
    if (ep_.is_datagram)
        return post_datagram(wr);
    if (wr.op == RP_OP_RECEIVE)
        return post_receive(wr);
    return wr.op == RP_OP_SEND ? post_send(wr, RP_OP_SEND) : post_rdma(wr);
}

rp_status QueuePair::check_receive() const
{
    if (receive_count_ < receive_limit_)
        return RP_OK;
    if (state_ == State::finished)
        return RP_E_CLOSED;
    if (ep_.srq != nullptr)
        return refuse(device(), RP_E_INVALID, "the connection takes its receives from rp_srq_post");
    return ep_.recv_depth == 0 && receive_count_ < device().info.max_queue_depth ? RP_OK : RP_E_AGAIN;
}

rp_status QueuePair::post_receive(rp_wr& wr)
{
    RP_TRY(check_receive());
    RP_TRY(admit(wr, RP_OP_RECEIVE, device(), traced_id_, ep_.is_datagram));
    Request& request = Request::of(wr);
    request.queue_pair = this;
    receives_.push_back(request);
    ++receive_count_;
    fresh_receives_.add(request);
    if (provider_.mem_sync != nullptr)
        sync_for_device(request);
    schedule_flush();
    return RP_OK;
}

rp_status QueuePair::post_send(rp_wr& wr, rp_op op)
{
    if (state_ == State::finished)
        return RP_E_CLOSED;
    RP_TRY(admit(wr, op, device(), traced_id_, ep_.is_datagram));
    Request& request = Request::of(wr);
    request.queue_pair = this;
    waiting_sends_.push_back(request);
    if (provider_.mem_sync != nullptr)
        sync_for_device(request);
    schedule_flush();
    return RP_OK;
}

rp_status QueuePair::post_rdma(rp_wr& wr)
{
    if (state_ == State::finished)
        return RP_E_CLOSED;
    if (wr.op < RP_OP_WRITE || wr.op > RP_OP_COMPARE_SWAP)
        return refuse(device(), RP_E_INVALID, "`op` is not one of enum rp_op");
    RP_TRY(check_agreement(wr));
    return wr.op == RP_OP_REVOKE ? post_revoke(wr) : post_send(wr, static_cast<rp_op>(wr.op));
}

// Whether the connection can carry the request. What is not settled yet is checked again when the request's turn comes.
rp_status QueuePair::check_agreement(const rp_wr& wr) const
{
    if (is_read_or_atomic(wr.op) && state_ == State::up && read_depth_ == 0)
        return refuse(device(), RP_E_UNSUPPORTED, "the peer said in its handshake that it serves no Reads or atomics");
    if (!os_is_atomic(wr.op) && (wr.op != RP_OP_EXPOSE || (wr.flags & RP_WR_REMOTE_ATOMIC) == 0))
        return RP_OK;
    const rp_device_info& info = device().info;
    if ((info.capabilities & RP_CAN_ATOMIC) == 0)
        return refuse(device(), RP_E_UNSUPPORTED, "atomics need RP_CAN_ATOMIC");
    const bool is_configured = cq_entries_ != 0;
    if (info.transport == RP_TRANSPORT_IWARP && is_configured && (ep_.flags & RP_CM_ATOMICS) == 0)
        return refuse(device(), RP_E_UNSUPPORTED, "on iWARP, atomics need RP_CM_ATOMICS at connect or accept");
    return RP_OK;
}

// The core's own requests have no callback, and go ahead of the caller's.
void QueuePair::queue_first(rp_wr& own, rp_op op, Region* region)
{
    own.op = op;
    Request& request = Request::of(own);
    request.queue_pair = this;
    request.region = region;
    request.holder = Request::Holder::core;
    request.is_unsignalled = request.follows_unsignalled = false;
    waiting_sends_.push_front(request);
    schedule_flush();
}

// Receives first: a Send of this turn may tell the peer that they are there.
RP_HOT_PATH void QueuePair::flush()
{
    if (ep_.srq != nullptr && !is_halted())
        static_cast<rp_srq*>(ep_.srq)->flush();
    flush_receives();
    while (state_ == State::up && flush_sends()) {
    }
    // What the provider completed on the spot. A caller that has entered the loop runs no callback.
    if (done_.empty() || deliver_.is_linked())
        return;
    loop_->is_entered() ? loop_->defer(deliver_) : deliver();
}

// A device also refuses a post because its queue pair has broken, and then the cause has yet to come.
static bool is_symptom(rp_status refusal)
{
    return refusal != RP_E_NO_RESOURCES && refusal != RP_E_NO_MEMORY;
}

void QueuePair::flush_receives()
{
    if (state_ == State::idle || is_halted() || fresh_receives_.empty())
        return;
    if (const rp_status status = provider_.post_receive(&ep_, fresh_receives_.take()); status != RP_OK)
        fail(status, is_symptom(status));
}

// Posts one batch. True if another may follow at once.
bool QueuePair::flush_sends()
{
    Batch batch;
    Readiness readiness = Readiness::go;
    while (readiness != Readiness::go_alone && !waiting_sends_.empty() && send_room_ != 0) {
        Request& request = waiting_sends_.front();
        readiness = prepare(request);
        if (readiness == Readiness::wait)
            break;
        if (readiness == Readiness::handled)
            continue;
        waiting_sends_.pop_front();
        posted_sends_.push_back(request);
        --send_room_;
        batch.add(request);
    }
    if (batch.empty() || is_halted())
        return false;
    rp_wr* first = batch.take();
    if ((provider_.flags & OS_PROVIDER_SIGNALS_SELECTIVELY) != 0 && !ep_.is_datagram)
        thin_signals(first);
    loop_->count(Counter::wr_batches);
    posting_ = true;
    const rp_status status = provider_.post_send(&ep_, first);
    posting_ = false;
    if (status != RP_OK)
        fail(status, is_symptom(status));
    return readiness == Readiness::go_alone;
}

// One completion serves a run of Sends and Writes. A run ends with its batch, so none waits for later traffic, and
// within half the queue, so that the other half keeps the device busy.
void QueuePair::thin_signals(rp_wr* batch)
{
    if (device().keeps_unsignalled_memory)
        return;
    const auto moves_data_out = [](const rp_wr& wr) { return wr.op == RP_OP_SEND || wr.op == RP_OP_WRITE; };
    const uint32_t interval = std::min(max_signal_interval, ep_.send_depth / 2);
    uint32_t run = 1;
    for (Request* request = &Request::of(*batch); request->next != nullptr; request = &Request::of(*request->next)) {
        if (run >= interval || !moves_data_out(request->wr()) || !moves_data_out(*request->next)) {
            run = 1;
            continue;
        }
        ++run;
        request->is_unsignalled = Request::of(*request->next).follows_unsignalled = true;
        loop_->count(Counter::wr_unsignalled);
    }
}

// What to do with the request at the head of the queue. `handled` means that the head has changed.
QueuePair::Readiness QueuePair::prepare(Request& request)
{
    const rp_wr& wr = request.wr();
    if (ep_.is_datagram)
        return prepare_datagram(request);
    if ((wr.flags & RP_WR_FENCE) != 0 && reads_ != 0)
        return Readiness::wait;
    if (wr.op != RP_OP_SEND)
        return prepare_rdma(request);
    return awaited_keys_ == 0 && wr.status != RP_E_CANCELED ? prepare_transfer(request) : prepare_keyless_send(request);
}

QueuePair::Readiness QueuePair::prepare_rdma(Request& request)
{
    const uint16_t op = request.wr().op;
    if (op == RP_OP_REVOKE)
        return prepare_revoke(request);
    if (op == RP_OP_WRITE)
        return prepare_transfer(request);
    if (const rp_status status = check_agreement(request.wr()); status != RP_OK) {
        fail(status, false);
        return Readiness::wait;
    }
    if (op == RP_OP_EXPOSE)
        return prepare_exposure(request);
    if (reads_ == read_depth_)
        return Readiness::wait;
    const Readiness readiness = prepare_transfer(request);
    reads_ += readiness == Readiness::go ? 1 : 0;
    return readiness;
}

QueuePair::Readiness QueuePair::prepare_transfer(Request& request)
{
    const rp_wr& wr = request.wr();
    if (holds_transfers_)
        return Readiness::wait;
    if (provider_.wants_region != nullptr && wr.segment_count != 0 && request.region == nullptr &&
        !os_is_atomic(wr.op)) {
        if (const Readiness readiness = prepare_own_region(request); readiness != Readiness::go)
            return readiness;
    }
    has_sent_ = true;
    return Readiness::go;
}

QueuePair::Readiness QueuePair::wait_or_fail_alone(Request& request, rp_status status)
{
    if (status == RP_E_AGAIN)
        return Readiness::wait;
    waiting_sends_.pop_front();
    make_done(request, status);
    return Readiness::handled;
}

QueuePair::Readiness QueuePair::prepare_own_region(Request& request)
{
    const rp_wr& wr = request.wr();
    const os_region_need need = provider_.wants_region(&ep_, &wr);
    if (need == OS_REGION_NONE)
        return Readiness::go;
    const rp_segment& segment = wr.segments[wr.segment_count - 1];
    Region* region = nullptr;
    const rp_status status = regions_.take(segment, need == OS_REGION_REMOTE_SINK ? RP_WR_REMOTE_WRITE : 0, region);
    if (status != RP_OK) {
        if (status != RP_E_AGAIN)
            fail(status, false);
        return Readiness::wait;
    }
    request.region = region;
    region->served = &request;
    region->own_wr.flags = region->flags;
    region->own_wr.segment_count = 1;
    region->own_wr.segments[0] = segment;
    queue_first(region->own_wr, RP_OP_EXPOSE, region);
    return Readiness::handled;
}

} // namespace rp
