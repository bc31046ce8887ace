// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A quirk of Linux's siw: as responder it can overlook what arrives right behind its MPA reply, until more arrives.
//
// Any iWARP initiator may face it, so one that hears nothing repeats its empty Write. A foreign initiator will not, so
// our responder on siw (os_device.overlooks_first_message) draws a frame from it with one empty Read.
#pragma once

#include "cma/mpa_start.h"

namespace rp::cma {

class SiwWakeup : Pinned {
public:
    SiwWakeup(rp_loop* loop, QueuePair& queue_pair) : loop_{loop}, queue_pair_{queue_pair} {}

    void start_initiator() { timer_.start(pause_ns_); }

    void start_responder()
    {
        op_ = RP_OP_READ;
        timer_.start(read_ns);
    }

    void stop() { timer_.stop(); }

private:
    static constexpr uint64_t max_pause_ns = 32 * MpaStart::first_write_ns;
    // A siw initiator fails an empty Read that comes while it is sending. So that waits until a slow initiator has
    // spoken, and falls between our own initiator's Writes.
    static constexpr uint64_t read_ns = 1100 * RP_MILLISECOND;

    void on_timer()
    {
        if (queue_pair_.arrivals() != 0 || (op_ == RP_OP_READ && queue_pair_.has_sent()))
            return;
        // The first Write is MpaStart's. Looking then all the same leaves a connection that has heard with no timer.
        const bool is_first_write = op_ == RP_OP_WRITE && pause_ns_ == MpaStart::first_write_ns;
        if (!is_first_write && queue_pair_.send_empty(op_))
            loop_->count(Counter::first_message_nudges);
        pause_ns_ *= 2;
        if (op_ == RP_OP_WRITE && pause_ns_ <= max_pause_ns)
            timer_.start(pause_ns_);
    }

    rp_loop* const loop_;
    QueuePair& queue_pair_;
    rp_op op_ = RP_OP_WRITE;
    uint64_t pause_ns_ = MpaStart::first_write_ns;
    Timer timer_{loop_, method<&SiwWakeup::on_timer>, this};
};

} // namespace rp::cma
