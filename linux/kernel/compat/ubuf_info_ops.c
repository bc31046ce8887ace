// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* 6.10 moved the callback of a ubuf_info to a table. */
#include <linux/skbuff.h>

int probe = offsetof(struct ubuf_info, ops);
