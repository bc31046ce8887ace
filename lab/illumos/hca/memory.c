// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Protection domains and regions. Where a card has a page's bus address, this has an address of it in the kernel.
// As on hermon, a key is the lowest free index and a counter of 8 bits.
#include "lab/illumos/hca/hca.h"

#include <sys/buf.h>
#include <vm/hat.h>
#include <vm/page.h>

#define REMOTE (IBT_MR_ENABLE_REMOTE_READ | IBT_MR_ENABLE_REMOTE_WRITE | IBT_MR_ENABLE_REMOTE_ATOMIC)
#define WRITES (IBT_MR_ENABLE_LOCAL_WRITE | IBT_MR_ENABLE_REMOTE_WRITE)

enum { FIRST_INDEX = (RESERVED_LKEY >> 8) + 1 };

// Some bytes, by their pages. Shared regions hold the same.
struct ibc_ma_s {
    int holds;
    size_t offset, bytes;
    uint8_t* pages[];
};

struct ibc_mr_s {
    ibc_pd_hdl_t pd;
    ibc_ma_hdl_t area;
    uint64_t start;
    uint32_t key;
    uint_t access;
};

struct ibc_fmr_pool_s {
    ibc_pd_hdl_t pd;
    uint_t access;
};

static ibc_mr_hdl_t regions[MAX_REGIONS];
static uint8_t key_counter;

static ibt_status_t verb_alloc_pd(ibc_hca_hdl_t hca, ibt_pd_flags_t flags, ibc_pd_hdl_t* pd)
{
    LOCKED;
    *pd = hca_make(hca, sizeof **pd);
    return IBT_SUCCESS;
}

static ibt_status_t verb_free_pd(ibc_hca_hdl_t hca, ibc_pd_hdl_t pd)
{
    LOCKED;
    if (pd->users != 0)
        return IBT_PD_IN_USE;
    hca_unmake(hca, pd, sizeof *pd);
    return IBT_SUCCESS;
}

static size_t area_size(size_t offset, size_t bytes)
{
    return sizeof(struct ibc_ma_s) + btopr(offset + bytes) * sizeof(uint8_t*);
}

// `locked` has the pages of a user's memory, and is null for the kernel's.
static ibc_ma_hdl_t area_create(ibc_hca_hdl_t hca, uintptr_t start, size_t bytes, page_t** locked)
{
    const size_t offset = start % ptob(1);
    ibc_ma_hdl_t area = hca_make(hca, area_size(offset, bytes));
    *area = (struct ibc_ma_s){1, offset, bytes};
    for (size_t index = 0; index < btopr(offset + bytes); ++index) {
        area->pages[index] = locked != NULL ? (uint8_t*)hat_kpm_mapin_pfn(page_pptonum(locked[index]))
                                            : (uint8_t*)(start - offset + ptob(index));
    }
    return area;
}

static ibc_ma_hdl_t area_of_buf(ibc_hca_hdl_t hca, const struct buf* buf)
{
    page_t** locked = (buf->b_flags & B_SHADOW) ? buf->b_shadow : NULL;
    VERIFY(!(buf->b_flags & B_PAGEIO));
    if (locked != NULL || (uintptr_t)buf->b_un.b_addr >= _kernelbase)
        return area_create(hca, (uintptr_t)buf->b_un.b_addr, buf->b_bcount, locked);
    // Locking a user's pages need not list them.
    ibc_ma_hdl_t area = area_create(hca, (uintptr_t)buf->b_un.b_addr, buf->b_bcount, NULL);
    for (size_t index = 0; index < btopr(area->offset + area->bytes); ++index) {
        const pfn_t frame = hat_getpfnum(buf->b_proc->p_as->a_hat, (caddr_t)area->pages[index]);
        area->pages[index] = (uint8_t*)hat_kpm_mapin_pfn(frame);
    }
    return area;
}

static void area_release(ibc_hca_hdl_t hca, ibc_ma_hdl_t area)
{
    if (--area->holds == 0)
        hca_unmake(hca, area, area_size(area->offset, area->bytes));
}

