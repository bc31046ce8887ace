// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * os/socket.h on the kernel's TCP, for the provider "iwarp".
 *
 * A socket is watched as epoll would: an entry on its wait queue posts a task to the loop, and the
 * task asks poll() what there is to do. TCP's own callbacks stay as they are, so an accepted socket
 * inherits nothing of ours, and a closed one has no pointer into this module.
 *
 * Who runs it: the loop, in its NOIO scope. Only socket_woken() runs elsewhere, often in a softirq.
 * Who owns what: a socket holds its network namespace, as TCP's timers outlive the close.
 * Locks: the wait queue's, around socket_woken(), so that no post follows the end of a watch.
 */
#include <linux/ipv6.h>
#include <linux/poll.h>
#include <net/ip.h>
#include <net/tcp.h>
#ifdef CONFIG_X86
#include <asm/cpufeature.h>
#endif

#include "alloc.h"
#include "compat.h"
#include "linux/common/codes.h"
#include "module.h"
#include "socket.h"

#define PROBES_BEFORE_DEATH 4
#define OPTION_RTO_MAX_MS 44 /* TCP_RTO_MAX_MS, from 6.15; it spaces window probes too */

static_assert(sizeof(struct os_piece) == sizeof(struct kvec) &&
	      offsetof(struct os_piece, bytes) == offsetof(struct kvec, iov_len));

bool os_has_crc32_instruction(void)
{
#ifdef CONFIG_X86
	return boot_cpu_has(X86_FEATURE_XMM4_2);
#else
	return false;
#endif
}

static rp_status socket_status(int err)
{
	switch (err) {
	case 0:
		return RP_OK;
	case -EAGAIN:
		return RP_E_AGAIN;
	case -EPIPE:
		return RP_E_PEER_CLOSED;
	case -ENFILE: /* sock_alloc() has failed */
		return RP_E_NO_MEMORY;
	default:
		return rpl_status(-err);
	}
}

rp_status os_sockets_open(struct os_instance *instance, struct os_sockets **sockets)
{
	if (instance->capture)
		return RP_E_UNSUPPORTED;
	if (instance->crc == RP_CRC_AUTO)
		instance->crc = rpk_auto_crc();
	*sockets = rpk_alloc(sizeof(**sockets));
	if (!*sockets)
		return RP_E_NO_MEMORY;
	(*sockets)->loop = instance->loop;
	return RP_OK;
}

void os_sockets_close(struct os_sockets *sockets)
{
	if (sockets->headers.page)
		put_page(sockets->headers.page);
	rpk_free(sockets);
}

static int create(struct os_sockets *sockets, u16 family, int type, struct socket **sock)
{
	return sock_create_kern(rpk_loop_net(sockets->loop), family == RP_IPV6 ? AF_INET6 : AF_INET,
				type, 0, sock);
}

static int set_option(struct socket *sock, int level, int name, int value)
{
	return sock->ops->setsockopt(sock, level, name, KERNEL_SOCKPTR(&value), sizeof(value));
}

/* The address is cast to void, since 6.19 changed its type. */
static int connect_to(struct socket *sock, const struct rp_addr *peer)
{
	struct sockaddr_storage native;
	int bytes = rp_addr_to_sockaddr(peer, &native);
	int err = kernel_connect(sock, (void *)&native, bytes, O_NONBLOCK);

	return err == -EINPROGRESS ? 0 : err;
}

static bool get_address(struct socket *sock, bool of_peer, struct rp_addr *addr)
{
	struct sockaddr_storage storage;
	struct sockaddr *native = (struct sockaddr *)&storage;
	int bytes = of_peer ? kernel_getpeername(sock, native) : kernel_getsockname(sock, native);

	return bytes > 0 && rp_addr_from_sockaddr(native, bytes, addr) == RP_OK;
}

/* Connecting a UDP socket looks up the route and sends nothing. */
rp_status os_sockets_route(struct os_sockets *sockets, const struct rp_addr *peer,
			   struct rp_addr *source)
{
	struct socket *sock;
	bool is_routed;
	int err;

