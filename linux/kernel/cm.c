// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Endpoints on rdma_cm, in the initial network namespace: addresses, listeners and events.
 *
 * The event handler never destroys an id, except by refusing a new request.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <net/ipv6.h>
#include <rdma/ib_cm.h>

#include "provider.h"

struct sockaddr *rpk_sockaddr(const struct rp_addr *addr, struct sockaddr_storage *storage)
{
	struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)storage;
	struct sockaddr_in *v4 = (struct sockaddr_in *)storage;

	memset(storage, 0, sizeof(*storage));
	if (addr->family == RP_IPV4) {
		v4->sin_family = AF_INET;
		v4->sin_port = htons(addr->port);
		memcpy(&v4->sin_addr, addr->ip, sizeof(v4->sin_addr));
	} else {
		v6->sin6_family = AF_INET6;
		v6->sin6_port = htons(addr->port);
		v6->sin6_scope_id = addr->zone;
		memcpy(&v6->sin6_addr, addr->ip, sizeof(v6->sin6_addr));
	}
	return (struct sockaddr *)storage;
}

static struct rp_addr from_sockaddr(const struct sockaddr_storage *storage, int ifindex)
{
	const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)storage;
	const struct sockaddr_in *v4 = (const struct sockaddr_in *)storage;
	struct rp_addr addr = { .family = RP_IPV4, .port = ntohs(v4->sin_port) };

	if (storage->ss_family == AF_INET) {
		memcpy(addr.ip, &v4->sin_addr, sizeof(v4->sin_addr));
	} else if (ipv6_addr_v4mapped(&v6->sin6_addr)) {
		memcpy(addr.ip, &v6->sin6_addr.s6_addr32[3], sizeof(v4->sin_addr));
	} else {
		addr.family = RP_IPV6;
		memcpy(addr.ip, &v6->sin6_addr, sizeof(v6->sin6_addr));
		/* InfiniBand's request carries no zone. */
		if (ipv6_addr_type(&v6->sin6_addr) & IPV6_ADDR_LINKLOCAL)
			addr.zone = v6->sin6_scope_id ?: ifindex;
	}
	return addr;
}

static struct rp_addr local_of(const struct rdma_cm_id *id)
{
	return from_sockaddr(&id->route.addr.src_addr, id->route.addr.dev_addr.bound_dev_if);
}

static struct rp_addr peer_of(const struct rdma_cm_id *id)
{
	return from_sockaddr(&id->route.addr.dst_addr, id->route.addr.dev_addr.bound_dev_if);
}

static bool is_datagram(const struct rdma_cm_id *id)
{
	return id->qp_type == IB_QPT_UD;
}

static void read_private_data(const void *data, u8 bytes, struct os_hello *hello)
{
	hello->private_data_bytes = data ? bytes : 0;
	if (data)
		memcpy(hello->private_data, data, bytes);
}

static void read_hello(const struct rdma_cm_id *id, const struct rdma_cm_event *event,
		       struct os_hello *hello)
{
	const struct rdma_conn_param *param = &event->param.conn;
	struct rpk_quirks quirks = rpk_quirks_of(id->device);
	bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
	enum rpk_depths depths = is_request ? quirks.request_depths : quirks.reply_depths;

	if (is_datagram(id)) {
		read_private_data(event->param.ud.private_data, event->param.ud.private_data_len,
				  hello);
		return;
	}
	read_private_data(param->private_data, param->private_data_len, hello);
	/* rdma_cm gives the depths from our side; a hello has the speaker's. */
	hello->responder_resources = param->initiator_depth;
	hello->initiator_depth = param->responder_resources;
	/* Some drivers also run RoCE, where ib_cm makes the event. */
	if (!rdma_cap_iw_cm(id->device, id->port_num))
		return;
	if (depths == RPK_DEPTHS_SWAPPED) {
		swap(hello->responder_resources, hello->initiator_depth);
	} else if (depths == RPK_DEPTHS_ABSENT) {
		hello->responder_resources = id->device->attrs.max_qp_init_rd_atom;
		hello->initiator_depth = id->device->attrs.max_qp_rd_atom;
	}
}

