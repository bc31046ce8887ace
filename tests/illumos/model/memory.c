// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Protection domains and memory regions. As on hermon, a key is a table index and an 8-bit counter.
//
// A non-coherent HCA works on a shadow of each region. A sync for the device fills the shadow; a sync for the CPU
// brings back the bytes that the device has written since.
#include "tests/illumos/model/fabric.h"

#define WRITES (IBT_MR_ENABLE_LOCAL_WRITE | IBT_MR_ENABLE_REMOTE_WRITE)

struct ibc_mr_s {
    ibt_pd_hdl_t pd;
    uint64_t start, bytes;
    uint_t access;
    uint32_t key;
    uint8_t *shadow, *dirty;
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

ibt_status_t ibt_register_mr(ibt_hca_hdl_t hca, ibt_pd_hdl_t pd, ibt_mr_attr_t* attr, ibt_mr_hdl_t* handle,
                             ibt_mr_desc_t* desc)
{
    if (!(attr->mr_flags & IBT_MR_NOSLEEP))
        host_may_sleep("ibt_register_mr(IBT_MR_SLEEP)");
    FALLIBLE(ibt_register_mr);
    if (attr->mr_len == 0 || pd->hca != hca)
        return refuse(RULE_bad_argument, __func__, IBT_MR_LEN_INVALID);
    if ((attr->mr_flags & WRITES) == IBT_MR_ENABLE_REMOTE_WRITE)
        return refuse(RULE_bad_argument, "remote write access without local", IBT_MR_ACCESS_REQ_INVALID);
    uint32_t index = 1;
    while (index < MAX_REGIONS && hca->regions[index] != NULL)
        ++index;
    if (index == MAX_REGIONS)
        return IBT_INSUFF_RESOURCE;

    ibt_mr_hdl_t mr = *handle = hca->regions[index] = object_create(hca, sizeof *mr);
    *mr = (struct ibc_mr_s){pd, attr->mr_vaddr, attr->mr_len, attr->mr_flags, index << 8 | hca->key_counter++};
    ++pd->users;
    if (hca->driver == MODEL_NONCOHERENT) {
        mr->shadow = memset(host_alloc(mr->bytes), 0xa5, mr->bytes);
        mr->dirty = host_alloc(mr->bytes);
    }
    desc->md_lkey = mr->key;
    if (mr->access & (IBT_MR_ENABLE_REMOTE_READ | IBT_MR_ENABLE_REMOTE_WRITE))
        desc->md_rkey = mr->key;
    desc->md_sync_required = mr->shadow != NULL;
    return IBT_SUCCESS;
}

ibt_status_t ibt_deregister_mr(ibt_hca_hdl_t hca, ibt_mr_hdl_t mr)
{
    FALLIBLE(ibt_deregister_mr);
    hca->regions[mr->key >> 8] = NULL;
    --mr->pd->users;
    object_retire(hca);
    host_free(mr->shadow);
    host_free(mr->dirty);
    host_free(mr);
    return IBT_SUCCESS;
}

static bool contains(ibt_mr_hdl_t mr, uint64_t start, uint64_t bytes)
{
    return start >= mr->start && bytes <= mr->bytes && start - mr->start <= mr->bytes - bytes;
}

static void bring_back(ibt_mr_hdl_t mr, size_t offset, size_t end)
{
    const uint8_t* first;
    while (offset < end && (first = memchr(mr->dirty + offset, 1, end - offset)) != NULL) {
        offset = (size_t)(first - mr->dirty);
        const uint8_t* clean = memchr(first, 0, end - offset);
        const size_t bytes = clean != NULL ? (size_t)(clean - first) : end - offset;
        bcopy(mr->shadow + offset, (uint8_t*)mr->start + offset, bytes);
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
        if (mr->shadow == NULL)
            continue;
        const size_t offset = range->ms_vaddr - mr->start;
        if (range->ms_flags & IBT_SYNC_READ)
            bcopy((void*)range->ms_vaddr, mr->shadow + offset, range->ms_len);
        else
            bring_back(mr, offset, offset + range->ms_len);
        bzero(mr->dirty + offset, range->ms_len);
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
    uint8_t* memory = mr->shadow != NULL ? mr->shadow + offset : (uint8_t*)range->ds_va;
    if (!(access & WRITES)) {
        bcopy(memory, buffer, range->ds_len);
        return true;
    }
    bcopy(buffer, memory, range->ds_len);
    if (mr->dirty != NULL)
        (void)memset(mr->dirty + offset, 1, range->ds_len);
    return true;
}
