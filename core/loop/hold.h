// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#include "core/util/objects.h"

namespace rp {

// Tells rp_loop_destroy about an object that takes time to end. While the object is open, destroy refuses; once it
// is closing, destroy turns the loop until it has gone. On the loop.
class LoopHold : Pinned {
public:
    explicit LoopHold(rp_loop* loop) : loop_{loop} {}
    ~LoopHold() { closed(); }

    // The owner has asked for the end, which will now come without anyone's help.
    void closing();
    // The end has come, though the object may stay until its owner frees it.
    void closed();

private:
    rp_loop* loop_;
    bool closing_ = false;
};

} // namespace rp
