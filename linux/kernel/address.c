// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Between rp_addr and sockaddr. Any context. */
#include <net/ipv6.h>

#include "glue.h"

struct sockaddr *rpk_sockaddr(const struct rp_addr *addr, struct sockaddr_storage *storage)
{
	rp_addr_to_sockaddr(addr, storage);
	return (struct sockaddr *)storage;
}

/* `storage` is one of the id's two addresses. */
struct rp_addr rpk_addr_of(const struct rdma_cm_id *id, const struct sockaddr_storage *storage)
{
	const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)storage;
	struct rp_addr addr;

	if (rp_addr_from_sockaddr((const struct sockaddr *)storage, sizeof(*storage), &addr))
		return addr;
	/* InfiniBand's request carries no zone. */
	if (addr.family == RP_IPV6 && !addr.zone &&
	    ipv6_addr_type(&v6->sin6_addr) & IPV6_ADDR_LINKLOCAL)
		addr.zone = id->route.addr.dev_addr.bound_dev_if;
	return addr;
}
