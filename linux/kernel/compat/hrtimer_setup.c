// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* 6.13 added it, and 6.15 removed hrtimer_init(). */
#include <linux/hrtimer.h>

void *probe = hrtimer_setup;
