// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Our life as an IBTF client: attach, HCA hot-plug and asynchronous events.
//
// Each HCA is opened once, for all loops. An HCA's detach fails unless we have closed it by the time that our handler
// returns, so the handler tells every loop and waits for them. After a failed detach IBTF announces the HCA anew.
#include "illumos/ibtf/ibtf.h"

#define CLOSE_LIMIT_NS (30 * RP_SECOND)

// How long the CM keeps a closed channel's number: the peer's response time and twice a packet's life. IBTF has no way
// to ask, and this covers the defaults of illumos.
uint32_t rdmaport_time_wait_ms = 1000;

// Serializes the opening and closing of HCAs. Nothing else changes the list, so this lock too suffices to read it.
static kmutex_t hotplug_lock;
static bool unloading;
static uint64_t last_id;

// The query may wait for firmware, so the loop binds from this copy of the GIDs.
static void publish(struct ibtf_hca* hca)
{
    struct ibtf_port copies[IBTF_MAX_PORTS];
    ibt_hca_portinfo_t* ports;
    uint_t count, bytes;
    ibt_status_t status;

    bzero(copies, sizeof copies);
    IBTF_RETRY(status, ibt_query_hca_ports(hca->handle, 0, &ports, &count, &bytes));
    if (status == IBT_SUCCESS) {
        for (uint_t index = 0; index < count && index < IBTF_MAX_PORTS; ++index) {
            copies[index].lid = ports[index].p_base_lid;
            copies[index].mtu_bytes = ibtf_mtu_bytes(ports[index].p_mtu);
            if (ports[index].p_linkstate == IBT_PORT_ACTIVE)
                copies[index].gid = ports[index].p_sgid_tbl[0];
        }
        ibt_free_portinfo(ports, bytes);
    }
    ibtf_publish_hca(hca, copies);
}

static struct ibtf_hca* open_hca(ib_guid_t guid)
{
    struct ibtf_hca* hca = kmem_zalloc(sizeof *hca, KM_SLEEP);
    hca->guid = guid;
    ibt_status_t status = ibt_query_hca_byguid(guid, &hca->attr);
    if (status == IBT_SUCCESS)
        status = ibt_open_hca(ibtf_client, guid, &hca->handle);
    if (status != IBT_SUCCESS) {
        cmn_err(CE_WARN, "rdmaport: cannot open HCA %llx: IBTF status %d", (u_longlong_t)guid, (int)status);
        kmem_free(hca, sizeof *hca);
        return NULL;
    }
    list_create(&hca->devices, sizeof(struct ibtf_device), offsetof(struct ibtf_device, link));
    ibtf_groups_init(hca);
    return hca;
}

static void add_hca(ib_guid_t guid)
{
    struct ibtf_hca* hca = ibtf_hca_by_guid(guid);
    if (hca == NULL && (hca = open_hca(guid)) == NULL)
        return;
    mutex_enter(&ibtf_lock);
    if (hca->id == 0)
        hca->id = ++last_id;
    mutex_exit(&ibtf_lock);
    publish(hca);
}

static void add_all_hcas(void)
{
    ib_guid_t* guids;
    const uint_t count = ibt_get_hca_list(&guids);
    for (uint_t index = 0; index < count; ++index)
        add_hca(guids[index]);
    if (count != 0)
        ibt_free_hca_list(guids, count);
}

// With ibtf_lock. Nothing new starts on the HCA, and every loop ends what it has there.
static void mark_removed(struct ibtf_hca* hca)
{
    if (hca->id == 0)
        return;
    hca->id = 0;
    ibtf_tell_watches();
    for (struct ibtf_device* device = list_head(&hca->devices); device; device = list_next(&hca->devices, device))
        core_device_removed(device->owner);
}

// The close is refused while a freed channel is in time-wait, and IBTF prints each refusal on the console.
static ibt_status_t close_hca(const struct ibtf_hca* hca)
{
    uint64_t pause_ns = rdmaport_time_wait_ms * RP_MILLISECOND;
    const uint64_t started_ns = rp_clock_ns();
    if (hca->last_close_ns != 0)
        rpi_sleep_until(hca->last_close_ns + pause_ns);
    ibt_status_t status;
    while ((status = ibt_close_hca(hca->handle)) != IBT_SUCCESS && rp_clock_ns() - started_ns < CLOSE_LIMIT_NS) {
        pause_ns = 2 * pause_ns + RP_MILLISECOND;
        rpi_sleep_until(rp_clock_ns() + pause_ns);
    }
    return status;
}

static bool remove_hca(struct ibtf_hca* hca)
{
    mutex_enter(&ibtf_lock);
    mark_removed(hca);
    while (hca->holds != 0)
        cv_wait(&ibtf_changed, &ibtf_lock);
    mutex_exit(&ibtf_lock);
    ibtf_withdraw_hca(hca);

    const ibt_status_t status = close_hca(hca);
    if (status != IBT_SUCCESS) {
        cmn_err(CE_WARN, "rdmaport: cannot close HCA %llx: IBTF status %d", (u_longlong_t)hca->guid, (int)status);
        publish(hca);
        return false;
    }
    list_destroy(&hca->groups);
    list_destroy(&hca->devices);
    kmem_free(hca, sizeof *hca);
    return true;
}

static void hca_event(ibt_async_code_t code, ib_guid_t guid)
{
    mutex_enter(&hotplug_lock);
    struct ibtf_hca* hca = ibtf_hca_by_guid(guid);
    if (code == IBT_HCA_ATTACH_EVENT) {
        if (!unloading)
            add_hca(guid);
    } else if (hca != NULL && code == IBT_HCA_DETACH_EVENT) {
        (void)remove_hca(hca);
    } else if (hca != NULL) {
        publish(hca);
    }
    mutex_exit(&hotplug_lock);
}

