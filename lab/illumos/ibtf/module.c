// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The module, its loops and the contract suites.
#include "lab/illumos/ibtf/steps.h"

#include "illumos/modules/contract_system.h"
#include "lab/illumos/signal.h"
#include "tests/contract/contract.h"

struct rp_loop *client_loop, *server_loop;

LAB_MISC_MODULE("steps of illumos-ibtf")

int lab_step_loops_create(int argc, char** argv)
{
    MUST(rp_loop_create(NULL, &client_loop));
    MUST(rp_loop_create(NULL, &server_loop));
    return 0;
}

// The scenario cuts connections on purpose.
static rp_status destroy(struct rp_loop* loop)
{
    const rp_status status = rp_loop_destroy(loop);
    return status == RP_E_UNDELIVERED ? RP_OK : status;
}

int lab_step_loops_destroy(int argc, char** argv)
{
    MUST(destroy(client_loop));
    MUST(destroy(server_loop));
    return 0;
}

static rp_status count_devices(void* result)
{
    uint32_t* count = result;
    struct rp_device_info info = {.size = sizeof info};
    while (rp_device_list(client_loop, *count, &info) == RP_OK)
        ++*count;
    return RP_OK;
}

int lab_step_devices(int argc, char** argv)
{
    uint32_t count = 0;
    MUST(rp_loop_call(client_loop, count_devices, &count));
    lab_say("%u devices", count);
    return 0;
}

// suites PREFIX ADDRESS [SECOND_ADDRESS]
int lab_step_suites(int argc, char** argv)
{
    struct contract_config config = {.provider = "ibtf",
                                     .patience_ns = PATIENCE_NS,
                                     .always_retries = true,
                                     .interrupt = run_in_interrupt,
                                     .current_cpu = current_cpu,
                                     .signal = run_with_signal};
    if (argc < 3)
        return EINVAL;
    MUST(rp_addr_parse(argv[2], 0, &config.local));
    if (argc > 3)
        MUST(rp_addr_parse(argv[3], 0, &config.second));
    return contract_run_all(argv[1], &config, NULL, NULL, NULL) ? 0 : EIO;
}
