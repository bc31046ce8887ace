// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The one client, the HCAs and their coming and going.
#include "tests/illumos/model/fabric.h"

#define FIRST_GUID 0x0200000000000100ULL
#define SUBNET_PREFIX 0xfe80000000000000ULL

struct ibtl_clnt_s {
    ibt_clnt_modinfo_t* info; // null unless attached
    void* private;
    int running_handlers;
};

static struct ibtl_clnt_s client;

static ibt_hca_attr_t attributes(enum model_driver driver)
{
    const bool tavor = driver == MODEL_TAVOR;
    return (ibt_hca_attr_t){
        .hca_flags = IBT_HCA_RNR_NAK | IBT_HCA_SRQ | IBT_HCA_UD_MULTICAST | IBT_HCA_AUTO_PATH_MIG | IBT_HCA_ATOMICS_HCA,
        .hca_flags2 = tavor ? 0 : IBT_HCA2_MEM_MGT_EXT,
        .hca_max_chan_sz = tavor ? 65536 : 16352,
        .hca_nports = 1,
        .hca_max_sgl = MAX_SEGMENTS,
        .hca_max_cq_sz = tavor ? 131071 : 262143,
        .hca_max_cq_handlers = tavor ? 0 : 4,
        .hca_max_srqs_sz = 16384,
        .hca_max_srq_sgl = MAX_SEGMENTS - 1,
        .hca_max_memr_len = 1ULL << 36,
        .hca_max_rdma_in_chan = tavor ? 4 : 16,
        .hca_max_rdma_out_chan = tavor ? 4 : 16,
    };
}

ib_guid_t hca_guid(ibt_hca_hdl_t hca)
{
    return FIRST_GUID + 16 * (uint64_t)(hca - fabric.hcas);
}

ib_gid_t hca_gid(ibt_hca_hdl_t hca, int port)
{
    ib_gid_t gid;
    gid.gid_prefix = SUBNET_PREFIX;
    gid.gid_guid = hca_guid(hca) + port;
    return gid;
}

uint16_t hca_lid(ibt_hca_hdl_t hca, int port)
{
    return (uint16_t)((hca - fabric.hcas) * PORTS + port);
}

ibt_adds_vect_t hca_route(ibt_hca_hdl_t from, int from_port, ibt_hca_hdl_t to, int to_port)
{
    return (ibt_adds_vect_t){.av_sgid = hca_gid(from, from_port),
                             .av_dgid = hca_gid(to, to_port),
                             .av_dlid = hca_lid(to, to_port),
                             .av_port_num = (uint8_t)from_port};
}

static ibt_hca_hdl_t hca_by_guid(ib_guid_t guid)
{
    for (ibt_hca_hdl_t hca = fabric.hcas; hca < fabric.hcas + MODEL_HCAS; ++hca) {
        if (hca->state != ABSENT && hca_guid(hca) == guid)
            return hca;
    }
    return NULL;
}

ibt_hca_hdl_t hca_by_gid(ib_gid_t gid, uint8_t* port)
{
    *port = gid.gid_guid % 16;
    ibt_hca_hdl_t hca = hca_by_guid(gid.gid_guid - *port);
    return hca != NULL && *port >= 1 && *port <= PORTS && hca->active[*port - 1] ? hca : NULL;
}

// Only the handlers of events about a whole HCA or port may sleep.
void client_tell(ibt_hca_hdl_t hca, ibt_async_code_t code, ibt_async_event_t* event)
{
    const ibt_clnt_modinfo_t* info = client.info;
    if (info == NULL || (!hca->open && code != IBT_HCA_ATTACH_EVENT))
        return;
    ibt_hca_hdl_t handle = hca->open ? hca : NULL;
    void* private = client.private;
    ++client.running_handlers;
    handler_begin();
    if (event->ev_hca_guid != 0 && code != IBT_ERROR_LOCAL_CATASTROPHIC)
        *host_context() = HOST_THREAD;
    info->mi_async_handler(private, handle, code, event);
    handler_end();
    --client.running_handlers;
    fabric_changed();
}

