// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The provider on ib_core and rdma_cm: its table, the devices, and their queues.
 *
 * Context: native handlers only pass the event up to the core, which wakes the loop.
 * Device removal: ib_core removes its clients in reverse order, so we hear before rdma_cm does. We
 * stop offering the device, tell each loop that has it open, and wait until they have closed it.
 * rdma_cm then reports the removal to the ids that remain, which the core ends in the usual way.
 * A request that no endpoint has adopted fails to open its device, and is rejected.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/wait.h>
#include <rdma/ib_cm.h>

#include "provider.h"

/* rdma_cm puts its own header in front of the private data of an InfiniBand request. */
#define CMA_HEADER_BYTES 36
/* MPA carries 512, but siw counts them in a u8, together with 4 bytes of Read depths. */
#define IWARP_PRIVATE_BYTES (U8_MAX - 4)
#define MAX_REGION_PAGES (RP_MAX_BUFFER_BYTES / PAGE_SIZE + 1)

struct workqueue_struct *rpk_reap_wq;

static DEFINE_MUTEX(adapters_lock); /* for `adapters`, `last_id` and each `opened` */
static LIST_HEAD(adapters);
static u64 last_id;
static DECLARE_WAIT_QUEUE_HEAD(device_closed);
static struct ib_client client;

rp_status rpk_status(int err)
{
	switch (err) {
	case 0:
		return RP_OK;
	case -EINVAL:
		return RP_E_INVALID;
	case -EOPNOTSUPP:
	case -ENOTSUPP:
	case -EAFNOSUPPORT:
		return RP_E_UNSUPPORTED;
	case -ENOMEM:
		return RP_E_NO_MEMORY;
	case -ENOSPC:
	case -EBUSY:
	case -EAGAIN:
		return RP_E_NO_RESOURCES;
	case -EPERM:
	case -EACCES:
		return RP_E_PERMISSION;
	case -EMSGSIZE:
		return RP_E_TOO_BIG;
	case -ETIMEDOUT:
		return RP_E_TIMEOUT;
	case -EADDRINUSE:
		return RP_E_ADDRESS_IN_USE;
	case -EADDRNOTAVAIL:
		return RP_E_ADDRESS_NOT_LOCAL;
	case -ENODEV:
		return RP_E_NO_DEVICE;
	case -ENETDOWN:
	case -ENETUNREACH:
	case -EHOSTUNREACH:
	case -ENODATA:
	case -ENXIO:
		return RP_E_UNREACHABLE;
	case -ECONNREFUSED:
		return RP_E_REFUSED;
	case -ECONNRESET:
	case -ECONNABORTED:
	case -ENOTCONN:
	case -EPIPE:
		return RP_E_CONNECTION_LOST;
	case -EPROTO:
		return RP_E_PROTOCOL;
	default:
		return RP_E_DEVICE_FAULT;
	}
}

/* Any thread. The status for `err`, with what the device would not make as its cause. */
rp_status rpk_refused(const struct os_device *device, int err, const char *what)
{
	char cause[160];

	snprintf(cause, sizeof(cause), "%s would not make %s (error %d); see `rdma resource`",
		 device->info.name, what, err);
	return rp_loop_note(device->instance->loop, rpk_status(err), cause);
}

static void describe_transport(const struct ib_device *ib, struct rp_device_info *info)
{
	u32 port = rdma_start_port(ib);

	if (rdma_protocol_iwarp(ib, port)) {
		info->transport = RP_TRANSPORT_IWARP;
		info->max_connect_data = IWARP_PRIVATE_BYTES;
		info->max_accept_data = IWARP_PRIVATE_BYTES;
		info->max_reject_data = IWARP_PRIVATE_BYTES;
		return;
	}
	info->transport = rdma_protocol_ib(ib, port) ? RP_TRANSPORT_INFINIBAND : RP_TRANSPORT_ROCE;
	info->capabilities |= RP_CAN_IMMEDIATE | RP_CAN_RNR_RETRY | RP_CAN_PASSIVE_FIRST;
	info->max_connect_data = IB_CM_REQ_PRIVATE_DATA_SIZE - CMA_HEADER_BYTES;
	info->max_accept_data = IB_CM_REP_PRIVATE_DATA_SIZE;
	info->max_reject_data = IB_CM_REJ_PRIVATE_DATA_SIZE;
}

