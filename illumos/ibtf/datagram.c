// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The active side of datagrams: asking a listener for its queue pair (SIDR), and address handles.
#include "illumos/ibtf/ibtf.h"

// A query cannot be cancelled, and its HCA cannot detach until it is answered or has timed out. An endpoint that ends
// meanwhile leaves it behind.
struct ibtf_query {
    struct os_ep* ep; // under ibtf_lock; null once abandoned
    struct ibtf_hca* hca;
};

static void report(struct os_ep* ep, const ibt_cm_ud_event_t* event)
{
    struct ibtf_ep* state = ep->state;
    const ibt_cm_sidr_rep_t* reply = &event->cm_event.sidr_rep;
    if (reply->srep_status == IBT_CM_SREP_CHAN_VALID) {
        ibtf_describe_route(&state->path.pi_prim_cep_path.cep_adds_vect, &ep->destination);
        ep->destination.qp_number = reply->srep_remote_qpn;
        ep->destination.qkey = reply->srep_remote_qkey;
        ibtf_keep_data(&state->reply, event->cm_priv_data, event->cm_priv_data_len);
        core_ep_established(ep, &state->reply);
    } else if (reply->srep_status == IBT_CM_SREP_REJ) {
        ibtf_keep_data(&state->reply, event->cm_priv_data, event->cm_priv_data_len);
        core_ep_ended(ep, RP_E_REJECTED, &state->reply);
    } else {
        core_ep_ended(ep, reply->srep_status == IBT_CM_SREP_TIMEOUT ? RP_E_TIMEOUT : RP_E_REFUSED, NULL);
    }
}

// `event` is null if the query never left.
static void finish(struct ibtf_query* query, const ibt_cm_ud_event_t* event)
{
    struct ibtf_hca* hca = query->hca;
    mutex_enter(&ibtf_lock);
    if (query->ep != NULL) {
        ((struct ibtf_ep*)query->ep->state)->query = NULL;
        if (event != NULL)
            report(query->ep, event);
    }
    kmem_free(query, sizeof *query);
    ibtf_hca_release(hca);
    mutex_exit(&ibtf_lock);
}

static ibt_cm_status_t answered(void* query, ibt_cm_ud_event_t* event, ibt_cm_ud_return_args_t* reply, void* reply_data,
                                ibt_priv_data_len_t reply_room)
{
    finish(query, event);
    return IBT_CM_ACCEPT;
}

rp_status ibtf_query(struct os_ep* ep, const struct os_hello* hello)
{
    struct ibtf_ep* state = ep->state;
    uint8_t data[IBT_SIDR_REQ_PRIV_DATA_SZ];
    const rp_status formatted = ibtf_format_request(ep, hello, data);
    if (formatted != RP_OK)
        return formatted;
    struct ibtf_query* query = kmem_zalloc(sizeof *query, KM_NOSLEEP);
    if (query == NULL)
        return RP_E_NO_MEMORY;
    *query = (struct ibtf_query){ep, ibtf_device_of(ep->device)->hca};
    mutex_enter(&ibtf_lock);
    ++query->hca->holds;
    state->query = query;
    mutex_exit(&ibtf_lock);

    ibt_ud_dest_attr_t attr = {
        .ud_sid = ibtf_service_id(ep->peer.port, true),
        .ud_addr = &state->path.pi_prim_cep_path.cep_adds_vect,
        .ud_pkey_ix = state->path.pi_prim_cep_path.cep_pkey_ix,
        .ud_pkt_lt = state->path.pi_prim_pkt_lt,
        .ud_cm_handler = answered,
        .ud_cm_private = query,
        .ud_priv_data_len = (ibt_priv_data_len_t)(IBT_IP_HDR_PRIV_DATA_SZ + hello->private_data_bytes),
        .ud_priv_data = data,
    };
    const ibt_status_t status = ibt_ud_get_dqpn(&attr, IBT_NONBLOCKING, NULL);
    if (status != IBT_SUCCESS)
        finish(query, NULL);
    return ibtf_status(ep->instance, "ibt_ud_get_dqpn", status);
}

void ibtf_query_abandon(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    mutex_enter(&ibtf_lock);
    if (state->query != NULL)
        state->query->ep = NULL;
    state->query = NULL;
    mutex_exit(&ibtf_lock);
}

rp_status ibtf_address_handle_create(struct os_address_handle* handle)
{
    const struct os_ep* ep = handle->ep;
    const struct ibtf_device* device = ibtf_device_of(ep->device);
    const struct rp_destination* to = &handle->destination;
    struct ibtf_address_handle* state = handle->state;
    ibt_adds_vect_t route = {
        .av_dgid = ibtf_gid_from_bytes(to->gid),
        .av_srvl = to->service_level,
        .av_flow = to->flow_label,
        .av_tclass = to->traffic_class,
        .av_hop = to->hop_limit,
        .av_port_num = ((const struct ibtf_ep*)ep->state)->port,
        .av_send_grh = to->is_global ? B_TRUE : B_FALSE,
        .av_dlid = to->lid,
    };
    mutex_enter(&ibtf_lock);
    route.av_sgid = ibtf_port_of(device->hca, route.av_port_num).gid;
    mutex_exit(&ibtf_lock);

    ibt_status_t status = ibt_alloc_ud_dest(device->hca->handle, IBT_UD_DEST_NO_FLAGS, device->pd, &state->handle);
    if (status != IBT_SUCCESS)
        return ibtf_status(ep->instance, "ibt_alloc_ud_dest", status);
    status = ibt_modify_ud_dest(state->handle, to->qkey, to->qp_number, &route);
    if (status != IBT_SUCCESS)
        ibtf_address_handle_destroy(handle);
    return ibtf_status(ep->instance, "ibt_modify_ud_dest", status);
}

void ibtf_address_handle_destroy(struct os_address_handle* handle)
{
    const struct ibtf_address_handle* state = handle->state;
    ibt_status_t status;
    IBTF_RETRY(status, ibt_free_ud_dest(state->handle));
}
