// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The one lock of a process. The program's threads take it in each hook that concerns one of our files, and the
// progress thread for each turn. Nothing sleeps under it, but for the wait at the gate (gate.h).
#pragma once

#include "core/util/objects.h"

namespace rp::run {

// Its thread cannot be cancelled meanwhile. At its end the device settles what has been put off.
class Locked : Pinned {
public:
    Locked();
    ~Locked();

    // A hook can find that so: in a call of our own, or in a signal handler.
    static bool is_held_here();
    static bool is_awaited();

private:
    int cancel_state_ = 0;
};

// For pthread_atfork.
void lock_for_fork();
void unlock_after_fork(bool is_child);

} // namespace rp::run
