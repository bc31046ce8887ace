// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Protection domains, and what all registrations in them have in common. A key opens memory to every channel of its
// domain, and neither driver has memory windows that bind to one channel. So each connection has a domain of its own,
// unless it shares receives: both drivers want a channel in its shared queue's domain.
//
// A mapping serves the whole device, but its local key only the device's domain. A connection reaches it through an
// alias, which is made at first use and lasts until the mapping or the domain ends. An alias shares the mapping's page
// table and DMA handle, so it costs one firmware command whatever its size, and needs no sync of its own.
#include "illumos/ibtf/ibtf.h"

struct ibtf_alias {
    list_node_t link;        // in its mapping
    struct ibtf_alias* next; // in its domain's bucket
    struct ibtf_domain* domain;
    struct ibtf_mem* mem;
    struct ibtf_mr mr;
};

uint32_t ibtf_local_access(const struct os_mem* mem)
{
    return IBT_MR_NOSLEEP | ((mem->access & RP_MEM_SINK) ? IBT_MR_ENABLE_LOCAL_WRITE : 0);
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

rp_status ibtf_deregister(struct os_device* device, struct ibtf_mr* mr)
{
    ibt_status_t status;
    IBTF_RETRY(status, ibt_deregister_mr(ibtf_handle_of(device), mr->handle));
    if (status == IBT_SUCCESS)
        mr->handle = NULL;
    return ibtf_status(device->instance, "ibt_deregister_mr", status);
}

rp_status ibtf_domain_open(struct ibtf_domain* domain, struct os_device* device)
{
    const ibt_status_t status = ibt_alloc_pd(ibtf_handle_of(device), IBT_PD_NO_FLAGS, &domain->pd);
    if (status == IBT_SUCCESS)
        domain->device = device;
    return ibtf_status(device->instance, "ibt_alloc_pd", status);
}

// A key's upper bytes are its index in the HCA's table on hermon, and its lower ones on tavor.
static struct ibtf_alias** bucket_of(struct ibtf_domain* domain, const struct ibtf_mem* mem)
{
    const uint32_t key = mem->mr.desc.md_lkey;
    return &domain->aliases[(key ^ key >> 8) % IBTF_ALIAS_BUCKETS];
}

// With the device's memory_lock, so that a mapping's memory is not freed while the worker still has an alias of it.
static void drop(struct ibtf_alias* alias)
{
    struct ibtf_alias** place = bucket_of(alias->domain, alias->mem);
    while (*place != alias)
        place = &(*place)->next;
    *place = alias->next;
    list_remove(&alias->mem->aliases, alias);
    (void)ibtf_deregister(alias->domain->device, &alias->mr);
    kmem_free(alias, sizeof *alias);
}

static bool drop_first(struct ibtf_device* device, struct ibtf_alias* const* bucket)
{
    mutex_enter(&device->memory_lock);
    struct ibtf_alias* alias = *bucket;
    const bool found = alias != NULL;
    if (found)
        drop(alias);
    mutex_exit(&device->memory_lock);
    return found;
}

void ibtf_domain_close(struct ibtf_domain* domain)
{
    if (domain->device == NULL)
        return;
    struct ibtf_device* device = ibtf_device_of(domain->device);
    for (int index = 0; index < IBTF_ALIAS_BUCKETS; ++index) {
        while (drop_first(device, &domain->aliases[index])) {
        }
    }
    ibt_status_t status;
    IBTF_RETRY(status, ibt_free_pd(device->hca->handle, domain->pd));
    domain->device = NULL;
}

void ibtf_aliases_init(struct ibtf_mem* mem)
{
    list_create(&mem->aliases, sizeof(struct ibtf_alias), offsetof(struct ibtf_alias, link));
}

void ibtf_aliases_fini(struct ibtf_device* device, struct ibtf_mem* mem)
{
    mutex_enter(&device->memory_lock);
    while (!list_is_empty(&mem->aliases))
        drop(list_head(&mem->aliases));
    mutex_exit(&device->memory_lock);
    list_destroy(&mem->aliases);
}

static rp_status add_alias(struct ibtf_domain* domain, const struct os_mem* mapping, uint32_t* key)
{
    struct ibtf_device* device = ibtf_device_of(domain->device);
    struct ibtf_mem* mem = mapping->state;
    struct ibtf_alias* alias = kmem_zalloc(sizeof *alias, KM_NOSLEEP);
    if (alias == NULL)
        return RP_E_NO_MEMORY;
    ibt_smr_attr_t attr = {.mr_vaddr = (uintptr_t)mapping->addr, .mr_flags = ibtf_local_access(mapping)};
    const ibt_status_t status = ibt_register_shared_mr(device->hca->handle, mem->mr.handle, domain->pd, &attr,
                                                       &alias->mr.handle, &alias->mr.desc);
    if (status != IBT_SUCCESS) {
        kmem_free(alias, sizeof *alias);
        return ibtf_status(domain->device->instance, "ibt_register_shared_mr", status);
    }
    struct ibtf_alias** bucket = bucket_of(domain, mem);
    alias->domain = domain;
    alias->mem = mem;
    alias->next = *bucket;
    *key = alias->mr.desc.md_lkey;
    mutex_enter(&device->memory_lock);
    *bucket = alias;
    list_insert_tail(&mem->aliases, alias);
    mutex_exit(&device->memory_lock);
    return RP_OK;
}

// Needs no lock: the worker changes the buckets only once nothing is posted in the domain.
rp_status ibtf_local_key(struct ibtf_domain* domain, const struct os_mem* mapping, uint32_t* key)
{
    const struct ibtf_mem* mem = mapping->state;
    if (domain == NULL) {
        *key = mem->mr.desc.md_lkey;
        return RP_OK;
    }
    for (const struct ibtf_alias* alias = *bucket_of(domain, mem); alias != NULL; alias = alias->next) {
        if (alias->mem == mem) {
            *key = alias->mr.desc.md_lkey;
            return RP_OK;
        }
    }
    const rp_status status = add_alias(domain, mapping, key);
    return status != RP_OK && core_device_reclaim(domain->device) ? add_alias(domain, mapping, key) : status;
}
