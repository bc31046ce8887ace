// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The driver's life, its ports, and the steps by which a scenario makes them fail.
#include "lab/illumos/hca/hca.h"

#include <sys/conf.h>

// Only the first of each is in use. sol_ofs takes these counts for bytes, and would copy less than one entry.
enum { GIDS = 16, PKEYS = 2 };

kmutex_t hca_lock;
struct ibc_hca_s hca_slots[HCAS];

static ibc_operations_t verbs;

void* hca_make(ibc_hca_hdl_t hca, size_t bytes)
{
    ++hca->objects;
    return kmem_zalloc(bytes, KM_SLEEP);
}

void hca_unmake(ibc_hca_hdl_t hca, void* object, size_t bytes)
{
    --hca->objects;
    kmem_free(object, bytes);
}

bool hca_port_is_up(ib_lid_t lid)
{
    if (node_at(lid) >= GUESTS * HCAS || !is_port(port_at(lid)))
        return false;
    const struct ibc_hca_s* hca = &hca_slots[node_at(lid) % HCAS];
    return !is_in_this_guest(lid) || (hca->state == WORKING && !hca->is_down[port_at(lid) - 1]);
}

// A fixed sequence (Knuth's MMIX generator), though the order of its users is not.
unsigned hca_random(unsigned limit)
{
    static uint64_t state;
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return (state >> 33) % limit;
}

static void describe_port(ibc_hca_hdl_t hca, uint8_t port, ibt_hca_portinfo_t* info)
{
    *info = (ibt_hca_portinfo_t){
        .p_port_num = port,
        .p_base_lid = lid_of(hca->node, port),
        .p_sm_lid = SM_LID,
        .p_linkstate = hca->is_down[port - 1] ? IBT_PORT_DOWN : IBT_PORT_ACTIVE,
        .p_phys_state = IBT_PORT_PHYS_STATE_UP,
        .p_width_supported = IBT_LINK_WIDTH_4X,
        .p_width_enabled = IBT_LINK_WIDTH_4X,
        .p_width_active = IBT_LINK_WIDTH_4X,
        .p_speed_supported = IBT_LINK_SPEED_SDR,
        .p_speed_enabled = IBT_LINK_SPEED_SDR,
        .p_speed_active = IBT_LINK_SPEED_SDR,
        .p_mtu = IB_MTU_2K,
        .p_sgid_tbl = info->p_sgid_tbl,
        .p_sgid_tbl_sz = GIDS,
        .p_pkey_tbl = info->p_pkey_tbl,
        .p_pkey_tbl_sz = PKEYS,
        .p_max_vl = 1,
        .p_subnet_timeout = 16,
        .p_msg_sz = 1U << 30,
    };
    bzero(info->p_sgid_tbl, GIDS * sizeof *info->p_sgid_tbl);
    bzero(info->p_pkey_tbl, PKEYS * sizeof *info->p_pkey_tbl);
    info->p_sgid_tbl[0].gid_prefix = IB_GID_DEFAULT_PREFIX;
    info->p_sgid_tbl[0].gid_guid = guid_of(hca->node, port);
    info->p_pkey_tbl[0] = IB_PKEY_DEFAULT_FULL;
}

// Port 0 means all.
static ibt_status_t verb_query_ports(ibc_hca_hdl_t hca, uint8_t wanted, ibt_hca_portinfo_t* info)
{
    LOCKED;
    if (wanted > PORTS)
        return IBT_HCA_PORT_INVALID;
    for (uint8_t port = 1; port <= (uint8_t)PORTS; ++port) {
        if (wanted == 0 || wanted == port)
            describe_port(hca, port, info++);
    }
    return IBT_SUCCESS;
}

// The flags only tell a subnet manager what the port serves, and ours does not ask.
static ibt_status_t verb_modify_ports(ibc_hca_hdl_t hca, uint8_t port, ibt_port_modify_flags_t flags, uint8_t type)
{
    return port <= PORTS ? IBT_SUCCESS : IBT_HCA_PORT_INVALID;
}