static void read_paths(const struct rdma_cm_id *id, struct os_paths *paths)
{
	u32 i;

	paths->count = id->route.path_rec ? id->route.num_pri_alt_paths : 0;
	for (i = 0; i < paths->count; i++) {
		struct sa_path_rec *record = &id->route.path_rec[i];
		struct rp_cm_path *path = &paths->path[i];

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
}

static bool is_wildcard(const struct rp_addr *addr)
{
	return !memchr_inv(addr->ip, 0, sizeof(addr->ip));
}

/* rdma_cm treats a loopback address as the wildcard, and would let the whole fabric in. */
static bool listens_on(const struct rp_addr *bound, const struct rp_addr *local)
{
	return is_wildcard(bound) || !memcmp(bound->ip, local->ip, sizeof(bound->ip));
}

/* `id` is new, and still has its listener's context. An error makes rdma_cm reject and free it. */
static int on_request(struct rdma_cm_id *id, const struct rdma_cm_event *event)
{
	struct rpk_conn *listener = id->context, *conn = rpk_conn_alloc();
	struct os_request *request;
	bool taken;

	if (!conn) {
		pr_warn_ratelimited("rejected a connection for lack of memory\n");
		return -ENOMEM;
	}
	conn->id = id;
	conn->passive = true;
	request = &conn->request;
	request->device_id = rpk_adapter_id(id->device);
	request->local = local_of(id);
	request->peer = peer_of(id);
	read_hello(id, event, &request->hello);
	read_paths(id, &request->paths);

	spin_lock_irq(&listener->lock);
	taken = listener->ep && request->device_id &&
		listens_on(&listener->ep->local, &request->local);
	if (taken) {
		id->context = conn;
		core_ep_request(listener->ep, request);
	}
	spin_unlock_irq(&listener->lock);
	if (taken)
		return 0;
	rpk_conn_put(conn);
	return -ECONNREFUSED;
}

static rp_status iwarp_rejection_status(const struct rdma_cm_id *id,
					const struct rdma_cm_event *event)
{
	enum rpk_reset reset = rpk_quirks_of(id->device).reset;

	if (reset == RPK_RESET_CLOSED_PORT)
		return event->status == -ECONNREFUSED ? RP_E_REJECTED : RP_E_REFUSED;
	/* The peer accepted, but wants markers or a CRC that the driver does not make. */
	if (event->status == -ECONNREFUSED)
		return RP_E_PROTOCOL;
	if (reset == RPK_RESET_EITHER && !event->param.conn.private_data_len)
		return RP_E_REFUSED;
	return RP_E_REJECTED;
}

static rp_status rejection_status(const struct rpk_conn *conn, const struct rdma_cm_event *event)
{
	const struct rdma_cm_id *id = conn->id;

	if (conn->passive)
		return RP_E_PEER_CLOSED;
	if (is_datagram(id))
		return event->status == IB_SIDR_REJECT ? RP_E_REJECTED : RP_E_REFUSED;
	if (rdma_cap_iw_cm(id->device, id->port_num))
		return iwarp_rejection_status(id, event);
	return event->status == IB_CM_REJ_CONSUMER_DEFINED ? RP_E_REJECTED : RP_E_REFUSED;
}

/*
 * The on_*() functions from here on are called with conn->lock held.
 * An active side has no request, so it uses that space for its own hello and the peer's reply.
 */
static void on_rejected(struct rpk_conn *conn, const struct rdma_cm_event *event)
{
	rp_status status = rejection_status(conn, event);

	if (status != RP_E_REJECTED || !conn->ep) {
		rpk_conn_end(conn, status);
		return;
	}
	read_hello(conn->id, event, &conn->request.hello);
	core_ep_ended(conn->ep, status, &conn->request.hello);
}

static void on_established(struct rpk_conn *conn, const struct rdma_cm_event *event)
{
	struct os_hello *reply = conn->passive ? NULL : &conn->request.hello;

	if (!conn->ep)
		return;
	if (reply) {
		read_hello(conn->id, event, reply);
		if (is_datagram(conn->id))
			rpk_read_destination(&event->param.ud, &conn->ep->destination);
	}
	core_ep_established(conn->ep, reply);
}

static void on_resolved(struct rpk_conn *conn, u64 device_id)
{
	if (conn->ep && device_id) {
		conn->ep->local = local_of(conn->id);
		core_ep_resolved(conn->ep, device_id);
	} else {
		rpk_conn_end(conn, RP_E_NO_DEVICE);
	}
}

static void on_routed(struct rpk_conn *conn)
{
	if (!conn->ep)
		return;
	read_paths(conn->id, &conn->ep->paths);
	core_ep_routed(conn->ep);
}

static rp_status failure_status(const struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_DISCONNECTED:
		return event->status ? RP_E_CONNECTION_LOST : RP_E_PEER_CLOSED;
	case RDMA_CM_EVENT_CONNECT_ERROR:
		/* iWARP's word for a reply that it cannot use. */
		if (event->status == -EINVAL)
			return RP_E_PROTOCOL;
		/* qedr's for a TCP handshake that timed out. */
		if (event->status == -EBUSY)
			return RP_E_TIMEOUT;
		fallthrough;
	default:
		return event->status < 0 ? rpk_status(event->status) : RP_E_UNREACHABLE;
	}
}

