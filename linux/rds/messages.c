// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* sendmsg, recvmsg and poll, and what the library needs of the system to serve them. */
#include <linux/poll.h>
#include <linux/uaccess.h>

#include "af_rds.h"
#include "rdmaport/linux.h"

struct call {
	struct msghdr *msg;
	int control_err;
};

static bool copy_in(void *to, u64 from, size_t bytes)
{
	return from <= ULONG_MAX && !copy_from_user(to, u64_to_user_ptr(from), bytes);
}

static bool copy_out(u64 to, const void *from, size_t bytes)
{
	return to <= ULONG_MAX && !copy_to_user(u64_to_user_ptr(to), from, bytes);
}

static bool read_data(void *context, void *to, size_t bytes)
{
	struct call *call = context;

	return copy_from_iter_full(to, bytes, &call->msg->msg_iter);
}

static bool write_data(void *context, const void *from, size_t bytes)
{
	struct call *call = context;

	return copy_to_iter(from, bytes, &call->msg->msg_iter) == bytes;
}

static void write_control(void *context, int type, const void *data, size_t bytes)
{
	struct call *call = context;

	if (!call->control_err)
		call->control_err = put_cmsg(call->msg, SOL_RDS, type, bytes, (void *)data);
}

static rp_status pin(struct rp_afrds_loan *loan, const struct rp_afrds_range *ranges, u32 count,
		     bool is_sink, struct rp_pages *pages, void **pinned)
{
	struct rp_extent *extents = kmalloc_array(count, sizeof(*extents), GFP_KERNEL);
	u32 access = RP_MEM_SOURCE | (is_sink ? RP_MEM_SINK : 0);
	struct rp_pin *held = NULL;
	rp_status status = RP_OK;
	u32 i;

	if (!extents)
		return RP_E_NO_MEMORY;
	for (i = 0; i < count; i++) {
		if (ranges[i].addr > ULONG_MAX)
			status = RP_E_INVALID;
		extents[i] =
			(struct rp_extent){ (void *)(uintptr_t)ranges[i].addr, ranges[i].bytes };
	}
	if (status == RP_OK)
		status = rp_pages_pin_user(pages, extents, count, access, &held);
	kfree(extents);
	*pinned = held;
	return status == RP_E_INVALID ? RP_E_BAD_ADDRESS : status;
}

static void unpin(void *pinned)
{
	rp_pages_unpin(pinned);
}

/* The socket layer has doubled what the program asked for. */
static void query(void *context, struct rp_afrds_settings *settings)
{
	struct sock *sk = context;

	settings->send_bytes = READ_ONCE(sk->sk_sndbuf) / 2;
	settings->receive_bytes = READ_ONCE(sk->sk_rcvbuf) / 2;
	settings->inode = SOCK_INODE(sk->sk_socket)->i_ino;
}

static __poll_t poll_mask(u32 ready)
{
	return (ready & RP_AFRDS_READABLE ? EPOLLIN | EPOLLRDNORM : 0) |
	       (ready & RP_AFRDS_WRITABLE ? EPOLLOUT | EPOLLWRNORM : 0) |
	       (ready & RP_AFRDS_UNCONGESTED ? EPOLLWRBAND : 0);
}

static void wake(void *context, u32 ready)
{
	struct sock *sk = context;
	struct socket_wq *wq = &sk->sk_socket->wq;

	if (skwq_has_sleeper(wq))
		wake_up_interruptible_poll(&wq->wait, poll_mask(ready));
	if (ready & RP_AFRDS_READABLE)
		sk_wake_async(sk, SOCK_WAKE_IO, POLL_IN);
	else
		sk_wake_async(sk, SOCK_WAKE_IO, POLL_OUT);
}

