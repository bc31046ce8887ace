// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A listener's two trees, as in sol_cma: requests that await an answer, and accepted ones that are not yet over.
//
// A request may have been handed to another loop, so the roster belongs to no loop and has the only lock in the
// connection manager. It outlives a destroyed listener until both trees are empty.
#pragma once

#include "core/util/containers.h"
#include "core/util/lock.h"

namespace rp::cma {

class Roster;

// A request's place in a roster.
struct Ticket : TreeHook<> {
    Roster* roster = nullptr;
    uint64_t arrival = 0;
    bool accepted = false;
};

class Roster : Pinned {
public:
    // Null without memory.
    static Roster* create(rp_loop* loop, uint32_t backlog);

    // The listener's calls. Enrolling fails when the backlog is full.
    [[nodiscard]] bool enrol(Ticket& ticket);
    void count(uint32_t& pending, uint32_t& accepted);
    void close(rp_loop* loop);

    // A request's calls, on its own loop. Each does nothing for a ticket that is in no roster.
    static bool listener_has_gone(const Ticket& ticket);
    static void accept(Ticket& ticket);
    static void transfer(Ticket& from, Ticket& to);
    static void leave(rp_loop* loop, Ticket& ticket);

private:
    explicit Roster(uint32_t backlog) : backlog_{backlog} {}

    void unlock_and_free_if_unused(rp_loop* loop);

    Monitor monitor_;
    const uint32_t backlog_;
    uint64_t arrivals_ = 0;
    bool closed_ = false;
    Tree<Ticket, &Ticket::arrival> pending_;
    Tree<Ticket, &Ticket::arrival> accepted_;
};

} // namespace rp::cma
