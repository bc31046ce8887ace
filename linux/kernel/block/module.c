// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * examples/block in Linux: a target, an initiator, or both.
 *
 *   insmod rdmaport_block.ko serve=192.0.2.1 mib=64
 *   insmod rdmaport_block.ko attach=192.0.2.1
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/jhash.h>
#include <linux/module.h>
#include <linux/utsname.h>

#include <rdmaport/os.h>

#include "disk.h"

static char *serve, *attach;
static unsigned int mib = 64, dead_peer_s = 10, patience_s = 600;
static unsigned long long name;

module_param(serve, charp, 0444);
MODULE_PARM_DESC(serve, "Serve a RAM disk on this local ADDRESS[:PORT]");
module_param(mib, uint, 0444);
MODULE_PARM_DESC(mib, "Its size in MiB (64)");
module_param(attach, charp, 0444);
MODULE_PARM_DESC(attach, "Make /dev/rdmaport0 of the target at this ADDRESS[:PORT]");
module_param(name, ullong, 0444);
MODULE_PARM_DESC(name, "This initiator's number, unique at the target (a hash of the host name)");
module_param(dead_peer_s, uint, 0444);
MODULE_PARM_DESC(dead_peer_s, "Seconds without an answer before it dials again (10)");
module_param(patience_s, uint, 0444);
MODULE_PARM_DESC(patience_s, "Seconds without a connection before I/O fails (600)");

static struct rp_loop *loop;
static struct block_target *target;
static struct block_initiator *initiator;

static int explain(const char *address, rp_status status)
{
	char text[RP_EXPLANATION_BYTES];

	if (status)
		pr_err("%s: %s\n", address, rp_loop_explain(loop, status, text));
	return -rp_status_errno(status);
}

static rp_status start_target(void)
{
	struct rp_addr local;

	return rp_addr_parse(serve, BLOCK_PORT, &local)
		       ?: block_serve_ramdisk(loop, &local, (size_t)mib << 20, &target);
}

static rp_status start_initiator(void)
{
	const char *host = utsname()->nodename;
	struct block_initiator_options options = {
		.name = name ?: jhash(host, strlen(host), 0),
		.dead_peer_ns = dead_peer_s * RP_SECOND,
		.patience_ns = patience_s * RP_SECOND,
	};

	return rp_addr_parse(attach, BLOCK_PORT, &options.target)
		       ?: block_attach(loop, &options, &initiator);
}

static void stop(void)
{
	if (initiator)
		block_initiator_close(initiator);
	if (target)
		block_target_close(target);
	WARN_ON(rp_loop_destroy(loop) == RP_E_BUSY);
}

static int __init rpb_init(void)
{
	int err;

	if (!serve && !attach) {
		pr_err("give serve=ADDRESS, attach=ADDRESS or both\n");
		return -EINVAL;
	}
	if (!mib || dead_peer_s < 2 || !patience_s) {
		pr_err("mib and patience_s must be at least 1, and dead_peer_s at least 2\n");
		return -EINVAL;
	}
	err = -rp_status_errno(rp_loop_create(NULL, &loop));
	if (!err && serve)
		err = explain(serve, start_target());
	if (!err && attach)
		err = explain(attach, start_initiator()) ?: rpb_disk_add(initiator);
	if (err)
		stop();
	return err;
}

static void __exit rpb_exit(void)
{
	if (initiator)
		rpb_disk_remove();
	stop();
}

module_init(rpb_init);
module_exit(rpb_exit);

MODULE_DESCRIPTION("The rdmaport example block device and target");
MODULE_LICENSE("Dual MIT/GPL");
