// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Devices: our ib_client, what each device offers, and each loop's use of one.
 *
 * ib_core removes its clients in reverse order, so we hear of a removal before rdma_cm does. We
 * stop offering the device, tell each loop that has it open, and wait until they have closed it.
 * rdma_cm then reports the removal to the ids that remain, which the core ends in the usual way.
 * A request that no endpoint has adopted fails to open its device, and is rejected.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <rdma/ib_cache.h>

#include "glue.h"

#define MAX_REGION_PAGES (RP_MAX_BUFFER_BYTES / PAGE_SIZE + 1)

struct workqueue_struct *rpk_reap_wq;

static DEFINE_MUTEX(adapters_lock); /* for the lists, `last_id` and each `opened` */
static LIST_HEAD(adapters);
static LIST_HEAD(watches); /* of os_device_watch.state */
static u64 last_id;
static DECLARE_WAIT_QUEUE_HEAD(device_closed);
static struct ib_client client;

/* Any thread. The status for `err`, with what the device would not make as its cause. */
rp_status rpk_refused(const struct os_device *device, int err, const char *what)
{
	char cause[160];

	snprintf(cause, sizeof(cause), "%s would not make %s (error %d); see `rdma resource`",
		 device->info.name, what, err);
	return rp_loop_note(device->instance->loop, rpk_status(err), cause);
}

/* The size of a datagram follows the port's MTU, and so is looked up again for each loop. */
static void describe_datagrams(const struct rpk_adapter *adapter, struct rp_device_info *info)
{
	struct ib_device *ib = adapter->ib;
	struct ib_port_attr port;

	if (info->transport == RP_TRANSPORT_IWARP || adapter->quirks.kernel_no_datagrams ||
	    ib_query_port(ib, rdma_start_port(ib), &port) ||
	    ib_mtu_enum_to_int(port.active_mtu) < 0)
		return;
	info->capabilities |= RP_CAN_DATAGRAM;
	if (ib->attrs.max_mcast_grp && ib->ops.attach_mcast)
		info->capabilities |= RP_CAN_MULTICAST;
	info->max_datagram_bytes = ib_mtu_enum_to_int(port.active_mtu);
}

static enum rp_transport transport_of(const struct ib_device *ib)
{
	if (rdma_protocol_iwarp(ib, rdma_start_port(ib)))
		return RP_TRANSPORT_IWARP;
	return rdma_protocol_ib(ib, rdma_start_port(ib)) ? RP_TRANSPORT_INFINIBAND
							 : RP_TRANSPORT_ROCE;
}

static void describe(struct rpk_adapter *adapter)
{
	const struct ib_device_attr *attrs = &adapter->ib->attrs;
	struct rp_device_info *info = &adapter->info;

	adapter->region_pages = min_t(u32, attrs->max_fast_reg_page_list_len, MAX_REGION_PAGES);
	info->capabilities = RP_CAN_SEND_INVALIDATE | RP_CAN_BE_INVALIDATED | RP_CAN_ZERO_BASE |
			     RP_CAN_EXPOSE_WITH_SEND | RP_CAN_PAGE_LISTS;
	info->max_segments = min3(attrs->max_send_sge, attrs->max_recv_sge, (int)RP_MAX_SEGMENTS);
	/* One completion queue serves both of a connection's queues. */
	info->max_queue_depth = min_not_zero((u32)min(attrs->max_qp_wr, attrs->max_cqe / 2),
					     adapter->quirks.kernel_max_queue_depth);
	if (attrs->max_srq && attrs->max_srq_sge >= info->max_segments &&
	    !adapter->quirks.kernel_no_srq) {
		info->capabilities |= RP_CAN_SHARE_RECEIVES;
		info->max_queue_depth = min_t(u32, info->max_queue_depth, attrs->max_srq_wr);
	}
	info->max_inline_bytes = adapter->quirks.kernel_inline_bytes;
	/* A segment that starts inside a page takes one more. */
	info->max_rdma_bytes = (adapter->region_pages - 1) * PAGE_SIZE;
	info->max_responder_resources = min_t(u32, attrs->max_qp_rd_atom, U8_MAX);
	info->max_initiator_depth = min_t(u32, attrs->max_qp_init_rd_atom, U8_MAX);
	rpl_describe_transport(transport_of(adapter->ib), attrs->atomic_cap != IB_ATOMIC_NONE,
			       info);
	describe_datagrams(adapter, info);
	if (info->transport != RP_TRANSPORT_IWARP)
		info->capabilities |= RP_CAN_SERVICE_ID;
}

static void copy_info(const struct rpk_adapter *adapter, struct rp_device_info *to)
{
	enum ib_port_state state;
	u32 i;

	*to = adapter->info;
	strscpy(to->name, adapter->ib->name, sizeof(to->name)); /* a device can be renamed */
	to->serial = adapter->id;
	to->ports = min(adapter->ib->phys_port_cnt, 32U);
	for (i = 0; i < to->ports; i++)
		if (!ib_get_cached_port_state(adapter->ib, rdma_start_port(adapter->ib) + i,
					      &state) &&
		    state == IB_PORT_ACTIVE)
			to->active_ports |= BIT(i);
}

