// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Local mappings and exposures, both plain registrations made on the loop without sleeping.
//
// A mapping never has remote access. An exposure registers just its own bytes a second time, under a key that dies
// with the deregistration. (An FMR pool would be faster, but leaves a key valid until the pool is flushed.)
// Memory that is only exposed has no registration of its own.
#include "illumos/ibtf/ibtf.h"

static rp_status register_range(struct os_device* device, void* addr, size_t bytes, uint32_t access, struct ibtf_mr* mr)
{
    ibt_mr_attr_t attr = {.mr_vaddr = (uintptr_t)addr, .mr_len = bytes, .mr_flags = IBT_MR_NOSLEEP | access};
    const ibt_status_t status =
        ibt_register_mr(ibtf_handle_of(device), ibtf_device_of(device)->pd, &attr, &mr->handle, &mr->desc);
    if (status != IBT_SUCCESS)
        mr->handle = NULL;
    return ibtf_status(device->instance, "ibt_register_mr", status);
}

static rp_status deregister(struct os_device* device, struct ibtf_mr* mr)
{
    ibt_status_t status;
    IBTF_RETRY(status, ibt_deregister_mr(ibtf_handle_of(device), mr->handle));
    if (status == IBT_SUCCESS)
        mr->handle = NULL;
    return ibtf_status(device->instance, "ibt_deregister_mr", status);
}

// IBTF names a sync after what the device does: it is about to read, or has written.
static void sync_range(struct os_device* device, const struct ibtf_mr* mr, uintptr_t start, uintptr_t end,
                       enum rp_sync direction)
{
    if (start >= end)
        return;
    ibt_mr_sync_t range = {.ms_handle = mr->handle,
                           .ms_vaddr = start,
                           .ms_len = end - start,
                           .ms_flags = direction == RP_SYNC_FOR_DEVICE ? IBT_SYNC_READ : IBT_SYNC_WRITE};
    ibt_status_t status;
    IBTF_RETRY(status, ibt_sync_mr(ibtf_handle_of(device), &range, 1));
}

rp_status ibtf_mem_map(struct os_mem* mem)
{
    if (mem->access & RP_MEM_EXPOSE_ONLY)
        return RP_OK;
    const uint32_t access = (mem->access & RP_MEM_SINK) ? IBT_MR_ENABLE_LOCAL_WRITE : 0;
    return register_range(mem->device, mem->addr, mem->bytes, access, mem->state);
}

void ibtf_mem_unmap(struct os_mem* mem)
{
    if (!(mem->access & RP_MEM_EXPOSE_ONLY))
        (void)deregister(mem->device, mem->state);
}

void ibtf_mem_sync(struct os_mem* mem, void* addr, size_t bytes, enum rp_sync direction)
{
    const struct ibtf_mr* mr = mem->state;
    const uintptr_t start = (uintptr_t)addr, end = start + bytes;
    if (!(mem->access & RP_MEM_EXPOSE_ONLY)) {
        if (!mr->desc.md_sync_required)
            return;
        sync_range(mem->device, mr, start, end, direction);
    }

    // The peer reaches exposed bytes through another registration.
    struct ibtf_device* device = ibtf_device_of(mem->device);
    list_t* regions = &device->unsynced_regions;
    mutex_enter(&device->sync_lock);
    for (struct ibtf_region* region = list_head(regions); region != NULL; region = list_next(regions, region)) {
        sync_range(mem->device, &region->mr, start > region->start ? start : region->start,
                   end < region->end ? end : region->end, direction);
    }
    mutex_exit(&device->sync_lock);
}

static rp_status register_region(struct os_region* region, struct ibtf_mr* mr)
{
    uint32_t access = 0;
    if (region->flags & RP_WR_REMOTE_READ)
        access |= IBT_MR_ENABLE_REMOTE_READ;
    if (region->flags & RP_WR_REMOTE_WRITE)
        access |= IBT_MR_ENABLE_REMOTE_WRITE | IBT_MR_ENABLE_LOCAL_WRITE;
    return register_range(region->ep->device, region->segment.addr, region->segment.bytes, access, mr);
}

rp_status ibtf_expose(struct os_region* region)
{
    struct os_device* device = region->ep->device;
    struct ibtf_region* state = region->state;
    rp_status status = register_region(region, &state->mr);
    // A key is a table index and a short counter, so the last one can come round again. While it is held, it cannot.
    if (status == RP_OK && state->mr.desc.md_rkey == state->last_key) {
        struct ibtf_mr repeat = state->mr;
        status = register_region(region, &state->mr);
        (void)deregister(device, &repeat);
    }
    if (status != RP_OK)
        return status;

    region->key = state->last_key = state->mr.desc.md_rkey;
    region->addr = state->start = (uintptr_t)region->segment.addr;
    state->end = state->start + region->segment.bytes;
    if (state->mr.desc.md_sync_required) {
        sync_range(device, &state->mr, state->start, state->end, RP_SYNC_FOR_DEVICE);
        mutex_enter(&ibtf_device_of(device)->sync_lock);
        list_insert_tail(&ibtf_device_of(device)->unsynced_regions, state);
        mutex_exit(&ibtf_device_of(device)->sync_lock);
    }
    return RP_OK;
}

rp_status ibtf_revoke(struct os_region* region)
{
    struct os_device* device = region->ep->device;
    struct ibtf_region* state = region->state;
    if (state->mr.handle == NULL)
        return RP_OK;
    if (state->mr.desc.md_sync_required) {
        mutex_enter(&ibtf_device_of(device)->sync_lock);
        if (list_link_active(&state->link))
            list_remove(&ibtf_device_of(device)->unsynced_regions, state);
        mutex_exit(&ibtf_device_of(device)->sync_lock);
        sync_range(device, &state->mr, state->start, state->end, RP_SYNC_FOR_CPU);
    }
    return deregister(device, &state->mr);
}

void ibtf_region_destroy(struct os_region* region)
{
    (void)ibtf_revoke(region);
}
