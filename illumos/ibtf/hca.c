// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What all loops share: the open HCAs, and ibtf_lock. client.c opens and closes them.
#include "illumos/ibtf/ibtf.h"

kmutex_t ibtf_lock;
kcondvar_t ibtf_changed;
ibt_clnt_hdl_t ibtf_client;
list_t ibtf_hcas;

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
