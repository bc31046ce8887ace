// SPDX-License-Identifier: MIT OR GPL-2.0-only
// IP over InfiniBand: local addresses, path lookup, and the IP CM header of the InfiniBand specification's annex A11.
#include "tests/illumos/model/fabric.h"

#include <inet/ip.h>
#include <sys/netstack.h>

enum { VERSION_AT = 1, PORT_AT = 2, SOURCE_AT = 4, DESTINATION_AT = 20, IP_BYTES = 16 };

static netstack_t stack;

static size_t length_of(const ibt_ip_addr_t* ip)
{
    return ip->family == AF_INET ? 4 : IP_BYTES;
}

// The HCA that has the address, whatever the state of its port.
static ibt_hca_hdl_t owner_of(const ibt_ip_addr_t* ip, int* port)
{
    static const uint8_t port1[] = {192, 0, 2}, port2[] = {198, 51, 100}, ipv6[15] = {0x20, 0x01, 0x0d, 0xb8};
    const uint8_t* bytes = (const uint8_t*)&ip->un;
    const size_t last = length_of(ip) - 1;
    *port = ip->family == AF_INET && bcmp(bytes, port2, last) == 0 ? 2 : 1;
    if (*port == 1 && bcmp(bytes, ip->family == AF_INET ? port1 : ipv6, last) != 0)
        return NULL;
    const int slot = bytes[last] - 1;
    return slot >= 0 && slot < MODEL_HCAS && fabric.hcas[slot].state != ABSENT ? &fabric.hcas[slot] : NULL;
}

netstack_t* netstack_find_by_zoneid(zoneid_t zone)
{
    host_count(HOST_NETSTACK, 1);
    return &stack;
}

void netstack_rele(netstack_t* released)
{
    host_count(HOST_NETSTACK, -1);
}

static ip_laddr_t verify(const ibt_ip_addr_t* ip)
{
    FABRIC_LOCKED;
    int port;
    return owner_of(ip, &port) != NULL ? IPVL_UNICAST_UP : IPVL_BAD;
}

ip_laddr_t ip_laddr_verify_v4(ipaddr_t address, zoneid_t zone, ip_stack_t* ip, boolean_t allow_groups)
{
    return verify(&(ibt_ip_addr_t){.family = AF_INET, .un.ip4addr = address});
}

ip_laddr_t ip_laddr_verify_v6(const in6_addr_t* address, zoneid_t zone, ip_stack_t* ip, boolean_t allow_groups,
                              uint_t scope)
{
    return verify(&(ibt_ip_addr_t){.family = AF_INET6, .un.ip6addr = *address});
}

static bool is_wildcard(const ibt_ip_addr_t* ip)
{
    static const uint8_t zeros[IP_BYTES];
    return ip->family != AF_UNSPEC && bcmp(&ip->un, zeros, length_of(ip)) == 0;
}

static ibt_path_info_t path_of(ibt_hca_hdl_t near, ibt_adds_vect_t route, uint8_t traffic_class)
{
    route.av_tclass = traffic_class;
    return (ibt_path_info_t){
        .pi_hca_guid = hca_guid(near),
        .pi_path_mtu = IB_MTU_1K,
        .pi_prim_cep_path = {.cep_adds_vect = route, .cep_pkey_ix = PKEY_INDEX, .cep_hca_port_num = route.av_port_num}};
}

// With no source given, a local destination is its own source, as in IP's routing.
ibt_status_t ibt_get_ip_paths(ibt_clnt_hdl_t client, ibt_path_flags_t flags, ibt_ip_path_attr_t* attr,
                              ibt_path_info_t* path, uint8_t* count, ibt_path_ip_src_t* source)
{
    SLEEPS_AND_FALLIBLE(ibt_get_ip_paths);
    const ibt_ip_addr_t *to = attr->ipa_dst_ip, *from = attr->ipa_src_ip.family != AF_UNSPEC ? &attr->ipa_src_ip : to;
    if (flags != IBT_PATH_NO_FLAGS || attr->ipa_ndst != 1 || attr->ipa_max_paths != 1)
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    if (is_wildcard(from) || is_wildcard(to))
        return IBT_NOT_SUPPORTED;
    if (from->family != to->family)
        return IBT_INVALID_PARAM;
    while (fabric.hold_lookups)
        fabric_wait();

    int from_port, to_port;
    ibt_hca_hdl_t near = owner_of(from, &from_port), far = owner_of(to, &to_port);
    if (near == NULL || far == NULL || !near->active[from_port - 1] || !far->active[to_port - 1])
        return IBT_FAILURE;
    *path = path_of(near, hca_route(near, from_port, far, to_port), attr->ipa_tclass);
    source->ip_primary = *from;
    *count = 1;
    return IBT_SUCCESS;
}

