// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What endpoints ask of rdma_cm, in their loop's network namespace. events.c has the answers. */
#include "glue.h"

static struct rdma_cm_id *create_id(const struct os_ep *ep, struct rpk_conn *conn)
{
	struct rdma_cm_id *id = rdma_create_id(rpk_loop_net(ep->instance->loop), rpk_cm_event, conn,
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
	conn->service.id = ep->service_id;
	conn->ep = ep;
	*(struct rpk_conn **)ep->state = conn;
	return 0;
}

static int bind_id(struct rdma_cm_id *id, const struct rp_addr *local)
{
	struct rdma_dev_addr owner = { .net = id->route.addr.dev_addr.net };
	struct sockaddr_storage storage;
	struct sockaddr *addr = rpk_sockaddr(local, &storage);
	int err = rdma_bind_addr(id, addr);

	/* rdma_cm also says this of a port that is taken, if either address is the wildcard. */
	if (err == -EADDRNOTAVAIL && (rpl_is_wildcard(local) || !rdma_translate_ip(addr, &owner)))
		return -EADDRINUSE;
	return err;
}

#define ADVICE "an ordinary network card serves once rdmaport.ko is loaded with provider=iwarp"

static bool has_no_device(struct os_ep *ep)
{
	struct rp_device_info info;

	return rpk_device_list(ep->instance, 0, &info) == RP_E_NO_DEVICE;
}

rp_status rpk_ep_bind(struct os_ep *ep)
{
	struct rdma_cm_id *id;
	int err;

	err = ensure_id(ep);
	if (err)
		return rpk_status(err);
	id = to_conn(ep)->id;
	/* Whatever the bindv6only sysctl says. */
	if (ep->local.family == RP_IPV6)
		err = rdma_set_afonly(id, ep->is_ipv6_only);
	if (!err)
		err = bind_id(id, &ep->local);
	if (!err)
		ep->local.port = rpk_addr_of(id, &id->route.addr.src_addr).port;
	if (err == -ENODEV)
		return rp_loop_note(ep->instance->loop, RP_E_NO_DEVICE, ADVICE);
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
	/* An id that has no device listens on every one. */
	rp_status status = rpk_check_namespace(ep->instance->loop, conn->id->device);
	int err = 0;

	if (status)
		return status;
	if (has_no_device(ep))
		rp_loop_report(ep->instance->loop, "listening, but there is no RDMA device yet",
			       ADVICE);
	if (ep->service_id)
		return rpk_service_listen(ep);
	backlog = min_t(u32, backlog, INT_MAX);
	if (ep->local.family == RP_IPV6 && rpl_is_wildcard(&ep->local) && !ep->is_ipv6_only)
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

	if (has_no_device(ep)) /* for the failure that will follow */
		rp_loop_note(ep->instance->loop, RP_E_NO_DEVICE, ADVICE);
	if (!err)
		err = rdma_resolve_addr(to_conn(ep)->id, NULL, rpk_sockaddr(&ep->peer, &peer),
					to_ms(timeout_ns));
	return rpk_status(err);
}

rp_status rpk_ep_resolve_route(struct os_ep *ep, uint64_t timeout_ns)
{
	return rpk_status(rdma_resolve_route(to_conn(ep)->id, to_ms(timeout_ns)));
}

rp_status rpk_ep_connect(struct os_ep *ep, const struct os_hello *hello)
{
	struct rpk_conn *conn = to_conn(ep);

	if (ep->service_id)
		return rpk_service_shake_hands(conn, hello);
	if (conn->device->adapter->quirks.connect_blocks)
		return rpk_siw_connect(conn, hello);
	return rpk_shake_hands(conn, hello);
}

rp_status rpk_ep_accept(struct os_ep *ep, const struct os_hello *hello)
{
	rp_status status;

	if (ep->service_id)
		return rpk_service_shake_hands(to_conn(ep), hello);
	status = rpk_shake_hands(to_conn(ep), hello);
	/* Nothing answers a SIDR reply. */
	if (!status && ep->is_datagram)
		core_ep_established(ep, NULL);
	return status;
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

	rpk_conn_reject(conn, hello);
	rpk_conn_destroy_ids(conn);
	rpk_conn_put(conn);
}
