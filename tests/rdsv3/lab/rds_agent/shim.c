// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Runs the agent at load, so insmod returns when it quits, with its verdict. */
#include <linux/module.h>

#include "tests/rdsv3/lab/agent.h"

static char* address = "";
module_param(address, charp, 0444);
static char* first_call = "";
module_param(first_call, charp, 0444);

static int __init agent_init(void)
{
    const rp_status status = rds_agent_run(NULL, address, first_call);

    pr_info("rds agent: %s\n", rp_status_message(status));
    return status == RP_OK ? 0 : -EIO;
}

static void __exit agent_exit(void)
{
}

module_init(agent_init);
module_exit(agent_exit);

MODULE_DESCRIPTION("rdmaport's side of the RDS lab scenarios");
MODULE_LICENSE("Dual MIT/GPL");
