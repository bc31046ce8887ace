// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Address handles and multicast groups of datagram endpoints. All slow calls, but for the handler.
 *
 * Each membership has an rdma_cm_id of its own, because rdma_join_multicast() refuses one that has
 * a QP, or that has connected or accepted.
 */
#include "glue.h"

void rpk_read_destination(const struct rdma_ud_param *param, struct rp_destination *destination)
{
	const struct rdma_ah_attr *attr = &param->ah_attr;
	const struct ib_global_route *grh = rdma_ah_read_grh(attr);

	*destination = (struct rp_destination){
		.qp_number = param->qp_num,
		.qkey = param->qkey,
		.lid = rdma_ah_get_dlid(attr),
		.service_level = rdma_ah_get_sl(attr),
		.is_global = rdma_ah_get_ah_flags(attr) & IB_AH_GRH,
	};
	if (!destination->is_global)
		return;
	memcpy(destination->gid, &grh->dgid, sizeof(destination->gid));
	destination->flow_label = grh->flow_label;
	destination->traffic_class = grh->traffic_class;
	destination->hop_limit = grh->hop_limit;
}

rp_status rpk_address_handle_create(struct os_address_handle *handle)
{
	struct rp_destination *to = &handle->destination;
	struct rpk_address_handle *state = handle->state;
	struct rpk_conn *conn = to_conn(handle->ep);
	const struct rdma_cm_id *id = conn->id;
	const struct ib_gid_attr *source = id->route.addr.dev_addr.sgid_attr;
	struct rdma_ah_attr attr = { .type = rdma_ah_find_type(id->device, id->port_num) };
	struct ib_ah *ah;

	rdma_ah_set_port_num(&attr, id->port_num);
	rdma_ah_set_dlid(&attr, to->lid);
	rdma_ah_set_sl(&attr, to->service_level);
	if (to->is_global) {
		rdma_ah_set_grh(&attr, NULL, to->flow_label, source ? source->index : 0,
				to->hop_limit, to->traffic_class);
		rdma_ah_set_dgid_raw(&attr, to->gid);
	}
	/* Unlike rdma_create_ah(), this finds the Ethernet address. It needs no user data. */
	ah = rdma_create_user_ah(conn->pd, &attr, NULL);
	if (IS_ERR(ah))
		return PTR_ERR(ah) == -ENOMEM ? RP_E_NO_MEMORY : RP_E_UNREACHABLE;
	kref_get(&conn->ref);
	state->conn = conn;
	state->ah = ah;
	return RP_OK;
}

void rpk_address_handle_destroy(struct os_address_handle *handle)
{
	struct rpk_address_handle *state = handle->state;

	rdma_destroy_ah(state->ah, RDMA_DESTROY_AH_SLEEPABLE);
	rpk_conn_put(state->conn);
}

static int attach(struct os_membership *membership, const struct rdma_ud_param *param)
{
	struct rpk_membership *state = membership->state;
	int err;

	if (state->attached)
		return 0;
	rpk_read_destination(param, &membership->destination);
	state->gid = rdma_ah_read_grh(&param->ah_attr)->dgid;
	err = ib_attach_mcast(to_conn(membership->ep)->qp, &state->gid,
			      membership->destination.lid);
	state->attached = !err;
	return err;
}

static int group_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct os_membership *membership = id->context;

	if (event->event == RDMA_CM_EVENT_MULTICAST_JOIN)
		core_membership_changed(membership,
					rpk_status(attach(membership, &event->param.ud)));
	else if (event->event == RDMA_CM_EVENT_MULTICAST_ERROR)
		core_membership_changed(membership, RP_E_UNREACHABLE);
	return 0;
}

rp_status rpk_group_join(struct os_membership *membership)
{
	struct rpk_membership *state = membership->state;
	struct rp_addr local = membership->ep->local;
	struct sockaddr_storage addr;
	int err;

	state->id = rdma_create_id(to_conn(membership->ep)->id->route.addr.dev_addr.net,
				   group_event, membership, RDMA_PS_UDP, IB_QPT_UD);
	if (IS_ERR(state->id))
		return rpk_status(PTR_ERR(state->id));
	local.port = 0;
	err = rdma_bind_addr(state->id, rpk_sockaddr(&local, &addr));
	if (!err && state->id->device != to_conn(membership->ep)->id->device)
		err = -ENODEV;
	if (!err)
		err = rdma_join_multicast(state->id, rpk_sockaddr(&membership->group, &addr),
					  BIT(FULLMEMBER_JOIN), NULL);
	if (err)
		rdma_destroy_id(state->id);
	return rpk_status(err);
}

void rpk_group_leave(struct os_membership *membership)
{
	struct rpk_membership *state = membership->state;

	/* Leaves the group, and waits for the handler. */
	rdma_destroy_id(state->id);
	if (state->attached)
		ib_detach_mcast(to_conn(membership->ep)->qp, &state->gid,
				membership->destination.lid);
}