static ibt_status_t verb_missing(void)
{
    cmn_err(CE_WARN, "softhca: a client needs a verb that is missing");
    return IBT_NOT_SUPPORTED;
}

static ibt_hca_attr_t attributes(dev_info_t* device, unsigned node)
{
    return (ibt_hca_attr_t){
        .hca_flags = IBT_HCA_UD_MULTICAST | IBT_HCA_PORT_UP | IBT_HCA_RNR_NAK | IBT_HCA_CURRENT_QP_STATE | IBT_HCA_SRQ |
                     IBT_HCA_SI_GUID | IBT_HCA_AUTO_PATH_MIG | IBT_HCA_FMR | IBT_HCA_ATOMICS_HCA,
        .hca_flags2 = IBT_HCA2_RES_LKEY | IBT_HCA2_MEM_MGT_EXT,
        .hca_reserved_lkey = RESERVED_LKEY,
        .hca_max_chans = MAX_QPS,
        .hca_max_chan_sz = MAX_DEPTH,
        .hca_max_sgl = MAX_SEGMENTS,
        .hca_max_cq = MAX_QPS,
        .hca_max_cq_sz = MAX_CQ_ENTRIES,
        .hca_page_sz = IBT_PAGE_4K,
        .hca_max_memr = MAX_REGIONS,
        .hca_max_memr_len = 1ULL << 30,
        .hca_max_fmrs = MAX_REGIONS,
        .hca_max_rsc = MAX_QPS * MAX_READS,
        .hca_max_rdma_in_chan = MAX_READS,
        .hca_max_rdma_out_chan = MAX_READS,
        .hca_max_mcg_chans = MAX_QPS,
        .hca_max_mcg = 256,
        .hca_max_chan_per_mcg = MAX_QPS,
        .hca_max_partitions = 1,
        .hca_nports = PORTS,
        .hca_node_guid = guid_of(node, 0),
        .hca_si_guid = guid_of(node, 0),
        .hca_local_ack_delay = 12,
        .hca_max_port_sgid_tbl_sz = GIDS,
        .hca_max_port_pkey_tbl_sz = PKEYS,
        .hca_max_pd = MAX_QPS,
        .hca_max_ud_dest = 1 << 16,
        .hca_max_srqs = MAX_QPS,
        .hca_max_srqs_sz = MAX_DEPTH,
        .hca_max_srq_sgl = MAX_SEGMENTS,
        .hca_max_cq_handlers = 1,
        .hca_dip = device,
    };
}

static unsigned slot_of(dev_info_t* device)
{
    return strcmp(ddi_get_name_addr(device), "0,0") != 0;
}

static void set_state(ibc_hca_hdl_t hca, int state)
{
    LOCKED;
    hca->state = state;
}

static int attach(dev_info_t* device, ddi_attach_cmd_t command)
{
    if (command != DDI_ATTACH)
        return DDI_FAILURE;
    ibc_hca_hdl_t hca = &hca_slots[slot_of(device)];
    hca->node = lab_guest * HCAS + slot_of(device);
    hca->attr = attributes(device, hca->node);
    ibc_hca_info_t info = {IBCI_V4, hca, &verbs, &hca->attr};
    if (ibc_attach(&hca->ibtl, &info) != IBC_SUCCESS)
        return DDI_FAILURE;
    set_state(hca, WORKING);
    ibc_post_attach(hca->ibtl);
    return DDI_SUCCESS;
}

static int detach(dev_info_t* device, ddi_detach_cmd_t command)
{
    ibc_hca_hdl_t hca = &hca_slots[slot_of(device)];
    if (command != DDI_DETACH || ibc_pre_detach(hca->ibtl, command) != IBC_SUCCESS)
        return DDI_FAILURE;
    ibc_detach(hca->ibtl);
    LOCKED;
    if (hca->objects != 0)
        cmn_err(CE_WARN, "softhca: %d objects outlive their HCA", hca->objects);
    for (unsigned port = 1; port <= PORTS; ++port)
        sa_forget_port(lid_of(hca->node, port));
    *hca = (struct ibc_hca_s){.state = ABSENT};
    return DDI_SUCCESS;
}

