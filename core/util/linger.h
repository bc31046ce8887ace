// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/callbacks.h"
#include "rdmaport/protocol.h"

namespace rp {

// How long a closed connection waits for its peer to take its last messages. A peer that is only paused gets ten
// minutes; a dead one is found out sooner, by the connection. But nobody who waits for the end should wait that long.
class Linger : Pinned {
public:
    // `excuse` is a literal. It is logged if somebody waits for the end and the peer takes nothing for 2 s.
    Linger(rp_loop* loop, const char* excuse, rp_callback* give_up, void* context)
        : loop_{loop}, timeout_{loop, method<&Linger::on_timeout>, this},
          silence_{loop, method<&Linger::on_silence>, this}, excuse_{excuse}, give_up_{give_up}, context_{context}
    {
    }

    // Again whenever the peer takes something. The limit is `short_ns` if `is_awaited`, or once rp_loop_destroy waits.
    void start(uint64_t short_ns, bool is_awaited = false)
    {
        short_ns_ = short_ns;
        left_ns_ = is_awaited ? 0 : 600 * RP_SECOND;
        is_awaited_ = is_awaited;
        timeout_.start(short_ns);
        silence_.start(reported_silence_ns);
    }

    void stop()
    {
        timeout_.stop();
        silence_.stop();
    }

private:
    static constexpr uint64_t reported_silence_ns = 2 * RP_SECOND;

    void on_silence()
    {
        if (is_awaited_ || rp_loop_is_closing(loop_))
            rp_loop_report(loop_, excuse_, nullptr);
        else
            silence_.start(reported_silence_ns);
    }

    void on_timeout()
    {
        if (left_ns_ <= short_ns_ || rp_loop_is_closing(loop_)) {
            stop();
            return give_up_(context_);
        }
        left_ns_ -= short_ns_;
        timeout_.start(short_ns_);
    }

    rp_loop* const loop_;
    PeerTimeout timeout_;
    Timer silence_;
    const char* const excuse_;
    rp_callback* const give_up_;
    void* const context_;
    uint64_t short_ns_ = 0;
    uint64_t left_ns_ = 0;
    bool is_awaited_ = false;
};

} // namespace rp
