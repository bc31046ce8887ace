// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Writes to a FIFO from a thread of its own, so that a reader that pauses holds up nobody.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>

namespace rp::cli {

// Any thread. It is never destroyed, since its thread may be waiting in `write` when the process ends.
class Backlog {
public:
    explicit Backlog(void (*write)(const void* bytes, size_t count));

    // False if the reader is too far behind, and so will not get these.
    bool add(const void* bytes, size_t count);
    // Waits until all is written, or until the reader takes nothing for a second and `is_in_a_hurry`.
    void drain(bool (*is_in_a_hurry)());

private:
    void run(void (*write)(const void* bytes, size_t count));

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::string> blocks_; // the first stays while it is being written
    size_t bytes_ = 0;
};

} // namespace rp::cli
