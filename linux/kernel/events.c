// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * rdma_cm's event handler. It gathers what only ib_core can tell, and linux/common says what the
 * event means. It never destroys an id, except by refusing a new request.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "glue.h"

void rpk_add_path(struct os_paths *paths, struct sa_path_rec *record)
{
	struct rp_cm_path *path = &paths->path[paths->count++];

	path->mtu_bytes = max(ib_mtu_enum_to_int(record->mtu), 0);
	memcpy(path->local_gid, &record->sgid, sizeof(path->local_gid));
	memcpy(path->peer_gid, &record->dgid, sizeof(path->peer_gid));
	path->flow_label = be32_to_cpu(record->flow_label);
	path->local_lid = be32_to_cpu(sa_path_get_slid(record));
	path->peer_lid = be32_to_cpu(sa_path_get_dlid(record));
	path->pkey = be16_to_cpu(record->pkey);
	path->service_level = record->sl;
	path->traffic_class = record->traffic_class;
	path->hop_limit = record->hop_limit;
}

static void read_paths(const struct rdma_cm_id *id, struct os_paths *paths)
{
	paths->count = 0;
	while (id->route.path_rec && paths->count < id->route.num_pri_alt_paths)
		rpk_add_path(paths, &id->route.path_rec[paths->count]);
}

/* rdma_cm treats a loopback address as the wildcard, and would let the whole fabric in. */
static bool listens_on(const struct rp_addr *bound, const struct rp_addr *local)
{
	return rpl_is_wildcard(bound) || !memcmp(bound->ip, local->ip, sizeof(bound->ip));
}

/* Unless it says false, `conn` is the core's, and has become the `context` of its id. */
bool rpk_offer_request(struct rpk_conn *listener, struct rpk_conn *conn, void **context)
{
	bool taken;

	conn->passive = true;
	spin_lock_irq(&listener->lock);
	taken = listener->ep && conn->request.device_id &&
		listens_on(&listener->ep->local, &conn->request.local);
	if (taken) {
		*context = conn;
		core_ep_request(listener->ep, &conn->request);
	}
	spin_unlock_irq(&listener->lock);
	return taken;
}

/* `id` is new, and still has its listener's context. An error makes rdma_cm reject and free it. */
static int on_request(struct rdma_cm_id *id, const struct rpl_cm_event *event)
{
	struct rpk_conn *listener = id->context, *conn = rpk_conn_alloc();
	struct os_request *request;

	if (!conn) {
		pr_warn_ratelimited("rejected a connection for lack of memory\n");
		return -ENOMEM;
	}
	conn->id = id;
	request = &conn->request;
	request->device_id = event->device_id;
	request->local = rpk_addr_of(id, &id->route.addr.src_addr);
	request->peer = rpk_addr_of(id, &id->route.addr.dst_addr);
	rpl_cm_read_hello(event, &request->hello);
	read_paths(id, &request->paths);
	if (rpk_offer_request(listener, conn, &id->context))
		return 0;
	rpk_conn_put(conn);
	return -ECONNREFUSED;
}

/* A datagram's parameters start with the same private data. */
static struct rpl_cm_event translate(const struct rdma_cm_id *id,
				     const struct rdma_cm_event *native)
{
	struct rpl_cm_event event = {
		.type = (enum rpl_cm_event_type)native->event,
		.status = native->status,
		.private_data = native->param.conn.private_data,
		.private_data_bytes = native->param.conn.private_data_len,
		.responder_resources = native->param.conn.responder_resources,
		.initiator_depth = native->param.conn.initiator_depth,
		.is_passive = ((struct rpk_conn *)id->context)->passive,
		.is_datagram = id->qp_type == IB_QPT_UD,
	};

	if (event.type == RPL_CM_ADDR_RESOLVED || event.type == RPL_CM_CONNECT_REQUEST)
		event.device_id = rpk_adapter_id(id->device);
	if (id->device && id->port_num && rdma_cap_iw_cm(id->device, id->port_num)) {
		event.is_iwarp = true;
		event.quirks = rpk_quirks_of(id->device);
		event.max_responder_resources = id->device->attrs.max_qp_rd_atom;
		event.max_initiator_depth = id->device->attrs.max_qp_init_rd_atom;
	}
	return event;
}

/* With conn->lock held. */
void rpk_report_event(struct rpk_conn *conn, const struct rpl_cm_event *event)
{
	const char *cause = NULL;

	if (conn->ep) {
		rpl_cm_report(conn->ep, event, &cause);
		if (cause) /* rp_loop_note() would sleep */
			rp_loop_report(conn->ep->instance->loop, "a connect failed", cause);
	} else if (!conn->ended) {
		conn->ended = rpl_cm_failure(event, &cause);
	}
}

int rpk_cm_event(struct rdma_cm_id *id, struct rdma_cm_event *native)
{
	struct rpl_cm_event event = translate(id, native);
	struct rpk_conn *conn = id->context;
	struct os_ep *ep;

	if (event.type == RPL_CM_CONNECT_REQUEST)
		return on_request(id, &event);
	if (event.type == RPL_CM_CONNECT_RESPONSE)
		event.status = rpk_confirm_reply(conn);
	if (event.type == RPL_CM_ESTABLISHED && conn->stream)
		rpk_stream_watch(conn->stream, id);
	if (conn->handshake == RPL_HANDSHAKE_PENDING && rpl_cm_is_outcome(event.type))
		WRITE_ONCE(conn->handshake, RPL_HANDSHAKE_OVER);

	spin_lock_irq(&conn->lock);
	ep = conn->ep;
	if (ep) {
		if (event.type == RPL_CM_ADDR_RESOLVED)
			ep->local = rpk_addr_of(id, &id->route.addr.src_addr);
		else if (event.type == RPL_CM_ROUTE_RESOLVED)
			read_paths(id, &ep->paths);
		else if (event.type == RPL_CM_ESTABLISHED && event.is_datagram)
			rpk_read_destination(&native->param.ud, &ep->destination);
	}
	rpk_report_event(conn, &event);
	spin_unlock_irq(&conn->lock);
	return 0;
}