static void announce_port(ibt_hca_hdl_t hca, int port, ibt_async_code_t code)
{
    ibt_async_event_t event = {.ev_hca_guid = hca_guid(hca), .ev_port = (uint8_t)port};
    client_tell(hca, code, &event);
}

static void announce(ibt_hca_hdl_t hca, ibt_async_code_t code)
{
    announce_port(hca, 0, code);
}

void model_attach(int slot, enum model_driver driver)
{
    FABRIC_LOCKED;
    ibt_hca_hdl_t hca = &fabric.hcas[slot];
    hca->state = ATTACHED;
    hca->driver = driver;
    hca->attr = attributes(driver);
    hca->active[0] = true;
    hca->active[1] = false;
    announce(hca, IBT_HCA_ATTACH_EVENT);
}

bool model_detach(int slot)
{
    FABRIC_LOCKED;
    ibt_hca_hdl_t hca = &fabric.hcas[slot];
    hca->state = DETACHING;
    announce(hca, IBT_HCA_DETACH_EVENT);
    cm_audit(hca);
    if (!hca->open && hca->bindings == 0) {
        hca->state = ABSENT;
        return true;
    }
    host_breach(RULE_hca_left_open, hca->open ? "the HCA is open after its detach event" : "a service is still bound");
    hca->state = ATTACHED;
    announce(hca, IBT_HCA_ATTACH_EVENT);
    return false;
}

void model_set_port(int slot, int port, bool active)
{
    FABRIC_LOCKED;
    fabric.hcas[slot].active[port - 1] = active;
    announce_port(&fabric.hcas[slot], port, active ? IBT_EVENT_PORT_UP : IBT_ERROR_PORT_DOWN);
}

void model_restart_subnet_manager(int slot, int port)
{
    FABRIC_LOCKED;
    announce_port(&fabric.hcas[slot], port, IBT_CLNT_REREG_EVENT);
}

void model_kill_hca(int slot)
{
    FABRIC_LOCKED;
    announce(&fabric.hcas[slot], IBT_ERROR_LOCAL_CATASTROPHIC);
}

ibt_status_t ibt_attach(ibt_clnt_modinfo_t* info, dev_info_t* device, void* private, ibt_clnt_hdl_t* handle)
{
    SLEEPS_AND_FALLIBLE(ibt_attach);
    if (client.info != NULL || info->mi_clnt_name == NULL || info->mi_ibt_version != IBTI_V_CURR ||
        (device == NULL && info->mi_clnt_class != IBT_GENERIC_MISC))
        return refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
    client.info = info;
    client.private = private;
    host_count(HOST_IBTF, 1);
    *handle = &client;
    return IBT_SUCCESS;
}

ibt_status_t ibt_detach(ibt_clnt_hdl_t handle)
{
    SLEEPS_AND_FALLIBLE(ibt_detach);
    for (int slot = 0; slot < MODEL_HCAS; ++slot) {
        if (fabric.hcas[slot].open)
            return refuse(RULE_hca_left_open, __func__, IBT_HCA_RESOURCES_NOT_FREED);
    }
    if (!list_is_empty(&fabric.services))
        return refuse(RULE_freed_in_use, "ibt_detach with a service", IBT_HCA_RESOURCES_NOT_FREED);
    handle->info = NULL;
    while (handle->running_handlers != 0)
        fabric_wait();
    host_count(HOST_IBTF, -1);
    return IBT_SUCCESS;
}

uint_t ibt_get_hca_list(ib_guid_t** list)
{
    FABRIC_LOCKED;
    ib_guid_t guids[MODEL_HCAS];
    uint_t count = 0;
    for (int slot = 0; slot < MODEL_HCAS; ++slot) {
        if (fabric.hcas[slot].state != ABSENT)
            guids[count++] = hca_guid(&fabric.hcas[slot]);
    }
    if (count != 0) {
        *list = kmem_zalloc(count * sizeof *guids, KM_SLEEP);
        bcopy(guids, *list, count * sizeof *guids);
    }
    return count;
}

