// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/queues/regions.h"

#include "core/queues/device.h"
#include "core/util/assert.h"

namespace rp {

namespace {

constexpr uint32_t max_regions = 16384;

} // namespace

rp_device& Regions::device() const
{
    return *static_cast<rp_device*>(ep_.device);
}

rp_status Regions::take(const rp_segment& segment, uint32_t flags, Region*& taken)
{
    if (free_.empty())
        RP_TRY(grow());
    Region& region = free_.front();
    free_.pop_front();
    region.segment = segment;
    region.flags = flags & (RP_WR_REMOTE_READ | RP_WR_REMOTE_WRITE | RP_WR_ZERO_BASED);
    region.invalidated = false;
    region.served = nullptr;
    ++segment.mem->references;
    taken = &region;
    return RP_OK;
}

rp_status Regions::grow()
{
    if (growing_ != nullptr)
        return RP_E_AGAIN;
    RP_TRY(std::exchange(created_, RP_OK));
    if (count_ == max_regions) {
        constexpr const char* limit = "a connection has reached rdmaport's limit of 16,384 exposures; revoke some, or "
                                      "open another connection";
        rp_loop_report(device().loop, limit, nullptr);
        return rp_loop_note(device().loop, RP_E_NO_RESOURCES, limit);
    }
    const os_provider& provider = device().provider;
    auto* region = create_with_tail<Region>(device().loop, provider.region_bytes);
    if (region == nullptr)
        return RP_E_NO_MEMORY;
    region->ep = &ep_;
    region->state = tail_of(region);
    if (provider.region_create == nullptr) {
        keep(*region);
        return RP_OK;
    }
    growing_ = region;
    device().submit(job_, method<&Regions::create_native>, method<&Regions::on_created>, this);
    return RP_E_AGAIN;
}

void Regions::create_native()
{
    created_ = device().provider.region_create(growing_);
}

void Regions::on_created()
{
    Region* region = std::exchange(growing_, nullptr);
    if (created_ == RP_OK)
        keep(*region);
    else
        destroy_with_tail(device().loop, region, device().provider.region_bytes);
    grown_(context_);
}

void Regions::keep(Region& region)
{
    region.older = std::exchange(newest_, &region);
    ++count_;
    free_.push_front(region);
}

void Regions::on_opened(Region& region)
{
    region.open_key = region.key;
    probe::expose(traced_id_, region.key, region.segment.addr, region.segment.bytes, region.flags);
}

void Regions::end_exposure(Region& region)
{
    const rp_segment& segment = region.segment;
    if (const uint32_t key = std::exchange(region.open_key, 0); key != 0)
        probe::revoke(traced_id_, key, segment.bytes, region.invalidated);
    // A request that the region served syncs for itself.
    if ((region.flags & RP_WR_REMOTE_WRITE) != 0 && region.served == nullptr)
        segment.mem->sync(segment.addr, segment.bytes, RP_SYNC_FOR_CPU);
    release(segment.mem);
}

void Regions::give_back(Region& region)
{
    end_exposure(region);
    // Used in turn, so that a slot's few key bits take longest to come round again.
    free_.push_back(region);
}

void Regions::destroy_native()
{
    for (Region* region = newest_; region != nullptr; region = region->older) {
        if (device().provider.region_destroy != nullptr)
            device().provider.region_destroy(region);
    }
}

void Regions::free_all()
{
    published_.clear();
    while (Region* region = newest_) {
        newest_ = region->older;
        if (region->ListHook<>::is_linked())
            erase(free_, *region);
        else
            end_exposure(*region);
        destroy_with_tail(device().loop, region, device().provider.region_bytes);
    }
}

} // namespace rp
