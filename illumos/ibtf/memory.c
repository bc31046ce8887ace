// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Mappings: plain registrations in the device's own domain, never with remote access.
// Memory that is only exposed has no registration here.
#include "illumos/ibtf/ibtf.h"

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
