// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * trans=rdmaport: Linux's 9P client on rdmaport/p9.h, which does all the protocol's work.
 *
 * A mount has one loop and one connection. The client's threads reach them through rp_loop_call(),
 * which runs on the caller's own thread while the loop is idle, so nothing here takes a lock.
 *
 * The client gives us a reference with each request. The request is then on `unsent` or on `sent`,
 * as its status says, until finish() gives the reference back. The end of the connection finishes
 * them all: fids end with it, so there is no reconnect.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/completion.h>
#include <linux/module.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <net/9p/9p.h>
#include <net/9p/client.h>
#include <net/9p/transport.h>

#include <rdmaport/os.h>
#include <rdmaport/p9.h>

#include "options.h"

#define MEMORY_WAIT_NS (20 * RP_MILLISECOND)
#define UNMOUNT_WATCH_NS RP_SECOND

static unsigned int dead_peer_s = 60;
module_param(dead_peer_s, uint, 0644);
MODULE_PARM_DESC(dead_peer_s, "Seconds that the host of a new mount's server may stay silent (60)");

struct session {
	struct p9_client *client;
	struct rp9_options options;
	struct rp_loop *loop;
	struct completion settled; /* connected, or failed to */

	/* The loop's. */
	struct rp_p9_conn *conn; /* NULL once it has ended */
	const char *provider;
	rp_status ending;
	struct list_head unsent, sent;
	struct rp_timer retry, unmount_watch;
	bool is_watching;
};

struct call {
	struct session *session;
	struct p9_req_t *req;
};

static void finish(struct session *session, struct p9_req_t *req, int status)
{
	list_del_init(&req->req_list);
	if (status == REQ_STATUS_ERROR)
		req->t_err = -EIO;
	p9_client_cb(session->client, req, status);
}

static rp_status end_session(void *context)
{
	struct session *session = context;
	struct p9_req_t *req, *next;

	rp_timer_stop(session->loop, &session->retry);
	rp_timer_stop(session->loop, &session->unmount_watch);
	rp_p9_close(session->conn);
	session->conn = NULL;
	p9_client_disconnect(session->client);
	list_splice_tail_init(&session->unsent, &session->sent);
	list_for_each_entry_safe(req, next, &session->sent, req_list)
		finish(session, req, REQ_STATUS_ERROR);
	return RP_OK;
}

/*
 * umount -f only sets the client's status, and calls no transport. So that is looked at with each
 * request, and now and then while any waits. Closing does the job of the clunks that would follow.
 */
static void heed_unmount(struct session *session)
{
	if (READ_ONCE(session->client->status) == BeginDisconnect) {
		end_session(session);
	} else if (session->conn && !session->is_watching) {
		session->is_watching = true;
		rp_timer_start(session->loop, &session->unmount_watch, UNMOUNT_WATCH_NS);
	}
}

static void watch_for_unmount(void *context)
{
	struct session *session = context;

	session->is_watching = false;
	if (!list_empty(&session->sent) || !list_empty(&session->unsent))
		heed_unmount(session);
}

static void send_unsent(void *context)
{
	struct session *session = context;
	struct p9_req_t *req, *next;

	list_for_each_entry_safe(req, next, &session->unsent, req_list) {
		rp_status status = rp_p9_send(session->conn, req->tc.sdata, req->tc.size, NULL, 0);

		switch (status) {
		case RP_OK:
			list_move_tail(&req->req_list, &session->sent);
			WRITE_ONCE(req->status, REQ_STATUS_SENT);
			break;
		case RP_E_AGAIN: /* RP_P9_WRITABLE follows */
		case RP_E_CLOSED: /* RP_P9_CLOSED follows */
			return;
		case RP_E_NO_MEMORY: /* this may be the write-back that will free some */
			rp_timer_start(session->loop, &session->retry, MEMORY_WAIT_NS);
			return;
		default:
			pr_warn_ratelimited("cannot send a request: %s\n",
					    rp_status_message(status));
			finish(session, req, REQ_STATUS_ERROR);
		}
	}
}

static void take_reply(struct session *session, const struct rp_p9_event *reply)
{
	struct p9_req_t *req;

	list_for_each_entry(req, &session->sent, req_list) {
		if (req->tc.tag != reply->tag)
			continue;
		if (reply->bytes > req->rc.capacity) {
			pr_warn_ratelimited("a reply of %u bytes is too long for its request\n",
					    reply->bytes);
			finish(session, req, REQ_STATUS_ERROR);
			return;
		}
		memcpy(req->rc.sdata, reply->message, reply->bytes);
		req->rc.size = reply->bytes;
		finish(session, req, REQ_STATUS_RCVD);
		return;
	}
}

static void log_failure(struct session *session, rp_status status, const char *problem)
{
	char server[RP_ADDR_TEXT_BYTES], text[RP_EXPLANATION_BYTES];
	const char *why = problem ?: rp_loop_explain(session->loop, status, text);

	if (strstr(why, rp_addr_format(&session->options.server, server)))
		pr_err("%s\n", why);
	else
		pr_err("%s: %s\n", server, why);
}

static void on_event(void *context, const struct rp_p9_event *event)
{
	struct rp_p9_info info = { .size = sizeof(info) };
	struct session *session = context;

	switch (event->type) {
	case RP_P9_CONNECTED:
		rp_p9_query(session->conn, &info);
		session->provider = info.provider;
		complete(&session->settled);
		break;
	case RP_P9_MESSAGE:
		take_reply(session, event);
		break;
	case RP_P9_WRITABLE:
		send_unsent(session);
		break;
	case RP_P9_CLOSED:
		log_failure(session, event->status, event->problem);
		WRITE_ONCE(session->ending, event->status);
		end_session(session);
		complete(&session->settled);
		break;
	}
}

