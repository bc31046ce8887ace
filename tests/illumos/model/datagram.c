// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Datagrams and multicast. A datagram that finds no queue pair, no receive or the wrong Q_Key is dropped.
#include "tests/illumos/model/fabric.h"

enum { HEADER_BYTES = 40, FIRST_GROUP_LID = 0xc000 };

// IBTF's handle has a layout of its own in the real headers.
struct destination {
    ibt_pd_hdl_t pd;
    struct target route;
};

// A port's join, or a channel's attachment.
struct member {
    list_node_t link;
    ib_gid_t group;
    uint64_t port_guid;
    ibt_channel_hdl_t channel;
};

void datagram_start(void)
{
    LIST_OF(&fabric.joins, struct member);
    LIST_OF(&fabric.attachments, struct member);
}

ibt_status_t ibt_alloc_ud_dest(ibt_hca_hdl_t hca, ibt_ud_dest_flags_t flags, ibt_pd_hdl_t pd, ibt_ud_dest_hdl_t* handle)
{
    SLEEPS_AND_FALLIBLE(ibt_alloc_ud_dest);
    struct destination* destination = object_create(hca, sizeof *destination);
    destination->pd = pd;
    ++pd->users;
    *handle = (ibt_ud_dest_hdl_t)destination;
    return IBT_SUCCESS;
}

ibt_status_t ibt_modify_ud_dest(ibt_ud_dest_hdl_t handle, uint32_t qkey, uint32_t number, ibt_adds_vect_t* address)
{
    FALLIBLE(ibt_modify_ud_dest);
    struct target* route = &((struct destination*)handle)->route;
    *route = (struct target){address != NULL ? *address : route->address, number, qkey};
    return IBT_SUCCESS;
}

ibt_status_t ibt_free_ud_dest(ibt_ud_dest_hdl_t handle)
{
    FALLIBLE(ibt_free_ud_dest);
    ibt_pd_hdl_t pd = ((struct destination*)handle)->pd;
    --pd->users;
    object_retire(pd->hca);
    host_free(handle);
    return IBT_SUCCESS;
}

struct target datagram_route(ibt_ud_dest_hdl_t destination)
{
    return ((struct destination*)destination)->route;
}

static struct member* find(list_t* members, ib_gid_t group, uint64_t port_guid, ibt_channel_hdl_t channel)
{
    FOR_EACH(struct member, member, members)
    {
        if (bcmp(&member->group, &group, sizeof group) == 0 && member->port_guid == port_guid &&
            member->channel == channel)
            return member;
    }
    return NULL;
}

static void enrol(list_t* members, ib_gid_t group, uint64_t port_guid, ibt_channel_hdl_t channel)
{
    struct member* member = host_alloc(sizeof *member);
    *member = (struct member){.group = group, .port_guid = port_guid, .channel = channel};
    list_insert_tail(members, member);
    host_count(HOST_IBTF, 1);
}

static ibt_status_t expel(list_t* members, struct member* member)
{
    if (member == NULL)
        return refuse(RULE_bad_argument, "not a member of the group", IBT_INVALID_PARAM);
    list_remove(members, member);
    host_free(member);
    host_count(HOST_IBTF, -1);
    return IBT_SUCCESS;
}

ibt_status_t ibt_join_mcg(ib_gid_t port_gid, ibt_mcg_attr_t* attr, ibt_mcg_info_t* info, ibt_mcg_handler_t handler,
                          void* argument)
{
    SLEEPS_AND_FALLIBLE(ibt_join_mcg);
    if (handler != NULL || attr->mc_mgid.gid_prefix >> 56 != 0xff || attr->mc_pkey != PKEY ||
        attr->mc_join_state != IB_MC_JSTATE_FULL)
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    while (fabric.hold_lookups)
        fabric_wait();
    uint8_t port;
    if (hca_by_gid(port_gid, &port) == NULL)
        return IBT_INVALID_PARAM;
    enrol(&fabric.joins, attr->mc_mgid, port_gid.gid_guid, NULL);
    info->mc_qkey = attr->mc_qkey;
    info->mc_adds_vect = (ibt_adds_vect_t){.av_dgid = attr->mc_mgid,
                                           .av_sgid = port_gid,
                                           .av_dlid = FIRST_GROUP_LID,
                                           .av_send_grh = B_TRUE,
                                           .av_port_num = port};
    return IBT_SUCCESS;
}

