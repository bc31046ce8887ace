// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Protection domains and memory regions. As on hermon, a key is a table index and an 8-bit counter.
//
// A non-coherent HCA works on a shadow of each region. A sync for the device fills the shadow; a sync for the CPU
// brings back the bytes that the device has written since.
#include "tests/illumos/model/fabric.h"

#define REMOTE (IBT_MR_ENABLE_REMOTE_READ | IBT_MR_ENABLE_REMOTE_WRITE | IBT_MR_ENABLE_REMOTE_ATOMIC)
#define WRITES (IBT_MR_ENABLE_LOCAL_WRITE | IBT_MR_ENABLE_REMOTE_WRITE)

// What shared regions have in common.
struct pages {
    uint8_t *memory, *shadow, *dirty;
    int users;
};

struct ibc_mr_s {
    ibt_pd_hdl_t pd;
    uint64_t start, bytes; // as requests address it
    uint_t access;
    uint32_t key;
    struct pages* pages;
};

ibt_status_t ibt_alloc_pd(ibt_hca_hdl_t hca, ibt_pd_flags_t flags, ibt_pd_hdl_t* pd)
{
    SLEEPS_AND_FALLIBLE(ibt_alloc_pd);
    *pd = object_create(hca, sizeof **pd);
    (*pd)->hca = hca;
    return IBT_SUCCESS;
}

ibt_status_t ibt_free_pd(ibt_hca_hdl_t hca, ibt_pd_hdl_t pd)
{
    FALLIBLE(ibt_free_pd);
    if (pd->users != 0)
        return refuse(RULE_freed_in_use, __func__, IBT_PD_IN_USE);
    object_retire(hca);
    host_free(pd);
    return IBT_SUCCESS;
}

// `wanted.pages` is null unless they are shared. Like the drivers, it takes the lowest free index.
static ibt_status_t add_region(ibt_hca_hdl_t hca, struct ibc_mr_s wanted, void* memory, ibt_mr_hdl_t* handle,
                               ibt_mr_desc_t* desc)
{
    if (wanted.bytes == 0 || wanted.pd->hca != hca)
        return refuse(RULE_bad_argument, "an empty region, or another HCA's domain", IBT_MR_LEN_INVALID);
    if ((wanted.access & (IBT_MR_ENABLE_REMOTE_WRITE | IBT_MR_ENABLE_REMOTE_ATOMIC)) &&
        !(wanted.access & IBT_MR_ENABLE_LOCAL_WRITE))
        return refuse(RULE_bad_argument, "remote write access without local", IBT_MR_ACCESS_REQ_INVALID);
    if ((wanted.start - (uintptr_t)memory) % ptob(1) != 0)
        return refuse(RULE_bad_argument, "an address with another offset in its page", IBT_MR_VA_INVALID);
    uint32_t index = 1;
    while (index < MAX_REGIONS && hca->regions[index] != NULL)
        ++index;
    if (index == MAX_REGIONS)
        return IBT_INSUFF_RESOURCE;

    ibt_mr_hdl_t mr = *handle = hca->regions[index] = object_create(hca, sizeof *mr);
    *mr = wanted;
    mr->key = index << 8 | hca->key_counter++;
    ++mr->pd->users;
    if (mr->pages == NULL) {
        mr->pages = host_alloc(sizeof *mr->pages);
        mr->pages->memory = memory;
    }
    if (mr->pages->users++ == 0 && hca->driver == MODEL_NONCOHERENT) {
        mr->pages->shadow = memset(host_alloc(mr->bytes), 0xa5, mr->bytes);
        mr->pages->dirty = host_alloc(mr->bytes);
    }
    desc->md_vaddr = mr->start;
    desc->md_lkey = mr->key;
    if (mr->access & REMOTE)
        desc->md_rkey = mr->key;
    desc->md_sync_required = mr->pages->shadow != NULL;
    return IBT_SUCCESS;
}

// A driver may sleep whatever the flags say. The loop is allowed that for mappings, whose API cannot wait, and no more.
static void check_sleep(uint_t flags)
{
    if (!(flags & IBT_MR_NOSLEEP))
        host_may_sleep("a registration with IBT_MR_SLEEP");
}

ibt_status_t ibt_register_mr(ibt_hca_hdl_t hca, ibt_pd_hdl_t pd, ibt_mr_attr_t* attr, ibt_mr_hdl_t* handle,
                             ibt_mr_desc_t* desc)
{
    check_sleep(attr->mr_flags);
    FALLIBLE(ibt_register_mr);
    const struct ibc_mr_s wanted = {pd, attr->mr_vaddr, attr->mr_len, attr->mr_flags};
    return add_region(hca, wanted, (void*)attr->mr_vaddr, handle, desc);
}

