// SPDX-License-Identifier: MIT OR GPL-2.0-only
#ifndef RDMAPORT_LINUX_AF_RDS_H
#define RDMAPORT_LINUX_AF_RDS_H

#include <linux/rds.h>
#include <net/sock.h>

#include "rdmaport/afrds.h"
#include "rdmaport/os.h"

#if !HAVE_SOCKADDR_UNSIZED
#define sockaddr_unsized sockaddr
#endif

struct rprds_sock {
	struct sock sk;
	struct rp_afrds_host *host;
	struct rp_afrds_socket *file;
	bool has_transport; /* by SO_RDS_TRANSPORT */
};

static inline struct rprds_sock *rprds_sock(struct socket *sock)
{
	return container_of(sock->sk, struct rprds_sock, sk);
}

static inline struct rp_afrds_info rprds_query(struct socket *sock)
{
	struct rp_afrds_info info = { .size = sizeof(info) };

	rp_afrds_query(rprds_sock(sock)->file, &info);
	return info;
}

/* 0 or a negative errno, as net/rds would give. */
static inline int rprds_errno(rp_status status)
{
	switch (status) {
	case RP_E_STATE:
		return -ENOTCONN;
	case RP_E_BAD_ADDRESS:
		return -EFAULT;
	case RP_E_CONGESTED:
	case RP_E_NO_RESOURCES:
		return -ENOBUFS;
	case RP_E_TOO_BIG:
		return -EMSGSIZE;
	default:
		return -rp_status_errno(status);
	}
}

/* messages.c */
extern const struct rp_afrds_system rprds_system;
int rprds_sendmsg(struct socket *sock, struct msghdr *msg, size_t bytes);
int rprds_recvmsg(struct socket *sock, struct msghdr *msg, size_t capacity, int flags);
__poll_t rprds_poll(struct file *file, struct socket *sock, poll_table *wait);

/* options.c */
int rprds_setsockopt(struct socket *sock, int level, int name, sockptr_t value, unsigned int bytes);
int rprds_getsockopt(struct socket *sock, int level, int name, char __user *value,
		     int __user *bytes);
int rprds_ioctl(struct socket *sock, unsigned int command, unsigned long arg);

/* names.c */
int rprds_bind(struct socket *sock, struct sockaddr_unsized *name, int bytes);
int rprds_connect(struct socket *sock, struct sockaddr_unsized *name, int bytes, int flags);
int rprds_getname(struct socket *sock, struct sockaddr *name, int is_peer);

#endif