static ibt_status_t check_region(const struct ibc_mr_s* wanted)
{
    if (wanted->area->bytes == 0)
        return IBT_MR_LEN_INVALID;
    if (wanted->start % ptob(1) != wanted->area->offset)
        return IBT_MR_VA_INVALID;
    const bool peer_writes = wanted->access & (IBT_MR_ENABLE_REMOTE_WRITE | IBT_MR_ENABLE_REMOTE_ATOMIC);
    return peer_writes && !(wanted->access & IBT_MR_ENABLE_LOCAL_WRITE) ? IBT_MR_ACCESS_REQ_INVALID : IBT_SUCCESS;
}

// Takes over a hold on the area.
static ibt_status_t add_region(ibc_hca_hdl_t hca, struct ibc_mr_s wanted, ibc_mr_hdl_t* handle, ibt_mr_desc_t* desc)
{
    uint32_t index = FIRST_INDEX;
    while (index < MAX_REGIONS && regions[index] != NULL)
        ++index;
    const ibt_status_t status = index < MAX_REGIONS ? check_region(&wanted) : IBT_INSUFF_RESOURCE;
    if (status != IBT_SUCCESS) {
        area_release(hca, wanted.area);
        return status;
    }
    wanted.key = index << 8 | key_counter++;
    ++wanted.pd->users;
    *handle = regions[index] = hca_make(hca, sizeof wanted);
    **handle = wanted;
    *desc = (ibt_mr_desc_t){
        .md_vaddr = wanted.start, .md_lkey = wanted.key, .md_rkey = (wanted.access & REMOTE) ? wanted.key : 0};
    return IBT_SUCCESS;
}

static ibt_status_t verb_register_mr(ibc_hca_hdl_t hca, ibc_pd_hdl_t pd, ibt_mr_attr_t* attr, void* unused,
                                     ibc_mr_hdl_t* handle, ibt_mr_desc_t* desc)
{
    LOCKED;
    if (attr->mr_vaddr < _kernelbase)
        return IBT_MR_VA_INVALID;
    ibc_ma_hdl_t area = area_create(hca, attr->mr_vaddr, attr->mr_len, NULL);
    return add_region(hca, (struct ibc_mr_s){pd, area, attr->mr_vaddr, .access = attr->mr_flags}, handle, desc);
}

static ibt_status_t verb_register_buf(ibc_hca_hdl_t hca, ibc_pd_hdl_t pd, ibt_smr_attr_t* attr, struct buf* buf,
                                      void* unused, ibc_mr_hdl_t* handle, ibt_mr_desc_t* desc)
{
    LOCKED;
    const uint64_t start = (attr->mr_flags & IBT_MR_PHYS_IOVA) ? attr->mr_vaddr : (uintptr_t)buf->b_un.b_addr;
    return add_region(hca, (struct ibc_mr_s){pd, area_of_buf(hca, buf), start, .access = attr->mr_flags}, handle, desc);
}

static ibt_status_t verb_register_shared_mr(ibc_hca_hdl_t hca, ibc_mr_hdl_t original, ibc_pd_hdl_t pd,
                                            ibt_smr_attr_t* attr, void* unused, ibc_mr_hdl_t* handle,
                                            ibt_mr_desc_t* desc)
{
    LOCKED;
    const uint64_t start = ptob(btop(attr->mr_vaddr)) + original->area->offset;
    ++original->area->holds;
    return add_region(hca, (struct ibc_mr_s){pd, original->area, start, .access = attr->mr_flags}, handle, desc);
}

static ibt_status_t verb_deregister(ibc_hca_hdl_t hca, ibc_mr_hdl_t region)
{
    LOCKED;
    VERIFY3P(regions[region->key >> 8], ==, region);
    regions[region->key >> 8] = NULL;
    --region->pd->users;
    area_release(hca, region->area);
    hca_unmake(hca, region, sizeof *region);
    return IBT_SUCCESS;
}

// Memory is coherent.
static ibt_status_t verb_sync_mr(ibc_hca_hdl_t hca, ibt_mr_sync_t* ranges, size_t count)
{
    return IBT_SUCCESS;
}

