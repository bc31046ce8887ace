// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Sampling the TCP socket under a siw connection, for linux/common/siw_stream.h. We hold a
 * reference to it, and a work item reads its counters, which outlive the connection.
 *
 * The id's handler lock guards rpk_conn.stream. From rpk_stream_close() on, the work owns it.
 */
#include <net/inet6_hashtables.h>
#include <net/tcp.h>

#include "glue.h"
#include "linux/common/siw_stream.h"

struct rpk_stream {
	struct os_ep *ep; /* the core keeps it until core_ep_delivered() */
	struct sock *sk; /* NULL until the connection is established */
	struct delayed_work check_peer;
	struct delayed_work check_delivery;
	u64 closed_ns;
};

static struct rpl_tcp_sample sample(const struct sock *sk)
{
	const struct inet_connection_sock *icsk = inet_csk(sk);
	const struct tcp_sock *tcp = tcp_sk(sk);
	u32 last_ack = READ_ONCE(tcp->rcv_tstamp), last_data = READ_ONCE(icsk->icsk_ack.lrcvtime);
	u32 now = tcp_jiffies32;
	struct rpl_tcp_sample seen = {
		.is_closed = inet_sk_state_load(sk) == TCP_CLOSE,
		.retransmits = READ_ONCE(icsk->icsk_retransmits),
		.window_probes = READ_ONCE(icsk->icsk_probes_out),
		.silence_ns = jiffies64_to_nsecs(min(now - last_ack, now - last_data)),
	};

	/* After the state, or the last acknowledgement could slip in between. */
	seen.is_acknowledged = READ_ONCE(tcp->write_seq) - READ_ONCE(tcp->snd_una) <= 1;
	return seen;
}

static void run_in(struct delayed_work *work, u64 wait_ns)
{
	queue_delayed_work(rpk_reap_wq, work, min_t(u64, nsecs_to_jiffies64(wait_ns) + 1, S32_MAX));
}

static void check_peer(struct work_struct *work)
{
	struct rpk_stream *stream = container_of(work, struct rpk_stream, check_peer.work);

	run_in(&stream->check_peer, rpl_check_peer(stream->ep, sample(stream->sk)));
}

static void free_stream(struct rpk_stream *stream)
{
	if (stream->sk)
		sock_put(stream->sk);
	rpk_free(stream);
}

static void check_delivery(struct work_struct *work)
{
	struct rpk_stream *stream = container_of(work, struct rpk_stream, check_delivery.work);
	struct os_ep *ep = stream->ep;
	rp_status status = rpl_delivery(ep, sample(stream->sk), ktime_get_ns() - stream->closed_ns);

	if (status == RP_E_AGAIN) {
		run_in(&stream->check_delivery, RPL_DELIVERY_POLL_NS);
		return;
	}
	free_stream(stream);
	core_ep_delivered(ep, status);
}

struct rpk_stream *rpk_stream_alloc(struct os_ep *ep)
{
	struct rpk_stream *stream = rpk_alloc(sizeof(*stream));

	if (!stream)
		return NULL;
	stream->ep = ep;
	INIT_DELAYED_WORK(&stream->check_peer, check_peer);
	INIT_DELAYED_WORK(&stream->check_delivery, check_delivery);
	return stream;
}

/* The first arguments of a lookup. siw is used only in the initial namespace. */
#if HAVE_LOOKUP_WITHOUT_TABLE
#define TCP_SOCKETS &init_net
#else
#define TCP_SOCKETS &init_net, init_net.ipv4.tcp_death_row.hashinfo
#endif

/* Under RCU. Takes a reference. */
static struct sock *find_socket(const struct rdma_addr *addr)
{
	const struct sockaddr_in *from = (const void *)&addr->dst_addr;
	const struct sockaddr_in *to = (const void *)&addr->src_addr;
	int ifindex = addr->dev_addr.bound_dev_if;

#if IS_ENABLED(CONFIG_IPV6)
	if (to->sin_family == AF_INET6) {
		const struct sockaddr_in6 *from6 = (const void *)from, *to6 = (const void *)to;

		return __inet6_lookup_established(TCP_SOCKETS, &from6->sin6_addr, from6->sin6_port,
						  &to6->sin6_addr, ntohs(to6->sin6_port), ifindex,
						  0);
	}
#endif
	return inet_lookup_established(TCP_SOCKETS, from->sin_addr.s_addr, from->sin_port,
				       to->sin_addr.s_addr, to->sin_port, ifindex);
}

/* In the handler, before anything is sent. A socket that has gone by then needs no watching. */
void rpk_stream_watch(struct rpk_stream *stream, const struct rdma_cm_id *id)
{
	struct sock *sk;

	rcu_read_lock();
	sk = find_socket(&id->route.addr);
	rcu_read_unlock();
	if (!sk)
		return;
	if (!sk_fullsock(sk)) {
		sock_gen_put(sk);
		return;
	}
	stream->sk = sk;
	run_in(&stream->check_peer, stream->ep->dead_peer_ns);
}

/* Slow, once the QP has stopped. Settles os_ep.awaits_delivery. */
void rpk_stream_close(struct rpk_conn *conn)
{
	struct rpk_stream *stream = conn->stream;

	rdma_lock_handler(conn->id);
	conn->stream = NULL;
	rdma_unlock_handler(conn->id);
	cancel_delayed_work_sync(&stream->check_peer);
	if (!stream->sk || sample(stream->sk).is_acknowledged) {
		free_stream(stream);
		return;
	}
	stream->ep->awaits_delivery = true;
	stream->closed_ns = ktime_get_ns();
	run_in(&stream->check_delivery, 0);
}
