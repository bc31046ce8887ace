// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/memory/mem.h"

#include "core/memory/list_mem.h"
#include "core/queues/device.h"
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/report.h"

namespace rp {

namespace {

constexpr size_t max_spare = 1024;

rp_loop* loop_of(const rp_mem& mem)
{
    return mem.device->instance->loop;
}

template <class Mem>
Mem* reuse_or_create(List<rp_mem>& spare, rp_device& device)
{
    return !spare.empty() ? static_cast<Mem*>(take_front(spare))
                          : create_with_tail<Mem>(device.loop, device.provider.mem_bytes);
}

template <class Mem>
void keep_or_destroy(List<rp_mem>& spare, Mem& mem, rp_device& device)
{
    mem.access = mem.local_access = 0; // a request that still names it is then refused
    if (spare.size() < max_spare)
        spare.push_front(mem);
    else
        destroy_with_tail(device.loop, &mem, device.provider.mem_bytes);
}

rp_status check_access(rp_loop* loop, uint32_t access)
{
    const uint32_t directions = access & ~uint32_t{RP_MEM_EXPOSE_ONLY};
    if (directions == 0 || (directions & ~uint32_t{RP_MEM_SOURCE | RP_MEM_SINK}) != 0)
        return fail(loop, RP_E_INVALID, "a mapping needs RP_MEM_SOURCE, RP_MEM_SINK or both");
    return RP_OK;
}

} // namespace

Mappings::~Mappings()
{
    while (rp_mem* mem = take_front(spare_))
        destroy_with_tail(device_.loop, mem, device_.provider.mem_bytes);
    while (rp_mem* mem = take_front(spare_lists_))
        destroy_with_tail(device_.loop, static_cast<ListMem*>(mem), device_.provider.mem_bytes);
}

rp_status Mappings::map(void* addr, size_t bytes, uint32_t access, rp_mem*& mapped)
{
    RP_TRY(device_.status());
    auto* mem = reuse_or_create<rp_mem>(spare_, device_);
    if (mem == nullptr)
        return RP_E_NO_MEMORY;
    static_cast<os_mem&>(*mem) = {&device_, addr, bytes, access, tail_of(mem)};
    if (const rp_status status = map_native(*mem); status != RP_OK) {
        keep_or_destroy(spare_, *mem, device_);
        return status;
    }
    open(*mem);
    mapped = mem;
    return RP_OK;
}

rp_status Mappings::map(const rp_pages& pages, uint32_t access, rp_mem*& mapped)
{
    if (void* addr = only_range_of(pages))
        return map(addr, pages.bytes, access, mapped);
    RP_TRY(device_.status());
    auto* list = reuse_or_create<ListMem>(spare_lists_, device_);
    if (list == nullptr)
        return RP_E_NO_MEMORY;
    static_cast<os_mem&>(*list) = {.device = &device_, .access = access, .state = tail_of(list)};
    rp_status status = list->fill(pages);
    if (status == RP_OK && list->is_reachable)
        status = map_native(*list);
    if (status != RP_OK) {
        keep_or_destroy(spare_lists_, *list, device_);
        return status;
    }
    open(*list);
    mapped = list;
    return RP_OK;
}

rp_status Mappings::map_native(rp_mem& mem)
{
    const os_provider& provider = device_.provider;
    rp_status status = provider.mem_map != nullptr ? provider.mem_map(&mem) : RP_OK;
    if (device_.make_room_after(status))
        status = provider.mem_map(&mem);
    RP_TRY(status);
    mem.sync_native = provider.mem_sync;
    mapped_.push_back(mem);
    device_.loop->count(Counter::mem_maps);
    return RP_OK;
}

void Mappings::open(rp_mem& mem)
{
    mem.references = 1;
    mem.local_access = (mem.access & RP_MEM_EXPOSE_ONLY) != 0 ? 0 : mem.access;
    device_.retain();
}

void Mappings::unmap(rp_mem& mem)
{
    if (mem.is_linked())
        unmap_native(mem);
    if (ListMem* list = ListMem::of(&mem))
        keep_or_destroy(spare_lists_, *list, device_);
    else
        keep_or_destroy(spare_, mem, device_);
    device_.release();
}

void Mappings::unmap_all()
{
    while (!mapped_.empty())
        unmap_native(mapped_.front());
}

void Mappings::unmap_native(rp_mem& mem)
{
    erase(mapped_, mem);
    mem.sync_native = nullptr;
    if (device_.provider.mem_unmap != nullptr)
        device_.provider.mem_unmap(&mem);
    device_.loop->count(Counter::mem_unmaps);
}

void release_last(rp_mem& mem)
{
    mem.references = 0;
    auto& device = *static_cast<rp_device*>(mem.device);
    if (mem.is_bounce)
        device.bounces.end(static_cast<Bounce&>(mem));
    else
        device.mappings.unmap(mem);
}

} // namespace rp

using namespace rp;

rp_status rp_mem_map(rp_device* device, void* addr, size_t bytes, uint32_t access, rp_mem** mem)
{
    if (device == nullptr || mem == nullptr)
        return RP_E_INVALID;
    RP_TRY(check_context(device->loop));
    if (addr == nullptr || bytes == 0 || bytes > UINTPTR_MAX - reinterpret_cast<uintptr_t>(addr))
        return fail(device->loop, RP_E_INVALID, "the memory to map is null or empty, or wraps round");
    RP_TRY(check_access(device->loop, access));
    RP_TRY(device->mappings.map(addr, bytes, access, *mem));
    (*mem)->is_owned = true;
    return RP_OK;
}

rp_status rp_mem_map_pages(rp_device* device, const rp_pages* pages, uint32_t access, rp_mem** mem)
{
    if (device == nullptr || pages == nullptr || mem == nullptr)
        return RP_E_INVALID;
    RP_TRY(check_context(device->loop));
    if (pages->bytes == 0 || ListCursor::of(*pages).kind == nullptr)
        return fail(device->loop, RP_E_INVALID,
                    "the list to map is empty, no rp_pages_from call made it, or its `bytes` were raised");
    RP_TRY(check_access(device->loop, access));
    if ((access & RP_MEM_SINK) != 0 && ListCursor::of(*pages).is_read_only())
        return fail(device->loop, RP_E_PERMISSION, "the list was pinned without RP_MEM_SINK");
    RP_TRY(device->mappings.map(*pages, access, *mem));
    (*mem)->is_owned = true;
    return RP_OK;
}

// A buffer's mapping is its whole slab, so an offset in that would name somebody else's buffer.
rp_segment rp_mem_segment(rp_mem* mem, size_t offset, uint32_t bytes)
{
    if (mem == nullptr || !mem->is_owned)
        return {.bytes = bytes};
    return {mem, reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(mem->addr) + offset), bytes};
}

void rp_mem_unmap(rp_mem* mem)
{
    if (mem == nullptr || check_context(loop_of(*mem)) != RP_OK)
        return;
    if (!std::exchange(mem->is_owned, false))
        return rp_loop_report(loop_of(*mem), "refused rp_mem_unmap of an ended mapping, or of a buffer's", nullptr);
    release(mem);
}

void rp_mem_sync(rp_mem* mem, void* addr, size_t bytes, rp_sync direction)
{
    if (mem == nullptr || check_context(loop_of(*mem)) != RP_OK)
        return;
    if (!mem->contains(addr, bytes))
        return rp_loop_report(loop_of(*mem), "refused rp_mem_sync of bytes outside the mapping", nullptr);
    mem->sync(addr, bytes, direction);
    if (ListMem* list = ListMem::of(mem))
        Bounces::sync_exposures(*list, addr, bytes, direction);
}
