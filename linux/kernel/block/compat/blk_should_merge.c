// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Since 6.14 every queue merges requests. */
#include <linux/blk-mq.h>

int probe = BLK_MQ_F_SHOULD_MERGE;
