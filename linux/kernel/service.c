// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Connections to an InfiniBand service id. rdma_cm knows only the ids that stand for IP ports, so
 * ib_cm does these handshakes. The active side still has rdma_cm find its device and path.
 *
 * ib_cm listens on one device. A listener therefore has a binding on each, and a client of our own
 * makes and ends those as devices come and go. Lock order: services_lock, then ib_cm's handlers.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/random.h>

#include "glue.h"

/* 4 s for each of 16 tries, which outlasts the 30 s that a listener has to answer. */
#define RESPONSE_TIMEOUT 20
#define MAX_CM_RETRIES 15

/* One of `devices` has only `ib`, and one of `listeners` only `listener`. */
struct binding {
	struct list_head node;
	struct ib_device *ib;
	struct rpk_conn *listener;
	struct ib_cm_id *cm;
};

static DEFINE_MUTEX(services_lock);
static LIST_HEAD(devices);
static LIST_HEAD(listeners);
static LIST_HEAD(bindings);

static u32 random_psn(void)
{
	return get_random_u32() & 0xffffff;
}

/* `cm` is new, and still has its listener's context. An error makes ib_cm reject and free it. */
static int on_request(struct ib_cm_id *cm, const struct ib_cm_event *native)
{
	const struct ib_cm_req_event_param *req = &native->param.req_rcvd;
	const struct rpl_cm_event event = {
		.type = RPL_CM_CONNECT_REQUEST,
		.private_data = native->private_data,
		.private_data_bytes = IB_CM_REQ_PRIVATE_DATA_SIZE,
		.responder_resources = req->responder_resources,
		.initiator_depth = req->initiator_depth,
	};
	struct rpk_conn *listener = cm->context, *conn;

	if (req->qp_type != IB_QPT_RC)
		return -EOPNOTSUPP;
	conn = rpk_conn_alloc();
	if (!conn)
		return -ENOMEM;
	conn->service.id = listener->service.id;
	conn->service.cm = cm;
	conn->service.psn = random_psn();
	conn->service.port = req->port;
	conn->request.device_id = rpk_adapter_id(cm->device);
	rpl_cm_read_hello(&event, &conn->request.hello);
	rpk_add_path(&conn->request.paths, req->primary_path);
	if (req->alternate_path)
		rpk_add_path(&conn->request.paths, req->alternate_path);
	if (rpk_offer_request(listener, conn, &cm->context))
		return 0;
	rpk_conn_put(conn);
	return -ECONNREFUSED;
}

/* As rdma_cm would have put it. False if it needs no answer. */
static bool translate(const struct ib_cm_event *native, struct rpl_cm_event *event)
{
	switch (native->event) {
	case IB_CM_REP_RECEIVED:
		event->type = RPL_CM_CONNECT_RESPONSE;
		event->private_data_bytes = IB_CM_REP_PRIVATE_DATA_SIZE;
		event->responder_resources = native->param.rep_rcvd.responder_resources;
		event->initiator_depth = native->param.rep_rcvd.initiator_depth;
		return true;
	case IB_CM_REJ_RECEIVED:
		event->type = RPL_CM_REJECTED;
		event->private_data_bytes = IB_CM_REJ_PRIVATE_DATA_SIZE;
		event->status = native->param.rej_rcvd.reason;
		return true;
	case IB_CM_RTU_RECEIVED:
	case IB_CM_USER_ESTABLISHED:
		event->type = RPL_CM_ESTABLISHED;
		return true;
	case IB_CM_DREQ_RECEIVED:
		event->type = RPL_CM_DISCONNECTED;
		return true;
	case IB_CM_REQ_ERROR:
	case IB_CM_REP_ERROR:
		event->type = RPL_CM_UNREACHABLE;
		event->status = -ETIMEDOUT;
		return true;
	default:
		return false;
	}
}

static int on_event(struct ib_cm_id *cm, const struct ib_cm_event *native)
{
	struct rpk_conn *conn = cm->context;
	struct rpl_cm_event event = { .private_data = native->private_data,
				      .is_passive = conn->passive };

	if (native->event == IB_CM_REQ_RECEIVED)
		return on_request(cm, native);
	if (native->event == IB_CM_SIDR_REQ_RECEIVED) /* also a new id */
		return -EOPNOTSUPP;
	if (!translate(native, &event))
		return 0;
	rpk_lock_handler(conn);
	if (event.type == RPL_CM_CONNECT_RESPONSE)
		event.status = rpk_start_qp(conn, NULL) ?: ib_send_cm_rtu(cm, NULL, 0);
	if (conn->handshake == RPL_HANDSHAKE_PENDING)
		WRITE_ONCE(conn->handshake, RPL_HANDSHAKE_OVER);
	spin_lock_irq(&conn->lock);
	rpk_report_event(conn, &event);
	spin_unlock_irq(&conn->lock);
	rpk_unlock_handler(conn);
	return 0;
}

