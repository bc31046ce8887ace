// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The unreliable datagram transport, address handles and multicast.
#include "lab/illumos/hca/hca.h"

enum { GRH_SOURCE = 8, GRH_DESTINATION = 24, MAD_CLASS = 1, CM_CLASS = 7, TRANSPORT_HEADER_BYTES = 24 };

struct attachment {
    list_node_t link;
    ibc_qp_hdl_t qp;
    uint8_t mgid[16];
};

int softhca_cm_loss_percent, softhca_cm_packets_lost;

static list_t attachments;

void datagram_start(void)
{
    LIST_OF(&attachments, struct attachment);
}

static void store_gid(uint8_t* to, uint64_t prefix, uint64_t guid)
{
    store(to, 8, prefix);
    store(to + 8, 8, guid);
}

static void write_grh(struct packet* packet, const ibt_adds_vect_t* route)
{
    packet->flags |= HAS_GRH;
    store(packet->grh, 4, 6U << 28 | (uint32_t)route->av_tclass << 20 | route->av_flow);
    store(packet->grh + 4, 2, TRANSPORT_HEADER_BYTES + packet->bytes);
    store(packet->grh + 6, 2, 0x1b << 8 | route->av_hop);
    store_gid(packet->grh + GRH_SOURCE, IB_GID_DEFAULT_PREFIX,
              guid_of(node_at(packet->from_lid), port_at(packet->from_lid)));
    store_gid(packet->grh + GRH_DESTINATION, route->av_dgid.gid_prefix, route->av_dgid.gid_guid);
}

void datagram_transmit(ibc_qp_hdl_t qp)
{
    const struct request* request = oldest(&qp->sends);
    const bool fits = memory_total(&request->wr) <= MTU_BYTES;
    struct packet* packet = fits ? fabric_packet_for(qp, request, DATAGRAM) : NULL;
    if (packet == NULL) {
        cq_complete(qp, &qp->sends, (ibt_wc_t){.wc_status = fits ? IBT_WC_LOCAL_PROTECT_ERR : IBT_WC_LOCAL_LEN_ERR},
                    false);
        qp->info.qp_state = IBT_STATE_SQE;
        qp_flush(qp);
        return;
    }
    packet->to_lid = request->route.av_dlid;
    packet->to_qpn = request->qpn;
    packet->key = (request->qkey & IB_PRIVILEGED_QKEY_BIT) ? qp->info.qp_transport.ud.ud_qkey : request->qkey;
    packet->immediate = request->wr.wr.ud.udwr_immed;
    packet->service_level = request->route.av_srvl;
    if (request->route.av_send_grh)
        write_grh(packet, &request->route);
    fabric_send(packet);
    cq_complete(qp, &qp->sends, (ibt_wc_t){.wc_status = IBT_WC_SUCCESS}, false);
}

// A receive always starts with room for the global route header.
static void deliver(ibc_qp_hdl_t qp, struct packet* packet)
{
    CTASSERT(offsetof(struct packet, payload) == offsetof(struct packet, grh) + GRH_BYTES);
    if (qp->info.qp_trans == IBT_UD_SRV && qp_can_receive(qp) && !is_idle(qp->receives) &&
        packet->key == qp->info.qp_transport.ud.ud_qkey)
        (void)qp_receive(qp, packet, (uint8_t*)packet + offsetof(struct packet, grh), GRH_BYTES + packet->bytes);
}

// The HCA hands a sender's packet to its own port's queue pairs, whatever the switch knows.
static void deliver_to_group(struct packet* packet)
{
    const uint8_t* mgid = packet->grh + GRH_DESTINATION;
    FOR_EACH(struct attachment, each, &attachments)
    {
        const ib_lid_t lid = qp_lid(each->qp);
        if (bcmp(each->mgid, mgid, sizeof each->mgid) == 0 && hca_port_is_up(lid) &&
            (lid == packet->from_lid || sa_is_member(mgid, lid)))
            deliver(each->qp, packet);
    }
}

static bool is_lost(const struct packet* packet)
{
    if (packet->key != IB_GSI_QKEY || packet->bytes != MAD_BYTES || packet->payload[MAD_CLASS] != CM_CLASS ||
        (int)hca_random(100) >= softhca_cm_loss_percent)
        return false;
    ++softhca_cm_packets_lost;
    return true;
}