// Like the real one, it forgets the join even when it fails.
ibt_status_t ibt_leave_mcg(ib_gid_t requester, ib_gid_t group, ib_gid_t port_gid, uint8_t join_state)
{
    host_may_sleep(__func__);
    FABRIC_LOCKED;
    const ibt_status_t status = expel(&fabric.joins, find(&fabric.joins, group, port_gid.gid_guid, NULL));
    return host_fails(CALL_ibt_leave_mcg) ? IBT_FAILURE : status;
}

ibt_status_t ibt_attach_mcg(ibt_channel_hdl_t channel, ibt_mcg_info_t* info)
{
    SLEEPS_AND_FALLIBLE(ibt_attach_mcg);
    enrol(&fabric.attachments, info->mc_adds_vect.av_dgid, 0, channel);
    ++channel->groups;
    return IBT_SUCCESS;
}

ibt_status_t ibt_detach_mcg(ibt_channel_hdl_t channel, ibt_mcg_info_t* info)
{
    SLEEPS_AND_FALLIBLE(ibt_detach_mcg);
    --channel->groups;
    return expel(&fabric.attachments, find(&fabric.attachments, info->mc_adds_vect.av_dgid, 0, channel));
}

static bool is_for(ibt_channel_hdl_t channel, const struct target* route)
{
    if (!channel->is_datagram || channel->state != READY_TO_SEND || channel->qkey != route->qkey ||
        list_is_empty(&channel->receives.requests))
        return false;
    if (route->address.av_dlid < FIRST_GROUP_LID)
        return route->number == channel->number && route->address.av_dlid == hca_lid(channel->hca, channel->port);
    return route->number == IB_MC_QPN && route->address.av_send_grh &&
           find(&fabric.attachments, route->address.av_dgid, 0, channel) != NULL;
}

// Without a global route header, its room is left undefined.
static void write_header(const ibt_adds_vect_t* address, uint8_t* header)
{
    (void)memset(header, 0xdb, HEADER_BYTES);
    if (!address->av_send_grh)
        return;
    const uint64_t first = (uint64_t)(6U << 28 | (uint32_t)address->av_tclass << 20 | address->av_flow) << 32;
    const uint64_t words[] = {htonll(first | address->av_hop), htonll(address->av_sgid.gid_prefix),
                              htonll(address->av_sgid.gid_guid), htonll(address->av_dgid.gid_prefix),
                              htonll(address->av_dgid.gid_guid)};
    bcopy(words, header, sizeof words);
}

static void deliver(ibt_channel_hdl_t from, const struct request* send, ibt_channel_hdl_t to, uint8_t* packet,
                    uint32_t bytes)
{
    const struct request* receive = list_head(&to->receives.requests);
    ibt_wc_t completion = completion_of(IBT_WC_SUCCESS);
    if (bytes > total_bytes(&receive->wr))
        completion.wc_status = IBT_WC_LOCAL_LEN_ERR;
    else if (!copy_local(to->pd, &receive->wr, IBT_MR_ENABLE_LOCAL_WRITE, packet, bytes))
        completion.wc_status = IBT_WC_LOCAL_PROTECT_ERR;
    completion.wc_bytes_xfer = bytes;
    completion.wc_qpn = from->number;
    completion.wc_slid = hca_lid(from->hca, from->port);
    completion.wc_sl = send->route.address.av_srvl;
    completion.wc_immed_data = send->wr.wr.ud.udwr_immed;
    completion.wc_flags = (send->route.address.av_send_grh ? IBT_WC_GRH_PRESENT : 0) |
                          ((send->wr.wr_flags & IBT_WR_SEND_IMMED) ? IBT_WC_IMMED_DATA_PRESENT : 0);
    channel_complete(to, &to->receives, completion);
    if (completion.wc_status != IBT_WC_SUCCESS)
        channel_break(to);
}

ibt_wc_status_t datagram_send(ibt_channel_hdl_t channel, const struct request* request)
{
    uint8_t packet[HEADER_BYTES + PORT_MTU_BYTES];
    const uint32_t bytes = total_bytes(&request->wr);
    if (request->route.address.av_port_num != channel->port)
        host_breach(RULE_bad_argument, "an address handle for another port");
    if (bytes > PORT_MTU_BYTES)
        return IBT_WC_LOCAL_LEN_ERR;
    if (!copy_local(channel->pd, &request->wr, 0, packet + HEADER_BYTES, bytes))
        return IBT_WC_LOCAL_PROTECT_ERR;
    write_header(&request->route.address, packet);
    FOR_EACH(struct ibtl_channel_s, other, &fabric.channels)
    {
        if (is_for(other, &request->route))
            deliver(channel, request, other, packet, HEADER_BYTES + bytes);
    }
    return IBT_WC_SUCCESS;
}