/* The size of a datagram follows the port's MTU, and so is looked up again for each loop. */
static void describe_datagrams(const struct rpk_adapter *adapter, struct rp_device_info *info)
{
	struct ib_device *ib = adapter->ib;
	struct ib_port_attr port;

	if (info->transport == RP_TRANSPORT_IWARP || adapter->quirks.no_datagrams ||
	    ib_query_port(ib, rdma_start_port(ib), &port) ||
	    ib_mtu_enum_to_int(port.active_mtu) < 0)
		return;
	info->capabilities |= RP_CAN_DATAGRAM;
	if (ib->attrs.max_mcast_grp && ib->ops.attach_mcast)
		info->capabilities |= RP_CAN_MULTICAST;
	info->max_datagram_bytes = ib_mtu_enum_to_int(port.active_mtu);
	info->max_datagram_connect_data = IB_CM_SIDR_REQ_PRIVATE_DATA_SIZE - CMA_HEADER_BYTES;
	info->max_datagram_answer_data = IB_CM_SIDR_REP_PRIVATE_DATA_SIZE;
}

static void describe(struct rpk_adapter *adapter)
{
	const struct ib_device_attr *attrs = &adapter->ib->attrs;
	struct rp_device_info *info = &adapter->info;

	adapter->region_pages = min_t(u32, attrs->max_fast_reg_page_list_len, MAX_REGION_PAGES);
	info->capabilities = RP_CAN_SEND_INVALIDATE | RP_CAN_BE_INVALIDATED | RP_CAN_ZERO_BASE;
	info->max_segments = min3(attrs->max_send_sge, attrs->max_recv_sge, (int)RP_MAX_SEGMENTS);
	/* One completion queue serves both of a connection's queues. */
	info->max_queue_depth = min_not_zero((u32)min(attrs->max_qp_wr, attrs->max_cqe / 2),
					     adapter->quirks.max_queue_depth);
	if (attrs->max_srq && attrs->max_srq_sge >= info->max_segments &&
	    !adapter->quirks.no_shared_receives) {
		info->capabilities |= RP_CAN_SHARE_RECEIVES;
		info->max_queue_depth = min_t(u32, info->max_queue_depth, attrs->max_srq_wr);
	}
	info->max_inline_bytes = adapter->quirks.inline_bytes;
	/* A segment that starts inside a page takes one more. */
	info->max_rdma_bytes = (adapter->region_pages - 1) * PAGE_SIZE;
	info->max_responder_resources = min_t(u32, attrs->max_qp_rd_atom, U8_MAX);
	info->max_initiator_depth = min_t(u32, attrs->max_qp_init_rd_atom, U8_MAX);
	describe_transport(adapter->ib, info);
	describe_datagrams(adapter, info);
}

static void copy_info(const struct rpk_adapter *adapter, struct rp_device_info *to)
{
	struct rp_device_info info = adapter->info;

	info.size = to->size;
	memcpy(info.provider, to->provider, sizeof(info.provider));
	/* Read each time, since a device can be renamed. */
	strscpy(info.name, adapter->ib->name, sizeof(info.name));
	*to = info;
}

static int adapter_add(struct ib_device *ib)
{
	struct rpk_adapter *adapter;

	if (!(ib->attrs.device_cap_flags & IB_DEVICE_MEM_MGT_EXTENSIONS) ||
	    ib->attrs.max_fast_reg_page_list_len < 2) {
		pr_info("not using %s, which has no fast registration\n", ib->name);
		return -EOPNOTSUPP;
	}
	adapter = kzalloc(sizeof(*adapter), GFP_KERNEL);
	if (!adapter)
		return -ENOMEM;
	adapter->ib = ib;
	adapter->quirks = rpk_quirks_of(ib);
	INIT_LIST_HEAD(&adapter->opened);
	describe(adapter);
	ib_set_client_data(ib, &client, adapter);

	mutex_lock(&adapters_lock);
	adapter->id = ++last_id;
	list_add_tail(&adapter->node, &adapters);
	mutex_unlock(&adapters_lock);
	return 0;
}

