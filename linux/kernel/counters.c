// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Counters in debugfs, one "name value" a line: rdmaport/loops/N for each live loop, and
 * rdmaport/counters for the sum over every loop since the module was loaded.
 */
#include <linux/debugfs.h>
#include <linux/mutex.h>
#include <linux/seq_file.h>
#include <linux/slab.h>

#include "module.h"

static DEFINE_MUTEX(lock); /* for `live`, `retired` and `serial`; never held across an allocation */
static LIST_HEAD(live);
static u64 *retired;
static u32 counter_count;
static unsigned long serial;
static struct dentry *root_dir, *loops_dir;

static int total_show(struct seq_file *file, void *unused)
{
	struct rpk_counters *counters;
	u32 i;

	mutex_lock(&lock);
	for (i = 0; i < counter_count; i++) {
		u64 sum = retired[i];

		list_for_each_entry(counters, &live, node)
			sum += rp_counter_value(counters->loop, i);
		seq_printf(file, "%s %llu\n", rp_counter_name(i), sum);
	}
	mutex_unlock(&lock);
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(total);

static int loop_show(struct seq_file *file, void *unused)
{
	const struct rpk_counters *counters = file->private;
	u32 i;

	for (i = 0; rp_loop_counter_name(counters->loop, i); i++)
		seq_printf(file, "%s %llu\n", rp_loop_counter_name(counters->loop, i),
			   rp_counter_value(counters->loop, i));
	return 0;
}
DEFINE_SHOW_ATTRIBUTE(loop);

void rpk_counters_add(struct rpk_counters *counters, const struct rp_loop *loop)
{
	char name[24];

	counters->loop = loop;
	mutex_lock(&lock);
	list_add_tail(&counters->node, &live);
	snprintf(name, sizeof(name), "%lu", serial++);
	mutex_unlock(&lock);
	counters->file = debugfs_create_file(name, 0444, loops_dir, counters, &loop_fops);
}

void rpk_counters_remove(struct rpk_counters *counters)
{
	u32 i;

	/* Waits for readers of the file. */
	debugfs_remove(counters->file);
	mutex_lock(&lock);
	list_del(&counters->node);
	for (i = 0; i < counter_count; i++)
		retired[i] += rp_counter_value(counters->loop, i);
	mutex_unlock(&lock);
}

int rpk_counters_init(void)
{
	while (rp_counter_name(counter_count))
		counter_count++;
	retired = kcalloc(counter_count, sizeof(*retired), GFP_KERNEL);
	if (!retired)
		return -ENOMEM;
	root_dir = debugfs_create_dir(KBUILD_MODNAME, NULL);
	loops_dir = debugfs_create_dir("loops", root_dir);
	debugfs_create_file("counters", 0444, root_dir, NULL, &total_fops);
	return 0;
}

void rpk_counters_exit(void)
{
	debugfs_remove(root_dir);
	kfree(retired);
}
