// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Mappings: plain registrations in the device's own domain, never with remote access.
// Memory that is only exposed has no registration here.
#include "illumos/ibtf/ibtf.h"

rp_status ibtf_deregister(struct os_device* device, struct ibtf_mr* mr)
{
    ibt_status_t status;
    IBTF_RETRY(status, ibt_deregister_mr(ibtf_handle_of(device), mr->handle));
    if (status == IBT_SUCCESS)
        mr->handle = NULL;
    return ibtf_status(device->instance, "ibt_deregister_mr", status);
}

// IBTF names a sync after what the device does: it is about to read, or has written.
void ibtf_sync(struct os_device* device, const struct ibtf_mr* mr, size_t offset, size_t bytes, enum rp_sync direction)
{
    if (bytes == 0)
        return;
    ibt_mr_sync_t range = {.ms_handle = mr->handle,
                           .ms_vaddr = mr->desc.md_vaddr + offset,
                           .ms_len = bytes,
                           .ms_flags = direction == RP_SYNC_FOR_DEVICE ? IBT_SYNC_READ : IBT_SYNC_WRITE};
    ibt_status_t status;
    IBTF_RETRY(status, ibt_sync_mr(ibtf_handle_of(device), &range, 1));
}

uint32_t ibtf_local_access(const struct os_mem* mem)
{
    return IBT_MR_NOSLEEP | ((mem->access & RP_MEM_SINK) ? IBT_MR_ENABLE_LOCAL_WRITE : 0);
}

rp_status ibtf_mem_map(struct os_mem* mem)
{
    if (mem->access & RP_MEM_EXPOSE_ONLY)
        return RP_OK;
    struct ibtf_mem* state = mem->state;
    const struct ibtf_device* device = ibtf_device_of(mem->device);
    ibt_mr_attr_t attr = {.mr_vaddr = (uintptr_t)mem->addr, .mr_len = mem->bytes, .mr_flags = ibtf_local_access(mem)};
    const ibt_status_t status =
        ibt_register_mr(device->hca->handle, device->pd, &attr, &state->mr.handle, &state->mr.desc);
    if (status == IBT_SUCCESS)
        ibtf_aliases_init(state);
    return ibtf_status(mem->device->instance, "ibt_register_mr", status);
}

void ibtf_mem_unmap(struct os_mem* mem)
{
    if (mem->access & RP_MEM_EXPOSE_ONLY)
        return;
    struct ibtf_mem* state = mem->state;
    ibtf_aliases_fini(ibtf_device_of(mem->device), state);
    (void)ibtf_deregister(mem->device, &state->mr);
}

void ibtf_mem_sync(struct os_mem* mem, void* addr, size_t bytes, enum rp_sync direction)
{
    const struct ibtf_mem* state = mem->state;
    if (!(mem->access & RP_MEM_EXPOSE_ONLY)) {
        if (!state->mr.desc.md_sync_required)
            return;
        ibtf_sync(mem->device, &state->mr, (uintptr_t)addr - (uintptr_t)mem->addr, bytes, direction);
    }
    ibtf_sync_exposures(mem->device, (uintptr_t)addr, (uintptr_t)addr + bytes, direction);
}