	err = create(sockets, peer->family, SOCK_DGRAM, &sock);
	if (err)
		return socket_status(err);
	is_routed = !connect_to(sock, peer) && get_address(sock, false, source);
	sock_release(sock);
	return is_routed ? RP_OK : RP_E_UNREACHABLE;
}

static unsigned int io_of(__poll_t events)
{
	return (events & (EPOLLIN | EPOLLERR | EPOLLHUP) ? OS_SOCKET_READABLE : 0) |
	       (events & (EPOLLOUT | EPOLLERR | EPOLLHUP) ? OS_SOCKET_WRITABLE : 0);
}

/* If the socket is full, this also asks TCP for a wake when it has room. */
static unsigned int ready_for(const struct os_socket *socket)
{
	return io_of(socket->sock->ops->poll(NULL, socket->sock, NULL)) & socket->interest;
}

static void post_if_ready(struct os_socket *socket)
{
	if (ready_for(socket))
		rp_loop_post(socket->sockets->loop, &socket->task);
}

/* Any context. A change of state comes without a key. */
static int socket_woken(struct wait_queue_entry *waiter, unsigned int mode, int sync, void *key)
{
	struct os_socket *socket = container_of(waiter, struct os_socket, waiter);

	if (!key || (io_of(key_to_poll(key)) & READ_ONCE(socket->interest)))
		rp_loop_post(socket->sockets->loop, &socket->task);
	return 0;
}

static void socket_run(void *context)
{
	struct os_socket *socket = context;
	unsigned int io = ready_for(socket);
	bool is_closed = false;

	if (!io)
		return;
	socket->is_closed = &is_closed;
	socket->ready(socket->context, io);
	if (is_closed)
		return;
	socket->is_closed = NULL;
	post_if_ready(socket);
}

rp_status os_socket_watch(struct os_socket *socket, unsigned int interest, os_socket_handler *ready,
			  void *context)
{
	struct wait_queue_head *queue = &socket->sock->wq.wait;
	unsigned int before = socket->interest;

	socket->ready = ready;
	socket->context = context;
	WRITE_ONCE(socket->interest, interest);
	if (interest && !before)
		add_wait_queue(queue, &socket->waiter);
	if (before && !interest) {
		remove_wait_queue(queue, &socket->waiter);
		rp_task_cancel(socket->sockets->loop, &socket->task);
	}
	if (interest & ~before) {
		/* Pairs with skwq_has_sleeper(): TCP sees our interest, or we see its news. */
		smp_mb();
		post_if_ready(socket);
	}
	return RP_OK;
}

/* Owns `sock`, on failure too. */
static rp_status wrap(struct os_sockets *sockets, struct socket *sock, struct os_socket **result)
{
	struct os_socket *socket = rpk_alloc(sizeof(*socket));

	if (!socket) {
		sock_no_linger(sock->sk);
		sock_release(sock);
		return RP_E_NO_MEMORY;
	}
	sock->sk->sk_allocation = RPK_SOCKET_GFP;
#if HAVE_SK_USE_TASK_FRAG
	/* A caller that enters the loop may be in the middle of using its own. */
	sock->sk->sk_use_task_frag = false;
#endif
	socket->sock = sock;
	socket->sockets = sockets;
	init_waitqueue_func_entry(&socket->waiter, socket_woken);
	rp_task_init(&socket->task, socket_run, socket);
	*result = socket;
	return RP_OK;
}

rp_status os_socket_create(struct os_sockets *sockets, enum rp_family family, u8 type_of_service,
			   struct os_socket **socket)
{
	struct socket *sock;
	int err;

	err = create(sockets, family, SOCK_STREAM, &sock);
	if (err)
		return socket_status(err);
	sk_net_refcnt_upgrade(sock->sk);
	/* An IPv6 socket needs both options, since it serves both families. */
	if (type_of_service)
		ip_sock_set_tos(sock->sk, type_of_service);
	if (type_of_service && family == RP_IPV6)
		set_option(sock, SOL_IPV6, IPV6_TCLASS, type_of_service);
	return wrap(sockets, sock, socket);
}