ibt_status_t ibt_get_paths(ibt_clnt_hdl_t client, ibt_path_flags_t flags, ibt_path_attr_t* attr, uint8_t room,
                           ibt_path_info_t* path, uint8_t* count)
{
    SLEEPS_AND_FALLIBLE(ibt_get_paths);
    if (flags != IBT_PATH_PKEY || attr->pa_pkey != PKEY || attr->pa_num_dgids != 1 || room != 1)
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    uint8_t from_port, to_port;
    ibt_hca_hdl_t near = hca_by_gid(attr->pa_sgid, &from_port), far = hca_by_gid(attr->pa_dgids[0], &to_port);
    if (near == NULL || far == NULL)
        return IBT_FAILURE;
    *path = path_of(near, hca_route(near, from_port, far, to_port), attr->pa_tclass);
    *count = 1;
    return IBT_SUCCESS;
}

ibt_status_t ibt_get_companion_port_gids(ib_gid_t gid, ib_guid_t hca_guid, ib_guid_t system_guid, ib_gid_t** gids,
                                         uint_t* count)
{
    SLEEPS_AND_FALLIBLE(ibt_get_companion_port_gids);
    uint8_t port;
    ibt_hca_hdl_t hca = hca_by_gid(gid, &port);
    if (hca == NULL || !hca->active[PORTS - port])
        return IBT_FAILURE;
    *gids = kmem_zalloc(sizeof **gids, KM_SLEEP);
    **gids = hca_gid(hca, PORTS + 1 - port);
    *count = 1;
    return IBT_SUCCESS;
}

ib_svc_id_t ibt_get_ip_sid(uint8_t protocol, in_port_t port)
{
    return 1U << 24 | (uint32_t)protocol << 16 | port;
}

// An IPv4 address fills the end of its field.
ibt_status_t ibt_format_ip_private_data(ibt_ip_cm_info_t* info, ibt_priv_data_len_t room, void* data)
{
    FALLIBLE(ibt_format_ip_private_data);
    if (room < IBT_IP_HDR_PRIV_DATA_SZ || info->src_addr.family != info->dst_addr.family)
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    uint8_t* header = data;
    const size_t length = length_of(&info->src_addr);
    bzero(header, IBT_IP_HDR_PRIV_DATA_SZ);
    header[VERSION_AT] = info->src_addr.family == AF_INET ? 0x40 : 0x60;
    bcopy(&info->src_port, header + PORT_AT, sizeof info->src_port);
    bcopy(&info->src_addr.un, header + SOURCE_AT + IP_BYTES - length, length);
    bcopy(&info->dst_addr.un, header + DESTINATION_AT + IP_BYTES - length, length);
    return IBT_SUCCESS;
}

ibt_status_t ibt_get_ip_data(ibt_priv_data_len_t bytes, void* data, ibt_ip_cm_info_t* info)
{
    FALLIBLE(ibt_get_ip_data);
    const uint8_t* header = data;
    if (bytes < IBT_IP_HDR_PRIV_DATA_SZ || (header[VERSION_AT] != 0x40 && header[VERSION_AT] != 0x60))
        return IBT_INVALID_PARAM;
    (void)memset(info, 0xdb, sizeof *info);
    info->src_addr.family = info->dst_addr.family = header[VERSION_AT] == 0x40 ? AF_INET : AF_INET6;
    const size_t length = length_of(&info->src_addr);
    bcopy(header + PORT_AT, &info->src_port, sizeof info->src_port);
    bcopy(header + SOURCE_AT + IP_BYTES - length, &info->src_addr.un, length);
    bcopy(header + DESTINATION_AT + IP_BYTES - length, &info->dst_addr.un, length);
    return IBT_SUCCESS;
}
