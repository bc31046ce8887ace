// SPDX-License-Identifier: MIT OR GPL-2.0-only
// misc/rdmaport_selftest: runs the contract suites as it loads. It can be unloaded only if no case failed.
#include "illumos/os/illumos.h"

#include "illumos/modules/contract_system.h"
#include "tests/contract/contract.h"

// Addresses of this host, set at build time or in /etc/system; for ibtf they must be on IP-over-InfiniBand. The second
// is optional, and on another HCA. With none, only the suite that needs no device runs.
char* rdmaport_selftest_provider = "ibtf";
char* rdmaport_selftest_address = RDMAPORT_ILLUMOS_ADDRESS;
char* rdmaport_selftest_second_address = "";

static bool failed;
static struct modlmisc misc = {&mod_miscops, "rdmaport self-test"};
static struct modlinkage linkage = {MODREV_1, {&misc, NULL}};

static bool parse(const char* text, struct rp_addr* addr)
{
    if (text[0] == '\0' || rp_addr_parse(text, 0, addr) == RP_OK)
        return true;
    cmn_err(CE_WARN, "rdmaport_selftest: \"%s\" is not a numeric IP address", text);
    return false;
}

int _init(void)
{
    struct contract_config config = {.provider = rdmaport_selftest_provider,
                                     .always_retries = strcmp(rdmaport_selftest_provider, "ibtf") == 0,
                                     .interrupt = run_in_interrupt,
                                     .current_cpu = current_cpu};
    if (!parse(rdmaport_selftest_address, &config.local) || !parse(rdmaport_selftest_second_address, &config.second))
        return EINVAL;
    if (config.local.family == 0)
        rp_log(RP_LOG_WARNING, "self-test: no address is set, so the provider, threads and traffic suites are skipped");
    if (!contract_run_all(config.local.family != 0 ? "" : "os/", &config, NULL, NULL, NULL)) {
        // A failed case may leave a loop behind that still calls into this module, which must therefore stay.
        rp_log(RP_LOG_ERROR, "self-test FAILED; see the system log");
        failed = true;
    }
    return mod_install(&linkage);
}

int _fini(void)
{
    return failed ? EBUSY : mod_remove(&linkage);
}

int _info(struct modinfo* info)
{
    return mod_info(&linkage, info);
}