static ibc_hca_hdl_t hca_named(const char* text)
{
    const unsigned long slot = lab_number(text);
    return slot < HCAS && hca_slots[slot].state != ABSENT ? &hca_slots[slot] : NULL;
}

// hca_port HCA PORT up|down|reregister. The last is what a port sees of a subnet manager that has restarted.
int lab_step_hca_port(int argc, char** argv)
{
    ibc_hca_hdl_t hca = argc == 4 ? hca_named(argv[1]) : NULL;
    if (hca == NULL || !is_port(lab_number(argv[2])))
        return EINVAL;
    ibc_async_event_t event = {.ev_port = lab_number(argv[2])};
    ibt_async_code_t code = IBT_EVENT_PORT_UP;
    if (strcmp(argv[3], "down") == 0)
        code = IBT_ERROR_PORT_DOWN;
    else if (strcmp(argv[3], "reregister") == 0)
        code = IBT_CLNT_REREG_EVENT;
    else if (strcmp(argv[3], "up") != 0)
        return EINVAL;
    mutex_enter(&hca_lock);
    hca->is_down[event.ev_port - 1] = code == IBT_ERROR_PORT_DOWN;
    if (code != IBT_EVENT_PORT_UP)
        sa_forget_port(lid_of(hca->node, event.ev_port));
    mutex_exit(&hca_lock);
    ibc_async_handler(hca->ibtl, code, &event);
    return 0;
}

// hca_fail HCA. It moves no more packets until it is attached again, but unlike a dead card it still obeys commands.
int lab_step_hca_fail(int argc, char** argv)
{
    ibc_hca_hdl_t hca = argc == 2 ? hca_named(argv[1]) : NULL;
    if (hca == NULL)
        return EINVAL;
    set_state(hca, FAILED);
    ibc_async_handler(hca->ibtl, IBT_ERROR_LOCAL_CATASTROPHIC, &(ibc_async_event_t){0});
    return 0;
}

static struct dev_ops device_ops = {
    .devo_rev = DEVO_REV,
    .devo_getinfo = ddi_no_info,
    .devo_identify = nulldev,
    .devo_probe = nulldev,
    .devo_attach = attach,
    .devo_detach = detach,
    .devo_reset = nodev,
    .devo_quiesce = ddi_quiesce_not_needed,
};
static struct modldrv driver = {&mod_driverops, "software HCA for tests", &device_ops};
static struct modlinkage linkage = {MODREV_1, {&driver, NULL}};

static void fill_verbs(void)
{
    typedef ibt_status_t (*any_verb)(void);
    for (any_verb* verb = (any_verb*)&verbs; verb < (any_verb*)(&verbs + 1); ++verb)
        *verb = verb_missing;
    verbs.ibc_query_hca_ports = verb_query_ports;
    verbs.ibc_modify_ports = verb_modify_ports;
    memory_add_verbs(&verbs);
    cq_add_verbs(&verbs);
    qp_add_verbs(&verbs);
    post_add_verbs(&verbs);
    datagram_add_verbs(&verbs);
}

static void stop_threads(void)
{
    fabric_stop();
    cq_stop();
    mutex_destroy(&hca_lock);
    ibc_fini(&linkage);
}

int _init(void)
{
    LAB_TRY(ibc_init(&linkage));
    mutex_init(&hca_lock, NULL, MUTEX_DRIVER, NULL);
    fill_verbs();
    datagram_start();
    cq_start();
    fabric_start();
    const int error = mod_install(&linkage);
    if (error != 0)
        stop_threads();
    return error;
}

int _fini(void)
{
    const int error = mod_remove(&linkage);
    if (error == 0)
        stop_threads();
    return error;
}

int _info(struct modinfo* info)
{
    return mod_info(&linkage, info);
}