ibt_status_t ibt_register_buf(ibt_hca_hdl_t hca, ibt_pd_hdl_t pd, ibt_smr_attr_t* attr, struct buf* buf,
                              ibt_mr_hdl_t* handle, ibt_mr_desc_t* desc)
{
    SLEEPS_AND_FALLIBLE(ibt_register_buf);
    const uint64_t start = (attr->mr_flags & IBT_MR_PHYS_IOVA) ? attr->mr_vaddr : (uintptr_t)buf->b_un.b_addr;
    return add_region(hca, (struct ibc_mr_s){pd, start, buf->b_bcount, attr->mr_flags}, buf->b_un.b_addr, handle, desc);
}

ibt_status_t ibt_register_shared_mr(ibt_hca_hdl_t hca, ibt_mr_hdl_t original, ibt_pd_hdl_t pd, ibt_smr_attr_t* attr,
                                    ibt_mr_hdl_t* handle, ibt_mr_desc_t* desc)
{
    check_sleep(attr->mr_flags);
    FALLIBLE(ibt_register_shared_mr);
    const struct ibc_mr_s wanted = {pd, attr->mr_vaddr, original->bytes, attr->mr_flags, .pages = original->pages};
    return add_region(hca, wanted, original->pages->memory, handle, desc);
}

ibt_status_t ibt_deregister_mr(ibt_hca_hdl_t hca, ibt_mr_hdl_t mr)
{
    if (mr->access & REMOTE)
        host_may_sleep(__func__);
    FALLIBLE(ibt_deregister_mr);
    hca->regions[mr->key >> 8] = NULL;
    --mr->pd->users;
    object_retire(hca);
    if (--mr->pages->users == 0) {
        host_free(mr->pages->shadow);
        host_free(mr->pages->dirty);
        host_free(mr->pages);
    }
    host_free(mr);
    return IBT_SUCCESS;
}

static bool contains(ibt_mr_hdl_t mr, uint64_t start, uint64_t bytes)
{
    return start >= mr->start && bytes <= mr->bytes && start - mr->start <= mr->bytes - bytes;
}

static void bring_back(const struct pages* pages, size_t offset, size_t end)
{
    const uint8_t* first;
    while (offset < end && (first = memchr(pages->dirty + offset, 1, end - offset)) != NULL) {
        offset = (size_t)(first - pages->dirty);
        const uint8_t* clean = memchr(first, 0, end - offset);
        const size_t bytes = clean != NULL ? (size_t)(clean - first) : end - offset;
        bcopy(pages->shadow + offset, pages->memory + offset, bytes);
        offset += bytes;
    }
}

ibt_status_t ibt_sync_mr(ibt_hca_hdl_t hca, ibt_mr_sync_t* ranges, size_t count)
{
    FALLIBLE(ibt_sync_mr);
    for (const ibt_mr_sync_t* range = ranges; range < ranges + count; ++range) {
        ibt_mr_hdl_t mr = range->ms_handle;
        if (range->ms_len == 0 || !contains(mr, range->ms_vaddr, range->ms_len))
            return refuse(RULE_bad_argument, "a sync outside its region", IBT_MR_VA_INVALID);
        if (mr->pages->shadow == NULL)
            continue;
        const size_t offset = range->ms_vaddr - mr->start;
        if (range->ms_flags & IBT_SYNC_READ)
            bcopy(mr->pages->memory + offset, mr->pages->shadow + offset, range->ms_len);
        else
            bring_back(mr->pages, offset, offset + range->ms_len);
        bzero(mr->pages->dirty + offset, range->ms_len);
    }
    return IBT_SUCCESS;
}

static ibt_mr_hdl_t find(ibt_pd_hdl_t pd, const ibt_wr_ds_t* range, uint_t access)
{
    const uint32_t index = range->ds_key >> 8;
    ibt_mr_hdl_t mr = index < MAX_REGIONS ? pd->hca->regions[index] : NULL;
    if (mr == NULL || mr->key != range->ds_key || mr->pd != pd || (mr->access & access) != access)
        return NULL;
    return contains(mr, range->ds_va, range->ds_len) ? mr : NULL;
}

// InfiniBand checks no key for an empty range.
bool region_copy(ibt_pd_hdl_t pd, const ibt_wr_ds_t* range, uint_t access, uint8_t* buffer)
{
    ibt_mr_hdl_t mr = find(pd, range, access);
    if (range->ds_len == 0 || mr == NULL)
        return range->ds_len == 0;
    const size_t offset = range->ds_va - mr->start;
    uint8_t* memory = (mr->pages->shadow != NULL ? mr->pages->shadow : mr->pages->memory) + offset;
    if (!(access & WRITES)) {
        bcopy(memory, buffer, range->ds_len);
        return true;
    }
    bcopy(buffer, memory, range->ds_len);
    if (mr->pages->dirty != NULL)
        (void)memset(mr->pages->dirty + offset, 1, range->ds_len);
    return true;
}
