// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The answering side of a link: which calls may start now, and which must wait for memory.
//
// Invariants: a call keeps its receive until it is answered, so the grant bounds the calls, waiting ones included.
//   The chunks of those that have started stay within max_buffered_bytes, or belong to a single call.
#pragma once

#include "core/util/countdown.h"
#include "rpcib/request.h"

#include <algorithm>

namespace rp::rpc {

class Responder : Pinned {
public:
    explicit Responder(Link& link);

    void set_limits(uint32_t max_grant, uint32_t max_buffered_bytes);
    // What the peer could use, to judge by its calls that are here now. Most of a busy peer's are on the wire.
    uint32_t useful_grant() const { return std::min(4 * active_, max_grant_); }
    uint32_t unanswered() const { return unanswered_; }
    uint32_t max_grant() const { return max_grant_; }
    bool is_busy() const { return busy_ != 0; }

    void on_call(Receive& receive, const Header& header);
    // The peer has made its last call. The application hears of it once it has seen them all.
    void on_shutdown();
    // At the final event: lets go of everything but the requests that the application holds.
    void shut_down();

    // For a Request.
    void recycle(Receive& receive);
    void note_busy() { ++busy_; }
    void note_not_busy() { --busy_; }
    // A request lines up while its chunks are read. With RP_RPC_IN_ORDER those behind it wait, chunks or not.
    bool must_wait_to_deliver() const { return keeps_order_ && (!arriving_.empty() || probing_ != nullptr); }
    void line_up(Request& request) { arriving_.push_back(request); }
    void deliver_in_turn(Request& request);
    void note_discarded(uint32_t xid);
    void retire(Request& request, uint32_t buffered_bytes);
    void park(Request& request) { parked_.push_back(request); }
    void park_for_probe(Request& request);
    void unpark(Request& request) { erase(parked_, request); }
    void resume_later(Request& request);

private:
    enum class Shutdown : uint8_t { none, pending, raised };

    bool try_start(Receive& receive, const Header& header, uint32_t buffered_bytes);
    RP_SIDE_PATH Request* make_request();
    void report_wait();
    void resume();
    void deliver_ready();
    void raise_shutdown_if_due();
    void refuse_discarded();

    Link& link_;
    const bool keeps_order_;
    uint32_t max_grant_ = 0;
    uint32_t max_buffered_bytes_ = 0;
    uint64_t buffered_bytes_ = 0;
    uint32_t unanswered_ = 0;
    uint32_t busy_ = 0;   // requests whose replies are at the device
    uint32_t active_ = 0; // requests that are not idle
    LightList<Request> idle_;
    LightList<Request> arriving_;
    LightList<Request> parked_;   // by the reply cache
    LightList<Request> resuming_; // to be delivered by the task
    Request* probing_ = nullptr;  // with RP_RPC_IN_ORDER, the one of these that all later calls wait for
    List<Receive> waiting_;
    Task resume_task_;
    Countdown wait_timer_;
    Shutdown shutdown_ = Shutdown::none;

    Array<uint32_t> discarded_; // the XIDs of calls whose credits the peer is short of
    uint32_t discarded_count_ = 0;
    Timer refusal_timer_;
};

} // namespace rp::rpc
