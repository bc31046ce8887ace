// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/queues/regions.h"

#include "core/queues/device.h"
#include "core/util/assert.h"
#include "core/util/report.h"

namespace rp {

namespace {

constexpr uint32_t max_regions = 16384;
// A slot's key may come round after 256 uses, and a late revoke would then end the wrong exposure. So unless the owner
// has sized the pool, it grows until this many retired keys wait, which shows that they are not being revoked.
constexpr uint32_t retired_before_reuse = 64;

} // namespace

rp_device& Regions::device() const
{
    return *static_cast<rp_device*>(ep_.device);
}

Region* Regions::allocate()
{
    auto* region = create_with_tail<Region>(device().loop, device().provider.region_bytes);
    if (region != nullptr) {
        region->ep = &ep_;
        region->state = tail_of(region);
    }
    return region;
}

rp_status Regions::reserve(uint32_t count)
{
    if (count > max_regions)
        return fail(device().loop, RP_E_TOO_BIG, count, " regions, where a connection has ", max_regions, " at most");
    is_reserved_ = count != 0;
    while (count_ < count) {
        Region* region = allocate();
        if (region == nullptr)
            return RP_E_NO_MEMORY;
        keep(*region);
    }
    return RP_OK;
}

rp_status Regions::create_reserved()
{
    const auto create = device().provider.region_create;
    for (Region* region = newest_; region != nullptr && create != nullptr; region = region->older) {
        RP_TRY(create(region));
        region->is_native = true;
    }
    return RP_OK;
}

rp_status Regions::take(const rp_segment& segment, uint32_t flags, Region*& taken)
{
    if (free_.empty())
        RP_TRY(replenish());
    Region& region = free_.front();
    free_.pop_front();
    region.segment = segment;
    region.flags = flags & (remote_rights | RP_WR_ZERO_BASED);
    region.is_invalidated = false;
    region.served = nullptr;
    ++segment.mem->references;
    taken = &region;
    return RP_OK;
}

rp_status Regions::replenish()
{
    const bool can_grow = growing_ != nullptr || (count_ != max_regions && created_ == RP_OK);
    if (retired_.empty() || (can_grow && !is_reserved_ && retired_.size() < retired_before_reuse))
        return grow();
    Region& oldest = retired_.front();
    unpublish(oldest);
    give_back(oldest);
    has_reused_retired_ = true;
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
    Region* region = allocate();
    if (region == nullptr)
        return RP_E_NO_MEMORY;
    if (device().provider.region_create == nullptr) {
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
    growing_->is_native = created_ == RP_OK;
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
    device().loop->count(Counter::regions_created);
}

void Regions::on_opened(Region& region)
{
    region.open_key = region.key;
    probe::expose(traced_id_, region.key, region.segment.addr, region.segment.bytes, region.flags);
}

void Regions::end_exposure(Region& region)
{
    const rp_segment segment = std::exchange(region.segment, {});
    if (segment.mem == nullptr) // free or retired
        return;
    if (region.open_key != 0)
        probe::revoke(traced_id_, region.open_key, segment.bytes, region.is_invalidated);
    // A request that the region served syncs for itself.
    if ((region.flags & (RP_WR_REMOTE_WRITE | RP_WR_REMOTE_ATOMIC)) != 0 && region.served == nullptr)
        segment.mem->sync(segment.addr, segment.bytes, RP_SYNC_FOR_CPU);
    release(segment.mem);
}

void Regions::give_back(Region& region)
{
    end_exposure(region);
    region.open_key = 0;
    // Used in turn, so that a slot's few key bits take longest to come round again.
    free_.push_back(region);
}

void Regions::forget(Region& region)
{
    if (region.segment.mem != nullptr && device().provider.region_forget != nullptr)
        device().provider.region_forget(&region);
    end_exposure(region);
}

void Regions::retire(Region& region)
{
    if (region.ListHook<>::is_linked()) // some devices let a peer invalidate a key twice
        return;
    forget(region);
    retired_.push_back(region);
}

void Regions::unpublish(Region& region)
{
    erase(published_, region);
    if (region.ListHook<>::is_linked())
        erase(retired_, region);
}

void Regions::destroy_native()
{
    for (Region* region = newest_; region != nullptr; region = region->older) {
        if (region->is_native && device().provider.region_destroy != nullptr)
            device().provider.region_destroy(region);
    }
}

void Regions::free_all()
{
    published_.clear();
    free_.clear();
    retired_.clear();
    while (Region* region = newest_) {
        newest_ = region->older;
        end_exposure(*region);
        destroy_with_tail(device().loop, region, device().provider.region_bytes);
    }
}

} // namespace rp