static void hca_failed(ib_guid_t guid)
{
    cmn_err(CE_WARN, "rdmaport: HCA %llx has failed", (u_longlong_t)guid);
    mutex_enter(&ibtf_lock);
    struct ibtf_hca* hca = ibtf_hca_by_guid(guid);
    if (hca != NULL)
        mark_removed(hca);
    mutex_exit(&ibtf_lock);
}

// The port has gone down, or a new subnet manager asks it to register again.
static void port_forgotten(const ibt_async_event_t* event)
{
    mutex_enter(&ibtf_lock);
    struct ibtf_hca* hca = ibtf_hca_by_guid(event->ev_hca_guid);
    if (hca != NULL)
        ibtf_groups_lost(hca, event->ev_port);
    mutex_exit(&ibtf_lock);
}

// A broken queue serves many connections and cannot be repaired, so its loop starts afresh on the device.
static void queue_failed(ibt_async_code_t code, const ibt_async_event_t* event)
{
    mutex_enter(&ibtf_lock);
    struct os_device* device =
        code == IBT_ERROR_CQ ? ibt_get_cq_private(event->ev_cq_hdl) : ibt_get_srq_private(event->ev_srq_hdl);
    if (device != NULL)
        core_device_removed(device);
    mutex_exit(&ibtf_lock);
}

static void async_handler(void* unused, ibt_hca_hdl_t handle, ibt_async_code_t code, ibt_async_event_t* event)
{
    switch (code) {
    case IBT_HCA_ATTACH_EVENT:
    case IBT_HCA_DETACH_EVENT:
    case IBT_EVENT_PORT_UP:
    case IBT_PORT_CHANGE_EVENT:
        hca_event(code, event->ev_hca_guid);
        break;
    case IBT_ERROR_PORT_DOWN:
    case IBT_CLNT_REREG_EVENT:
        port_forgotten(event);
        hca_event(code, event->ev_hca_guid);
        break;
    case IBT_ERROR_LOCAL_CATASTROPHIC:
        hca_failed(event->ev_hca_guid);
        break;
    case IBT_ERROR_CQ:
    case IBT_ERROR_CATASTROPHIC_SRQ:
        queue_failed(code, event);
        break;
    case IBT_ERROR_CATASTROPHIC_CHAN:
    case IBT_ERROR_INVALID_REQUEST_CHAN:
    case IBT_ERROR_ACCESS_VIOLATION_CHAN:
    case IBT_EVENT_EMPTY_CHAN:
        ibtf_channel_event(event->ev_chan_hdl, code);
        break;
    default:
        break;
    }
}

// The one ordinary class that may attach without a device node.
static ibt_clnt_modinfo_t client_info = {
    .mi_ibt_version = IBTI_V_CURR,
    .mi_clnt_class = IBT_GENERIC_MISC,
    .mi_async_handler = async_handler,
    .mi_clnt_name = "rdmaport",
};

static void destroy_globals(void)
{
    ibtf_closes_fini();
    ibtf_paths_fini();
    ibtf_services_fini();
    list_destroy(&ibtf_watches);
    list_destroy(&ibtf_hcas);
    cv_destroy(&ibtf_changed);
    mutex_destroy(&ibtf_lock);
    mutex_destroy(&hotplug_lock);
}

int ibtf_init(void)
{
    if (!ibtf_paths_init())
        return ENOMEM;
    if (!ibtf_closes_init()) {
        ibtf_paths_fini();
        return ENOMEM;
    }
    mutex_init(&hotplug_lock, NULL, MUTEX_DRIVER, NULL);
    mutex_init(&ibtf_lock, NULL, MUTEX_DRIVER, NULL);
    cv_init(&ibtf_changed, NULL, CV_DRIVER, NULL);
    list_create(&ibtf_hcas, sizeof(struct ibtf_hca), offsetof(struct ibtf_hca, link));
    list_create(&ibtf_watches, sizeof(struct os_device_watch), offsetof(struct os_device_watch, state));
    ibtf_services_init();

    // An event can come before ibt_attach has stored the handle.
    mutex_enter(&hotplug_lock);
    unloading = false;
    const ibt_status_t status = ibt_attach(&client_info, NULL, NULL, &ibtf_client);
    if (status == IBT_SUCCESS)
        add_all_hcas();
    mutex_exit(&hotplug_lock);
    if (status == IBT_SUCCESS)
        return 0;
    cmn_err(CE_WARN, "rdmaport: ibt_attach failed with IBTF status %d", (int)status);
    destroy_globals();
    return EIO;
}

// Leaves the provider working if IBTF will not let go.
int ibtf_fini(void)
{
    ibtf_paths_wait();
    mutex_enter(&hotplug_lock);
    unloading = true;
    struct ibtf_hca* hca = list_head(&ibtf_hcas);
    while (hca != NULL && remove_hca(hca))
        hca = list_head(&ibtf_hcas);
    mutex_exit(&hotplug_lock);

    // It waits for running handlers, which may want the lock.
    ibt_status_t status = IBT_HCA_RESOURCES_NOT_FREED;
    if (hca == NULL)
        IBTF_RETRY(status, ibt_detach(ibtf_client));
    if (status == IBT_SUCCESS) {
        destroy_globals();
        return 0;
    }
    mutex_enter(&hotplug_lock);
    unloading = false;
    add_all_hcas();
    mutex_exit(&hotplug_lock);
    return EBUSY;
}