void rpk_watch_start(struct os_device_watch *watch)
{
	mutex_lock(&adapters_lock);
	list_add((struct list_head *)watch->state, &watches);
	mutex_unlock(&adapters_lock);
}

void rpk_watch_stop(struct os_device_watch *watch)
{
	mutex_lock(&adapters_lock);
	list_del((struct list_head *)watch->state);
	mutex_unlock(&adapters_lock);
}

/* With adapters_lock held. */
static void tell_watches(void)
{
	struct list_head *node;

	list_for_each(node, &watches)
		core_devices_changed(container_of((void *)node, struct os_device_watch, state));
}

/* On ib_core's work queue, once its cache has the port's new state. */
static void on_device_event(struct ib_event_handler *handler, struct ib_event *event)
{
	mutex_lock(&adapters_lock);
	tell_watches();
	mutex_unlock(&adapters_lock);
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
	INIT_IB_EVENT_HANDLER(&adapter->events, ib, on_device_event);
	ib_register_event_handler(&adapter->events);

	mutex_lock(&adapters_lock);
	adapter->id = ++last_id;
	list_add_tail(&adapter->node, &adapters);
	tell_watches();
	mutex_unlock(&adapters_lock);
	return 0;
}

static void adapter_remove(struct ib_device *ib, void *data)
{
	struct rpk_adapter *adapter = data;
	struct rpk_device *device;

	ib_unregister_event_handler(&adapter->events);
	mutex_lock(&adapters_lock);
	list_del(&adapter->node);
	tell_watches();
	list_for_each_entry(device, &adapter->opened, node)
		core_device_removed(device->base);
	wait_event_cmd(device_closed, list_empty(&adapter->opened), mutex_unlock(&adapters_lock),
		       mutex_lock(&adapters_lock));
	mutex_unlock(&adapters_lock);
	flush_workqueue(rpk_reap_wq); /* orphans outlast their loop's use of the device */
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

/* siw makes its sockets in the namespace of the thread that calls it, and ours are in the first. */
static bool would_stray(const struct rpk_adapter *adapter, const struct net *net)
{
	return adapter->quirks.uses_host_tcp && !net_eq(net, &init_net);
}

/* Refuses a device that cannot keep to the loop's network namespace. NULL stands for them all. */
rp_status rpk_check_namespace(struct rp_loop *loop, const struct ib_device *ib)
{
	struct rpk_adapter *adapter;
	char cause[160] = "";

	mutex_lock(&adapters_lock);
	list_for_each_entry(adapter, &adapters, node)
		if ((!ib || adapter->ib == ib) && would_stray(adapter, rpk_loop_net(loop)))
			snprintf(cause, sizeof(cause),
				 "%s works only in the initial network namespace",
				 adapter->ib->name);
	mutex_unlock(&adapters_lock);
	return *cause ? rp_loop_note(loop, RP_E_UNSUPPORTED, cause) : RP_OK;
}

rp_status rpk_device_list(struct os_instance *instance, uint32_t index, struct rp_device_info *info)
{
	const struct net *net = rpk_loop_net(instance->loop);
	rp_status status = RP_E_NO_DEVICE;
	struct rpk_adapter *adapter;

	mutex_lock(&adapters_lock);
	list_for_each_entry(adapter, &adapters, node) {
		if (rdma_dev_access_netns(adapter->ib, net) && !would_stray(adapter, net) &&
		    index-- == 0) {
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

rp_status rpk_device_open(struct os_device *base)
{
	struct rpk_device *device = to_device(base);
	struct rpk_adapter *adapter;
	rp_status status;

	device->base = base;
	xa_init(&device->sharing_qps);
	if (!attach_to_adapter(device))
		return RP_E_DEVICE_REMOVED;
	adapter = device->adapter;
	status = rpk_check_namespace(base->instance->loop, adapter->ib);
	if (status)
		goto detach;

	status = RP_E_NO_MEMORY;
	device->region_sg = rpk_alloc(adapter->region_pages * sizeof(*device->region_sg));
	if (!device->region_sg)
		goto detach;
	sg_init_table(device->region_sg, adapter->region_pages);
	device->pd = ib_alloc_pd(adapter->ib, 0);
	status = rpk_status(PTR_ERR_OR_ZERO(device->pd));
	if (status)
		goto free_sg;

	copy_info(adapter, &base->info);
	describe_datagrams(adapter, &base->info);
	base->page_bytes = PAGE_SIZE;
	base->max_cq_entries = adapter->ib->attrs.max_cqe;
	base->overlooks_first_message = adapter->quirks.overlooks_first_message;
	base->keeps_unsignalled_memory = adapter->quirks.keeps_unsignalled_memory;
	return RP_OK;

free_sg:
	rpk_free(device->region_sg);
detach:
	detach_from_adapter(device);
	return status;
}

void rpk_device_close(struct os_device *base)
{
	struct rpk_device *device = to_device(base);

	ib_dealloc_pd(device->pd);
	rpk_free(device->region_sg);
	xa_destroy(&device->sharing_qps);
	detach_from_adapter(device);
}

int rpk_adapters_init(void)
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

void rpk_adapters_exit(void)
{
	ib_unregister_client(&client);
	destroy_workqueue(rpk_reap_wq);
}
