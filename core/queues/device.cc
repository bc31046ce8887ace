// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/queues/device.h"

#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/sized.h"
#include "core/util/trace.h"

using namespace rp;

namespace {

void finish_info(rp_device_info& info, const os_provider& provider)
{
    info.size = sizeof info;
    Text{info.provider} << provider.name;
    info.max_segments = std::min<uint32_t>(info.max_segments, RP_MAX_SEGMENTS);
    if (info.ports == 0)
        info.ports = info.active_ports = 1;
    // A SIDR request holds 216 bytes, less the 36 of the IP header; its reply holds 136.
    const bool has_datagrams = (info.capabilities & RP_CAN_DATAGRAM) != 0;
    info.max_datagram_connect_data = has_datagrams ? 180 : 0;
    info.max_datagram_answer_data = has_datagrams ? 136 : 0;
    for (uint32_t* limit : {&info.max_connect_data, &info.max_accept_data, &info.max_reject_data})
        *limit = std::min<uint32_t>(*limit, OS_MAX_PRIVATE_DATA);
}

} // namespace

rp_device::rp_device(Instance& owner, uint64_t device_id)
    : os_device{.instance = &owner, .id = device_id, .state = tail_of(this)}, loop{owner.loop}, provider{
                                                                                                    *owner.provider}
{
}

rp_device* rp_device::acquire(Instance& instance, uint64_t id)
{
    rp_loop* loop = instance.loop;
    for (DeviceLink& link : loop->devices) {
        auto& device = static_cast<rp_device&>(link);
        if (device.instance == &instance && device.id == id) {
            device.retain();
            return &device;
        }
    }
    auto* device = create_with_tail<rp_device>(loop, instance.provider->device_bytes, instance, id);
    if (device == nullptr)
        return nullptr;
    loop->devices.push_back(*device);
    device->submit(device->job_, method<&rp_device::open_native>, method<&rp_device::on_opened>, device);
    device->retain();
    return device;
}

void rp_device::release()
{
    if (--references_ == 0)
        destroy_with_tail(loop, this, provider.device_bytes);
}

void rp_device::open_native()
{
    opened_ = provider.device_open(this);
    finish_info(info, provider);
}

void rp_device::on_opened()
{
    if (opened_ != RP_OK) {
        retire(opened_);
        on_closed();
        return;
    }
    phase_ = Phase::open;
    close_if_unclaimed();
}

void rp_device::on_removed()
{
    if (status_ != RP_OK)
        return;
    loop->count(Counter::devices_removed);
    retire(RP_E_DEVICE_REMOVED);
    for (DeviceClaim& claim : claims_)
        claim.evict(claim.context);
    close_if_unclaimed();
}

void rp_device::retire(rp_status reason)
{
    if (status_ != RP_OK)
        return;
    status_ = reason;
    erase(loop->devices, static_cast<DeviceLink&>(*this));
}

void rp_device::unclaim(DeviceClaim& claim)
{
    if (!claim.is_linked())
        return;
    erase(claims_, claim);
    close_if_unclaimed();
}

bool rp_device::make_room_after(rp_status failure)
{
    return is_shortage(failure) && buffers.release_idle();
}

void rp_device::close_if_unused()
{
    buffers.release_idle();
    if (references_ != 1)
        return;
    retire(RP_E_CLOSED);
    close_if_unclaimed();
}

void rp_device::close_if_unclaimed()
{
    if (status_ == RP_OK || phase_ != Phase::open || !claims_.empty())
        return;
    phase_ = Phase::closing;
    buffers.release_idle();
    mappings.unmap_all();
    completion_queues.destroy_all();
    submit(job_, method<&rp_device::close_native>, method<&rp_device::on_closed>, this);
}

void rp_device::close_native()
{
    provider.device_close(this);
}

void rp_device::on_closed()
{
    phase_ = Phase::closed;
    release();
}

void rp::close_unused_devices(rp_loop* loop)
{
    for (auto next = loop->devices.begin(); next != loop->devices.end();)
        static_cast<rp_device&>(*next++).close_if_unused();
}

void core_device_removed(os_device* device)
{
    static_cast<rp_device*>(device)->notify_removed();
}

bool core_device_reclaim(os_device* device)
{
    return static_cast<rp_device*>(device)->buffers.release_idle();
}

const rp_device_info* rp_device_query(const rp_device* device)
{
    return device != nullptr && check_context(device->loop) == RP_OK ? &device->info : nullptr;
}

rp_status rp_device_list(rp_loop* loop, uint32_t index, rp_device_info* info)
{
    RP_TRY(check_context(loop));
    for (Instance& instance : loop->instances) {
        for (uint32_t position = 0;; ++position) {
            rp_device_info found{};
            const rp_status status = instance.provider->device_list(&instance, position, &found);
            if (status == RP_E_NO_DEVICE)
                break;
            if (index-- != 0)
                continue;
            RP_TRY(status);
            finish_info(found, *instance.provider);
            return store_sized(found, info);
        }
    }
    return RP_E_NO_DEVICE;
}
