// SPDX-License-Identifier: MIT OR GPL-2.0-only
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/fs_context.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/string.h>
#include <net/9p/9p.h>
#include <net/9p/client.h>

#include <rdmaport/p9.h>

#include "options.h"

enum {
	DEFAULT_DEPTH = 32,
	DEFAULT_TIMEOUT_MS = 30000,
};

static int refuse(const char *why)
{
	pr_err("%s\n", why);
	return -EINVAL;
}

static int check(struct rp9_options *options, const char *source, u32 port, bool privport)
{
	if (port < 1 || port > U16_MAX)
		return refuse("port must be from 1 to 65535");
	if (options->depth < 2 || options->depth > RP_P9_MAX_DEPTH)
		return refuse("rq must be from 2 to 256");
	if (privport)
		return refuse("privport is not supported");
	if (!source || rp_addr_parse(source, port, &options->server))
		return refuse("the mount's source must be the server's numeric IP address");
	return 0;
}

#if HAVE_V9FS_CONTEXT

int rp9_get_options(struct rp9_options *options, struct fs_context *fc)
{
	const struct v9fs_context *context = fc->fs_private;
	const struct p9_rdma_opts *given = &context->rdma_opts;

	options->depth = given->rq_depth;
	options->timeout_ms = given->timeout;
	return check(options, fc->source, (u16)given->port, given->privport);
}

#else

int rp9_get_options(struct rp9_options *options, const char *source, char *text)
{
	char *copy = kstrdup(text ?: "", GFP_KERNEL), *rest = copy, *value;
	u32 port = RP_P9_PORT;
	bool privport = false;
	int err = 0;

	if (!copy)
		return -ENOMEM;
	options->depth = DEFAULT_DEPTH;
	options->timeout_ms = DEFAULT_TIMEOUT_MS;
	/* The other options are the file system's. */
	while (!err && (value = strsep(&rest, ","))) {
		const char *name = strsep(&value, "=");

		if (!strcmp(name, "port"))
			err = kstrtou32(value ?: "", 0, &port);
		else if (!strcmp(name, "rq"))
			err = kstrtou32(value ?: "", 0, &options->depth);
		else if (!strcmp(name, "timeout"))
			err = kstrtou32(value ?: "", 0, &options->timeout_ms);
		else if (!strcmp(name, "privport"))
			privport = true;
	}
	kfree(copy);
	if (err)
		return refuse("port, rq and timeout each take a number");
	return check(options, source, port, privport);
}

#endif

void rp9_show(struct seq_file *file, const struct rp9_options *options)
{
	if (options->server.port != RP_P9_PORT)
		seq_printf(file, ",port=%u", options->server.port);
	if (options->depth != DEFAULT_DEPTH)
		seq_printf(file, ",rq=%u", options->depth);
	if (options->timeout_ms != DEFAULT_TIMEOUT_MS)
		seq_printf(file, ",timeout=%u", options->timeout_ms);
}
