// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Runs examples/adder.c once, at load: insmod rdmaport_adder.ko address=192.0.2.1 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>

#include "examples/adder.h"

static char *address = "";
module_param(address, charp, 0444);
MODULE_PARM_DESC(address, "A local address that an RDMA device serves");

static int __init adder_init(void)
{
	struct rp_addr local;

	if (rp_addr_parse(address, 0, &local)) {
		pr_err("address=%s is not an IP address\n", address);
		return -EINVAL;
	}
	return adder_run(NULL, &local) ? -EIO : 0;
}

static void __exit adder_exit(void)
{
}

module_init(adder_init);
module_exit(adder_exit);

MODULE_DESCRIPTION("The rdmaport example protocol");
MODULE_LICENSE("Dual MIT/GPL");
