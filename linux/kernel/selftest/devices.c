// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Cases that look at devices themselves. */
#include <linux/inetdevice.h>
#include <rdma/ib_verbs.h>
#include <rdma/restrack.h>

#include "bench.h"
#include "rdmaport/os.h"

struct look {
	struct rig_end *end;
	struct rp_cm_info info;
};

static rp_status look_at_end(void *context)
{
	struct look *look = context;

	return rp_cm_query(look->end->id, &look->info);
}

/* What the driver says of the connection's QP. */
static bool query_qp(struct rig_end *end, struct ib_qp_attr *attr)
{
	struct look look = { .end = end, .info.size = sizeof(look.info) };
	struct rdma_restrack_entry *entry;
	struct ib_qp_init_attr init;
	struct net_device *netdev;
	struct ib_device *ib;
	int err = -ENODEV;

	if (rp_loop_call(end->rig->loop, look_at_end, &look))
		return false;
	netdev = ip_dev_find(&init_net, *(__be32 *)look.info.local.ip);
	ib = netdev ? ib_device_get_by_netdev(netdev, RDMA_DRIVER_UNKNOWN) : NULL;
	dev_put(netdev);
	if (!ib)
		return false;
	entry = rdma_restrack_get_byid(ib, RDMA_RESTRACK_QP, look.info.qp_number);
	if (!IS_ERR(entry)) {
		err = ib_query_qp(container_of(entry, struct ib_qp, res), attr,
				  IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_MIN_RNR_TIMER, &init);
		rdma_restrack_put(entry);
	}
	ib_device_put(ib);
	return !err;
}

static const char *timers(struct bench *bench)
{
	struct rig *rig = &bench->rig;
	struct ib_qp_attr attr;
	struct rig_pair *pair;

	/* rxe would go on for ever with 7. */
	EXPECT(query_qp(&bench->pair->active, &attr) && attr.retry_cnt == 6 && attr.timeout >= 18);
	EXPECT(query_qp(&bench->pair->passive, &attr) && attr.retry_cnt == 6);
	rig->connect.max_attempts = 3;
	rig->connect.ack_timeout_ns = RP_SECOND;
	rig->accept.ack_timeout_ns = 2 * RP_SECOND;
	rig->accept.rnr_pause_ns = 100 * RP_MILLISECOND;
	pair = rig_connect(rig, true);
	EXPECT(pair && query_qp(&pair->active, &attr));
	EXPECT(attr.retry_cnt == 2 && attr.timeout == 18 &&
	       attr.min_rnr_timer == IB_RNR_TIMER_000_64);
	EXPECT(query_qp(&pair->passive, &attr));
	EXPECT(attr.retry_cnt == 2 && attr.timeout == 19 &&
	       attr.min_rnr_timer == IB_RNR_TIMER_122_88);
	return NULL;
}

struct watcher {
	struct rig *rig;
	struct rp_device_watch *watch;
	bool has_seen_removal;
};

static void log_event(void *context, const struct rp_device_event *event)
{
	static const char *const words[] = { "", "added", "removed", "up", "down" };
	struct watcher *watcher = context;

	rp_logf(RP_LOG_INFO, "watch: %s %s", event->device->name, words[event->type]);
	WRITE_ONCE(watcher->has_seen_removal, event->type == RP_DEVICE_REMOVED);
	wake_up(&watcher->rig->changed);
}

static rp_status start_watch(void *context)
{
	struct watcher *watcher = context;

	return rp_device_watch_create(watcher->rig->loop, log_event, watcher, &watcher->watch);
}

static rp_status stop_watch(void *context)
{
	rp_device_watch_destroy(((struct watcher *)context)->watch);
	return RP_OK;
}

/* Logs each event, until a device is removed. */
static const char *watch(struct bench *bench)
{
	struct watcher watcher = { &bench->rig };
	bool in_time;

	EXPECT(!rp_loop_call(bench->rig.loop, start_watch, &watcher));
	in_time = rig_await(&bench->rig, READ_ONCE(watcher.has_seen_removal));
	EXPECT(!rp_loop_call(bench->rig.loop, stop_watch, &watcher) && in_time);
	return NULL;
}

const struct bench_case device_cases[] = {
	{ "timers", timers },
	{ "watch", watch },
	{},
};
