// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Copying once: the sender lends its memory, and the receiver pulls it with process_vm_readv.
//
// Nobody ever writes another process's memory, so a key is checked by its owner alone, and a peer that is stopped in
// the middle of a copy holds nothing up. A lender that must take its memory back withdraws the packet (ring.h), and
// the receiver, which looks after each copy, discards what it got. Where the system refuses the call, the receiver
// asks for the message again, and the link stages all from then on.
//
// A pid may come to mean another process, or another program. So each call also reads a number of ours back through
// the peer's mapping of the segment, which no other address space has.
#pragma once

#include "soft/shm/ring.h"

#include <sys/types.h>

namespace rp::shm {

// As RDMAPORT_FABRIC_COPY says.
enum class CopyMode : uint8_t {
    automatic, // it does not try under a seccomp filter, which may kill for the attempt
    direct,
    staged,
};

// False for a word that is none of them. Null is automatic.
bool parse_copy_mode(const char* text, CopyMode& mode);
// Asked before each call, since a filter belongs to a thread, and may come at any time.
bool may_copy_directly(CopyMode mode);

// Why this process cannot expect to pull from an unrelated one of the same user.
enum class Obstacle : uint8_t { none, setting, seccomp, refusal, yama };
Obstacle obstacle_to_pulling(CopyMode mode);

class Puller {
public:
    // Says in `own` that we pull, unless the peer is another user's or is out of sight.
    void attach(CopyMode mode, int socket, Layout& layout, int side);
    // 0 unless the peer is ours, and so may learn our addresses.
    pid_t peer_pid() const { return pid_; }
    // Fills `to` from the head of `from`. After one failure it tries no more.
    bool pull(const Extents& to, std::span<const iovec> from);

private:
    CopyMode mode_ = CopyMode::staged;
    pid_t pid_ = 0;
    bool may_try_ = false;
    uint64_t challenge_ = 0;
    size_t challenge_offset_ = 0;
    Status* own_ = nullptr;
    const Status* peer_ = nullptr;
};

} // namespace rp::shm