static rp_status start_session(void *context)
{
	struct session *session = context;
	const struct rp_p9_options options = {
		.size = sizeof(options),
		.msize = clamp_t(u32, session->client->msize, RP_P9_MIN_MSIZE, RP_P9_MAX_MSIZE),
		.depth = session->options.depth,
		.connect_timeout_ns = session->options.timeout_ms * RP_MILLISECOND,
		.dead_peer_ns = READ_ONCE(dead_peer_s) * RP_SECOND,
	};

	return rp_p9_connect(session->loop, &session->options.server, &options, on_event, session,
			     &session->conn);
}

static rp_status queue_request(void *context)
{
	const struct call *call = context;
	struct session *session = call->session;
	struct p9_req_t *req = call->req;

	heed_unmount(session);
	if (!session->conn)
		return RP_E_CLOSED;

	/* The connection keeps a place for a flush, which must not wait behind what it cancels. */
	if (req->tc.id == P9_TFLUSH)
		list_add(&req->req_list, &session->unsent);
	else
		list_add_tail(&req->req_list, &session->unsent);
	WRITE_ONCE(req->status, REQ_STATUS_UNSENT);
	send_unsent(session);
	return RP_OK;
}

/* RP_E_BUSY if the server has it. */
static rp_status withdraw_request(void *context)
{
	const struct call *call = context;

	if (call->req->status == REQ_STATUS_UNSENT)
		finish(call->session, call->req, REQ_STATUS_FLSHD);
	return call->req->status == REQ_STATUS_SENT ? RP_E_BUSY : RP_OK;
}

static rp_status forget_request(void *context)
{
	const struct call *call = context;

	if (call->req->status == REQ_STATUS_SENT)
		finish(call->session, call->req, REQ_STATUS_FLSHD);
	return RP_OK;
}

static rp_status on_loop(struct p9_client *client, rp_status (*run)(void *), struct p9_req_t *req)
{
	struct call call = { client->trans, req };

	return rp_loop_call(call.session->loop, run, &call);
}

static int rp9_request(struct p9_client *client, struct p9_req_t *req)
{
	return on_loop(client, queue_request, req) ? -EIO : 0;
}

/* The caller was killed. Nonzero has the client send Tflush. */
static int rp9_cancel(struct p9_client *client, struct p9_req_t *req)
{
	return on_loop(client, withdraw_request, req) == RP_E_BUSY;
}

/* Rflush has come, so no reply will. */
static int rp9_cancelled(struct p9_client *client, struct p9_req_t *req)
{
	on_loop(client, forget_request, req);
	return 0;
}

static void rp9_close(struct p9_client *client)
{
	struct session *session = client->trans;

	rp_loop_call(session->loop, end_session, session);
	WARN_ON(rp_loop_destroy(session->loop) == RP_E_BUSY);
	client->trans = NULL;
	kfree(session);
}

static int connect_session(struct session *session)
{
	rp_status status = rp_loop_call(session->loop, start_session, session);

	if (status) {
		log_failure(session, status, NULL);
		return -rp_status_errno(status);
	}
	if (wait_for_completion_killable(&session->settled))
		return -EINTR;
	return -rp_status_errno(READ_ONCE(session->ending));
}

static int rp9_create(struct p9_client *client, RP9_MOUNT_PARAMETERS)
{
	struct session *session = kzalloc(sizeof(*session), GFP_KERNEL);
	int err;

	if (!session)
		return -ENOMEM;
	err = rp9_get_options(&session->options, RP9_MOUNT_ARGUMENTS);
	if (!err) /* in the mounter's network namespace */
		err = -rp_status_errno(rp_loop_create(NULL, &session->loop));
	if (err) {
		kfree(session);
		return err;
	}
	session->client = client;
	init_completion(&session->settled);
	INIT_LIST_HEAD(&session->unsent);
	INIT_LIST_HEAD(&session->sent);
	rp_timer_init(&session->retry, send_unsent, session);
	rp_timer_init(&session->unmount_watch, watch_for_unmount, session);
	client->trans = session;
	client->status = Connected;

	err = connect_session(session);
	if (err)
		rp9_close(client);
	return err;
}

static int rp9_show_options(struct seq_file *file, struct p9_client *client)
{
	const struct session *session = client->trans;

	rp9_show(file, &session->options);
	seq_printf(file, ",provider=%s", session->provider);
	return 0;
}

static struct p9_trans_module transport = {
	.name = "rdmaport",
	.maxsize = RP_P9_MAX_MSIZE,
#if HAVE_P9_SUPPORTS_VMALLOC
	.supports_vmalloc = true,
#endif
	.owner = THIS_MODULE,
	.create = rp9_create,
	.close = rp9_close,
	.request = rp9_request,
	.cancel = rp9_cancel,
	.cancelled = rp9_cancelled,
	.show_options = rp9_show_options,
};

static int __init rp9_init(void)
{
	v9fs_register_trans(&transport);
	return 0;
}

static void __exit rp9_exit(void)
{
	v9fs_unregister_trans(&transport);
}

module_init(rp9_init);
module_exit(rp9_exit);

/* No MODULE_ALIAS_9P(): the administrator loads it. */
MODULE_DESCRIPTION("9P over RDMA, on rdmaport");
MODULE_LICENSE("Dual MIT/GPL");
