// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/callbacks.h"

namespace rp {

// A Timer that knows whether it is running, for a wait that is timed from its beginning.
class Countdown : Pinned {
public:
    Countdown(rp_loop* loop, rp_callback* fire, void* context)
        : timer_{loop, method<&Countdown::expire>, this}, fire_{fire}, context_{context}
    {
    }

    bool is_running() const { return is_running_; }

    // Leaves it alone if it is running.
    void begin(uint64_t delay_ns)
    {
        if (!std::exchange(is_running_, true))
            timer_.start(delay_ns);
    }

    void stop()
    {
        if (std::exchange(is_running_, false))
            timer_.stop();
    }

private:
    void expire()
    {
        is_running_ = false;
        fire_(context_);
    }

    Timer timer_;
    rp_callback* const fire_;
    void* const context_;
    bool is_running_ = false;
};

} // namespace rp
