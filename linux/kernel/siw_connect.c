// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * siw makes its TCP connection inside rdma_connect(), so a silent host would hold the loop's worker
 * for minutes. Each such call gets a thread, whose wait can be interrupted.
 */
#include <linux/delay.h>
#include <linux/kthread.h>
#include <linux/sched/task.h>

#include "glue.h"

#define GRACE_NS NSEC_PER_SEC

static int connect_in_thread(void *context)
{
	struct rpk_conn *conn = context;
	unsigned int scope = memalloc_noio_save();
	rp_status status = rpk_shake_hands(conn, &conn->request.hello);

	memalloc_noio_restore(scope);
	spin_lock_irq(&conn->lock);
	if (status)
		rpk_conn_end(conn, status);
	spin_unlock_irq(&conn->lock);
	return 0;
}

rp_status rpk_siw_connect(struct rpk_conn *conn, const struct os_hello *hello)
{
	struct task_struct *thread;

	/* An active side has no request, so that space is free. */
	conn->request.hello = *hello;
	thread = kthread_create(connect_in_thread, conn, "rdmaport_connect");
	if (IS_ERR(thread))
		return RP_E_NO_MEMORY;
	conn->connector = get_task_struct(thread);
	wake_up_process(thread);
	return RP_OK;
}

/*
 * A siw listener takes the end of a TCP connection that it has yet to accept for its own, and is
 * freed while still in use. So a host that answers gets its MPA request before we hang up.
 */
static void await_answering_host(const struct task_struct *connector)
{
	while (!READ_ONCE(connector->exit_state) &&
	       ktime_get_ns() - connector->start_time < GRACE_NS)
		msleep(1);
}

/* Afterwards rdma_connect() has returned, or will never be called. */
void rpk_siw_cancel_connect(struct rpk_conn *conn)
{
	if (!conn->connector)
		return;
	await_answering_host(conn->connector);
	kthread_stop(conn->connector);
	put_task_struct(conn->connector);
	conn->connector = NULL;
}
