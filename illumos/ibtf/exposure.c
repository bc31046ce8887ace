// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Exposures. Each registers just its own bytes, in its connection's domain, under a key that dies with the
// deregistration. (An FMR pool would be faster, but leaves a key valid until the pool is flushed.)
//
// Late accesses. The driver chooses the key: on hermon, the lowest free table index and an 8-bit counter, so a key
// soon comes round again. We choose the address, and never give one twice, so a late access that meets a reissued key
// is out of bounds. That also keeps kernel addresses off the wire. A zero-based exposure has only its key to go by,
// and so keys that the domain revoked lately are passed over.
#include "illumos/ibtf/ibtf.h"

// Clear of zero-based exposures, and of the sign bit.
#define FIRST_ADDRESS (1ULL << 32)
#define ADDRESS_SPACE (1ULL << 62)

// A registration that is held only to make the driver choose another key.
struct spare {
    struct spare* next;
    struct ibtf_mr mr;
};

// The drivers need an address to keep its offset in the page.
static uint64_t choose_address(struct ibtf_domain* domain, const struct os_region* region)
{
    const uint64_t page_mask = ptob(1) - 1;
    const uint64_t offset = (uintptr_t)region->segment.addr & page_mask;
    if (region->flags & RP_WR_ZERO_BASED)
        return offset;
    const uint64_t address = FIRST_ADDRESS + domain->addresses_used % ADDRESS_SPACE + offset;
    domain->addresses_used += (offset + region->segment.bytes + page_mask) & ~page_mask;
    return address;
}

static bool was_revoked_lately(const struct ibtf_domain* domain, uint32_t key)
{
    for (int index = 0; index < IBTF_REVOKED_KEYS; ++index) {
        if (domain->revoked_keys[index] == key)
            return true;
    }
    return false;
}

static rp_status register_once(struct ibtf_domain* domain, struct ibtf_region* state, ibt_smr_attr_t* attr)
{
    const ibt_status_t status = ibt_register_buf(ibtf_handle_of(domain->device), domain->pd, attr, &state->buf,
                                                 &state->mr.handle, &state->mr.desc);
    return ibtf_status(domain->device->instance, "ibt_register_buf", status);
}

// While a key is held it cannot come again, so this ends within IBTF_REVOKED_KEYS + 1 rounds.
static rp_status register_afresh(struct ibtf_domain* domain, const struct os_region* region)
{
    struct ibtf_region* state = region->state;
    ibt_smr_attr_t attr = {.mr_vaddr = choose_address(domain, region), .mr_flags = IBT_MR_NOSLEEP | IBT_MR_PHYS_IOVA};
    if (region->flags & RP_WR_REMOTE_READ)
        attr.mr_flags |= IBT_MR_ENABLE_REMOTE_READ;
    if (region->flags & RP_WR_REMOTE_WRITE)
        attr.mr_flags |= IBT_MR_ENABLE_REMOTE_WRITE | IBT_MR_ENABLE_LOCAL_WRITE;
    if (region->flags & RP_WR_REMOTE_ATOMIC)
        attr.mr_flags |= IBT_MR_ENABLE_REMOTE_ATOMIC | IBT_MR_ENABLE_LOCAL_WRITE;

    struct spare* spares = NULL;
    rp_status status;
    while ((status = register_once(domain, state, &attr)) == RP_OK &&
           (was_revoked_lately(domain, state->mr.desc.md_rkey) || state->mr.desc.md_rkey == region->key)) {
        struct spare* spare = kmem_zalloc(sizeof *spare, KM_NOSLEEP);
        if (spare == NULL) {
            (void)ibtf_deregister(domain->device, &state->mr);
            status = RP_E_NO_MEMORY;
            break;
        }
        *spare = (struct spare){spares, state->mr};
        spares = spare;
    }
    while (spares != NULL) {
        struct spare* spare = spares;
        spares = spare->next;
        (void)ibtf_deregister(domain->device, &spare->mr);
        kmem_free(spare, sizeof *spare);
    }
    return status;
}

