// SPDX-License-Identifier: MIT OR GPL-2.0-only
// From an IP address to an HCA and a path.
//
// ibt_get_ip_paths waits for ARP and the subnet administrator, and cannot be cancelled. So it runs on a task queue that
// all loops share, and an endpoint that ends meanwhile leaves its lookup behind. The core keeps the timeout.
#include "illumos/ibtf/ibtf.h"

enum { LOOKUP_THREADS = 8, MAX_LOOKUPS = 4096 };

struct ibtf_lookup {
    struct os_ep* ep; // under ibtf_lock; null once abandoned
    ibt_ip_addr_t peer;
    ibt_ip_path_attr_t attr;
    ibt_path_info_t path;
    ibt_path_ip_src_t source;
    uint16_t pkey;
    bool wants_alternate;
};

static ddi_taskq_t* lookup_queue;
static uint32_t lookups;

bool ibtf_paths_init(void)
{
    lookup_queue = ddi_taskq_create(NULL, "rdmaport_path", LOOKUP_THREADS, TASKQ_DEFAULTPRI, 0);
    return lookup_queue != NULL;
}

void ibtf_paths_wait(void)
{
    ddi_taskq_wait(lookup_queue);
}

void ibtf_paths_fini(void)
{
    ddi_taskq_destroy(lookup_queue);
}

bool ibtf_dispatch(void (*run)(void*), void* argument)
{
    return ddi_taskq_dispatch(lookup_queue, run, argument, DDI_NOSLEEP) == DDI_SUCCESS;
}

void ibtf_add_path(struct os_paths* paths, const struct ibtf_hca* hca, uint8_t port, uint16_t pkey,
                   const ibt_adds_vect_t* route)
{
    if (port == 0)
        return;
    struct rp_cm_path* path = &paths->path[paths->count++];
    ibtf_gid_to_bytes(route->av_sgid, path->local_gid);
    ibtf_gid_to_bytes(route->av_dgid, path->peer_gid);
    path->local_lid = ibtf_port_of(hca, port).lid + route->av_src_path;
    path->peer_lid = route->av_dlid;
    path->pkey = pkey;
    path->flow_label = route->av_flow;
    path->service_level = route->av_srvl;
    path->traffic_class = route->av_tclass;
    path->hop_limit = route->av_hop;
}

static void discard(struct ibtf_lookup* lookup)
{
    kmem_free(lookup, sizeof *lookup);
    (void)atomic_dec_32_nv(&lookups);
}

static rp_status lookup_failure(const struct os_ep* ep, ibt_status_t status)
{
    if (status == IBT_INSUFF_KERNEL_RESOURCE || status == IBT_INSUFF_RESOURCE)
        return ibtf_status(ep->instance, "ibt_get_ip_paths", status);
    if (status == IBT_NOT_SUPPORTED || status == IBT_NO_HCAS_AVAILABLE || list_is_empty(&ibtf_hcas))
        return rp_loop_note(ep->instance->loop, RP_E_NO_DEVICE, "no InfiniBand HCA serves the address");
    return rp_loop_note(ep->instance->loop, RP_E_UNREACHABLE, "the peer was not found over IP-over-InfiniBand");
}

static void keep_path(struct os_ep* ep, const struct ibtf_hca* hca, const struct ibtf_lookup* lookup)
{
    struct ibtf_ep* state = ep->state;
    const ibt_cep_path_t *primary = &lookup->path.pi_prim_cep_path, *alternate = &lookup->path.pi_alt_cep_path;
    state->path = lookup->path;
    state->port = primary->cep_hca_port_num;
    state->pkey = lookup->pkey;
    ibtf_add_path(&ep->paths, hca, primary->cep_hca_port_num, lookup->pkey, &primary->cep_adds_vect);
    ibtf_add_path(&ep->paths, hca, alternate->cep_hca_port_num, lookup->pkey, &alternate->cep_adds_vect);
    ep->paths.path[0].mtu_bytes = ep->paths.path[1].mtu_bytes = ibtf_mtu_bytes(lookup->path.pi_path_mtu);
}

