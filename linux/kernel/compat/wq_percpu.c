// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Where it exists, a bound queue must say so. */
#include <linux/workqueue.h>

int probe = WQ_PERCPU;
