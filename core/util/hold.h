// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/objects.h"
#include "rdmaport/protocol.h"

namespace rp {

// Tells rp_loop_destroy about an object that takes time to end. While the object is open, destroy refuses; once it
// is closing, destroy turns the loop until it has gone. On the loop.
class LoopHold : Pinned {
public:
    explicit LoopHold(rp_loop* loop) : loop_{loop} {}
    ~LoopHold() { closed(); }

    // The owner has asked for the end, which will now come without anyone's help.
    void closing()
    {
        if (!std::exchange(closing_, true))
            rp_loop_hold(loop_);
    }

    // The end has come, though the object may stay until its owner frees it.
    void closed(bool lost_messages = false)
    {
        if (std::exchange(closing_, false))
            rp_loop_release(loop_, lost_messages);
    }

private:
    rp_loop* loop_;
    bool closing_ = false;
};

} // namespace rp