// With ibtf_lock.
static void report(const struct ibtf_lookup* lookup, ibt_status_t status)
{
    struct os_ep* ep = lookup->ep;
    struct ibtf_ep* state = ep->state;
    state->lookup = NULL;
    if (status != IBT_SUCCESS) {
        core_ep_ended(ep, lookup_failure(ep, status), NULL);
        return;
    }
    const struct ibtf_hca* hca = ibtf_hca_by_guid(lookup->path.pi_hca_guid);
    if (hca == NULL || hca->id == 0) {
        core_ep_ended(ep, RP_E_NO_DEVICE, NULL);
        return;
    }
    keep_path(ep, hca, lookup);
    // Nothing is routed by the source port, so an unbound endpoint does not reserve one.
    if (lookup->attr.ipa_src_ip.family == AF_UNSPEC)
        ibtf_from_ip(&lookup->source.ip_primary, ep->local.port != 0 ? ep->local.port : ibtf_next_port(), &ep->local);
    core_ep_resolved(ep, hca->id);
}

static ibt_status_t find_paths(struct ibtf_lookup* lookup)
{
    const ibt_cep_path_t* primary = &lookup->path.pi_prim_cep_path;
    uint8_t found;
    ibt_status_t status =
        ibt_get_ip_paths(ibtf_client, IBT_PATH_NO_FLAGS, &lookup->attr, &lookup->path, &found, &lookup->source);
    if (status == IBT_SUCCESS)
        status = ibt_index2pkey_byguid(lookup->path.pi_hca_guid, primary->cep_hca_port_num, primary->cep_pkey_ix,
                                       &lookup->pkey);
    if (status == IBT_SUCCESS && lookup->wants_alternate)
        ibtf_find_alternate(&lookup->path, lookup->pkey);
    return status;
}

static void look_up(void* argument)
{
    struct ibtf_lookup* lookup = argument;
    mutex_enter(&ibtf_lock);
    if (lookup->ep != NULL) {
        mutex_exit(&ibtf_lock);
        const ibt_status_t status = find_paths(lookup);
        mutex_enter(&ibtf_lock);
        if (lookup->ep != NULL)
            report(lookup, status);
    }
    mutex_exit(&ibtf_lock);
    discard(lookup);
}

static struct ibtf_lookup* prepare(struct os_ep* ep)
{
    struct ibtf_lookup* lookup = NULL;
    if (atomic_inc_32_nv(&lookups) <= MAX_LOOKUPS)
        lookup = kmem_zalloc(sizeof *lookup, KM_NOSLEEP);
    if (lookup == NULL) {
        (void)atomic_dec_32_nv(&lookups);
        return NULL;
    }
    lookup->ep = ep;
    ibtf_to_ip(&ep->peer, &lookup->peer);
    lookup->attr.ipa_dst_ip = &lookup->peer;
    lookup->attr.ipa_ndst = 1;
    lookup->attr.ipa_max_paths = 1;
    lookup->attr.ipa_zoneid = GLOBAL_ZONEID;
    lookup->attr.ipa_tclass = ep->type_of_service; // IBTF cannot ask for a QoS class
    lookup->wants_alternate = !ep->is_datagram;
    // IBTF refuses a wildcard source; it wants none at all.
    if (!ibtf_is_wildcard(&ep->local))
        ibtf_to_ip(&ep->local, &lookup->attr.ipa_src_ip);
    return lookup;
}

rp_status ibtf_resolve(struct os_ep* ep, uint64_t timeout_ns)
{
    struct ibtf_ep* state = ep->state;
    const rp_status status = ibtf_refuse_loopback(ep->instance, &ep->peer);
    if (status != RP_OK) {
        core_ep_ended(ep, status, NULL);
        return RP_OK;
    }
    struct ibtf_lookup* lookup = prepare(ep);
    if (lookup == NULL)
        return rp_loop_note(ep->instance->loop, RP_E_NO_RESOURCES, "no room for another path lookup");
    state->lookup = lookup;
    if (ibtf_dispatch(look_up, lookup))
        return RP_OK;
    state->lookup = NULL;
    discard(lookup);
    return RP_E_NO_MEMORY;
}

void ibtf_resolve_abandon(struct os_ep* ep)
{
    struct ibtf_ep* state = ep->state;
    mutex_enter(&ibtf_lock);
    if (state->lookup != NULL)
        state->lookup->ep = NULL;
    state->lookup = NULL;
    mutex_exit(&ibtf_lock);
}
