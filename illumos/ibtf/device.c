// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One loop's view of an HCA: its limits, and the protection domain of its mappings.
#include "illumos/ibtf/ibtf.h"

#define MAX_MESSAGE_BYTES (1U << 30)

static uint32_t least(uint64_t a, uint64_t b)
{
    return (uint32_t)(a < b ? a : b);
}

// Exposures are plain registrations. A peer cannot invalidate those.
static uint32_t capabilities(const ibt_hca_attr_t* attr)
{
    uint32_t result = RP_CAN_IMMEDIATE | RP_CAN_ZERO_BASE | RP_CAN_PASSIVE_FIRST | RP_CAN_DATAGRAM | RP_CAN_SERVICE_ID;
    if (attr->hca_flags & IBT_HCA_UD_MULTICAST)
        result |= RP_CAN_MULTICAST;
    if (attr->hca_flags & IBT_HCA_RNR_NAK)
        result |= RP_CAN_RNR_RETRY;
    if ((attr->hca_flags & IBT_HCA_SRQ) && attr->hca_max_srq_sgl >= least(attr->hca_max_sgl, RP_MAX_SEGMENTS))
        result |= RP_CAN_SHARE_RECEIVES;
    if (attr->hca_flags & (IBT_HCA_ATOMICS_HCA | IBT_HCA_ATOMICS_GLOBAL))
        result |= RP_CAN_ATOMIC;
    if (attr->hca_flags2 & IBT_HCA2_MEM_MGT_EXT)
        result |= RP_CAN_SEND_INVALIDATE;
    return result;
}

// With ibtf_lock.
static void describe(const struct ibtf_hca* hca, struct rp_device_info* info)
{
    const ibt_hca_attr_t* attr = &hca->attr;
    (void)snprintf(info->name, sizeof info->name, "hca-%016llx", (u_longlong_t)hca->guid);
    info->transport = RP_TRANSPORT_INFINIBAND;
    info->capabilities = capabilities(attr);
    info->max_queue_depth = attr->hca_max_chan_sz;
    info->max_segments = least(attr->hca_max_sgl, RP_MAX_SEGMENTS);
    info->max_inline_bytes = 0; // neither driver implements IBT_WR_SEND_INLINE
    info->max_rdma_bytes = least(attr->hca_max_memr_len, MAX_MESSAGE_BYTES);
    info->max_responder_resources = attr->hca_max_rdma_in_chan;
    info->max_initiator_depth = attr->hca_max_rdma_out_chan;
    info->max_connect_data = IBTF_MAX_CONNECT_DATA;
    info->max_accept_data = IBT_REP_PRIV_DATA_SZ;
    info->max_reject_data = IBT_REJ_PRIV_DATA_SZ;
    info->max_datagram_bytes = hca->ports[0].mtu_bytes;
    info->serial = (uint32_t)hca->id;
    info->ports = least(attr->hca_nports, IBTF_MAX_PORTS);
    for (uint32_t index = 0; index < info->ports; ++index)
        info->active_ports |= hca->ports[index].gid.gid_guid != 0 ? 1U << index : 0;
}

rp_status ibtf_device_list(struct os_instance* instance, uint32_t index, struct rp_device_info* info)
{
    mutex_enter(&ibtf_lock);
    struct ibtf_hca* hca = list_head(&ibtf_hcas);
    while (hca != NULL && (hca->id == 0 || index-- != 0))
        hca = list_next(&ibtf_hcas, hca);
    if (hca != NULL)
        describe(hca, info);
    mutex_exit(&ibtf_lock);
    return hca != NULL ? RP_OK : RP_E_NO_DEVICE;
}

static struct ibtf_hca* hold_hca(uint64_t id)
{
    mutex_enter(&ibtf_lock);
    struct ibtf_hca* hca = list_head(&ibtf_hcas);
    while (hca != NULL && hca->id != id)
        hca = list_next(&ibtf_hcas, hca);
    if (hca != NULL)
        ++hca->holds;
    mutex_exit(&ibtf_lock);
    return hca;
}

// Listed last, so that core_device_removed never names a device whose opening fails.
static void add_to_hca(struct ibtf_device* state)
{
    mutex_enter(&ibtf_lock);
    describe(state->hca, &state->owner->info);
    list_insert_tail(&state->hca->devices, state);
    if (state->hca->id != state->owner->id)
        core_device_removed(state->owner);
    mutex_exit(&ibtf_lock);
}

static void release_hca(struct ibtf_hca* hca)
{
    mutex_enter(&ibtf_lock);
    ibtf_hca_release(hca);
    mutex_exit(&ibtf_lock);
}

rp_status ibtf_device_open(struct os_device* device)
{
    struct ibtf_device* state = device->state;
    state->owner = device;
    state->hca = hold_hca(device->id);
    if (state->hca == NULL)
        return RP_E_DEVICE_REMOVED;
    if (!ibtf_key_thread_start(&state->key_thread)) {
        release_hca(state->hca);
        return RP_E_NO_RESOURCES;
    }
    const ibt_status_t status = ibt_alloc_pd(state->hca->handle, IBT_PD_NO_FLAGS, &state->pd);
    if (status != IBT_SUCCESS) {
        ibtf_key_thread_stop(&state->key_thread);
        release_hca(state->hca);
        return ibtf_status(device->instance, "ibt_alloc_pd", status);
    }
    device->max_cq_entries = state->hca->attr.hca_max_cq_sz;
    mutex_init(&state->memory_lock, NULL, MUTEX_DRIVER, NULL);
    list_create(&state->unsynced_regions, sizeof(struct ibtf_region), offsetof(struct ibtf_region, unsynced_link));
    add_to_hca(state);
    return RP_OK;
}

void ibtf_device_close(struct os_device* device)
{
    struct ibtf_device* state = device->state;
    mutex_enter(&ibtf_lock);
    list_remove(&state->hca->devices, state);
    mutex_exit(&ibtf_lock);

    ibtf_key_thread_stop(&state->key_thread);
    ibt_status_t status;
    IBTF_RETRY(status, ibt_free_pd(state->hca->handle, state->pd));
    list_destroy(&state->unsynced_regions);
    mutex_destroy(&state->memory_lock);
    release_hca(state->hca);
}
