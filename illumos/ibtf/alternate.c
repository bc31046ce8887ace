// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A connection's alternate path, from the HCA's other port to the peer's.
//
// IBT_PATH_APM would not do. In a lookup by IP address it leads to the same port of the peer, whose failure then takes
// both paths, and from the HCA's last port it finds none.
#include "illumos/ibtf/ibtf.h"

enum { FULL_MEMBER = 0x8000 };

// Zero unless the HCA can migrate, and has another active port.
static ib_gid_t other_gid(const ibt_path_info_t* path)
{
    ib_gid_t gid;
    bzero(&gid, sizeof gid);
    mutex_enter(&ibtf_lock);
    const struct ibtf_hca* hca = ibtf_hca_by_guid(path->pi_hca_guid);
    if (hca != NULL && (hca->attr.hca_flags & IBT_HCA_AUTO_PATH_MIG)) {
        for (int port = 1; port <= IBTF_MAX_PORTS && gid.gid_guid == 0; ++port) {
            if (port != path->pi_prim_cep_path.cep_hca_port_num)
                gid = hca->ports[port - 1].gid;
        }
    }
    mutex_exit(&ibtf_lock);
    return gid;
}

// A connection has one partition and one MTU for both its paths.
static bool try_peer_port(ibt_path_info_t* path, ibt_path_attr_t* attr, ib_gid_t* gid)
{
    ibt_path_info_t found;
    uint8_t count;
    bzero(&found, sizeof found);
    attr->pa_dgids = gid;
    if (ibt_get_paths(ibtf_client, IBT_PATH_PKEY, attr, 1, &found, &count) != IBT_SUCCESS ||
        found.pi_path_mtu < path->pi_path_mtu)
        return false;
    path->pi_alt_cep_path = found.pi_prim_cep_path;
    path->pi_alt_pkt_lt = found.pi_prim_pkt_lt;
    return true;
}

void ibtf_find_alternate(ibt_path_info_t* path, uint16_t pkey)
{
    ibt_adds_vect_t* primary = &path->pi_prim_cep_path.cep_adds_vect;
    ibt_path_attr_t attr = {.pa_sgid = other_gid(path),
                            .pa_hca_guid = path->pi_hca_guid,
                            .pa_num_dgids = 1,
                            .pa_tclass = primary->av_tclass,
                            .pa_pkey = pkey | FULL_MEMBER};
    if (attr.pa_sgid.gid_guid == 0)
        return;
    bool found = false;
    ib_gid_t* companions;
    uint_t count;
    if (ibt_get_companion_port_gids(primary->av_dgid, 0, 0, &companions, &count) == IBT_SUCCESS) {
        found = try_peer_port(path, &attr, &companions[0]);
        kmem_free(companions, count * sizeof *companions);
    }
    if (!found)
        (void)try_peer_port(path, &attr, &primary->av_dgid);
}

// The CM loads an alternate path with an acknowledgement timeout of 0, which means none: after a migration, a Send to
// a dead peer would wait for ever.
rp_status ibtf_time_alternate(const struct os_ep* ep, ibt_channel_hdl_t channel)
{
    ibt_qp_query_attr_t attr;
    const ibt_status_t status = ibt_query_qp(channel, &attr);
    if (status != IBT_SUCCESS)
        return ibtf_status(ep->instance, "ibt_query_qp", status);
    ibt_qp_info_t* info = &attr.qp_info;
    info->qp_current_state = info->qp_state = IBT_STATE_RTS;
    info->qp_transport.rc.rc_alt_path.cep_timeout = info->qp_transport.rc.rc_path.cep_timeout;
    return ibtf_status(ep->instance, "ibt_modify_qp",
                       ibt_modify_qp(channel, IBT_CEP_SET_STATE | IBT_CEP_SET_ALT_PATH, info, NULL));
}