void ibt_free_hca_list(ib_guid_t* list, uint_t count)
{
    kmem_free(list, count * sizeof *list);
}

ibt_status_t ibt_query_hca_byguid(ib_guid_t guid, ibt_hca_attr_t* attr)
{
    FALLIBLE(ibt_query_hca_byguid);
    ibt_hca_hdl_t hca = hca_by_guid(guid);
    if (hca == NULL)
        return IBT_HCA_INVALID;
    *attr = hca->attr;
    return IBT_SUCCESS;
}

ibt_status_t ibt_open_hca(ibt_clnt_hdl_t unused, ib_guid_t guid, ibt_hca_hdl_t* handle)
{
    SLEEPS_AND_FALLIBLE(ibt_open_hca);
    ibt_hca_hdl_t hca = hca_by_guid(guid);
    if (hca == NULL)
        return IBT_HCA_INVALID;
    if (hca->state == DETACHING)
        return IBT_HCA_BUSY_DETACHING;
    if (hca->open)
        return refuse(RULE_bad_argument, "the HCA is open already", IBT_HCA_IN_USE);
    hca->open = true;
    host_count(HOST_IBTF, 1);
    *handle = hca;
    return IBT_SUCCESS;
}

ibt_status_t ibt_close_hca(ibt_hca_hdl_t hca)
{
    SLEEPS_AND_FALLIBLE(ibt_close_hca);
    if (hca->objects != 0)
        return refuse(RULE_freed_in_use, __func__, IBT_HCA_RESOURCES_NOT_FREED);
    if (hca->numbers_in_timewait != 0) {
        cmn_err(CE_NOTE, "ibt_close_hca: a queue pair's number is not yet free");
        return IBT_HCA_RESOURCES_NOT_FREED;
    }
    hca->open = false;
    host_count(HOST_IBTF, -1);
    return IBT_SUCCESS;
}

struct port_report {
    ibt_hca_portinfo_t ports[PORTS];
    ib_gid_t gids[PORTS];
};

ibt_status_t ibt_query_hca_ports(ibt_hca_hdl_t hca, uint8_t all, ibt_hca_portinfo_t** ports, uint_t* count,
                                 uint_t* bytes)
{
    SLEEPS_AND_FALLIBLE(ibt_query_hca_ports);
    struct port_report* report = kmem_zalloc(sizeof *report, KM_SLEEP);
    for (int index = 0; index < PORTS; ++index) {
        report->gids[index] = hca_gid(hca, index + 1);
        report->ports[index].p_base_lid = hca_lid(hca, index + 1);
        report->ports[index].p_mtu = IB_MTU_2K;
        report->ports[index].p_sgid_tbl = &report->gids[index];
        report->ports[index].p_linkstate = hca->active[index] ? IBT_PORT_ACTIVE : IBT_PORT_DOWN;
    }
    *ports = report->ports;
    *count = PORTS;
    *bytes = sizeof *report;
    return IBT_SUCCESS;
}

void ibt_free_portinfo(ibt_hca_portinfo_t* ports, uint_t bytes)
{
    kmem_free(ports, bytes);
}

// IP runs in one partition, which is not the default one.
ibt_status_t ibt_pkey2index(ibt_hca_hdl_t hca, uint8_t port, uint16_t pkey, uint16_t* index)
{
    FALLIBLE(ibt_pkey2index);
    *index = PKEY_INDEX;
    return pkey == PKEY ? IBT_SUCCESS : refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
}

ibt_status_t ibt_index2pkey_byguid(ib_guid_t guid, uint8_t port, uint16_t index, uint16_t* pkey)
{
    FALLIBLE(ibt_index2pkey_byguid);
    *pkey = PKEY;
    return index == PKEY_INDEX ? IBT_SUCCESS : refuse(RULE_bad_argument, __func__, IBT_INVALID_PARAM);
}