static void adapter_remove(struct ib_device *ib, void *data)
{
	struct rpk_adapter *adapter = data;
	struct rpk_device *device;

	mutex_lock(&adapters_lock);
	list_del(&adapter->node);
	list_for_each_entry(device, &adapter->opened, node)
		core_device_removed(device->base);
	wait_event_cmd(device_closed, list_empty(&adapter->opened), mutex_unlock(&adapters_lock),
		       mutex_lock(&adapters_lock));
	mutex_unlock(&adapters_lock);
	kfree(adapter);
}

static struct ib_client client = {
	.name = KBUILD_MODNAME,
	.add = adapter_add,
	.remove = adapter_remove,
};

/* 0 for a device that we do not use, or that is being removed. */
u64 rpk_adapter_id(const struct ib_device *ib)
{
	struct rpk_adapter *adapter;
	u64 id = 0;

	mutex_lock(&adapters_lock);
	list_for_each_entry(adapter, &adapters, node)
		if (adapter->ib == ib)
			id = adapter->id;
	mutex_unlock(&adapters_lock);
	return id;
}

static rp_status device_list(struct os_instance *instance, uint32_t index,
			     struct rp_device_info *info)
{
	rp_status status = RP_E_NO_DEVICE;
	struct rpk_adapter *adapter;

	mutex_lock(&adapters_lock);
	list_for_each_entry(adapter, &adapters, node) {
		if (index-- == 0) {
			copy_info(adapter, info);
			status = RP_OK;
			break;
		}
	}
	mutex_unlock(&adapters_lock);
	return status;
}

/* Keeps the adapter from going until detach_from_adapter(). */
static bool attach_to_adapter(struct rpk_device *device)
{
	struct rpk_adapter *adapter;

	mutex_lock(&adapters_lock);
	list_for_each_entry(adapter, &adapters, node) {
		if (adapter->id == device->base->id) {
			device->adapter = adapter;
			list_add_tail(&device->node, &adapter->opened);
		}
	}
	mutex_unlock(&adapters_lock);
	return device->adapter;
}

static void detach_from_adapter(struct rpk_device *device)
{
	mutex_lock(&adapters_lock);
	list_del(&device->node);
	device->adapter = NULL;
	mutex_unlock(&adapters_lock);
	wake_up_all(&device_closed);
}

static rp_status device_open(struct os_device *base)
{
	struct rpk_device *device = to_device(base);
	struct rpk_adapter *adapter;
	int err = -ENOMEM;

	device->base = base;
	xa_init(&device->sharing_qps);
	mutex_init(&device->orphan_lock);
	INIT_LIST_HEAD(&device->orphans);
	if (!attach_to_adapter(device))
		return RP_E_DEVICE_REMOVED;
	adapter = device->adapter;

	device->region_sg = rpk_alloc(adapter->region_pages * sizeof(*device->region_sg));
	if (!device->region_sg)
		goto detach;
	sg_init_table(device->region_sg, adapter->region_pages);
	device->pd = ib_alloc_pd(adapter->ib, 0);
	err = PTR_ERR_OR_ZERO(device->pd);
	if (err)
		goto free_sg;

	copy_info(adapter, &base->info);
	describe_datagrams(adapter, &base->info);
	base->max_cq_entries = adapter->ib->attrs.max_cqe;
	base->overlooks_first_message = adapter->quirks.overlooks_first_message;
	base->keeps_unsignalled_memory = adapter->quirks.keeps_unsignalled_memory;
	return RP_OK;

free_sg:
	rpk_free(device->region_sg);
detach:
	detach_from_adapter(device);
	return rpk_status(err);
}

