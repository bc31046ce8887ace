// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Write a contestant's name to the parameter `measure`, and then read from it the median of its round trips in ns.
#include <linux/module.h>
#include <linux/sort.h>

#include "trips.h"

static char *local, *peer;
module_param(local, charp, 0);
module_param(peer, charp, 0);

static const struct {
    const char* name;
    int (*run)(struct trips* trips);
} contestants[] = {
    {"rpc-linux", linux_rpc}, {"rpc-ours", ours_rpc}, {"rpc-loop", ours_rpc_on_loop},
    {"rds-linux", linux_rds}, {"rds-ours", ours_rds}, {"rds-loop", ours_rds_on_loop},
};

static struct trips latest; // under the module's parameter lock

static int compare_times(const void* left, const void* right)
{
    return (*(const u64*)left > *(const u64*)right) - (*(const u64*)left < *(const u64*)right);
}

static int measure(const char* name, const struct kernel_param* parameter)
{
    size_t index;

    for (index = 0; index < ARRAY_SIZE(contestants); ++index) {
        if (sysfs_streq(name, contestants[index].name)) {
            latest.count = 0;
            latest.last_ns = ktime_get_ns();
            return contestants[index].run(&latest);
        }
    }
    return -EINVAL;
}

static int tell_median(char* text, const struct kernel_param* parameter)
{
    sort(latest.each_ns, latest.count, sizeof(u64), compare_times, NULL);
    return latest.count == TRIPS ? sprintf(text, "%llu\n", latest.each_ns[TRIPS / 2]) : -ENODATA;
}

static const struct kernel_param_ops measure_ops = {.set = measure, .get = tell_median};
module_param_cb(measure, &measure_ops, NULL, 0600);

static void close_all(void)
{
    ours_close();
    linux_close();
}

static int __init open_all(void)
{
    const int error = !local || !peer ? -EINVAL : ours_open(local, peer) ?: linux_open(local, peer);

    if (error)
        close_all();
    return error;
}

module_init(open_all);
module_exit(close_all);
MODULE_DESCRIPTION("Times round trips over rdmaport, rpcrdma and rds_rdma");
MODULE_LICENSE("Dual MIT/GPL");
