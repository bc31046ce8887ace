// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The lock between a process and those who visit it (visit.h). It guards the owner's tables, and the ends of its rings
// that the device moves. A visitor may be stopped or killed at any instruction, and the owner must go on unharmed.
//
// So a visitor makes no plain store. It writes a plan, the remote half of one process_vm_writev or process_vm_readv,
// into its own seat here, and the kernel does the copy. If it has filled a receive, it then moves two rings' indexes by
// compare-and-swap, each along with an epoch that lies beside it.
//
// An owner that has waited, and finds that the visitor cannot be inside the system call, takes the gate. It zeroes the
// plan's lengths, so a call that still comes copies nothing, and it changes the epochs, so a swap that still comes
// fails. If the visitor had taken the receive but not yet shown its completion, the owner shows it.
#pragma once

#include "core/util/objects.h"
#include "linux/run/abi.h"

#include <sys/uio.h>

#include <atomic>

namespace rp::run {

// The producer's or consumer's index of a ring, and the padding after it.
struct alignas(8) Cursor {
    uint32_t index;
    uint32_t epoch; // never 0, which is what the memory of a ring that has ended holds
};

// All addresses are the owner's.
struct Plan {
    void add(uint64_t address, size_t bytes);

    // For a message that takes a receive: the two cursors, and the indexes that they will have. Otherwise null.
    std::atomic<Cursor>*consumer, *producer;
    uint32_t consumed, produced;
    uint32_t count;
    iovec steps[max_segments + 2];
};

// One for each visiting process.
struct alignas(64) Seat {
    std::atomic<pid_t> pid; // 0 if it is free
    pid_t thread;
    std::atomic<bool> is_planned;
    Plan plan;
};

// It lies in shared memory, and starts as zeros.
class Gate {
public:
    // The owner's. It holds the gate for a few stores at a time, and never while it visits another.
    void close();
    void open() { word_.store(0, std::memory_order_release); }

    // The visitor's. Null if all seats are taken.
    Seat* take_seat(pid_t pid);
    // False if the gate stays busy for some microseconds.
    bool enter(Seat& seat, pid_t thread);
    // When the plan is written. False if the owner has taken the gate; then the call must not be made.
    bool commit(Seat& seat);
    void leave(Seat& seat);

private:
    static constexpr uint32_t owner_bit = 1U << 31;

    uint32_t ticket_of(const Seat& seat) const { return &seat - seats_ + 1; }
    bool evict(uint32_t ticket);

    // A visitor's ticket or 0, and owner_bit if the owner has the gate or is next.
    alignas(64) std::atomic<uint32_t> word_;
    Seat seats_[1024];
};

} // namespace rp::run
