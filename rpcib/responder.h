// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The answering side of a link: which calls may start now, and which must wait for memory.
//
// Invariants: a call keeps its receive until it is answered, so the grant bounds the calls, waiting ones included.
//   The chunks of those that have started stay within max_buffered_bytes, or belong to a single call.
#pragma once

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
    bool is_owed() const { return busy_ != 0; }

    void on_call(Receive& receive, const Header& header);
    // At the final event: lets go of everything but the requests that the application holds.
    void shut_down();

    // For a Request.
    void recycle(Receive& receive);
    void note_busy();
    void note_not_busy() { --busy_; }
    void retire(Request& request, uint32_t buffered_bytes);
    void park(Request& request) { parked_.push_back(request); }
    void unpark(Request& request) { erase(parked_, request); }
    void redeliver_later(Request& request);

private:
    bool try_start(Receive& receive, const Header& header, uint32_t buffered_bytes);
    RP_SIDE_PATH Request* make_request();
    void resume();

    Link& link_;
    uint32_t max_grant_ = 0;
    uint32_t max_buffered_bytes_ = 0;
    uint64_t buffered_bytes_ = 0;
    uint32_t unanswered_ = 0;
    uint32_t busy_ = 0;   // requests with work at the device
    uint32_t active_ = 0; // requests that are not idle
    LightList<Request> idle_;
    LightList<Request> parked_;  // repeats of a call that is still running
    LightList<Request> orphans_; // repeats of one that ended with no reply
    List<Receive> waiting_;
    Task resume_task_;
};

} // namespace rp::rpc