const struct rp_afrds_system rprds_system = {
	.size = sizeof(rprds_system),
	.abi = RP_AFRDS_LINUX,
	.copy_in = copy_in,
	.copy_out = copy_out,
	.read_data = read_data,
	.write_data = write_data,
	.write_control = write_control,
	.pin = pin,
	.unpin = unpin,
	.query = query,
	.wake = wake,
};

__poll_t rprds_poll(struct file *file, struct socket *sock, poll_table *wait)
{
	sock_poll_wait(file, sock, wait);
	return poll_mask(rp_afrds_poll(rprds_sock(sock)->file));
}

static u64 timeout_ns(long timeout)
{
	return timeout / HZ >= U32_MAX || timeout == MAX_SCHEDULE_TIMEOUT
		       ? RP_FOREVER
		       : jiffies64_to_nsecs(timeout);
}

static int call_errno(rp_status status, long timeout)
{
	return status == RP_E_INTERRUPTED ? sock_intr_errno(timeout) : rprds_errno(status);
}

static int take_controls(struct msghdr *msg, struct rp_afrds_call *send)
{
	struct cmsghdr *cmsg;

	for_each_cmsghdr(cmsg, msg) {
		if (!CMSG_OK(msg, cmsg))
			return -EINVAL;
		if (cmsg->cmsg_level != SOL_RDS)
			continue;
		if (send->control_count == RP_AFRDS_MAX_CONTROLS)
			return -EINVAL;
		send->controls[send->control_count++] =
			(struct rp_afrds_control){ cmsg->cmsg_type, cmsg->cmsg_len - CMSG_LEN(0),
						   CMSG_DATA(cmsg) };
	}
	return 0;
}

int rprds_sendmsg(struct socket *sock, struct msghdr *msg, size_t bytes)
{
	const unsigned int harmless = MSG_CMSG_COMPAT | MSG_NOSIGNAL | MSG_EOR | MSG_BATCH;
	long timeout = sock_sndtimeo(sock->sk, msg->msg_flags & MSG_DONTWAIT);
	struct call call = { msg };
	struct rp_afrds_call send = { .size = sizeof(send),
				      .timeout_ns = timeout_ns(timeout),
				      .context = &call,
				      .bytes = bytes };
	int err;

	if (msg->msg_flags & ~(MSG_DONTWAIT | harmless))
		return -EOPNOTSUPP;
	if (msg->msg_namelen &&
	    rp_addr_from_sockaddr(msg->msg_name, msg->msg_namelen, &send.peer) != RP_OK)
		return -EINVAL;
	err = take_controls(msg, &send);
	if (!err)
		err = call_errno(rp_afrds_send(rprds_sock(sock)->file, &send), timeout);
	return err ?: bytes;
}

int rprds_recvmsg(struct socket *sock, struct msghdr *msg, size_t capacity, int flags)
{
	long timeout = sock_rcvtimeo(sock->sk, flags & MSG_DONTWAIT);
	struct call call = { msg };
	struct rp_afrds_call receive = {
		.size = sizeof(receive),
		.peeks = !!(flags & MSG_PEEK),
		.timeout_ns = timeout_ns(timeout),
		.context = &call,
		.bytes = capacity,
		.max_notices = min_t(size_t, msg->msg_controllen, INT_MAX) /
			       CMSG_SPACE(sizeof(struct rds_rdma_notify)),
	};
	int err;

	if (flags & MSG_OOB)
		return -EOPNOTSUPP;
	if (flags & MSG_ERRQUEUE)
		return -EAGAIN;
	err = call_errno(rp_afrds_receive(rprds_sock(sock)->file, &receive), timeout);
	if (err || call.control_err)
		return err ?: call.control_err;
	if (msg->msg_name)
		msg->msg_namelen = rp_addr_to_sockaddr(&receive.peer, msg->msg_name);
	if (receive.bytes <= capacity)
		return receive.bytes;
	msg->msg_flags |= MSG_TRUNC;
	return flags & MSG_TRUNC ? receive.bytes : capacity;
}
