// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A listener's count of its requests: those that await an answer, and accepted ones that are not yet over.
//
// A request may have been handed to another loop, so the counts belong to no loop. The listener and each request hold
// a share of them, and the last to leave frees them.
#pragma once

#include "core/util/objects.h"
#include "os/os.h"

#include <atomic>

namespace rp::cma {

class Backlog : Pinned {
public:
    // For the listener. False without memory.
    [[nodiscard]] bool open(rp_loop* loop, uint32_t limit)
    {
        void* block = core_alloc(loop, sizeof(Counts));
        if (block != nullptr)
            take(new (block) Counts{limit}, listening);
        return block != nullptr;
    }

    // On the listener's loop. False if the backlog is full.
    [[nodiscard]] bool admit(Backlog& request)
    {
        if (counts_->of[pending] >= counts_->limit)
            return false;
        request.take(counts_, pending);
        return true;
    }

    // For a request.
    void hand_over(Backlog& successor)
    {
        successor.counts_ = std::exchange(counts_, nullptr);
        successor.role_ = pending;
    }

    void accept()
    {
        ++counts_->of[accepted];
        --counts_->of[std::exchange(role_, accepted)];
    }

    bool is_accepted() const { return role_ == accepted; }
    bool has_listener() const { return counts_->of[listening] != 0; }

    // For both.
    void leave(rp_loop* loop)
    {
        Counts* counts = std::exchange(counts_, nullptr);
        if (counts == nullptr)
            return;
        --counts->of[role_];
        if (--counts->shares == 0)
            core_free(loop, counts, sizeof *counts);
    }

    // Both 0 but for a listener.
    uint32_t pending_requests() const { return count(pending); }
    uint32_t accepted_requests() const { return count(accepted); }

private:
    enum Role : uint8_t { listening, pending, accepted };

    struct Counts {
        const uint32_t limit;
        std::atomic<uint32_t> shares{0};
        std::atomic<uint32_t> of[3]{};
    };

    void take(Counts* counts, Role role)
    {
        counts_ = counts;
        role_ = role;
        ++counts->shares;
        ++counts->of[role];
    }

    uint32_t count(Role role) const { return counts_ != nullptr && role_ == listening ? counts_->of[role].load() : 0; }

    Counts* counts_ = nullptr;
    Role role_ = listening;
};

} // namespace rp::cma