// A registration that needs syncs may be a copy, and two copies of a word would each count on their own.
static bool splits_a_word(struct ibtf_device* device, const struct ibtf_region* state)
{
    const char *first = state->buf.b_un.b_addr, *limit = first + state->buf.b_bcount;
    list_t* regions = &device->unsynced_regions;
    mutex_enter(&device->memory_lock);
    struct ibtf_region* other = list_head(regions);
    while (other != NULL && !(other->is_atomic && other->buf.b_un.b_addr < limit &&
                              first < other->buf.b_un.b_addr + other->buf.b_bcount))
        other = list_next(regions, other);
    mutex_exit(&device->memory_lock);
    return other != NULL;
}

rp_status ibtf_expose(struct os_region* region)
{
    struct ibtf_ep* ep = region->ep->state;
    struct ibtf_device* device = ibtf_device_of(region->ep->device);
    struct ibtf_region* state = region->state;
    bioinit(&state->buf);
    state->buf.b_un.b_addr = region->segment.addr;
    state->buf.b_bcount = region->segment.bytes;
    state->is_atomic = (region->flags & RP_WR_REMOTE_ATOMIC) != 0;
    const rp_status status =
        state->is_atomic && splits_a_word(device, state)
            ? rp_loop_note(device->owner->instance->loop, RP_E_NO_RESOURCES,
                           "this HCA's memory is not coherent, so a word takes atomics under only one key at a time")
            : register_afresh(ep->domain, region);
    if (status != RP_OK) {
        biofini(&state->buf);
        return status;
    }

    region->key = state->mr.desc.md_rkey;
    region->addr = state->mr.desc.md_vaddr;
    list_insert_tail(&ep->exposures, state);
    if (state->mr.desc.md_sync_required) {
        ibtf_sync(device->owner, &state->mr, 0, state->buf.b_bcount, RP_SYNC_FOR_DEVICE);
        mutex_enter(&device->memory_lock);
        list_insert_tail(&device->unsynced_regions, state);
        mutex_exit(&device->memory_lock);
    }
    return RP_OK;
}

static rp_status withdraw(struct ibtf_device* device, struct ibtf_region* state)
{
    if (state->mr.desc.md_sync_required) {
        mutex_enter(&device->memory_lock);
        if (list_link_active(&state->unsynced_link))
            list_remove(&device->unsynced_regions, state);
        mutex_exit(&device->memory_lock);
        ibtf_sync(device->owner, &state->mr, 0, state->buf.b_bcount, RP_SYNC_FOR_CPU);
    }
    return ibtf_deregister(device->owner, &state->mr);
}

static void forget(struct ibtf_ep* ep, struct ibtf_region* state)
{
    list_remove(&ep->exposures, state);
    biofini(&state->buf);
}

// A failure ends the connection, which takes the peer's access away.
rp_status ibtf_revoke(struct os_region* region)
{
    struct ibtf_ep* ep = region->ep->state;
    const rp_status status = withdraw(ibtf_device_of(region->ep->device), region->state);
    if (status != RP_OK)
        return status;
    forget(ep, region->state);
    ep->domain->revoked_keys[ep->domain->revocations++ % IBTF_REVOKED_KEYS] = region->key;
    return RP_OK;
}

void ibtf_revoke_all(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    for (struct ibtf_region* region; (region = list_head(&state->exposures)) != NULL; forget(state, region))
        (void)withdraw(ibtf_device_of(ep->device), region);
}

void ibtf_sync_exposures(struct os_device* owner, uintptr_t start, uintptr_t end, enum rp_sync direction)
{
    struct ibtf_device* device = ibtf_device_of(owner);
    list_t* regions = &device->unsynced_regions;
    mutex_enter(&device->memory_lock);
    for (struct ibtf_region* region = list_head(regions); region != NULL; region = list_next(regions, region)) {
        const uintptr_t first = (uintptr_t)region->buf.b_un.b_addr, limit = first + region->buf.b_bcount;
        const uintptr_t from = start > first ? start : first, to = end < limit ? end : limit;
        if (from < to)
            ibtf_sync(owner, &region->mr, from - first, to - from, direction);
    }
    mutex_exit(&device->memory_lock);
}
