// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* What the parts of the module ask of each other. Each may sleep, unless it says otherwise. */
#ifndef RDMAPORT_LINUX_MODULE_H
#define RDMAPORT_LINUX_MODULE_H

#include "os/provider.h"

struct net;

/* Any context. For panic.cc. */
void rpk_log_assertion(const char *what, const char *file, int line);

/* Any context. The module parameters `provider` and `crc`. */
const char *rpk_auto_provider(void);
enum rp_crc rpk_auto_crc(void);

int rpk_env_init(void);
void rpk_env_exit(void);
rp_status rpk_env_create(struct net *net, struct os_env **env);
/* Any context. The network namespace of the loop's ids and sockets, which the loop holds. */
struct net *rpk_loop_net(struct rp_loop *loop);

int rpk_provider_init(void);
void rpk_provider_exit(void);
extern const struct os_provider rpk_provider;

/* One loop's counters in debugfs. Embedded in its environment. */
struct rpk_counters {
	struct list_head node;
	const struct rp_loop *loop;
	struct dentry *file;
};

int rpk_counters_init(void);
void rpk_counters_exit(void);
void rpk_counters_add(struct rpk_counters *counters, const struct rp_loop *loop);
void rpk_counters_remove(struct rpk_counters *counters);

#endif