static ibt_status_t verb_create_fmr_pool(ibc_hca_hdl_t hca, ibc_pd_hdl_t pd, ibt_fmr_pool_attr_t* attr,
                                         ibc_fmr_pool_hdl_t* pool)
{
    LOCKED;
    *pool = hca_make(hca, sizeof **pool);
    **pool = (struct ibc_fmr_pool_s){pd, attr->fmr_flags};
    ++pd->users;
    return IBT_SUCCESS;
}

static ibt_status_t verb_destroy_fmr_pool(ibc_hca_hdl_t hca, ibc_fmr_pool_hdl_t pool)
{
    LOCKED;
    --pool->pd->users;
    hca_unmake(hca, pool, sizeof *pool);
    return IBT_SUCCESS;
}

// A pool's keys die as they are deregistered, so it has none to flush.
static ibt_status_t verb_flush_fmr_pool(ibc_hca_hdl_t hca, ibc_fmr_pool_hdl_t pool)
{
    return IBT_SUCCESS;
}

// Only for a pool's regions, which is how rdsv3 uses it.
static ibt_status_t verb_map_area(ibc_hca_hdl_t hca, ibt_va_attr_t* attr, void* unused, uint_t room,
                                  ibt_reg_req_t* request, ibc_ma_hdl_t* area)
{
    LOCKED;
    if (!(attr->va_flags & IBT_VA_FMR) || !(attr->va_flags & IBT_VA_BUF))
        return IBT_NOT_SUPPORTED;
    *area = area_of_buf(hca, attr->va_buf);
    request->fn_arg = (ibt_pmr_attr_t){
        .pmr_iova = attr->va_vaddr, .pmr_len = (*area)->bytes, .pmr_offset = (*area)->offset, .pmr_ma = *area};
    return IBT_SUCCESS;
}

static ibt_status_t verb_unmap_area(ibc_hca_hdl_t hca, ibc_ma_hdl_t area)
{
    LOCKED;
    area_release(hca, area);
    return IBT_SUCCESS;
}

static ibt_status_t verb_register_fmr(ibc_hca_hdl_t hca, ibc_fmr_pool_hdl_t pool, ibt_pmr_attr_t* attr, void* unused,
                                      ibc_mr_hdl_t* handle, ibt_pmr_desc_t* result)
{
    LOCKED;
    const uint64_t start = ptob(btop(attr->pmr_iova)) + attr->pmr_offset;
    ibt_mr_desc_t desc = {0};
    ++attr->pmr_ma->holds;
    const ibt_status_t status =
        add_region(hca, (struct ibc_mr_s){pool->pd, attr->pmr_ma, start, .access = pool->access}, handle, &desc);
    *result = (ibt_pmr_desc_t){.pmd_iova = start, .pmd_lkey = desc.md_lkey, .pmd_rkey = desc.md_rkey};
    return status;
}

// How many of an area's bytes lie together from `position`, and where.
static size_t run_at(ibc_ma_hdl_t area, size_t position, uint8_t** memory)
{
    const size_t in_pages = area->offset + position;
    *memory = area->pages[btop(in_pages)] + in_pages % ptob(1);
    return MIN(ptob(1) - in_pages % ptob(1), area->bytes - position);
}

static bool add_segment(ibt_wr_ds_t* segments, uint32_t* count, uint32_t room, const void* memory, size_t bytes)
{
    if (bytes != 0 && *count == room)
        return false;
    if (bytes != 0)
        segments[(*count)++] = (ibt_wr_ds_t){.ds_va = (uintptr_t)memory, .ds_key = RESERVED_LKEY, .ds_len = bytes};
    return true;
}

