// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* The administrator's choices, for loops that leave them open. A loop reads them when it is made.
 */
#include <linux/moduleparam.h>
#include <linux/printk.h>
#include <linux/string.h>
#include <linux/sysfs.h>

#include "module.h"

struct choice {
	const char *names[4]; /* the default first; ends with NULL */
	int index;
};

/* Not "iwarp" unless the administrator says so: it opens TCP ports for code that expects a card. */
static struct choice provider = { { "ib_core", "iwarp" } };
static struct choice crc = { { [RP_CRC_AUTO] = "auto", [RP_CRC_ON] = "on", [RP_CRC_OFF] = "off" } };

static const char *chosen(const struct choice *choice)
{
	return choice->names[READ_ONCE(choice->index)];
}

const char *rpk_auto_provider(void)
{
	return chosen(&provider);
}

enum rp_crc rpk_auto_crc(void)
{
	return READ_ONCE(crc.index);
}

static int set_choice(const char *name, const struct kernel_param *param)
{
	struct choice *choice = param->arg;
	int index = sysfs_match_string(choice->names, name);

	if (index < 0) {
		pr_err(KBUILD_MODNAME ": %s is one of: %s %s %s\n", param->name, choice->names[0],
		       choice->names[1], choice->names[2] ?: "");
		return index;
	}
	WRITE_ONCE(choice->index, index);
	return 0;
}

static int get_choice(char *buffer, const struct kernel_param *param)
{
	return sysfs_emit(buffer, "%s\n", chosen(param->arg));
}

module_param_call(provider, set_choice, get_choice, &provider, 0644);
MODULE_PARM_DESC(provider, "For new loops that name none: ib_core (default), or iwarp over TCP");
module_param_call(crc, set_choice, get_choice, &crc, 0644);
MODULE_PARM_DESC(crc, "Whether iwarp asks for MPA's CRC: auto (default; not on loopback), on, off");
