// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/rdmaport: the library as an illumos kernel module. Other modules link to it with -Nmisc/rdmaport.
#include "illumos/ibtf/ibtf.h"

static struct modlmisc misc = {&mod_miscops, "rdmaport RDMA transports"};
static struct modlinkage linkage = {MODREV_1, {&misc, NULL}};

static bool is_provider(const char* name)
{
    for (const struct os_provider* const* each = os_providers(); *each != NULL; ++each) {
        if (strcmp((*each)->name, name) == 0)
            return true;
    }
    return false;
}

int _init(void)
{
    if (!is_provider(rdmaport_provider)) {
        cmn_err(CE_WARN, "rdmaport: rdmaport_provider in /etc/system must be \"ibtf\" or \"iwarp\", not \"%s\"",
                rdmaport_provider);
        return EINVAL;
    }
    int error = ibtf_init();
    if (error != 0)
        return error;
    error = mod_install(&linkage);
    // Nothing has used an HCA yet, so nothing stands in the way of closing them.
    if (error != 0 && ibtf_fini() != 0)
        panic("rdmaport: IBTF still holds handlers of a module that failed to load");
    return error;
}

int _fini(void)
{
    if (rpi_in_use())
        return EBUSY;
    int error = mod_remove(&linkage);
    if (error != 0)
        return error;
    error = ibtf_fini();
    if (error != 0)
        (void)mod_install(&linkage);
    return error;
}

int _info(struct modinfo* info)
{
    return mod_info(&linkage, info);
}
