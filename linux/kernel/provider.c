// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The provider "ib_core": os/provider.h on ib_core and rdma_cm.
 *
 * It translates, and keeps no queue or timeout of its own. A request becomes one work request
 * (post.c) on memory that was mapped beforehand (memory.c). An exposure is a fast registration, and
 * revoking it a local invalidation. A connection is an rdma_cm_id with its QP: cm.c and handshake.c
 * ask, events.c hears the answers, and qp.c makes and ends the QP. What a process sees just the
 * same, such as the meaning of an event or a driver's quirk, is in linux/common.
 *
 * Who runs it: the loop posts and polls; the loop's worker makes the calls that sleep; rdma_cm's
 * and the drivers' handlers only pass an event up to the core, which wakes the loop.
 * Who owns what: the core owns each os_* object, with our state in its tail. What can outlast that
 * is allocated here and counted: a connection (conn.c) and its completion queue (queues.c).
 * Lock order: an id's handler lock, the device list, a connection's lock, the core's upcalls.
 */
#include "glue.h"

/* linux/common has these numbers by heart. */
static_assert((int)RPL_CM_TIMEWAIT_EXIT == RDMA_CM_EVENT_TIMEWAIT_EXIT && RDMA_DRIVER_ERDMA == 19 &&
	      IB_WC_RESP_TIMEOUT_ERR == 20 && IB_WR_SEND_WITH_INV == 9 &&
	      IB_EVENT_QP_ACCESS_ERR == 3);

/* A loop that has been destroyed leaves nothing behind. */
static void instance_close(struct os_instance *instance)
{
	rpk_wait_for_orphans(instance->state);
}

static void ep_stop(struct os_ep *ep)
{
	if (ep->service_id && !ep->device && to_conn(ep))
		rpk_service_unlisten(to_conn(ep));
	rpk_ep_stop(ep);
}

int rpk_provider_init(void)
{
	int err = rpk_adapters_init();

	if (err)
		return err;
	err = ib_register_client(&rpk_service_client);
	if (err)
		rpk_adapters_exit();
	return err;
}

void rpk_provider_exit(void)
{
	ib_unregister_client(&rpk_service_client);
	rpk_adapters_exit();
}

const struct os_provider rpk_provider = {
	.name = "ib_core",
	.flags = OS_PROVIDER_SIGNALS_SELECTIVELY | OS_PROVIDER_SERVICE_IDS,
	.instance_bytes = sizeof(atomic_t), /* its orphans */
	.device_bytes = sizeof(struct rpk_device),
	.cq_bytes = sizeof(struct rpk_cq *),
	.srq_bytes = sizeof(struct rpk_srq),
	.mem_bytes = sizeof(struct rpk_mem),
	.ep_bytes = sizeof(struct rpk_conn *),
	.region_bytes = sizeof(struct rpk_region),
	.address_handle_bytes = sizeof(struct rpk_address_handle),
	.membership_bytes = sizeof(struct rpk_membership),

	.close = instance_close,
	.device_list = rpk_device_list,
	.watch_start = rpk_watch_start,
	.watch_stop = rpk_watch_stop,
	.device_open = rpk_device_open,
	.device_close = rpk_device_close,
	.cq_create = rpk_cq_create,
	.cq_destroy = rpk_cq_destroy,
	.cq_poll = rpk_cq_poll,
	.cq_arm = rpk_cq_arm,
	.srq_create = rpk_srq_create,
	.srq_destroy = rpk_srq_destroy,
	.srq_post = rpk_srq_post,
	.mem_map = rpk_mem_map,
	.mem_unmap = rpk_mem_unmap,
	.mem_sync = rpk_mem_sync,
	.ep_bind = rpk_ep_bind,
	.ep_listen = rpk_ep_listen,
	.ep_resolve_addr = rpk_ep_resolve_addr,
	.ep_resolve_route = rpk_ep_resolve_route,
	.ep_adopt = rpk_ep_adopt,
	.request_reject = rpk_request_reject,
	.qp_create = rpk_qp_create,
	.ep_connect = rpk_ep_connect,
	.ep_accept = rpk_ep_accept,
	.ep_stop = ep_stop,
	.ep_close = rpk_ep_close,
	.region_create = rpk_region_create,
	.region_destroy = rpk_region_destroy,
	.wants_region = rpk_wants_region,
	.post_receive = rpk_post_receive,
	.post_send = rpk_post_send,
	.address_handle_create = rpk_address_handle_create,
	.address_handle_destroy = rpk_address_handle_destroy,
	.group_join = rpk_group_join,
	.group_leave = rpk_group_leave,
};
