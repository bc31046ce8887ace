/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The mount's source and options, which are those of Linux's trans=rdma. */
#ifndef RDMAPORT_LINUX_9P_OPTIONS_H
#define RDMAPORT_LINUX_9P_OPTIONS_H

#include <rdmaport/base.h>

struct fs_context;
struct seq_file;

/* Older kernels give a transport the mount's text. Newer ones parse it themselves. */
#if HAVE_V9FS_CONTEXT
#define RP9_MOUNT_PARAMETERS struct fs_context *fc
#define RP9_MOUNT_ARGUMENTS fc
#else
#define RP9_MOUNT_PARAMETERS const char *source, char *text
#define RP9_MOUNT_ARGUMENTS source, text
#endif

struct rp9_options {
	struct rp_addr server;
	u32 depth;
	u32 timeout_ms;
};

/* Logs what is wrong with them, if anything. */
int rp9_get_options(struct rp9_options *options, RP9_MOUNT_PARAMETERS);
void rp9_show(struct seq_file *file, const struct rp9_options *options);

#endif
