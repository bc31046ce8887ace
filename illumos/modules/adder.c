// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/rdmaport_adder: the shim that runs examples/adder.c, unchanged, as the module loads.
#include <sys/types.h>

#include <sys/errno.h>
#include <sys/modctl.h>

#include "examples/adder.h"
#include "rdmaport/os.h"

// An address of this host on IP-over-InfiniBand, set at build time or in /etc/system.
char* rdmaport_adder_address = RDMAPORT_ILLUMOS_ADDRESS;

static struct modlmisc misc = {&mod_miscops, "rdmaport example"};
static struct modlinkage linkage = {MODREV_1, {&misc, NULL}};

int _init(void)
{
    struct rp_addr local;
    if (rp_addr_parse(rdmaport_adder_address, 0, &local) != RP_OK) {
        rp_log(RP_LOG_ERROR, "adder: rdmaport_adder_address is not a numeric IP address");
        return EINVAL;
    }
    return adder_run("ibtf", &local) == RP_OK ? mod_install(&linkage) : EIO;
}

int _fini(void)
{
    return mod_remove(&linkage);
}

int _info(struct modinfo* info)
{
    return mod_info(&linkage, info);
}
