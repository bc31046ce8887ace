// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A connection's requests, from rp_post to their callbacks. Everything here runs on the loop.
//
// The device gets only what it has room for; the rest waits here, in order. Read depths, fences and iWARP's rule that
// the active side speaks first are applied here too, so that they hold on every provider.
//
// Every request is on one of our lists, and draining goes by those lists: no provider is trusted to flush. A request
// that failed stays where it is until finish(), when the device has let go of all memory.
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
    bool has_heard() const { return heard_; }
    bool is_halted() const { return halted_; }
    void forget_id() { id_ = nullptr; }

    // The steps of its life, in order. Any may be skipped on the way to halt().
    [[nodiscard]] rp_status configure(const rp_cm_params& params); // fixes the depths, and reserves completions
    rp_status create_native();                                     // slow
    void attach();                                                 // receives go to the device
    void start(uint32_t read_depth, bool is_passive);              // established: the rest goes too
    void halt();                                                   // nothing more goes to the device
    bool is_flushed();                                             // the device has returned all that it was given
    void drain();                                                  // takes in what the device has completed
    void destroy_native();                                         // slow: what was made for single requests
    void finish();                                                 // completes everything that is left

    void complete(Request& request, rp_status status);
    void complete_shared(Request& request, rp_status status);
    RP_SIDE_PATH void fail(rp_status fault, bool symptom);

    uint32_t number = 0; // its key in a shared receive queue's tree

private:
    enum class Readiness : uint8_t { go, go_alone, wait, handled };
    // An iWARP connection until the peer has spoken; see queue_pair_probes.cc.
    enum class Opening : uint8_t {
        over,
        nudging,   // the initiator
        holding,   // a responder that may not send yet
        listening, // a responder whose device may have overlooked the first message
    };

    rp_device& device() const { return *static_cast<rp_device*>(ep_.device); }
    rp_status check_receive() const;
    rp_status post_receive(rp_wr& wr);
    rp_status post_send(rp_wr& wr, rp_op op);
    RP_SIDE_PATH rp_status post_rdma(rp_wr& wr);
    rp_status refuse_read() const;

    void flush();
    void flush_receives();
    bool flush_sends();
    RP_SIDE_PATH void thin_signals(rp_wr* batch);
    Readiness prepare(Request& request);
    RP_SIDE_PATH Readiness prepare_rdma(Request& request);
    Readiness prepare_transfer(Request& request);
    Readiness prepare_exposure(Request& request);
    RP_SIDE_PATH Readiness prepare_own_region(Request& request);
    Readiness wait_or_fail_alone(Request& request, rp_status status);
    void queue_first(rp_wr& own, rp_op op, Region* region);
    void schedule_flush() { loop_->defer_flush(flush_); }

    RP_SIDE_PATH rp_status post_datagram(rp_wr& wr);
    RP_SIDE_PATH Readiness prepare_datagram(Request& request);
    RP_SIDE_PATH void on_datagram_received(rp_wr& wr);

    RP_SIDE_PATH void on_failed(Request& request, rp_status status);
    void on_received(Request& request);
    void on_heard();
    RP_SIDE_PATH void on_invalidated(uint32_t key);
    RP_SIDE_PATH void on_run_sent(Request& last);
    void complete_unsignalled_before(Request& request);
    void leave_device(Request& request);
    void on_sent(Request& request);
    RP_SIDE_PATH void on_rdma_done(Request& request);
    RP_SIDE_PATH void await_revocation(Request& request);
    void on_carrier_done(Region& region, uint16_t op);
    void make_done(Request& request, rp_status status);
    void deliver();

    void start_probes(bool is_passive);
    void enter(Opening opening, uint64_t duration_ns);
    RP_SIDE_PATH void end_opening();
    void on_opening_timer();
    void nudge(rp_op op);
    void on_watch_timer();
    bool probe(rp_op op);

    os_ep& ep_;
    rp_loop* const loop_;
    const os_provider& provider_;
    rp_cm_id* id_;
    FaultHandler* const on_fault_;
    void* const context_;
    CompletionQueue* cq_ = nullptr;
    uint32_t cq_entries_ = 0;

    bool attached_ = false;
    bool started_ = false;
    bool halted_ = false;
    bool finished_ = false;
    bool posting_ = false;
    Opening opening_ = Opening::over;
    bool spoke_ = false;
    bool heard_ = false; // since the watch timer last fired
    uint8_t nudges_ = 0;
    uint32_t read_depth_ = 0;
    uint32_t reads_ = 0; // at the device
    uint32_t send_room_ = 0;
    uint32_t receive_count_ = 0;
    uint32_t receive_limit_ = 0; // 0 where check_receive has to decide

    Requests receives_;
    Batch fresh_receives_;   // those that the device has yet to get
    Requests waiting_sends_; // "sends" are all that is not a receive
    Requests posted_sends_;
    Requests revoking_; // finished, but their own regions are still valid
    Requests done_;
    Regions regions_{ep_, method<&QueuePair::schedule_flush>, this};
    AddressHandles address_handles_{ep_, method<&QueuePair::schedule_flush>, this};
    Step flush_{method<&QueuePair::flush>, this};
    Step deliver_{method<&QueuePair::deliver>, this};
    Timer opening_timer_{loop_, method<&QueuePair::on_opening_timer>, this};
    Timer watch_timer_{loop_, method<&QueuePair::on_watch_timer>, this};
    rp_wr probe_{};
};

} // namespace rp
