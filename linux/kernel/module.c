// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * rdmaport.ko: the shared code, bound to Linux's primitives, to ib_core and to TCP.
 *
 * Context: the module has no activity of its own. Other modules create loops through the exported
 * API, and each loop pins the module until it is destroyed.
 * env.c and sync.c are the OS layer; provider.c explains ib_core's side, and socket.c TCP's.
 */
#include <linux/module.h>

/* The exports' checksums cover the kernel's types, so both builds must have seen the same ones. */
#include "glue.h"
#include "os/socket.h"
#include "rdmaport/linux.h"

const struct os_provider *const *os_providers(void)
{
	static const struct os_provider *const providers[] = { &rpk_provider, &core_iwarp_provider,
							       NULL };

	return providers;
}

rp_status rp_loop_create_in_net(struct net *net, const struct rp_loop_options *options,
				struct rp_loop **loop)
{
	struct os_env *env;

	if (!net || !loop)
		return RP_E_INVALID;
	return rpk_env_create(net, &env) ?: core_loop_create(env, os_providers(), options, loop);
}
EXPORT_SYMBOL_GPL(rp_loop_create_in_net);

static int __init rpk_init(void)
{
	int err;

	err = rpk_counters_init();
	if (err)
		return err;
	err = rpk_env_init();
	if (err)
		goto exit_counters;
	err = rpk_provider_init();
	if (err)
		goto exit_env;
	return 0;

exit_env:
	rpk_env_exit();
exit_counters:
	rpk_counters_exit();
	return err;
}

static void __exit rpk_exit(void)
{
	rpk_provider_exit();
	rpk_env_exit();
	rpk_counters_exit();
}

module_init(rpk_init);
module_exit(rpk_exit);

/* Generated: every header of the public API, and an export for each function in them. */
#include "exports.h"
/* For RP_ASSERT in other modules' kernel-subset code. */
EXPORT_SYMBOL_GPL(rpk_log_assertion);

MODULE_DESCRIPTION("Portable RDMA transports: connection manager, RPC, RDS and 9P");
MODULE_LICENSE("Dual MIT/GPL");
