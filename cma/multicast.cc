// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "cma/multicast.h"

#include "core/util/address.h"
#include "core/util/assert.h"
#include "core/util/report.h"

namespace rp::cma {

namespace {

constexpr size_t max_memberships = 256;

bool is_multicast(const rp_addr& addr)
{
    return addr.family == RP_IPV4 ? addr.ip[0] >> 4 == 0xe : addr.ip[0] == 0xff;
}

} // namespace

Membership::Membership(Memberships& owner, const rp_addr& wanted)
    : os_membership{.ep = &owner.ep_, .group = wanted, .state = tail_of(this)}, owner_{owner},
      reported_{ep->instance->loop, method<&Membership::take_reports>, this}
{
    group.port = 0;
}

void Membership::report(rp_status status)
{
    if (status == RP_OK)
        joined_.store(true);
    else
        failure_.store(status);
    reported_.post();
}

void Membership::join_native()
{
    join_result_ = owner_.device().provider.group_join(this);
    if (join_result_ != RP_OK)
        report(join_result_);
}

void Membership::leave_native()
{
    if (join_result_ == RP_OK)
        owner_.device().provider.group_leave(this);
}

void Membership::on_left()
{
    destroy_with_tail(ep->instance->loop, this, owner_.device().provider.membership_bytes);
}

// Unlinked means left, perhaps by the handler of the first event.
void Membership::take_reports()
{
    if (is_linked() && joined_.load() && !std::exchange(announced_, true))
        owner_.handler_(owner_.context_, {.type = RP_CM_MULTICAST_JOIN, .destination = &destination, .group = &group});
    if (const rp_status failure = failure_.load(); is_linked() && failure != RP_OK) {
        owner_.leave(group);
        owner_.handler_(owner_.context_, {.type = RP_CM_MULTICAST_ERROR, .status = failure, .group = &group});
    }
}

Membership* Memberships::find(const rp_addr& group)
{
    for (Membership& membership : memberships_) {
        if (compare_hosts(membership.group, group) == 0)
            return &membership;
    }
    return nullptr;
}

rp_status Memberships::join(const rp_addr& group)
{
    rp_device& device = this->device();
    if ((device.info.capabilities & RP_CAN_MULTICAST) == 0)
        return fail(device.loop, RP_E_UNSUPPORTED, "rp_cm_join needs RP_CAN_MULTICAST");
    if (!is_multicast(group))
        return fail(device.loop, RP_E_BAD_ADDRESS, "not a multicast address");
    if (find(group) != nullptr)
        return RP_E_ADDRESS_IN_USE;
    if (memberships_.size() == max_memberships)
        return fail(device.loop, RP_E_NO_RESOURCES, "rdmaport's limit is ", max_memberships, " groups for each id");
    auto* membership = create_with_tail<Membership>(device.loop, device.provider.membership_bytes, *this, group);
    if (membership == nullptr)
        return RP_E_NO_MEMORY;
    memberships_.push_back(*membership);
    device.submit(membership->join_, method<&Membership::join_native>, nullptr, membership);
    return RP_OK;
}

rp_status Memberships::leave(const rp_addr& group)
{
    Membership* membership = find(group);
    if (membership == nullptr)
        return RP_E_BAD_ADDRESS;
    leave(*membership);
    return RP_OK;
}

void Memberships::leave_all()
{
    while (!memberships_.empty())
        leave(memberships_.front());
}

void Memberships::leave(Membership& membership)
{
    erase(memberships_, membership);
    device().submit(membership.leave_, method<&Membership::leave_native>, method<&Membership::on_left>, &membership);
}

} // namespace rp::cma

void core_membership_changed(os_membership* membership, rp_status status)
{
    static_cast<rp::cma::Membership*>(membership)->report(status);
}
