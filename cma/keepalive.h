// SPDX-License-Identifier: MIT OR GPL-2.0-only
// No device notices that an idle peer has died, so a peer that has been silent gets an empty Write. Its device
// acknowledges that whatever its application is doing, and ours fails one that stays unanswered.
#pragma once

#include "core/queues/queue_pair.h"

namespace rp::cma {

class Keepalive : Pinned {
public:
    Keepalive(rp_loop* loop, QueuePair& queue_pair) : loop_{loop}, queue_pair_{queue_pair} {}

    // The Write leaves between a half of `dead_peer_ns` and the whole after the last arrival.
    void start(uint64_t dead_peer_ns)
    {
        period_ns_ = dead_peer_ns / 2;
        if (dead_peer_ns != RP_FOREVER)
            timer_.start(period_ns_);
    }

    void stop() { timer_.stop(); }

private:
    void on_timer()
    {
        const bool is_silent = std::exchange(arrivals_, queue_pair_.arrivals()) == queue_pair_.arrivals();
        if (is_silent && !queue_pair_.holds_transfers() && queue_pair_.send_empty(RP_OP_WRITE))
            loop_->count(Counter::peer_probes);
        timer_.start(period_ns_);
    }

    rp_loop* const loop_;
    QueuePair& queue_pair_;
    uint64_t period_ns_ = 0;
    uint64_t arrivals_ = 0; // when the timer last fired
    Timer timer_{loop_, method<&Keepalive::on_timer>, this};
};

} // namespace rp::cma
