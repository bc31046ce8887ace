// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Events for devices and ports that come and go.
//
// A provider only says that something may have changed. The watch then compares the loop's list of devices with what it
// has reported, and reports one difference in each turn. So events are in order however a provider's own race, and a
// handler may destroy the watch.
#include "core/loop/loop.h"
#include "core/text/text.h"
#include "core/util/context.h"

#include <bit>

namespace rp {

struct WatchedDevice : ListHook<> {
    bool is(const rp_device_info& other) const
    {
        return info.serial == other.serial && same_text(info.name, other.name) &&
               same_text(info.provider, other.provider);
    }

    rp_device_info info;
    uint32_t active_ports = 0; // as last listed, where `info` has those that were reported
    bool is_listed = true, was_listed = false;
    bool is_announced = false;
};

struct ProviderWatch : os_device_watch, ListHook<> {
    const os_provider& provider() const { return *static_cast<Instance*>(instance)->provider; }

    rp_device_watch* owner;
};

} // namespace rp

using namespace rp;

struct rp_device_watch : Pinned {
    rp_device_watch(rp_loop* its_loop, rp_device_handler* its_handler, void* its_context)
        : loop{its_loop}, handler{its_handler}, context{its_context}
    {
    }

    ~rp_device_watch()
    {
        while (ProviderWatch* watch = take_front(providers)) {
            watch->provider().watch_stop(watch);
            destroy(loop, watch);
        }
        while (WatchedDevice* device = take_front(devices))
            destroy(loop, device);
    }

    rp_status start()
    {
        for (Instance& instance : loop->instances) {
            if (instance.provider->watch_start == nullptr)
                continue;
            auto* watch = create<ProviderWatch>(loop);
            if (watch == nullptr)
                return RP_E_NO_MEMORY;
            watch->instance = &instance;
            watch->owner = this;
            providers.push_back(*watch);
            instance.provider->watch_start(watch);
        }
        changed.post();
        return RP_OK;
    }

    // False if a device could not be described or remembered. It may be one that was reported, and is still there.
    bool list_devices()
    {
        bool is_whole = true;
        for (WatchedDevice& device : devices)
            device.was_listed = std::exchange(device.is_listed, false);
        rp_device_info info{.size = sizeof info};
        rp_status status = RP_OK;
        for (uint32_t index = 0; (status = rp_device_list(loop, index, &info)) != RP_E_NO_DEVICE; ++index)
            is_whole &= status == RP_OK && remember(info);
        for (WatchedDevice& device : devices)
            device.is_listed |= device.was_listed && !is_whole;
        return is_whole;
    }

    bool remember(const rp_device_info& info)
    {
        auto found =
            std::find_if(devices.begin(), devices.end(), [&](const WatchedDevice& each) { return each.is(info); });
        if (found == devices.end()) {
            auto* device = create<WatchedDevice>(loop);
            if (device == nullptr)
                return false;
            device->info = info;
            device->info.active_ports = 0;
            found = devices.insert(devices.end(), *device);
        }
        found->is_listed = true;
        found->active_ports = info.active_ports;
        return true;
    }

    void look()
    {
        if (!list_devices())
            again.start(RP_SECOND);
        report.post();
    }

    // 0 when all is reported.
    static uint32_t next_event(WatchedDevice& device, uint32_t& port)
    {
        if (!std::exchange(device.is_announced, true))
            return RP_DEVICE_ADDED;
        const uint32_t changed_ports = device.info.active_ports ^ (device.is_listed ? device.active_ports : 0);
        if (changed_ports == 0)
            return device.is_listed ? 0 : RP_DEVICE_REMOVED;
        const uint32_t bit = changed_ports & -changed_ports;
        port = std::bit_width(bit);
        device.info.active_ports ^= bit;
        return (device.info.active_ports & bit) != 0 ? RP_DEVICE_PORT_UP : RP_DEVICE_PORT_DOWN;
    }

    void report_one()
    {
        for (WatchedDevice& device : devices) {
            rp_device_event event{};
            if ((event.type = next_event(device, event.port)) == 0)
                continue;
            const rp_device_info info = device.info;
            event.device = &info;
            if (event.type == RP_DEVICE_REMOVED) {
                devices.erase(devices.iterator_to(device));
                destroy(loop, &device);
            }
            report.post();
            return handler(context, &event);
        }
    }

    rp_loop* const loop;
    rp_device_handler* const handler;
    void* const context;
    List<ProviderWatch> providers;
    List<WatchedDevice>
        devices; // oldest first, so one's removal is reported before the arrival of the next of its name
    Task changed{loop, method<&rp_device_watch::look>, this};
    Timer again{loop, method<&rp_device_watch::look>, this};
    Task report{loop, method<&rp_device_watch::report_one>, this};
};

void core_devices_changed(os_device_watch* watch)
{
    static_cast<ProviderWatch*>(watch)->owner->changed.post();
}

rp_status rp_device_watch_create(rp_loop* loop, rp_device_handler* handler, void* context, rp_device_watch** watch)
{
    RP_TRY(check_context(loop));
    if (handler == nullptr || watch == nullptr)
        return RP_E_INVALID;
    auto* made = create<rp_device_watch>(loop, loop, handler, context);
    const rp_status status = made != nullptr ? made->start() : RP_E_NO_MEMORY;
    if (status == RP_OK)
        *watch = made;
    else
        destroy(loop, made);
    return status;
}

void rp_device_watch_destroy(rp_device_watch* watch)
{
    if (watch != nullptr && check_context(watch->loop) == RP_OK)
        destroy(watch->loop, watch);
}
