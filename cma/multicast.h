// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A datagram endpoint's memberships of multicast groups.
// Join and leave are slow calls. A membership stays allocated until its leave is back, so no upcall finds it gone.
#pragma once

#include "core/loop/slow_lane.h"
#include "core/util/callbacks.h"

#include <atomic>

namespace rp::cma {

class Endpoint;

class Membership : public os_membership, public ListHook<>, Pinned {
public:
    Membership(Endpoint& endpoint, const rp_addr& wanted);

    // Any context.
    void report(rp_status status);

private:
    friend class Memberships;

    void join_native();
    void leave_native();
    void on_left();
    void take_reports();

    Endpoint& endpoint_;
    bool is_native_ = false;
    bool announced_ = false;
    std::atomic<bool> joined_{false};
    std::atomic<rp_status> failure_{RP_OK};
    Job join_{};
    Job leave_{};
    Task reported_;
};

class Memberships : Pinned {
public:
    explicit Memberships(Endpoint& endpoint) : endpoint_{endpoint} {}

    [[nodiscard]] rp_status join(const rp_addr& group);
    rp_status leave(const rp_addr& group);
    // Before the endpoint's own slow calls to close, which then queue behind these.
    void leave_all();

private:
    Membership* find(const rp_addr& group);
    void leave(Membership& membership);

    Endpoint& endpoint_;
    List<Membership> memberships_;
};

} // namespace rp::cma
