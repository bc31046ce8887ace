// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A datagram endpoint's memberships of multicast groups.
// Join and leave are slow calls. A membership stays allocated until its leave is back, so no upcall finds it gone.
#pragma once

#include "core/queues/device.h"
#include "core/util/callbacks.h"

#include <atomic>

namespace rp::cma {

class Memberships;

class Membership : public os_membership, public ListHook<>, Pinned {
public:
    Membership(Memberships& owner, const rp_addr& wanted);

    // Any context.
    void report(rp_status status);

private:
    friend class Memberships;

    void join_native();
    void leave_native();
    void on_left();
    void take_reports();

    Memberships& owner_;
    rp_status join_result_ = RP_E_STATE; // of the slow call; only a join that succeeded is left
    bool announced_ = false;
    std::atomic<bool> joined_{false};
    std::atomic<rp_status> failure_{RP_OK};
    Job join_{};
    Job leave_{};
    Task reported_;
};

class Memberships : Pinned {
public:
    using Handler = void(void* context, const rp_cm_event& event);

    Memberships(os_ep& ep, Handler* handler, void* context) : ep_{ep}, handler_{handler}, context_{context} {}

    [[nodiscard]] rp_status join(const rp_addr& group);
    rp_status leave(const rp_addr& group);
    // Before the endpoint's own slow calls to close, which then queue behind these.
    void leave_all();

private:
    friend class Membership;

    rp_device& device() const { return *static_cast<rp_device*>(ep_.device); }
    Membership* find(const rp_addr& group);
    void leave(Membership& membership);

    os_ep& ep_;
    Handler* const handler_;
    void* const context_;
    List<Membership> memberships_;
};

} // namespace rp::cma
