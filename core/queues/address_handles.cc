// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/queues/address_handles.h"

#include "core/queues/device.h"
#include "core/util/assert.h"

#include <algorithm>
#include <boost/endian/conversion.hpp>

namespace rp {

namespace {

constexpr size_t max_handles = 64;

// A handle serves every queue pair at the end of one route.
bool same_route(const rp_destination& left, const rp_destination& right)
{
    constexpr size_t route_bytes = offsetof(rp_destination, reserved) - offsetof(rp_destination, gid);
    const auto route = [](const rp_destination& of) {
        return reinterpret_cast<const uint8_t*>(&of) + offsetof(rp_destination, gid);
    };
    return __builtin_memcmp(route(left), route(right), route_bytes) == 0;
}

// RoCE v2 over IPv4 leaves its IP header in the last 20 bytes, and the first 20 undefined. So those may look like a
// route header, and only the IP header's checksum tells.
bool holds_ipv4(const uint8_t* header)
{
    const uint8_t* ip = header + 20;
    if (header[0] >> 4 != 6)
        return ip[0] >> 4 == 4;
    uint32_t sum = 0;
    for (size_t at = 0; at < 20; at += 2)
        sum += boost::endian::load_big_u16(ip + at);
    return ip[0] == 0x45 && sum % 0xffff == 0;
}

} // namespace

void read_route_header(const uint8_t* header, uint32_t transport, rp_destination& sender)
{
    sender.hop_limit = UINT8_MAX;
    if (transport == RP_TRANSPORT_ROCE && holds_ipv4(header)) {
        sender.gid[10] = sender.gid[11] = 0xff;
        copy_bytes(sender.gid + 12, header + 32, 4);
        sender.traffic_class = header[21] & 0xfc; // without the congestion bits
        return;
    }
    const uint32_t first_word = boost::endian::load_big_u32(header);
    copy_bytes(sender.gid, header + 8, sizeof sender.gid);
    sender.traffic_class = static_cast<uint8_t>(first_word >> 20);
    sender.flow_label = first_word & 0xfffff;
}

rp_device& AddressHandles::device() const
{
    return *static_cast<rp_device*>(ep_.device);
}

rp_status AddressHandles::take(const rp_destination& destination, os_address_handle*& taken)
{
    if (making_ != nullptr)
        return RP_E_AGAIN;
    RP_TRY(std::exchange(result_, RP_OK));
    for (AddressHandle& handle : handles_) {
        if (!handle.is_native || !same_route(handle.destination, destination))
            continue;
        handles_.splice(handles_.begin(), handles_, handles_.iterator_to(handle));
        ++handle.sends;
        taken = &handle;
        return RP_OK;
    }
    return start_making(destination);
}

rp_status AddressHandles::start_making(const rp_destination& destination)
{
    if (handles_.size() < max_handles) {
        auto* handle = create_with_tail<AddressHandle>(device().loop, device().provider.address_handle_bytes);
        if (handle == nullptr)
            return RP_E_NO_MEMORY;
        handle->ep = &ep_;
        handle->state = tail_of(handle);
        handles_.push_back(*handle);
    }
    const auto is_idle = [](const AddressHandle& handle) { return handle.sends == 0; };
    const auto oldest = std::find_if(handles_.rbegin(), handles_.rend(), is_idle);
    if (oldest == handles_.rend())
        return RP_E_AGAIN;
    making_ = &*oldest;
    wanted_ = destination;
    device().submit(job_, method<&AddressHandles::make_native>, method<&AddressHandles::on_made>, this);
    return RP_E_AGAIN;
}

void AddressHandles::make_native()
{
    const os_provider& provider = device().provider;
    if (making_->is_native)
        provider.address_handle_destroy(making_);
    making_->destination = wanted_;
    result_ = provider.address_handle_create(making_);
    making_->is_native = result_ == RP_OK;
}

void AddressHandles::on_made()
{
    making_ = nullptr;
    made_(context_);
}

void AddressHandles::destroy_native()
{
    for (AddressHandle& handle : handles_) {
        if (handle.is_native)
            device().provider.address_handle_destroy(&handle);
    }
}

void AddressHandles::free_all()
{
    while (AddressHandle* handle = take_front(handles_))
        destroy_with_tail(device().loop, handle, device().provider.address_handle_bytes);
}

} // namespace rp
