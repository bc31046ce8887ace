// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What the listeners of one address share: who holds a place, who would give way, and which loop takes the next client.
//
// It belongs to no loop, and is freed with the last listener or place. Its mutex is taken when a client comes, first
// speaks or goes, never for a message, and is not held across a callback.
#pragma once

#include "core/util/callbacks.h"
#include "core/util/containers.h"
#include "core/util/lock.h"
#include "rdmaport/dial.h"

#include <atomic>

namespace rp::cma {

class Admission;

// A listener, as other loops see it. The counts are under the mutex.
struct Member : ListHook<Member> {
    rp_loop* const loop;
    uint32_t places = 0;
    uint32_t arriving = 0; // requests that were handed to it, and have not reached its loop
    uint32_t hosts = 0;    // its share of Admission::by_host_
};

// An accepted connection, likewise. Only its own loop touches `admission`; the rest is under the mutex.
struct Place : ListHook<Place> {
    enum class State : uint8_t { none, silent, confirmed, evicted };

    rp_loop* const loop;
    Task eviction; // posted when another loop takes the place
    Admission* admission = nullptr;
    Member* member = nullptr; // null once that has closed
    State state = State::none;
    uint64_t since_ns = 0;
};

class Admission : Pinned {
public:
    // Null without memory. `first` is its first member.
    static Admission* create(Member& first, const rp_dial_options& options);

    void join(Member& member);
    // No request is handed to it from here on. Returns how many are on their way.
    uint32_t leave(Member& member);
    // Gives up a reference that `create`, `join` or `take` made.
    void release(rp_loop* loop);

    void set_address(const rp_cm_info& bound);
    // Takes no lock.
    rp_listener_info describe() const
    {
        return {.connections = places_, .loops = loops_, .provider = provider_, .local = local_};
    }

    // Hands a request to the member whose turn it is, as the context of `arrive`, unless that is `first`. Then, or on
    // failure, `is_handed_over` stays false. RP_E_CLOSED if the host's member has left.
    rp_status distribute(Member& first, rp_cm_id* request, const rp_addr& peer, rp_cm_handler* arrive,
                         bool& is_handed_over);
    void note_arrival(Member& member);

    // False at the limit, if nobody gives way. Whoever does is `evicted` if it is on the place's loop, and else hears
    // of it from its task.
    [[nodiscard]] bool take(Place& place, Member& member, Place*& evicted);
    Place* evict_oldest(rp_loop* loop);
    bool evict(Place& place);
    void restart_silence(Place& place);
    // On the place's loop, for a connection that has not begun to end. Undoes an eviction that is still on its way.
    void confirm(Place& place);
    void forget_member(Place& place);
    // Returns what it was.
    Place::State vacate(Place& place);

private:
    explicit Admission(const rp_dial_options& options);

    Member* choose(const rp_addr& peer);
    bool gives_way(const Place& place) const;
    bool evict_oldest_locked(rp_loop* loop, Place*& evicted);
    void vacate_locked(Place& place, Place::State next);

    const uint32_t max_places_;
    const uint64_t silent_ns_;
    const bool is_by_host_;

    Monitor monitor_{"rp_admission"};
    uint32_t references_ = 0;
    std::atomic<uint32_t> places_{0};
    std::atomic<uint32_t> loops_{0};
    List<Member, Member> members_;
    List<Place, Place> silent_; // oldest first
    // By a hash of the host. An entry is filled at its first use and for good, so joining or leaving moves nobody.
    struct {
        Member* member; // null once it has left
        bool is_assigned;
    } by_host_[256]{};
    std::atomic<const char*> provider_{nullptr};
    rp_addr local_{}; // fixed before anyone joins
};

} // namespace rp::cma
