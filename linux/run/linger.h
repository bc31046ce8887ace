// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A thread that has rung the doorbell stays for the answer, while that pays.
//
// A message on a link must wake a progress thread, and beside a program that spins the scheduler may keep that waiting
// for a whole tick. But in an exchange of messages both programs have just posted one. If each polls the node until the
// other's arrives, no thread is woken and no system call is made. That is faster than a visit (visit.h), and it works
// where visits are forbidden.
#pragma once

#include "soft/shm/node.h"

namespace rp::run {

class Linger {
public:
    // Before it transmits. If `is_on` then, `stay` must follow. `is_invited`: the peer seems to be staying for us.
    void begin(shm::Node& node, bool is_invited);
    bool is_on() const { return is_on_; }
    // Until `note_arrival`, or for a short while. It leaves the node asleep.
    void stay(shm::Node& node);
    // Of something that a program may be waiting for.
    void note_arrival() { has_arrival_ = true; }

private:
    bool is_on_ = false;
    bool has_arrival_ = false;
    uint32_t penalty_ = 0; // doorbells to pass over after a stay in vain
    uint32_t to_pass_ = 0;
};

} // namespace rp::run