static void device_close(struct os_device *base)
{
	struct rpk_device *device = to_device(base);

	rpk_wait_for_orphans(device);
	ib_dealloc_pd(device->pd);
	rpk_free(device->region_sg);
	xa_destroy(&device->sharing_qps);
	mutex_destroy(&device->orphan_lock);
	detach_from_adapter(device);
}

static void cq_ready(struct ib_cq *cq, void *context)
{
	core_cq_ready(context);
}

/* The core reserves entries, so a queue cannot overflow. Its QPs report the consequences. */
static void cq_event(struct ib_event *event, void *context)
{
	pr_err_ratelimited("%s: completion queue: %s\n", event->device->name,
			   ib_event_msg(event->event));
}

/* Not ib_alloc_cq(), whose own poller would run completions off the loop. */
static rp_status cq_create(struct os_cq *base)
{
	static atomic_t next_vector;
	u32 vector = base->device->instance->completion_vector ?: atomic_inc_return(&next_vector);
	struct ib_device *ib = to_device(base->device)->adapter->ib;
	struct ib_cq_init_attr attr = {
		.cqe = base->entries,
		.comp_vector = (vector - 1) % max(ib->num_comp_vectors, 1),
	};
	struct ib_cq *cq = ib_create_cq(ib, cq_ready, cq_event, base, &attr);

	if (IS_ERR(cq))
		return rpk_refused(base->device, PTR_ERR(cq), "a completion queue");
	*(struct ib_cq **)base->state = cq;
	return RP_OK;
}

static void cq_destroy(struct os_cq *cq)
{
	rpk_wait_for_orphans(to_device(cq->device));
	ib_destroy_cq(to_cq(cq));
}

static void cq_arm(struct os_cq *cq)
{
	ib_req_notify_cq(to_cq(cq), IB_CQ_NEXT_COMP);
}

static rp_status srq_create(struct os_srq *base)
{
	struct ib_srq_init_attr init = {
		.srq_type = IB_SRQT_BASIC,
		.attr = { .max_wr = base->depth, .max_sge = base->device->info.max_segments },
	};
	struct ib_srq *srq = ib_create_srq(to_device(base->device)->pd, &init);

	if (IS_ERR(srq))
		return rpk_refused(base->device, PTR_ERR(srq), "a shared receive queue");
	*(struct ib_srq **)base->state = srq;
	return RP_OK;
}

static void srq_destroy(struct os_srq *srq)
{
	rpk_wait_for_orphans(to_device(srq->device));
	ib_destroy_srq(to_srq(srq));
}

const struct os_provider rpk_provider = {
	.name = "ib_core",
	.flags = OS_PROVIDER_SIGNALS_SELECTIVELY,
	.device_bytes = sizeof(struct rpk_device),
	.cq_bytes = sizeof(struct ib_cq *),
	.srq_bytes = sizeof(struct ib_srq *),
	.mem_bytes = sizeof(struct rpk_mem),
	.ep_bytes = sizeof(struct rpk_conn *),
	.region_bytes = sizeof(struct rpk_region),
	.address_handle_bytes = sizeof(struct rpk_address_handle),
	.membership_bytes = sizeof(struct rpk_membership),

	.device_list = device_list,
	.device_open = device_open,
	.device_close = device_close,
	.cq_create = cq_create,
	.cq_destroy = cq_destroy,
	.cq_poll = rpk_cq_poll,
	.cq_arm = cq_arm,
	.srq_create = srq_create,
	.srq_destroy = srq_destroy,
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
	.ep_stop = rpk_ep_stop,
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

int rpk_provider_init(void)
{
	int err;

	rpk_reap_wq = alloc_workqueue("rdmaport_reap", WQ_UNBOUND, 0);
	if (!rpk_reap_wq)
		return -ENOMEM;
	err = ib_register_client(&client);
	if (err)
		destroy_workqueue(rpk_reap_wq);
	return err;
}

void rpk_provider_exit(void)
{
	ib_unregister_client(&client);
	destroy_workqueue(rpk_reap_wq);
}
