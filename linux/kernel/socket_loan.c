// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Sending pages from where they lie. Each skb that refers to them counts in a ubuf_info, as with
 * MSG_ZEROCOPY: those that TCP keeps for retransmission, and their clones in a qdisc or a card's
 * ring. The loan returns with the last. A page reference alone, which is what siw takes, does not
 * tell when that is. Before a packet reaches a receiver on this host, the stack copies it.
 *
 * Context: the loop, but for loan_put(), which runs wherever an skb is freed.
 */
#include <linux/skbuff.h>
#include <linux/vmalloc.h>
#include <net/tcp.h>

#include "alloc.h"
#include "socket.h"

/* Less than this is copied sooner than its pages are counted and its return is awaited. */
#define MIN_LOAN_BYTES SZ_32K
/* An FPDU fits a segment, and its header takes an skb fragment of its own. */
#define MIN_LOAN_MSS SZ_4K

struct rpk_loan {
	struct ubuf_info ubuf;
	struct rp_loop *loop;
	struct rp_task *returned;
};

/* The bvecs of one write. */
struct gather {
	struct os_sockets *sockets;
	unsigned int count;
	size_t bytes;
	size_t lent_bytes;
};

static void loan_put(struct sk_buff *skb, struct ubuf_info *ubuf, bool was_in_place)
{
	struct rpk_loan *loan = container_of(ubuf, struct rpk_loan, ubuf);

	if (!refcount_dec_and_test(&ubuf->refcnt))
		return;
	/* After the post, only this keeps the module's text from being freed. */
	rcu_read_lock();
	rp_loop_post(loan->loop, loan->returned);
	kfree(loan);
	rcu_read_unlock();
}

#if HAVE_UBUF_INFO_OPS
static const struct ubuf_info_ops loan_ops = { .complete = loan_put };
#endif

static struct rpk_loan *loan_create(struct rp_loop *loop, struct rp_task *returned)
{
	struct rpk_loan *loan = kzalloc(sizeof(*loan), RPK_SOCKET_GFP);

	if (!loan)
		return NULL;
#if HAVE_UBUF_INFO_OPS
	loan->ubuf.ops = &loan_ops;
#else
	loan->ubuf.callback = loan_put;
#endif
	loan->ubuf.flags = SKBFL_ZEROCOPY_FRAG | SKBFL_DONT_ORPHAN;
	refcount_set(&loan->ubuf.refcnt, 1);
	loan->loop = loop;
	loan->returned = returned;
	return loan;
}

/* TCP's probe for the path's MTU moves pages to an skb that does not count in the ubuf_info. */
static bool path_suits(struct sock *sk)
{
	const struct dst_entry *dst;
	bool is_remote;

	if (READ_ONCE(tcp_sk(sk)->mss_cache) < MIN_LOAN_MSS ||
	    READ_ONCE(sock_net(sk)->ipv4.sysctl_tcp_mtu_probing) || inet_csk(sk)->icsk_mtup.enabled)
		return false;
	rcu_read_lock();
	dst = rcu_dereference(sk->sk_dst_cache);
	is_remote = dst && !(READ_ONCE(dst->dev)->flags & IFF_LOOPBACK);
	rcu_read_unlock();
	return is_remote;
}

/* NULL unless an skb may take a reference to it, which it may not to the slab's. */
static struct page *lendable_page(const void *addr)
{
	struct page *page = NULL;

	if (is_vmalloc_addr(addr))
		page = vmalloc_to_page(addr);
	else if (virt_addr_valid(addr))
		page = virt_to_page(addr);
	return page && sendpage_ok(page) ? page : NULL;
}

static bool add_bvec(struct gather *gather, struct page *page, size_t offset, size_t bytes)
{
	if (gather->count == ARRAY_SIZE(gather->sockets->bvecs))
		return false;
	gather->sockets->bvecs[gather->count++] =
		(struct bio_vec){ .bv_page = page, .bv_len = bytes, .bv_offset = offset };
	gather->bytes += bytes;
	return true;
}

/* Each of these returns false if it has not added everything. */
static bool add_copy(struct gather *gather, const void *addr, size_t bytes)
{
	struct page_frag *frag = &gather->sockets->headers;

	if (bytes > frag->size - frag->offset || !add_bvec(gather, frag->page, frag->offset, bytes))
		return false;
	memcpy(page_address(frag->page) + frag->offset, addr, bytes);
	frag->offset += bytes;
	return true;
}

static bool add_in_place(struct gather *gather, const void *addr, size_t bytes)
{
	while (bytes) {
		size_t part = min_t(size_t, bytes, PAGE_SIZE - offset_in_page(addr));
		struct page *page = lendable_page(addr);

		if (!page || !add_bvec(gather, page, offset_in_page(addr), part))
			return false;
		gather->lent_bytes += part;
		addr += part;
		bytes -= part;
	}
	return true;
}

static void add_pieces(struct gather *gather, const struct os_piece *piece, size_t limit,
		       const struct os_piece *scratch)
{
	for (; gather->bytes < limit; piece++) {
		bool is_scratch = (size_t)(piece->addr - scratch->addr) < scratch->bytes;
		size_t bytes = min(piece->bytes, limit - gather->bytes);

		if (is_scratch ? !add_copy(gather, piece->addr, bytes)
			       : !add_in_place(gather, piece->addr, bytes))
			return;
	}
}

size_t rpk_socket_lend(struct os_socket *socket, const struct os_piece *pieces, size_t bytes,
		       struct os_loan *offer, int *sent)
{
	/* MSG_EOR keeps what follows out of the loan's last skb. */
	struct msghdr msg = { .msg_flags = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_ZEROCOPY | MSG_EOR };
	struct os_sockets *sockets = socket->sockets;
	struct gather gather = { .sockets = sockets };
	struct sock *sk = socket->sock->sk;
	/* The last two segments are copied, or the loan could wait for a delayed ACK. */
	size_t tail = 2 * READ_ONCE(tcp_sk(sk)->mss_cache);
	struct rpk_loan *loan;

	if (bytes < MIN_LOAN_BYTES + tail || !path_suits(sk) ||
	    !skb_page_frag_refill(PAGE_SIZE, &sockets->headers, RPK_SOCKET_GFP))
		return 0;
	add_pieces(&gather, pieces, bytes - tail, &offer->scratch);
	if (gather.lent_bytes < MIN_LOAN_BYTES)
		return 0;
	loan = loan_create(sockets->loop, &offer->returned);
	if (!loan)
		return 0;
	offer->is_taken = true;
	msg.msg_ubuf = &loan->ubuf;
	iov_iter_bvec(&msg.msg_iter, ITER_SOURCE, sockets->bvecs, gather.count, gather.bytes);
	*sent = sock_sendmsg(socket->sock, &msg);
	loan_put(NULL, &loan->ubuf, true);
	return gather.bytes;
}
