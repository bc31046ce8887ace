// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What datagram endpoints add: their queue pair's states, address handles and multicast groups.
#include "linux/verbs/verbs.h"

#include <errno.h>
#include <string.h>

// A RoCE address is in the table once for each version and each interface that has it, as VLANs all have their
// parent's link-local one. Until rdma_cm tells its own choice, follow its default, version 2. Returns 0 or an errno.
static int find_source_gid(struct verbs_link* link)
{
    struct ibv_context* context = link->qp->context;
    struct ibv_port_attr port;
    int error = ibv_query_port(context, link->id->port_num, &port);
    if (error != 0)
        return error;
    const struct sockaddr_in6* local = &link->id->route.addr.src_sin6;
    const uint32_t interface = local->sin6_family == AF_INET6 ? local->sin6_scope_id : 0;
    error = EADDRNOTAVAIL;
    for (uint32_t index = 0; index < verbs_min(port.gid_tbl_len, UINT8_MAX + 1); ++index) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(context, link->id->port_num, index, &entry, 0) != 0 ||
            memcmp(entry.gid.raw, link->id->route.addr.addr.ibaddr.sgid.raw, sizeof entry.gid.raw) != 0)
            continue;
        if (interface != 0 && entry.gid_type != IBV_GID_TYPE_IB && entry.ndev_ifindex != interface)
            continue;
        link->source_gid_index = (uint8_t)index;
        error = 0;
        if (entry.gid_type != IBV_GID_TYPE_ROCE_V1)
            break;
    }
    return error;
}

int verbs_datagram_start(struct verbs_link* link)
{
    int error = find_source_gid(link);
    if (error == 0)
        error = ibv_modify_qp(link->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
    if (error == 0)
        error = ibv_modify_qp(link->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
    return error;
}

void verbs_read_destination(struct verbs_link* link, const struct rdma_ud_param* said,
                            struct rp_destination* destination)
{
    const struct ibv_ah_attr* route = &said->ah_attr;
    *destination = (struct rp_destination){
        .qp_number = said->qp_num, .qkey = said->qkey, .lid = route->dlid, .service_level = route->sl};
    if (!route->is_global)
        return;
    link->source_gid_index = route->grh.sgid_index;
    destination->is_global = true;
    destination->flow_label = route->grh.flow_label;
    destination->traffic_class = route->grh.traffic_class;
    destination->hop_limit = route->grh.hop_limit;
    memcpy(destination->gid, route->grh.dgid.raw, sizeof destination->gid);
}

rp_status verbs_address_handle_create(struct os_address_handle* handle)
{
    const struct verbs_link* link = verbs_ep_of(handle->ep)->link;
    const struct rp_destination* destination = &handle->destination;
    struct ibv_ah_attr route = {.grh = {.flow_label = destination->flow_label,
                                        .sgid_index = link->source_gid_index,
                                        .hop_limit = destination->hop_limit,
                                        .traffic_class = destination->traffic_class},
                                .dlid = destination->lid,
                                .sl = destination->service_level,
                                .is_global = destination->is_global,
                                .port_num = link->id->port_num};
    memcpy(route.grh.dgid.raw, destination->gid, sizeof destination->gid);
    VERBS_HANDLE(ibv_ah, handle) = ibv_create_ah(link->qp->pd, &route);
    if (VERBS_HANDLE(ibv_ah, handle) == NULL)
        return verbs_fail(handle->ep->instance->loop, "ibv_create_ah", errno);
    return RP_OK;
}

void verbs_address_handle_destroy(struct os_address_handle* handle)
{
    ibv_destroy_ah(VERBS_HANDLE(ibv_ah, handle));
}

// librdmacm finds a membership by comparing all the bytes of its address.
static struct sockaddr* group_address(const struct os_membership* membership, struct sockaddr_storage* native)
{
    *native = (struct sockaddr_storage){0};
    rp_addr_to_sockaddr(&membership->group, native);
    return (struct sockaddr*)native;
}

rp_status verbs_group_join(struct os_membership* membership)
{
    struct sockaddr_storage native;
    struct rdma_cm_id* id = verbs_ep_of(membership->ep)->link->id;
    if (rdma_join_multicast(id, group_address(membership, &native), membership) != 0)
        return verbs_fail(membership->ep->instance->loop, "rdma_join_multicast", errno);
    return RP_OK;
}

void verbs_on_membership_event(struct verbs_link* link, const struct rdma_cm_event* event)
{
    struct os_membership* membership = (struct os_membership*)event->param.ud.private_data;
    struct verbs_membership* state = membership->state;
    int error = event->status < 0 ? -event->status : ENETRESET;
    if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN) {
        state->gid = event->param.ud.ah_attr.grh.dgid;
        state->lid = event->param.ud.ah_attr.dlid;
        error = ibv_attach_mcast(link->qp, &state->gid, state->lid);
        state->is_attached = error == 0;
        verbs_read_destination(link, &event->param.ud, &membership->destination);
    }
    core_membership_changed(membership, verbs_status(error));
}

void verbs_group_leave(struct os_membership* membership)
{
    const struct verbs_link* link = verbs_ep_of(membership->ep)->link;
    const struct verbs_membership* state = membership->state;
    struct sockaddr_storage native;
    // This waits for the membership's events, so `state` is settled afterwards.
    rdma_leave_multicast(link->id, group_address(membership, &native));
    if (state->is_attached)
        ibv_detach_mcast(link->qp, &state->gid, state->lid);
}
