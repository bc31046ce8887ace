// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Multicast groups. Joining and leaving wait for the subnet administrator, so both run on the shared task queue, and
// a group outlives its membership until the leave is done.
#include "illumos/ibtf/ibtf.h"

struct ibtf_group {
    list_node_t link;                           // in its HCA
    struct os_membership* membership;           // under ibtf_lock; null once it has left
    enum { JOINING, ATTACHING, SETTLED } phase; // under ibtf_lock
    struct ibtf_hca* hca;
    ibt_channel_hdl_t channel;
    uint8_t port;
    ib_gid_t port_gid;
    ibt_mcg_attr_t attr;
    ibt_mcg_info_t info;
    enum { NOT_JOINED, JOINED, ATTACHED } reached; // what leaving must undo; the task's until SETTLED
};

// RFC 4391's mapping at link-local scope, with the signature that Linux gives the UDP port space. A GID that the
// subnet administrator assigned stands for itself.
static ib_gid_t group_gid(const struct rp_addr* group, uint16_t pkey)
{
    const bool is_v4 = group->family == RP_IPV4;
    if (!is_v4 && group->ip[2] == 0xa0 && group->ip[3] == 0x1b)
        return ibtf_gid_from_bytes(group->ip);
    uint8_t gid[16] = {0xff, 0x12, is_v4 ? 0x40 : 0x60, 0x01, (uint8_t)(0x80 | pkey >> 8), (uint8_t)pkey};
    if (is_v4) {
        bcopy(group->ip, gid + 12, 4);
        gid[12] &= 0x0f;
    } else {
        bcopy(group->ip + 6, gid + 6, 10);
    }
    return ibtf_gid_from_bytes(gid);
}

// A leave that fails is not repeated: IBTF has dropped its own count by then.
static void leave_and_free(void* argument)
{
    struct ibtf_group* group = argument;
    if (group->reached != NOT_JOINED)
        (void)ibt_leave_mcg(group->port_gid, group->attr.mc_mgid, group->port_gid, IB_MC_JSTATE_FULL);
    mutex_enter(&ibtf_lock);
    ibtf_hca_release(group->hca);
    mutex_exit(&ibtf_lock);
    kmem_free(group, sizeof *group);
}

static void report(const struct ibtf_group* group, ibt_status_t status)
{
    struct os_membership* membership = group->membership;
    if (group->reached == NOT_JOINED) {
        core_membership_changed(membership, RP_E_UNREACHABLE);
        return;
    }
    ibtf_describe_route(&group->info.mc_adds_vect, &membership->destination);
    membership->destination.qp_number = IB_MC_QPN;
    membership->destination.qkey = group->info.mc_qkey;
    core_membership_changed(membership, ibtf_status(membership->ep->instance, "ibt_attach_mcg", status));
}

static void join(void* argument)
{
    struct ibtf_group* group = argument;
    ibt_status_t status = ibt_join_mcg(group->port_gid, &group->attr, &group->info, NULL, NULL);
    group->reached = status == IBT_SUCCESS ? JOINED : NOT_JOINED;
    mutex_enter(&ibtf_lock);
    const bool abandoned = group->membership == NULL;
    if (group->reached == JOINED && !abandoned) {
        group->phase = ATTACHING;
        mutex_exit(&ibtf_lock);
        status = ibt_attach_mcg(group->channel, &group->info);
        group->reached = status == IBT_SUCCESS ? ATTACHED : JOINED;
        mutex_enter(&ibtf_lock);
    }
    if (!abandoned)
        report(group, status);
    group->phase = SETTLED;
    cv_broadcast(&ibtf_changed);
    mutex_exit(&ibtf_lock);
    if (abandoned)
        leave_and_free(group);
}

void ibtf_groups_init(struct ibtf_hca* hca)
{
    list_create(&hca->groups, sizeof(struct ibtf_group), offsetof(struct ibtf_group, link));
}

// A join that is under way may have reached the old subnet manager, so it fails too.
void ibtf_groups_lost(struct ibtf_hca* hca, uint8_t port)
{
    for (struct ibtf_group* group = list_head(&hca->groups); group != NULL; group = list_next(&hca->groups, group)) {
        if (group->port == port)
            core_membership_changed(group->membership, RP_E_UNREACHABLE);
    }
}

rp_status ibtf_join(struct os_membership* membership)
{
    const struct ibtf_ep* ep = membership->ep->state;
    struct ibtf_group* group = kmem_zalloc(sizeof *group, KM_NOSLEEP);
    if (group == NULL)
        return RP_E_NO_MEMORY;
    group->membership = membership;
    group->hca = ibtf_device_of(membership->ep->device)->hca;
    group->channel = ep->channel;
    group->port = ep->port;
    group->attr.mc_mgid = group_gid(&membership->group, ep->pkey);
    group->attr.mc_qkey = IBTF_QKEY;
    group->attr.mc_pkey = ep->pkey;
    group->attr.mc_join_state = IB_MC_JSTATE_FULL;
    mutex_enter(&ibtf_lock);
    ++group->hca->holds;
    list_insert_tail(&group->hca->groups, group);
    group->port_gid = ibtf_port_of(group->hca, ep->port).gid;
    mutex_exit(&ibtf_lock);

    ((struct ibtf_membership*)membership->state)->group = group;
    if (ibtf_dispatch(join, group))
        return RP_OK;
    mutex_enter(&ibtf_lock);
    list_remove(&group->hca->groups, group);
    mutex_exit(&ibtf_lock);
    leave_and_free(group);
    return RP_E_NO_MEMORY;
}

void ibtf_leave(struct os_membership* membership)
{
    struct ibtf_group* group = ((struct ibtf_membership*)membership->state)->group;
    mutex_enter(&ibtf_lock);
    while (group->phase == ATTACHING)
        cv_wait(&ibtf_changed, &ibtf_lock);
    group->membership = NULL;
    list_remove(&group->hca->groups, group);
    const bool settled = group->phase == SETTLED;
    mutex_exit(&ibtf_lock);
    if (!settled)
        return;
    ibt_status_t status;
    if (group->reached == ATTACHED)
        IBTF_RETRY(status, ibt_detach_mcg(group->channel, &group->info));
    if (!ibtf_dispatch(leave_and_free, group))
        leave_and_free(group);
}
