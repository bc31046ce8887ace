// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * The TCP stream under a siw connection.
 *
 * siw completes a Send or Write once TCP has queued it. A completion therefore does not show that
 * the peer has it, and the core's probes succeed for as long as TCP keeps trying a dead host. So we
 * hold a reference to the socket, and a work item reads its counters. It changes nothing there.
 *
 * The id's handler lock guards rpk_conn.stream. From rpk_stream_close() on, the work owns it.
 */
#include <net/inet6_hashtables.h>
#include <net/tcp.h>

#include "provider.h"

#define LOOKS_AT_A_SILENT_PEER 8
#define CLOSING_POLL msecs_to_jiffies(10)
#define CLOSING_LIMIT (5 * HZ)

struct rpk_stream {
	struct os_ep *ep; /* the core keeps it until core_ep_delivered() */
	struct sock *sk; /* NULL until the connection is established */
	struct delayed_work watch;
	struct delayed_work linger;
	unsigned long dead_after; /* jiffies */
	unsigned long closes_by;
};

/* A live peer that does not read still answers TCP's window probes. */
static bool is_dead(const struct rpk_stream *stream)
{
	const struct inet_connection_sock *icsk = inet_csk(stream->sk);
	u32 last_ack = READ_ONCE(tcp_sk(stream->sk)->rcv_tstamp);
	u32 last_data = READ_ONCE(icsk->icsk_ack.lrcvtime);
	u32 now = tcp_jiffies32;

	return min(now - last_ack, now - last_data) >= stream->dead_after &&
	       (READ_ONCE(icsk->icsk_retransmits) || READ_ONCE(icsk->icsk_probes_out) > 1);
}

/* But for the FIN. Both counters outlive the connection. */
static bool is_acknowledged(const struct rpk_stream *stream)
{
	const struct tcp_sock *tcp = tcp_sk(stream->sk);

	return READ_ONCE(tcp->write_seq) - READ_ONCE(tcp->snd_una) <= 1;
}

static void look_again(struct rpk_stream *stream)
{
	queue_delayed_work(rpk_reap_wq, &stream->watch,
			   stream->dead_after / LOOKS_AT_A_SILENT_PEER + 1);
}

static void watch(struct work_struct *work)
{
	struct rpk_stream *stream = container_of(work, struct rpk_stream, watch.work);

	if (is_dead(stream))
		core_ep_ended(stream->ep, RP_E_TIMEOUT, NULL);
	else
		look_again(stream);
}

static void free_stream(struct rpk_stream *stream)
{
	if (stream->sk)
		sock_put(stream->sk);
	rpk_free(stream);
}

static void linger(struct work_struct *work)
{
	struct rpk_stream *stream = container_of(work, struct rpk_stream, linger.work);
	bool is_over = inet_sk_state_load(stream->sk) == TCP_CLOSE || is_dead(stream) ||
		       time_after(jiffies, stream->closes_by);
	rp_status status = is_acknowledged(stream) ? RP_OK : RP_E_UNDELIVERED;
	struct os_ep *ep = stream->ep;

	if (status && !is_over) {
		queue_delayed_work(rpk_reap_wq, &stream->linger, CLOSING_POLL);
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
	stream->dead_after = min_t(u64, nsecs_to_jiffies64(ep->dead_peer_ns), S32_MAX);
	INIT_DELAYED_WORK(&stream->watch, watch);
	INIT_DELAYED_WORK(&stream->linger, linger);
	return stream;
}

/* Under RCU. Takes a reference. */
static struct sock *find_socket(const struct rdma_addr *addr)
{
	struct inet_hashinfo *table = init_net.ipv4.tcp_death_row.hashinfo;
	const struct sockaddr_in *from = (const void *)&addr->dst_addr;
	const struct sockaddr_in *to = (const void *)&addr->src_addr;
	int ifindex = addr->dev_addr.bound_dev_if;

#if IS_ENABLED(CONFIG_IPV6)
	if (to->sin_family == AF_INET6) {
		const struct sockaddr_in6 *from6 = (const void *)from, *to6 = (const void *)to;

		return __inet6_lookup_established(&init_net, table, &from6->sin6_addr,
						  from6->sin6_port, &to6->sin6_addr,
						  ntohs(to6->sin6_port), ifindex, 0);
	}
#endif
	return inet_lookup_established(&init_net, table, from->sin_addr.s_addr, from->sin_port,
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
	look_again(stream);
}

/* Slow, once the QP has stopped. Settles os_ep.awaits_delivery. */
void rpk_stream_close(struct rpk_conn *conn)
{
	struct rpk_stream *stream = conn->stream;

	rdma_lock_handler(conn->id);
	conn->stream = NULL;
	rdma_unlock_handler(conn->id);
	cancel_delayed_work_sync(&stream->watch);
	if (!stream->sk || is_acknowledged(stream)) {
		free_stream(stream);
		return;
	}
	stream->ep->awaits_delivery = true;
	stream->closes_by = jiffies + CLOSING_LIMIT;
	queue_delayed_work(rpk_reap_wq, &stream->linger, 0);
}
