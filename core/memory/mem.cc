// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "core/memory/mem.h"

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

} // namespace

Mappings::~Mappings()
{
    while (rp_mem* mem = take_front(spare_))
        destroy_with_tail(device_.loop, mem, device_.provider.mem_bytes);
}

rp_status Mappings::map(void* addr, size_t bytes, uint32_t access, rp_mem*& mapped)
{
    RP_TRY(device_.status());
    const os_provider& provider = device_.provider;
    rp_mem* mem = !spare_.empty() ? take_front(spare_) : create_with_tail<rp_mem>(device_.loop, provider.mem_bytes);
    if (mem == nullptr)
        return RP_E_NO_MEMORY;
    static_cast<os_mem&>(*mem) = {&device_, addr, bytes, access, tail_of(mem)};
    rp_status status = provider.mem_map != nullptr ? provider.mem_map(mem) : RP_OK;
    if (device_.make_room_after(status))
        status = provider.mem_map(mem);
    if (status != RP_OK) {
        recycle(*mem);
        return status;
    }
    mem->references = 1;
    mem->local_access = (access & RP_MEM_EXPOSE_ONLY) != 0 ? 0 : access;
    mem->sync_native = provider.mem_sync;
    mapped_.push_back(*mem);
    device_.retain();
    device_.loop->count(Counter::mem_maps);
    mapped = mem;
    return RP_OK;
}

void Mappings::unmap(rp_mem& mem)
{
    if (mem.is_linked())
        unmap_native(mem);
    recycle(mem);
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

void Mappings::recycle(rp_mem& mem)
{
    mem.access = mem.local_access = 0; // a request that still names it is then refused
    if (spare_.size() < max_spare)
        spare_.push_front(mem);
    else
        destroy_with_tail(device_.loop, &mem, device_.provider.mem_bytes);
}

void release_last(rp_mem& mem)
{
    mem.references = 0;
    static_cast<rp_device*>(mem.device)->mappings.unmap(mem);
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
    const uint32_t directions = access & ~uint32_t{RP_MEM_EXPOSE_ONLY};
    if (directions == 0 || (directions & ~uint32_t{RP_MEM_SOURCE | RP_MEM_SINK}) != 0)
        return fail(device->loop, RP_E_INVALID, "a mapping needs RP_MEM_SOURCE, RP_MEM_SINK or both");
    RP_TRY(device->mappings.map(addr, bytes, access, *mem));
    (*mem)->is_owned = true;
    return RP_OK;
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
}
