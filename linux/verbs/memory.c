// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Registration. A mapping is a region with local access only. An exposure is a second region over just its own bytes,
// so the peer's key reaches nothing else and dies with the exposure. Memory that is only exposed needs no first.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <unistd.h>

rp_status verbs_mem_map(struct os_mem* mem)
{
    VERBS_HANDLE(ibv_mr, mem) = NULL;
    if (mem->access & RP_MEM_EXPOSE_ONLY)
        return RP_OK;
    const unsigned access = mem->access & RP_MEM_SINK ? IBV_ACCESS_LOCAL_WRITE : 0;
    VERBS_HANDLE(ibv_mr, mem) = ibv_reg_mr(verbs_device_of(mem->device)->pd, mem->addr, mem->bytes, access);
    if (VERBS_HANDLE(ibv_mr, mem) == NULL)
        return verbs_fail_to_pin(mem->device->instance->loop, "ibv_reg_mr", errno, mem->bytes);
    return RP_OK;
}

void verbs_mem_unmap(struct os_mem* mem)
{
    if (VERBS_HANDLE(ibv_mr, mem) != NULL)
        ibv_dereg_mr(VERBS_HANDLE(ibv_mr, mem));
}

static struct ibv_mr* register_segment(const struct os_region* region)
{
    const unsigned access = (region->flags & RP_WR_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
                            (region->flags & RP_WR_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0);
    return ibv_reg_mr_iova2(verbs_device_of(region->ep->device)->pd, region->segment.addr, region->segment.bytes,
                            region->addr, access);
}

rp_status verbs_region_expose(struct os_region* region)
{
    // The kernel wants the same offset into the page in both addresses.
    region->addr = (uintptr_t)region->segment.addr;
    if (region->flags & RP_WR_ZERO_BASED)
        region->addr %= (uint64_t)sysconf(_SC_PAGESIZE);

    struct ibv_mr* mr = register_segment(region);
    int error = errno;
    if (mr != NULL && mr->rkey == region->key) {
        // A late access under the last key must fail. While that key is held, the device has to give another.
        struct ibv_mr* repeated = mr;
        mr = register_segment(region);
        error = errno;
        ibv_dereg_mr(repeated);
    }
    if (mr == NULL)
        return verbs_fail_to_pin(region->ep->instance->loop, "ibv_reg_mr", error, region->segment.bytes);
    VERBS_HANDLE(ibv_mr, region) = mr;
    region->key = mr->rkey;
    return RP_OK;
}

void verbs_region_revoke(struct os_region* region)
{
    if (VERBS_HANDLE(ibv_mr, region) != NULL)
        ibv_dereg_mr(VERBS_HANDLE(ibv_mr, region));
    VERBS_HANDLE(ibv_mr, region) = NULL;
}

enum os_region_need verbs_wants_region(struct os_ep* ep, const struct rp_wr* wr)
{
    return wr->op == RP_OP_READ && ep->device->info.transport == RP_TRANSPORT_IWARP ? OS_REGION_REMOTE_SINK
                                                                                    : OS_REGION_NONE;
}
