// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Counts an id's requests from rp_submit until its loop takes them. The id cannot end while there are any, so the
// requests need no reference of their own.
#pragma once

#include "core/util/objects.h"

#include <atomic>

namespace rp::cma {

class Submissions : Pinned {
public:
    // Any context. False once it is closed.
    [[nodiscard]] bool add()
    {
        uint32_t seen = state_.load();
        while ((seen & closed) == 0 && !state_.compare_exchange_weak(seen, seen + 1)) {
        }
        return (seen & closed) == 0;
    }

    // Both on the loop. True if it is now closed and empty.
    [[nodiscard]] bool remove() { return --state_ == closed; }
    [[nodiscard]] bool close() { return (state_ |= closed) == closed; }

private:
    static constexpr uint32_t closed = 1U << 31;

    std::atomic<uint32_t> state_{0};
};

} // namespace rp::cma