/* The answer to a connect or accept, or the end of what it began. */
static void on_outcome(struct rpk_conn *conn, const struct rdma_cm_event *event)
{
	/* A refused SIDR request is "unreachable", with the reply's status. */
	bool sidr_refused = event->event == RDMA_CM_EVENT_UNREACHABLE && event->status > 0;

	WRITE_ONCE(conn->handshaking, false);
	if (event->event == RDMA_CM_EVENT_ESTABLISHED)
		on_established(conn, event);
	else if (event->event == RDMA_CM_EVENT_REJECTED || sidr_refused)
		on_rejected(conn, event);
	else
		rpk_conn_end(conn, failure_status(event));
}

static int cm_event(struct rdma_cm_id *id, struct rdma_cm_event *event)
{
	struct rpk_conn *conn = id->context;
	u64 device_id = 0;

	if (event->event == RDMA_CM_EVENT_CONNECT_REQUEST)
		return on_request(id, event);
	if (event->event == RDMA_CM_EVENT_ADDR_RESOLVED)
		device_id = rpk_adapter_id(id->device);
	if (event->event == RDMA_CM_EVENT_ESTABLISHED && conn->stream)
		rpk_stream_watch(conn->stream, id);
	if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
		event->status = rpk_confirm_reply(conn);
		event->event =
			event->status ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
	}

	spin_lock_irq(&conn->lock);
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		on_resolved(conn, device_id);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		on_routed(conn);
		break;
	case RDMA_CM_EVENT_ADDR_CHANGE:
		if (conn->ep)
			core_ep_address_changed(conn->ep);
		break;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		rpk_conn_end(conn, RP_E_DEVICE_REMOVED);
		break;
	case RDMA_CM_EVENT_TIMEWAIT_EXIT:
		break;
	default:
		on_outcome(conn, event);
	}
	spin_unlock_irq(&conn->lock);
	return 0;
}

static struct rdma_cm_id *create_id(const struct os_ep *ep, struct rpk_conn *conn)
{
	struct rdma_cm_id *id = rdma_create_id(&init_net, cm_event, conn,
					       ep->is_datagram ? RDMA_PS_UDP : RDMA_PS_TCP,
					       ep->is_datagram ? IB_QPT_UD : IB_QPT_RC);

	if (!IS_ERR(id) && ep->type_of_service)
		rdma_set_service_type(id, ep->type_of_service);
	return id;
}

static int ensure_id(struct os_ep *ep)
{
	struct rpk_conn *conn;
	struct rdma_cm_id *id;

	if (to_conn(ep))
		return 0;
	conn = rpk_conn_alloc();
	if (!conn)
		return -ENOMEM;
	id = create_id(ep, conn);
	if (IS_ERR(id)) {
		rpk_conn_put(conn);
		return PTR_ERR(id);
	}
	conn->id = id;
	conn->ep = ep;
	*(struct rpk_conn **)ep->state = conn;
	return 0;
}

