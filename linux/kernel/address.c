// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Between rp_addr and sockaddr. Any context. */
#include <net/ipv6.h>

#include "glue.h"

struct sockaddr *rpk_sockaddr(const struct rp_addr *addr, struct sockaddr_storage *storage)
{
	struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)storage;
	struct sockaddr_in *v4 = (struct sockaddr_in *)storage;

	memset(storage, 0, sizeof(*storage));
	if (addr->family == RP_IPV4) {
		v4->sin_family = AF_INET;
		v4->sin_port = htons(addr->port);
		memcpy(&v4->sin_addr, addr->ip, sizeof(v4->sin_addr));
	} else {
		v6->sin6_family = AF_INET6;
		v6->sin6_port = htons(addr->port);
		v6->sin6_scope_id = addr->zone;
		memcpy(&v6->sin6_addr, addr->ip, sizeof(v6->sin6_addr));
	}
	return (struct sockaddr *)storage;
}

/* `storage` is one of the id's two addresses. */
struct rp_addr rpk_addr_of(const struct rdma_cm_id *id, const struct sockaddr_storage *storage)
{
	const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)storage;
	const struct sockaddr_in *v4 = (const struct sockaddr_in *)storage;
	struct rp_addr addr = { .family = RP_IPV4, .port = ntohs(v4->sin_port) };

	if (storage->ss_family == AF_INET) {
		memcpy(addr.ip, &v4->sin_addr, sizeof(v4->sin_addr));
	} else if (ipv6_addr_v4mapped(&v6->sin6_addr)) {
		memcpy(addr.ip, &v6->sin6_addr.s6_addr32[3], sizeof(v4->sin_addr));
	} else {
		addr.family = RP_IPV6;
		memcpy(addr.ip, &v6->sin6_addr, sizeof(v6->sin6_addr));
		/* InfiniBand's request carries no zone. */
		if (ipv6_addr_type(&v6->sin6_addr) & IPV6_ADDR_LINKLOCAL)
			addr.zone = v6->sin6_scope_id ?: id->route.addr.dev_addr.bound_dev_if;
	}
	return addr;
}
