// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An exposure is a registration of just its own bytes in its connection's domain, and dies with it.
//
// The device chooses the key, and some hand a freed one straight back: mlx5 from a stack for each size, qedr and hns
// as the lowest that is free. A late access must still miss. So the address carries a serial number, and the pair of
// key and address does not return. Where the address is not ours to choose, a connection remembers its recent keys,
// and one that returns is parked on a harmless registration, which forces the device to give another.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

void verbs_exposures_open(struct verbs_exposures* exposures)
{
    if (getrandom(&exposures->serial, sizeof exposures->serial, 0) < 0)
        exposures->serial = 0;
}

void verbs_exposures_close(struct verbs_exposures* exposures)
{
    const struct verbs_exposure* exposure = NULL;
    LIST_FOREACH(exposure, &exposures->live, entry)
    {
        ibv_dereg_mr(exposure->mr);
    }
}

// Null with errno set on failure.
static struct ibv_mr* register_range(struct os_device* device, struct ibv_pd* pd, void* addr, size_t bytes,
                                     uint64_t iova, unsigned access)
{
    struct ibv_mr* mr = ibv_reg_mr_iova2(pd, addr, bytes, iova, access);
    if (mr == NULL && verbs_make_room())
        mr = ibv_reg_mr_iova2(pd, addr, bytes, iova, access);
    if (mr == NULL && errno == ENOMEM && core_device_reclaim(device))
        mr = ibv_reg_mr_iova2(pd, addr, bytes, iova, access);
    return mr;
}

static struct ibv_mr* register_segment(const struct os_region* region)
{
    const unsigned access =
        (region->flags & RP_WR_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
        (region->flags & RP_WR_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0) |
        (region->flags & RP_WR_REMOTE_ATOMIC ? IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_LOCAL_WRITE : 0);
    return register_range(region->ep->device, verbs_ep_of(region->ep)->domain.pd, region->segment.addr,
                          region->segment.bytes, region->addr, access);
}

// Takes `mr`, and keeps its key at the cost of one page. False with errno set on failure.
static bool park(struct verbs_device* device, struct ibv_mr* mr)
{
    static char harmless;
    const int everything = IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS;
    // mlx5 would give a registration of another size another key. The drivers that cannot re-register would not.
    if (ibv_rereg_mr(mr, everything, device->pd, &harmless, 1, 0) != 0) {
        ibv_dereg_mr(mr);
        mr = register_range(device->owner, device->pd, &harmless, 1, (uintptr_t)&harmless, 0);
        if (mr == NULL)
            return false;
    }
    struct ibv_mr** oldest = &device->parked[device->parkings++ % VERBS_PARKED_KEYS];
    if (*oldest != NULL)
        ibv_dereg_mr(*oldest);
    *oldest = mr;
    return true;
}

void verbs_release_parked_keys(struct verbs_device* device)
{
    for (size_t index = 0; index < VERBS_PARKED_KEYS && device->parked[index] != NULL; ++index)
        ibv_dereg_mr(device->parked[index]);
}

static bool is_recent(const struct verbs_exposures* exposures, uint32_t key)
{
    for (size_t index = 0; index < VERBS_RECENT_KEYS; ++index) {
        if (exposures->recent_keys[index] == key)
            return true;
    }
    return false;
}

// There is room to park every recent key, so the device runs out of them first.
static struct ibv_mr* register_under_fresh_key(struct verbs_exposures* exposures, const struct os_region* region)
{
    for (int tries = 0; tries < VERBS_PARKED_KEYS; ++tries) {
        struct ibv_mr* mr = register_segment(region);
        if (mr == NULL || !is_recent(exposures, mr->rkey))
            return mr;
        if (!park(verbs_device_of(region->ep->device), mr))
            return NULL;
    }
    errno = ENOSPC;
    return NULL;
}

// Devices that cannot be zero-based keep the process's address, whatever they are asked for.
static bool can_choose_address(const struct os_region* region)
{
    return region->ep->device->info.capabilities & RP_CAN_ZERO_BASE;
}

static bool has_serial(const struct os_region* region)
{
    return can_choose_address(region) && !(region->flags & RP_WR_ZERO_BASED);
}

rp_status verbs_region_expose(struct os_region* region)
{
    struct verbs_exposures* exposures = &verbs_ep_of(region->ep)->exposures;
    struct verbs_exposure* exposure = region->state;
    region->addr = (uintptr_t)region->segment.addr;
    if (can_choose_address(region)) // the kernel wants the same offset into the page in both addresses
        region->addr %= (uint64_t)sysconf(_SC_PAGESIZE);
    if (has_serial(region))
        region->addr |= rpl_next_exposure_base(&exposures->serial);
    exposure->mr = has_serial(region) ? register_segment(region) : register_under_fresh_key(exposures, region);
    if (exposure->mr == NULL)
        return verbs_fail_to_pin(region->ep->instance->loop, "ibv_reg_mr", errno, region->segment.bytes);
    LIST_INSERT_HEAD(&exposures->live, exposure, entry);
    region->key = exposure->mr->rkey;
    return RP_OK;
}

void verbs_region_revoke(struct os_region* region)
{
    struct verbs_exposures* exposures = &verbs_ep_of(region->ep)->exposures;
    struct verbs_exposure* exposure = region->state;
    if (!has_serial(region)) {
        exposures->recent_keys[exposures->oldest_key] = region->key;
        exposures->oldest_key = (exposures->oldest_key + 1) % VERBS_RECENT_KEYS;
    }
    LIST_REMOVE(exposure, entry);
    ibv_dereg_mr(exposure->mr);
}

enum os_region_need verbs_wants_region(struct os_ep* ep, const struct rp_wr* wr)
{
    return wr->op == RP_OP_READ && ep->device->info.transport == RP_TRANSPORT_IWARP ? OS_REGION_REMOTE_SINK
                                                                                    : OS_REGION_NONE;
}