static int bind_id(struct rdma_cm_id *id, const struct rp_addr *local)
{
	struct rdma_dev_addr owner = { .net = &init_net };
	struct sockaddr_storage storage;
	struct sockaddr *addr = rpk_sockaddr(local, &storage);
	int err = rdma_bind_addr(id, addr);

	/* rdma_cm also says this of a port that is taken, if either address is the wildcard. */
	if (err == -EADDRNOTAVAIL && (is_wildcard(local) || !rdma_translate_ip(addr, &owner)))
		return -EADDRINUSE;
	return err;
}

rp_status rpk_ep_bind(struct os_ep *ep)
{
	struct rdma_cm_id *id;
	int err;

	err = ensure_id(ep);
	if (err)
		return rpk_status(err);
	id = to_conn(ep)->id;
	/* The IPv6 wildcard takes the port for IPv4 too, whatever the bindv6only sysctl says. */
	if (ep->local.family == RP_IPV6)
		err = rdma_set_afonly(id, 0);
	if (!err)
		err = bind_id(id, &ep->local);
	if (!err)
		ep->local.port = local_of(id).port;
	return rpk_status(err);
}

/* An iWARP card listens on one family, whatever afonly says, so IPv4 gets an id of its own. */
static int listen_on_ipv4_too(struct os_ep *ep, int backlog)
{
	struct rp_addr any = { .family = RP_IPV4, .port = ep->local.port };
	struct rpk_conn *conn = to_conn(ep);
	struct rdma_cm_id *id = create_id(ep, conn);

	if (IS_ERR(id))
		return PTR_ERR(id);
	conn->ipv4_id = id;
	return rdma_set_afonly(conn->id, 1) ?: bind_id(id, &any) ?: rdma_listen(id, backlog);
}

rp_status rpk_ep_listen(struct os_ep *ep, uint32_t backlog)
{
	struct rpk_conn *conn = to_conn(ep);
	int err = 0;

	backlog = min_t(u32, backlog, INT_MAX);
	if (ep->local.family == RP_IPV6 && is_wildcard(&ep->local))
		err = listen_on_ipv4_too(ep, backlog);
	if (!err)
		err = rdma_listen(conn->id, backlog);
	if (err && conn->ipv4_id) {
		rdma_destroy_id(conn->ipv4_id);
		conn->ipv4_id = NULL;
	}
	return rpk_status(err);
}

static unsigned long to_ms(u64 ns)
{
	return clamp_t(u64, div_u64(ns, NSEC_PER_MSEC), 1, INT_MAX);
}

rp_status rpk_ep_resolve_addr(struct os_ep *ep, uint64_t timeout_ns)
{
	struct sockaddr_storage peer;
	int err = ensure_id(ep);

	if (!err)
		err = rdma_resolve_addr(to_conn(ep)->id, NULL, rpk_sockaddr(&ep->peer, &peer),
					to_ms(timeout_ns));
	return rpk_status(err);
}

rp_status rpk_ep_resolve_route(struct os_ep *ep, uint64_t timeout_ns)
{
	return rpk_status(rdma_resolve_route(to_conn(ep)->id, to_ms(timeout_ns)));
}

rp_status rpk_ep_adopt(struct os_ep *ep, struct os_request *request)
{
	struct rpk_conn *conn = container_of(request, struct rpk_conn, request);

	*(struct rpk_conn **)ep->state = conn;
	spin_lock_irq(&conn->lock);
	conn->ep = ep;
	if (conn->ended)
		rpk_conn_end(conn, conn->ended);
	spin_unlock_irq(&conn->lock);
	return RP_OK;
}

void rpk_request_reject(struct os_instance *instance, struct os_request *request,
			const struct os_hello *hello)
{
	struct rpk_conn *conn = container_of(request, struct rpk_conn, request);

	/* It fails only if the peer has gone. */
	rdma_reject(conn->id, hello ? hello->private_data : NULL,
		    hello ? hello->private_data_bytes : 0, IB_CM_REJ_CONSUMER_DEFINED);
	rdma_destroy_id(conn->id);
	rpk_conn_put(conn);
}
