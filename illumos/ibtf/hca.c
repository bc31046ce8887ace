// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What all loops share: the open HCAs, and ibtf_lock. client.c opens and closes them.
#include "illumos/ibtf/ibtf.h"

kmutex_t ibtf_lock;
kcondvar_t ibtf_changed;
ibt_clnt_hdl_t ibtf_client;
list_t ibtf_hcas;
list_t ibtf_watches;

struct ibtf_hca* ibtf_hca_by_guid(ib_guid_t guid)
{
    struct ibtf_hca* hca = list_head(&ibtf_hcas);
    while (hca != NULL && hca->guid != guid)
        hca = list_next(&ibtf_hcas, hca);
    return hca;
}

void ibtf_hca_release(struct ibtf_hca* hca)
{
    if (--hca->holds == 0)
        cv_broadcast(&ibtf_changed);
}

struct ibtf_port ibtf_port_of(const struct ibtf_hca* hca, uint8_t port)
{
    return port >= 1 && port <= IBTF_MAX_PORTS ? hca->ports[port - 1] : (struct ibtf_port){.lid = 0};
}

void ibtf_watch_start(struct os_device_watch* watch)
{
    mutex_enter(&ibtf_lock);
    list_insert_tail(&ibtf_watches, watch);
    mutex_exit(&ibtf_lock);
}

void ibtf_watch_stop(struct os_device_watch* watch)
{
    mutex_enter(&ibtf_lock);
    list_remove(&ibtf_watches, watch);
    mutex_exit(&ibtf_lock);
}

void ibtf_tell_watches(void)
{
    for (void* watch = list_head(&ibtf_watches); watch != NULL; watch = list_next(&ibtf_watches, watch))
        core_devices_changed(watch);
}