rp_status os_socket_bind(struct os_socket *socket, const struct rp_addr *local, bool is_ipv6_only)
{
	struct sockaddr_storage native;
	int bytes = rp_addr_to_sockaddr(local, &native);
	int err = 0;

	sock_set_reuseaddr(socket->sock->sk);
	if (local->family == RP_IPV6)
		err = set_option(socket->sock, SOL_IPV6, IPV6_V6ONLY, is_ipv6_only);
	return socket_status(err ?: kernel_bind(socket->sock, (void *)&native, bytes));
}

/* kernel_listen() leaves the administrator's limit to its caller. */
rp_status os_socket_listen(struct os_socket *socket, u32 backlog)
{
	u32 limit = READ_ONCE(sock_net(socket->sock->sk)->core.sysctl_somaxconn);

	return socket_status(kernel_listen(socket->sock, min(backlog, limit)));
}

rp_status os_socket_accept(struct os_socket *listener, struct os_socket **socket,
			   struct rp_addr *peer)
{
	struct socket *sock;
	int err;

	err = kernel_accept(listener->sock, &sock, O_NONBLOCK);
	if (err)
		return socket_status(err);
	if (get_address(sock, true, peer))
		return wrap(listener->sockets, sock, socket);
	sock_release(sock);
	return RP_E_AGAIN;
}

rp_status os_socket_connect(struct os_socket *socket, const struct rp_addr *peer)
{
	struct rp_addr mapped = { RP_IPV6, peer->port, .ip = { [10] = 0xff, [11] = 0xff } };

	if (socket->sock->sk->sk_family == AF_INET6 && peer->family == RP_IPV4) {
		memcpy(mapped.ip + 12, peer->ip, 4);
		peer = &mapped;
	}
	return socket_status(connect_to(socket->sock, peer));
}

/* The handler runs only when poll() says so, and the attempt is then over. */
rp_status os_socket_connected(struct os_socket *socket)
{
	return socket_status(sock_error(socket->sock->sk));
}

void os_socket_address(struct os_socket *socket, struct rp_addr *local)
{
	get_address(socket->sock, false, local);
}

/*
 * Loopback has no congestion to avoid, and an algorithm that paces only slows it. TCP_USER_TIMEOUT
 * would also end a connection whose live peer keeps its window shut.
 */
rp_status os_socket_tune(struct os_socket *socket, bool is_loopback, u64 dead_peer_ns)
{
	u64 interval_ms = div_u64(dead_peer_ns, PROBES_BEFORE_DEATH * NSEC_PER_MSEC);
	int seconds = clamp_t(u64, div_u64(interval_ms, MSEC_PER_SEC), 1, MAX_TCP_KEEPIDLE);
	struct socket *sock = socket->sock;
	char reno[] = "reno";

	tcp_sock_set_nodelay(sock->sk);
	if (is_loopback)
		sock->ops->setsockopt(sock, SOL_TCP, TCP_CONGESTION, KERNEL_SOCKPTR(reno),
				      sizeof(reno));
	if (dead_peer_ns == RP_FOREVER)
		return RP_OK;
	tcp_sock_set_keepidle(sock->sk, seconds);
	tcp_sock_set_keepintvl(sock->sk, seconds);
	tcp_sock_set_keepcnt(sock->sk, 2 * PROBES_BEFORE_DEATH);
	set_option(sock, SOL_TCP, OPTION_RTO_MAX_MS, clamp_t(u64, interval_ms, 1000, 120000));
	sock_set_keepalive(sock->sk);
	return RP_OK;
}

/* The socket stays in the namespace of its listener. */
void os_socket_adopt(struct os_socket *socket, struct os_sockets *sockets)
{
	socket->sockets = sockets;
}

static size_t bytes_in(const struct os_piece *pieces, u32 count)
{
	size_t bytes = 0;

	while (count--)
		bytes += pieces++->bytes;
	return bytes;
}

/* Takes the result of sendmsg() or recvmsg(). */
static rp_status moved_status(int result, size_t *moved)
{
	if (result <= 0)
		return result ? socket_status(result) : RP_E_PEER_CLOSED;
	*moved = result;
	return RP_OK;
}

