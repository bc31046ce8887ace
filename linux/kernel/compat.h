// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The newest kernel's interfaces, on kernels that lack them. Each HAVE_* is a probe in compat/. */
#ifndef RDMAPORT_LINUX_COMPAT_H
#define RDMAPORT_LINUX_COMPAT_H

#include <linux/hrtimer.h>
#include <linux/kthread.h>
#include <linux/workqueue.h>
#include <net/sock.h>

#if !HAVE_HRTIMER_SETUP
static inline void hrtimer_setup(struct hrtimer *timer,
				 enum hrtimer_restart (*function)(struct hrtimer *),
				 clockid_t clock, enum hrtimer_mode mode)
{
	hrtimer_init(timer, clock, mode);
	timer->function = function;
}
#endif

#if !HAVE_SK_NET_REFCNT_UPGRADE
/* Makes a new kernel socket hold its namespace, as a process's does. */
static inline void sk_net_refcnt_upgrade(struct sock *sk)
{
#if HAVE_NETNS_NOTREFCNT_TRACKER
	__netns_tracker_free(sock_net(sk), &sk->ns_tracker, false);
#endif
	sk->sk_net_refcnt = 1;
	get_net_track(sock_net(sk), &sk->ns_tracker, GFP_KERNEL);
	sock_inuse_add(sock_net(sk), 1);
}
#endif

#if !HAVE_KTHREAD_RUN_WORKER
#define kthread_run_worker kthread_create_worker
#endif

#if !HAVE_WQ_PERCPU
#define WQ_PERCPU 0
#endif

#endif
