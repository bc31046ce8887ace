// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* A socket's two addresses. */
#include <net/addrconf.h>
#include <net/route.h>

#include "af_rds.h"

static int check_ipv4(struct net *net, const struct rp_addr *addr)
{
	__be32 ip;

	memcpy(&ip, addr->ip, sizeof(ip));
	if (ipv4_is_zeronet(ip) || ipv4_is_lbcast(ip) || ipv4_is_multicast(ip))
		return -EINVAL;
	return inet_addr_type(net, ip) == RTN_LOCAL ? 0 : -EADDRNOTAVAIL;
}

static int check_ipv6(struct net *net, const struct rp_addr *addr)
{
	bool is_local = false;
#if IS_REACHABLE(CONFIG_IPV6)
	struct net_device *dev;
	struct in6_addr ip;

	memcpy(&ip, addr->ip, sizeof(ip));
	if (ipv6_addr_any(&ip) || ipv6_addr_is_multicast(&ip))
		return -EINVAL;
	rcu_read_lock();
	dev = dev_get_by_index_rcu(net, addr->zone);
	is_local = (dev || !addr->zone) && ipv6_chk_addr(net, &ip, dev, 0);
	rcu_read_unlock();
#endif
	return is_local ? 0 : -EADDRNOTAVAIL;
}

int rprds_bind(struct socket *sock, struct sockaddr_unsized *name, int bytes)
{
	struct net *net = sock_net(sock->sk);
	struct rp_addr local;
	int err;

	if (rp_addr_from_sockaddr((struct sockaddr *)name, bytes, &local) != RP_OK)
		return -EINVAL;
	err = local.family == RP_IPV4 ? check_ipv4(net, &local) : check_ipv6(net, &local);
	return err ?: rprds_errno(rp_afrds_bind(rprds_sock(sock)->file, &local));
}

int rprds_connect(struct socket *sock, struct sockaddr_unsized *name, int bytes, int flags)
{
	struct rp_addr peer;

	if (bytes < (int)sizeof(name->sa_family))
		return -EINVAL;
	if (name->sa_family != AF_INET && name->sa_family != AF_INET6)
		return -EAFNOSUPPORT;
	if (rp_addr_from_sockaddr((struct sockaddr *)name, bytes, &peer) != RP_OK)
		return -EINVAL;
	return rprds_errno(rp_afrds_connect(rprds_sock(sock)->file, &peer));
}

int rprds_getname(struct socket *sock, struct sockaddr *name, int is_peer)
{
	struct rp_afrds_info info = rprds_query(sock);
	struct sockaddr_storage *storage = (struct sockaddr_storage *)name;

	if (is_peer)
		return rp_addr_to_sockaddr(&info.peer, storage) ?: -ENOTCONN;
	/* Unbound, it has the wildcard of its peer's family, or nothing but zeros. */
	if (!info.local.family)
		info.local.family = info.peer.family;
	memset(storage, 0, sizeof(struct sockaddr_in));
	return rp_addr_to_sockaddr(&info.local, storage) ?: sizeof(struct sockaddr_in);
}