rp_status os_socket_write(struct os_socket *socket, const struct os_piece *pieces, u32 count,
			  struct os_loan *loan, size_t *moved)
{
	struct msghdr msg = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL };
	size_t bytes = bytes_in(pieces, count), offered = 0;
	int lent = 0, copied;

	if (loan)
		offered = rpk_socket_lend(socket, pieces, bytes, loan, &lent);
	if (lent != offered)
		return moved_status(lent, moved);
	iov_iter_kvec(&msg.msg_iter, ITER_SOURCE, (const struct kvec *)pieces, count, bytes);
	if (lent)
		iov_iter_advance(&msg.msg_iter, lent);
	copied = sock_sendmsg(socket->sock, &msg);
	/* The socket reports an error once, so a loan's success must not hide it. */
	return moved_status(copied == -EAGAIN && lent ? lent
			    : copied < 0	      ? copied
						      : lent + copied,
			    moved);
}

static rp_status receive(struct os_socket *socket, const struct os_piece *pieces, u32 count,
			 int flags, size_t *moved)
{
	struct msghdr msg = {};

	return moved_status(kernel_recvmsg(socket->sock, &msg, (struct kvec *)pieces, count,
					   bytes_in(pieces, count), flags | MSG_DONTWAIT),
			    moved);
}

rp_status os_socket_read(struct os_socket *socket, const struct os_piece *pieces, u32 count,
			 size_t *moved)
{
	return receive(socket, pieces, count, 0, moved);
}

rp_status os_socket_peek(struct os_socket *socket)
{
	u8 byte;
	const struct os_piece piece = { &byte, 1 };
	size_t moved;

	return receive(socket, &piece, 1, MSG_PEEK, &moved);
}

static noinline_for_stack bool ask_info(struct sock *sk, enum os_socket_fact fact, u64 *answer)
{
	struct tcp_info info;
	u32 quiet_ms;

	tcp_get_info(sk, &info);
	quiet_ms = min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
	/* A receiver that has shrunk its window answers each retransmission, but takes nothing. */
	if (fact == OS_SOCKET_IS_OWED_ANSWER)
		*answer = info.tcpi_probes ||
			  (info.tcpi_unacked && info.tcpi_last_data_sent < quiet_ms);
	else
		*answer = quiet_ms * RP_MILLISECOND;
	return true;
}

bool os_socket_ask(struct os_socket *socket, enum os_socket_fact fact, u64 *answer)
{
	struct sock *sk = socket->sock->sk;
	const struct tcp_sock *tcp = tcp_sk(sk);

	switch (fact) {
	case OS_SOCKET_MSS:
		*answer = READ_ONCE(tcp->mss_cache);
		return true;
	case OS_SOCKET_UNACKNOWLEDGED:
		*answer = READ_ONCE(tcp->write_seq) - READ_ONCE(tcp->snd_una);
		return true;
	case OS_SOCKET_SILENCE_NS:
	case OS_SOCKET_IS_OWED_ANSWER:
		return ask_info(sk, fact, answer);
	case OS_SOCKET_BACKLOG_IS_FULL:
		*answer = sk_acceptq_is_full(sk);
		return true;
	case OS_SOCKET_READ_COST_BYTES:
		*answer = SZ_1K;
		return true;
	}
	return false;
}

rp_status os_socket_shutdown(struct os_socket *socket, bool also_input)
{
	return socket_status(kernel_sock_shutdown(socket->sock, also_input ? SHUT_RDWR : SHUT_WR));
}

void os_socket_close(struct os_socket *socket, enum os_socket_ending ending)
{
	/* A loop that is being destroyed no longer has its scope. */
	unsigned int scope = memalloc_noio_save();

	os_socket_watch(socket, 0, NULL, NULL);
	if (socket->is_closed)
		*socket->is_closed = true;
	if (ending == OS_SOCKET_RESET)
		sock_no_linger(socket->sock->sk);
	sock_release(socket->sock);
	rpk_free(socket);
	memalloc_noio_restore(scope);
}
