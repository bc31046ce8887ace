// SPDX-License-Identifier: MIT OR GPL-2.0-only
// On iWARP the responder may send only after the initiator's first frame (RFC 5044, 7.1.2). So that either end can
// speak first, an initiator that has heard nothing sends an empty Write, and the responder waits for that long.
#pragma once

#include "core/queues/queue_pair.h"

namespace rp::cma {

class MpaStart : Pinned {
public:
    static constexpr uint64_t first_write_ns = 100 * RP_MILLISECOND;

    MpaStart(rp_loop* loop, QueuePair& queue_pair) : loop_{loop}, queue_pair_{queue_pair} {}

    void start_initiator() { timer_.start(first_write_ns); }

    void start_responder()
    {
        if (queue_pair_.arrivals() != 0)
            return;
        queue_pair_.hold_transfers();
        timer_.start(max_hold_ns);
    }

    void stop() { timer_.stop(); }

private:
    // The device does not show us a Write. Our initiator has sent one by now, and any other has long left streaming
    // mode.
    static constexpr uint64_t max_hold_ns = 250 * RP_MILLISECOND;

    void on_timer()
    {
        if (queue_pair_.holds_transfers())
            queue_pair_.release_transfers();
        else if (queue_pair_.arrivals() == 0 && queue_pair_.send_empty(RP_OP_WRITE))
            loop_->count(Counter::first_message_nudges);
    }

    rp_loop* const loop_;
    QueuePair& queue_pair_;
    Timer timer_{loop_, method<&MpaStart::on_timer>, this};
};

} // namespace rp::cma