void datagram_receive(struct packet* packet)
{
    if (packet->to_lid >= IB_LID_MC_FIRST) {
        if (packet->to_qpn == IB_MC_QPN && (packet->flags & HAS_GRH))
            deliver_to_group(packet);
        return;
    }
    ibc_qp_hdl_t qp = qp_find(packet->to_lid, packet->to_qpn);
    if (qp != NULL && qp_lid(qp) == packet->to_lid && !is_lost(packet))
        deliver(qp, packet);
}

// To any group if `gid` is null.
static struct attachment* find(ibc_qp_hdl_t qp, const ib_gid_t* gid)
{
    FOR_EACH(struct attachment, each, &attachments)
    {
        if (each->qp == qp &&
            (gid == NULL || (load(each->mgid, 8) == gid->gid_prefix && load(each->mgid + 8, 8) == gid->gid_guid)))
            return each;
    }
    return NULL;
}

bool datagram_is_attached(ibc_qp_hdl_t qp)
{
    return find(qp, NULL) != NULL;
}

static ibt_status_t verb_attach(ibc_hca_hdl_t hca, ibc_qp_hdl_t qp, ib_gid_t gid, ib_lid_t lid)
{
    LOCKED;
    if (qp->info.qp_trans != IBT_UD_SRV)
        return IBT_QP_SRV_TYPE_INVALID;
    if (lid < IB_LID_MC_FIRST)
        return IBT_MC_MLID_INVALID;
    if (find(qp, &gid) == NULL) {
        struct attachment* attachment = hca_make(hca, sizeof *attachment);
        attachment->qp = qp;
        store_gid(attachment->mgid, gid.gid_prefix, gid.gid_guid);
        list_insert_tail(&attachments, attachment);
    }
    return IBT_SUCCESS;
}

static ibt_status_t verb_detach(ibc_hca_hdl_t hca, ibc_qp_hdl_t qp, ib_gid_t gid, ib_lid_t lid)
{
    LOCKED;
    struct attachment* attachment = find(qp, &gid);
    if (attachment == NULL)
        return IBT_MC_MGID_INVALID;
    list_remove(&attachments, attachment);
    hca_unmake(hca, attachment, sizeof *attachment);
    return IBT_SUCCESS;
}

static ibt_status_t verb_alloc_handle(ibc_hca_hdl_t hca, ibt_ah_flags_t flags, ibc_pd_hdl_t pd, ibt_adds_vect_t* route,
                                      ibc_ah_hdl_t* handle)
{
    LOCKED;
    *handle = hca_make(hca, sizeof **handle);
    **handle = (struct ibc_ah_s){pd, *route};
    ++pd->users;
    return IBT_SUCCESS;
}

static ibt_status_t verb_free_handle(ibc_hca_hdl_t hca, ibc_ah_hdl_t handle)
{
    LOCKED;
    --handle->pd->users;
    hca_unmake(hca, handle, sizeof *handle);
    return IBT_SUCCESS;
}

static ibt_status_t verb_query_handle(ibc_hca_hdl_t hca, ibc_ah_hdl_t handle, ibc_pd_hdl_t* pd, ibt_adds_vect_t* route)
{
    LOCKED;
    *pd = handle->pd;
    *route = handle->route;
    return IBT_SUCCESS;
}

static ibt_status_t verb_modify_handle(ibc_hca_hdl_t hca, ibc_ah_hdl_t handle, ibt_adds_vect_t* route)
{
    LOCKED;
    if (!is_port(route->av_port_num))
        return IBT_HCA_PORT_INVALID;
    handle->route = *route;
    return IBT_SUCCESS;
}

void datagram_add_verbs(ibc_operations_t* verbs)
{
    verbs->ibc_attach_mcg = verb_attach;
    verbs->ibc_detach_mcg = verb_detach;
    verbs->ibc_alloc_ah = verb_alloc_handle;
    verbs->ibc_free_ah = verb_free_handle;
    verbs->ibc_query_ah = verb_query_handle;
    verbs->ibc_modify_ah = verb_modify_handle;
}
