// SPDX-License-Identifier: MIT OR GPL-2.0-only
// IP addresses, ports, service ids, GIDs, and the private data of a handshake.
#include "illumos/ibtf/ibtf.h"

#include <inet/ip.h>
#include <sys/netstack.h>

enum { FIRST_DYNAMIC_PORT = 32768, DYNAMIC_PORTS = 32768 };

static uint32_t ports_picked;

void ibtf_to_ip(const struct rp_addr* addr, ibt_ip_addr_t* ip)
{
    bzero(ip, sizeof *ip);
    ip->family = addr->family == RP_IPV4 ? AF_INET : AF_INET6;
    ip->ip6_scope_id = addr->zone;
    bcopy(addr->ip, &ip->un, sizeof addr->ip);
}

void ibtf_from_ip(const ibt_ip_addr_t* ip, uint16_t port, struct rp_addr* addr)
{
    bzero(addr, sizeof *addr);
    addr->family = ip->family == AF_INET ? RP_IPV4 : RP_IPV6;
    addr->port = port;
    bcopy(&ip->un, addr->ip, ip->family == AF_INET ? sizeof ip->un.ip4addr : sizeof ip->un.ip6addr);
}

bool ibtf_is_wildcard(const struct rp_addr* addr)
{
    static const uint8_t zeros[sizeof addr->ip];
    return bcmp(addr->ip, zeros, sizeof zeros) == 0;
}

// The IP CM header has no room for a zone, so none is compared.
bool ibtf_covers(const struct ibtf_ep* bound, const struct rp_addr* addr)
{
    const struct rp_addr* own = &bound->address;
    if (ibtf_is_wildcard(own))
        return own->family == addr->family || (own->family == RP_IPV6 && !bound->owner->is_ipv6_only);
    return own->family == addr->family && bcmp(own->ip, addr->ip, sizeof addr->ip) == 0;
}

rp_status ibtf_refuse_loopback(const struct os_instance* instance, const struct rp_addr* addr)
{
    static const uint8_t loopback6[sizeof addr->ip] = {[15] = 1};
    if (addr->family == RP_IPV4 ? addr->ip[0] != 127 : bcmp(addr->ip, loopback6, sizeof loopback6) != 0)
        return RP_OK;
    return rp_loop_note(instance->loop, RP_E_NO_DEVICE, "IBTF has no loopback; use an IP-over-InfiniBand address");
}

// Asks IP rather than ibt_get_src_ip, which sleeps in ioctls and knows only one address of each port.
rp_status ibtf_check_local(const struct os_ep* ep)
{
    if (ibtf_is_wildcard(&ep->local))
        return RP_OK;
    const rp_status status = ibtf_refuse_loopback(ep->instance, &ep->local);
    if (status != RP_OK)
        return status;

    ibt_ip_addr_t ip;
    ibtf_to_ip(&ep->local, &ip);
    netstack_t* stack = netstack_find_by_zoneid(GLOBAL_ZONEID);
    if (stack == NULL)
        return RP_E_ADDRESS_NOT_LOCAL;
    const ip_laddr_t kind =
        ip.family == AF_INET
            ? ip_laddr_verify_v4(ip.un.ip4addr, GLOBAL_ZONEID, stack->netstack_ip, B_FALSE)
            : ip_laddr_verify_v6(&ip.un.ip6addr, GLOBAL_ZONEID, stack->netstack_ip, B_FALSE, ip.ip6_scope_id);
    netstack_rele(stack);
    return kind == IPVL_UNICAST_UP || kind == IPVL_UNICAST_DOWN ? RP_OK : RP_E_ADDRESS_NOT_LOCAL;
}

// The same numbers as in Linux's port spaces. Despite its type, the port is taken in host order.
ib_svc_id_t ibtf_service_id(uint16_t port, bool is_datagram)
{
    return ibt_get_ip_sid(is_datagram ? IPPROTO_UDP : IPPROTO_TCP, port);
}

uint16_t ibtf_next_port(void)
{
    return (uint16_t)(FIRST_DYNAMIC_PORT + atomic_inc_32_nv(&ports_picked) % DYNAMIC_PORTS);
}

// IBTF keeps the halves of a GID in host order.
void ibtf_gid_to_bytes(ib_gid_t gid, uint8_t bytes[16])
{
    const uint64_t halves[] = {htonll(gid.gid_prefix), htonll(gid.gid_guid)};
    bcopy(halves, bytes, sizeof halves);
}

ib_gid_t ibtf_gid_from_bytes(const uint8_t bytes[16])
{
    uint64_t halves[2];
    bcopy(bytes, halves, sizeof halves);
    ib_gid_t gid;
    gid.gid_prefix = htonll(halves[0]);
    gid.gid_guid = htonll(halves[1]);
    return gid;
}

void ibtf_describe_route(const ibt_adds_vect_t* route, struct rp_destination* destination)
{
    destination->lid = route->av_dlid;
    destination->service_level = route->av_srvl;
    destination->is_global = route->av_send_grh;
    if (!route->av_send_grh)
        return;
    ibtf_gid_to_bytes(route->av_dgid, destination->gid);
    destination->flow_label = route->av_flow;
    destination->traffic_class = route->av_tclass;
    destination->hop_limit = route->av_hop;
}

rp_status ibtf_format_request(const struct os_ep* ep, const struct os_hello* hello, uint8_t* data)
{
    ibt_ip_cm_info_t header;
    ibtf_to_ip(&ep->local, &header.src_addr);
    ibtf_to_ip(&ep->peer, &header.dst_addr);
    header.src_port = htons(ep->local.port); // copied to the wire as it is
    bcopy(hello->private_data, data + IBT_IP_HDR_PRIV_DATA_SZ, hello->private_data_bytes);
    return ibtf_status(ep->instance, "ibt_format_ip_private_data",
                       ibt_format_ip_private_data(&header, IBT_IP_HDR_PRIV_DATA_SZ, data));
}

void ibtf_keep_data(struct os_hello* hello, const void* data, uint32_t bytes)
{
    hello->private_data_bytes = data != NULL ? bytes : 0;
    if (hello->private_data_bytes != 0)
        bcopy(data, hello->private_data, hello->private_data_bytes);
}