static ibt_status_t verb_map_iov(ibc_hca_hdl_t hca, ibt_iov_attr_t* attr, ibt_all_wr_t* wr, ibc_mi_hdl_t* handle)
{
    LOCKED;
    const bool is_receive = attr->iov_flags & IBT_IOV_RECV;
    ibt_wr_ds_t* segments = is_receive ? wr->recv.wr_sgl : wr->send.wr_sgl;
    uint32_t count = 0;
    bool fits = true;
    if (attr->iov_flags & IBT_IOV_BUF) {
        ibc_ma_hdl_t area = area_of_buf(hca, attr->iov_buf);
        for (size_t position = 0, run; position < area->bytes && fits; position += run) {
            uint8_t* memory;
            run = run_at(area, position, &memory);
            fits = add_segment(segments, &count, attr->iov_wr_nds, memory, run);
        }
        area_release(hca, area);
    } else {
        for (const ibt_iov_t* piece = attr->iov; piece < attr->iov + attr->iov_list_len && fits; ++piece)
            fits = add_segment(segments, &count, attr->iov_wr_nds, piece->iov_addr, piece->iov_len);
    }
    *(is_receive ? &wr->recv.wr_nds : &wr->send.wr_nds) = count;
    *handle = (ibc_mi_hdl_t)hca; // nothing is held, but clients take null for "not mapped"
    return fits ? IBT_SUCCESS : IBT_SGL_TOO_SMALL;
}

static ibt_status_t verb_unmap_iov(ibc_hca_hdl_t hca, ibc_mi_hdl_t handle)
{
    return IBT_SUCCESS;
}

void memory_add_verbs(ibc_operations_t* verbs)
{
    verbs->ibc_alloc_pd = verb_alloc_pd;
    verbs->ibc_free_pd = verb_free_pd;
    verbs->ibc_register_mr = verb_register_mr;
    verbs->ibc_register_buf = verb_register_buf;
    verbs->ibc_register_shared_mr = verb_register_shared_mr;
    verbs->ibc_deregister_mr = verbs->ibc_deregister_fmr = verb_deregister;
    verbs->ibc_sync_mr = verb_sync_mr;
    verbs->ibc_create_fmr_pool = verb_create_fmr_pool;
    verbs->ibc_destroy_fmr_pool = verb_destroy_fmr_pool;
    verbs->ibc_flush_fmr_pool = verb_flush_fmr_pool;
    verbs->ibc_map_mem_area = verb_map_area;
    verbs->ibc_unmap_mem_area = verb_unmap_area;
    verbs->ibc_register_physical_fmr = verb_register_fmr;
    verbs->ibc_map_mem_iov = verb_map_iov;
    verbs->ibc_unmap_mem_iov = verb_unmap_iov;
}

uint64_t memory_total(const ibt_send_wr_t* wr)
{
    uint64_t bytes = 0;
    for (uint32_t index = 0; index < wr->wr_nds; ++index)
        bytes += wr->wr_sgl[index].ds_len;
    return bytes;
}

static void move(uint8_t* memory, uint_t access, uint8_t* flat, size_t bytes)
{
    if (access & WRITES)
        bcopy(flat, memory, bytes);
    else
        bcopy(memory, flat, bytes);
}

static bool copy_segment(ibc_pd_hdl_t pd, const ibt_wr_ds_t* segment, uint_t access, uint8_t* flat, size_t bytes)
{
    if (segment->ds_key == RESERVED_LKEY && !(access & REMOTE)) {
        move((uint8_t*)segment->ds_va, access, flat, bytes);
        return true;
    }
    const struct ibc_mr_s* region = regions[(segment->ds_key >> 8) % MAX_REGIONS];
    if (region == NULL || region->key != segment->ds_key || region->pd != pd || (region->access & access) != access)
        return false;
    const uint64_t first = segment->ds_va - region->start;
    if (first > region->area->bytes || bytes > region->area->bytes - first)
        return false;
    for (size_t done = 0, run; done < bytes; done += run) {
        uint8_t* memory;
        run = run_at(region->area, first + done, &memory);
        run = MIN(run, bytes - done);
        move(memory, access, flat + done, run);
    }
    return true;
}

// InfiniBand checks no key for an empty range.
bool memory_copy(ibc_pd_hdl_t pd, const ibt_wr_ds_t* segments, uint_t count, uint_t access, uint8_t* flat, size_t bytes)
{
    for (const ibt_wr_ds_t* segment = segments; segment < segments + count; ++segment) {
        const size_t part = MIN(segment->ds_len, bytes);
        if (part != 0 && !copy_segment(pd, segment, access, flat, part))
            return false;
        flat += part;
        bytes -= part;
    }
    return true;
}