static int send_request(struct rpk_conn *conn, const struct rdma_conn_param *param)
{
	struct rdma_route *route = &conn->id->route;
	struct ib_cm_req_param req = {
		.primary_path = &route->path_rec[0],
		.alternate_path = route->num_pri_alt_paths > 1 ? &route->path_rec[1] : NULL,
		.ppath_sgid_attr = route->addr.dev_addr.sgid_attr,
		.service_id = cpu_to_be64(conn->service.id),
		.qp_num = param->qp_num,
		.qp_type = IB_QPT_RC,
		.starting_psn = random_psn(),
		.private_data = param->private_data,
		.private_data_len = param->private_data_len,
		.responder_resources = param->responder_resources,
		.initiator_depth = param->initiator_depth,
		.remote_cm_response_timeout = RESPONSE_TIMEOUT,
		.local_cm_response_timeout = RESPONSE_TIMEOUT,
		.max_cm_retries = MAX_CM_RETRIES,
		.retry_count = param->retry_count,
		.rnr_retry_count = param->rnr_retry_count,
		.srq = param->srq,
	};
	struct ib_cm_id *cm = ib_create_cm_id(conn->id->device, on_event, conn);

	if (IS_ERR(cm))
		return PTR_ERR(cm);
	conn->service.cm = cm;
	conn->service.psn = req.starting_psn;
	return ib_send_cm_req(cm, &req);
}

static int send_reply(struct rpk_conn *conn, const struct rdma_conn_param *param)
{
	struct ib_cm_rep_param rep = {
		.qp_num = param->qp_num,
		.starting_psn = conn->service.psn,
		.private_data = param->private_data,
		.private_data_len = param->private_data_len,
		.responder_resources = param->responder_resources,
		.initiator_depth = param->initiator_depth,
		.rnr_retry_count = param->rnr_retry_count,
		.srq = param->srq,
	};

	return rpk_start_qp(conn, param) ?: ib_send_cm_rep(conn->service.cm, &rep);
}

rp_status rpk_service_shake_hands(struct rpk_conn *conn, const struct os_hello *hello)
{
	const struct rdma_conn_param param = rpk_handshake_param(conn, hello);
	int err;

	rpk_lock_handler(conn);
	err = conn->passive ? send_reply(conn, &param) : send_request(conn, &param);
	if (!err)
		WRITE_ONCE(conn->handshake, RPL_HANDSHAKE_PENDING);
	rpk_unlock_handler(conn);
	/* The core checked the arguments, so the id has left the state for this call. */
	return err == -EINVAL ? RP_E_CONNECTION_LOST : rpk_status(err);
}

/* These three need services_lock. */
static struct binding *add_to(struct list_head *list, struct ib_device *ib,
			      struct rpk_conn *listener)
{
	struct binding *binding = kzalloc(sizeof(*binding), GFP_KERNEL);

	if (!binding)
		return NULL;
	binding->ib = ib;
	binding->listener = listener;
	list_add_tail(&binding->node, list);
	return binding;
}

/* Those that name either. */
static void remove_from(struct list_head *list, const void *ib_or_listener)
{
	struct binding *binding, *next;

	list_for_each_entry_safe(binding, next, list, node) {
		if (binding->ib != ib_or_listener && binding->listener != ib_or_listener)
			continue;
		if (binding->cm)
			ib_destroy_cm_id(binding->cm);
		list_del(&binding->node);
		kfree(binding);
	}
}

static int bind_device(struct rpk_conn *listener, struct ib_device *ib)
{
	struct binding *binding = add_to(&bindings, ib, listener);
	struct ib_cm_id *cm = binding ? ib_create_cm_id(ib, on_event, listener) : ERR_PTR(-ENOMEM);
	int err;

	if (IS_ERR(cm))
		return PTR_ERR(cm);
	binding->cm = cm;
	err = ib_cm_listen(cm, cpu_to_be64(listener->service.id));
	return err == -EBUSY ? -EADDRINUSE : err;
}

void rpk_service_unlisten(struct rpk_conn *listener)
{
	mutex_lock(&services_lock);
	remove_from(&bindings, listener);
	remove_from(&listeners, listener);
	mutex_unlock(&services_lock);
}

rp_status rpk_service_listen(struct os_ep *ep)
{
	struct rpk_conn *listener = to_conn(ep);
	struct binding *each;
	int err = 0;

	/* It would take requests that are meant for any namespace. */
	if (!net_eq(rpk_loop_net(ep->instance->loop), &init_net))
		return rp_loop_note(ep->instance->loop, RP_E_PERMISSION,
				    "service ids belong to the first network namespace");
	mutex_lock(&services_lock);
	list_for_each_entry(each, &listeners, node)
		if (each->listener->service.id == listener->service.id)
			err = -EADDRINUSE;
	if (!err && !add_to(&listeners, NULL, listener))
		err = -ENOMEM;
	list_for_each_entry(each, &devices, node)
		err = err ?: bind_device(listener, each->ib);
	mutex_unlock(&services_lock);
	if (err)
		rpk_service_unlisten(listener);
	return rpk_status(err);
}

static int on_device_added(struct ib_device *ib)
{
	struct binding *each;
	int err;

	if (!rdma_cap_ib_cm(ib, rdma_start_port(ib)))
		return -EOPNOTSUPP;
	mutex_lock(&services_lock);
	err = add_to(&devices, ib, NULL) ? 0 : -ENOMEM;
	list_for_each_entry(each, &listeners, node)
		if (err || bind_device(each->listener, ib))
			pr_warn("cannot listen for service id %#llx on %s\n",
				each->listener->service.id, ib->name);
	mutex_unlock(&services_lock);
	return err;
}

static void on_device_removed(struct ib_device *ib, void *data)
{
	mutex_lock(&services_lock);
	remove_from(&bindings, ib);
	remove_from(&devices, ib);
	mutex_unlock(&services_lock);
}

struct ib_client rpk_service_client = {
	.name = KBUILD_MODNAME "_services",
	.add = on_device_added,
	.remove = on_device_removed,
};
