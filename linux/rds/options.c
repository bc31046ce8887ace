// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Options of level SOL_RDS, and the two ioctls. */
#include <linux/in.h>
#include <linux/uaccess.h>

#include "af_rds.h"

/* The length alone says which family it is. */
static int cancel_sent_to(struct socket *sock, struct sockaddr *name, size_t bytes)
{
	struct rp_addr peer;

	name->sa_family = bytes < sizeof(struct sockaddr_in6) ? AF_INET : AF_INET6;
	if (rp_addr_from_sockaddr(name, bytes, &peer) != RP_OK)
		return -EINVAL;
	return rprds_errno(rp_afrds_cancel(rprds_sock(sock)->file, &peer));
}

static bool has_transport(struct socket *sock)
{
	return READ_ONCE(rprds_sock(sock)->has_transport) || rprds_query(sock).local.family;
}

/* RDS_TRANS_IB means RDMA, of any kind. */
static int set_transport(struct socket *sock, int transport, size_t bytes)
{
	if (has_transport(sock))
		return -EOPNOTSUPP;
	if (bytes != sizeof(transport) || transport < 0 || transport >= RDS_TRANS_COUNT)
		return -EINVAL;
	if (transport != RDS_TRANS_IB)
		return -ENOPROTOOPT;
	WRITE_ONCE(rprds_sock(sock)->has_transport, true);
	return 0;
}

int rprds_setsockopt(struct socket *sock, int level, int name, sockptr_t value, unsigned int bytes)
{
	union {
		int number;
		struct sockaddr addr;
		u8 longest[sizeof(struct rds_get_mr_for_dest_args) +
			   1]; /* so that too long shows */
	} copy = {};
	size_t copied = min_t(size_t, bytes, sizeof(copy.longest));
	rp_status status;

	if (level != SOL_RDS)
		return -ENOPROTOOPT;
	if (copy_from_sockptr(&copy, value, copied))
		return -EFAULT;
	if (name == RDS_CANCEL_SENT_TO)
		return cancel_sent_to(sock, &copy.addr, copied);
	if (name == SO_RDS_TRANSPORT)
		return set_transport(sock, copy.number, copied);
	status = rp_afrds_set_option(rprds_sock(sock)->file, name, &copy, copied);
	return status == RP_E_UNSUPPORTED ? -ENOPROTOOPT : rprds_errno(status);
}

/* Unlike any other option, a table returns the size of its rows. */
static int get_table(struct socket *sock, int name, char __user *value, int capacity,
		     int __user *bytes)
{
	struct rp_afrds_range table = { (uintptr_t)value, capacity };
	u32 row_bytes;
	rp_status status = rp_afrds_list(rprds_sock(sock)->host, name, &table, &row_bytes);

	if (status == RP_E_UNSUPPORTED)
		return -ENOPROTOOPT;
	if (status != RP_OK && status != RP_E_TOO_BIG)
		return rprds_errno(status);
	if (put_user(min_t(u64, table.bytes, INT_MAX), bytes))
		return -EFAULT;
	return status == RP_OK ? row_bytes : -ENOSPC;
}

int rprds_getsockopt(struct socket *sock, int level, int name, char __user *value,
		     int __user *bytes)
{
	int capacity, answer;

	if (level != SOL_RDS)
		return -ENOPROTOOPT;
	if (get_user(capacity, bytes))
		return -EFAULT;
	if (capacity < 0)
		return -EINVAL;
	switch (name) {
	case RDS_RECVERR:
		answer = rprds_query(sock).reports_errors;
		break;
	case RDS_CONG_MONITOR:
		answer = rprds_query(sock).monitors_congestion;
		break;
	case SO_RDS_TRANSPORT:
		answer = has_transport(sock) ? RDS_TRANS_IB : RDS_TRANS_NONE;
		break;
	default:
		return get_table(sock, name, value, capacity, bytes);
	}
	if (capacity < sizeof(answer))
		return -EINVAL;
	return put_user(answer, (int __user *)value) ?: put_user((int)sizeof(answer), bytes);
}

int rprds_ioctl(struct socket *sock, unsigned int command, unsigned long arg)
{
	rds_tos_t __user *value = (rds_tos_t __user *)arg;
	rds_tos_t tos = rprds_query(sock).type_of_service;

	if (command == SIOCRDSGETTOS)
		return put_user(tos, value);
	if (command != SIOCRDSSETTOS)
		return -ENOIOCTLCMD;
	if (get_user(tos, value))
		return -EFAULT;
	return rprds_errno(rp_afrds_set_type_of_service(rprds_sock(sock)->file, tos));
}
