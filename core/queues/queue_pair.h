// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The queue pair: a connection's requests, from rp_post to their callbacks. This is the heart of core/queues/.
//
// How it works. rp_post checks a request (request.h) and queues it here. At the end of the loop's turn, flush() gives
// the device a batch of what it has room for. The rest waits, in order; so do Reads beyond the agreed depth and fenced
// requests, so that those rules hold on every provider. A completion comes back through the completion queue, which
// several queue pairs share, to core_complete. That only moves the request to `done_`; deliver() runs its callback.
//
//   rp_post -> waiting_sends_ -> flush -> posted_sends_ -> core_complete -> done_ -> deliver -> wr.done
//
// Keys. RP_OP_EXPOSE takes a region from the connection's pool (regions.h), and RP_OP_REVOKE gives it back.
// queue_pair_keys.cc has that, keys that are written into a message, and keys that the peer invalidates.
//
// After a failure. A broken queue pair can invalidate no key and need not flush, so nothing is asked of it. halt()
// leaves every request on its list. The endpoint (cma/endpoint.cc) closes the native queue pair and calls
// destroy_native(), which between them revoke every key that is still open. Only then does finish() fail the requests,
// so an owner never gets back memory that a peer can still reach.
//
// Who runs it. The loop, but for the two calls marked slow, which run on its worker.
// Who owns what. The endpoint owns the queue pair, and that its regions and address handles. A request and its memory
// are the library's from rp_post until its callback, and it is on exactly one list meanwhile.
#pragma once

#include "core/loop/loop.h"
#include "core/queues/address_handles.h"
#include "core/queues/completion_queue.h"
#include "core/queues/regions.h"
#include "core/util/callbacks.h"

namespace rp {

class QueuePair : public TreeHook<>, Pinned {
public:
    // `symptom` says that the connection broke but not why, so the connection manager may yet hear the cause.
    // Called from inside provider calls: it must only record.
    using FaultHandler = void(void* context, rp_status fault, bool symptom);

    QueuePair(os_ep& ep, rp_cm_id* id, FaultHandler* on_fault, void* context);

    // From when ep.device is known.
    [[nodiscard]] rp_status post(rp_wr& wr);
    bool is_unused() const { return receives_.empty() && waiting_sends_.empty(); }
    bool is_halted() const { return state_ >= State::halted; }
    void forget_id() { id_ = nullptr; }

    // For what the connection manager sends of its own accord.
    uint64_t arrivals() const { return arrivals_; } // messages and Read responses
    bool has_sent() const { return has_sent_; }
    // Sends, Reads and Writes wait until the first arrival, or until they are released.
    void hold_transfers() { holds_transfers_ = true; }
    RP_SIDE_PATH void release_transfers();
    bool holds_transfers() const { return holds_transfers_; }
    // An empty Write or Read needs no receive, no credit and no valid key, and the peer's application sees nothing of
    // it. False if none can be sent, as while the last is still out.
    bool send_empty(rp_op op);

    // The steps of its life, in order. Any may be skipped on the way to halt().
    [[nodiscard]] rp_status configure(const rp_cm_params& params); // fixes the depths, and makes the reservations
    rp_status create_native();                                     // slow
    void attach();                                                 // receives go to the device
    void start(uint32_t read_depth);                               // established: the rest goes too
    void halt();                                                   // nothing more goes to the device
    bool is_flushed();                                             // the device has returned all that it was given
    void drain();                                                  // takes in what the device has completed
    void destroy_native();                                         // slow: frees regions and address handles
    void finish();                                                 // completes everything that is left

    void complete(Request& request, rp_status status);
    void complete_shared(Request& request, rp_status status);
    void on_keyed(Request& exposure);
    RP_SIDE_PATH void fail(rp_status fault, bool symptom);

    uint32_t number = 0; // its key in a shared receive queue's tree

private:
    enum class Readiness : uint8_t { go, go_alone, wait, handled };
    enum class State : uint8_t {
        idle,         // requests wait here
        attached,     // the native queue pair exists, and takes receives
        up,           // it takes everything, and callbacks run
        halted,       // it takes nothing more; what had succeeded is still delivered
        halted_early, // the same before it was up, so nothing is delivered
        finished,     // every request has been handed back
    };

