// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What socket.c and socket_loan.c share. socket.c explains the design. */
#ifndef RDMAPORT_LINUX_SOCKET_H
#define RDMAPORT_LINUX_SOCKET_H

#include <linux/bvec.h>
#include <linux/net.h>
#include <linux/wait.h>

#include "os/socket.h"

/*
 * For TCP's buffers. The loop must get back to its other sockets, whose replies may be what frees
 * memory, so an allocation fails rather than retries. It may use the reserves of atomic ones.
 */
#define RPK_SOCKET_GFP (GFP_NOIO | __GFP_HIGH | __GFP_NORETRY | __GFP_NOWARN)

struct os_sockets {
	struct rp_loop *loop;
	/* For one lending write at a time. */
	struct page_frag headers;
	struct bio_vec bvecs[OS_SOCKET_MAX_PIECES];
};

struct os_socket {
	struct socket *sock;
	struct os_sockets *sockets;
	/* While there is an interest, `waiter` is on the socket's wait queue, and posts `task`. */
	unsigned int interest;
	struct wait_queue_entry waiter;
	struct rp_task task;
	os_socket_handler *ready;
	void *context;
	bool *is_closed; /* on the stack of the task, while `ready` runs */
};

/*
 * Offers TCP the start of a write of `bytes`, by reference. Returns how much it offered, which is 0
 * if lending would not pay, and leaves in `sent` what sendmsg() made of that.
 */
size_t rpk_socket_lend(struct os_socket *socket, const struct os_piece *pieces, size_t bytes,
		       struct os_loan *loan, int *sent);

#endif
