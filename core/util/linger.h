// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/callbacks.h"
#include "rdmaport/protocol.h"

namespace rp {

// How long a closed connection waits for its peer to take its last messages. A peer that is only paused gets ten
// minutes; a dead one is found out sooner, by the connection. But nobody who waits for the end should wait that long.
class Linger : Pinned {
public:
    Linger(rp_loop* loop, rp_callback* give_up, void* context)
        : loop_{loop}, timeout_{loop, method<&Linger::on_timeout>, this}, give_up_{give_up}, context_{context}
    {
    }

    // Again whenever the peer takes something. The limit is `short_ns` if `is_awaited`, or once rp_loop_destroy waits.
    void start(uint64_t short_ns, bool is_awaited = false)
    {
        short_ns_ = short_ns;
        left_ns_ = is_awaited ? 0 : 600 * RP_SECOND;
        timeout_.start(short_ns);
    }

    void stop() { timeout_.stop(); }

private:
    void on_timeout()
    {
        if (left_ns_ <= short_ns_ || rp_loop_is_closing(loop_))
            return give_up_(context_);
        left_ns_ -= short_ns_;
        timeout_.start(short_ns_);
    }

    rp_loop* const loop_;
    PeerTimeout timeout_;
    rp_callback* const give_up_;
    void* const context_;
    uint64_t short_ns_ = 0;
    uint64_t left_ns_ = 0;
};

} // namespace rp