    rp_device& device() const { return *static_cast<rp_device*>(ep_.device); }
    rp_status check_receive() const;
    rp_status post_receive(rp_wr& wr);
    rp_status post_send(rp_wr& wr, rp_op op);
    RP_SIDE_PATH rp_status post_rdma(rp_wr& wr);
    rp_status check_agreement(const rp_wr& wr) const;

    void flush();
    void flush_receives();
    bool flush_sends();
    RP_SIDE_PATH void thin_signals(rp_wr* batch);
    Readiness prepare(Request& request);
    RP_SIDE_PATH Readiness prepare_rdma(Request& request);
    Readiness prepare_transfer(Request& request);
    RP_SIDE_PATH Readiness prepare_own_region(Request& request);
    Readiness wait_or_fail_alone(Request& request, rp_status status);
    void queue_first(rp_wr& own, rp_op op, Region* region);
    void schedule_flush() { loop_->defer_flush(flush_); }

    rp_status post_revoke(rp_wr& wr);
    Readiness prepare_exposure(Request& request);
    Readiness prepare_revoke(Request& request);
    RP_SIDE_PATH Readiness prepare_keyless_send(Request& request);
    void on_exposed(Request& exposure);
    void on_exposure_failed(Request& exposure, rp_status status);
    RP_SIDE_PATH void on_invalidated(uint32_t key);
    RP_SIDE_PATH bool end_invalidated(uint32_t key);
    bool makes_send_wait(const rp_wr& exposure) const;

    RP_SIDE_PATH rp_status post_datagram(rp_wr& wr);
    RP_SIDE_PATH Readiness prepare_datagram(Request& request);
    RP_SIDE_PATH void on_datagram_received(rp_wr& wr);

    RP_SIDE_PATH void on_failed(Request& request, rp_status status);
    void on_received(Request& request);
    void on_arrival();
    RP_SIDE_PATH void on_run_sent(Request& last);
    void complete_unsignalled_before(Request& request);
    void leave_device(Request& request);
    void on_sent(Request& request);
    RP_SIDE_PATH void on_rdma_done(Request& request);
    RP_SIDE_PATH void await_revocation(Request& request);
    void on_own_region_done(Region& region, uint16_t op);
    void make_done(Request& request, rp_status status);
    void deliver();

    os_ep& ep_;
    rp_loop* const loop_;
    const os_provider& provider_;
    rp_cm_id* id_;                // null once its owner has destroyed it
    const void* const traced_id_; // the same, for life
    FaultHandler* const on_fault_;
    void* const context_;
    CompletionQueue* cq_ = nullptr;
    uint32_t cq_entries_ = 0;

    State state_ = State::idle;
    bool posting_ = false; // inside the provider's post_send
    bool holds_transfers_ = false;
    bool has_sent_ = false;
    uint64_t arrivals_ = 0;
    uint32_t read_depth_ = 0;
    uint32_t reads_ = 0;        // and atomics, at the device
    uint32_t awaited_keys_ = 0; // exposures at the device, whose keys the next Send may carry
    uint32_t send_room_ = 0;
    uint32_t receive_count_ = 0;
    uint32_t receive_limit_ = 0; // 0 where check_receive has to decide

    Requests receives_;
    Batch fresh_receives_;   // those that the device has yet to get
    Requests waiting_sends_; // "sends" are all that is not a receive
    Requests posted_sends_;
    Requests revoking_; // finished, but their own regions are still valid
    Requests done_;
    Regions regions_{ep_, traced_id_, method<&QueuePair::schedule_flush>, this};
    AddressHandles address_handles_{ep_, method<&QueuePair::schedule_flush>, this};
    Step flush_{method<&QueuePair::flush>, this};
    Step deliver_{method<&QueuePair::deliver>, this};
    rp_wr empty_{};
};

} // namespace rp
